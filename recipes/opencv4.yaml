version: 1
description: |
  Make a model run in OpenCV's DNN module, as of version 4.6, which Debian 12 ships.
  The result has fixed shapes, float32 throughout, and its weights in one file.
import: [shaping, spellings]
params:
  shape: {type: list, default: null, help: "For a dynamic model: the shape of the only input, as in 1,3,224,224."}
  inputs: {type: map, default: null, help: "Or shapes by input name, as in {x: [1, 8], mask: [1, 8]}."}
  dims: {type: map, default: null, help: "Or sizes for named dims, as in batch_size=1."}
  leave: {type: list, default: [], help: As in static_shapes.}
  window: {type: dim, default: null, help: As in static_shapes.}

# OpenCV publishes no table, and takes many forms that it then computes wrongly. So each limit is read off its source, at
# the tag 4.6.0, in modules/dnn/src: parseConv and its like are in onnx/onnx_importer.cpp, and the other files in layers/.
define: |
  def spans(k, x, axis):
      """Whether k has one value for each position in a block of x's axes that begins at `axis`. See scale_layer.cpp."""
      dims = aligned(k, rank(x))
      last = max([i for i, dim in enumerate(dims) if dim != 1] + [axis])
      return rank(k) <= rank(x) and prod(dims[:axis]) == 1 and dims[axis:last + 1] == shape(x)[axis:last + 1]

  def is_safe(x):
      """An activation is fused into a MatMul before it, and is lost if that has no weight. See fully_connected_layer.cpp."""
      return not matches(x, MatMul(_, _)) or is_const(producer(x).inputs[1])

  def is_one_number(k, x):
      """Arithmetic with one number becomes a Power layer, which is an activation."""
      return is_const(k) and size(k) == 1 and rank(k) <= rank(x) and is_safe(x)

  def are_alike(xs):
      """See eltwise_layer.cpp, which takes no constants."""
      return all([not is_const(x) and shape(x) == shape(xs[0]) for x in xs])

  def is_false_gate(x, gate):
      """The fusions never check that a gate is computed from the x that it is multiplied with."""
      return matches(gate, HardSigmoid(_, **_) | Tanh(Softplus(_))) and not matches(gate, HardSigmoid(x, **_) | Tanh(Softplus(x)))

  def is_in_mish(s):
      """Whether only a Tanh reads s, and only a Mul that. A Tanh is 1 for infinity too, and the fusion removes both."""
      gate = consumers(s)[0].outputs[0]
      return is_private(s) and matches(gate, Tanh(_)) and is_private(gate) and consumers(gate)[0].op_type == "Mul"

  def is_final(x):
      """An output; or positions that only become one in another type."""
      readers = [node.op_type == "Cast" and is_output(node.outputs[0]) for node in consumers(x)]
      return is_output(x) or (matches(x, (ArgMax | ArgMin)(_, **_)) and all(readers))

  def has_weights(node):
      """getBlob takes constants, and fails on an input that is left out by an empty name."""
      return all([x is not None and is_const(x) for x in node.inputs[1:]])

  def is_plain_window(attr):
      """With `auto_pad`, a pool rounds up, and SAME_LOWER is taken for SAME_UPPER. See setCeilMode."""
      return "kernel_shape" in attr and "auto_pad" not in attr and len(attr.kernel_shape) == 2

  def is_repeated(attr, old, new):
      """cv::resize rounds otherwise than ONNX, unless the factors are whole."""
      form = [attr.mode, attr.coordinate_transformation_mode, attr.nearest_mode]
      return form == ["nearest", "asymmetric", "floor"] and new[2] % old[2] == new[3] % old[3] == 0

  def is_interpolated(attr, new):
      """In a model that torch made, parseResize takes any other grid for this one."""
      is_centred = "coordinate_transformation_mode" in attr and like(attr.coordinate_transformation_mode, "*half_pixel")
      return attr.mode == "linear" and is_centred and min(new[2:]) > 1

