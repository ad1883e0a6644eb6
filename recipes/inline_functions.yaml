version: 1
description: |
  Replace each call of a local function by its nodes, for tools that cannot read functions.
  With `ops`, only those are replaced; they may also be ops that ONNX defines by others, such as Gelu or Attention.
params:
  ops: {type: list, default: null, help: "Only these, as in Gelu,RMSNormalization."}

steps:
  - inline: {ops: $ops}

tests:
  - name: a function, with an attribute from its caller
    model: &call |
      <ir_version: 9, opset_import: ["": 20, "local": 1]>
      g (float[4] x) => (float[4] y) {
        t = local.Leaky <slope = 0.5> (x)
        y = Gelu (t)
      }
      <domain: "local", opset_import: ["": 20]>
      Leaky <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
    expect: {ops: {local.Leaky: 0, LeakyRelu: 1, Gelu: 1}}
  - name: an op, by ONNX's definition
    model: *call
    with: {ops: [Gelu]}
    expect: {ops: {local.Leaky: 1, Gelu: 0, Erf: 1}}
  - name: no function
    model: |
      g (float[4] x) => (float[4] y) { y = Relu (x) }
    expect: {unchanged: true}
