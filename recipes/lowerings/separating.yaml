version: 1
description: Nodes and constants kept apart, for runtimes that fuse or share them wrongly.
import: [spellings, shaping]

define: |
  def Copied(x):
      """A Reshape that changes nothing. Runtimes drop an Identity before they fuse."""
      return Reshape(x, array(reshape_target(x, x), "int64"))

  def Turned(x):
      """Two Transposes that undo each other."""
      assert rank(x) >= 2
      return Exchanged(Exchanged(x, rank(x) - 2, rank(x) - 1), rank(x) - 2, rank(x) - 1)

  def is_activation(x):
      return x is not None and producer(x) is not None and not is_const(x) and is_float(x)

  def is_apart(x):
      """Whether one of these rules has been here. More of the same would not help."""
      is_copy = matches(x, Reshape(_, _, **_)) and same(shape(x), shape(producer(x).inputs[0]))
      return is_copy or matches(x, Mul(_, 1) | Transpose(Transpose(_, **_), **_))

  def is_separable(y, xs):
      node, others = producer(y), [x for x in xs if is_activation(x)]
      is_plain = len(node.outputs) == 1 and node.op_type not in ["If", "Loop", "Scan"]
      return is_plain and not all([is_apart(x) for x in others])

steps:
  - rewrite:
      # Each of these puts a node that changes nothing between a node and those before it.
      - id: reshape-between
        match: &any y = (Op := _)(*xs, **attrs)
        where: &separable is_separable(y, xs)
        replace: y = Op(*[Copied(x) if is_activation(x) else x for x in xs], **attrs)

      - id: mul-between
        match: *any
        where: *separable
        replace: y = Op(*[Mul(x, 1) if is_activation(x) else x for x in xs], **attrs)

      - id: transposes-between
        match: *any
        where: *separable
        replace: y = Op(*[Turned(x) if is_activation(x) else x for x in xs], **attrs)

      - id: operands-apart
        match: y = (Op := Arithmetic)(x, x, **attrs)
        where: not is_const(x)
        replace: y = Op(x, Copied(x), **attrs)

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
  - rule: reshape-between
    model: &pair g (float[N,3] a, float[3,4] b) => (float[N,4] y) { p = MatMul (a, b)  y = LeakyRelu <alpha = 0.5> (p) }
    expect: {ops: {Reshape: 1}}
  - rule: mul-between
    model: *pair
    expect: {ops: {Mul: 1}}
  - rule: transposes-between
    model: *pair
    expect: {ops: {Transpose: 2}}
  - rule: operands-apart
    model: g (float[N,3] x) => (float[N,3] y) { y = Mul (x, x) }
    expect: {ops: {Reshape: 1}}
  - rule: reshape-after-input
    model: &concat g (float[2,8] x, float[2,8] k) => (float[6,8] y) { y = Concat <axis = 0> (k, x, k) }
    weights: [k]
    expect: {ops: {Reshape: 1}}
  - rule: constants-of-its-own
    model: *concat
    weights: [k]
    expect: {where: "nodes()[0].inputs[0] is not nodes()[0].inputs[2]"}
