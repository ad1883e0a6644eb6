version: 1
description: Ops that ONNX retired in opset 10, and that converters from Core ML wrote.

ops:
  ImageScaler:
    inputs: [x]
    attributes: {scale: 1.0, bias: [0.0]}
    outputs: &alike {y: {dtype: dtype(x), shape: shape(x)}}
  Affine:
    inputs: [x]
    attributes: {alpha: 1.0, beta: 0.0}
    outputs: *alike
  Crop:
    inputs: [x]
    attributes: {border: [0, 0, 0, 0], scale: [0, 0]}
    outputs:
      y:
        dtype: dtype(x)
        shape: shape(x)[:2] + (scale if any(scale) else [shape(x)[2 + i] - border[1 - i] - border[3 - i] for i in [0, 1]])

steps:
  - rewrite:
      - id: image-scaler
        match: y = ImageScaler(x, scale=scale, bias=bias)
        replace: y = Add(Mul(x, scale), reshape(bias, [-1, 1, 1]))

      - id: affine
        match: y = Affine(x, alpha=alpha, beta=beta)
        replace: y = Add(Mul(x, alpha), beta)

      - id: crop
        match: y = Crop(x, border=border, scale=size)
        let: |
          left, top, right, bottom = border
          ends = [top + size[0], left + size[1]] if any(size) else [-bottom or inf, -right or inf]
        replace: y = Slice(x, starts=[top, left], ends=ends, axes=[2, 3])

tests:
  - rule: image-scaler
    opset: 7
    model: |
      g (float[1,2,3,3] x) => (float[1,2,3,3] y) { y = ImageScaler <scale = 0.5, bias = [1.0, -2.0]> (x) }
    expect: {ops: {ImageScaler: 0}}
  - rule: affine
    opset: 7
    model: g (float[1,2,3,3] x) => (float[1,2,3,3] y) { y = Affine <alpha = 0.5, beta = 2.0> (x) }
    expect: {ops: {Affine: 0}}
  - rule: crop
    opset: 7
    model: |
      g (float[1,2,6,7] x) => (float[1,2,4,3] y, float[1,2,2,3] z) {
        y = Crop <border = [1, 2, 3, 0]> (x)  z = Crop <border = [1, 2, 0, 0], scale = [2, 3]> (x)
      }
    expect: {ops: {Crop: 0}}
