version: 1
description: Replace LayerNormalization, which older runtimes and NPUs lack, by ReduceMean and arithmetic.

define: |
  def Statistics(x, axis, eps):
      # Squares overflow float16 from 256 on, so these are kept in float32, as the op itself keeps them.
      wide = Cast(x, to="float32") if dtype(x) in ["float16", "bfloat16"] else x
      axes = range(axis, 0 if axis < 0 else rank(x))
      mean = ReduceMean(wide, axes=axes)
      d = Sub(wide, mean)
      return mean, d, Sqrt(Add(ReduceMean(Mul(d, d), axes=axes), eps))

  def Rescaled(n, type, scale, bias):
      scaled = Mul(n if dtype(n) == type else Cast(n, to=type), scale)
      return Add(scaled, bias) if bias else scaled

steps:
  - rewrite:
      - id: layernorm
        match: y = LayerNormalization(x, scale, optional(bias), axis=axis, epsilon=eps, stash_type=_)
        replace: |
          mean, d, deviation = Statistics(x, axis, eps)
          y = Rescaled(Div(d, deviation), dtype(x), scale, bias)

      # What is left has its statistics in use, as in a graph that was exported for training.
      - id: layernorm-with-statistics
        match: y, mean, inverse = LayerNormalization(x, scale, optional(bias), axis=axis, epsilon=eps)
        where: dtype(x) != "float64"            # its statistics would still be float32
        replace: |
          mean, d, deviation = Statistics(x, axis, eps)
          inverse = Reciprocal(deviation)
          y = Rescaled(Mul(d, inverse), dtype(x), scale, bias)

tests:
  - name: the last axis, with axes as an attribute and as an input
    opset: [17, 18]
    model: |
      g (float[N,T,8] x, float[8] s, float[8] b) => (float[N,T,8] y) { y = LayerNormalization (x, s, b) }
    weights: [s, b]
    expect: {matches: 1, ops: {LayerNormalization: 0, ReduceMean: 2, Cast: 0}}
  - name: two axes of float16, without a bias
    model: |
      g (float16[2,3,8] x, float16[3,8] s) => (float16[2,3,8] y) {
        y = LayerNormalization <axis = 1, epsilon = 1e-12> (x, s)
      }
    weights: [s]
    expect: {matches: 1, ops: {Cast: 2, Add: 1}}
  - name: the statistics are outputs too
    model: |
      g (float[2,8] x, float[8] s) => (float[2,8] y, float[2,1] m, float[2,1] i) { y, m, i = LayerNormalization (x, s) }
    weights: [s]
    expect: {ops: {LayerNormalization: 0}}
  - name: another normalization stays
    model: |
      g (float[1,2,8] x, float[2] s, float[2] b) => (float[1,2,8] y) { y = InstanceNormalization (x, s, b) }
    weights: [s, b]
    expect: {unchanged: true}
