version: 1
description: |
  Clear away what an exporter left behind, and keep the results.
  It keeps the opset, the inputs, the outputs and the dynamic dims, and adds only standard ops.

# Each of these uncovers work for the others, so they take turns until none finds any.
steps:
  - use:
      - fold_constants
      - remove_noops
      - merge_duplicates
      - merge_chains
      - cancel_transposes
      - fold_pad
      - matmul_to_gemm
      - fold_batchnorm
      - fold_mul_add
    repeat: true

tests:
  - name: a padded Conv with a scale, and a classifier behind x.view(x.size(0), -1)
    opset: [13, 18, 21]
    model: |
      g (float[N,2,4,4] x, float[3,2,3,3] w, float[3,1,1] k, float[48,5] v, float[5] b) => (float[N,5] y)
        <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, int64[1] first = {0}, int64[1] rest = {-1}> {
        p = Pad (x, pads)
        c = Conv (p, w)
        scaled = Mul (c, k)
        s = Shape (scaled)
        n = Gather (s, first)
        target = Concat <axis = 0> (n, rest)
        flat = Reshape (scaled, target)
        d = Dropout (flat)
        m = MatMul (d, v)
        y = Add (m, b)
      }
    weights: [w, k, v, b]
    expect:
      where: '[node.op_type for node in nodes()] == ["Conv", "Reshape", "Gemm"]'
      shapes: {y: [N, 5]}
  - name: a model with nothing to spare stays
    opset: [7, 21]
    model: |
      g (float[N,4] x) => (float[N,4] y) { y = Relu (x) }
    expect: {unchanged: true}
