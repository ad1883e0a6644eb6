version: 1
description: Merge a MatMul of two matrices and the Add after it into a Gemm.

steps:
  - rewrite:
      - id: matmul-add
        match: |
          m = MatMul(a, b)
          y = Add(m, c)
        where:
          - rank(a) == 2 and rank(b) == 2
          - dtype(y) in ["float16", "float32", "float64"]       # runtimes have no Gemm for integers
          - same(shape(y), shape(m))                            # Gemm broadcasts c, but never the product
          - not same(shape(b)[0], 0)                            # some runtimes skip an empty product, and c with it
        replace: y = Gemm(a, b, c)

      # Linear layers store their weight transposed.
      - id: transposed-b
        match: y = Gemm(a, Transpose(b, perm=[1, 0]), optional(c), transB=transposed, **attrs)
        replace: y = Gemm(a, b, c, transB=0 if transposed else 1, **attrs)

tests:
  - name: a linear layer with a dynamic batch
    opset: [7, 11, 21]
    model: |
      g (float[N,3] x, float[4,3] w, float[4] b) => (float[N,4] y) {
        t = Transpose (w)
        m = MatMul (x, t)
        y = Add (b, m)
      }
    weights: [w, b]
    expect: {ops: {Gemm: 1, MatMul: 0, Add: 0, Transpose: 0}}
  - name: a batch of matrices, integers and an Add that widens the product stay
    model: |
      g (float[2,3,3] x, int32[3,3] i, float[1,3] row, float[3,3] w) => (float[2,3,3] y, int32[3,3] j, float[3,3] z) {
        a = MatMul (x, w)
        y = Add (a, w)
        b = MatMul (i, i)
        j = Add (b, i)
        c = MatMul (row, w)
        z = Add (c, w)
      }
    weights: [w]
    expect: {unchanged: true}
