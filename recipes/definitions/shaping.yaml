version: 1
description: |
  Definitions for rules that rearrange tensors or bound their values, under `import: [shaping]`.
  Those that build nodes build none that would change nothing.

define: |
  def is_float(x):
      """Whether x is of a type that runtimes have every layer for."""
      return dtype(x) in ["float32", "float16"]

  def around(x, first, last):
      """The shape of x as three dims: all before the axis `first`, those from there to `last`, and all after."""
      dims = shape(x)
      return [prod(dims[:first]), prod(dims[first:last + 1]), prod(dims[last + 1:])]

  def aligned(x, n):
      """The shape of x, as it broadcasts among tensors of rank n."""
      return [1] * (n - rank(x)) + shape(x)

  def stretched(xs):
      """The axes along which some of these operands are broadcast, counted both from the front and from the back."""
      n = max([rank(x) for x in xs])
      axes = [i for i in range(n) if not all([same(aligned(x, n)[i], aligned(xs[0], n)[i]) for x in xs])]
      return axes + [i - n for i in axes]

  def computed(xs):
      """Those of the tensors that are no constants."""
      return [x for x in xs if not is_const(x)]

  def are_aligned(xs):
      """Whether an op lines up these operands from the back. Before opset 7, it may line them up at any axis."""
      return opset() >= 7 or all([same(shape(x), shape(xs[0])) for x in xs])

  def runs(dims, kinds):
      """The axes, without those of size 1, in groups of neighbours that are of one kind."""
      groups = []
      for axis in [i for i, dim in enumerate(dims) if not same(dim, 1)]:
          if groups and kinds[groups[-1][0]] == kinds[axis]:
              groups = groups[:-1] + [groups[-1] + [axis]]
          else:
              groups += [[axis]]
      return groups

  def merged(dims, groups):
      """One dim for each group of axes."""
      return [prod([dims[axis] for axis in group]) for group in groups]

  def sliced_axes(starts, ends, steps):
      """The axes that a Slice cuts, from its normal form."""
      return [axis for axis in range(len(starts)) if [starts[axis], ends[axis], steps[axis]] != [0, inf, 1]]

  def Shaped(x, dims):
      """x with these dims, of which one may be dynamic."""
      if same(shape(x), dims):
          return x
      target = dims if is_static(dims) else [dim if is_static(dim) else -1 for dim in dims]
      assert 0 not in target and sum([dim == -1 for dim in target]) <= 1, "a constant cannot say this shape"
      return Reshape(x, array(target, "int64"))

  def Converted(x, to):
      """x as this type."""
      return x if dtype(x) == to else Cast(x, to=to)

  def Permuted(x, perm):
      """x with its axes in this order."""
      return x if perm == sorted(perm) else Transpose(x, perm=perm)

  def Exchanged(x, first, second):
      """x with two axes exchanged."""
      return Permuted(x, [first if i == second else second if i == first else i for i in range(rank(x))])

  def Part(x, axis, start, end):
      """The positions from `start` up to `end` along one axis."""
      if start == 0 and same(end, shape(x)[axis]):
          return x
      return Slice(x, starts=[start], ends=[end], axes=[axis])

  def Rows(x, axes):
      """A matrix with one row for each value that is left when these axes are reduced."""
      others = [axis for axis in range(rank(x)) if axis not in axes]
      return Shaped(Permuted(x, others + axes), merged(shape(x), [others, axes]))

  def Columns(x, before, n, after):
      """x as images of height n, for a pool. A dynamic count of them is the batch, since no other dim may be 0."""
      assert after > 0
      return Shaped(x, [1, before, n, after] if is_static(before) else [before, 1, n, after])

  def Concatenated(parts, axis):
      """The parts, one after the other."""
      return Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]

  def Plus(x, b):
      """x + b, where b may be absent."""
      return Add(x, b) if b else x

  def Affine(x, factor, offset):
      """x * factor + offset, for two numbers."""
      scaled = x if factor == 1 else Mul(x, factor)
      return scaled if offset == 0 else Add(scaled, offset)

  def Cropped(x, pads):
      """Images without what the negative ones among a Conv's pads take off."""
      n = len(pads) // 2
      for i in range(n):
          if min(pads[i], pads[n + i]) < 0:
              x = Slice(x, starts=[max(-pads[i], 0)], ends=[pads[n + i] if pads[n + i] < 0 else inf], axes=[2 + i])
      return x

  def without_crops(pads):
      """The pads that are left after `Cropped`."""
      return [max(pad, 0) for pad in pads]

  def largest(x):
      """The largest finite number of x's type, if that is a float."""
      types = {"float16": 65504.0, "bfloat16": 3.3895313892515355e38, "float64": 1.7976931348623157e308}
      return types[dtype(x)] if dtype(x) in types else 3.4028234663852886e38

  def is_too_long(x, axes):
      """Whether a sum of ones along these axes may overflow x's type."""
      n = prod([shape(x)[axis] for axis in axes])
      return dtype(x) == "float16" and not (is_static(n) and n <= largest(x))

  def no_bound(x, sign):
      """The bound of a Clip that leaves x alone on one side. An absent one stands for the largest finite number."""
      return None if is_finite(x) else sign * inf
