version: 1
description: Activations by simpler ops.
import: [shaping]

define: |
  def Below(x):
      """-min(x, 0): what a Relu cuts off."""
      return Relu(Neg(x))

  def Cubic(x, k):
      """What the tanh form of GELU takes the Tanh of, at k * x."""
      slope = k * sqrt(2 / pi)
      return Mul(x, Affine(Mul(x, x), 0.044715 * k * k * slope, slope))

  def bound(x, value, sign):
      """None for one that bounds nothing. An absent one stands for the largest float, which stops an infinity."""
      if not is_float(x) or not is_const(value) or value is not None and sign * value < largest(x):
          return value
      return None if value == sign * inf or is_finite(x) else sign * largest(x)

  def spanned_axes(x, axis):
      """Before opset 13, a Softmax takes in all axes after its own."""
      return [axis] if opset() >= 13 else range(axis, rank(x))

  def SoftmaxBelow(x, peak, axes, op):
      """A Softmax or a LogSoftmax, given the maximum along its axes."""
      shifted = Cast(Sub(x, peak), to="float32") if is_too_long(x, axes) else Sub(x, peak)
      powers = Exp(shifted)
      total = ReduceSum(powers, axes=axes)
      y = Div(powers, total) if op == "Softmax" else Sub(shifted, Log(total))
      return y if dtype(y) == dtype(x) else Cast(y, to=dtype(x))

