version: 1
description: A chip for convolutional networks, with no fully connected layer and no reduction.
steps:
  - target:
      ops: [Conv, MaxPool, Relu, Sigmoid, Exp, Log, Pow, Add, Mul, Reshape, Transpose, Slice, Concat, Erf]
