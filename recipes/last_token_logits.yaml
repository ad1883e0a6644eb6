version: 1
description: |
  Make a language model compute logits for the last token only, which is all that generation reads.
  They become [N, 1, vocabulary]. That is each row's last position, so pad a batch on the left:
  a row that is padded on the right gets the logits of its padding.
import: [spellings]
params:
  output: {type: str, default: null, help: "The output with the logits. Default: `logits`, or else the first."}
let: |
  logits = tensor(output) or ([x for x in outputs if name(x) == "logits"] + outputs)[0]
  cuts = [n.outputs[0] for n in upstream(logits) if n.op_type == "Slice" and matches(n.outputs[0], LastToken(_))]
  # Those that still stand behind the head.
  late = [cut for cut in cuts if not any([like(op, "*MatMul*") or op == "Gemm" for op in ops_after(cut)])]

define: |
  def LastToken(x):
      return Slice(x, starts=[-1], ends=[2 ** 63 - 1], axes=[1])

  def Requantized(x, scale, zero):
      return DequantizeLinear(QuantizeLinear(x, scale, zero, **_), scale, zero, **_) | x

steps:
  - require:
      where: is_output(logits) and rank(logits) == 3
      message: the logits have to be an output of [N, tokens, vocabulary]; `output` picks one

  # The cut begins at the output, and moves up until it has passed the head. So each move is verified.
  - append:
      where: x is logits and not same(shape(x)[1], 1)
      nodes: y = LastToken(x)
  - when: late
    repeat: true
    rewrite:
      - id: past-activation
        match: y = LastToken((Op := Cast | Identity | Tanh | Sigmoid | Softmax | LogSoftmax)(x, **attrs))
        where: not like(Op, "*Softmax") or normal(producer(producer(y).inputs[0]).attr).axis == 2
        replace: y = Op(LastToken(x), **attrs)
      - id: past-arithmetic             # a bias, a scale or a soft cap
        match: y = LastToken((Op := Add | Sub | Mul | Div)(x, k))
        where: rank(x) == rank(y) and not is_const(x) and same(([1, 1] + shape(k))[-2], 1)
        replace: y = Op(LastToken(x), k)
      - id: past-quantization
        match: y = LastToken((Op := QuantizeLinear | DequantizeLinear)(x, scale, **attrs))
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
