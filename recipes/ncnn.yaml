version: 1
description: |
  Write ncnn's .param and .bin, without its converter.
  The blobs of the inputs and outputs have the model's names, and no batch axis.
import: [shaping]
params:
  weights: {type: str, choices: [float32, float16], default: float32, help: How the large weights are stored.}
  shape: {type: list, default: null, help: "For a dynamic model: the shape of the only input, as in 1,3,224,224."}
  inputs: {type: map, default: null, help: "Or shapes by input name, as in {x: [1, 8], mask: [1, 8]}."}
  dims: {type: map, default: null, help: "Or sizes for named dims, as in batch_size=1."}
  leave: {type: list, default: [], help: As in static_shapes.}
  window: {type: dim, default: null, help: As in static_shapes.}

# The format and the numbers of the parameters are in ncnn's docs/developer-guide: param-and-model-file-structure.md and
# operators.md. The conditions are read off src/layer.
#
# A Mat has at most four axes. So each entry says in which shape its layer `takes` each operand (None for any), and in
# which it `gives` each result (None for that of the operand). ONNX's own Reshapes become no layer. Instead, one goes
# wherever a blob is in another shape than its reader takes.
ops:
  ncnn.Swish: {inputs: [x], body: "y = Mul(x, Sigmoid(x))"}
  ncnn.Linear: {inputs: [x, w, b], body: "y = Add(MatMul(x, w), b)"}

