version: 1
description: Make a model run in OpenCV's DNN module, as of version 5.1.

# `onnxrecipe probe` found these limits with OpenCV 5.1.0, on 58 models.
steps:
  - use: fold_constants
  - target:
      avoid:
        - match: y = Col2Im(*_, **_)
          because: is not among OpenCV's layers

        - match: y = Resize(x, **_)
          where: rank(x) != 4
          because: is rejected, since OpenCV resizes only images

        # OpenCV keeps a Conv's result in blocks of channels, which only images have. What it fuses behind a 1-D Conv
        # then asserts that layout.
        - match: |
            grouped = InstanceNormalization(Reshape(Conv(x, *_, **_), **_), _, _, **_)
            y = Add(Mul(Reshape(grouped, **_), _), _)
          where: rank(x) != 4
          because: is fused into a GroupNorm that takes only images
        - match: y = PRelu(x, slope)
          where: rank(x) == 3 and size(slope) > 1
          because: is rejected behind a 1-D Conv, even some nodes behind it

        # Wrong fusions
        - match: y = Mul(x, HardSigmoid(other, alpha=alpha, **_))
          where: x is not other and alpha != 0.2
          because: is taken for a HardSwish, whatever the gate is computed from
        - match: y = Mul(x, Mul(_, Add(Erf(Div(x, _)), _)))
          because: crashes the fusion of GELU

tests:
  - name: a Col2Im
    opset: 18
    model: |
      g (float[1,18,16] x) => (float[1,2,8,8] y) <int64[2] size = {8, 8}, int64[2] block = {3, 3}> {
        y = Col2Im <strides = [2, 2], pads = [1, 1, 1, 1]> (x, size, block)
      }
    expect: {ops: {Col2Im: 0}}
  - name: a 1-D Resize
    model: |
      g (float[1,16,16] x) => (float[1,16,64] y) <float[3] scales = {1, 1, 4}> { y = Resize <mode = "linear"> (x, "", scales) }
    expect: {where: "all([rank(node.inputs[0]) == 4 for node in nodes() if node.op_type == 'Resize'])"}
  - name: a group norm behind a 1-D Conv
    model: |
      g (float[1,1,520] x, float[16,1,16] w, float[16,1] gain, float[16,1] bias) => (float[1,16,64] y)
        <int64[3] groups = {0, 1, -1}, float[1] one = {1}, float[1] zero = {0}, int64[3] back = {1, 16, 64}> {
        a = Conv <kernel_shape = [16], strides = [8]> (x, w)
        b = Reshape (a, groups)  c = InstanceNormalization (b, one, zero)  d = Reshape (c, back)
        e = Mul (d, gain)  y = Add (e, bias)
      }
    weights: [w, gain, bias]
  - name: a PRelu behind a 1-D Conv
    model: |
      g (float[1,16,68] x, float[32,16,3] w, float[16,1] slope) => (float[1,16,66] y) {
        a = Conv <kernel_shape = [3]> (x, w)
        b, c = Split <axis = 1> (a)  gate = Sigmoid (c)  d = Mul (b, gate)
        y = PRelu (d, slope)
      }
    weights: [w, slope]
  - name: the gate of a squeeze-and-excite block
    model: |
      g (float[1,16,1,1] s, float[1,16,8,8] x) => (float[1,16,8,8] y) {
        gate = HardSigmoid <alpha = 0.16666667, beta = 0.5> (s)
        y = Mul (x, gate)
      }
  - name: a GELU that halves its gate
    model: |
      g (float[1,7,7,16] x) => (float[1,7,7,16] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        a = Div (x, root)  b = Erf (a)  c = Add (b, one)  gate = Mul (half, c)
        y = Mul (x, gate)
      }
  - name: a PRelu of images stays
    model: g (float[1,4,8,8] x, float[4,1,1] slope) => (float[1,4,8,8] y) { y = PRelu (x, slope) }
    weights: [slope]
    expect: {unchanged: true}
