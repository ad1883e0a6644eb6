version: 1
description: |
  Move the weights into a data file beside the model, so that the graph itself is small.
  The file is called as the model is, with .data at the end. Weights under 1 KiB stay in the graph.

steps:
  - weights: {storage: external}

tests:
  - name: a weight moves
    model: |
      g (float[1,32] x, float[32,32] w) => (float[1,32] y) { y = MatMul (x, w) }
    weights: [w]
  - name: small weights stay
    model: |
      g (float[1,2] x, float[2,2] w) => (float[1,2] y) { y = MatMul (x, w) }
    weights: [w]
    expect: {unchanged: true}
