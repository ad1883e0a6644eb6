version: 1
description: Tensors of rank 5 and more by ones of rank 4 at most, as in attention's QKV, a channel shuffle or windows.
import: [shaping, spellings]

# A stretch of high rank ends in a node that lowers the rank, mostly a Reshape. Each rule moves that Reshape up past one
# node, which then works on merged axes. At the start of the stretch it meets the Reshape that raised the rank.
define: |
  def Lowered(p):
      """p behind a Reshape; or p itself, if its own node lowers the rank."""
      return Reshaped(p) | p

  def is_high(xs, y):
      """Whether one of these tensors has more than 4 axes, and more than y."""
      return max([rank(x) for x in xs]) > max(rank(y), 4)

  def ShapedAs(x, y):
      """x in the shape of y."""
      return Shaped(x, shape(y))

  def Along(x, axis):
      """x as [before, n, after], so that a node can work on that axis as its axis 1."""
      return Shaped(x, around(x, axis, axis))

  def with_dim(dims, axis, n):
      """The dims, with n for that of one axis."""
      return dims[:axis] + [n] + dims[axis + 1:]

  def extent(dim, whole):
      """How much of an axis an operand has. None if its dim may be 1 or the whole."""
      return "one" if same(dim, 1) else "all" if same(dim, whole) else None

  def broadcast_runs(dims, shapes):
      """The groups of axes that can be merged: each operand broadcasts along all of a group, or along none of it."""
      kinds = [[extent(each[axis], dim) or f"unknown at {axis}" for each in shapes] for axis, dim in enumerate(dims)]
      return runs(dims, kinds)

  def transpose_runs(dims, perm):
      """The groups of axes that a Transpose keeps together. They move equally far, if axes of size 1 do not count."""
      old = [axis for axis, dim in enumerate(dims) if not same(dim, 1)]
      new = [axis for axis in perm if axis in old]
      return runs(dims, {axis: index(new, axis) - index(old, axis) for axis in old})

  def MovedInSteps(x, dims, perm):
      """A Transpose of x as `dims`, by ones of rank 4: one axis after the other jumps to its place."""
      order = range(len(dims))
      for place, axis in enumerate(perm):
          at = index(order, axis)
          placed, jumped, rest = order[:place], order[place:at], order[at + 1:]
          if jumped:
              x = Transpose(Shaped(x, merged(dims, [placed, jumped, [axis], rest])), perm=[0, 2, 1, 3])
              order = placed + [axis] + jumped + rest
      return x

  def Reordered(x, perm):
      """The values of a Transpose, in any shape. Each group of axes moves as one."""
      groups = transpose_runs(shape(x), perm)
      dims, leaders = merged(shape(x), groups), [group[0] for group in groups]
      group_perm = [index(leaders, axis) for axis in perm if axis in leaders]
      return Permuted(Shaped(x, dims), group_perm) if len(dims) <= 4 else MovedInSteps(x, dims, group_perm)

