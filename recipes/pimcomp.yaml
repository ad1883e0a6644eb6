version: 1
description: |
  Export the node list that the PIMCOMP-NN back end reads.
  A record has no place for some attributes. A pool's are put in terms that the back end computes; any other node
  has to have the usual ones, as a Softmax over the channels has, or is refused.
import: [spellings]
params:
  mul_as_add:
    type: bool
    default: false
    help: Write Mul as the addition that the back end would run. For timing estimates only.
  drop_attributes:
    type: bool
    default: false
    help: Write a node even if its record cannot say what it does. For timing estimates only.

define: |
  def can_pass(node):
      """The back end holds a pixel's channels together, and passes them through a change of shape as they are."""
      old, new = shape(node.inputs[0]), shape(node.outputs[0])
      moved = [axis for axis in node.attr.perm if old[axis] != 1] if node.op_type == "Transpose" else []
      if moved != sorted(moved):
          return False
      is_last = all([op in ["Reshape", "Flatten", "Squeeze", "Unsqueeze"] for op in ops_after(node.outputs[0])])
      return is_last or old[:2] == new[:2] or new == [1, prod(old)]

# The accelerator runs these as one operation. The weights stay as they are: a record only says what is fused.
ops:
  pimcomp.Conv: {extends: Conv, attributes: {with_bn: 0, act_type: -1}}
  pimcomp.Gemm: {extends: Gemm, attributes: {with_bn: 0, act_type: -1}}
  pimcomp.Shuffle: {inputs: [x], attributes: {groups: 1}}

