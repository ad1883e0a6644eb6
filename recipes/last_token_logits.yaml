version: 1
description: |
  Make a language model compute logits for the last token only, which is all that generation reads.
  They become [N, 1, vocabulary]. With a mask, that is each row's last real token, on whichever side it is padded.
import: [spellings, masks]
params:
  output: {type: str, default: null, help: "The output with the logits. Default: `logits`, or else the first."}
  mask: {type: str, default: null, help: "The input that marks the padding. Default: the one that is named as a mask."}
  mask_kind: {type: str, default: null, choices: [keep, padding, additive], help: As in mean_pooling.}
  left_padded: {type: bool, default: false, help: "No row ends in padding, so take the last position and read no mask."}

ops:
  onnxrecipe.LastToken:
    description: The cut, while it moves up from the output.
    inputs: [x]
    body: y = Slice(x, starts=[-1], ends=[2 ** 63 - 1], axes=[1])
let: |
  logits = tensor(output) or ([x for x in outputs if name(x) == "logits"] + outputs)[0]
  cuts = [node.outputs[0] for node in nodes("onnxrecipe.LastToken")]
  # Those that still stand behind the head.
  late = [cut for cut in cuts if not any([like(op, "*MatMul*") or op == "Gemm" for op in ops_after(cut)])]
  tokens = producer(cuts[0]).inputs[0]
  masks = [] if left_padded else [tensor(mask)] if mask else [x for x in inputs if is_mask_of(x, tokens)]
  kind = mask_kind or kind_of(masks[0])

define: |
  def LastToken(x):
      return onnxrecipe.LastToken(x)

  def is_mask_of(x, tokens):
      """A causal mask of [tokens, tokens] says nothing of padding, and an encoder's is about another sequence."""
      if not like(lower(name(x)), "*mask*") or like(name(x), "encoder*") or rank(x) < 2:
          return False
      rows, length = shape(tokens)[:2]
      if same(shape(x)[-1], length):
          return not same(shape(x), [length, length]) or same(rows, length)
      lengths = [shape(each)[1] for each in inputs if rank(each) in [2, 3] and not like(lower(name(each)), "*mask*")]
      return not all([any([same(dim, each) for each in lengths]) for dim in [shape(x)[-1], length]])

  def ends_with(mask, tokens):
      """Whether the new tokens are the last of the mask. In a cache of a fixed size, free places follow them."""
      length = shape(mask)[-1]
      caches = [x for x in inputs if rank(x) >= 4 and x is not mask and not any([
                matches(node.outputs[0], Concat(x, *_, **_)) for node in nodes("Concat")])]
      return same(length, shape(tokens)[1]) or not any([same(shape(x)[-2], length) for x in caches])

  def Requantized(x, scale, zero):
      return DequantizeLinear(QuantizeLinear(x, scale, zero, **_), scale, zero, **_) | x

