version: 1
description: TopK, OneHot and the Gather and Scatter family, with indices that the model computes, by Gather and comparisons.
import: [shaping]

define: |
  def counted(x, axis):
      """0, 1, 2 and so on along one axis of x, in a shape that broadcasts."""
      return reshape(arange(0, shape(x)[axis]), [-1] + [1] * (rank(x) - 1 - axis))

  def Wide(indices):
      return Converted(indices, "int64")

  def FromTheFront(indices, dims):
      return Where(Less(indices, 0), Add(indices, dims), indices)

  def ElementNumbers(x, indices, axis):
      """The places in a flat x that the indices of a GatherElements or a ScatterElements name."""
      assert is_static(x, indices)
      steps = [prod(shape(x)[i + 1:]) for i in range(rank(x))]
      others = zeros([1] * rank(x), "int64")
      for i in [i for i in range(rank(x)) if i != axis]:
          others = others + counted(indices, i) * steps[i]
      return Add(Affine(FromTheFront(Wide(indices), shape(x)[axis]), steps[axis], 0), others)

  def BlockNumbers(indices, dims):
      """Likewise for a GatherND or a ScatterND, as [..., 1]."""
      assert is_static(dims)
      steps = array([prod(dims[i + 1:]) for i in range(len(dims))], "int64")
      return ReduceSum(Mul(FromTheFront(indices, array(dims, "int64")), steps), axes=[rank(indices) - 1])

  def Scattered(blocks, numbers, updates, reduction):
      """Rows of `blocks`, with those of `updates` at their `numbers`. Each row is compared with each number."""
      n, m = len(blocks), len(updates)
      assert n * m <= 2**24 and reduction in [None, "none", "add"]
      hits = Cast(Equal(reshape(arange(0, n), [-1, 1]), Shaped(numbers, [m])), to="float32")
      if reduction == "add":
          assert dtype(blocks) == "float32" and is_finite(updates)
          result = Add(blocks, MatMul(hits, updates))
      else:
          last = ReduceMax(Mul(hits, cast(arange(1, m + 1), "float32")), axes=[1], keepdims=0)
          sources = Where(Greater(last, 0), Add(last, n - 1), cast(arange(0, n), "float32"))
          result = Gather(Concat(blocks, updates, axis=0), Cast(sources, to="int64"))
      return result

  def Column(x):
      return Shaped(x, [size(x), 1])