steps:
  - use: expand_hardswish
  - rewrite:
      - id: hardswish-by-hardsigmoid
        match: y = HardSwish(x)
        replace: y = Mul(x, HardSigmoid(x, alpha=1 / 6, beta=0.5))

      - id: relu-by-clip
        match: y = Relu(x)
        where: is_float(x)
        replace: y = Clip(x, min=0.0, max=no_bound(x, 1))

      - id: relu-by-elu
        match: y = Relu(x)
        where: is_float(x)
        replace: y = Elu(x, alpha=0.0)

      - id: clip-by-max-and-min
        match: y = Clip(x, min=written_low, max=written_high)
        let: &bounds low, high = bound(x, written_low, -1), bound(x, written_high, 1)
        replace: |
          raised = x if low is None else Max(x, low)
          y = raised if high is None else Min(raised, high)

      # A HardSigmoid is a Clip from 0 to 1, of a line.
      - id: clip-by-hardsigmoid
        match: y = Clip(x, min=low, max=high)
        where: is_float(x) and is_const(low, high) and 0 <= low < high < (1e4 if dtype(x) == "float16" else 1e20)
        replace: y = Affine(HardSigmoid(Clip(x, min=low) if low else x, alpha=1 / high, beta=0.0), high, 0)

      # max(x, low) is low + relu(x - low), and min(x, high) is high - relu(high - x).
      - id: clip-by-relu
        match: y = Clip(x, min=written_low, max=written_high)
        let: *bounds
        where:
          - is_float(x) and is_const(low, high)
          - all([abs(each) <= 1e4 for each in [low, high] if each is not None])
          # Taking x from `high` rounds it as coarsely as that. A small positive `low`, as before a Log, would be lost.
          - low is None or high is None or low <= high and (low <= 0 or high <= 100 * low)
        replace: |
          raised = x if low is None else Affine(Relu(Affine(x, 1, -low)), 1, low)
          y = raised if high is None else Affine(Relu(Affine(raised, -1, high)), -1, high)

      - id: leakyrelu-by-prelu
        match: y = LeakyRelu(x, alpha=alpha)
        replace: y = PRelu(x, [alpha])

      - id: leakyrelu-by-relu
        match: y = LeakyRelu(x, alpha=slope) | PRelu(x, slope)
        where: is_float(x)
        replace: y = Sub(Relu(x), Mul(Below(x), slope))

      - id: abs-by-relu
        match: y = Abs(x)
        where: is_float(x)
        replace: y = Add(Relu(x), Below(x))

      - id: abs-by-max
        match: y = Abs(x)
        replace: y = Max(x, Neg(x))

      - id: sigmoid-by-exp
        match: y = Sigmoid(x)
        replace: y = Reciprocal(Add(Exp(Neg(x)), 1))

      - id: sigmoid-by-tanh
        match: y = Sigmoid(x)
        replace: y = Affine(Tanh(Mul(x, 0.5)), 0.5, 0.5)

      - id: tanh-by-sigmoid
        match: y = Tanh(x)
        replace: y = Affine(Sigmoid(Mul(x, 2)), 2, -1)

      - id: elu-by-exp
        match: y = Elu(x, alpha=alpha)
        replace: y = Add(Relu(x), Affine(Exp(Neg(Below(x))), alpha, -alpha))

      - id: selu-by-elu
        match: y = Selu(x, alpha=alpha, gamma=gamma)
        replace: y = Mul(Elu(x, alpha=alpha), gamma)

      # log(1 + exp(x)) would overflow from x = 89 on.
      - id: softplus-by-exp
        match: y = Softplus(x)
        replace: y = Add(Relu(x), Log(Add(Exp(Neg(Abs(x))), 1)))

      - id: softsign-by-abs
        match: y = Softsign(x)
        replace: y = Div(x, Add(Abs(x), 1))

      # tanh(softplus(x)) is (1 - s^2) / (1 + s^2), where s = sigmoid(-x); and 1 - s is sigmoid(x).
      - id: mish-by-sigmoid
        match: y = Mish(x) | Mul(x, Tanh(Softplus(x)))
        replace: |
          s = Sigmoid(Neg(x))
          y = Mul(x, Div(Mul(Sigmoid(x), Add(s, 1)), Add(Mul(s, s), 1)))

      # In the order that exporters have, since compilers look for that to fuse it again.
      - id: gelu-by-erf
        match: y = Gelu(x, approximate="none")
        replace: |
          gate = Add(Erf(Div(x, sqrt(2))), 1)
          y = Mul(Mul(x, 0.5), gate) if dtype(x) == "float16" else Mul(Mul(x, gate), 0.5)     # 2 * x may overflow it

      - id: tanh-gelu
        match: y = Gelu(x, approximate="tanh")
        replace: y = Mul(x, Affine(Tanh(Cubic(x, 1)), 0.5, 0.5))

      # Inside a GELU, this gives just its well-known tanh form. The two curves are at most 0.00036 apart.
      - id: erf-by-tanh
        match: y = Erf(x)
        tolerance: 0.001
        replace: y = Tanh(Cubic(x, sqrt(2)))

      - id: softmax-by-exp
        match: y = normal((Op := Softmax | LogSoftmax)(x, axis=axis))
        let: axes = spanned_axes(x, axis)
        replace: y = SoftmaxBelow(x, ReduceMax(x, axes=axes), axes, Op)

      # No rule makes a pool of a ReduceMax that may meet a row of -inf. Here one will do, as such a row is NaN anyway.
      - id: masked-softmax-by-pool
        match: y = normal((Op := Softmax | LogSoftmax)(x, axis=axis))
        let: axes = spanned_axes(x, axis)
        where: is_float(x) and not is_finite(x)
        replace: |
          rows = Rows(x, axes)
          peak = GlobalMaxPool(Columns(rows, *shape(rows), 1))
          y = SoftmaxBelow(x, Shaped(peak, [1 if i in axes else dim for i, dim in enumerate(shape(x))]), axes, Op)

