version: 1
description: Replace Gemm by a 1x1 Conv, for NPUs that have no fully connected layer.
import: [spellings]

# Each row of x becomes an image of one pixel. alpha and beta go into the weights.
steps:
  - rewrite:
      id: gemm
      match: y = Gemm(x, w, optional(b), alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)
      where:
        - is_const(w, b) and not is_quantized(w) and dtype(x) in ["float32", "float16"]
        - opset() < 29 or rank(x) == 2                                  # since then, x may have any rank
        - not b or rank(b) < 2 or shape(b)[0] == 1                      # a Conv adds the same bias to each row
      let: |
        kernel = alpha * (w if trans_b else transpose(w, [1, 0]))
        n, k = shape(kernel)
        bias = beta * broadcast_to(flatten(b), [n]) if b else None
      replace: |
        pixels = Reshape(Transpose(x, perm=[1, 0]) if trans_a else x, [-1, k, 1, 1])
        y = Flatten(Conv(pixels, reshape(kernel, [n, k, 1, 1]), bias, kernel_shape=[1, 1]))

  # After a global pool or another such Conv, the tensor was an image of one pixel already.
  - rewrite:
      id: stay-in-4d
      match: y = Conv(Reshape((Flatten | Reshape)(x, **_), [-1, shape(x)[1], 1, 1]), w, optional(b), **attrs)
      where: rank(x) == 4 and shape(x)[2:] == [1, 1]
      replace: y = Conv(x, w, b, **attrs)

tests:
  - name: a classifier's head, with a dynamic batch
    opset: [7, 13, 21]
    model: |
      g (float[N,6,1,1] x, float[4,6] w, float[4] b) => (float[N,4] y) {
        flat = Flatten (x)
        y = Gemm <transB = 1> (flat, w, b)
      }
    weights: [w, b]
    expect: {ops: {Gemm: 0, Conv: 1, Reshape: 0, Flatten: 1}}
  - name: every attribute, and a bias that broadcasts
    model: |
      g (float[3,2] x, float[3,4] w, float[1,1] b) => (float[2,4] y) {
        y = Gemm <alpha = 0.5, beta = 2.0, transA = 1> (x, w, b)
      }
    weights: [w, b]
    expect: {matches: 1, ops: {Gemm: 0}}
  - name: float16 without a bias
    model: |
      g (float16[2,3] x, float16[3,4] w) => (float16[2,4] y) { y = Gemm (x, w) }
    weights: [w]
    expect: {matches: 1}
  - name: a bias for each row, and a weight that is no constant, stay
    model: |
      g (float[3,3] x, float[3,4] w, float[3,4] b) => (float[3,4] y, float[3,3] z) {
        y = Gemm (x, w, b)
        z = Gemm (x, x)
      }
    weights: [w, b]
    expect: {unchanged: true}
  - name: a quantized weight stays
    model: |
      g (float[2,2] x) => (float[2,2] y) <int8[2,2] q = {1, 2, 3, 4}, float scale = {0.1}> {
        w = DequantizeLinear (q, scale)
        y = Gemm (x, w)
      }
    expect: {unchanged: true}
  - name: a batch of matrices and a vector stay
    opset: 29
    model: |
      g (float[2,5,3] x, float[3] v, float[3,4] w) => (float[2,5,4] y, float[4] z) {
        y = Gemm (x, w)
        z = Gemm (v, w)
      }
    weights: [w]
    expect: {unchanged: true}
