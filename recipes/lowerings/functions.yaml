version: 1
description: Rounding, tests, logic and the rarer functions of one number, by arithmetic and comparisons.
import: [shaping]

define: |
  def Ones(condition, x):
      """1 where it holds, and 0 elsewhere, in the type of x."""
      return Cast(condition, to=dtype(x))

  def Count(condition):
      return Cast(condition, to="float32")

  def Signed(magnitude, x):
      return Where(Less(x, 0), Neg(magnitude), magnitude)

  def LogOfOnePlus(x):
      """Near 0, the sum loses most of x. Dividing by what it has kept makes up for that."""
      total = Add(x, 1)
      kept = Sub(total, 1)
      return Where(Equal(kept, 0), x, Mul(Log(total), Where(Greater(x, 1), 1, Div(x, kept))))

  def Angle(x):
      """The arc tangent. The angle is halved thrice, so that five terms of its series are exact in float32."""
      t = Clip(x, min=-1e18, max=1e18)
      for _ in range(3):
          t = Div(t, Add(Sqrt(Add(Mul(t, t), 1)), 1))
      square = Mul(t, t)
      total = Mul(square, 8 / 9)
      for n in [-7, 5, -3]:
          total = Mul(Add(total, 8 / n), square)
      return Mul(Add(total, 8), t)

  def HyperbolicCosine(x):
      """Exp(x) would overflow before the result does."""
      root = Exp(Mul(Abs(x), 0.5))
      return Add(Mul(Mul(root, 0.5), root), Div(Div(0.5, root), root))

  def Remainder(a, b):
      """Of whole numbers, with the sign of a."""
      return Sub(a, Mul(Div(a, b), b))

  def is_single(x):
      return dtype(x) == "float32"

steps:
  - rewrite:
      - id: sign-by-comparisons
        match: y = Sign(x)
        replace: y = Sub(Ones(Greater(x, 0), x), Ones(Less(x, 0), x))

      - id: ceil-by-floor
        match: y = Ceil(x)
        replace: y = Neg(Floor(Neg(x)))

      # A half goes to the even neighbour.
      - id: round-by-floor
        match: y = Round(x)
        replace: |
          below = Floor(x)
          rest, odd = Sub(x, below), Sub(below, Mul(Floor(Mul(below, 0.5)), 2))
          y = Add(below, Where(Equal(rest, 0.5), odd, Ones(Greater(rest, 0.5), x)))

      - id: mod-by-div
        match: y = Mod(a, b, fmod=follows_a)
        where: dtype(a) in ["int32", "int64"]
        replace: |
          rest = Remainder(a, b)
          y = rest if follows_a else Where(Less(Mul(Sign(rest), Sign(b)), 0), Add(rest, b), rest)

      # Any other quotient is rounded, which may cost a whole b.
      - id: mod-by-floor
        match: y = Mod(a, b, fmod=1)
        where: is_single(a) and is_const(b) and size(b) == 1 and abs(float(flatten(b)[0])) in [2**n for n in range(24)]
        replace: |
          magnitude, unit = Abs(a), abs(b)
          y = Signed(Sub(magnitude, Mul(Floor(Div(magnitude, unit)), unit)), a)

      - id: isinf-by-greater
        match: y = IsInf(x, detect_negative=negative, detect_positive=positive)
        where: like(dtype(x), "float[136]*") and (negative or positive)
        replace: y = Greater(Abs(x) if negative and positive else x if positive else Neg(x), largest(x))

      - id: or-equal-by-not
        match: y = (Op := GreaterOrEqual | LessOrEqual)(a, b)
        where: not may_be_nan(a) and not may_be_nan(b)
        replace: y = Not(Less(a, b) if Op == "GreaterOrEqual" else Greater(a, b))

      - id: not-by-less
        match: y = Not(x)
        replace: y = Less(Count(x), 0.5)

      - id: logic-by-sum
        match: y = (Op := And | Or | Xor)(a, b)
        replace: |
          total = Abs(Sub(Count(a), Count(b))) if Op == "Xor" else Add(Count(a), Count(b))
          y = Greater(total, 1.5 if Op == "And" else 0.5)

      - id: pow-by-squaring
        match: y = Pow(x, k)
        let: n = float(flatten(k)[0])
        where: is_single(x) and is_const(k) and size(k) == 1 and rank(k) <= rank(x) and n in range(5, 65)
        replace: |
          power = x
          for bit in [2**i for i in reversed(range(6)) if 2**(i + 1) <= n]:
              power = Mul(Mul(power, power), x) if int(n) // bit % 2 else Mul(power, power)
          y = power

      # A negative base gives NaN either way, unless the exponent is whole.
      - id: pow-by-exp
        match: y = Pow(x, k)
        where:
          - is_single(x) and is_single(k)
          - (is_const(k) and all(k % 1 != 0) and is_finite(x)) or (is_const(x) and all(x > 0) and is_finite(k))
        replace: y = Exp(Mul(Log(x), k))

      - id: tan-by-sin
        match: y = Tan(x)
        where: is_single(x)
        replace: y = Div(Sin(x), Cos(x))

      - id: arcs-by-series
        match: y = (Op := Atan | Asin | Acos)(x)
        where: is_single(x)
        replace: |
          if Op == "Atan":
              y = Angle(x)
          elif Op == "Asin":
              y = Mul(Angle(Div(x, Add(Sqrt(Mul(Sub(1, x), Add(x, 1))), 1))), 2)
          else:
              y = Mul(Angle(Sqrt(Div(Sub(1, x), Add(x, 1)))), 2)

      - id: hyperbolic-by-exp
        match: y = (Op := Cosh | Sinh)(x)
        where: is_single(x)
        replace: y = HyperbolicCosine(x) if Op == "Cosh" else Mul(HyperbolicCosine(x), Tanh(x))

      - id: areas-by-log
        match: y = (Op := Asinh | Acosh | Atanh)(x)
        where: is_single(x)
        replace: |
          a = Abs(x)
          if Op == "Atanh":
              y = Signed(Mul(LogOfOnePlus(Div(Mul(a, 2), Sub(1, a))), 0.5), x)
          else:
              t = Sub(x, 1)
              more = Add(t, Sqrt(Mul(t, Add(t, 2)))) if Op == "Acosh" else Add(a, Div(Mul(a, a), Add(Sqrt(Add(Mul(a, a), 1)), 1)))
              area = Where(Greater(a, 1e9), Add(Log(a), log(2)), LogOfOnePlus(more))
              y = area if Op == "Acosh" else Signed(area, x)

      - id: dropout-by-identity
        match: y = Dropout(x, ratio=_, seed=_, training_mode=training)
        where: opset() >= 7 and (training is None or (is_const(training) and not bool(training)))
        replace: y = Identity(x)

