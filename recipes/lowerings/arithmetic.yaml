version: 1
description: Sub, Div, Neg, Pow, Max and Where by Mul, Add and their like.
import: [shaping, spellings]

define: |
  def is_real(x):
      return like(dtype(x), "*float*")

  def is_plain(k):
      """A constant that may be read and written anew."""
      return is_const(k) and not is_quantized(k)

  def number(k, x):
      """The value of a constant that acts on x as a scalar."""
      assert is_plain(k) and size(k) == 1 and rank(k) <= rank(x)
      return float(flatten(k)[0])

steps:
  - rewrite:
      - id: sub-by-add
        match: y = Sub(a, b)
        where: not like(dtype(a), "uint*")
        replace: y = Add(Neg(b), a) if is_const(a) else Add(a, Neg(b))

      - id: neg-by-mul
        match: y = Neg(x)
        replace: y = Mul(x, -1)

      # Neither the divisor nor its inverse may be too small for the type.
      - id: div-by-constant
        match: y = Div(x, k)
        let: limit = 2**14 if dtype(x) == "float16" else 1e37
        where: is_real(x) and is_plain(k) and all(abs(k) < limit) and all(abs(k) > 1 / limit)
        replace: y = Mul(x, 1 / k)

      - id: div-by-reciprocal
        match: y = Div(a, b)
        where: dtype(a) == "float32" and not matches(y, Div(1, _))
        replace: y = Mul(a, Reciprocal(b))

      - id: reciprocal-by-div
        match: y = Reciprocal(x)
        replace: y = Div(1, x)

      - id: reciprocal-by-pow
        match: y = Reciprocal(x) | Div(1, x)
        where: is_real(x)
        replace: y = Pow(x, -1)

      - id: sqrt-by-pow
        match: y = Sqrt(x)
        replace: y = Pow(x, 0.5)

      - id: pow-by-mul
        match: y = Pow(x, k)
        let: n = number(k, x)
        where: abs(n) in [0.5, 1, 2, 3, 4] and (is_real(x) or n >= 1)
        replace: |
          square = Mul(x, x)
          power = Sqrt(x) if abs(n) == 0.5 else [x, square, Mul(square, x), Mul(square, square)][int(abs(n)) - 1]
          y = power if n > 0 else Reciprocal(power)

      - id: sum-by-add
        match: y = (Op := Sum | Mean)(first, *others)
        replace: |
          share = 1 if Op == "Sum" else 1 / (len(others) + 1)
          before, after = [share, 1] if dtype(y) == "float16" else [1, share]       # a sum may overflow float16
          total = Affine(first, before, 0)
          for x in others:
              total = Add(total, Affine(x, before, 0))
          y = Affine(total, after, 0)

      - id: two-operands
        match: y = (Op := Max | Min)(first, second, *others)
        where: others
        replace: y = Op(Op(first, second), *others)

      - id: operands-swapped
        match: y = (Op := Add | Mul | Max | Min)(a, b)
        where: producer(y).inputs[0] is a and a is not b
        replace: y = Op(b, a)

      - id: max-by-clip
        match: y = (Op := Max | Min)(x, k)
        where: is_float(x)
        replace: |
          low, high = [number(k, x), no_bound(x, 1)] if Op == "Max" else [no_bound(x, -1), number(k, x)]
          y = Clip(x, min=low, max=high)

      - id: max-by-reduction
        match: y = (Op := Max | Min)(a, b)
        where: is_float(a) and same(shape(a), shape(b))
        replace: |
          both = Concat(Shaped(a, [1, 1, size(a), 1]), Shaped(b, [1, 1, size(a), 1]), axis=3)
          y = Shaped(ReduceMax(both, axes=[3]) if Op == "Max" else ReduceMin(both, axes=[3]), shape(y))

      # A constant operand is picked now, so it may be infinite, as the fill of an attention mask is.
      - id: where-with-constant-condition
        match: y = Where(condition, a, b)
        where: is_real(a) and is_const(condition) and all([is_plain(x) or is_finite(x) for x in [a, b]])
        replace: |
          first = where(condition, a, 0) if is_plain(a) else Mul(a, where(condition, 1.0, 0.0))
          second = where(condition, 0, b) if is_plain(b) else Mul(b, where(condition, 0.0, 1.0))
          y = Add(second, first) if is_plain(a) else Add(first, second)

      - id: where-by-mul
        match: y = Where(condition, a, b)
        where: is_real(a) and is_finite(a) and is_finite(b)
        replace: |
          chosen = Cast(condition, to=dtype(a))
          y = Add(Mul(a, chosen), Mul(b, Affine(chosen, -1, 1)))

      # Each operand is held down to -inf where it is not chosen. Unlike a Mul by 0, that drops an infinity too.
      - id: where-by-min-and-max
        match: y = Where(condition, a, b)
        where: is_real(a) and not may_be_nan(a) and not may_be_nan(b)
        replace: |
          ceiling = Mul(Add(Cast(condition, to=dtype(a)), -0.5), inf)
          y = Max(Min(a, ceiling), Min(b, Neg(ceiling)))

      - id: not-by-equal
        match: y = Not(x)
        replace: y = Equal(x, false)

      - id: or-by-and
        match: y = Or(a, b)
        replace: y = Not(And(Not(a), Not(b)))

      - id: isnan-by-equal
        match: y = IsNaN(x)
        replace: y = Not(Equal(x, x))

      - id: less-by-greater
        match: y = Less(a, b)
        replace: y = Greater(b, a)

      - id: greater-by-less
        match: y = Greater(a, b)
        replace: y = Less(b, a)

      # An Identity that gives an output its name cannot simply go.
      - id: identity-by-reshape
        match: y = Identity(x)
        where: is_output(y) and not like(dtype(x), "*(*")
        replace: y = Reshape(x, array(reshape_target(x, y), "int64"))

      - id: identity-by-mul
        match: y = Identity(x)
        where: is_output(y) and is_real(x)
        replace: y = Mul(x, 1)

      - id: scale-by-conv
        match: y = (Op := Mul | Add)(x, k)
        let: channels = shape(x)[1]
        where:
          - rank(x) == 4 and is_float(x) and not is_const(x) and is_static(channels) and prod(shape(x)[2:]) > 0
          - is_plain(k) and aligned(k, 4) in [[1, 1, 1, 1], [1, channels, 1, 1]]
        replace: |
          each_channel = broadcast_to(flatten(k), [channels])
          w = reshape(each_channel if Op == "Mul" else ones([channels]), [-1, 1, 1, 1])
          y = Conv(x, w, each_channel if Op == "Add" else None, kernel_shape=[1, 1], group=channels)

