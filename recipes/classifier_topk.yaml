version: 1
description: |
  Make a classifier return only its k best classes.
  The outputs are `scores` and `classes`, both [N, k], with the best first.
import: [spellings]
params:
  k: {type: int, default: 5, help: How many classes to return.}
  softmax: {type: bool, default: true, help: "Add a Softmax, unless the model ends in one or in a Sigmoid."}
  output: {type: str, default: null, help: "The output with the class scores, if the model has several."}
let: |
  old = tensor(output) or outputs[0]
  class_dims = [dim for dim in shape(old)[1:] if not same(dim, 1)]

define: |
  def Probabilities():
      return Softmax(_, **_) | Sigmoid(_) | Div(Moved(Exp(_)), Moved(ReduceSum(Moved(Exp(_)), **_)))

steps:
  - require:
      where: not applied("classifier_topk")
      message: classifier_topk was already applied to this model
  - require:
      where: |
        dtype(old) in ["float32", "float16", "float64"]
        len(class_dims) == 1
      message: the output has to be float scores of several classes, such as [N, C] or [N, C, 1, 1]; `output` picks one
  - require:
      where: k >= 1 and (not is_static(class_dims) or k <= class_dims[0])
      message: "`k` has to be between 1 and the number of classes"

  - append:
      output: $output
      results: [scores, classes]
      nodes: |
        t = x if rank(x) == 2 else Flatten(x, axis=1)
        t = Softmax(t, axis=1) if softmax and not matches(x, Moved(Probabilities())) else t
        scores, classes = TopK(t, K=k, axis=1)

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
