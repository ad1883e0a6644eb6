version: 1
description: Gemm, MatMul and Conv by each other, and Einsum by MatMul.
import: [shaping, spellings]

define: |
  def Flipped(x):
      """Its matrices, transposed."""
      return Exchanged(x, rank(x) - 2, rank(x) - 1)

  # Einsum. A term is a list of letters, one for each axis.

  def term_of(letters, n):
      """For a tensor of rank n. The axes under "..." are numbered from the back, as they broadcast."""
      if "." not in letters:
          return letters
      dots = index(letters, ".")
      return letters[:dots] + [str(i) for i in reversed(range(n - len(letters) + 3))] + letters[dots + 3:]

  def terms_of(equation, xs, y):
      """Those of the inputs, and that of the result."""
      text = [c for c in list(equation) if c not in " -"]
      cuts = [-1] + [i for i, c in enumerate(text) if c in ",>"] + [len(text)]
      written = [text[start + 1:end] for start, end in zip(cuts, cuts[1:])]
      terms = [term_of(letters, rank(x)) for letters, x in zip(written, xs)]
      if ">" in text:
          return terms, term_of(written[-1], rank(y))
      single = sorted([c for c in text if c not in ",." and sum([c == other for other in text]) == 1])
      return terms, term_of([".", ".", "."] + single, rank(y))

  def Arranged(x, term, groups):
      """x summed over the letters that are in no group, and with one axis for each group."""
      order = [c for group in groups for c in group]
      kept = [c for c in term if c in order]
      summed = ReduceSum(x, axes=[i for i, c in enumerate(term) if c not in order], keepdims=0) if kept != term else x
      dims = merged(shape(x), [[index(term, c) for c in group] for group in groups])
      return Shaped(Permuted(summed, [index(kept, c) for c in order]), dims)

  def Contracted(a, first, b, second, needed):
      """The product of two operands, and its term."""
      assert all([same(shape(a)[i], shape(b)[index(second, c)]) for i, c in enumerate(first) if c in second])
      batch = [c for c in first if c in second and c in needed]
      inner = [c for c in first if c in second and c not in needed]
      rows = [c for c in first if c not in second and c in needed]
      columns = [c for c in second if c not in first and c in needed]
      lead = [batch] if batch else []
      product = MatMul(Arranged(a, first, lead + [rows, inner]), Arranged(b, second, lead + [inner, columns]))
      dims = [shape(a)[index(first, c)] for c in batch + rows] + [shape(b)[index(second, c)] for c in columns]
      return Shaped(product, dims), batch + rows + columns

steps:
  - use: [gemm_to_conv, matmul_to_gemm]
  - rewrite:
      - id: gemm-by-matmul
        match: y = Gemm(a, b, optional(c), alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)
        where: rank(a) == 2
        replace: |
          # In float16, the product may overflow before alpha has made it small.
          before, after = [alpha, 1] if dtype(a) == "float16" and abs(alpha) < 1 else [1, alpha]
          left, right = Flipped(a) if trans_a else a, Flipped(b) if trans_b else b
          product = Affine(MatMul(left, Affine(right, before, 0)), after, 0)
          y = Add(product, Affine(c, beta, 0)) if c and beta else product

      # The form that a fully connected layer has: one row of weights and one bias for each output.
      - id: gemm-as-layer
        match: y = Gemm(x, w, optional(b), alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)
        where:
          - rank(x) == 2 and is_const(w, b) and is_float(x)
          - not b or aligned(b, 2)[0] == 1
        replace: |
          outputs = shape(y)[1]
          bias = Affine(Expand(Shaped(b, [size(b)]), [outputs]), beta, 0) if b else zeros([outputs])
          y = Gemm(Flipped(x) if trans_a else x, Affine(w if trans_b else Flipped(w), alpha, 0), bias, transB=1)

      - id: matmul-by-gemm
        match: y = MatMul(x, w)
        where: rank(x) >= 2 and rank(w) == 2 and is_float(x)
        replace: y = Shaped(Gemm(Shaped(x, [prod(shape(x)[:-1]), len(w)]), w), shape(y))

      # Each matrix of weights is a group of a Conv, and each row of x a pixel.
      - id: matmul-by-conv
        match: y = MatMul(x, w)
        let: |
          rows, (k, n) = shape(x)[-2], shape(w)[-2:]
          groups = size(w) // (k * n)
        where:
          - is_const(w) and is_float(x) and 2 < rank(w) <= rank(x) and rows > 0         # an image cannot be empty
          - shape(x)[-rank(w):-2] == shape(w)[:-2]
        replace: |
          images = Shaped(Flipped(x), [prod(shape(x)[:-rank(w)]), groups * k, rows, 1])
          result = Conv(images, Shaped(Flipped(w), [groups * n, k, 1, 1]), kernel_shape=[1, 1], group=groups)
          y = Flipped(Shaped(result, shape(y)[:-2] + [n, rows]))

      - id: weight-second
        match: y = MatMul(w, x)
        where: is_const(w) and min(rank(w), rank(x)) >= 2
        replace: y = Flipped(MatMul(Flipped(x), Flipped(w)))

      - id: transpose-out-of-matmul
        match: y = MatMul(a, Transpose(b, perm=perm))
        where: rank(a) >= 2 and perm == range(rank(b) - 2) + [rank(b) - 1, rank(b) - 2]
        replace: y = Flipped(MatMul(b, Flipped(a)))

      - id: matmul-of-matrices
        match: y = MatMul(a, b)
        where: min(rank(a), rank(b)) == 1 or rank(b) > 2 and same(prod(shape(b)[:-2]), 1)
        replace: |
          columns = shape(b)[-2:] if rank(b) > 1 else [len(b), 1]
          matrix = Shaped(b, columns) if same(size(b), prod(columns)) else b
          y = Shaped(MatMul(a if rank(a) > 1 else Shaped(a, [1, len(a)]), matrix), shape(y))

      - id: matmul-of-equal-batches
        match: y = MatMul(a, b)
        let: batch = shape(y)[:-2]
        where: min(rank(a), rank(b)) >= 2 and is_static(a, b) and shape(a)[:-2] != shape(b)[:-2]
        replace: y = MatMul(*[x if shape(x)[:-2] == batch else Expand(x, batch + shape(x)[-2:]) for x in [a, b]])

      - id: pointwise-conv-by-matmul
        match: y = Conv(x, w, optional(b), kernel_shape=kernel)
        where: max(kernel) == 1
        replace: |
          pixels = Flipped(Shaped(x, around(x, 1, 1)))
          product = MatMul(pixels, Flipped(Shaped(w, shape(w)[:2])))
          y = Shaped(Flipped(Add(product, b) if b else product), shape(y))

      - id: einsum-by-matmul
        match: y = Einsum(*xs, equation=equation)
        let: terms, wanted = terms_of(equation, xs, y)
        where:
          - all([index(term, c) == i for term in terms for i, c in enumerate(term)])    # it takes no diagonal
        replace: |
          product, term = xs[0], terms[0]
          for i in range(1, len(xs)):
              needed = wanted + [c for later in terms[i + 1:] for c in later]
              product, term = Contracted(product, term, xs[i], terms[i], needed)
          y = Arranged(product, term, [[c] for c in wanted])

