version: 1
description: |
  Store and compute in float32 whatever is float16, bfloat16 or float64, for a runtime that lacks those.
  Inputs and outputs become float32 too.
params:
  keep_io: {type: bool, default: false, help: Keep the types of the inputs and outputs.}
  tolerance: {type: float, default: null, help: Refuse if the outputs move further than this.}

steps:
  - precision: {to: float32, keep_io: $keep_io, tolerance: $tolerance}
  - rewrite:                            # the Casts between the old types have nothing left to do
      id: idle-cast
      match: y = Cast(x, to="float32", **_)
      where: dtype(x) == "float32"
      replace: y = x

tests:
  - name: from float16, without its Casts
    opset: [9, 13, 21]
    model: &half |
      g (float16[N,4] x, float16[4,3] w) => (float16[N,3] y) {
        logits = MatMul (x, w)
        wide = Cast <to = 1> (logits)
        scores = Softmax <axis = 1> (wide)
        y = Cast <to = 10> (scores)
      }
    weights: [w]
    expect: {ops: {Cast: 0}, dtypes: {x: float32, logits: float32, y: float32}}
  - name: the old types outside
    model: *half
    weights: [w]
    with: {keep_io: true}
    expect: {ops: {Cast: 2}, dtypes: {x: float16, logits: float32, y: float16}}
  - name: from float64, in a branch too
    model: |
      g (double[4] x, bool flag) => (double[4] y) {
        y = If (flag) <then_branch = a () => (double[4] t) <double k = {0.1}> { t = Mul (x, k) },
                       else_branch = b () => (double[4] e) { e = Neg (x) }>
      }
    expect: {ops: {Cast: 0}, dtypes: {x: float32, y: float32}}
  - name: a float32 model is left alone
    model: |
      g (float[4] x) => (float[4] y) { y = Relu (x) }
    expect: {unchanged: true}
