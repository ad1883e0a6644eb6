version: 1
description: Replace LeakyRelu by Mul and Max, for a target that lacks it.
strict: true                # refuse whatever could not be checked

steps:
  - rewrite:
      id: leaky-relu
      # What to find. `onnxrecipe inspect MODEL --around NODE` prints a pattern to start from.
      match: |
        y = LeakyRelu(x, alpha=a)
      # When the rewrite is right. `onnxrecipe explain` tells why a node did not match.
      where:
        - 0 <= a <= 1
      # What to put there. Capitalised calls are nodes, and the new y takes over from the old one.
      replace: |
        y = Max(x, Mul(x, a))

# `onnxrecipe test` runs these, and compares the numbers before and after.
tests:
  - name: a gentle slope is replaced
    model: |
      g (float[2, 3] x) => (float[2, 3] y) { y = LeakyRelu <alpha = 0.1> (x) }
    expect:
      matches: 1
      ops: {LeakyRelu: 0, Max: 1}
  - name: a slope over 1 is left alone
    model: |
      g (float[2, 3] x) => (float[2, 3] y) { y = LeakyRelu <alpha = 2.0> (x) }
    expect:
      unchanged: true
