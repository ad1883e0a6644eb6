version: 1
description: Remove nodes that hand their input on unchanged.

define: |
  def is_zero_state(x):
      if x is None or is_const(x):
          return x is None or not any(x)
      return matches(x, through(ConstantOfShape(_, value=0) | Expand(0, _), Slice | Cast))

# An Identity stays where an output needs it to keep its name.
steps:
  - rewrite:
      - id: identity
        match: y = (Identity | Concat | Sum | Mean | Min | Max)(x, **_)     # of one input
        replace: y = x

      - id: dropout
        match: y = Dropout(x, training_mode=False, **_)
        where: opset() >= 7                     # before that, it trains by default
        replace: y = x

      - id: cast
        match: y = Cast(x, **_)
        where: dtype(x) == dtype(y)
        replace: y = x

      - id: same-shape
        match: y = (Reshape | Flatten | Squeeze | Expand | Tile)(x, **_)
        where: same(shape(x), shape(y))
        replace: y = x

      - id: slice
        match: y = Slice(x, steps=steps, **_)
        where: same(shape(x), shape(y)) and all(array(steps) > 0)           # a negative step flips
        replace: y = x

      - id: split
        match: y = Split(x, **_)                # into one part
        replace: y = x

      - id: transpose
        match: y = Transpose(x, perm=perm)
        where: perm == sorted(perm)
        replace: y = x

      - id: pad
        match: y = Pad(x, pads=pads, **_)
        where: all(array(pads) == 0)            # the shape would not tell: [1, -1] shifts
        replace: y = x

      - id: pool
        match: y = (MaxPool | AveragePool)(x, kernel_shape=kernel, strides=strides, pads=pads, **_)
        where: all(array(kernel + strides) == 1) and not any(pads)
        replace: y = x

      # These match only if the constant does not broadcast x to a larger shape.
      - id: zero
        match: y = (Add | Sub)(x, 0)
        replace: y = x

      - id: one
        match: y = (Mul | Div | Pow | And)(x, 1)
        replace: y = x

      - id: zero-state                  # a recurrent layer starts from zeros by itself
        match: |
          *ys, = (Op := Recurrent)(x, w, r, optional(b), optional(lengths), h, optional(c), *peepholes, **attrs)
        where: is_zero_state(h) and is_zero_state(c) and not peepholes
        replace: |
          *ys, = Op(x, w, r, b, lengths, **attrs)

      - id: empty-parts
        match: y = Concat(*xs, axis=axis)
        let: parts = [x for x in xs if not same(shape(x)[axis], 0)]
        where: 0 < len(parts) < len(xs)
        replace: y = Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]

      # SDPA gives zeros for a row that is masked throughout.
      - id: guard-that-cannot-fire
        match: |
          p = normal(Softmax(Add(scores, mask) | scores, axis=axis))
          y = Where(IsNaN(p), _, p)
        where:
          - axis == rank(p) - 1 and is_finite(scores) and same(shape(y), shape(p))
          - mask is None or is_finite(mask) or (is_const(mask) and rank(mask) > 0 and all(isfinite(max(mask, axis=-1))))
        replace: y = p

tests:
  - name: a guard against NaN stays only where a whole row is masked
    model: |
      g (float[2,2] x, float[2,2] w) => (float[2,2] y, float[2,2] z)
        <float zero = {0}, float[2,2] causal = {0, -inf, 0, 0}, float[2,1] rows = {0, -inf}> {
        scores = MatMul (x, w)
        a = Add (scores, causal)  p = Softmax (a)  b = IsNaN (p)  c = Where (b, zero, p)  y = Neg (c)
        d = Add (scores, rows)  q = Softmax (d)  e = IsNaN (q)  z = Where (e, zero, q)
      }
    expect: {ops: {IsNaN: 1}}
  - name: ops with attributes, under a dynamic dim
    opset: [7, 13, 21]
    model: |
      g (float[N,2,4] x) => (float[N,2,4] y) <float zero = {0}, float[4] ones = {1, 1, 1, 1}, int64[3] s = {0, 2, 4}> {
        a = Identity (x)
        b = Dropout (a)
        c = Cast <to = 1> (b)
        d = Transpose <perm = [0, 1, 2]> (c)
        e = MaxPool <kernel_shape = [1]> (d)
        f = Concat <axis = 1> (e)
        h = Split (f)
        i = Add (zero, h)
        j = Mul (i, ones)
        k = Reshape (j, s)
        y = Relu (k)
      }
    expect: {matches: 10, ops: {Relu: 1}}
  - name: Slice and Pad with attributes
    opset: [7, 9]
    model: |
      g (float[2,4] x) => (float[2,4] y) {
        a = Slice <starts = [0], ends = [9]> (x)
        b = Pad <pads = [0, 0, 0, 0]> (a)
        y = Relu (b)
      }
    expect: {matches: 2}
  - name: Slice, Pad, Expand and Tile with inputs, and an empty part
    opset: [11, 18]
    model: |
      g (float[N,4] x, float[0,4] none) => (float[N,4] y)
        <int64[1] start = {0}, int64[1] end = {9223372036854775807}, int64[4] p = {0, 0, 0, 0}, int64[2] s = {1, 1}> {
        a = Slice (x, start, end)
        b = Pad (a, p)
        c = Expand (b, s)
        d = Tile (c, s)
        e = Concat <axis = 0> (none, d)
        y = Relu (e)
      }
    expect: {matches: 5}
  - name: a first state of zeros goes, and any other stays
    model: |
      g (float[T,N,3] x, float[1,8,3] w, float[1,8,2] r, float[1,N,2] c) => (float[T,1,N,2] y, float[T,1,N,2] z) {
        s = Shape (c)
        zeros = ConstantOfShape (s)
        y = LSTM <hidden_size = 2> (x, w, r, , , zeros, zeros)
        z = LSTM <hidden_size = 2> (x, w, r, , , zeros, c)
      }
    weights: [w, r]
    expect: {matches: 1}
  - name: a flip, a shift, 0 - x and a broadcast only look like no-ops
    model: |
      g (float[4] x) => (float[4] flip, float[4] shift, float[4] minus, float[1,4] wider)
        <int64[1] back = {-1}, int64[1] end = {-9}, int64[2] p = {1, -1}, float zero = {0}, float[1,1] one = {1}> {
        flip = Slice (x, back, end, "", back)
        shift = Pad (x, p)
        minus = Sub (zero, x)
        wider = Mul (x, one)
      }
    expect: {unchanged: true}
  - name: a Dropout that may train, or whose mask is used, stays
    model: |
      g (float[4] x, bool training) => (float[4] y, float[4] z, bool[4] mask) {
        y = Dropout (x, "", training)
        z, mask = Dropout (x)
      }
    expect: {unchanged: true}
  - name: a shape that the caller gives may be another than the declared one
    model: |
      g (float[2,6] x, int64[2] s) => (float[2,6] y) { y = Reshape (x, s) }
    expect: {unchanged: true}
