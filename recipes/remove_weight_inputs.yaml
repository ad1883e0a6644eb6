version: 1
description: |
  Take the weights out of the inputs, where older exporters list them.
  Runtimes then treat them as constants, and can optimise them. A model of IR version 3 gets version 4.

steps:
  - weights: {as_inputs: false}

tests:
  - name: a default becomes a constant
    model: |
      g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add (x, w) }
    expect: {where: len(inputs) == 1 and is_const(tensor("w"))}
  - name: no weight is listed
    model: |
      g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add (x, w) }
    expect: {unchanged: true}
