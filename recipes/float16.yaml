version: 1
description: |
  Halve a model's size by storing and computing in float16.
  Inputs and outputs stay float32 by default, so callers need no change. So do norm statistics, arithmetic on
  positions, and whatever does not fit. Pass real data with --inputs, so that it is judged on that, not on noise.
params:
  keep_io: {type: bool, default: true, help: Keep float32 inputs and outputs. With false they become float16.}
  except_ops: {type: list, default: [], help: "Ops that stay float32, as in Softmax,Resize."}
  except_nodes: {type: list, default: [], help: "Nodes that stay float32, by name."}
  tolerance: {type: float, default: null, help: Refuse if the outputs move further than this.}

steps:
  - precision:
      to: float16
      keep_io: $keep_io
      except_ops: $except_ops
      except_nodes: $except_nodes
      tolerance: $tolerance

tests:
  - name: float16 inside, float32 outside
    opset: [7, 13, 21]
    model: &network |
      g (float[N,4] x, float[4,3] w) => (float[N,3] y) {
        logits = MatMul (x, w)
        y = Softmax (logits)
      }
    weights: [w]
    expect: {ops: {Cast: 2}, dtypes: {x: float32, logits: float16, y: float32}}
  - name: float16 outside too
    model: *network
    weights: [w]
    with: {keep_io: false}
    expect: {ops: {Cast: 0}, dtypes: {x: float16, y: float16}}
  - name: an op stays float32
    model: *network
    weights: [w]
    with: {except_ops: [Softmax]}
    expect:
      where: dtype(nodes("MatMul")[0].outputs[0]) == "float16" and dtype(nodes("Softmax")[0].outputs[0]) == "float32"
  - name: the statistics of a norm stay float32, since 300 squared does not fit
    model: |
      g (float[1,2] x) => (float[1,2] y) <float two = {2}> {
        squares = Pow (x, two)
        mean = ReduceMean <axes = [1]> (squares)
        root = Sqrt (mean)
        normed = Div (x, root)
        y = Neg (normed)
      }
    expect: {dtypes: {squares: float32, root: float32}, where: 'dtype(nodes("Neg")[0].outputs[0]) == "float16"'}
  - name: a float16 model is left alone
    model: |
      g (float16[4] x) => (float16[4] y) { y = Relu (x) }
    expect: {unchanged: true}
