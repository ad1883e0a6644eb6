version: 1
description: |
  Fuse a decoder's attention and its cache into onnxruntime's GroupQueryAttention.
  The model's own mask goes into the op, so padding on either side stays right. The inputs and outputs stay.
  onnxruntime takes a batch only with an empty cache or with one new token, and raises an error otherwise. So the check assumes one sample.
import: [shaping]

define: |
  def ByToken(x):
      """[N, tokens, heads * size], from [N, heads, tokens, size]."""
      return Reshape(Transpose(x, perm=[0, 2, 1, 3]), [0, 0, shape(x)[1] * shape(x)[3]])

  def Additive(mask, type):
      """It is finite, since a row of padding would otherwise give NaN, which the next layer hands on to real tokens."""
      wide, low = Unsqueeze(mask, axes=range(4 - rank(mask))) if rank(mask) < 4 else mask, -1e30 if type == "float32" else -3e4
      return Where(wide, array(0, type), low) if dtype(mask) == "bool" else Max(wide, low)

steps:
  - use: fuse_attention
  - assume: {most_samples: 1}
  - rewrite:
      id: group-query-attention
      deduplicate: true
      match: y, keys, values = Attention(q, k, v, mask, past_k, past_v, scale=scale, softcap=cap, q_num_heads=_, kv_num_heads=_)
      let: |
        q: [_, heads, _, width]
        v: [_, groups, _, width]
      where: is_static(heads, groups, width) and width % 8 == 0 and dtype(q) in ["float32", "float16"]
      replace: |
        bias = Additive(mask, dtype(q))
        total = Cast(Gather(Shape(bias), 3), to="int32")
        lasts = Expand(Sub(total, 1), Shape(past_k, end=1))
        mixed, keys, values = com.microsoft.GroupQueryAttention(
            ByToken(q), ByToken(k), ByToken(v), past_k, past_v, lasts, total, attention_bias=bias,
            num_heads=heads, kv_num_heads=groups, scale=scale, softcap=cap or None)
        y = Transpose(Reshape(mixed, [0, 0, heads, width]), perm=[0, 2, 1, 3])
  - require:
      where: nodes("com.microsoft.GroupQueryAttention")
      message: the model has no attention with a cache that GroupQueryAttention can take
  - use: simplify

tests:
  - name: grouped heads, with a causal mask
    opset: 23
    model: |
      g (float[N,4,T,8] q, float[N,2,T,8] k, float[N,2,T,8] v, float[N,2,P,8] past_k, float[N,2,P,8] past_v, float[N,1,1,1] shift)
        => (float[N,4,T,8] y, float[N,2,?,8] keys, float[N,2,?,8] values)
        <int64 one = {1}, int64 two = {2}, int64 zero = {0}, int64[1] last = {1}, float never = {-inf}> {
        new = Shape (k)  old = Shape (past_k)  t = Gather (new, two)  p = Gather (old, two)  total = Add (p, t)
        places = Range (p, total, one)  rows = Unsqueeze (places, last)  columns = Range (zero, total, one)
        seen = LessOrEqual (columns, rows)  small = Tanh (shift)  mask = Where (seen, small, never)
        y, keys, values = Attention (q, k, v, mask, past_k, past_v)
      }
    expect: {ops: {com.microsoft.GroupQueryAttention: 1, Attention: 0}}
  - name: an attention without a cache
    opset: 23
    model: g (float[N,2,T,8] x) => (float[N,2,T,8] y) { y = Attention (x, x, x) }
    expect: {refused: no attention with a cache}