tests:
  - rule: hardswish-by-hardsigmoid
    model: g (float[8] x) => (float[8] y) { y = HardSwish (x) }
  - rule: relu-by-clip
    opset: [7, 17]
    model: g (float[8] x) => (float[8] y) { y = Relu (x) }
  - rule: relu-by-elu
    model: g (float[8] x) => (float[8] y) { y = Relu (x) }
  - rule: relu-by-clip
    name: an infinity is not clipped
    model: g (float[2] x) => (float[2] y) { inverse = Reciprocal (x)  y = Relu (inverse) }
    inputs: {x: [0, -1]}
    expect: {outputs: {y: [.inf, 0]}}
  - rule: clip-by-max-and-min
    name: the lowest float keeps a masked row from NaN
    model: &lowest |
      g (float[2] x) => (float[2] y) <float lowest = {-3.4028234663852886e38}> { c = Clip (x, lowest)  y = Softmax (c) }
    inputs: {x: [-.inf, -.inf]}
    expect: {outputs: {y: [0.5, 0.5]}}
  - {rule: clip-by-relu, model: *lowest, expect: {unchanged: true}}
  - rule: clip-by-max-and-min
    model: &clips |
      g (float[8] x) => (float[8] a, float[8] b, float[8] c, float[8] d)
      <float zero = {0}, float six = {6}, float low = {-1.5}> {
        a = Clip (x, zero, six)  b = Clip (x, low)  c = Clip (x, , six)  d = Clip (x, low, six)
      }
    expect: {matches: 4}
  - rule: clip-by-hardsigmoid
    model: *clips
    expect: {matches: 1}
  - rule: clip-by-relu
    model: *clips
    expect: {matches: 4}
  - rule: clip-by-relu
    name: an epsilon would be lost
    model: &epsilon |
      g (float[2] x) => (float[2] y) <float low = {1e-10}, float high = {100}> { c = Clip (x, low, high)  y = Log (c) }
    expect: {unchanged: true}
  - {rule: clip-by-hardsigmoid, model: *epsilon, inputs: {x: [0, 1e-6]}, expect: {outputs: {y: [-23.0259, -13.8155]}}}
  - rule: clip-by-relu
    opset: 9
    model: g (float[8] x) => (float[8] y) { y = Clip <min = 0.0> (x) }
    expect: {ops: {Relu: 1, Add: 0, Mul: 0}}
  - rule: leakyrelu-by-prelu
    model: g (float[2,4] x) => (float[2,4] y) { y = LeakyRelu (x) }
  - rule: leakyrelu-by-relu
    model: |
      g (float[2,4] x, float[4] k) => (float[2,4] y, float[2,4] z) { y = LeakyRelu <alpha = 2.5> (x)  z = PRelu (x, k) }
    expect: {matches: 2}
  - rule: abs-by-relu
    model: &abs g (float[8] x) => (float[8] y) { y = Abs (x) }
  - rule: abs-by-max
    model: *abs
  - rule: sigmoid-by-exp
    model: &sigmoid g (float[8] x) => (float[8] y) { y = Sigmoid (x) }
  - rule: sigmoid-by-tanh
    model: *sigmoid
  - rule: tanh-by-sigmoid
    model: g (float[8] x) => (float[8] y) { y = Tanh (x) }
  - rule: elu-by-exp
    model: g (float[8] x) => (float[8] y) { y = Elu <alpha = 0.7> (x) }
  - rule: selu-by-elu
    model: g (float[8] x) => (float[8] y) { y = Selu (x) }
  - rule: softplus-by-exp
    model: g (float[8] x) => (float[8] y) { y = Softplus (x) }
  - rule: softsign-by-abs
    model: g (float[8] x) => (float[8] y) { y = Softsign (x) }
  - rule: mish-by-sigmoid
    opset: 18
    model: |
      g (float[8] x) => (float[8] y, float[8] z) { y = Mish (x)  s = Softplus (x)  t = Tanh (s)  z = Mul (t, x) }
    expect: {matches: 2}
  - rule: gelu-by-erf
    opset: 20
    model: &gelus |
      g (float[8] x) => (float[8] y, float[8] z) { y = Gelu (x)  z = Gelu <approximate = "tanh"> (x) }
    expect: {matches: 1}
  - rule: tanh-gelu
    opset: 20
    model: *gelus
    expect: {matches: 1}
  - rule: erf-by-tanh
    model: g (float[64] x) => (float[64] y) { y = Erf (x) }
  - rule: softmax-by-exp
    opset: [11, 13, 18]
    model: &softmaxes |
      g (float[2,3,4] x) => (float[2,3,4] y, float[2,3,4] z) { y = Softmax <axis = 1> (x)  z = LogSoftmax (x) }
    expect: {matches: 2}
  - {rule: masked-softmax-by-pool, opset: [11, 13], model: *softmaxes, expect: {matches: 2}}