tests:
  - rule: gemm-by-matmul
    model: &gemms |
      g (float[4,3] x, float[4,5] w, float[5,3] v, float[1,5] b) => (float[3,5] y, float[4,5] z) {
        y = Gemm <alpha = 0.5, beta = 2.0, transA = 1> (x, w, b)
        z = Gemm <transB = 1> (x, v)
      }
    expect: {matches: 2}
  - rule: gemm-as-layer
    model: *gemms
    weights: [w, v, b]
    expect: {matches: 2}
  - rule: matmul-by-gemm
    opset: [9, 17]
    model: g (float[N,3,4] x, float[4,5] w) => (float[N,3,5] y) { y = MatMul (x, w) }
  - rule: matmul-by-conv
    model: g (float[2,3,6,4] x, float[3,4,5] w) => (float[2,3,6,5] y) { y = MatMul (x, w) }
    weights: [w]
  - rule: weight-second
    model: g (float[5,3] w, float[2,3,4] x) => (float[2,5,4] y) { y = MatMul (w, x) }
    weights: [w]
  - rule: transpose-out-of-matmul
    model: g (float[2,3,4] a, float[2,5,4] b) => (float[2,3,5] y) { t = Transpose <perm = [0, 2, 1]> (b)  y = MatMul (a, t) }
  - rule: matmul-of-matrices
    model: |
      g (float[2,3,4] x, float[4] v, float[3] u, float[1,1,4,5] w) => (float[2,3] a, float[2,4] b, float[1,2,3,5] c, float d) {
        a = MatMul (x, v)  b = MatMul (u, x)  c = MatMul (x, w)  d = MatMul (v, v)
      }
    expect: {matches: 4}
  - rule: matmul-of-equal-batches
    model: g (float[2,1,3,4] a, float[6,4,5] b) => (float[2,6,3,5] y) { y = MatMul (a, b) }
  - rule: pointwise-conv-by-matmul
    model: |
      g (float[2,3,4,5] x, float[6,3,1,1] w, float[6] b) => (float[2,6,4,5] y, float[2,6,2,3] z) {
        y = Conv (x, w, b)  z = Conv <strides = [2, 2]> (x, w)
      }
    expect: {matches: 1}
  - rule: einsum-by-matmul
    model: |
      g (float[2,3,4,5] q, float[2,3,6,5] k, float[5,7] w, float[7] v, float[4,4] square)
      => (float[2,3,4,6] scores, float[2,3,4,7] linear, float[5,3] summed, float[4,2] three, float[7,7] outer, float[4] diagonal) {
        scores = Einsum <equation = "bhid, bhjd -> bhij"> (q, k)
        linear = Einsum <equation = "...d,de"> (q, w)
        summed = Einsum <equation = "bhid->dh"> (q)
        three = Einsum <equation = "bhid,de,e->ib"> (q, w, v)
        outer = Einsum <equation = "i,j->ji"> (v, v)
        diagonal = Einsum <equation = "ii->i"> (square)
      }
    expect: {matches: 5}
