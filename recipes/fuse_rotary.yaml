version: 1
description: |
  Fuse a rotary position embedding that is spelled out in slices and products into RotaryEmbedding.
  If there is one, the model is raised to opset 23. It stays where the tables of cosines and sines cannot be shown to
  hold each value twice, as when they are inputs. Apply it before `float16`.
import: [shaping]

define: |
  def Features(x, start, end, step=1):
      """x[..., start:end:step]."""
      y = normal(Slice(x, starts=starts, ends=ends, steps=steps))
      assert sliced_axes(starts, ends, steps) == [rank(x) - 1]
      assert [starts[-1], min(ends[-1], shape(x)[-1]), steps[-1]] == [start, end, step]
      return y

  def Abreast(a, b):
      """a and then b, along the last axis."""
      return normal(Concat(a, b, axis=rank(a) - 1))

  # The op takes one cosine and one sine for each pair, so a table has to be shown to hold each value twice.

  def RowsOf(table):
      """Whole rows of a table: all of them, or those at some positions."""
      rows = through(table, Cast | Slice | Squeeze)
      y = through(Gather(rows, _, axis=0) | rows, Cast | Unsqueeze)
      assert rank(rows) >= 2 and shape(y)[-1] == shape(rows)[-1] == shape(table)[-1]
      return y

  def Wave(x):
      """x, or its cosine or sine, perhaps times a number. What is equal in x stays equal."""
      wave = (Cos | Sin)(x) | x
      assert k is None or size(k) == 1
      return Mul(wave, k) | wave

  def ComputedHalves():
      """The same values twice."""
      return Abreast(half, half)

  def ComputedPairs():
      """A table after repeat_interleave(2)."""
      doubled = (Expand | Tile)(column, _)
      assert shape(column)[-1] == 1 and shape(doubled)[-1] == 2
      return Reshape(doubled, _, **_)

  def StoredTwice(distance):
      """A constant table in which each value comes again at this distance."""
      y = RowsOf(table)
      assert is_const(table) and shape(table)[-1] % (2 * distance) == 0
      twins = reshape(table, [-1, 2, distance])
      assert all(twins[:, 0] == twins[:, 1])
      return y

  def Cache(table, x, heads, interleaved):
      """Each value of a table once, as [batch, tokens, pairs]. The op broadcasts neither the batch nor the tokens."""
      n = shape(x)[3]
      once = Slice(table, starts=[0], ends=[n if interleaved else n // 2], axes=[-1], steps=[1 + interleaved])
      cache = Squeeze(once if rank(table) == 4 else Unsqueeze(once, axes=range(4 - rank(table))), axes=[heads])
      if not same(shape(cache)[1], shape(x)[3 - heads]):
          cache = Expand(cache, Concat(Gather(Shape(x), [3 - heads]), [1], axis=0))
      if not same(shape(cache)[0], shape(x)[0]):
          batched = [each for each in inputs if same(shape(each)[:1], shape(x)[:1])] + [x]      # one for all layers
          cache = Expand(cache, Concat(Shape(batched[0], end=1), [1, 1], axis=0))
      return cache

  def Rotary(x, cos, sin, interleaved):
      """The op, for [batch, heads, tokens, features] or [batch, tokens, heads, features]."""
      axes = [axis for axis in [1, 2] if same(aligned(cos, 4)[axis], 1) and same(aligned(sin, 4)[axis], 1)]
      assert axes, "each head has angles of its own"
      caches = [Cache(table, x, axes[0], interleaved) for table in [cos, sin]]
      return Exchanged(RotaryEmbedding(Exchanged(x, 1, axes[0]), *caches, interleaved=interleaved), 1, axes[0])

steps:
  - rewrite:
      # rotate_half, as in Llama: feature i turns with feature i + n / 2.
      - id: halves
        match: |
          c = RowsOf(Wave(ComputedHalves())) | StoredTwice(shape(x)[-1] // 2)
          s = RowsOf(Wave(ComputedHalves())) | StoredTwice(shape(x)[-1] // 2)
          turned = Abreast(Neg(Features(x, shape(x)[-1] // 2, shape(x)[-1])), Features(x, 0, shape(x)[-1] // 2))
          y = Add(Mul(x, c), Mul(turned, s))
        where: &heads
          - rank(x) == 4 and is_float(x) and shape(x)[3] % 2 == 0
          - same(shape(y), shape(x)) and same(shape(turned), shape(x))
          - shape(c)[-1] == shape(s)[-1] == shape(x)[3]
        shared: allow                   # all layers read the same tables
        opset: {min: 23}
        deduplicate: true
        replace: y = Rotary(x, c, s, 0)

      # rotate_every_two, as in GPT-J: neighbours turn together.
      - id: pairs
        match: |
          c = RowsOf(Wave(ComputedPairs())) | StoredTwice(1)
          s = RowsOf(Wave(ComputedPairs())) | StoredTwice(1)
          even = normal(Unsqueeze(Features(x, 0, shape(x)[-1], 2), axes=[4]))
          odd = normal(Unsqueeze(Neg(Features(x, 1, shape(x)[-1], 2)), axes=[4]))
          turned = Reshape(Abreast(odd, even), _, **_)
          y = Add(Mul(x, c), Mul(turned, s))
        where: *heads
        shared: allow
        opset: {min: 23}
        deduplicate: true
        replace: y = Rotary(x, c, s, 1)

      # GPT-NeoX, Phi and GPT-J turn only the first features.
      - id: partial
        match: |
          first = Slice(x, **_)
          rotated = RotaryEmbedding(first, c, s, interleaved=interleaved) | Transpose(
              RotaryEmbedding(Transpose(first, perm=[0, 2, 1, 3]), c, s, interleaved=interleaved), perm=[0, 2, 1, 3])
          y = Abreast(rotated, Features(x, shape(first)[-1], shape(x)[-1]))
        let: heads = 2 if producer(rotated).op_type == "Transpose" else 1
        where: rank(x) == 4 and matches(first, Features(x, 0, shape(first)[-1]))
        replace: |
          whole = RotaryEmbedding(Exchanged(x, 1, heads), c, s, interleaved=interleaved,
                                  rotary_embedding_dim=shape(first)[-1])
          y = Exchanged(whole, 1, heads)

tests:
  - name: rotate_half on the first features, with one computed table for the whole batch
    model: |
      g (float[N,2,T,6] x, float[1,T,2] angles) => (float[N,2,T,6] y)
      <int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i4 = {4}, int64[1] i6 = {6},
       int64[1] last = {-1}> {
        twice = Concat <axis = -1> (angles, angles)
        cos = Cos (twice)  c = Unsqueeze (cos, i1)
        sin = Sin (twice)  s = Unsqueeze (sin, i1)
        first = Slice (x, i0, i4, last)  rest = Slice (x, i4, i6, last)
        a = Slice (first, i0, i2, last)  b = Slice (first, i2, i4, last)
        minus = Neg (b)  turned = Concat <axis = -1> (minus, a)
        u = Mul (first, c)  v = Mul (turned, s)  rotated = Add (u, v)
        y = Concat <axis = -1> (rotated, rest)
      }
    expect: {matches: {halves: 1, partial: 1}, ops: {RotaryEmbedding: 1, Neg: 0}, where: [opset() == 23]}
  - name: pairs, with the tokens before the heads, and stored tables
    model: |
      g (float[N,2,3,4] x) => (float[N,2,3,4] y)
      <float[2,1,4] c = {1, 1, 1, 1, 0.6, 0.6, 0.8, 0.8}, float[2,1,4] s = {0, 0, 0, 0, 0.8, 0.8, 0.6, 0.6},
       int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i4 = {4}, int64[1] last = {-1},
       int64[4] flat = {0, 0, 0, 4}> {
        even = Slice (x, i0, i4, last, i2)  odd = Slice (x, i1, i4, last, i2)
        minus = Neg (odd)  a = Unsqueeze (minus, last)  b = Unsqueeze (even, last)
        pairs = Concat <axis = -1> (a, b)  turned = Reshape (pairs, flat)
        u = Mul (x, c)  v = Mul (turned, s)  y = Add (u, v)
      }
    expect: {matches: {pairs: 1}, ops: {RotaryEmbedding: 1, Neg: 0}}
  - name: stored tables are looked up by position; one whose halves differ stays
    model: |
      g (float[N,2,T,4] x, int64[N,T] positions) => (float[N,2,T,4] y, float[N,2,T,4] z)
      <float[2,4] cos = {1, 1, 1, 1, 0.6, 0.8, 0.6, 0.8}, float[2,4] sin = {0, 0, 0, 0, 0.8, 0.6, 0.8, 0.6},
       float[1,4] other = {0.6, 0.6, 0.8, 0.8},
       int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i4 = {4}, int64[1] last = {-1}> {
        cs = Gather (cos, positions)  c = Unsqueeze (cs, i1)
        ss = Gather (sin, positions)  s = Unsqueeze (ss, i1)
        a = Slice (x, i0, i2, last)  b = Slice (x, i2, i4, last)
        minus = Neg (b)  turned = Concat <axis = -1> (minus, a)
        u = Mul (x, c)  v = Mul (turned, s)  y = Add (u, v)
        w = Mul (turned, other)  z = Add (u, w)
      }
    expect: {matches: {halves: 1}}
  - name: tables that the caller gives may have any halves, so they stay, and so does the opset
    model: |
      g (float[1,2,T,4] x, float[T,4] c, float[T,4] s) => (float[1,2,T,4] y)
      <int64[1] i0 = {0}, int64[1] i2 = {2}, int64[1] i4 = {4}, int64[1] last = {-1}> {
        a = Slice (x, i0, i2, last)  b = Slice (x, i2, i4, last)
        minus = Neg (b)  turned = Concat <axis = -1> (minus, a)
        u = Mul (x, c)  v = Mul (turned, s)  y = Add (u, v)
      }
    expect: {unchanged: true}