tests:
  - rule: sub-by-add
    model: |
      g (float[2,4] x, float[4] k, int32[4] i) => (float[2,4] y, float[2,4] z, int32[4] j) <int32 two = {2}> {
        y = Sub (x, k)  z = Sub (k, x)  j = Sub (i, two)
      }
    weights: [k]
    expect: {matches: 3}
  - rule: neg-by-mul
    model: g (float[8] x) => (float[8] y) { y = Neg (x) }
  - rule: div-by-constant
    model: |
      g (float[2] x, int32[2] i) => (float[2] y, float[2] z, int32[2] j)
      <float[2] k = {3, -0.1}, float[2] zero = {1, 0}, int32 two = {2}> { y = Div (x, k)  z = Div (x, zero)  j = Div (i, two) }
    expect: {matches: 1}
  - rule: div-by-reciprocal
    model: g (float[2,4] a, float[2,1] b) => (float[2,4] y) { y = Div (a, b) }
  - rule: reciprocal-by-div
    model: &reciprocal g (float[8] x) => (float[8] y) { y = Reciprocal (x) }
  - rule: reciprocal-by-pow
    model: *reciprocal
  - rule: sqrt-by-pow
    model: g (float[8] x) => (float[8] y) { y = Sqrt (x) }
  - rule: pow-by-mul
    model: |
      g (float[8] x) => (float[8] a, float[8] b, float[8] c, float[8] d)
      <int64 two = {2}, float three = {3}, float root = {-0.5}, float other = {2.2}> {
        a = Pow (x, two)  b = Pow (x, three)  c = Pow (x, root)  d = Pow (x, other)
      }
    expect: {matches: 3}
  - rule: sum-by-add
    model: |
      g (float[4] a, float[4] b, float[1] c) => (float[4] y, float[4] z) { y = Sum (a, b, c)  z = Mean (a, b, c) }
    expect: {matches: 2}
  - rule: two-operands
    model: g (float[4] a, float[4] b, float[1] c) => (float[4] y) { y = Max (a, b, c) }
    expect: {ops: {Max: 2}}
  - rule: operands-swapped
    model: g (float[1] a, float[4] b) => (float[4] y) { y = Add (a, b) }
    expect: {where: 'name(nodes()[0].inputs[0]) == "b"'}
  - rule: max-by-clip
    model: g (float[8] x) => (float[8] y, float[8] z) <float k = {0.5}> { y = Max (k, x)  z = Min (x, k) }
    expect: {matches: 2}
  - rule: max-by-clip
    name: an infinity is not clipped
    model: g (float[2] x) => (float[2] y) <float k = {0.5}> { logs = Log (x)  y = Min (logs, k) }
    inputs: {x: [0, 9]}
    expect: {outputs: {y: [-.inf, 0.5]}}
  - rule: max-by-reduction
    model: g (float[N,4] a, float[N,4] b) => (float[N,4] y, float[N,4] z) { y = Max (a, b)  z = Min (a, b) }
    expect: {matches: 2}
  - rule: where-with-constant-condition
    model: |
      g (float[2,3] a, float[3] b) => (float[2,3] y, float[2,3] z) <bool[3] c = {1, 0, 1}, float fill = {-inf}> {
        y = Where (c, a, b)  z = Where (c, fill, a)
      }
    expect: {matches: 2}
  - rule: where-by-mul
    model: |
      g (bool[3] c, float[2,3] x, float[3,3] w, float[3] b) => (float[2,3] y, float[2,3] z) <float fill = {-inf}> {
        a = MatMul (x, w)  y = Where (c, a, b)  z = Where (c, fill, a)
      }
    weights: [w, b]
    expect: {matches: 1}
  - rule: where-by-mul
    name: a Where that guards against NaN stays
    model: &guard |
      g (float[4] x) => (float[4] y) <float zero = {0}> {
        positive = Greater (x, zero)  logs = Log (x)  terms = Mul (x, logs)  y = Where (positive, terms, zero)
      }
    expect: {unchanged: true}
  - {rule: where-by-min-and-max, model: *guard, expect: {unchanged: true}}
  - rule: where-by-min-and-max
    model: g (bool[4] c, float[4] a, float[4] b) => (float[4] y) { y = Where (c, a, b) }
    inputs: {c: [true, true, false, false], a: [-.inf, 1, .inf, -.inf], b: [2, .inf, 3, -.inf]}
    expect: {outputs: {y: [-.inf, 1, 3, -.inf]}}
  - rule: not-by-equal
    model: g (bool[8] x) => (bool[8] y) { y = Not (x) }
  - rule: or-by-and
    model: g (bool[8] a, bool[8] b) => (bool[8] y) { y = Or (a, b) }
  - rule: isnan-by-equal
    model: g (float[2] x) => (bool[2] y) { root = Sqrt (x)  y = IsNaN (root) }
    inputs: {x: [-1, 1]}
    expect: {outputs: {y: [true, false]}}
  - rule: less-by-greater
    model: g (float[8] a, float[8] b) => (bool[8] y) { y = Less (a, b) }
  - rule: greater-by-less
    model: g (float[8] a, float[8] b) => (bool[8] y) { y = Greater (a, b) }
  - rule: identity-by-reshape
    model: &identity g (float[N,4] x) => (float[N,4] y) { y = Identity (x) }
  - rule: identity-by-mul
    model: *identity
  - rule: scale-by-conv
    model: |
      g (float[1,3,4,4] x, float[3,1,1] k, float[4] row) => (float[1,3,4,4] a, float[1,3,4,4] b, float[1,3,4,4] c) {
        a = Mul (k, x)  b = Add (x, k)  c = Add (x, row)
      }
    weights: [k, row]
    expect: {matches: 2}
