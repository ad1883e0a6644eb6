version: 1
description: Nodes and constants kept apart, for runtimes that fuse or share them wrongly.
import: [spellings]

define: |
  def Copied(x):
      """A Reshape that changes nothing. Runtimes drop an Identity before they fuse."""
      return Reshape(x, array(reshape_target(x, x), "int64"))

steps:
  - rewrite:
      - id: reshape-after-matmul
        match: |
          product = MatMul(_, _)
          y = (Op := _)(product, *others, **attrs)
        where: len(producer(y).outputs) == 1 and Op not in ["Reshape", "If", "Loop", "Scan"]
        replace: y = Op(Copied(product), *others, **attrs)

      - id: reshape-after-input
        match: y = Concat(*xs, axis=axis)
        let: are_inputs = [producer(x) is None and not is_const(x) for x in xs]
        where: any(are_inputs)
        replace: y = Concat(*[Copied(x) if is_input else x for x, is_input in zip(xs, are_inputs)], axis=axis)

      - id: constants-of-its-own
        match: y = Concat(*xs, axis=axis)
        where: any([is_const(x) for x in xs])
        replace: y = Concat(*[array(x) if is_const(x) and not is_quantized(x) else x for x in xs], axis=axis)

tests:
  - rule: reshape-after-matmul
    model: g (float[N,3] a, float[3,4] b) => (float[N,4] y) { p = MatMul (a, b)  y = LeakyRelu <alpha = 0.5> (p) }
    expect: {ops: {Reshape: 1}}
  - rule: reshape-after-input
    model: &concat g (float[2,8] x, float[2,8] k) => (float[6,8] y) { y = Concat <axis = 0> (k, x, k) }
    weights: [k]
    expect: {ops: {Reshape: 1}}
  - rule: constants-of-its-own
    model: *concat
    weights: [k]
    expect: {where: "nodes()[0].inputs[0] is not nodes()[0].inputs[2]"}
