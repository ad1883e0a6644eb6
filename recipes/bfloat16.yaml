version: 1
description: |
  Halve a model's size by storing and computing in bfloat16, which has the range of float32 and three digits.
  Inputs and outputs stay float32 by default. The opset is raised as far as the model's layers need for this type.
  onnxruntime's CPU provider has few bfloat16 kernels, so the result is for a runtime that has them.
params:
  keep_io: {type: bool, default: true, help: Keep float32 inputs and outputs. With false they become bfloat16.}
  except_ops: {type: list, default: [], help: "Ops that stay float32, as in Softmax,Resize."}
  except_nodes: {type: list, default: [], help: "Nodes that stay float32, by name."}
  tolerance: {type: float, default: null, help: Refuse if the outputs move further than this.}

steps:
  - opset: {min: 13}
  - opset: {min: 22}
    when: any([len(nodes(op)) > 0 for op in ["Conv", "ConvTranspose", "LSTM", "GRU", "RNN"]])
  - precision:
      to: bfloat16
      keep_io: $keep_io
      except_ops: $except_ops
      except_nodes: $except_nodes
      tolerance: $tolerance

tests:
  - name: bfloat16 inside, float32 outside
    opset: [11, 13, 21]
    model: &network |
      g (float[N,4] x, float[4,3] w) => (float[N,3] y) {
        logits = MatMul (x, w)
        y = Softmax <axis = 1> (logits)
      }
    weights: [w]
    expect: {ops: {Cast: 2}, dtypes: {x: float32, logits: bfloat16, y: float32}}
  - name: bfloat16 outside too
    model: *network
    weights: [w]
    with: {keep_io: false}
    expect: {ops: {Cast: 0}, dtypes: {x: bfloat16, y: bfloat16}}
  - name: a Conv takes it from opset 22 on
    model: |
      g (float[1,2,4,4] x, float[3,2,3,3] w) => (float[1,3,2,2] y) {
        c = Conv (x, w)
        y = Relu (c)
      }
    weights: [w]
    expect: {dtypes: {c: bfloat16}, where: opset() == 22}
  - name: whole numbers are left alone
    model: |
      g (int64[4] x) => (int64[4] y) { y = Neg (x) }
    expect: {unchanged: true}
