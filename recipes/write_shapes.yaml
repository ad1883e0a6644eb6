version: 1
description: |
  Write the inferred shape of each tensor into the model, so that Netron and other tools show it.

steps:
  - annotate: all

tests:
  - name: an inner tensor
    model: g (float[N,4] x) => (float[N,4] y) { a = Relu (x)  y = Neg (a) }
  - name: one that has its shape already
    model: g (float[N,4] x) => (float[N,4] y) <float[N,4] a> { a = Relu (x)  y = Neg (a) }
    expect: {unchanged: true}
