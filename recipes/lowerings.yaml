version: 1
description: |
  The rules that a `target` step chooses from, unless its `using` names others.
  Some undo each other, so this is no recipe to apply.

steps:
  - require:
      where: false
      message: lowerings is a library of rules for a `target` step; small_npu shows how to write one

  - use:
      - lowerings/attributes
      - lowerings/ranks
      - lowerings/activations
      - lowerings/norms
      - lowerings/arithmetic
      - lowerings/broadcasting
      - lowerings/products
      - lowerings/kernels
      - lowerings/reductions
      - lowerings/movement
      - lowerings/axes
      - lowerings/resizing
      - lowerings/integers
      - lowerings/functions
      - lowerings/indexing
      - lowerings/sampling
      - lowerings/classical
      - lowerings/separating
      - lowerings/retired
      - expand_microsoft_ops
      - qoperator_to_qdq
      - unroll_rnn
      - fuse_hardswish
      - fuse_gelu
      - fuse_layernorm

tests:
  - name: it cannot be applied as a whole
    model: &abs g (float[8] x) => (float[8] y) { y = Abs (x) }
    expect: {refused: a library of rules}
  - name: one of its rules can
    rule: abs-by-max
    model: *abs
    expect: {ops: {Max: 1}}
