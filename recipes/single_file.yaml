version: 1
description: |
  Write a model as one file, with the weights of its data file inside.
  ONNX allows that up to 2 GB.

steps:
  - weights: {storage: inline}

tests:
  - name: the data file goes
    model: ../models/external_data.onnx
  - name: one file already
    model: |
      g (float[1,32] x, float[32,32] w) => (float[1,32] y) { y = MatMul (x, w) }
    weights: [w]
    expect: {unchanged: true}
