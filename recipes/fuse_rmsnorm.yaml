version: 1
description: |
  Fuse an RMS normalization that is spelled out in ReduceMean and arithmetic into RMSNormalization.
  If there is one, the model is raised to opset 23.
import: [spellings]

define: |
  def Upcast(x):
      return Cast(x, to="float32") | x

steps:
  - rewrite:
      # First the bare normalization, with a scale of ones.
      id: normalize
      match: |
        power = Add(normal(ReduceMean(Square(Upcast(x)), axes=axes)), eps)
        y = Quotient(Upcast(x), Sqrt(power)) | Mul(Upcast(x), Pow(power, -0.5))
      where:
        - axes == range(rank(x) - len(axes), rank(x)) and is_static(shape(x)[-len(axes):])
        - is_const(eps) and size(eps) == 1 and rank(eps) <= rank(x)
        - dtype(y) in ["float32", "float16", "bfloat16"]
        - not matches(x, Sub(_, ReduceMean(*_, **_)))           # that is for fuse_layernorm
      let: wanted = dtype(y)
      opset: {min: 23}
      replace: |
        wide = x if dtype(x) == wanted else Cast(x, to=wanted)
        y = RMSNormalization(wide, ones(shape(x)[-len(axes):]), axis=-len(axes), epsilon=float(flatten(eps)[0]))

  # Llama casts back before its scale, and Gemma after it, so these two take turns.
  - repeat: true
    rewrite:
      - id: scale
        match: y = Mul(RMSNormalization(x, unit, **attrs), k)
        where:
          - is_const(unit) and all(unit == 1)
          - shape(k) == shape(unit) or is_const(k) and not is_quantized(k)
          - rank(k) <= rank(x) and size(k) == size(unit) and shape(k)[-rank(unit):] == shape(unit)
        replace: y = RMSNormalization(x, k if rank(k) == rank(unit) else reshape(k, shape(unit)), **attrs)

      # The op computes in float32 by itself.
      - id: casts
        match: y = Cast(RMSNormalization(Upcast(x), scale, stash_type=1, **attrs), to=dtype(x))
        where:
          - dtype(x) in ["float32", "float16", "bfloat16"]
          - is_const(scale) and not is_quantized(scale) and isclose(cast(scale, dtype(x)), scale)
        replace: y = RMSNormalization(x, cast(scale, dtype(x)), **attrs)

tests:
  - name: as Llama writes it in float16, with the scale after the cast
    opset: 17
    model: |
      g (float16[N,T,8] x, float16[8] w) => (float16[N,T,8] y) <float one = {1}, float two = {2}, float eps = {1e-6}> {
        wide = Cast <to = 1> (x)
        square = Pow (wide, two)
        mean = ReduceMean <axes = [-1]> (square)
        power = Add (mean, eps)
        root = Sqrt (power)
        inverse = Div (one, root)
        n = Mul (wide, inverse)
        narrow = Cast <to = 10> (n)
        y = Mul (w, narrow)
      }
    weights: [w]
    expect: {ops: {RMSNormalization: 1, Cast: 0, Mul: 0}, where: [opset() == 23]}
  - name: Gemma's 1 + weight, and two axes without a scale
    opset: 18
    model: |
      g (float[N,3,8] x, float[8] w) => (float[N,3,8] y)
      <int64[1] last = {-1}, int64[2] both = {1, 2}, float one = {1}, float root = {-0.5}, float eps = {1e-6}> {
        square = Mul (x, x)  mean = ReduceMean (square, last)  power = Add (mean, eps)
        inverse = Pow (power, root)  n = Mul (x, inverse)
        scale = Add (one, w)
        h = Mul (n, scale)
        square2 = Mul (h, h)  mean2 = ReduceMean (square2, both)  power2 = Add (mean2, eps)
        rms = Sqrt (power2)  y = Div (h, rms)
      }
    weights: [w]
    expect: {ops: {RMSNormalization: 2, Mul: 0, Div: 0}}
  - name: a layer normalization stays, and so does one over channels that come first
    opset: 13
    model: |
      g (float[1,4,4] x) => (float[1,4,4] y, float[1,4,4] z) <float eps = {1e-5}> {
        mean = ReduceMean <axes = [-1]> (x)
        d = Sub (x, mean)
        square = Mul (d, d)  variance = ReduceMean <axes = [-1]> (square)  padded = Add (variance, eps)
        deviation = Sqrt (padded)  y = Div (d, deviation)
        square2 = Mul (x, x)  mean2 = ReduceMean <axes = [1]> (square2)  power = Add (mean2, eps)
        rms = Sqrt (power)  z = Div (x, rms)
      }
    expect: {unchanged: true}
