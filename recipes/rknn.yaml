version: 1
description: |
  Make a model one that rknn-toolkit2 compiles for Rockchip's NPUs.
  The result has fixed shapes, and opset 19 at most.
params:
  shape: {type: list, default: null, help: "For a dynamic model: the shape of the only input, as in 1,3,224,224."}
  inputs: {type: map, default: null, help: "Or shapes by input name, as in {x: [1, 8], mask: [1, 8]}."}
  dims: {type: map, default: null, help: "Or sizes for named dims, as in batch_size=1."}
  leave: {type: list, default: [], help: As in static_shapes.}
  window: {type: dim, default: null, help: As in static_shapes.}

# The ops and their limits are those of doc/RKNNToolKit2_OP_Support-2.3.0.md, in airockchip/rknn-toolkit2 on GitHub.
# A limit marked "seen" is how version 2.5.0 behaves for the RK3588, in benchmarks/targets.py.
define: |
  def is_squeezed_conv(x):
      """Seen: the toolkit crashes when it tries to move a cut of such a tensor up into the Conv."""
      return matches(x, Reshape(Conv(_, _, **_), _, **_)) and shape(producer(x).inputs[0])[1] == 1

steps:
  - use:
      - {recipe: static_shapes, with: {shape: $shape, inputs: $inputs, dims: $dims, leave: $leave, window: $window}}
      - float32                         # seen: the toolkit goes to float16 by itself, and only from float32

  - target:
      opset: {min: 12, max: 19}         # seen: load_onnx refuses a newer one
      tensors: is_static(x)
      ops:
        # Layers
        Conv:
        ConvTranspose:
        Gemm:
        MatMul:                         # seen: the toolkit crashes as it fuses an attention whose weights come second
          where: not matches(attr.B, Transpose(Softmax(_, **_), **_))
        AveragePool:
        MaxPool:
        GlobalAveragePool:
        GlobalMaxPool:
        MaxRoiPool:
        MaxUnpool:
        RoiAlign:
          where: attr.mode == "avg" and len(attr.X) == 1
        Resize:
          where: attr.mode in ["nearest", "linear"] and rank(attr.X) == 4
        GRU:
          where: shape(attr.X)[1] == 1
        LSTM:
        BatchNormalization:
        InstanceNormalization:
        LayerNormalization:
        LpNormalization:
        LRN:
        MeanVarianceNormalization:
        Softmax:                        # the list asks for a batch of 1 here, and for Slice and Tile; seen: any will do
        LogSoftmax:
          where: len(attr.input) == 1
        ArgMax:
        ArgMin:
        ReduceMax:
        ReduceMean:
        ReduceMin:
        ReduceSum:

        # Arithmetic and logic
        Add:
        Sub:
        Mul:
        Div:
        Mod:
        Pow:
        Max:
        Min:
        And:
        Equal:
        Greater:
        GreaterOrEqual:
        Less:
        LessOrEqual:
        Where:
        Cast:
        QuantizeLinear:
        DequantizeLinear:

        # Activations
        Clip:
        Cos:
        Elu:
        Erf:
        Exp:
        Floor:
        HardSigmoid:
        HardSwish:
        LeakyRelu:
        Log:
        Mish:
        PRelu:
        Relu:
        Sigmoid:
        Sin:
        Softplus:
        Sqrt:
        Tanh:

        # Layout
        Concat:
        DepthToSpace:
        Dropout:
        Expand:
        Flatten:
        Gather:
        GatherElements:
        Identity:
        Pad:
        Reshape:
        ReverseSequence:
        ScatterND:
        Slice: &cut
          where: not is_squeezed_conv(node.inputs[0])
        SpaceToDepth:
        Split: *cut
        Squeeze:
        Tile:
        Transpose:
        Unsqueeze:

        # With fixed shapes, these are known beforehand.
        Constant:
        ConstantOfShape:
        Shape:
        Size:

tests:
  - name: the opset and the Gelu of today's torch exporter
    opset: 20
    model: g (float[1,8] x) => (float[1,8] y) { a = Abs (x)  y = Gelu (a) }
    expect: {ops: {Gelu: 0, Erf: 1, Abs: 0}, where: opset() == 19}
  - name: a model that compiles is left alone
    model: g (float[1,8] x) => (float[1,8] y) { y = HardSwish (x) }
    expect: {unchanged: true}
