version: 1
description: |
  Replace the ops that only onnxruntime has, as its optimizers and its quantizer write them, by standard ones.
  A warning lists any that are left. The opset is raised only as far as an op needs: to 11, 13 or 21.
  Quantized weights stay so, though below opset 21 each takes a whole byte.
import: [shaping, expand_layernorm]
let: |
  own = [n for n in nodes() if like(n.domain, "com.microsoft*")] + nodes("SimplifiedLayerNormalization")
  left = list({n.op_type: n for n in own})

ops:
  SimplifiedLayerNormalization:         # onnxruntime puts it into ONNX's own domain
    inputs: [x, scale]
    attributes: {axis: -1, epsilon: 1e-5, stash_type: 1}
    outputs: {y: {dtype: dtype(scale), shape: shape(x)}}

define: |
  def Typed(x, type):
      return x if dtype(x) == type else Cast(x, to=type)

  def Single(x):
      """x in float32, if it is there."""
      return x and Typed(x, "float32")

  def WithBias(x, bias):
      return Add(x, Typed(bias, dtype(x))) if bias else x

  def ErfGelu(x):
      return Gelu(x) if opset() >= 20 else Mul(Mul(x, 0.5), Add(Erf(Div(x, sqrt(2))), 1))

  def TanhGelu(x):
      if opset() >= 20:
          return Gelu(x, approximate="tanh")
      return Mul(Mul(x, 0.5), Add(Tanh(Mul(x, Affine(Mul(x, x), 0.044715 * sqrt(2 / pi), sqrt(2 / pi)))), 1))

  def NamedActivation(x, kind, a, b):
      if kind in ["Relu", "Sigmoid", "Tanh"]:
          return Relu(x) if kind == "Relu" else Sigmoid(x) if kind == "Sigmoid" else Tanh(x)
      if kind in ["LeakyRelu", "Elu"]:
          return Elu(x, alpha=a) if kind == "Elu" else LeakyRelu(x, alpha=a)
      if kind == "HardSwish":
          return Mul(x, HardSigmoid(x, alpha=1 / 6))
      assert kind in ["Clip", "HardSigmoid", None], "the activation is not a common one"
      return Clip(x, min=a, max=b) if kind == "Clip" else HardSigmoid(x, alpha=a, beta=b) if kind else x

  def FusedOperand(x, swap, batch):
      """With `batch`, the rows come before the batch's axes."""
      order = range(1, rank(x) - 1) + [0, rank(x) - 1] if batch else range(rank(x))
      return Permuted(x, order[:-2] + reversed(order[-2:]) if swap else order)

  def LayerNormed(x, scale, bias, axis, eps):
      if opset() >= 17:
          return LayerNormalization(x, scale, bias, axis=axis, epsilon=eps)
      mean, d, deviation = Statistics(x, axis, eps)
      return Rescaled(Div(d, deviation), dtype(scale), scale, bias)

  def RmsNormed(x, scale, axis, eps):
      if opset() >= 23:
          return RMSNormalization(x, scale, axis=axis, epsilon=eps)
      wide = x if dtype(x) == "float64" else Single(x)
      squares = ReduceMean(Mul(wide, wide), axes=range(axis, 0 if axis < 0 else rank(x)))
      return Rescaled(Div(wide, Sqrt(Add(squares, eps))), dtype(scale), scale, None)

  # Attention works on [batch, heads, tokens, head size], and in float32: its products and masks overflow float16.

  def IntoHeads(x, heads):
      return x if rank(x) == 4 else Transpose(Reshape(x, [0, 0, heads, shape(x)[2] // heads]), perm=[0, 2, 1, 3])

  def OutOfHeads(x):
      return Reshape(Transpose(x, perm=[0, 2, 1, 3]), [0, 0, shape(x)[1] * shape(x)[3]])

  def DimOf(x, axis):
      return Gather(Shape(x), axis)

  def Counting(x, axis):
      """0, 1, 2 and so on, for each position along an axis."""
      return Range(0, DimOf(x, axis), 1)

  def TurnedPairs(x, positions, cosines, sines, interleaved):
      half = shape(cosines)[1]
      c, s = [Single(Unsqueeze(Gather(table, positions), axes=[1])) for table in [cosines, sines]]
      a, b = [Single(Slice(x, [i], [2 * half], [3], [2]) if interleaved else Part(x, 3, i * half, (i + 1) * half))
              for i in [0, 1]]
      y = Typed(Concat(Sub(Mul(a, c), Mul(b, s)), Add(Mul(b, c), Mul(a, s)), axis=3), dtype(x))
      y = Gather(y, [i // 2 + i % 2 * half for i in range(2 * half)], axis=3) if interleaved else y
      return y if 2 * half == shape(x)[3] else Concat(y, Part(x, 3, 2 * half, shape(x)[3]), axis=3)

  def RawScores(q, k, scale):
      return Mul(MatMul(Single(q), Transpose(Single(k), perm=[0, 1, 3, 2])), scale or 1 / sqrt(shape(q)[3]))

  def Weighted(scores, v, type, bottom=None):
      """A row that has no score above the `bottom` gives zeros."""
      shares = Softmax(scores, axis=3)
      shares = Where(Greater(ReduceMax(scores, axes=[3]), bottom), shares, 0) if bottom else shares
      return Typed(OutOfHeads(MatMul(shares, Single(v))), type)

  def MaskedScores(q, k, mask, bias, causal, scale, fill):
      """A mask holds the length of each row, or a 1 for each key to look at."""
      scores = RawScores(q, k, scale)
      if mask:
          assert rank(mask) in [2, 3] or same(shape(mask), shape(q)[:1]), "the mask is not of a common kind"
          seen = Greater(mask, 0) if rank(mask) > 1 else Less(Counting(k, 2), Unsqueeze(Cast(mask, to="int64"), [1]))
          penalty = Mul(Cast(Not(seen), to="float32"), default(fill, -10000))
          scores = Add(scores, Unsqueeze(penalty, axes=[1] if rank(mask) == 3 else [1, 2]))
      if causal:
          own = Range(Sub(DimOf(k, 2), DimOf(q, 2)), DimOf(k, 2), 1)
          scores = Where(Greater(Counting(k, 2), Unsqueeze(own, axes=[1])), -3.4028234e38, scores)
      return WithBias(scores, bias)             # last, or a row that it masks throughout would see later tokens

  def Continued(past, new):
      return Concat(Single(past), new, axis=2) if past else new

  def Cached(past, new, rows, total):
      """The cache, grown to `total` if it is shorter, with the new tokens in their rows and zeros behind them."""
      have, want = DimOf(past, 2), Reshape(Cast(total, to="int64"), [])
      slots = Range(0, Where(Less(have, want), want, have), 1)
      grown = Gather(Concat(past, new, axis=2), Where(Less(slots, have), slots, 0), axis=2)
      old = Where(Less(Unsqueeze(slots, axes=[1]), Part(rows, 2, 0, 1)), grown, 0)
      return ScatterElements(old, Expand(rows, Shape(new)), new, axis=2)

  def unpacked(packed, bits, rows, columns):
      """The numbers that share bytes, the lowest bits first, as a matrix."""
      packed = reshape(packed, [rows, -1])
      parts = [packed // 2 ** shift % 2 ** bits for shift in range(0, 8, bits)] if bits < 8 else [packed]
      return reshape(stack(parts, 2), [rows, -1])[:, :columns]

  def NBitsWeight(q, scales, zero, bits, block, k, n):
      blocks = (k + block - 1) // block
      zero = unpacked(zero, bits, n, blocks) if zero else full([n, blocks], 2 ** (bits - 1), "uint8")
      if opset() >= 21:
          q, zero = [cast(transpose(t), "uint8" if bits == 8 else "uint4") for t in [unpacked(q, bits, n, k), zero]]
          by_block = cast(transpose(reshape(scales, [n, blocks])), dtype(scales))
          return DequantizeLinear(q, by_block, zero, axis=0, block_size=block)
      rows = reshape(unpacked(q, bits, n, blocks * block), [-1, block])
      w = DequantizeLinear(rows, cast(flatten(scales), "float32"), flatten(zero), axis=0)
      return Transpose(Part(Reshape(Typed(w, dtype(scales)), [n, -1]), 1, 0, k), perm=[1, 0])

steps:
  - rewrite:
      - id: microsoft-gelu
        match: y = com.microsoft.Gelu(x) | com.microsoft.BiasGelu(x, bias)
        replace: y = ErfGelu(WithBias(x, bias))

      - id: fast-gelu
        match: y = com.microsoft.FastGelu(x, optional(bias))
        replace: y = TanhGelu(WithBias(x, bias))

      - id: quick-gelu
        match: y = com.microsoft.QuickGelu(x, alpha=alpha)
        replace: y = Mul(x, Sigmoid(Affine(x, default(alpha, 1.702), 0)))

      - id: fused-matmul
        match: y = com.microsoft.FusedMatMul(a, b, alpha=alpha, transA=ta, transB=tb, transBatchA=ba, transBatchB=bb)
        replace: |                      # the factor comes first, so that float16 does not overflow
          y = MatMul(Affine(FusedOperand(a, ta, ba), default(alpha, 1), 0), FusedOperand(b, tb, bb))

      - id: fused-gemm
        match: |
          y = com.microsoft.FusedGemm(x, w, optional(c), activation=kind, activation_alpha=a, activation_beta=b,
                                      activation_gamma=null, **attrs)
        replace: y = NamedActivation(Gemm(x, w, c, **attrs), kind, a, b)

      - id: fused-conv
        match: |
          y = com.microsoft.FusedConv(x, w, optional(b), optional(z), activation=kind, activation_params=p, **attrs)
        let: first, second = (default(p, []) + [None, None])[:2]
        replace: y = NamedActivation(WithBias(Conv(x, w, b, **attrs), z), kind, first, second)

      - id: early-layernorm             # onnxruntime writes it in opsets that lack it
        match: y = LayerNormalization(x, scale, optional(bias), axis=axis, epsilon=eps, stash_type=_)
        where: opset() < 17
        replace: y = LayerNormed(x, scale, bias, default(axis, -1), default(eps, 1e-5))

      - id: simplified-layernorm
        match: y = SimplifiedLayerNormalization(x, scale, axis=axis, epsilon=eps, stash_type=_)
        replace: y = RmsNormed(x, scale, axis, eps)

      - id: skip-layernorm
        match: y, *rest = com.microsoft.SkipLayerNormalization(x, skip, scale, optional(beta), optional(b), epsilon=eps)
        where: &no_statistics not any([each and (consumers(each) or is_output(each)) for each in rest[:2]])
        replace: |
          total = WithBias(Add(x, skip), b)
          y, rest = LayerNormed(total, scale, beta, -1, default(eps, 1e-12)), [total] * len(rest)

      - id: skip-simplified-layernorm
        match: y, *rest = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, scale, optional(b), epsilon=eps)
        where: *no_statistics
        replace: |
          total = WithBias(Add(x, skip), b)
          y, rest = RmsNormed(total, scale, -1, default(eps, 1e-12)), [total] * len(rest)

      - id: embed-layernorm
        match: |
          y, *rest = com.microsoft.EmbedLayerNormalization(
              ids, optional(kinds), words, places, optional(segments), scale, beta, optional(mask), optional(positions),
              epsilon=eps, mask_index_type=_)
        opset: {min: 11}
        replace: |
          total = Add(Gather(words, ids), Gather(places, positions or Counting(ids, 1)))
          total = WithBias(total, kinds and Gather(segments, kinds))
          lengths = ReduceSum(mask or Mul(ids, 0), axes=[1], keepdims=0)
          y, rest = LayerNormed(total, scale, beta, -1, default(eps, 1e-12)), [lengths, total][:len(rest)]

      - id: microsoft-rotary
        match: |
          y = com.microsoft.RotaryEmbedding(
              x, positions, cosines, sines, interleaved=interleaved, num_heads=heads,
              rotary_embedding_dim=part, scale=optional(1), is_packed_batching=optional(0))
        where: not part or part == 2 * shape(cosines)[1]
        opset: {min: 11}
        deduplicate: true
        replace: |
          t = IntoHeads(x, heads if part else shape(x)[-1] // (2 * shape(cosines)[1]))
          at = positions if rank(positions) == 2 else Unsqueeze(Add(Counting(t, 2), positions), axes=[0])
          t = TurnedPairs(t, at, cosines, sines, interleaved)
          y = t if rank(x) == 4 else OutOfHeads(t)

      - id: microsoft-attention
        match: |
          y, *present = com.microsoft.Attention(
              x, w, optional(b), optional(mask), optional(past), optional(bias), num_heads=heads, scale=scale,
              unidirectional=causal, mask_filter_value=fill, qkv_hidden_sizes=sizes, do_rotary=optional(0),
              past_present_share_buffer=optional(0))
        opset: {min: 11}
        deduplicate: true
        replace: |
          *parts, = Split(WithBias(MatMul(Single(x), Single(w)), b), axis=2, split=sizes or [shape(w)[1] // 3] * 3)
          q, k, v = [IntoHeads(part, heads) for part in parts]
          k, v = Continued(past and Gather(past, 0), k), Continued(past and Gather(past, 1), v)
          y = Weighted(MaskedScores(q, k, mask, bias, causal, scale, fill), v, dtype(x))
          present = [Typed(Concat(Unsqueeze(k, [0]), Unsqueeze(v, [0]), axis=0), dtype(x))] * len(present)

      - id: multi-head-attention
        match: |
          y, *present = com.microsoft.MultiHeadAttention(
              query, key, value, optional(b), optional(mask), optional(bias), optional(keys), optional(vals),
              num_heads=heads, scale=scale, unidirectional=causal, mask_filter_value=fill)
        where: rank(query) == 3 and len(present) <= 2 and (not causal or same(shape(query)[1], shape(key)[-2]))
        opset: {min: 11}
        deduplicate: true
        replace: |
          def Own(t, start):            # what comes in heads has its bias already
              own = b and rank(t) == 3 and Part(b, 0, start, start + shape(t)[2])
              return IntoHeads(WithBias(Single(t), own), heads)
          width = shape(query)[2]
          q, k, v = Own(query, 0), Continued(keys, Own(key, width)), Continued(vals, Own(value, 2 * width))
          y = Weighted(MaskedScores(q, k, mask, bias, causal, scale, fill), v, dtype(query))
          present = [Typed(t, dtype(query)) for t in [k, v][:len(present)]]

      # `last` is the position of each row's last token. The new tokens end there, unless they are a padded prompt.
      - id: group-query-attention
        match: |
          y, *present = com.microsoft.GroupQueryAttention(
              query, optional(key), optional(value), optional(keys), optional(vals), last, total, optional(cosines),
              optional(sines), attention_bias=bias, num_heads=heads, kv_num_heads=groups, scale=scale,
              softcap=cap, local_window_size=window, do_rotary=rotate, rotary_interleaved=interleaved,
              causal=optional(1), smooth_softmax=smooth, qk_output=optional(0))
        where: len(present) <= 2 and smooth != 1
        opset: {min: 11}
        deduplicate: true
        replace: |
          if key:
              q, k, v = IntoHeads(query, heads), IntoHeads(key, groups), IntoHeads(value, groups)
          else:
              q, k, v = Split(IntoHeads(query, heads + 2 * groups), axis=1, split=[heads, groups, groups])
          end = Reshape(Cast(last, to="int64"), [-1, 1])
          start = Sub(Add(end, 1), DimOf(q, 2))
          at = Add(Where(Less(start, 0), 0, start), Counting(q, 2))
          if rotate:
              q, k = [TurnedPairs(t, at, cosines, sines, interleaved) for t in [q, k]]
          rows = Unsqueeze(at, axes=[1, 3])
          if keys:
              k, v = Cached(keys, k, rows, total), Cached(vals, v, rows, total)
          present = [k, v][:len(present)]

          k, v = [Gather(t, [i * groups // heads for i in range(heads)], axis=1) for t in [k, v]]
          scores = RawScores(q, k, scale)
          slots, final = Counting(k, 2), Unsqueeze(end, axes=[1, 3])
          # The bias ends at `total`. The cache's room behind that is hidden, so any value will do there.
          widened = bias and Gather(bias, Where(Less(slots, DimOf(bias, 3)), slots, 0), axis=3)
          scores = WithBias(Mul(Tanh(Div(scores, cap)), cap) if cap else scores, widened)
          hidden = Or(Greater(slots, rows), Greater(slots, final))
          # onnxruntime has two kernels. The one for plain float32 takes the lowest float for -inf, and lets the window
          # of a padding token slide on past the last token.
          is_plain, has_window = dtype(query) == "float32" and not cap, default(window, -1) > 0
          if has_window:
              newest = rows if is_plain else Where(Less(final, rows), final, rows)
              hidden = Or(hidden, Less(slots, Sub(newest, window - 1)))
          bottom = -inf if bias and not is_plain else -largest(scores)
          y = Weighted(Where(hidden, bottom, scores), v, dtype(query), bottom if has_window or bias else None)

      - id: microsoft-quantize          # onnxruntime's quantizer writes these for 4 and 16 bits
        match: y = com.microsoft.QuantizeLinear(x, scale, optional(zero), **attrs)
        opset: {min: 21}
        replace: y = QuantizeLinear(x, scale, zero, **attrs)

      - id: microsoft-dequantize
        match: y = com.microsoft.DequantizeLinear(q, scale, optional(zero), **attrs)
        opset: {min: 21}
        replace: y = DequantizeLinear(q, scale, zero, **attrs)

      - id: matmul-nbits
        match: &nbits |
          y = com.microsoft.MatMulNBits(x, q, scales, optional(zero), bias=b, K=k, N=n, bits=bits, block_size=block,
                                        accuracy_level=level, weight_prepacked=optional(0))
        where: level != 4 and (not zero or dtype(zero) == "uint8")
        opset: {min: 13}
        replace: &dequantized y = WithBias(MatMul(x, NBitsWeight(q, scales, zero, default(bits, 4), block, k, n)), b)

      # At this level onnxruntime rounds x to 8 bits. MatMul does not, so results move, towards the exact ones.
      - id: matmul-nbits-int8
        match: *nbits
        where: level == 4 and (not zero or dtype(zero) == "uint8")
        opset: {min: 13}
        tolerance: 0.1
        replace: *dequantized

      - id: gather-block-quantized      # only the gathered rows are dequantized, so each number takes a byte
        match: |
          y = com.microsoft.GatherBlockQuantized(q, ids, scales, optional(zero), bits=given, block_size=block,
                                                 gather_axis=optional(0), quantize_axis=optional(1))
        let: |
          bits, is_packed = default(given, 4), dtype(q) == "uint8"
          rows, columns = shape(q)[0], shape(q)[-1] * (8 // bits if is_packed else 1)
          blocks = size(scales) // rows
        where: rank(q) == 2 and columns == blocks * default(block, 128)
        replace: |
          def Picks(table):
              return Typed(Gather(reshape(table, [rows, blocks, -1]), ids), dtype(scales))
          def Codes(table, count):
              return Picks(unpacked(table, bits, rows, count) if is_packed else cast(table, "int8"))
          centre = Codes(zero, blocks) if zero else 2 ** (bits - 1) if is_packed else 0
          y = Reshape(Mul(Sub(Codes(q, columns), centre), Picks(scales)), [0] * rank(ids) + [columns])

  - require:
      where: not left
      message: >-
        f"no rule fits these ops of onnxruntime, or their settings, so they are left: {join(left)}"
      otherwise: warn

tests:
  - name: activations and fused products
    model: |
      <ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]>
      g (float[4,4] x, float[4] b, float[1,2,3,3] image, float[2,2,1,1] w) => (float[4,4] y, float[1,2,3,3] z) {
        exact = com.microsoft.BiasGelu (x, b)
        fast = com.microsoft.FastGelu (exact)
        quick = com.microsoft.QuickGelu (fast)
        p = com.microsoft.FusedMatMul <alpha = 0.5, transB = 1> (quick, x)
        y = com.microsoft.FusedGemm <activation = "LeakyRelu", activation_alpha = 0.2, transA = 1> (p, x, b)
        z = com.microsoft.FusedConv <activation = "Clip", activation_params = [0.0, 6.0]> (image, w, , image)
      }
    weights: [b, w]
    expect: {matches: 6, where: [opset() == 13]}
  - name: an encoder, with lengths for a mask
    model: |
      <ir_version: 8, opset_import: ["": 11, "com.microsoft": 1]>
      g (int32[N,5] ids, int32[N,5] mask, float[9,8] table, float[8] s, float[8,24] w, float[24] b)
        => (float[N,5,8] y) {
        x, lengths = com.microsoft.EmbedLayerNormalization (ids, , table, table, , s, s, mask)
        a = com.microsoft.Attention <num_heads = 2> (x, w, b, lengths)
        n = com.microsoft.SkipLayerNormalization (a, x, s, s, s)
        y = LayerNormalization (n, s, s)
      }
    weights: [table, s, w, b]
    expect: {matches: 4, where: [opset() == 11]}
  - name: a decoder with a cache
    model: |
      <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
      g (float[2,3,8] x, int64[2,3] at, float[2,2,P,4] past, float[8] s, float[9,2] c, float[9,2] d)
        => (float[2,3,8] y, float[2,3,8] total, float[2,2,?,4] keys, float[2,2,?,4] vals) {
        n = SimplifiedLayerNormalization (x, s)
        q = com.microsoft.RotaryEmbedding <interleaved = 1> (n, at, c, d)
        a, keys, vals = com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1> (q, q, n, , , , past, past)
        y, "", "", total = com.microsoft.SkipSimplifiedLayerNormalization (a, x, s)
      }
    weights: [s, c, d]
    expect: {matches: 4}
  - name: grouped queries, in a cache with room to spare
    model: |
      <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
      g (float[2,1,64] x, float[2,1,6,16] past, float[9,8] c, float[9,8] d)
        => (float[2,1,32] y, float[2,1,6,16] keys, float[2,1,6,16] vals) <int32[2] last = {4, 2}, int32 total = {5}> {
        y, keys, vals = com.microsoft.GroupQueryAttention
          <num_heads = 2, kv_num_heads = 1, do_rotary = 1, local_window_size = 4> (x, , , past, past, last, total, c, d)
      }
    weights: [c, d]
    expect: {matches: 1}
  - name: 4-bit weights stay so
    model: |
      <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
      g (int64[3] ids, uint8[2,16] table, uint8[2,2,8] q, float[2,2] s) => (float[3,2] y) {
        x = com.microsoft.GatherBlockQuantized <block_size = 16> (table, ids, s)
        y = com.microsoft.MatMulNBits <K = 32, N = 2, block_size = 16> (x, q, s)
      }
    weights: [table, q, s]
    expect: {matches: 2, where: ['dtype(nodes("DequantizeLinear")[0].inputs[0]) == "uint4"']}
  - name: a setting that no rule has
    model: |
      <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
      g (float[4,4] x) => (float[4,4] y) { y = com.microsoft.FusedGemm <activation = "Softsign"> (x, x) }
    expect: {unchanged: true}
