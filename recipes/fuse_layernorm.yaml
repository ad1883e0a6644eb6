version: 1
description: |
  Fuse a layer normalization that is spelled out in ReduceMean and arithmetic into LayerNormalization.
  If there is one, the model is raised to opset 17.
import: [spellings]

define: |
  def Average(x, axes):
      return normal(ReduceMean(x, axes=axes))

  def Deviation(squares, axes, eps):
      return Sqrt(Add(Average(squares, axes), eps))

  def UnitNorm(x, n, eps):
      return LayerNormalization(x, ones(shape(x)[-n:]), axis=-n, epsilon=float(flatten(eps)[0]))

steps:
  - rewrite:
      # First the bare normalization, with a scale of ones. The last two rules take in the scale and the bias, if any.
      - id: normalize
        match: |
          d = Sub(x, Average(x, axes))
          deviation = Deviation(Square(d) | Pow(Cast(d, to=dtype(x)), 2), axes, eps)
          y = Quotient(Sub(x, Average(x, axes)), deviation)     # of d itself, unless the exporter computes it twice
        where: &last_axes
          - axes == range(rank(x) - len(axes), rank(x)) and is_static(shape(x)[-len(axes):])
          - is_const(eps) and size(eps) == 1 and rank(eps) <= rank(x)
          - dtype(x) in ["float32", "float16", "bfloat16"]
        opset: {min: 17}
        replace: y = UnitNorm(x, len(axes), eps)

      # TensorFlow computes x * k + (bias - mean * k), with k = scale / deviation.
      - id: normalize-tensorflow
        match: |
          mean = Average(x, axes)
          k = Mul(Reciprocal(Deviation(Square(Sub(x, mean)), axes, eps)), scale)
          y = Add(Mul(x, k), Sub(bias, Mul(mean, k)))
        where: *last_axes
        opset: {min: 17}
        replace: y = Add(Mul(UnitNorm(x, len(axes), eps), scale), bias)

      - id: scale
        repeat: true
        match: y = Mul(LayerNormalization(x, scale, axis=axis, epsilon=eps), k)
        where: &one_for_each_feature
          - is_const(scale, k) and rank(k) <= rank(x)
          - size(k) == 1 or size(k) == size(scale) and shape(k)[-rank(scale):] == shape(scale)
        replace: y = LayerNormalization(x, scale * reshape(k, shape(k)[-rank(scale):]), axis=axis, epsilon=eps)

      - id: bias
        match: y = Add(LayerNormalization(x, scale, axis=axis, epsilon=eps), k)
        where: *one_for_each_feature
        let: bias = zeros(shape(scale)) + reshape(k, shape(k)[-rank(scale):])
        replace: y = LayerNormalization(x, scale, bias, axis=axis, epsilon=eps)

tests:
  - name: as torch writes it
    opset: [9, 13, 17]
    model: |
      g (float[N,T,8] x, float[8] s, float[8] b) => (float[N,T,8] y) <float two = {2}, float eps = {1e-5}> {
        mean = ReduceMean <axes = [-1]> (x)
        d = Sub (x, mean)
        square = Pow (d, two)
        variance = ReduceMean <axes = [-1]> (square)
        padded = Add (variance, eps)
        deviation = Sqrt (padded)
        n = Div (d, deviation)
        scaled = Mul (s, n)
        y = Add (scaled, b)
      }
    weights: [s, b]
    expect: {ops: {LayerNormalization: 1, Mul: 0, Add: 0}, where: [opset() == 17]}
  - name: as tf2onnx writes it, over two axes
    opset: 18
    model: |
      g (float[2,3,8] x, float[1,3,8] s, float[3,8] b) => (float[2,3,8] y) <int64[2] axes = {2, 1}, float eps = {1e-3}> {
        mean = ReduceMean (x, axes)
        d = Sub (x, mean)
        square = Mul (d, d)
        variance = ReduceMean (square, axes)
        padded = Add (variance, eps)
        deviation = Sqrt (padded)
        inverse = Reciprocal (deviation)
        k = Mul (inverse, s)
        scaled = Mul (x, k)
        shift = Mul (mean, k)
        offset = Sub (b, shift)
        y = Add (scaled, offset)
      }
    weights: [s, b]
    expect: {ops: {LayerNormalization: 1, Mul: 0, Add: 0}}
  - name: a normalization over channels that come first stays, and so does the opset
    opset: 13
    model: |
      g (float[1,4,4] x) => (float[1,4,4] y) <float eps = {1e-5}> {
        mean = ReduceMean <axes = [1]> (x)
        d = Sub (x, mean)
        square = Mul (d, d)
        variance = ReduceMean <axes = [1]> (square)
        padded = Add (variance, eps)
        deviation = Sqrt (padded)
        y = Div (d, deviation)
      }
    expect: {unchanged: true}
  - name: a scale after the bias, or one for each row, stays
    model: |
      g (float[4,4] x, float[4] s, float[4,1] k) => (float[4,4] y, float[4,4] z) {
        a = LayerNormalization (x, s, s)
        y = Mul (a, s)
        b = LayerNormalization (x, s)
        z = Mul (b, k)
      }
    weights: [s, k]
    expect: {unchanged: true}
