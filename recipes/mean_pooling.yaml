version: 1
description: |
  Make a text encoder return one embedding for each sentence, as sentence-transformers does.
  The token states [N, tokens, D] give way to `sentence_embedding` [N, D]: their mean without the padding, of length 1.
once: true
import: [masks]
params:
  output: {type: str, default: null, help: "The output with the token states, if several have their shape."}
  mask: {type: str, default: null, help: "The input that marks the padding. Default: the one that is named as a mask."}
  mask_kind:
    type: str
    default: null
    choices: [keep, padding, additive]
    help: "If the graph does not show it: 1 keeps a token, 1 marks padding, or padding is far below 0."
  normalize: {type: bool, default: true, help: Scale each embedding to length 1.}
let: |
  candidates = [tensor(output)] if output else [x for x in outputs if not like(name(x), "*logits*")]
  fitting = [x for x in candidates if like(dtype(x), "*float*") and rank(x) == 3]
  states = [x for x in fitting if name(x) in ["last_hidden_state", "token_embeddings"]] or fitting
  masks = [tensor(mask)] if mask else [x for x in inputs if like(lower(name(x)), "*mask*")]
  sides = zip(shape(masks[0]), shape(states[0]))
  kind = mask_kind or kind_of(masks[0])

steps:
  - require:
      where: not any([name(x) == "sentence_embedding" for x in outputs])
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
  - name: a mask that is looked up on its way
    model: |
      g (float[1,3,2] x, float[1,3] mask) => (float[1,3,2] states, float[1,3] shares) <int64[1,3] at = {2, 1, 0}> {
        states = Identity (x)  scores = ReduceMax <axes = [2], keepdims = 0> (x)
        turned = GatherElements <axis = 1> (mask, at)  masked = Add (scores, turned)  shares = Softmax (masked)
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
