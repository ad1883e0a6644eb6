version: 1
description: A chip that takes each of its ops in one form only.
define: |
  def is_per_channel(a, b):
      return same(shape(a), shape(b)) or rank(a) == 4 and shape(b) == [1, shape(a)[1], 1, 1] or is_const(b) and size(b) == 1
steps:
  - target:
      opset: 13
      tensors: rank(x) <= 4
      ops:
        Conv:
          where:
            - attr.kernel_shape in [[1, 1], [3, 3]] and max(attr.dilations) == 1 and max(attr.strides) <= 2
            - '"pads" in attr and "B" in attr'
        MaxPool: &pool {where: "len(attr.kernel_shape) == 2 and max(attr.kernel_shape) <= 3 and not attr.ceil_mode"}
        GlobalAveragePool: {where: rank(attr.X) == 4}
        Gemm: {where: attr.transB == 1 and attr.transA == 0 and attr.alpha == attr.beta == 1}
        MatMul: {where: "shape(attr.A)[:-2] == shape(attr.B)[:-2]"}
        Add: &channelwise {where: "is_per_channel(attr.A, attr.B)"}
        Mul: *channelwise
        Div: *channelwise
        Concat: {where: attr.axis == 1 and len(node.inputs) == 2}
        Slice: {where: "len(attr.axes) == 1 and attr.steps == [1] and attr.starts[0] >= 0"}
        Softmax: {where: attr.axis == 1 and rank(attr.input) == 4}
        Relu:
        Sigmoid:
        Exp:
        Log:
        Sqrt:
        Erf:
        Reshape:
        Transpose:
