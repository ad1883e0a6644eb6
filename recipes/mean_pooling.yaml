version: 1
description: |
  Make a text encoder return one embedding for each sentence, as sentence-transformers does.
  The token states [N, tokens, D] give way to `sentence_embedding` [N, D]: their mean without the padding, of length 1.
params:
  output: {type: str, default: null, help: "The output with the token states, if several have their shape."}
  mask: {type: str, default: null, help: "The input that marks the padding. Default: the one that is named as a mask."}
  mask_kind:
    type: str
    default: null
    choices: [keep, padding, additive]
    help: "If the graph does not show it: 1 keeps a token, 1 marks padding, or padding is far below 0."
  normalize: {type: bool, default: true, help: Scale each embedding to length 1.}

define: |
  def probed(node, probes):
      """What a node makes of the values in `probes`, or None. Scores count as 0, and another mask as hiding nothing."""
      op = node.op_type
      other = 1 if op in ["And", "Mul", "Div"] else 0
      a, b, c, *_ = [probes[name(x)] if x and name(x) in probes else clip(float(x), -1e30, 1e30)
                     if x and same(size(x), 1) and is_const(x) else other for x in node.inputs[:3] + [None] * 2]
      if op == "Where":
          return where(a != 0, b, c) if name(node.inputs[0]) in probes else b if name(node.inputs[1]) in probes else c
      if op in ["Cast", "CastLike", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand",
                "Tile", "Gather", "GatherND", "Slice", "Pad", "ReduceSum", "QuantizeLinear", "DequantizeLinear"]:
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

let: |
  candidates = [tensor(output)] if output else [x for x in outputs if not like(name(x), "*logits*")]
  fitting = [x for x in candidates if like(dtype(x), "*float*") and rank(x) == 3]
  states = [x for x in fitting if name(x) in ["last_hidden_state", "token_embeddings"]] or fitting
  masks = [tensor(mask)] if mask else [x for x in inputs if like(lower(name(x)), "*mask*")]
  sides = zip(shape(masks[0]), shape(states[0]))
  kind = mask_kind or kind_of(masks[0])

steps:
  - require:
      where: not applied("mean_pooling") and "sentence_embedding" not in [name(x) for x in outputs]
      message: the model already returns a sentence embedding
  - require:
      where: len(states) > 0
      message: an output has to be float token states, [N, tokens, D]; `output` picks one
  - require:                            # the states of earlier layers may follow
      where: all([producer(x) in upstream(states[0]) for x in states[1:]])
      message: f"several outputs may be the token states; pick one, as in --set output={name(states[0])}"
  - require:
      where: |
        len(masks) == 1 and rank(masks[0]) == 2
        is_turned(states[0], masks[0]) or all([a == b for a, b in sides if is_static(a, b)])
      message: one input has to be the attention mask, [N, tokens]; `mask` picks it
  - require:
      where: kind is not None
      message: >-
        f"the graph does not show how {name(masks[0])} marks padding; add --set mask_kind=keep if with 0,
        mask_kind=padding if with 1 or True, or mask_kind=additive if with -inf"

  - opset: {min: 9}                     # for Where
  - append:
      where: x is states[0]
      results: [sentence_embedding]
      nodes: |
        t = x if dtype(x) == "float32" else Cast(x, to="float32")       # the sums could overflow float16
        t = Transpose(t, perm=[1, 0, 2]) if is_turned(x, masks[0]) else t
        real = Unsqueeze(RealTokens(masks[0], kind), axes=[2])
        total = ReduceSum(Where(real, t, 0), axes=[1], keepdims=0)      # no Mul: the padding's states may be NaN
        t = Div(total, Clip(ReduceSum(Cast(real, to="float32"), axes=[1], keepdims=0), min=1))
        t = Div(t, Clip(ReduceL2(t, axes=[1]), min=1e-12)) if normalize else t
        sentence_embedding = t if dtype(x) == "float32" else Cast(t, to=dtype(x))

tests:
  - name: padding does not count, and a row of nothing else gives zeros
    opset: [9, 18]
    model: &encoder |
      g (float[N,T,2] x, int64[N,T] attention_mask) => (float[N,T,2] states) { states = Identity (x) }
    inputs: &padded
      x: [[[2, 4], [4, 4], [9, 9]], [[9, 9], [9, 9], [9, 9]]]
      attention_mask: [[1, 1, 0], [0, 0, 0]]
    expect: {outputs: {sentence_embedding: [[0.6, 0.8], [0, 0]]}}
  - name: the plain mean in float16, beside another output
    model: |
      g (float16[2,3,2] x, int32[2,3] attention_mask) => (float16[2,2] pooled, float16[2,3,2] states) {
        pooled = ReduceMax <axes = [1], keepdims = 0> (x)
        states = Identity (x)
      }
    with: {normalize: false}
    inputs: *padded
    expect: {outputs: {sentence_embedding: [[3, 4], [0, 0]]}, where: [len(outputs) == 2]}
  - name: no mask
    model: |
      g (float[N,T,2] x) => (float[N,T,2] states) { states = Identity (x) }
    expect: {refused: "`mask` picks it"}
  - name: logits are no token states
    model: |
      g (float[N,T,2] x, int64[N,T] attention_mask) => (float[N,T,2] logits) { logits = Identity (x) }
    expect: {refused: "`output` picks one"}
  - name: True marks the padding, whatever the mask is called
    model: |
      g (float[N,T,2] x, bool[N,T] attention_mask) => (float[N,T,2] states, float[N,T] shares) <float low = {-1e9}> {
        states = Identity (x)  scores = ReduceMax <axes = [2], keepdims = 0> (x)
        masked = Where (attention_mask, low, scores)  shares = Softmax (masked)
      }
    with: {normalize: false}
    inputs: {x: &three [[[2, 4], [4, 4], [9, 9]]], attention_mask: [[false, false, true]]}
    expect: &mean {outputs: {sentence_embedding: [[3, 4]]}}
  - name: a mask that is added to the scores
    model: |
      g (float[N,T,2] x, float[N,T] mask) => (float[N,T,2] states, float[N,T] shares) {
        states = Identity (x)  scores = ReduceMax <axes = [2], keepdims = 0> (x)
        masked = Add (scores, mask)  shares = Softmax (masked)
      }
    with: {normalize: false}
    inputs: {x: *three, mask: [[0, 0, -10000]]}
    expect: *mean
  - name: a mask that the states are multiplied by
    model: |
      g (float[N,T,2] x, float[N,T] mask) => (float[N,T,2] states) <int64[1] last = {2}, float one = {1}> {
        real = Sub (one, mask)  gate = Unsqueeze (real, last)  states = Mul (x, gate)
      }
    with: {normalize: false}
    inputs: {x: *three, mask: [[0, 0, 1]]}
    expect: *mean
  - name: a mask that tells nothing
    model: &silent |
      g (float[N,T,2] x, int64[N,T] mask) => (float[N,T,2] states) { states = Identity (x) }
    expect: {refused: mask_kind=padding}
  - name: and is explained
    model: *silent
    with: {normalize: false, mask_kind: padding}
    inputs: {x: *three, mask: [[0, 0, 1]]}
    expect: *mean
  - name: the tokens come first
    model: |
      g (float[N,T,2] x, int64[N,T] attention_mask) => (float[T,N,2] states) {
        states = Transpose <perm = [1, 0, 2]> (x)
      }
    with: {normalize: false}
    inputs: {x: *three, attention_mask: [[1, 1, 0]]}
    expect: *mean
  - name: the first of two outputs is not the last layer's
    model: |
      g (float[N,T,2] x, int64[N,T] attention_mask) => (float[N,T,2] a, float[N,T,2] b) { a = Relu (x)  b = Tanh (a) }
    expect: {refused: --set output=}