steps:
  - use:
      - remove_weight_inputs
      - {recipe: static_shapes, with: {shape: $shape, inputs: $inputs, dims: $dims, leave: $leave, window: $window}}
      - float32                         # getMatFromTensor reads no float16
      - single_file                     # nor a data file

  - target:
      opset: {min: 7, max: 11}          # parseSqueeze, parseSplit and parseReduce know their settings only as attributes
      tensors:
        - dtype(x) == "float32" or is_final(x)          # parseCast changes nothing; an ArgMax gives floats
        - is_static(x) and size(x) > 0
        - rank(x) >= 2 or is_final(x)                   # a cv::Mat has at least two axes
      ops:
        # Layers
        Conv:                           # parseConv
          where: is_plain_window(attr) and has_weights(node)
        ConvTranspose:                  # parseConvTranspose; convolution_layer.cpp
          where:
            - is_plain_window(attr) and has_weights(node) and "output_shape" not in attr
            - attr.pads[:2] == attr.pads[2:] and max(attr.dilations) == 1 and attr.group == 1
        Gemm:                           # parseGemm reads none of alpha, beta and transA, and counts the outputs by the rows of B
          where:
            - '[attr.alpha, attr.beta, attr.transA, attr.transB] == [1, 1, 0, 1]'
            - has_weights(node) and (not attr.C or shape(attr.C)[-1:] == shape(node.outputs[0])[1:] == [size(attr.C)])
        MatMul:                         # parseMatMul; fully_connected_layer.cpp
          - where: is_const(attr.B) and rank(attr.B) == 2 and not is_const(attr.A)
          - where: not is_const(attr.A) and not is_const(attr.B) and shape(attr.A)[:-2] == shape(attr.B)[:-2]
        MaxPool:                        # parseMaxPool; pooling_layer.cpp
          where:
            - is_plain_window(attr) and len(node.outputs) == 1 and max(attr.dilations) == 1
            - not attr.ceil_mode or not any(attr.pads)
        AveragePool:                    # parseAveragePool counts the pads if torch made the model, whatever the node says
          where: is_plain_window(attr) and not any(attr.pads) and not attr.ceil_mode
        GlobalAveragePool: &image
          where: rank(attr.X) == 4
        GlobalMaxPool: *image
        LRN: *image
        BatchNormalization:             # parseBatchNormalization
          where: has_weights(node) and len(node.outputs) == 1 and not matches(attr.X, MatMul(_, _))
        Resize:                         # parseResize; resize_layer.cpp works out the factors from the sizes
          let: old, new = shape(attr.X), shape(node.outputs[0])
          where:
            - '"mode" in attr and is_const(node.inputs[1:]) and len(old) == 4 and old[:2] == new[:2]'
            - not attr.scales or [n * k for n, k in zip(old, attr.scales)] == new
            - is_repeated(attr, old, new) or is_interpolated(attr, new)
        # LogSoftmax is missing, since softmax_layer.cpp takes the log of the Softmax, which may have underflowed.
        Softmax:                        # parseSoftMax spans one axis, where opset 11 spans all from there on
          where: prod(shape(attr.input)[normal(attr).axis + 1:]) == 1
        ArgMax: &position               # parseArg
          where: is_final(node.outputs[0])
        ArgMin: *position
        Cast:
          where: matches(attr.input, (ArgMax | ArgMin)(_, **_)) and is_output(node.outputs[0])
        ReduceMean: &reduction          # parseReduce
          where: &some_axes attr.axes != [] and len(normal(attr).axes) < rank(attr.data)
        ReduceSum: *reduction
        ReduceMax: &extreme             # reduce_layer.cpp starts from the lowest float, and not from -inf
          where: [*some_axes, is_finite(attr.data)]
        ReduceMin: *extreme

        # Arithmetic. Where shapes differ, parseBias and parseMul make a Scale layer, which begins at a fixed axis.
        Add: &bias
          - where: are_alike(node.inputs) or is_one_number(attr.B, attr.A)
          - where:
              - not is_const(attr.A) and (size(attr.B) > 1 or not is_const(attr.B))
              - spans(attr.B, attr.A, rank(attr.A) - rank(attr.B) if is_const(attr.B) else 1)
        Sub: *bias
        Mul:
          - where: is_false_gate(attr.A, attr.B)
            refuse: onnx_graph_simplifier.cpp would take this for a HardSwish or a Mish
          - &alike_or_number {where: "are_alike(node.inputs) or is_one_number(attr.B, attr.A)"}
          - &scale {where: "not is_const(attr.A) and size(attr.B) > 1 and spans(attr.B, attr.A, 1)"}
          - where: not is_const(attr.A) and not is_const(attr.B) and size(attr.A) > 1 and spans(attr.A, attr.B, 1)
        Div: [*alike_or_number, *scale]
        Pow:                            # parsePow
          where: is_one_number(attr.Y, attr.X)
        Sum: &alike                     # parseBias, parseMinMax
          where: are_alike(node.inputs) and len(node.inputs) > 1
        Max: *alike
        Min: *alike

        # Activations
        Clip:                           # parseClip knows the bounds only as attributes
          where: len(node.inputs) == 1 and is_safe(node.inputs[0])
        PRelu:                          # parsePRelu
          where:
            - is_const(attr.slope) and size(attr.slope) == shape(attr.X)[1] and spans(attr.slope, attr.X, 1)
            - not matches(attr.X, MatMul(_, _))
        Relu:                           # elementwise_layers.cpp multiplies a negative x by 0, which is NaN for -inf
          where: is_safe(attr.X) and is_finite(attr.X)
        Softplus:                       # elementwise_layers.cpp overflows from x = 89 on, but not in a Mish
          where: is_safe(attr.X) and is_in_mish(node.outputs[0])
        Abs: &activation
          where: is_safe(node.inputs[0])
        Ceil: *activation
        Cos: *activation
        Elu: *activation
        Erf: *activation
        Exp: *activation
        Floor: *activation
        HardSigmoid: *activation
        Identity: *activation
        LeakyRelu: *activation
        Log: *activation
        Neg: *activation
        Reciprocal: *activation
        Round: *activation
        Selu: *activation
        Sigmoid: *activation
        Sign: *activation
        Sin: *activation
        Softsign: *activation
        Sqrt: *activation
        Tanh: *activation

        # Layout
        Reshape:                        # parseReshape
          where: is_const(attr.shape) and size(attr.shape) > 0
        Flatten:
        Transpose:
        Concat:
          where:
            - len(node.inputs) > 1
            # ../net_impl_fuse.cpp has each operand computed in place, but nothing computes an input.
            - all([producer(x) or is_const(x) for x in node.inputs])
            # parseConcat makes a layer of each constant, and no two layers may share a name.
            - all([len(consumers(k)) == 1 == sum([k is x for x in node.inputs]) for k in node.inputs if is_const(k)])
        Split:                          # parseSplit
          where: len(node.outputs) > 1
        Slice:                          # parseSlice; slice_layer.cpp
          where:
            - has_weights(node) and min(attr.starts) >= 0 and min(attr.ends) > 0 and min(attr.steps) > 0
            - attr.axes[0] >= 0 and attr.axes == range(attr.axes[0], attr.axes[-1] + 1)
        Pad:                            # parsePad; padding_layer.cpp
          where: has_weights(node) and min(attr.pads) >= 0 and attr.mode == "constant"

      # What ../net_impl_fuse.cpp fuses wrongly. `probe` has found these.
      avoid:
        - match: y = (Add | Sub | Mul | Div | Sum | Max | Min)(*xs)
          where: rank(y) > 5 and are_alike(xs)
          because: is rejected by eltwise_layer.cpp, which takes at most five axes
        - match: y = (Add | Sub | Mul | Div)(Pow(_, _), k) | Sub(k, Pow(_, _))
          where: is_const(k) and size(k) == 1
          because: is computed wrongly, since it fuses the two Power layers as if the first had the exponent 1
        - match: y = PRelu(Arithmetic(*_), _)
          where: rank(y) != 4
          because: is computed wrongly, since eltwise_layer.cpp finds the channels of its activation only in images
        - match: |
            c = (Conv | ConvTranspose | BatchNormalization)(_, _, **_)
            y = (Add | Sub | Mul | Div)(through(c, BatchNormalization | Add | Sub | Mul | Div | Identity), k)
          where: is_const(k) and size(k) > 1 and aligned(k, rank(c))[1] != size(k)
          because: is rejected or wrong, since the fusion takes any constant for one value for each channel

