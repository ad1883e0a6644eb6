version: 1
description: |
  Make a classifier return only its k best classes.
  The outputs are `scores` and `classes`, both [N, k], with the best first.
once: true
import: [spellings]
params:
  k: {type: int, default: 5, help: How many classes to return.}
  softmax:
    type: bool
    default: null
    help: "Whether the scores are logits, if the graph leaves that open. Plain probabilities never get another Softmax."
  output: {type: str, default: null, help: "The output with the class scores, if the model has several."}
let: |
  old = tensor(output) or outputs[0]
  class_dims = [dim for dim in shape(old)[1:] if not same(dim, 1)]
  are_final = matches(old, Averaged(Probabilities() | Half(Add(Probabilities(), Probabilities()))))
  are_logs = matches(old, Moved(Log(_) | LogSoftmax(_, **_)))
  # What may have made probabilities: a node after the last layer, or one in a body or a function.
  unclear = [node.op_type for node in upstream(old) if may_squash(node) and not is_before_a_layer(node)] + [
             node.op_type for node in nodes("Softmax") + nodes("Sigmoid") if not is_before_a_layer(node)
             and not any([node in upstream(each) for each in outputs])]

define: |
  def Probabilities():
      return ((Softmax | Sigmoid | HardSigmoid | com.microsoft.QLinearSoftmax | com.microsoft.QLinearSigmoid)(*_, **_)
              | Div(Moved(Exp(_)), Moved(ReduceSum(Moved(Exp(_)), **_))))

  def Averaged(x):
      """Probabilities stay such behind these."""
      return through(x, Rearranging | Dropout | Cast | Quantizer | Clip
                        | ReduceMean | ReduceMax | AveragePool | GlobalAveragePool | GlobalMaxPool)

  def may_squash(node):
      """A constant, such as CLIP's scale, and the gate of a SiLU make no probabilities."""
      y, kinds = node.outputs[0], ["*Softmax", "*Sigmoid", "Exp", "*Classifier", "Normalizer"]
      return any([like(node.op_type, kind) for kind in kinds]) and not is_const(y) and not any([
          each.op_type == "Mul" and node.inputs[0] in each.inputs for each in consumers(y)])

  def is_before_a_layer(node):
      return any([like(op, kind) for op in ops_after(node.outputs[0]) for kind in ["*Conv*", "*Gemm", "*MatMul*"]])

steps:
  - require:
      where: |
        dtype(old) in ["float32", "float16", "float64"]
        len(class_dims) == 1
      message: the output has to be float scores of several classes, such as [N, C] or [N, C, 1, 1]; `output` picks one
  - require:
      where: k >= 1 and (not is_static(class_dims) or k <= class_dims[0])
      message: "`k` has to be between 1 and the number of classes"
  - require:
      where: softmax is not None or are_final or are_logs or not unclear
      message: >-
        f"after its {unclear[0]}, the model may give probabilities or logits; add --set softmax=false for
        probabilities, or softmax=true for logits"

  - append:
      output: $output
      results: [scores, classes]
      nodes: |
        t = x if rank(x) == 2 else Flatten(x, axis=1)
        t = Softmax(t, axis=1) if default(softmax, True) and not are_final else t
        scores, classes = TopK(t, K=k, axis=1)
  # Ultralytics would read the k scores as those of the first k classes.
  - metadata:
      props: |
        {"task": None} if "task" in metadata() and metadata()["task"] == "classify" else {}

tests:
  - name: logits become probabilities
    opset: [7, 10, 13, 21]
    model: &logits |
      g (float[N,3] x) => (float[N,3] y) { y = Log (x) }
    with: {k: 2}
    inputs: {x: [[1, 6, 3], [5, 1, 4]]}
    expect: {outputs: {scores: [[0.6, 0.3], [0.5, 0.4]], classes: [[1, 2], [0, 2]]}}
  - name: raw scores
    model: *logits
    with: {k: 1, softmax: false}
    inputs: {x: [[0.5, 0.25, 1]]}
    expect: {outputs: {scores: [[0]], classes: [[2]]}}
  - name: a part of the probabilities gets no Softmax
    model: |
      g (float[1,4] x) => (float[1,2] y) { p = Sigmoid (x)  y, rest = Split <axis = 1> (p) }
    with: {k: 1}
    expect: {ops: {Softmax: 0}}
  - name: a part of their logarithms gets one
    model: |
      g (float[1,4] x) => (float[1,2] y) { p = LogSoftmax (x)  y, rest = Split <axis = 1> (p) }
    with: {k: 1}
    expect: {ops: {Softmax: 1}}
  - name: a Softmax is not doubled, and dims of 1 go
    opset: [7, 13]
    model: |
      g (float[1,3,1,1] x) => (float[1,3,1,1] y) {
        logits = Log (x)
        p = Softmax <axis = 1> (logits)
        y = Identity (p)
      }
    with: {k: 2}
    inputs: {x: [[[[1]], [[6]], [[3]]]]}
    expect: {ops: {Softmax: 1}, outputs: {scores: [[0.6, 0.3]], classes: [[1, 2]]}}
  - name: more than there are classes
    model: *logits
    with: {k: 4}
    expect: {refused: number of classes}
  - name: a map of scores is no classifier's
    model: |
      g (float[1,21,8,8] x) => (float[1,21,8,8] y) { y = Relu (x) }
    expect: {refused: scores of several classes}
  - name: nor is one whose results are averaged and clipped
    model: |
      g (float[1,2,2] x) => (float[1,2] y) <float least = {0.001}> {
        logits = Log (x)  p = Softmax (logits)  m = ReduceMean <axes = [1], keepdims = 0> (p)  y = Clip (m, least)
      }
    with: {k: 1}
    inputs: {x: [[[1, 9], [3, 7]]]}
    expect: {outputs: {scores: [[0.8]]}}
  - name: scaled probabilities may be meant as logits
    model: |
      g (float[1,5] x) => (float[1,5] y) <float k = {100}> { p = Softmax (x)  y = Mul (p, k) }
    expect: {refused: --set softmax=false}
  - name: a Softmax inside a function
    model: |
      <ir_version: 8, opset_import: ["": 17, "local": 1]>
      g (float[1,5] x) => (float[1,5] y) { y = local.Head (x) }
      <domain: "local", opset_import: ["": 17]>
      Head (a) => (b) { b = Softmax (a) }
    expect: {refused: --set softmax=false}
  - name: a SiLU makes no probabilities, and Ultralytics is no longer told to expect all classes
    model: |
      <ir_version: 8, opset_import: ["": 17], metadata_props: ["task": "classify"]>
      g (float[1,5] x) => (float[1,5] y) { gate = Sigmoid (x)  y = Mul (x, gate) }
    expect: {ops: {Softmax: 1}, where: ['"task" not in metadata()']}