steps:
  - require:
      where: is_output(logits) and rank(logits) == 3
      message: the logits have to be an output of [N, tokens, vocabulary]; `output` picks one
  - require:
      where: not any([is_turned(logits, x) for x in inputs if like(lower(name(x)), "*mask*")])
      message: the mask shows that the logits are [tokens, N, vocabulary]; export the model with the batch first

  # The cut begins at the output, and moves up until it has passed the head. So each move is verified.
  - append:
      where: x is logits and not same(shape(x)[1], 1)
      nodes: y = LastToken(x)
  - when: cuts and masks
    require:
      where: len(masks) == 1 and ends_with(masks[0], tokens)
      message: >-
        one input has to be a mask whose last places are those of the logits' tokens; `mask` picks it. If no row
        ends in padding, add --set left_padded=true
  - when: cuts and masks
    require:
      where: kind is not None
      message: >-
        f"the graph does not show how {name(masks[0])} marks padding; add --set mask_kind=keep if with 0,
        mask_kind=padding if with 1 or True, or mask_kind=additive if with -inf"

  - when: late
    repeat: true
    rewrite:
      - id: past-activation
        match: y = LastToken((Op := Unary | Softmax | LogSoftmax)(x, **attrs))
        where: not like(Op, "*Softmax") or normal(producer(producer(y).inputs[0]).attr).axis == 2
        replace: y = Op(LastToken(x), **attrs)
      - id: past-arithmetic             # a bias, a scale or a soft cap
        match: y = LastToken((Op := Add | Sub | Mul | Div)(x, k))
        where: rank(x) == rank(y) and not is_const(x) and same(([1, 1] + shape(k))[-2], 1)
        replace: y = Op(LastToken(x), k)
      - id: past-quantization
        match: y = LastToken((Op := Quantizer)(x, scale, **attrs))
        where: size(scale) == 1
        replace: y = Op(LastToken(x), scale, **attrs)
  - when: late
    rewrite:
      - id: past-gemm
        match: |
          rows = Gemm(Requantized(Reshape(x, _, **_), s1, z1), w, optional(b), transA=0, **attrs)
          all_tokens = Reshape(Requantized(rows, s2, z2), _, **_)
          y = LastToken(all_tokens)
        where: rank(x) == 3 and same(shape(x)[1], shape(all_tokens)[1]) and same(shape(rows)[1], shape(y)[2])
        replace: |
          t = Flatten(LastToken(x), axis=2)
          t = Gemm(DequantizeLinear(QuantizeLinear(t, s1, z1), s1, z1) if s1 else t, w, b, **attrs)
          y = Unsqueeze(DequantizeLinear(QuantizeLinear(t, s2, z2), s2, z2) if s2 else t, axes=[1])
      - id: past-matmul
        match: |
          y = LastToken((Op := MatMul | MatMulInteger | QLinearMatMul | com.microsoft.MatMulNBits)(x, *rest, **attrs))
        where: rank(x) == rank(y) == 3
        replace: y = Op(LastToken(x), *rest, **attrs)
      - id: into-integers               # runtimes fuse a DequantizeLinear only with the node right behind it
        match: y = LastToken(DequantizeLinear(x, scale, **attrs))
        where: size(scale) == 1
        replace: y = DequantizeLinear(LastToken(x), scale, **attrs)

  - require:
      where: not late
      message: >-
        the logits do not come from a MatMul or a Gemm that nothing else reads, and token by token from there on,
        so a cut would save no work

  - when: cuts and masks
    opset: {min: 11}                    # for GatherElements
  - when: cuts and masks
    rewrite:
      id: last-real-token
      match: y = LastToken(x)
      changes_results: true
      replace: |
        keys = masks[0]
        for _ in range(rank(keys) - 2):     # of a mask for each query, what the last one sees
            keys = Gather(keys, -1, axis=1)
        rows, length, width = [Gather(Shape(x), [axis]) for axis in range(3)]
        backwards = Slice(Cast(RealTokens(keys, kind), to="float32"), [-1], Sub([-1], length), [1], [-1])
        last = Sub(Sub(length, 1), ArgMax(backwards, axis=1))
        y = GatherElements(x, Expand(Unsqueeze(last, axes=[2]), Concat(rows, [1], width, axis=0)), axis=1)
  - when: cuts
    inline: {ops: [onnxrecipe.LastToken]}

