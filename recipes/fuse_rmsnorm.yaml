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
      opset: {min: 23}
      replace: |
        wide = x if dtype(x) == dtype(y) else Cast(x, to=dtype(y))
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
