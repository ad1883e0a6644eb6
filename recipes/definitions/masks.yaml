version: 1
description: |
  Definitions that tell from the graph how an input marks padding, under `import: [masks]`.

define: |
  def probed(node, probes):
      """What a node makes of the values in `probes`, or None. Scores count as 0, and another mask as hiding nothing."""
      op = node.op_type
      other = 1 if op in ["And", "Mul", "Div"] else 0
      a, b, c, *_ = [probes[name(x)] if x and name(x) in probes else clip(float(x), -1e30, 1e30)
                     if x and same(size(x), 1) and is_const(x) else other for x in node.inputs[:3] + [None] * 2]
      if op == "Where":
          return where(a != 0, b, c) if name(node.inputs[0]) in probes else b if name(node.inputs[1]) in probes else c
      moves = op in Reshaping + Lookup + ["Transpose", "Expand", "Tile", "Slice", "Pad"]
      if moves or op in Quantizer + ["Cast", "CastLike", "ReduceSum"]:
          return a != 0 if dtype(node.outputs[0]) == "bool" else a
      results = {"Add": a + b, "Sub": a - b, "Mul": a * b, "Div": a / where(b == 0, 1, b), "Neg": -a, "Not": a == 0,
                 "And": a * b, "Or": maximum(a, b), "Equal": a == b, "Greater": a > b, "Less": a < b,
                 "GreaterOrEqual": a >= b, "LessOrEqual": a <= b, "Log": where(a > 0, 0, -1e30)}
      return results[op] if op in results else None

  def kind_in(node, probes):
      """The kind of mask that an attention takes it for: one that leaves a token no share. Otherwise None."""
      places = {"Softmax": [0], "BiasSoftmax": [1], "Attention": [3, 5] if node.domain else [3], "QAttention": [5],
                "MultiHeadAttention": [4, 5], "EmbedLayerNormalization": [7]}
      for i, x in enumerate(node.inputs if node.op_type in places else []):
          if x and i in places[node.op_type] and name(x) in probes:
              scores = probes[name(x)] if like(dtype(x), "*float*") else where(probes[name(x)] > 0, 0, -1e30)
              zero, one, low = values(scores)
              if max(abs(one - zero), zero - low) > 50:
                  return "keep" if one - zero > 50 else "padding" if zero - one > 50 else "additive"
      return None

  def kind_at_gate(node, probes):
      """The kind of a mask that states are multiplied by, as in networks without attention. Otherwise None."""
      gates = [probes[name(x)] for x in node.inputs if x and name(x) in probes]
      if node.op_type != "Mul" or len(gates) != 1 or any([is_const(x) or rank(x) < 2 for x in node.inputs]):
          return None
      return "keep" if gates[0][:2] == [0, 1] else "padding" if gates[0][:2] == [1, 0] else None

  def kind_of(mask):
      """Follows a 0, a 1 and a -10000 from the mask to its uses. None if they disagree, or nothing tells."""
      probes, attended, gated = {name(mask): array([0, 1, -10000], "float64")}, [], []
      for node in nodes():
          if any([name(x) in probes for x in node.inputs if x]):
              attended += [kind for kind in [kind_in(node, probes)] if kind]
              gated += [kind for kind in [kind_at_gate(node, probes)] if kind]
              result = probed(node, probes)
              if result is not None and size(array(result)) == 3:
                  probes = {**probes, name(node.outputs[0]): array(result, "float64")}
      is_customary = name(mask) == "attention_mask" and like(dtype(mask), "*int*")
      kinds = attended or gated or ["keep" if is_customary else None]
      return kinds[0] if all([kind == kinds[0] for kind in kinds]) else None

  def RealTokens(mask, kind):
      """True for each token that is no padding."""
      if kind == "additive":
          return Greater(Cast(mask, to="float32"), -50)
      return Cast(mask, to="bool") if kind == "keep" else Not(Cast(mask, to="bool"))

  def is_turned(x, mask):
      """Whether x is [tokens, N, ...], as torch's layers have it by default."""
      return same(shape(x)[:2], reversed(shape(mask))) and not same(shape(x)[:2], shape(mask))