define: |
  # Mats

  def kept(x):
      """The axes that its Mat has: without a batch of 1, and without further axes of 1 while there are too many."""
      axes = range(1 if rank(x) > 1 and shape(x)[0] == 1 else 0, rank(x))
      ones = [axis for axis in axes if shape(x)[axis] == 1][:max(len(axes) - 4, 0)]
      return [axis for axis in axes if axis not in ones]

  def picked(entries, axes):
      return [entries[axis] for axis in axes]

  def mat(x):
      return picked(shape(x), kept(x)) if 1 <= len(kept(x)) <= 4 else [size(x)]

  def has_axis(x, axis):
      return axis in kept(x) and len(kept(x)) <= 4

  def along(x, axis, like):
      """The shape for a layer that works along one axis. All its tensors follow the one called `like`."""
      return picked(shape(x), kept(like)) if has_axis(like, axis) else around(x, axis, axis)

  def position(axis, like):
      return index(kept(like), axis) if has_axis(like, axis) else 1

  def is_one_sample(x):
      return 2 <= rank(x) <= 5 and shape(x)[0] == 1

  def broadcast_axes(xs, y):
      """Those of y, in one group for each axis of the Mats."""
      if 1 <= len(kept(y)) <= 4:
          groups = [[axis] for axis in kept(y)]
      else:
          groups = runs(shape(y), [[aligned(x, rank(y))[axis] == 1 for x in xs] for axis in range(rank(y))])
      return groups or [[]]

  # Parameters and weights

  def real(x):
      """ncnn reads 15 characters, and no infinity. For a bound, the largest number does as well."""
      return f"{min(max(float(x), -3.4028234e38), 3.4028234e38):.8e}"

  def listed(entries):
      """The number of an array is -23300 less its own."""
      return join([len(entries)] + entries, ",")

  def numbered(ids, entries):
      """Settings for each axis, counted from the last."""
      return {id: entry for id, entry in zip(reversed(ids), reversed(entries))}

  def sized(dims):
      return numbered([2, 11, 1, 0] if len(dims) == 4 else [2, 1, 0], dims)

  def flagged(w, perm=None):
      """A weight behind the tag of its type, and padded to whole words."""
      is_half = weights == "float16"
      padding = zeros([1], "float16") if is_half and size(w) % 2 else None
      return [array([0x01306B47 if is_half else 0], "uint32"), streamed(w, weights, perm), padding]

  def gates(w, order, n):
      """The weight of a recurrent layer, with its gates of n rows in ncnn's order."""
      return take(w, [gate * n + row for gate in order for row in range(n)], 1)

  # Layers

  def is_number(x):
      return is_const(x) and size(x) == 1 and all(isfinite(x))

  def activation(node):
      """Its type and its parameters inside another layer; None if it cannot go there."""
      attr, found = node.attr, None
      if node.op_type in ["Relu", "Sigmoid", "Mish"]:
          found = [{"Relu": 1, "Sigmoid": 4, "Mish": 5}[node.op_type], []]
      elif node.op_type == "LeakyRelu":
          found = [2, [attr.alpha]]
      elif node.op_type == "Clip" and is_const(attr.min, attr.max):
          found = [3, [default(attr.min, -largest(attr.input)), default(attr.max, largest(attr.input))]]
      elif node.op_type == "HardSwish":
          found = [6, [1 / 6, 0.5]]
      return found

  def fused(y):
      """The activation that the layer which makes y takes in, if any."""
      maker, readers = producer(y), consumers(y)
      is_dense = maker and maker.op_type in ["Gemm", "MatMul", "Linear"] and is_const(maker.inputs[1])
      can_fuse = (is_dense and size(y) == shape(y)[-1]) or (maker and maker.op_type in ["Conv", "ConvTranspose"])
      return activation(readers[0]) if can_fuse and len(readers) == 1 and not is_output(y) else None

  def with_activation(y):
      kind, numbers = fused(y) or [0, []]
      return {**({9: kind} if kind else {}), **({-23310: listed([real(each) for each in numbers])} if numbers else {})}

  def suffix(x):
      return {3: "1D", 4: "", 5: "3D"}[rank(x)]

  def convolution(layer, attr, y, w, more):
      n = rank(y) - 2
      window = {
          **numbered([21, 11, 1], shape(attr.W)[2:]), **numbered([22, 12, 2], attr.dilations),
          **numbered([23, 13, 3], attr.strides), **numbered([24, 14, 4], attr.pads[:n]),
          **numbered([17, 16, 15], attr.pads[n:]),
      }
      groups = {7: attr.group} if attr.group > 1 else {}
      return {
          "layer": layer + ("DepthWise" if groups else "") + suffix(y),
          "params": {0: shape(y)[1], **window, 5: 1 if attr.B else 0, 6: size(attr.W), **groups, **more, **with_activation(y)},
          "weights": [w, attr.B],
      }

  def dense(x, w, bias, is_transposed, y):
      """InnerProduct takes one row and an activation, and Gemm any number of rows."""
      k, n = shape(x)[-1], shape(y)[-1]
      rows, offsets = size(x) // k, broadcast_to(flatten(bias), [n]) if bias else None
      if rows == 1:
          layer, dims, data = "InnerProduct", [], [flagged(w, None if is_transposed else [1, 0]), offsets]
          params = {0: n, 1: 1 if bias else 0, 2: size(w), **with_activation(y)}
      else:
          layer, dims = "Gemm", [rows]
          data = [flagged(w), [zeros([1], "uint32"), offsets] if bias else None]
          params = {3: int(is_transposed), 5: 1, 6: 1, 7: rows, 8: n, 9: k, 10: 4 if bias else -1}
      return {"layer": layer, "takes": [dims + [k]], "gives": [dims + [n]], "params": params, "weights": data}

  def is_bias(b, y):
      return b is None or (is_const(b) and rank(b) <= rank(y) and size(b) in [1] + shape(y)[-1:] and size(b) in [1] + shape(b)[-1:])

  def matrices(x):
      return ([prod(shape(x)[:-2])] if prod(shape(x)[:-2]) > 1 else []) + shape(x)[-2:]

  def overhang(attr, x, y):
      """How far the last window of a pool reaches beyond the pads, as with ceil_mode."""
      n = rank(x) - 2
      ends = [(out - 1) * stride + k for out, stride, k in zip(shape(y)[2:], attr.strides, attr.kernel_shape)]
      return [max(ends[i] - shape(x)[2 + i] - attr.pads[i] - attr.pads[n + i], 0) for i in range(n)]

  def pooling(kind, attr, y, counts_pads):
      n = rank(y) - 2
      ends = [pad + more for pad, more in zip(attr.pads[n:], overhang(attr, attr.X, y))]
      window = {
          **numbered([21, 11, 1], attr.kernel_shape), **numbered([22, 12, 2], attr.strides),
          **numbered([23, 13, 3], attr.pads[:n]), **numbered([16, 15, 14], ends),
      }
      takes, gives = [[[prod(shape(x)[:2])] + shape(x)[2:]] for x in [attr.X, y]]
      return {"layer": "Pooling" + suffix(y), "takes": takes, "gives": gives, "params": {0: kind, **window, 5: 1, 6: int(counts_pads)}}

  def global_pooling(kind, x):
      dims = mat(x) if is_one_sample(x) and rank(x) == 4 else [prod(shape(x)[:2]), 1, prod(shape(x)[2:])]
      return {"layer": "Pooling", "takes": [dims], "gives": [dims[:1]], "params": {0: kind, 4: 1}}

  def binary(kind, swapped, node):
      """`swapped` is the kind that has the operands the other way round."""
      (a, b), y = node.inputs, node.outputs[0]
      if is_number(a) or is_number(b):
          params = {0: kind, 1: 1, 2: real(flatten(b)[0])} if is_number(b) else {0: swapped, 1: 1, 2: real(flatten(a)[0])}
          fields = {"takes": [None], "gives": [None], "params": params}
      else:
          groups = broadcast_axes([a, b], y)
          takes = [merged(aligned(x, rank(y)), groups) for x in [a, b]]
          fields = {"takes": takes, "gives": [merged(shape(y), groups)], "params": {0: kind}}
      return fields

  def each(params={}):
      return {"takes": [None], "gives": [None], "params": params}

  def reduction(kind, attr):
      x, axes = attr.data, normal(attr).axes or []
      if kind in [3, 4] and rank(x) == 4 and axes == [2, 3]:
          fields = global_pooling(4 - kind, x)
      else:
          groups = [[axis] for axis in kept(x)] if len(kept(x)) <= 4 else runs(shape(x), [i in axes for i in range(rank(x))])
          reduced = [i for i, group in enumerate(groups) if group[0] in axes]
          dims = merged(shape(x), groups)
          assert len(groups) <= 4 and reduced != [], "it needs more than four axes, or reduces none"
          gives = [1 if i in reduced else dim for i, dim in enumerate(dims)]
          fields = {"takes": [dims], "gives": [gives], "params": {0: kind, 1: 0, -23303: listed(reduced), 4: 1, 5: 1}}
      return fields

  def moved_groups(x, perm):
      """The axes of x that stay together, in the order of the result."""
      if len(kept(x)) <= 4:
          groups = [[axis] for axis in perm if axis in kept(x)]
      else:
          real_axes, groups = [axis for axis in range(rank(x)) if shape(x)[axis] != 1], []
          for axis in [axis for axis in perm if axis in real_axes]:
              follows = groups and index(real_axes, axis) == index(real_axes, groups[-1][-1]) + 1
              groups = groups[:-1] + [groups[-1] + [axis]] if follows else groups + [[axis]]
      return groups

  def order_type(groups):
      """Permute numbers the orders as a dictionary sorts them."""
      firsts = [group[0] for group in groups]
      return sum([sum([later < first for later in firsts[i + 1:]]) * prod(range(1, len(firsts) - i)) for i, first in enumerate(firsts)])

  def resize_type(attr, old, new):
      """0 if Interp computes it otherwise."""
      grid, kind = attr.coordinate_transformation_mode, 0
      is_centred = grid == "half_pixel" or (grid == "pytorch_half_pixel" and min(new) > 1)
      is_smooth = (is_centred or (grid == "align_corners" and min(new) > 1)) and not attr.exclude_outside
      if max(old) == 1 and grid != "tf_crop_and_resize":
          kind = 1
      elif attr.mode == "nearest":
          is_repeated = [grid, attr.nearest_mode] == ["asymmetric", "floor"] or (is_centred and like(attr.nearest_mode, "round*"))
          # Interp multiplies in float32, which is a pixel off at some sizes.
          sources = [floor(cast(arange(0, m, 1), "float32") * (array(n, "float32") / array(m, "float32"))) for n, m in zip(old, new)]
          is_exact = all([m % n == 0 and all(found == arange(0, m, 1) // (m // n)) for n, m, found in zip(old, new, sources)])
          kind = 1 if is_repeated and is_exact else 0
      elif is_smooth and attr.mode == "linear" and min(old) >= 2:
          kind = 2
      elif is_smooth and attr.mode == "cubic" and attr.cubic_coeff_a == -0.75 and min(old) >= 4:
          kind = 3
      return kind

  def recurrent(attr, states, order, bias):
      steps, _, width = shape(attr.X)
      ways, _, n = shape(attr.R)
      direction = index(["forward", "reverse", "bidirectional"], attr.direction)
      return {
          "takes": [[steps, width]] + [[ways, n]] * states,
          "gives": [[steps, ways * n]] + [[ways, n]] * states,
          "params": {0: n, 1: size(attr.W), 2: direction},
          "weights": [flagged(gates(attr.W, order, n)), flagged(bias), flagged(gates(attr.R, order, n))],
      }

  def biases(attr):
      """Those of the input and of the state, each as [ways, gates * n]."""
      ways, rows, _ = shape(attr.W)
      both = reshape(attr.B, [ways, 2, rows]) if attr.B else zeros([ways, 2, rows], "float32")
      return both[:, 0], both[:, 1]

  def is_plain_recurrence(attr):
      return shape(attr.X)[1] == 1 and is_const(attr.W, attr.R, attr.B) and attr.sequence_lens is None

steps:
  - use: remove_weight_inputs
  - when: not (shape or inputs or dims) and [is_static(dim) for dim in shape(inputs()[0])] == [False, True, True, True]
    shapes: {batch: 1}                  # ncnn takes one image at a time
  - use:
      - {recipe: static_shapes, with: {shape: $shape, inputs: $inputs, dims: $dims, leave: $leave, window: $window}}
      - float32
      - inline_functions
      - simplify
  - target: {opset: {min: 14}}
  - use: [fuse_hardswish, fuse_layernorm, fuse_gelu]

  - rewrite:
      - id: swish
        match: y = Mul(x, Sigmoid(x))
        replace: y = ncnn.Swish(x)
      - id: base-above-zero
        match: y = Pow(x, k)
        where: is_number(k) and all(k % 1 != 0) and all(k > 0) and all(k != 0.5)
        replace: y = Pow(Max(x, 1.2e-38), k)
      - id: linear
        match: y = Add(MatMul(x, w), b)
        where: not is_const(x) and is_const(w) and rank(w) == 2 and is_bias(b, y) and shape(y)[-1] == shape(w)[1]
        replace: y = ncnn.Linear(x, w, b)

  - require:
      where: all([len([x for x in inputs() + outputs() if x is y]) == 1 for y in outputs()])
      message: an output is an input too, or is listed twice, and ncnn needs a blob of its own for each
  - export:
      lower: true
      tensors: dtype(x) == "float32" and is_static(x) and size(x) > 0
      record:
        layer: node.op
        name: node.label
        reads: node.reads
        writes: node.writes
        takes: "[mat(x) for x in node.operands]"
        gives: "[mat(y) for y in node.outputs if name(y)]"
        params: {}
        weights: []
      inputs: {op: Input, fields: {params: "sized(mat(node.outputs[0]))"}}
      constants: {op: MemoryData, fields: {params: "sized(mat(node.outputs[0]))", weights: node.outputs}}
      fan_out: {op: Split, fields: {takes: "[None]", gives: "[None] * len(node.writes)"}}
      ops:
        Conv:
          op: Convolution
          where: is_one_sample(attr.X) and is_const(attr.W, attr.B)
          ignore: [kernel_shape]
          fields: convolution("Convolution", attr, node.outputs[0], flagged(attr.W), {})
        ConvTranspose:
          op: Deconvolution
          where: is_one_sample(attr.X) and is_const(attr.W, attr.B) and min(attr.pads) >= 0
          ignore: [kernel_shape]
          let: |
            channels, filters, *kernel = shape(attr.W)
            w = flagged(reshape(attr.W, [attr.group, channels // attr.group, filters, prod(kernel)]), [0, 2, 1, 3])
          fields: convolution("Deconvolution", attr, node.outputs[0], w, numbered([20, 19, 18], default(attr.output_padding, [])))
        Gemm:
          op: Gemm
          where: is_const(attr.B) and is_bias(attr.C, node.outputs[0]) and [attr.alpha, attr.beta, attr.transA] == [1, 1, 0]
          fields: dense(attr.A, attr.B, attr.C, attr.transB, node.outputs[0])
        ncnn.Linear:
          op: Gemm
          fields: dense(attr.x, attr.w, attr.b, False, node.outputs[0])
        MatMul:
          - op: Gemm
            where: is_const(attr.B) and rank(attr.B) == 2
            fields: dense(attr.A, attr.B, None, False, node.outputs[0])
          - op: MatMul
            let: batches = [prod(shape(x)[:-2]) for x in node.inputs]
            where:
              - min(rank(attr.A), rank(attr.B)) >= 2 and not (is_const(attr.B) and fused(node.outputs[0]))
              - min(batches) == 1 or batches == [prod(shape(node.outputs[0])[:-2])] * 2
            operands: node.inputs
            fields: {takes: "[matrices(x) for x in node.inputs]", gives: "[matrices(node.outputs[0])]"}

        MaxPool:
          op: Pooling
          where: rank(attr.X) <= 5 and len(node.outputs) == 1 and max(attr.dilations) == 1
          ignore: [ceil_mode, storage_order]
          fields: pooling(0, attr, node.outputs[0], False)
        AveragePool:
          op: Pooling
          let: counts_pads = attr.count_include_pad and max(attr.pads) > 0
          where:
            - rank(attr.X) <= 5 and max(default(attr.dilations, [1])) == 1
            - not counts_pads or max(overhang(attr, attr.X, node.outputs[0])) == 0
          ignore: [ceil_mode]
          fields: pooling(1, attr, node.outputs[0], counts_pads)
        GlobalMaxPool: {op: Pooling, fields: "global_pooling(0, attr.X)"}
        GlobalAveragePool: {op: Pooling, fields: "global_pooling(1, attr.X)"}
        ReduceSum: {op: Reduction, ignore: &axes [keepdims, noop_with_empty_axes], let: "own = reduction(0, attr)", fields: own}
        ReduceSumSquare: {op: Reduction, ignore: *axes, let: "own = reduction(2, attr)", fields: own}
        ReduceMean: {op: Reduction, ignore: *axes, let: "own = reduction(3, attr)", fields: own}
        ReduceMax: {op: Reduction, ignore: *axes, where: is_finite(attr.data), let: "own = reduction(4, attr)", fields: own}
        ReduceMin: {op: Reduction, ignore: *axes, where: is_finite(attr.data), let: "own = reduction(5, attr)", fields: own}
        ReduceProd: {op: Reduction, ignore: *axes, let: "own = reduction(6, attr)", fields: own}

        BatchNormalization:
          op: BatchNorm
          where: is_one_sample(attr.X) and is_const(node.inputs[1:]) and len(node.outputs) == 1
          ignore: [momentum]
          fields:
            params: "{0: shape(attr.X)[1], 1: real(attr.epsilon)}"
            weights: picked(node.inputs, [1, 3, 4, 2])
        InstanceNormalization:
          op: InstanceNorm
          where: is_one_sample(attr.input) and is_const(attr.scale, attr.B)
          let: planes = mat(attr.input) if rank(attr.input) == 4 else around(attr.input, 0, 1)[1:2] + [1, prod(shape(attr.input)[2:])]
          fields:
            takes: [planes]
            gives: [planes]
            params: "{0: planes[0], 1: real(attr.epsilon)}"
            weights: [attr.scale, attr.B]
        LayerNormalization:
          op: LayerNorm
          let: |
            n = prod(shape(attr.X)[normal(attr).axis:])
            rows = [size(attr.X) // n, n]
          where: is_const(node.inputs[1:]) and len(node.outputs) == 1 and all([size(w) == n for w in node.inputs[1:] if w])
          ignore: [stash_type]
          fields:
            takes: [rows]
            gives: [rows]
            params: "{0: n, 1: real(attr.epsilon)}"
            weights: [attr.Scale, 'default(attr.B, zeros([n], "float32"))']
        LRN:
          op: LRN
          where: is_one_sample(attr.X) and rank(attr.X) == 4 and attr.size % 2 == 1
          fields: {params: "{1: attr.size, 2: real(attr.alpha), 3: real(attr.beta), 4: real(attr.bias)}"}
        Softmax:
          op: Softmax
          let: x, axis = attr.input, normal(attr).axis
          fields: {takes: ["along(x, axis, x)"], gives: [None], params: "{0: position(axis, x), 1: 1}"}

        LSTM:
          op: LSTM
          where: is_plain_recurrence(attr) and attr.P is None and (attr.initial_h is None) == (attr.initial_c is None)
          ignore: [hidden_size]
          operands: "[attr.X, attr.initial_h, attr.initial_c]"
          let: of_input, of_state = biases(attr)
          fields: recurrent(attr, 2, [0, 2, 1, 3], gates(of_input + of_state, [0, 2, 1, 3], shape(attr.R)[2]))
        GRU:
          op: GRU
          where: is_plain_recurrence(attr) and attr.linear_before_reset == 1
          ignore: [hidden_size]
          operands: "[attr.X, attr.initial_h]"
          let: |
            (of_input, of_state), n = biases(attr), shape(attr.R)[2]
            bias = concat([gates(of_input + of_state, [1, 0], n), gates(of_input, [2], n), gates(of_state, [2], n)], 1)
          fields: recurrent(attr, 1, [1, 0, 2], bias)

        # Arithmetic
        Add: &binary
          op: BinaryOp
          where: len(node.inputs) == 2 and len(broadcast_axes(node.inputs, node.outputs[0])) <= 4
          operands: "[x for x in node.inputs if not is_number(x)]"
          let: kinds = {"Add":[0, 0], "Sub":[1, 7], "Mul":[2, 2], "Div":[3, 8], "Max":[4, 4], "Min":[5, 5]}[node.op_type]
          fields: binary(kinds[0], kinds[1], node)
        Sub: *binary
        Mul: *binary
        Div: *binary
        Max: *binary
        Min: *binary
        Pow:                            # its vector code is wrong for a base that is not above 0
          - {op: UnaryOp, where: is_number(attr.Y) and all(attr.Y == 2), fields: "each({0: 4})"}
          - op: BinaryOp
            where: is_number(attr.Y) and all(attr.Y % 1 != 0) and (all(attr.Y < 0) or matches(attr.X, Max(_, 1.2e-38)))
            fields: binary(6, 9, node)
        Abs: {op: UnaryOp, fields: "each({0: 0})"}
        Neg: {op: UnaryOp, fields: "each({0: 1})"}
        Floor: {op: UnaryOp, fields: "each({0: 2})"}
        Ceil: {op: UnaryOp, fields: "each({0: 3})"}
        Sqrt: {op: UnaryOp, fields: "each({0: 5})"}
        Exp: {op: UnaryOp, fields: "each({0: 7})"}
        Log: {op: UnaryOp, fields: "each({0: 8})"}
        Sin: {op: UnaryOp, fields: "each({0: 9})"}
        Cos: {op: UnaryOp, fields: "each({0: 10})"}
        Atan: {op: UnaryOp, fields: "each({0: 14})"}
        Reciprocal: {op: UnaryOp, fields: "each({0: 15})"}
        Round: {op: UnaryOp, fields: "each({0: 18})"}
        Erf: {op: Erf, fields: each()}

        # Activations. The layer before has taken in those that are `fused`.
        Relu: [&taken {op: Same, where: "fused(node.inputs[0])"}, {op: ReLU, fields: each()}]
        LeakyRelu: [*taken, {op: ReLU, fields: "each({0: real(attr.alpha)})"}]
        Sigmoid: [*taken, {op: Sigmoid, fields: each()}]
        Mish: [*taken, {op: Mish, fields: each()}]
        HardSwish: [*taken, {op: HardSwish, fields: "each({0: real(1 / 6), 1: real(0.5)})"}]
        Clip:
          - *taken
          - op: Clip
            where: activation(node)
            fields: each(numbered([0, 1], [real(bound) for bound in activation(node)[1]]))
        HardSigmoid: {op: HardSigmoid, where: attr.alpha > 0, fields: "each({0: real(attr.alpha), 1: real(attr.beta)})"}
        Tanh: {op: TanH, fields: each()}
        Elu: {op: ELU, fields: "each({0: real(attr.alpha)})"}
        Selu: {op: SELU, fields: "each({0: real(attr.alpha), 1: real(attr.gamma)})"}
        Gelu: {op: GELU, fields: "each({0: int(attr.approximate == 'tanh')})"}
        ncnn.Swish: {op: Swish, fields: each()}
        PRelu:
          op: PReLU
          where:
            - is_const(attr.slope)
            - size(attr.slope) == 1 or (is_one_sample(attr.X) and size(attr.slope) == aligned(attr.slope, rank(attr.X))[1])
          fields: {params: "{0: size(attr.slope)}", weights: [attr.slope]}

        # Movement
        Identity: Same
        Flatten: {op: Same, ignore: [axis]}
        Reshape: {op: Same, ignore: [allowzero]}
        Squeeze: Same
        Unsqueeze: Same
        Transpose:
          - op: Same
            let: moved = [axis for axis in attr.perm if shape(attr.data)[axis] != 1]
            where: moved == sorted(moved)
          - op: ShuffleChannel
            where: attr.perm == [0, 2, 1, 3, 4] and shape(attr.data)[0] == 1
            let: _, groups, channels, *image = shape(attr.data)
            fields: {takes: ["[groups * channels] + image"], gives: [None], params: "{0: groups}"}
          - op: PixelShuffle
            where: attr.perm == [0, 1, 4, 2, 5, 3] and shape(attr.data)[0] == 1 and shape(attr.data)[2] == shape(attr.data)[3]
            let: _, c, k, _, h, w = shape(attr.data)
            fields: {takes: ["[c * k * k, h, w]"], gives: ["[c, h * k, w * k]"], params: "{0: k}"}
          - op: Permute
            let: groups = moved_groups(attr.data, attr.perm)
            where: len(groups) <= 4
            fields:
              takes: ["merged(shape(attr.data), sorted(groups))"]
              gives: ["merged(shape(attr.data), groups)"]
              params: "{0: order_type(groups)}"
        DepthToSpace:
          op: PixelShuffle
          where: is_one_sample(attr.input)
          fields: {params: "{0: attr.blocksize, 1: int(attr.mode == 'DCR')}"}
        SpaceToDepth: {op: Reorg, where: is_one_sample(attr.input), fields: {params: "{0: attr.blocksize, 1: 1}"}}
        Concat:
          op: Concat
          let: y, axis = node.outputs[0], normal(attr).axis
          where: min([size(x) for x in node.inputs]) > 0
          operands: node.inputs
          fields:
            takes: "[along(x, axis, y) for x in node.inputs]"
            gives: ["along(y, axis, y)"]
            params: "{0: position(axis, y)}"
        Split:
          op: Slice
          let: x, axis = attr.input, normal(attr).axis
          ignore: [split, num_outputs]
          fields:
            takes: ["along(x, axis, x)"]
            gives: "[along(y, axis, x) for y in node.outputs]"
            params: "{-23300: listed([shape(y)[axis] for y in node.outputs]), 1: position(axis, x)}"
        Slice:
          op: Crop
          let: |
            x, y = attr.data, node.outputs[0]
            axes = [axis for axis in range(rank(x)) if shape(x)[axis] != shape(y)[axis]]
            starts = picked(normal(attr).starts, axes)
            ends = [start + shape(y)[axis] for start, axis in zip(starts, axes)]
          where:
            - is_const(node.inputs[1:]) and normal(attr).steps == [1] * rank(attr.data)
            - len(axes) == 1 or (axes and len(kept(x)) <= 4)
          fields:
            takes: ["along(x, axes[0], x)"]
            gives: ["along(y, axes[0], x)"]
            params: "{-23309: listed(starts), -23310: listed(ends), -23311: listed([position(axis, x) for axis in axes])}"
        Pad:
          op: Padding
          let: |
            x, y, n = attr.data, node.outputs[0], rank(attr.data)
            axes = kept(y)[-3:]
            before, after = picked(normal(attr).pads, axes), picked(normal(attr).pads[n:], axes)
            kind = index(["constant", "edge", "reflect", "wrap"], attr.mode)
          where:
            - is_const(node.inputs[1:]) and attr.mode != "wrap" and min(attr.pads) >= 0 and len(kept(node.outputs[0])) <= 4
            - all(isfinite(default(attr.constant_value, 0)))
            - sum(before + after) == sum(attr.pads) and (kind == 0 or sum(before[-2:] + after[-2:]) == sum(attr.pads))
          fields:
            takes: ["picked(shape(x), kept(y))"]
            params: |
              {**numbered([7, 0, 2], before), **numbered([8, 1, 3], after), 4: kind, 5: real(flatten(default(attr.constant_value, 0))[0])}
        Expand: &tile
          op: Tile
          let: |
            x, y = node.inputs[0], node.outputs[0]
            groups = broadcast_axes([x], y)
            old, new = merged(aligned(x, rank(y)), groups), merged(shape(y), groups)
          where: len(groups) <= 4 and (node.op_type == "Expand" or len(kept(y)) <= 4)
          fields: {takes: [old], gives: [new], params: "{-23302: listed([m // n for n, m in zip(old, new)])}"}
        Tile: *tile
        Resize:
          op: Interp
          let: |
            old, new = shape(attr.X), shape(node.outputs[0])
            kind = resize_type(attr, old[2:], new[2:])
          where:
            - is_one_sample(attr.X) and rank(attr.X) in [3, 4] and is_const(node.inputs[1:]) and not attr.axes
            - old[:2] == new[:2] and (not attr.scales or [n * k for n, k in zip(old, attr.scales)] == new)
            - kind > 0
          fields:
            params: "{0: kind, **numbered([3, 4], [1] + new[2:]), 6: int(attr.coordinate_transformation_mode == 'align_corners')}"

      # A blob is its place in `names`. Those of the inputs and outputs come first, so that they keep their names.
      let: |
        names = [name(x) for x in inputs() + outputs()]
        blobs, layers = {}, []              # each tensor's blob, with its shape; [type, name, reads, writes, params]
        for record in records:
            if record["layer"] == "Same":
                blobs = {**blobs, record["writes"][0]: blobs[record["reads"][0]]}
            else:
                reads, writes, shapes = [], [], []
                for tensor_name, wanted in zip(record["reads"], record["takes"]):
                    blob, given = blobs[tensor_name]
                    if wanted and wanted != given:
                        layers += [["Reshape", record["name"] + "/shape", [blob], [len(names)], sized(wanted)]]
                        blob = len(names)
                        names += [tensor_name + "/shaped"]
                    reads, shapes = reads + [blob], shapes + [wanted or given]
                for tensor_name, given in zip(record["writes"] + ["unused"] * 2, record["gives"]):
                    is_input = record["layer"] == "Input"
                    writes += [index(names[:len(inputs())], tensor_name) if is_input else len(names)]
                    names += [] if is_input else [tensor_name]
                    blobs = {**blobs, tensor_name: [writes[-1], given or shapes[0]]}
                layers += [[record["layer"], record["name"], reads, writes, record["params"]]]
        for number, y in enumerate(outputs()):
            blob, given = blobs[name(y)]
            kind, params = ["Noop", {}] if given == mat(y) else ["Reshape", sized(mat(y))]
            layers += [[kind, f"output_{number}", [blob], [len(inputs()) + number], params]]

        blob_names = identifiers(names, longest=255, any_letter=True)
        layer_names = reversed(identifiers([layer[1] for layer in reversed(layers)], longest=255, any_letter=True))
        lines = ["7767517", f"{len(layers)} {len(names)}"]
        for (kind, _, reads, writes, params), layer_name in zip(layers, layer_names):
            words = [blob_names[blob] for blob in reads + writes] + [f"{id}={params[id]}" for id in params]
            lines += [f"{kind:<22} {layer_name} {len(reads)} {len(writes)} {join(words, ' ')}"]
      files:
        param: lines
        bin: '[record["weights"] for record in records]'

tests:
  - name: an activation goes into the Conv, and a blob with two readers is split
    model: |
      g (float[N,2,4,4] image, float[2,2,1,1] w) => (float[N,2,4,4] y) { c = Conv (image, w)  r = Relu (c)  y = Add (r, image) }
    weights: [w]
    expect:
      where:
        - '[split(line, " ")[0] for line in document["param"][2:]] == ["Input", "Split", "Convolution", "BinaryOp", "Noop"]'
        - like(document["param"][2], "* 0 1 image 0=4 1=4 2=2") and like(document["param"][4], "* 9=1")
  - name: what ncnn lacks is refused
    model: g (float[1,8] x) => (int64[2,N] y) { y = NonZero (x) }
    expect: {refused: NonZero}