tests:
  - rule: sign-by-comparisons
    model: g (float[9] x, int32[9] n) => (float[9] y, int32[9] m) { y = Sign (x)  m = Sign (n) }
    expect: {matches: 2}
  - rule: ceil-by-floor
    model: g (float[9] x) => (float[9] y) { y = Ceil (x) }
  - rule: round-by-floor
    model: g (float[7] x) => (float[7] y) { y = Round (x) }
    inputs: {x: [-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 8388609]}
    expect: {outputs: {y: [-2, -2, 0, 0, 0, 2, 8388609]}}
  - rule: mod-by-div
    model: |
      g (int64[4] a) => (int64[4] y, int64[4] z) <int64[4] b = {3, -3, 3, -3}> { y = Mod (a, b)  z = Mod <fmod = 1> (a, b) }
    inputs: {a: [7, 7, -7, -6]}
    expect: {outputs: {y: [1, -2, 2, 0], z: [1, 1, -1, 0]}}
  - rule: mod-by-floor
    model: g (float[9] x) => (float[9] y) <float one = {1}> { y = Mod <fmod = 1> (x, one) }
  - rule: isinf-by-greater
    model: g (float[3] x) => (bool[3] y, bool[3] z) { t = Exp (x)  y = IsInf (t)  z = IsInf <detect_positive = 0> (t) }
    inputs: {x: [0, 88, 100]}
    expect: {outputs: {y: [false, false, true], z: [false, false, false]}}
  - rule: or-equal-by-not
    model: g (int64[9] a, int64[9] b) => (bool[9] y, bool[9] z) { y = GreaterOrEqual (a, b)  z = LessOrEqual (a, b) }
    expect: {matches: 2}
  - rule: not-by-less
    model: g (bool[9] x) => (bool[9] y) { y = Not (x) }
  - rule: logic-by-sum
    model: g (bool[9] a, bool[9,1] b) => (bool[9,9] x, bool[9,9] y, bool[9,9] z) { x = And (a, b)  y = Or (a, b)  z = Xor (a, b) }
    expect: {matches: 3}
  - rule: pow-by-squaring
    model: g (float[9] x) => (float[9] y, float[9] z) <float a = {5}, float b = {8}> { y = Pow (x, a)  z = Pow (x, b) }
    expect: {ops: {Mul: 6}}
  - rule: pow-by-exp
    model: g (float[9] x) => (float[9] y, float[9] z) <float k = {0.3}> { a = Abs (x)  y = Pow (a, k)  t = Tanh (x)  z = Pow (k, t) }
    expect: {matches: 2}
  - rule: tan-by-sin
    model: g (float[9] x) => (float[9] y) { y = Tan (x) }
  - rule: arcs-by-series
    model: g (float[99] x) => (float[99] a, float[99] b, float[99] c) { a = Atan (x)  t = Sin (x)  b = Asin (t)  c = Acos (t) }
    expect: {matches: 3}
  - rule: hyperbolic-by-exp
    model: g (float[99] x) => (float[99] a, float[99] b) { a = Cosh (x)  b = Sinh (x) }
    expect: {matches: 2}
  - rule: areas-by-log
    model: g (float[99] x) => (float[99] a, float[99] b, float[99] c) { a = Asinh (x)  b = Acosh (x)  c = Atanh (x) }
    expect: {matches: 3}
  - rule: dropout-by-identity
    opset: [11, 13]
    model: g (float[9] x) => (float[9] y) { y = Dropout (x) }