steps:
  - shapes: {batch: 1}

  - rewrite:
      # What exporters spell in several ways.
      - id: fixed-reshape                       # the Shape, Gather, Unsqueeze, Concat chain disappears
        match: y = Reshape(x, target, **_)
        where: not is_const(target) and is_static(y)
        replace: y = Reshape(x, shape(y))
      - id: global-pool
        match: y = normal(ReduceMean(x, axes=[2, 3], keepdims=keep))
        where: rank(x) == 4
        replace: y = GlobalAveragePool(x) if keep else Flatten(GlobalAveragePool(x))
      - id: identity
        match: y = Identity(x)
        where: not is_const(x)
        replace: y = x

      - id: channel-shuffle
        match: |
          split = Reshape(x, _, **_)
          y = Reshape(Transpose(split, perm=[0, 2, 1, 3, 4]), _, **_)
        where: |
          rank(x) == 4 and shape(y) == shape(x)
          shape(split)[0] == shape(x)[0] and shape(split)[3:] == shape(x)[2:]
        let: groups = shape(split)[1]
        replace: y = pimcomp.Shuffle(x, groups=groups)
        keep: {place: split}

      # The back end rounds a pool's size down, and averages over the pixels alone.
      - id: pool-as-the-back-end-has-it
        match: |
          y = (Op := MaxPool | AveragePool)(x, kernel_shape=kernel, strides=strides, pads=pads, ceil_mode=rounds_up,
                                            count_include_pad=counts_pads, dilations=optional([1, 1]), **_)
        where: rank(x) == 4 and is_static(x, y) and (rounds_up or counts_pads and any(pads))
        let: |
          reach = [(shape(y)[2 + i] - 1) * strides[i] + kernel[i] for i in [0, 1]]
          beyond = [0, 0] + [max(reach[i] - shape(x)[2 + i] - pads[i] - pads[2 + i], 0) for i in [0, 1]]
        replace: |
          if counts_pads and any(pads):
              x, pads = Pad(x, pads=[0, 0, *pads[:2], 0, 0, *pads[2:]]), [0] * 4
          y = Op(x, kernel_shape=kernel, strides=strides, pads=[a + b for a, b in zip(pads, beyond)])

      # A zero fill of H and W joins the pads of the window that follows, where the result stays the same.
      - id: pad-into-window
        match: |
          padded = Framed(x, frame)
          y = (Window := Conv | MaxPool)(padded, *weights, pads=own, **attrs)
        let: total = with_frame(own, frame)
        where: |
          rank(x) == 4
          Window == "Conv" or all(array(total) < attrs.kernel_shape * 2)
          Window == "Conv" or matches(x, Relu(_))                  # or the zeros could win
        replace: y = Window(x, *weights, pads=total, **attrs)

      - id: fuse-batchnorm
        match: |
          c = (Layer := Conv | Gemm)(*operands, **attrs)
          y = BatchNormalization(c, **_)
        replace: |
          fused = {**attrs, "with_bn": 1}
          y = pimcomp.Conv(*operands, **fused) if Layer == "Conv" else pimcomp.Gemm(*operands, **fused)
        keep: {name: c, place: c}

      - id: fuse-activation                     # only the first; and never Clip
        match: |
          c = (Layer := Conv | Gemm | pimcomp.Conv | pimcomp.Gemm)(*operands, act_type=earlier, **attrs)
          y = (Op := Relu | Tanh | Sigmoid)(c)
        where: earlier in [None, -1]
        let: |
          fused = {**attrs, "act_type": index(["Relu", "Tanh", "Sigmoid"], Op)}
        replace: |
          y = pimcomp.Conv(*operands, **fused) if like(Layer, "*Conv") else pimcomp.Gemm(*operands, **fused)
        keep: {name: c, place: c}

  - export:
      inputs: OP_INPUT
      record:
        name: node.label                        # PIMCOMP's verifier finds the weights by this name
        operation: node.op
        bitwidth: 16
        index: node.index
        new_node_index: node.index
        output_dim: shape(node.outputs[0])
        output_dim_num: rank(node.outputs[0])
        provider: node.providers or None
        provider_index: "[each.index for each in node.providers]"
        provider_num: len(node.providers)
        consumer: node.consumers or None
        consumer_index: "[each.index for each in node.consumers]"
        consumer_num: len(node.consumers)
        input_dim: shape(node.providers[0].outputs[0]) if node.providers else None
        input_dim_num: rank(node.providers[0].outputs[0]) if node.providers else None

      ops:
        pimcomp.Conv: &conv
          op: OP_CONV
          where: len(attr.kernel_shape) == 2
          fields:
            <<: &flags
              with_bn: default(node.attr.with_bn, 0)
              with_act: int(default(node.attr.act_type, -1) >= 0)
              act_type: default(node.attr.act_type, -1)
              with_clip: 0
              clip_min: -10000000
              clip_max: 10000000
            param:
              <<: &window
                kernel_h: attr.kernel_shape[0]
                kernel_w: attr.kernel_shape[1]
                stride_h: attr.strides[0]
                stride_w: attr.strides[1]
                pad_h0: attr.pads[0]
                pad_w0: attr.pads[1]
                pad_h1: attr.pads[2]
                pad_w1: attr.pads[3]
              dilation_h: attr.dilations[0]
              dilation_w: attr.dilations[1]
              group: attr.group
              input_channel: shape(attr.X)[1]
              output_channel: shape(node.outputs[0])[1]
              with_bias: int(attr.B is not None)
        Conv: *conv

        pimcomp.Gemm: &fc
          op: OP_FC
          where: attr.alpha == 1 and attr.beta == 1 and attr.transA == 0 and rank(attr.A) == 2
          fields:
            <<: *flags
            param:
              num_input: shape(attr.A)[1]
              num_output: shape(node.outputs[0])[1]
              with_bias: int(attr.C is not None)
        Gemm: *fc

        MaxPool: &pool
          op: OP_POOL
          where: len(attr.kernel_shape) == 2 and attr.dilations == [1, 1] and not attr.ceil_mode
          fields:
            param: {<<: *window, pool_method: int(node.op_type == "AveragePool"), global: 0}
        AveragePool: *pool
        GlobalAveragePool:
          op: OP_POOL
          where: rank(attr.X) == 4
          fields:
            param:
              kernel_h: shape(attr.X)[2]
              kernel_w: shape(attr.X)[3]
              <<: {stride_h: 1, stride_w: 1, pad_h0: 0, pad_w0: 0, pad_h1: 0, pad_w1: 0, pool_method: 1, global: 1}

        Add: &add {op: OP_ELTWISE, fields: {param: {eletype: 2}}}
        Sum: *add
        Sub: {op: OP_ELTWISE, fields: {param: {eletype: 4}}}
        Mul:
          - {<<: *add, where: mul_as_add}
          - refuse: the back end would compile Mul as an addition; --set mul_as_add=true accepts that, for timing estimates

        Pad:
          op: OP_PAD
          let: pads = normal(attr).pads
          where: rank(attr.data) == 4 and attr.mode == "constant" and attr.constant_value == 0 and min(pads) >= 0
          fields:
            param: |
              {**{f"pad_{axis}_{'hw'[side]}": pads[4 * side + axis] for axis in range(4) for side in [0, 1]}, "value": 0}
        Clip:
          op: OP_CLIP
          where: is_const(attr.min, attr.max)
          fields:
            param:                              # JSON has no infinity, so an open side is the largest float32
              min: max(float(default(attr.min, -inf)), -3.4028234663852886e38)
              max: min(float(default(attr.max, inf)), 3.4028234663852886e38)
        Concat:
          op: OP_CONCAT
          where: normal(attr).axis == 1
        pimcomp.Shuffle:
          op: OP_SHUFFLE
          fields:
            param:
              input_channel: shape(attr.x)[1]
              split_factor: attr.groups

        BatchNormalization: OP_BN
        Relu: OP_RELU
        Tanh: OP_TANH
        Sigmoid: OP_SIGMOID
        MatMul: OP_MATMUL
        Shape: OP_SHAPE

        # These records have no parameters, so each stands for one setting only.
        Softmax:
          - op: OP_SOFTMAX
            let: x = node.inputs[0]
            where: drop_attributes or normal(attr).axis == 1 and (opset() >= 13 or size(x) == shape(x)[1])
          - &lost
            refuse: its record would not say what it does; --set drop_attributes=true accepts that, for timing estimates
        LRN:                                    # AlexNet's
          - op: OP_LRN
            where: drop_attributes or isclose([attr.size, attr.alpha, attr.beta, attr.bias], [5, 0.0001, 0.75, 1])
          - *lost
        Dropout:
          - op: OP_DROPOUT
            where: drop_attributes or not attr.training_mode and not any([consumers(x) for x in node.outputs[1:] if x])
          - *lost
        Flatten: [{op: OP_FLATTEN, where: &in_order drop_attributes or can_pass(node)}, *lost]
        Reshape: [{op: OP_RESHAPE, where: *in_order}, *lost]
        Squeeze: [{op: OP_SQUEEZE, where: *in_order}, *lost]
        Unsqueeze: [{op: OP_UNSQUEEZE, where: *in_order}, *lost]
        Transpose: [{op: OP_TRANSPOSE, where: *in_order}, *lost]
        Gather: [{op: OP_GATHER, where: drop_attributes}, *lost]

      # The back end wants to know where feature maps turn into the vector that an FC reads.
      let: |
        flattens = [r for r in records if r.operation in ["OP_FLATTEN", "OP_RESHAPE"] and r.input_dim_num != 2
                    and [records[i].operation for i in r.consumer_index] == ["OP_FC"]]
      document:
        node_list: records
        reshape_info: |
          ({"name": flattens[-1].consumer[0], "input_dim": flattens[-1].input_dim, "output_dim": flattens[-1].output_dim}
           if flattens else {})

