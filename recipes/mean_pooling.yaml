version: 1
description: |
  Make a text encoder return one embedding for each sentence, as sentence-transformers does.
  The token states [N, tokens, D] give way to `sentence_embedding` [N, D]: their mean without the padding, of length 1.
params:
  output: {type: str, default: null, help: "The output with the token states. Default: the first that has their shape."}
  mask: {type: str, default: null, help: "The input that is 0 for padding. Default: the one that is named as a mask."}
  normalize: {type: bool, default: true, help: Scale each embedding to length 1.}
let: |
  candidates = [tensor(output)] if output else [x for x in outputs if not like(name(x), "*logits*")]
  states = [x for x in candidates if like(dtype(x), "*float*") and rank(x) == 3]
  masks = [tensor(mask)] if mask else [x for x in inputs if like(lower(name(x)), "*mask*")]

steps:
  - require:
      where: not applied("mean_pooling") and "sentence_embedding" not in [name(x) for x in outputs]
      message: the model already returns a sentence embedding
  - require:
      where: len(states) > 0
      message: an output has to be float token states, [N, tokens, D]; `output` picks one
  - require:
      where: |
        len(masks) == 1 and rank(masks[0]) == 2
        all([a == b for a, b in zip(shape(masks[0]), shape(states[0])) if is_static(a, b)])
      message: one input has to be the attention mask, [N, tokens]; `mask` picks it

  - opset: {min: 9}                     # for Where
  - append:
      where: x is states[0]
      results: [sentence_embedding]
      nodes: |
        t = x if dtype(x) == "float32" else Cast(x, to="float32")       # the sums could overflow float16
        real = Cast(Unsqueeze(masks[0], axes=[2]), to="bool")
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