steps:
  - rewrite:
      - id: rank-reshape
        shared: allow
        match: |
          p = Reshaped(x)
          y = Reshaped(p)
        where: rank(p) > min(rank(y), 4)
        replace: y = ShapedAs(x, y)

      - id: rank-transpose
        shared: allow
        match: y = Reshaped(Transpose(x, perm=perm))
        where: is_high([x], y)
        replace: y = ShapedAs(Reordered(x, perm), y)

      - id: transpose-in-steps          # for a runtime that reshapes to any rank, but moves only four axes
        match: y = Transpose(x, perm=perm)
        where: len(transpose_runs(shape(x), perm)) > 4
        replace: y = ShapedAs(Reordered(x, perm), y)

      # For a compiler that takes no tensor without axes.
      - id: scalar-operands
        shared: allow
        match: y = (Op := Broadcasting)(*xs, **attrs)
        where: rank(y) > 0 and any([rank(x) == 0 for x in computed(xs)])
        replace: y = Op(*[x if is_const(x) or rank(x) > 0 else Shaped(x, [1]) for x in xs], **attrs)

      - id: scalar-result
        shared: allow
        match: |
          scalar = (Op := Unary | Broadcasting)(*xs, **attrs)
          y = Reshaped(scalar)
        where: rank(scalar) == 0 < rank(y) and not is_const(scalar)
        replace: y = Op(*[x if is_const(x) else ShapedAs(x, y) for x in xs], **attrs)

      - id: scalar-reduction
        shared: allow
        match: y = Reshaped((Op := Reduction)(x, axes=_, keepdims=0))
        where: rank(producer(y).inputs[0]) == 0 < rank(x)
        replace: y = ShapedAs(Op(x, axes=range(rank(x)), keepdims=1), y)

      - id: rank-unary
        shared: allow
        match: y = Reshaped((Op := Unary)(x, **attrs))
        where: is_high([x], y)
        replace: y = Op(ShapedAs(x, y), **attrs)

      - id: rank-elementwise
        shared: allow
        match: |
          p = (Op := Broadcasting)(*xs, **attrs)
          y = Reshaped(p)
        where: is_high([p], y) and are_aligned(xs)
        replace: |
          shapes = [aligned(x, rank(p)) for x in xs]
          groups = broadcast_runs(shape(p), shapes)
          if len(groups) <= 4:
              operands = [Shaped(x, merged(dims, groups) or [1]) for x, dims in zip(xs, shapes)]
          else:
              operands = [ShapedAs(x if same(size(x), size(p)) else Expand(x, shape(p)), y) for x in xs]
          y = ShapedAs(Op(*operands, **attrs), y)

      - id: rank-expand
        shared: allow
        match: |
          p = Expand(x, _)
          y = Reshaped(p)
        where: is_high([p], y)
        replace: |
          dims = aligned(x, rank(p))
          for axis, n in enumerate(shape(p)):
              if not same(dims[axis], n):
                  before, after = prod(dims[:axis]), prod(dims[axis + 1:])
                  x = Expand(Shaped(x, [before, dims[axis], after]), [1, n, 1])
                  dims = with_dim(dims, axis, n)
          y = ShapedAs(x, y)

      - id: rank-matmul
        shared: allow
        match: |
          p = MatMul(a, b)
          y = Reshaped(p)
        where: is_high([p], y) and min(rank(a), rank(b)) >= 2
        replace: |
          p: [*batch, _, _]
          *a_batch, rows, a_inner = aligned(a, rank(p))
          *b_batch, b_inner, columns = aligned(b, rank(p))
          groups = broadcast_runs(batch, [a_batch, b_batch])
          right = b if rank(b) == 2 else Shaped(b, [*merged(b_batch, groups), b_inner, columns])
          left = Shaped(a, [*merged(a_batch, groups), rows, a_inner])
          y = ShapedAs(MatMul(left, right), y)

      - id: rank-reduction
        shared: allow
        match: y = Lowered(normal((Op := Reduction)(x, axes=axes, keepdims=_)))
        let: |
          groups = runs(shape(x), [axis in axes for axis in range(rank(x))])
          reduced = [i for i, group in enumerate(groups) if group[0] in axes]
        where: is_high([x], y) and reduced
        replace: y = ShapedAs(Op(Shaped(x, merged(shape(x), groups)), axes=reduced), y)

      - id: rank-softmax
        shared: allow
        match: y = Reshaped(normal((Op := Softmax | LogSoftmax)(x, axis=axis)))
        where: is_high([x], y)
        replace: |
          last = axis if opset() >= 13 else rank(x) - 1     # an older one takes all the axes from `axis` on as one
          before, n, after = around(x, axis, last)
          y = ShapedAs(Op(Shaped(x, [before, n] if same(after, 1) else [before, n, after]), axis=1), y)

      - id: rank-layernorm
        shared: allow
        match: y = Reshaped(normal(LayerNormalization(x, scale, optional(bias), axis=axis, **attrs)))
        where: is_high([x], y) and axis == rank(x) - 1 and rank(scale) == 1 and (not bias or rank(bias) == 1)
        replace: |
          x: [*rows, width]
          y = ShapedAs(LayerNormalization(Shaped(x, [prod(rows), width]), scale, bias, axis=-1, **attrs), y)

      - id: rank-gather
        shared: allow
        match: |
          p = normal(Gather(x, indices, axis=axis))
          y = Lowered(p)
        where: is_high([x, p], y)
        replace: y = ShapedAs(Gather(Along(x, axis), Shaped(indices, [size(indices)]), axis=1), y)

      - id: rank-slice
        shared: allow
        match: |
          p = normal(Slice(x, starts=starts, ends=ends, steps=steps))
          y = Reshaped(p)
        where: is_high([x], y)
        replace: |
          for axis in sliced_axes(starts, ends, steps):
              start, end, step = starts[axis], ends[axis], steps[axis]
              part = Slice(Along(x, axis), starts=[start], ends=[end], axes=[1], steps=[step] if step != 1 else None)
              x = Shaped(part, with_dim(shape(x), axis, shape(p)[axis]))
          y = ShapedAs(x, y)

      - id: rank-pad
        shared: allow
        match: y = Reshaped(normal(Pad(x, pads=pads, **attrs)))
        where: is_high([x], y) and is_const(pads)
        replace: |
          fronts, backs = pads[:rank(x)], pads[rank(x):]
          for axis, [front, back] in enumerate(zip(fronts, backs)):
              if front or back:
                  padded = Pad(Along(x, axis), pads=[0, front, 0, 0, back, 0], **attrs)
                  x = Shaped(padded, with_dim(shape(x), axis, shape(padded)[1]))
          y = ShapedAs(x, y)

      # A pattern cannot say "any one of its outputs", so this one looks at the producer.
      - id: rank-split
        match: y = Reshaped(part)
        let: split = producer(part)
        where: is_high([part], y) and split.op_type == "Split"
        replace: |
          axis = normal(split.attr).axis
          earlier = split.outputs[:index(split.outputs, part)]
          start = sum([shape(each)[axis] for each in earlier])
          y = ShapedAs(Part(Along(split.inputs[0], axis), 1, start, start + shape(part)[axis]), y)

      - id: rank-concat
        shared: allow
        match: y = Reshaped(normal(Concat(*xs, axis=axis)))
        where: is_high(xs, y)
        replace: y = ShapedAs(Concat(*[Along(x, axis) for x in xs], axis=1), y)