tests:
  - name: ReLU6 with its bounds as inputs, and a Conv that does not say its kernel's size
    model: |
      g (float[1,3,8,8] x, float[4,3,3,3] w) => (float[1,4,6,6] y) <float low = {0}, float high = {6}> {
        c = Conv (x, w)  y = Clip (c, low, high)
      }
    weights: [w]
    expect: {ops: {Clip: 0, HardSigmoid: 1}, where: 'opset() == 11 and "kernel_shape" in nodes("Conv")[0].attr'}
  - name: a layer normalization broadcasts along the last axis
    model: g (float[1,5,8] x, float[8] k) => (float[1,5,8] y) { y = LayerNormalization (x, k, k) }
    weights: [k]
    expect: {ops: {LayerNormalization: 0}}
  - name: a Conv is kept apart from a scale for each place
    model: |
      g (float[1,3,6,6] x, float[4,3,1,1] w, float[1,4,6,6] k) => (float[1,4,6,6] y) { c = Conv (x, w)  y = Mul (c, k) }
    weights: [w, k]
    expect: {ops: {Reshape: 1}}
  - name: a Gemm gets its weight by rows, and a power is kept apart from its factor
    model: |
      g (float[2,4] x, float[4,6] w, float[6] b) => (float[2,6] y) <float three = {3}, float k = {0.5}> {
        g = Gemm (x, w, b)  p = Pow (g, three)  y = Mul (p, k)
      }
    weights: [w, b]
    expect: {where: 'nodes("Gemm")[0].attr.transB == 1 and not matches(outputs[0], Mul(Pow(_, _), _))'}
  - name: a model that runs there is left alone
    opset: 11
    model: g (float[1,8] x) => (float[1,8] y) { y = Relu (x) }
    expect: {unchanged: true}
