version: 1
description: Normalizations by reductions and arithmetic, or by each other.
import: [shaping]

define: |
  def Channelwise(x, scale, bias):
      dims = [1, size(scale)] + [1] * (rank(x) - 2)
      return Add(Mul(x, Shaped(scale, dims)), Shaped(bias, dims))

steps:
  - use: [fold_batchnorm, expand_layernorm]
  - rewrite:
      - id: batchnorm-by-mul
        match: y, *statistics = BatchNormalization(x, gamma, beta, mean, var, epsilon=eps, momentum=_)
        where: not statistics and is_const(gamma, beta, mean, var) and rank(x) >= 2
        let: k = gamma / sqrt(var + eps)
        replace: |
          dims = [1, -1] + [1] * (rank(x) - 2)
          if dtype(x) == "float16":                     # x * k may overflow it, or round away what the mean leaves
              x, mean = Add(x, reshape(-mean, dims)), 0
          y = Add(Mul(x, reshape(k, dims)), reshape(beta - mean * k, dims))

      - id: instancenorm-by-mean
        match: y = InstanceNormalization(x, scale, bias, epsilon=eps)
        where: dtype(x) == "float32"                    # squares overflow float16
        replace: |
          axes = range(2, rank(x))
          d = Sub(x, ReduceMean(x, axes=axes))
          y = Channelwise(Div(d, Sqrt(Add(ReduceMean(Mul(d, d), axes=axes), eps))), scale, bias)

      - id: groupnorm-by-instancenorm
        match: y = GroupNormalization(x, scale, bias, num_groups=groups, epsilon=eps, stash_type=_)
        where: same(size(scale), shape(x)[1])           # before opset 21, there is one scale for each group
        replace: |
          grouped = Shaped(x, [len(x), groups, prod(shape(x)[1:]) // groups, 1])
          plain = InstanceNormalization(grouped, ones([groups]), zeros([groups]), epsilon=eps)
          y = Channelwise(Shaped(plain, shape(x)), scale, bias)

      - id: rmsnorm-by-mean
        match: y = normal(RMSNormalization(x, scale, axis=axis, epsilon=eps, stash_type=_))
        where: dtype(x) == "float32" and dtype(scale) == "float32"
        replace: y = Mul(Div(x, Sqrt(Add(ReduceMean(Mul(x, x), axes=range(axis, rank(x))), eps))), scale)

      # Where the norm is 0, the result is 0 too.
      - id: lpnorm-by-sum
        match: y = LpNormalization(x, axis=axis, p=p)
        where: dtype(x) == "float32"
        replace: |
          norm = ReduceL2(x, axes=[axis]) if p == 2 else ReduceL1(x, axes=[axis])
          y = Mul(x, Div(Min(Mul(norm, 1e37), 1), Max(norm, 1e-37)))

tests:
  - rule: batchnorm-by-mul
    model: |
      g (float[2,3,4] x, float[3] gamma, float[3] beta, float[3] mean, float[3] var) => (float[2,3,4] y) {
        y = BatchNormalization (x, gamma, beta, mean, var)
      }
    weights: {gamma: random, beta: random, mean: random, var: abs(random)}
  - rule: instancenorm-by-mean
    model: |
      g (float[2,3,4,5] x, float[3] scale, float[3] bias) => (float[2,3,4,5] y) { y = InstanceNormalization (x, scale, bias) }
  - rule: groupnorm-by-instancenorm
    opset: 21
    model: |
      g (float[N,6,4,5] x, float[6] scale, float[6] bias) => (float[N,6,4,5] y) {
        y = GroupNormalization <num_groups = 2> (x, scale, bias)
      }
  - rule: rmsnorm-by-mean
    opset: 23
    model: g (float[2,3,8] x, float[8] scale) => (float[2,3,8] y) { y = RMSNormalization (x, scale) }
  - rule: lpnorm-by-sum
    model: |
      g (float[3,8] x) => (float[3,8] y, float[3,8] z) { y = LpNormalization (x)  z = LpNormalization <axis = 0, p = 1> (x) }
    expect: {matches: 2}
  - rule: lpnorm-by-sum
    name: a norm of 0, and one that overflows
    model: g (float[2,2] x) => (float[2,2] y) { y = LpNormalization (x) }
    inputs: {x: [[0, 0], [-3.4e38, 1]]}
    expect: {outputs: {y: [[0, 0], [0, 0]]}}