tests:
  - rule: scalar-operands
    model: g (float[3] x, float k) => (float[3] y) { y = Div (x, k) }
  - rule: scalar-result
    model: g (float k) => (float[1] y) <int64[1] one = {1}> { r = Exp (k)  y = Reshape (r, one) }
  - rule: scalar-result
    name: of constants alone, none could take the shape
    model: g (float[2] x) => (float[2] y) <float c = {3}, int64[1] one = {1}> { s = Neg (c)  r = Reshape (s, one)  y = Mul (x, r) }
    expect: {unchanged: true}
  - rule: scalar-reduction
    model: g (float[2,3] x) => (float[1] y) <int64[1] one = {1}> { r = ReduceSum <keepdims = 0> (x)  y = Reshape (r, one) }
  - rule: rank-reshape
    model: |
      g (float[N,24] x) => (float[N,6,4] y) <int64[5] high = {0, 2, 3, 2, 2}, int64[3] low = {0, 6, 4}> {
        h = Reshape (x, high)  y = Reshape (h, low)
      }
    expect: {ops: {Reshape: 1}}
  - rule: transpose-in-steps
    model: g (float[2,3,4,5,2] x) => (float[4,2,5,3,2] y) { y = Transpose <perm = [2, 0, 3, 1, 4]> (x) }
    expect: {ops: {Transpose: 2}}
  - rule: rank-transpose
    model: |
      g (float[2,3,4,5,2,3] x) => (float[2,360] windows, float[3,240] reversed) {
        a = Transpose <perm = [0, 1, 3, 2, 4, 5]> (x)  windows = Flatten (a)
        b = Transpose (x)  reversed = Flatten (b)
      }
    expect: {where: &low 'max([rank(node.outputs[0]) for node in nodes()]) <= 4'}
  - rule: rank-unary
    model: g (float[2,3,2,2,2] x) => (float[2,24] y) { p = LeakyRelu <alpha = 0.3> (x)  y = Flatten (p) }
    expect: {where: *low}
  - rule: rank-unary
    name: a curve with two attributes
    model: g (float[2,3,2,2,2] x) => (float[2,24] y) { p = Selu <alpha = 1.5, gamma = 2.0> (x)  y = Flatten (p) }
    expect: {where: *low}
  - rule: rank-elementwise
    name: an attribute stays, and a slope still broadcasts one way
    model: |
      g (float[2,3,4,2,2] x, float[3,1,1,1] slope) => (float[2,48] y, float[2,48] z) <float k = {0.75}> {
        p = Mod <fmod = 1> (x, k)  y = Flatten (p)  q = PRelu (x, slope)  z = Flatten (q)
      }
    expect: {matches: 2, where: *low}
  - rule: rank-elementwise
    model: g (float[2,3,4,2,2] x, float[3,1,2,2] k) => (float[2,48] y) { p = Sub (k, x)  y = Flatten (p) }
    expect: {where: *low}
  - rule: rank-expand
    model: g (float[N,2,1,3,4] x) => (float[N,72] y) <int64[3] s = {3, 1, 1}> { p = Expand (x, s)  y = Flatten (p) }
    expect: {where: *low}
  - rule: rank-matmul
    model: g (float[2,3,2,4,5] a, float[2,5,3] b) => (float[2,72] y) { p = MatMul (a, b)  y = Flatten (p) }
    expect: {where: *low}
  - rule: rank-reduction
    model: |
      g (float[2,3,4,2,2] x) => (float[2,3,4] y, float[2,16] z) {
        y = ReduceMax <axes = [3, 4], keepdims = 0> (x)  p = ReduceMean <axes = [1]> (x)  z = Flatten (p)
      }
    expect: {matches: 2, where: *low}
  - rule: rank-reduction
    name: one that is no sum
    model: g (float[2,3,4,2,2] x) => (float[2,2,2] y) { y = ReduceLogSumExp <axes = [1, 2], keepdims = 0> (x) }
    expect: {where: *low}
  - rule: rank-softmax
    opset: [11, 13]
    model: g (float[2,3,4,2,2] x) => (float[2,48] y) { p = Softmax <axis = 2> (x)  y = Flatten (p) }
    expect: {where: *low}
  - rule: rank-layernorm
    model: g (float[2,3,2,2,4] x, float[4] k) => (float[2,48] y) { p = LayerNormalization (x, k, k)  y = Flatten (p) }
    expect: {where: *low}
  - rule: rank-gather
    model: g (float[3,2,2,4,5] qkv) => (float[2,2,4,5] k) <int64 one = {1}> { k = Gather (qkv, one) }
    expect: {where: *low}
  - rule: rank-slice
    model: |
      g (float[2,3,4,2,2] x) => (float[2,16] y)
        <int64[2] starts = {1, 0}, int64[2] ends = {9, 9}, int64[2] axes = {1, 2}, int64[2] steps = {1, 2}> {
        p = Slice (x, starts, ends, axes, steps)  y = Flatten (p)
      }
    expect: {ops: {Slice: 2}}
  - rule: rank-pad
    model: |
      g (float[2,3,2,2,2] x) => (float[2,48] y) <int64[10] pads = {0, 1, 0, 0, 0, 0, 0, 0, 1, 0}> {
        p = Pad (x, pads)  y = Flatten (p)
      }
    expect: {ops: {Pad: 2}}
  - rule: rank-split
    model: |
      g (float[2,2,2,4,5] x) => (float[2,2,4,5] q, float[2,2,4,5] k) <int64[1] first = {0}> {
        a, b = Split (x)  q = Squeeze (a, first)  k = Squeeze (b, first)
      }
    expect: {ops: {Split: 0}, where: *low}
  - rule: rank-concat
    model: |
      g (float[2,3,2,2,1] a, float[2,3,2,2,2] b) => (float[2,36] y) { p = Concat <axis = -1> (a, b)  y = Flatten (p) }
    expect: {where: *low}
