version: 1
description: |
  Fuse an attention that is spelled out in MatMul and Softmax into Attention, with its mask, grouped heads and cache.
  If there is one, the model is raised to opset 23. One whose Softmax is an output too, or is quantized, stays.
  A row that is masked throughout with -inf gives zeros, also where the original gave NaN.
  Apply it before `float16`, whose Casts around the mask would stand in the way.
import: [shaping, spellings]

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
      assert is_factor(cap, x) and is_factor(again, x) and factor_of(cap) == factor_of(again)
      return Mul(Tanh(Div(x, cap)), again) | x

  def Filled(x, keep, drop, fill):
      """masked_fill, with a value that is far below any score."""
      assert is_const(fill) and size(fill) == 1 and all(fill <= -1e9) and dtype(keep or drop) == "bool"
      return Where(keep, x, fill) | Where(through(Expand(drop, Shape(x)), Cast), fill, x) | Where(drop, fill, x)

  def Filling(keep, drop, fill):
      """The same as a mask to add. Next to -1e30, no score counts."""
      if fill is None:
          return None
      low = array(min(float(flatten(fill)[0]), -1e30), dtype(fill))
      return Where(keep, 0, low) if keep else Where(drop, low, 0)

  def Biased(x, bias):
      return Add(x, bias) | x

  def Shares(scores):
      """A Softmax, perhaps in a wider type, and perhaps with SDPA's zeros for a row that is masked throughout."""
      p = normal(Softmax(through(scores, Cast), axis=rank(scores) - 1))
      return through(Where(IsNaN(p), 0, p) | p, Cast | Identity)

  def TransposedFlat(k):
      """The last two of four axes exchanged by way of three, as torch's default exporter does it."""
      flat = Reshape(k, _, **_)
      y = Reshape(Transpose(flat, perm=[0, 2, 1]), _, **_)
      assert same(shape(flat)[1:], reversed(shape(y)[2:]))
      return y

  def RepeatedHeads(x):
      """Each head several times in a row, as repeat_kv does it. x may have the axis for the copies already."""
      copies = (Expand | Tile)(normal(Unsqueeze(x, axes=[2])) | x, _)
      y = Reshape(copies, _, **_)
      assert rank(copies) == 5 and (rank(x) == 5 and shape(x)[2] == 1 or producer(copies).inputs[0] is not x)
      assert same(shape(copies)[:2] + shape(copies)[3:], shape(x)[:2] + shape(x)[-2:])
      assert same(shape(y), [shape(x)[0], shape(x)[1] * shape(copies)[2]] + shape(x)[-2:])
      return y

  def Appended(past, x):
      """A cache that the model takes, and then the new tokens."""
      assert past in inputs and rank(past) == 4
      return normal(Concat(Concat(past, **_) | past, x, axis=2))

  def is_attended(x):
      return "Attention" in [node.op_type for node in consumers(x)]

  def is_bare(attrs):
      """Whether an Attention has no cache, lengths or window, whose meaning would shift with its keys."""
      return not any([key in ["past_key", "nonpad_kv_seqlen"] or like(key, "*_window_size") for key in attrs])

  def Lifted(mask):
      """onnxruntime takes the lowest float for -inf, and would give zeros for a row of padding. This keeps the row."""
      if matches(mask, Where(_, 0, -inf)):
          return producer(mask).inputs[0]
      if is_const(mask) and all(mask > -65504):
          return mask
      if dtype(mask) == "float16":              # a Softmax ignores what a whole row has in common
          return Sub(mask, Max(ReduceMax(mask, axes=[-1]), -65504))
      lowest, above = -3.4028234663852886e38, -3.4028232635611926e38
      if matches(mask, Where(_, 0, lowest)):
          return Where(producer(mask).inputs[0], array(0.0), above)
      return Where(Equal(mask, lowest), above, mask)

  def Fitted(mask, q, v):
      """onnxruntime broadcasts a mask over the batch and the heads, but not over the queries or the keys."""
      queries, keys = shape(q)[-2], shape(v)[-2]
      if not same(shape(mask)[-1:], [keys]):
          mask = Expand(mask, Gather(Shape(v), [-2]))
      if rank(mask) < 2 or not same(shape(mask)[-2], queries):
          rows = Gather(Shape(mask), [-1]) if same(queries, keys) else Gather(Shape(q), [-2])
          mask = Expand(mask, Concat(rows, [1], axis=0))
      return Unsqueeze(mask, axes=[1]) if rank(mask) == rank(q) == 3 else mask

