version: 1
description: Reductions by pools, by MatMul and by each other.
import: [shaping]

define: |
  def suits_a_pool(x, op):
      """Runtimes start a MaxPool from the lowest float, so a window of -inf would give that."""
      return is_float(x) and (op == "ReduceMean" or is_finite(x))

  def is_block(axes):
      return axes and axes == range(axes[0], axes[-1] + 1)

  def reduced_size(x, axes):
      n = prod([shape(x)[axis] for axis in axes])
      assert is_static(n) and n > 0 and axes
      return n

steps:
  - rewrite:
      - id: global-pool-by-reduction
        match: y = (Op := GlobalAveragePool | GlobalMaxPool)(x)
        let: axes = range(2, rank(x))
        replace: y = ReduceMean(x, axes=axes) if Op == "GlobalAveragePool" else ReduceMax(x, axes=axes)

      - id: global-pool-by-window
        match: y = (Op := GlobalAveragePool | GlobalMaxPool)(x)
        let: kernel = shape(x)[2:]
        where: is_static(kernel)
        replace: y = AveragePool(x, kernel_shape=kernel) if Op == "GlobalAveragePool" else MaxPool(x, kernel_shape=kernel)

      - id: reduction-by-global-pool
        match: y = normal((Op := ReduceMean | ReduceMax)(x, axes=axes, keepdims=_))
        where: axes and suits_a_pool(x, Op)
        replace: |
          if rank(x) == 4 and axes == [2, 3]:
              images = x
          else:
              rows = Rows(x, axes)
              images = Columns(rows, *shape(rows), 1)
          y = Shaped(GlobalAveragePool(images) if Op == "ReduceMean" else GlobalMaxPool(images), shape(y))

      - id: reduction-by-window
        match: y = normal((Op := ReduceMean | ReduceMax)(x, axes=axes, keepdims=_))
        let: kernel = [reduced_size(x, axes), 1]
        where: is_block(axes) and suits_a_pool(x, Op)
        replace: |
          images = Columns(x, *around(x, axes[0], axes[-1]))
          pooled = AveragePool(images, kernel_shape=kernel) if Op == "ReduceMean" else MaxPool(images, kernel_shape=kernel)
          y = Shaped(pooled, shape(y))

      # Windows may overlap, so any length takes only small ones.
      - id: max-by-small-windows
        match: y = normal(ReduceMax(x, axes=axes, keepdims=_))
        let: n = reduced_size(x, axes)
        where: n > 7 and suits_a_pool(x, "ReduceMax")
        replace: |
          rows = Rows(x, axes)
          images = Columns(rows, *shape(rows), 1)
          for left in [n // 4**i for i in range(32) if n // 4**i > 1]:
              images = MaxPool(images, kernel_shape=[min(left, 4 + left % 4), 1], strides=[min(left, 4), 1])
          y = Shaped(images, shape(y))

      - id: prod-by-halves
        match: y = normal(ReduceProd(x, axes=axes, keepdims=_))
        let: n = reduced_size(x, axes)
        where: dtype(x) in ["float32", "int32", "int64"]
        replace: |
          rows = Rows(x, axes)
          for _ in range(32):
              if n > 1:
                  half = n // 2
                  product = Mul(Part(rows, 1, 0, half), Part(rows, 1, half, 2 * half))
                  rows, n = Concatenated([product] + ([Part(rows, 1, n - 1, n)] if n % 2 else []), 1), n - half
          y = Shaped(rows, shape(y))

      - id: lp-pool-by-sum
        match: y = (Op := LpPool | GlobalLpPool)(x, p=p, **attrs)
        where: dtype(x) == "float32" and p in [1, 2] and opset() >= 7 and not ("ceil_mode" in attrs and attrs["ceil_mode"])
        replace: |
          powers = Abs(x) if p == 1 else Mul(x, x)
          if Op == "LpPool":
              total = Mul(AveragePool(powers, count_include_pad=1, **attrs), prod(producer(y).attr.kernel_shape))
          else:
              total = ReduceSum(powers, axes=range(2, rank(x)))
          y = total if p == 1 else Sqrt(total)

      - id: lrn-by-pool
        match: y = LRN(x, size=n, alpha=alpha, beta=beta, bias=bias)
        where: dtype(x) == "float32" and opset() >= 7
        replace: |
          squares = Columns(Mul(x, x), *around(x, 1, 1))
          means = AveragePool(squares, kernel_shape=[n, 1], pads=[(n - 1) // 2, 0, n // 2, 0], count_include_pad=1)
          y = Mul(x, Pow(Affine(Shaped(means, shape(x)), alpha, bias), -beta))

      - id: reduction-by-matmul
        match: y = normal((Op := ReduceMean | ReduceSum)(x, axes=axes, keepdims=_))
        let: n = reduced_size(x, axes)
        where: dtype(x) == "float32" or dtype(x) == "float16" and n <= 2**14
        replace: y = Shaped(MatMul(Rows(x, axes), full([n, 1], 1 / n if Op == "ReduceMean" else 1.0)), shape(y))

      - id: cumsum-by-matmul
        match: y = CumSum(x, along, exclusive=exclusive, reverse=reverse)
        let: |
          axis, last = int(flatten(along)[0]) % rank(x), rank(x) - 1
          n = shape(x)[axis]
        where: dtype(x) == "float32" and n <= 2048 and is_finite(x)
        replace: |
          ahead = (arange(0, n) - reshape(arange(0, n), [-1, 1])) * (-1 if reverse else 1)
          y = Exchanged(MatMul(Exchanged(x, axis, last), cast(ahead >= exclusive, "float32")), axis, last)

      - id: sum-by-mean
        match: y = normal(ReduceSum(x, axes=axes, keepdims=keep))
        where: dtype(x) == "float32"
        replace: y = Mul(ReduceMean(x, axes=axes, keepdims=keep), reduced_size(x, axes))

      - id: mean-by-sum
        match: y = normal(ReduceMean(x, axes=axes, keepdims=keep))
        where: dtype(x) == "float32"                    # a sum may overflow float16
        replace: y = Mul(ReduceSum(x, axes=axes, keepdims=keep), 1 / reduced_size(x, axes))

      - id: min-by-max
        match: y = ReduceMin(x, **attrs)
        where: is_float(x)
        replace: y = Neg(ReduceMax(Neg(x), **attrs))

      - id: norm-by-sum
        match: y = (Op := ReduceL1 | ReduceL2 | ReduceSumSquare | ReduceLogSum)(x, **attrs)
        where: dtype(x) == "float32"
        replace: |
          total = ReduceSum(Abs(x) if Op == "ReduceL1" else x if Op == "ReduceLogSum" else Mul(x, x), **attrs)
          y = Sqrt(total) if Op == "ReduceL2" else Log(total) if Op == "ReduceLogSum" else total

      # Without the shift, Exp would overflow or give 0. An infinite shift would give NaN.
      - id: logsumexp-by-max
        match: y = normal(ReduceLogSumExp(x, axes=axes, keepdims=keep))
        where: is_float(x) and axes and not is_too_long(x, axes)
        replace: |
          peak = ReduceMax(x, axes=axes)
          shift = peak if is_finite(x) else Clip(peak, min=-largest(x), max=largest(x))
          result = Add(Log(ReduceSum(Exp(Sub(x, shift)), axes=axes)), shift)
          y = result if keep else Squeeze(result, axes=axes)

      - id: reduction-keeping-dims
        match: y = normal((Op := Reduction)(x, axes=axes, keepdims=0))
        where: axes
        replace: y = Squeeze(Op(x, axes=axes, keepdims=1), axes=axes)

      - id: reduction-along-one-axis
        match: y = normal((Op := Reduction)(x, axes=axes, keepdims=_))
        where: axes and axes != [rank(x) - 1]
        replace: y = Shaped(Op(Rows(x, axes), axes=[1], keepdims=1), shape(y))

tests:
  - rule: max-by-small-windows
    model: g (float[2,544] x, float[3,11] z) => (float[2,1] y, float[3] w) { y = ReduceMax <axes = [1]> (x)  w = ReduceMax <axes = [1], keepdims = 0> (z) }
    expect: {matches: 2}
  - rule: prod-by-halves
    model: g (float[N,7,2] x) => (float[N,1,2] y) { y = ReduceProd <axes = [1]> (x) }
  - rule: lp-pool-by-sum
    model: |
      g (float[1,2,5,5] x) => (float[1,2,3,3] y, float[1,2,1,1] z) {
        y = LpPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)  z = GlobalLpPool <p = 1> (x)
      }
    expect: {matches: 2}
  - rule: lrn-by-pool
    model: g (float[1,6,2,3] x) => (float[1,6,2,3] y) { y = LRN <size = 3, alpha = 0.5> (x) }
  - rule: global-pool-by-reduction
    opset: [11, 18]
    model: &pools |
      g (float[N,3,4,5] x) => (float[N,3,1,1] y, float[N,3,1,1] z) { y = GlobalAveragePool (x)  z = GlobalMaxPool (x) }
    expect: {matches: 2}
  - rule: global-pool-by-window
    model: *pools
    expect: {matches: 2}
  - rule: reduction-by-global-pool
    model: &means |
      g (float[2,3,4,5] x) => (float[2,3] a, float[2,1,4,5] b, float[3,5] c) {
        a = ReduceMean <axes = [-1, 2], keepdims = 0> (x)
        b = ReduceMax <axes = [1]> (x)
        c = ReduceMean <axes = [0, 2], keepdims = 0> (x)
      }
    expect: {matches: 3}
  - {rule: reduction-by-window, model: *means, expect: {matches: 2}}
  - {rule: reduction-by-matmul, model: *means, expect: {matches: 2}}
  - {rule: mean-by-sum, model: *means, expect: {matches: 2}}
  - {rule: reduction-keeping-dims, model: *means, expect: {matches: 2}}
  - {rule: reduction-along-one-axis, model: *means, expect: {matches: 3}}
  - rule: reduction-keeping-dims
    name: a norm keeps its dims
    model: &norm g (float[2,3,4] x) => (float[3] y) { y = ReduceL2 <axes = [0, 2], keepdims = 0> (x) }
    expect: {ops: {Squeeze: 1}}
  - {rule: reduction-along-one-axis, name: a norm along one axis, model: *norm, expect: {matches: 1}}
  - rule: cumsum-by-matmul
    model: |
      g (float[2,3,4] x) => (float[2,3,4] y, float[2,3,4] z) <int64 one = {1}, int64 last = {-1}> {
        y = CumSum (x, one)  z = CumSum <exclusive = 1, reverse = 1> (x, last)
      }
    expect: {matches: 2}
  - rule: sum-by-mean
    model: g (float[2,3,4] x) => (float[2,1,4] y, float z) <int64[1] a = {1}> { y = ReduceSum (x, a)  z = ReduceSum <keepdims = 0> (x) }
    expect: {matches: 2}
  - rule: logsumexp-by-max
    opset: [11, 18]
    model: g (float[2] x) => (float y) { y = ReduceLogSumExp <keepdims = 0> (x) }
    inputs: {x: [-800, -800]}
    expect: {outputs: {y: -799.3069}}
  - rule: logsumexp-by-max
    name: masked values
    model: g (float[2,2] x) => (float[2,1] y) { y = ReduceLogSumExp <axes = [1]> (x) }
    inputs: {x: [[-.inf, 200], [-.inf, -.inf]]}
    expect: {outputs: {y: [[200], [-.inf]]}}
  - rule: min-by-max
    model: g (float[2,3,4] x) => (float[2,1,4] y) { y = ReduceMin <axes = [1]> (x) }
  - rule: norm-by-sum
    opset: [11, 17]
    model: |
      g (float[3,4] x) => (float[3,1] a, float[4] b, float[1,1] c) {
        a = ReduceL2 <axes = [1]> (x)  b = ReduceL1 <axes = [0], keepdims = 0> (x)  c = ReduceSumSquare (x)
      }
    expect: {matches: 3}
