version: 1
description: Fold BatchNormalization into the Conv, ConvTranspose or Gemm before it.
import: [spellings]

# At inference, BatchNormalization is y = (x - mean) * k + beta, with one k for each channel.
# So k scales the weight along its output channels, and the rest joins the bias.
define: |
  def Normalized(c, gamma, beta, mean, var, eps):
      y, *statistics = BatchNormalization(c, gamma, beta, mean, var, epsilon=eps, momentum=_)
      assert not statistics, "before opset 14, more outputs mean training"
      assert is_const(gamma, beta, mean, var)
      return y

steps:
  - rewrite:
      - id: conv-batchnorm
        repeat: true
        match: y = Normalized(Conv(x, w, optional(b), **attrs), gamma, beta, mean, var, eps)
        where: &plain_weights is_const(w, b) and not is_quantized(w)
        let: &k k = gamma / sqrt(var + eps)
        replace: y = Conv(x, scaled_filters(w, k), (default(b, 0) - mean) * k + beta, **attrs)

      - id: convtranspose-batchnorm
        repeat: true
        match: y = Normalized(ConvTranspose(x, w, optional(b), group=groups, **attrs), gamma, beta, mean, var, eps)
        where: *plain_weights
        let: *k
        replace: |
          # The weight is [inputs, outputs / groups, ...], and each group has its own outputs.
          grouped = reshape(w, [groups, shape(w)[0] // groups, shape(w)[1], -1])
          w2 = reshape(grouped * reshape(k, [groups, 1, -1, 1]), shape(w))
          y = ConvTranspose(x, w2, (default(b, 0) - mean) * k + beta, group=groups, **attrs)

      - id: gemm-batchnorm
        repeat: true
        match: |
          c = Gemm(x, w, optional(b), beta=b_scale, transB=transposed, **attrs)
          y = Normalized(c, gamma, beta, mean, var, eps)
        where:
          - *plain_weights
          - opset() < 29 or rank(x) == 2        # at any other rank, the channels are not the columns of w
        let: *k
        replace: |
          w2 = w * reshape(k, [-1, 1] if transposed else [1, -1])
          y = Gemm(x, w2, (default(b, 0) * b_scale - mean) * k + beta, transB=transposed, **attrs)

tests:
  - name: a strided Conv without a bias
    opset: [7, 11, 15]
    model: |
      g (float[1,2,6,6] x, float[4,2,3,3] w, float[4] s, float[4] t, float[4] m, float[4] v) => (float[1,4,2,2] y) {
        c = Conv <strides = [2, 2]> (x, w)
        y = BatchNormalization <epsilon = 0.01> (c, s, t, m, v)
      }
    weights: &weights {w: random, s: random, t: random, m: random, v: abs(random)}
    expect: {matches: 1, ops: {Conv: 1, BatchNormalization: 0}}
  - name: a grouped ConvTranspose
    model: |
      g (float[1,4,3,3] x, float[4,3,2,2] w, float[6] s, float[6] t, float[6] m, float[6] v) => (float[1,6,4,4] y) {
        c = ConvTranspose <group = 2> (x, w, t)
        y = BatchNormalization (c, s, t, m, v)
      }
    weights: *weights
    expect: {matches: 1}
  - name: a Gemm with every attribute
    model: |
      g (float[3,2] x, float[4,3] w, float[4] s, float[4] t, float[4] m, float[4] v) => (float[2,4] y) {
        c = Gemm <alpha = 0.5, beta = 2.0, transA = 1, transB = 1> (x, w, t)
        y = BatchNormalization (c, s, t, m, v)
      }
    weights: *weights
    expect: {matches: 1}
  - name: a Conv whose result is needed elsewhere stays
    model: |
      g (float[1,2,3,3] x, float[4,2,1,1] w, float[4] s, float[4] t, float[4] m, float[4] v) => (float[1,4,3,3] c, float[1,4,3,3] y) {
        c = Conv (x, w)
        y = BatchNormalization (c, s, t, m, v)
      }
    weights: *weights
    expect: {unchanged: true}
  - name: a Gemm of a batch of matrices, whose rows are the channels, stays
    opset: 29
    model: |
      g (float[2,4,3] x, float[3,4] w, float[4] s, float[4] t, float[4] m, float[4] v) => (float[2,4,4] y) {
        c = Gemm (x, w)
        y = BatchNormalization (c, s, t, m, v)
      }
    weights: *weights
    expect: {unchanged: true}
