version: 1
description: A matrix unit, with no convolution.
steps:
  - target:
      tensors: rank(x) <= 4
      ops: [MatMul, Gather, Add, Mul, Div, Max, Min, Exp, Log, Sqrt, Tanh, Erf, ReduceMax, Reshape, Transpose, Split, Concat]
