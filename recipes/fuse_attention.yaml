version: 1
description: |
  Fuse an attention that is spelled out in MatMul and Softmax into Attention, with its mask, grouped heads and cache.
  If there is one, the model is raised to opset 23. One whose weights are an output too, or are quantized, stays.
import: [shaping]

define: |
  def is_factor(k, x):
      """Whether k is absent, or one positive number that leaves the rank of x as it is."""
      return k is None or is_const(k) and size(k) == 1 and rank(k) <= rank(x) and all(k > 0)

  def factor_of(k):
      return float(flatten(k)[0]) if k else 1.0

  def Times(x, k):
      """x, perhaps times a number."""
      assert is_factor(k, x)
      return Mul(x, k) | x

  def Capped(x, cap):
      """x, perhaps held within a cap, as in Gemma 2."""
      assert is_factor(cap, x)
      return Mul(Tanh(Div(x, cap)), cap) | x

  def Filled(x, keep, drop, fill):
      """masked_fill, with a value next to which no score counts. Adding that value does the same."""
      assert is_const(fill) and size(fill) == 1 and all(fill <= -1e9) and dtype(keep or drop) == "bool"
      return Where(keep, x, fill) | Where(through(Expand(drop, Shape(x)), Cast), fill, x) | Where(drop, fill, x)

  def Biased(x, bias):
      return Add(x, bias) | x

  def Shares(scores):
      """A Softmax, perhaps in a wider type, and perhaps with SDPA's zeros for a row that is masked throughout."""
      p = normal(Softmax(through(scores, Cast), axis=rank(scores) - 1))
      return through(Where(IsNaN(p), 0, p) | p, Cast | Identity)

  def TransposedFlat(k):
      """k with its last two axes exchanged, by way of three dims, as torch's default exporter does it."""
      flat = Reshape(k, _, **_)
      y = Reshape(Transpose(flat, perm=[0, 2, 1]), _, **_)
      assert same(shape(flat)[1:], shape(k)[2:]) and same(shape(y), shape(k)[:2] + reversed(shape(k)[2:]))
      return y

  def RepeatedHeads(x):
      """Each head several times in a row, as repeat_kv does it."""
      copies = (Expand | Tile)(normal(Unsqueeze(x, axes=[2])), _)
      y = Reshape(copies, _, **_)
      assert same(shape(copies)[:2] + shape(copies)[3:], shape(x))
      assert same(shape(y), [shape(x)[0], shape(x)[1] * shape(copies)[2]] + shape(x)[2:])
      return y

  def lowest_two(x):
      return [-65504, -65472] if dtype(x) == "float16" else [-3.4028234663852886e38, -3.4028232635611926e38]

  def Lifted(mask):
      """To onnxruntime the lowest float is -inf, so a padded row would become zeros. The next float keeps it."""
      lowest, above = lowest_two(mask)
      return mask if is_const(mask) and not any(mask == lowest) else Where(Equal(mask, lowest), above, mask)

  def Fitted(mask, q, v):
      """onnxruntime broadcasts a mask over the batch and the heads, but not over the queries or the keys."""
      fits = [same(dim, shape(x)[-2]) for dim, x in zip(aligned(mask, 4)[2:], [q, v])]
      if rank(mask) < 2 or not all(fits):
          sizes = [[1] if fit else Shape(x, start=-2, end=-1) for fit, x in zip(fits, [q, v])]
          mask = Expand(mask, Concat(*sizes, axis=0))
      return Unsqueeze(mask, axes=[1]) if rank(mask) == rank(q) == 3 else mask

  def Bias(terms, q, v):
      """One mask for the op, out of all that is added to the scores."""
      terms = [term for term in terms if term]
      return Fitted(Lifted(Add(*terms) if len(terms) > 1 else terms[0]), q, v) if terms else None

steps:
  - rewrite:
      # First the bare op. The rules below take in what comes before its keys and values.
      - id: attention
        match: |
          product = MatMul(Times(q, a), keys)
          scores = Capped(Div(product, divisor) | Times(product, b), cap)
          y = MatMul(Shares(Biased(Filled(scores, keep, drop, fill) | Biased(scores, bias), mask)), v)
        where:
          - is_float(q) and dtype(q) == dtype(v) and rank(q) in [3, 4] and is_factor(divisor, q)
          - same(shape(q)[:-2], shape(keys)[:-2]) and same(shape(q)[:-2], shape(v)[:-2])
          - same(shape(y)[:-1], shape(q)[:-1])
        opset: {min: 23}
        replace: |
          filling = Where(keep, 0, fill) if keep else Where(drop, fill, 0) if drop else None
          heads = 1 if rank(q) == 3 else None
          y = Attention(q, Exchanged(keys, rank(q) - 2, rank(q) - 1), v, Bias([filling, bias, mask], q, v),
                        scale=factor_of(a) * factor_of(b) / factor_of(divisor), softcap=factor_of(cap) if cap else None,
                        q_num_heads=heads, kv_num_heads=heads)

      - id: keys
        match: |
          turned = Transpose(Times(TransposedFlat(k) | Transpose(k, perm=inner), a), perm=outer)
          y = Attention(q, turned, v, optional(mask), scale=scale, **attrs)
        where: scale is not None and (inner or outer == [0, 1, 3, 2])
        replace: |
          order = [inner[axis] for axis in outer] if inner else range(4)
          y = Attention(q, Permuted(k, order), v, mask, scale=scale * factor_of(a), **attrs)

      - id: groups
        match: y = Attention(q, RepeatedHeads(k), RepeatedHeads(v), optional(mask), **attrs)
        where: shape(k)[1] == shape(v)[1]
        replace: y = Attention(q, k, v, mask, **attrs)

      - id: cache
        match: |
          keys = normal(Concat(Concat(past_k, **_) | past_k, k, axis=2))
          values = normal(Concat(Concat(past_v, **_) | past_v, v, axis=2))
          y = Attention(q, keys, values, optional(mask), is_causal=0, **attrs)
        where: rank(q) == 4 and past_k in inputs and past_v in inputs
        shared: allow
        replace: y, keys, values = Attention(q, k, v, mask, past_k, past_v, **attrs)
