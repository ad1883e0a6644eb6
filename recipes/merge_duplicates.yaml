version: 1
description: Keep one of each set of equal weights, and of nodes that compute the same.

steps:
  # Nodes are twins if they have one op, the same attributes and the very same inputs. This folds constants too.
  - fold: {max_bytes: 0, deduplicate: all}

tests:
  - name: two equal branches, with equal weights
    opset: [7, 13, 21]
    model: |
      g (float[N,2] x) => (float[N,2] y) <float[2] v = {1, 2}, float[2] w = {1, 2}> {
        a = Mul (x, v)
        b = Mul (x, w)
        c = Elu (a)
        d = Elu <alpha = 1.0> (b)
        y = Add (c, d)
      }
    expect: {ops: {Mul: 1, Elu: 1}}
  - name: twins with several outputs, which keep their names
    model: |
      g (float[4] x) => (float[2] a, float[2] b, float[2] c, float[2] d) {
        a, b = Split (x)
        c, d = Split (x)
      }
    expect: {ops: {Split: 1}}
  - name: other attributes, another order of inputs and another count of outputs
    model: |
      g (float[6] x, float[6] z) => (float[6] a, float[6] b, float[6] c, float[6] d, float[3] e, float[2] h) {
        a = Elu (x)
        b = Elu <alpha = 0.5> (x)
        c = Sub (x, z)
        d = Sub (z, x)
        e, f = Split (x)
        h, i, j = Split (x)
      }
    expect: {unchanged: true}
  - name: random draws are no twins
    model: |
      g (float[4] x) => (float[4] y) {
        a = RandomUniformLike (x)
        b = RandomUniformLike (x)
        y = Sub (a, b)
      }
    expect: {unchanged: true}