tests:
  - name: a tied head with a bias and a soft cap
    opset: [9, 17]
    model: |
      g (float[N,T,2] x) => (float[N,T,3] logits)
      <float[3,2] table = {1, 0, 0, 1, 1, 1}, float[3] b = {0, -2, -3}, float cap = {2}> {
        w = Transpose (table)  p = MatMul (x, w)  raw = Add (b, p)
        small = Div (raw, cap)  t = Tanh (small)  logits = Mul (t, cap)
      }
    inputs: &tokens {x: [[[9, 9], [1, 2]]]}
    expect:
      outputs: {logits: [[[0.924234, 0, 0]]]}
      where: ['name(nodes("Slice")[0].inputs[0]) == "x"']
  - name: a hard cap
    model: |
      g (float[N,T,2] x) => (float[N,T,3] logits) <float[2,3] w = {1, 0, 1, 0, 1, 1}, float cap = {2}> {
        p = MatMul (x, w)  logits = Clip (p, , cap)
      }
    inputs: *tokens
    expect: {outputs: {logits: [[[1, 2, 2]]]}, matches: {past-activation: 1, past-matmul: 1}}
  - name: a Gemm between Reshapes
    model: |
      g (float[1,2,2] x) => (float[1,2,3] logits)
      <float[3,2] w = {1, 0, 0, 1, 1, 1}, int64[2] flat = {2, 2}, int64[3] back = {1, 2, 3}> {
        rows = Reshape (x, flat)  p = Gemm <transB = 1> (rows, w)  logits = Reshape (p, back)
      }
    inputs: *tokens
    expect: {outputs: {logits: [[[1, 2, 3]]]}, matches: {past-gemm: 1}}
  - name: a quantized head keeps its pairs around it
    model: |
      g (float[1,2,2] x) => (float[1,2,3] logits) <int8[2,3] q = {2, 0, 2, 0, 2, 2}, float s = {0.5}, int8 z = {0}> {
        a = QuantizeLinear (x, s, z)  b = DequantizeLinear (a, s, z)  w = DequantizeLinear (q, s, z)
        p = MatMul (b, w)  c = QuantizeLinear (p, s, z)  logits = DequantizeLinear (c, s, z)
      }
    inputs: *tokens
    expect: {outputs: {logits: [[[1, 2, 3]]]}, matches: {into-integers: 1}}
  - name: there is one token already
    model: |
      g (float[N,1,2] x, float[2,3] w) => (float[N,1,3] logits) { logits = MatMul (x, w) }
    weights: [w]
    expect: {unchanged: true}
  - name: the tokens mix behind the head
    model: |
      g (float[N,T,2] x, float[2,3] w) => (float[N,T,3] y) { p = MatMul (x, w)  y = Softmax <axis = 1> (p) }
    weights: [w]
    expect: {refused: save no work}
  - name: rows that are padded on either side, behind a cache of one token
    opset: [9, 18]
    model: |
      g (float[N,T,1] x, int64[N,L] attention_mask) => (float[N,T,2] logits) <float[1,2] w = {1, 10}> {
        logits = MatMul (x, w)
      }
    inputs:
      x: &rows [[[1], [2], [3]], [[4], [5], [6]], [[7], [8], [9]]]
      attention_mask: [[1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 1, 0]]
    expect:
      outputs: {logits: [[[1, 10]], [[6, 60]], [[8, 80]]]}
      shapes: {logits: [N, 1, 2]}
      where: ['producer(outputs[0]).op_type == "MatMul"']
  - name: a mask that tells nothing
    model: &silent |
      g (float[N,T,1] x, float[N,1,T,T] mask) => (float[N,T,1] logits) <float[1,1] w = {1}> { logits = MatMul (x, w) }
    expect: {refused: mask_kind=additive}
  - name: and is explained, with a row for each query
    model: *silent
    with: {mask_kind: additive}
    inputs: {x: [[[1], [2], [3]]], mask: [[[[0, -1e9, -1e9], [0, 0, -1e9], [0, 0, -1e9]]]]}
    expect: {outputs: {logits: [[[2]]]}}
  - name: the mask of the source text is not the decoder's
    model: |
      g (int64[N,S] source, int64[N,S] attention_mask, float[N,T,1] x) => (float[N,T,1] logits) <float[1,1] w = {1}> {
        logits = MatMul (x, w)
      }
    inputs: {source: [[5, 0]], attention_mask: [[1, 0]], x: [[[1], [2], [3]]]}
    expect: {outputs: {logits: [[[3]]]}}
  - name: a cache of a fixed size hides where the new tokens are
    model: &fixed |
      g (float[1,T,1] x, int64[1,8] attention_mask, float[1,1,8,2] cache) => (float[1,T,1] logits)
      <float[1,1] w = {1}> { logits = MatMul (x, w) }
    expect: {refused: left_padded=true}
  - name: which does not matter if no row ends in padding
    model: *fixed
    with: {left_padded: true}
    expect: {ops: {Slice: 1, GatherElements: 0}}
  - name: the tokens come first
    model: |
      g (float[T,N,1] x, bool[N,T] mask) => (float[T,N,1] logits) <float[1,1] w = {1}> { logits = MatMul (x, w) }
    with: {left_padded: true}
    expect: {refused: batch first}