tests:
  - name: a Conv takes in its Pad, BatchNormalization and Relu, and keeps its name
    model: |
      g (float[N,2,4,4] x, float[3,2,3,3] w, float[3] s, float[48,5] fc) => (float[N,5] y)
        <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        p = Pad (x, pads)
        c = Conv (p, w)
        n = BatchNormalization (c, s, s, s, s)
        r = Relu (n)
        f = Flatten (r)
        y = Gemm (f, fc)
      }
    weights: {w: random, s: abs(random), fc: random}
    expect:
      exported:
        node_list:
          - {name: x, operation: OP_INPUT, output_dim: [1, 2, 4, 4], provider: null}
          - {name: c, with_bn: 1, with_act: 1, act_type: 0, param: {pad_h0: 1, stride_h: 1, with_bias: 0}}
          - {name: f, provider: [c]}
          - {name: y, param: {num_input: 48, num_output: 5}}
        reshape_info: {name: y, input_dim: [1, 3, 4, 4], output_dim: [1, 48]}
  - name: a Gemm of a batch of matrices is no FC
    opset: 29
    model: |
      g (float[1,2,3] x, float[3,4] w) => (float[1,2,4] y) { y = Gemm (x, w) }
    weights: [w]
    expect: {refused: Gemm}
  - name: Mul is refused
    model: |
      g (float[1,4] x) => (float[1,4] y) { y = Mul (x, x) }
    expect: {refused: mul_as_add}
  - name: a pool that rounds up gets the pads that give its size
    model: |
      g (float[1,1,6,7] x) => (float[1,1,3,3] y) {
        y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)
      }
    expect: {exported: {node_list: [{name: x}, {param: {pad_h0: 0, pad_h1: 1, pad_w1: 0}}]}}
  - name: a Softmax along the width is refused
    model: |
      g (float[1,2,3,4] x) => (float[1,2,3,4] y) { y = Softmax (x) }
    expect: {refused: drop_attributes}