steps:
  - rewrite:
      # First the bare op. The rules below take in what comes before its keys and values.
      - id: attention
        match: |
          product = MatMul(Times(q, a), keys)
          scores = through(Capped(Div(product, divisor) | Times(product, b), cap), Cast)
          y = MatMul(Shares(Biased(Filled(scores, keep, drop, fill) | Biased(scores, bias), mask)), through(v, Cast))
        where:
          - is_float(q) and dtype(q) == dtype(v) and rank(q) in [3, 4] and is_factor(divisor, q)
          - same(shape(keys)[:-2], shape(v)[:-2])
          - same(shape(v)[:-2], shape(q)[:-2]) or rank(q) == 4 and same(shape(v)[:-2], [shape(q)[0], 1])
          - same(shape(y)[:-1], shape(q)[:-1])
          - fill is None or mask is None or all(fill <= -1e30)
          - all([dtype(term) == dtype(q) for term in [fill, bias, mask] if term])
        let: |
          scale = factor_of(a) * factor_of(b) / factor_of(divisor)
          heads = 1 if rank(q) == 3 else None
          wanted = dtype(y)
        opset: {min: 23}
        deduplicate: true
        replace: |
          terms = [term for term in [Filling(keep, drop, fill), bias, mask] if term]
          total = Fitted(Lifted(Sum(*terms) if len(terms) > 1 else terms[0]), q, v) if terms else None
          fused = Attention(q, Exchanged(keys, rank(q) - 2, rank(q) - 1), v, total, scale=scale,
                            softcap=cap and factor_of(cap), q_num_heads=heads, kv_num_heads=heads)
          y = fused if dtype(q) == wanted else Cast(fused, to=wanted)

  - when: nodes("Attention")
    rewrite:
      # With dynamo=False, SDPA's default scale is computed in each run from the size of a head.
      - id: head-size
        match: |
          n = (Slice | Gather)(Shape(x), *_, **_)
          y = Sqrt(Cast(n, **_))
        let: root = array(sqrt(array(values(n), "float32")), dtype(y))
        where: not is_const(y) and is_static(values(n))
        shared: allow
        replace: y = root

      - id: keys
        match: |
          turned = Transpose(Times(TransposedFlat(k) | Transpose(Times(k, a), perm=inner), b), perm=outer)
          y = Attention(Times(q, c), turned, v, optional(mask), scale=scale, **attrs)
        where: scale is not None and (inner or outer == [0, 1, 3, 2]) and is_bare(attrs)
        let: |
          dims = shape(turned)
          factor = factor_of(a) * factor_of(b) * factor_of(c)
        replace: |
          keys = Permuted(k, [inner[axis] for axis in outer]) if inner else Shaped(k, dims)
          y = Attention(q, keys, v, mask, scale=scale * factor, **attrs)

      # Exporters read sizes off the keys and values. That would keep alive what the next two rules take in.
      - id: size-of-groups
        match: |
          repeated = RepeatedHeads(x)
          y = Shape(repeated)
        where: rank(x) == 4 and is_attended(repeated)
        shared: allow
        replace: y = Mul(Shape(x), [1, shape(repeated)[1] // shape(x)[1], 1, 1])

      - id: groups
        match: y = Attention(q, RepeatedHeads(k), RepeatedHeads(v), optional(mask), **attrs)
        where: shape(k)[1] == shape(v)[1] and is_bare(attrs)
        replace: |
          keys, values = [x if rank(x) == 4 else Squeeze(x, axes=[2]) for x in [k, v]]
          y = Attention(q, keys, values, mask, kv_num_heads=None, **attrs)

      - id: size-of-cache
        match: |
          present = Appended(past, x)
          y = Shape(present)
        where: is_attended(present)
        shared: allow
        replace: y = Add(Shape(x), Mul(Shape(past), [0, 0, 1, 0]))

      - id: cache
        match: |
          keys = Appended(past_k, k)
          values = Appended(past_v, v)
          y = Attention(q, keys, values, optional(mask), is_causal=0, **attrs)
        where: is_bare(attrs)
        shared: allow
        replace: y, keys, values = Attention(q, k, v, mask, past_k, past_v, **attrs)

tests:
  - name: grouped heads and a cache, with a mask that is cut to the length of the keys
    model: |
      g (float[N,4,T,8] q, float[N,2,T,8] k, float[N,2,T,8] v, float[N,2,P,8] past_k, float[N,2,P,8] past_v,
         float[N,1,T,1] rows) => (float[N,4,T,8] y, float[N,2,?,8] present_k, float[N,2,?,8] present_v)
      <int64[1] two = {2}, int64[5] twice = {1, 1, 2, 1, 1}, int64[4] heads = {0, 4, -1, 8}, float scale = {0.25}> {
        present_k = Concat <axis = 2> (past_k, k)
        k5 = Unsqueeze (present_k, two)  kk = Expand (k5, twice)  keys = Reshape (kk, heads)
        present_v = Concat <axis = 2> (past_v, v)
        v5 = Unsqueeze (present_v, two)  vv = Expand (v5, twice)  values = Reshape (vv, heads)
        sizes = Shape (keys)  length = Gather (sizes, two)  mask = Expand (rows, length)
        turned = Transpose <perm = [0, 1, 3, 2]> (keys)
        product = MatMul (q, turned)  scores = Mul (product, scale)  masked = Add (scores, mask)
        p = Softmax <axis = -1> (masked)
        y = MatMul (p, values)
      }
    expect: {matches: {attention: 1, groups: 1, cache: 1}, ops: {Softmax: 0, Transpose: 0}, where: [opset() == 23]}
  - name: SDPA across two sequences, with its guard against NaN
    model: |
      g (float[N,2,T,4] q, float[N,3,2,4] k, float[N,2,3,4] v) => (float[N,2,T,4] y)
      <float root = {0.7}, float zero = {0}, float never = {-inf}, bool[1,1,1,3] keep = {1, 0, 1}> {
        keys = Transpose <perm = [0, 2, 3, 1]> (k)
        a = Mul (q, root)  b = Mul (keys, root)  scores = MatMul (a, b)
        mask = Where (keep, zero, never)  masked = Add (scores, mask)
        p = Softmax <axis = -1> (masked)
        undefined = IsNaN (p)  shares = Where (undefined, zero, p)
        y = MatMul (shares, v)
      }
    expect: {ops: {Attention: 1, Mul: 0, IsNaN: 0}}
  - name: masked_fill in three dims, where a row of padding is the mean of the values
    model: |
      g (float[1,2,1] q, float[1,1,2] keys, float[1,2,1] v, bool[1,2,2] keep) => (float[1,2,1] y)
      <float root = {2}, float lowest = {-3.4028234663852886e38}> {
        product = MatMul (q, keys)  scores = Div (product, root)
        masked = Where (keep, scores, lowest)
        p = Softmax <axis = -1> (masked)
        y = MatMul (p, v)
      }
    inputs: {q: [[[1], [2]]], keys: [[[1, 2]]], v: [[[2], [4]]], keep: [[[false, false], [true, false]]]}
    expect: {ops: {Attention: 1}, outputs: {y: [[[3], [2]]]}}
  - name: a Softmax over the queries stays, as does one that is an output, and so does the opset
    model: |
      g (float[1,2,4,4] q, float[1,2,4,4] k) => (float[1,2,4,4] y, float[1,2,4,4] z, float[1,2,4,4] p) {
        scores = MatMul (q, k)  columns = Softmax <axis = 2> (scores)  y = MatMul (columns, k)
        others = MatMul (k, q)  p = Softmax <axis = 3> (others)  z = MatMul (p, k)
      }
    expect: {unchanged: true}
  - name: a mask that is one number
    model: |
      g (float[1,2,4,4] q, float mask) => (float[1,2,4,4] y) {
        scores = MatMul (q, q)  masked = Add (scores, mask)  p = Softmax (masked)  y = MatMul (p, q)
      }
    expect: {ops: {Attention: 1}}
  - name: an Attention that has the lengths of its keys takes in no cache
    opset: 24
    model: |
      g (float[1,2,3,4] x, float[1,2,5,4] past_k, float[1,2,5,4] past_v) => (float[1,2,3,4] y) <int64[1] n = {6}> {
        k = Concat <axis = 2> (past_k, x)  v = Concat <axis = 2> (past_v, x)  y = Attention (x, k, v, , , , n)
      }
    expect: {unchanged: true}
