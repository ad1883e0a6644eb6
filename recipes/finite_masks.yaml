version: 1
description: |
  Make attention masks finite, for a chip without infinity or with a narrow range, and drop the guards against NaN behind them.
  A row that is masked throughout then attends to all its keys. It is one of padding, which no real token reads.
import: [shaping]
params:
  fill: {type: float, default: -10000.0, help: What a masked score gets. It has to lie far below any real one.}

define: |
  def is_low(x):
      return is_const(x) and is_float(x) and size(x) > 0 and any(x < fill)

  def only_masks(y):
      """Whether all that comes of y goes into Softmaxes, by way of sums, choices and changes of shape."""
      front = [y]
      for _ in range(12):
          readers = [node for x in front for node in consumers(x) if node.op_type not in ["Softmax", "Shape"]]
          passes = [node.op_type in Reshaping + ["Add", "Where", "Cast", "Expand", "Slice", "Transpose", "Max", "Min"] for node in readers]
          if any([is_output(x) for x in front]) or not all(passes):
              return false
          front = [node.outputs[0] for node in readers]
      return not front

steps:
  - fold: {}
  - rewrite:
      id: fill
      changes_results: measure
      match: y = (Op := Add | Where | Mul | Expand)(*xs)
      where: any([is_low(x) for x in xs]) and only_masks(y)
      replace: y = Op(*[cast(maximum(x, fill), dtype(x)) if is_low(x) else x for x in xs])
  - use: remove_noops

tests:
  - name: SDPA with a mask for padding
    model: |
      g (float[2,4] x, float[4,4] w, bool[2,4] keep) => (float[2,4] y) <float zero = {0}, float low = {-inf}> {
        scores = MatMul (x, w)  mask = Where (keep, zero, low)  s = Add (scores, mask)
        p = Softmax (s)  lost = IsNaN (p)  shares = Where (lost, zero, p)  y = MatMul (shares, w)
      }
    expect: {ops: {IsNaN: 0}, where: "all([all(isfinite(w)) for w in weights()])"}
  - name: an infinity that is no mask stays
    model: g (float[4] x, bool[4] keep) => (float[4] y) <float low = {-inf}> { y = Where (keep, x, low) }
    expect: {unchanged: true}