steps:
  - rewrite:
      # The greatest is taken out, k times. Of equal ones, both ops take the first.
      - id: topk-by-argmax
        match: top, places = normal(TopK(x, k=given, axis=axis, largest=greatest, sorted=optional(1)))
        let: k = shape(top)[axis]
        where: 0 < k <= 32 and is_float(x) and is_static(shape(x)[axis])
        replace: |
          rest, free, found, at = x if greatest != 0 else Neg(x), array(1, dtype(x)), [], []
          for _ in range(k):
              best = ReduceMax(rest, axes=[axis])
              # A place that is taken holds -inf. If others may too, those that are still free have to be told apart.
              place = ArgMax(rest if is_finite(x) else Mul(Cast(Equal(rest, best), to=dtype(x)), free), axis=axis)
              is_taken = Equal(place, counted(x, axis))
              rest, free = Where(is_taken, -inf, rest), Where(is_taken, array(0, dtype(x)), free)
              found, at = found + [best], at + [place]
          top = Concatenated(found, axis) if greatest != 0 else Neg(Concatenated(found, axis))
          places = Concatenated(at, axis)

      - id: hardmax-by-argmax
        match: y = normal(Hardmax(x, axis=axis))
        where: opset() >= 13 or axis == rank(x) - 1
        replace: y = Cast(Equal(ArgMax(x, axis=axis), counted(x, axis)), to=dtype(x))

      - id: onehot-by-equal
        match: y = OneHot(indices, _, pair, axis=given)
        let: axis = given % rank(y)
        where: is_const(pair) and opset() >= 11
        replace: |
          wanted = Unsqueeze(FromTheFront(Wide(indices), shape(y)[axis]), axes=[axis])
          y = Where(Equal(wanted, counted(y, axis)), array(pair[1], dtype(y)), array(pair[0], dtype(y)))

      - id: gatherelements-by-gather
        match: y = normal(GatherElements(x, indices, axis=axis))
        replace: y = Gather(Shaped(x, [size(x)]), ElementNumbers(x, indices, axis))

      - id: any-gathernd-by-gather
        match: y = GatherND(x, indices, batch_dims=given)
        let: |
          shared = default(given, 0)
          batch, dims = shape(x)[:shared], shape(x)[shared:shared + shape(indices)[-1]]
        where: is_static(batch) and (shared or not is_const(indices))
        replace: |
          starts = reshape(arange(0, prod(batch)) * prod(dims), batch + [1] * (rank(indices) - shared))
          numbers = Squeeze(Add(BlockNumbers(indices, dims), starts), axes=[rank(indices) - 1])
          y = Gather(Shaped(x, [prod(batch + dims)] + shape(x)[shared + len(dims):]), numbers)

      - id: scatterelements-by-gather
        match: y = normal((Scatter | ScatterElements)(x, indices, updates, axis=axis, reduction=reduction))
        replace: y = Shaped(Scattered(Column(x), ElementNumbers(x, indices, axis), Column(updates), reduction), shape(y))

      - id: any-scatternd-by-gather
        match: y = ScatterND(x, indices, updates, reduction=reduction)
        let: |
          dims = shape(x)[:shape(indices)[-1]]
          width = size(x) // prod(dims)
        where: is_static(x, indices)
        replace: |
          rows = [Shaped(t, [size(t) // width, width]) for t in [x, updates]]
          y = Shaped(Scattered(rows[0], BlockNumbers(indices, dims), rows[1], reduction), shape(y))

      - id: compress-by-gather
        match: y = Compress(x, wanted, axis=axis)
        where: is_const(wanted) and any(values(wanted))
        replace: |
          places = array([i for i, is_wanted in enumerate(values(wanted)) if is_wanted], "int64")
          y = Gather(Reshape(x, [-1]), places) if axis is None else Gather(x, places, axis=axis)

      - id: reversesequence-by-gather
        match: y = ReverseSequence(x, lengths, batch_axis=batch, time_axis=time)
        where: is_static(x)
        replace: |
          steps, ends = counted(x, time), Reshape(lengths, shape(counted(x, batch)))
          sources = Where(Less(steps, ends), Sub(ends, steps + 1), steps)
          y = GatherElements(x, Expand(sources, shape(x)), axis=time)

      # Each round adds what lies twice as far back.
      - id: cumsum-by-shifts
        match: y = CumSum(x, along, exclusive=exclusive, reverse=reverse)
        let: |
          axis = int(flatten(along)[0]) % rank(x)
          n = shape(x)[axis]
        where: is_static(n) and n > 1 and dtype(x) in ["int32", "int64", "float32"]
        replace: |
          def Shifted(t, by):
              pads = [by if i == axis + rank(x) * reverse else 0 for i in range(2 * rank(x))]
              return Pad(Part(t, axis, by, n) if reverse else Part(t, axis, 0, n - by), pads=pads)
          total = Shifted(x, 1) if exclusive else x
          for by in [2**i for i in range(32) if 2**i < n]:
              total = Add(total, Shifted(total, by))
          y = total

tests:
  - rule: topk-by-argmax
    model: |
      g (float[N,9,2] x) => (float[N,3,2] a, int64[N,3,2] b, float[N,3,2] c, int64[N,3,2] d) <int64[1] k = {3}> {
        a, b = TopK <axis = 1> (x, k)  c, d = TopK <axis = -2, largest = 0> (x, k)
      }
    expect: {matches: 2}
  - rule: topk-by-argmax
    name: scores plus a mask, which may leave fewer than k
    model: |
      g (float[2,5] x, float[2,5] mask) => (float[2,3] a, int64[2,3] b) <int64[1] k = {3}> { s = Add (x, mask)  a, b = TopK (s, k) }
    expect: {ops: {Cast: 3}}
  - rule: hardmax-by-argmax
    model: g (float[N,4,3] x) => (float[N,4,3] y) { y = Hardmax <axis = 1> (x) }
  - rule: onehot-by-equal
    model: g (int64[N,3] x) => (float[N,5,3] y) <int64 n = {5}, float[2] pair = {-1, 2}> { y = OneHot <axis = 1> (x, n, pair) }
  - rule: gatherelements-by-gather
    model: g (float[2,4,3] x, int64[2,2,2] i) => (float[2,2,2] y) { y = GatherElements <axis = 1> (x, i) }
  - rule: any-gathernd-by-gather
    model: |
      g (float[3,4,4,2] x, int64[3,5,2] i) => (float[3,5,2] y, float[3,5,4,2] z) { y = GatherND <batch_dims = 1> (x, i)  z = GatherND (x, i) }
    expect: {matches: 2}
  - rule: scatterelements-by-gather
    model: |
      g (float[2,4] x, int64[2,3] i, float[2,3] u) => (float[2,4] y, float[2,4] z) {
        y = ScatterElements <axis = 1> (x, i, u)  z = ScatterElements <axis = 1, reduction = "add"> (x, i, u)
      }
    expect: {matches: 2}
  - rule: any-scatternd-by-gather
    model: g (float[4,4,2] x, int64[1,2] i, float[1,2] u) => (float[4,4,2] y) { y = ScatterND (x, i, u) }
  - rule: compress-by-gather
    model: g (float[N,3] x) => (float[N,2] y) <bool[3] wanted = {1, 0, 1}> { y = Compress <axis = 1> (x, wanted) }
  - rule: reversesequence-by-gather
    model: g (float[4,3,2] x) => (float[4,3,2] y) <int64[3] lengths = {4, 1, 2}> { y = ReverseSequence (x, lengths) }
  - rule: cumsum-by-shifts
    model: |
      g (int64[N,11] x) => (int64[N,11] y, int64[N,11] z) <int64 axis = {1}> {
        y = CumSum (x, axis)  z = CumSum <exclusive = 1, reverse = 1> (x, axis)
      }
    expect: {matches: 2}
