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
      return max([rank(x) for x in xs]) > max(rank(y), 4)

  def Along(x, axis):
      return Shaped(x, around(x, axis, axis))

  def with_dim(x, axis, n):
      return shape(x)[:axis] + [n] + shape(x)[axis + 1:]

  def broadcast_runs(dims, shapes):
      """Axes can be merged where each operand broadcasts along all of them, or along none. If in doubt, they cannot."""
      return runs(dims, [["one" if same(each[axis], 1) else "all" if same(each[axis], dim) else str(axis)
                          for each in shapes] for axis, dim in enumerate(dims)])

  def Reordered(x, perm):
      """A Transpose, without the axes of size 1 and with those merged that stay together. It gives any shape."""
      wide = [axis for axis in range(rank(x)) if not same(shape(x)[axis], 1)]
      order = [axis for axis in perm if axis in wide]
      # Neighbours stay together if they move equally far.
      shifts = [index(order, axis) - index(wide, axis) if axis in wide else 0 for axis in range(rank(x))]
      groups = runs(shape(x), shifts)
      dims, firsts = merged(shape(x), groups), [group[0] for group in groups]
      wanted = [index(firsts, axis) for axis in perm if axis in firsts]
      if len(dims) <= 4:
          return Permuted(Shaped(x, dims), wanted)
      # One axis after the other goes to its place, by a swap of two blocks.
      now = range(len(dims))
      for place, axis in enumerate(wanted):
          at = index(now, axis)
          if at != place:
              blocks = [now[:place], now[place:at], [axis], now[at + 1:]]
              x = Transpose(Shaped(x, merged(dims, blocks)), perm=[0, 2, 1, 3])
              now = blocks[0] + blocks[2] + blocks[1] + blocks[3]
      return x

steps:
  - rewrite:
      - id: rank-reshape
        shared: allow
        match: |
          p = Reshaped(x)
          y = Reshaped(p)
        where: rank(p) > min(rank(y), 4)
        replace: y = Shaped(x, shape(y))

      - id: rank-transpose
        shared: allow
        match: y = Reshaped(Transpose(x, perm=perm))
        where: is_high([x], y)
        replace: y = Shaped(Reordered(x, perm), shape(y))

      - id: rank-unary
        shared: allow
        match: |
          y = Reshaped((Op := Identity | Cast | Relu | LeakyRelu | Clip | Sigmoid | Tanh | HardSigmoid | HardSwish | Gelu | Erf
                            | Elu | Softplus | Mish | Exp | Log | Sqrt | Reciprocal | Neg | Abs | Sin | Cos | Floor | Ceil
                            | Round | Sign | Not)(x, **attrs))
        where: is_high([x], y)
        replace: y = Op(Shaped(x, shape(y)), **attrs)

      - id: rank-elementwise
        shared: allow
        match: |
          p = (Op := Add | Sub | Mul | Div | Pow | Max | Min | Sum | Where | Equal | Less | Greater | And | Or)(*xs)
          y = Reshaped(p)
        where: is_high([p], y)
        replace: |
          shapes = [aligned(x, rank(p)) for x in xs]
          groups = broadcast_runs(shape(p), shapes)
          if len(groups) <= 4:
              operands = [Shaped(x, merged(dims, groups) if groups else [1]) for x, dims in zip(xs, shapes)]
          else:
              operands = [Shaped(x if same(size(x), size(p)) else Expand(x, shape(p)), shape(y)) for x in xs]
          y = Shaped(Op(*operands), shape(y))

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
                  x = Expand(Shaped(x, [prod(dims[:axis]), dims[axis], prod(dims[axis + 1:])]), [1, n, 1])
                  dims = dims[:axis] + [n] + dims[axis + 1:]
          y = Shaped(x, shape(y))

      - id: rank-matmul
        shared: allow
        match: |
          p = MatMul(a, b)
          y = Reshaped(p)
        where: is_high([p], y) and min(rank(a), rank(b)) >= 2
        replace: |
          left, right = aligned(a, rank(p)), aligned(b, rank(p))
          groups = broadcast_runs(shape(p)[:-2], [left, right])
          second = b if rank(b) == 2 else Shaped(b, merged(right, groups) + right[-2:])
          y = Shaped(MatMul(Shaped(a, merged(left, groups) + left[-2:]), second), shape(y))

      - id: rank-reduction
        shared: allow
        match: y = Lowered(normal((Op := ReduceMean | ReduceSum | ReduceMax | ReduceMin | ReduceL2)(x, axes=axes, keepdims=_)))
        let: |
          groups = runs(shape(x), [axis in axes for axis in range(rank(x))])
          own = [i for i, group in enumerate(groups) if group[0] in axes]
        where: is_high([x], y) and own
        replace: y = Shaped(Op(Shaped(x, merged(shape(x), groups)), axes=own), shape(y))

      - id: rank-softmax
        shared: allow
        match: y = Reshaped(normal((Op := Softmax | LogSoftmax)(x, axis=axis)))
        where: is_high([x], y)
        replace: |
          before, n, after = around(x, axis, axis if opset() >= 13 else rank(x) - 1)
          y = Shaped(Op(Shaped(x, [before, n] if same(after, 1) else [before, n, after]), axis=1), shape(y))

      - id: rank-layernorm
        shared: allow
        match: y = Reshaped(normal(LayerNormalization(x, scale, optional(bias), axis=axis, **attrs)))
        where: is_high([x], y) and axis == rank(x) - 1 and rank(scale) == 1 and (not bias or rank(bias) == 1)
        replace: y = Shaped(LayerNormalization(Shaped(x, around(x, axis, axis)[:2]), scale, bias, axis=-1, **attrs), shape(y))

      - id: rank-gather
        shared: allow
        match: |
          p = normal(Gather(x, indices, axis=axis))
          y = Lowered(p)
        where: is_high([x, p], y)
        replace: y = Shaped(Gather(Along(x, axis), Shaped(indices, [size(indices)]), axis=1), shape(y))

      - id: rank-slice
        shared: allow
        match: |
          p = normal(Slice(x, starts=starts, ends=ends, steps=steps))
          y = Reshaped(p)
        where: is_high([x], y)
        replace: |
          for axis in range(rank(p)):
              if [starts[axis], ends[axis], steps[axis]] != [0, inf, 1]:
                  part = Slice(Along(x, axis), starts=[starts[axis]], ends=[ends[axis]], axes=[1],
                               steps=[steps[axis]] if steps[axis] != 1 else None)
                  x = Shaped(part, with_dim(x, axis, shape(p)[axis]))
          y = Shaped(x, shape(y))

      - id: rank-pad
        shared: allow
        match: y = Reshaped(normal(Pad(x, pads=pads, **attrs)))
        where: is_high([x], y) and is_const(pads)
        replace: |
          for axis, [before, after] in enumerate(zip(pads, pads[rank(x):])):
              if before or after:
                  padded = Pad(Along(x, axis), pads=[0, before, 0, 0, after, 0], **attrs)
                  x = Shaped(padded, with_dim(x, axis, shape(padded)[1]))
          y = Shaped(x, shape(y))

      # A pattern cannot say "any one of its outputs", so this one looks at the producer.
      - id: rank-split
        match: y = Reshaped(part)
        let: split = producer(part)
        where: is_high([part], y) and split.op_type == "Split"
        replace: |
          axis = normal(split.attr).axis
          start = sum([shape(each)[axis] for each in split.outputs[:index(split.outputs, part)]])
          y = Shaped(Part(Along(split.inputs[0], axis), 1, start, start + shape(part)[axis]), shape(y))

      - id: rank-concat
        shared: allow
        match: y = Reshaped(normal(Concat(*xs, axis=axis)))
        where: is_high(xs, y)
        replace: y = Shaped(Concat(*[Along(x, axis) for x in xs], axis=1), shape(y))

tests:
  - rule: rank-reshape
    model: |
      g (float[N,24] x) => (float[N,6,4] y) <int64[5] high = {0, 2, 3, 2, 2}, int64[3] low = {0, 6, 4}> {
        h = Reshape (x, high)  y = Reshape (h, low)
      }
    expect: {ops: {Reshape: 1}}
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
      g (float[2,3,4,2,2] x) => (float[2,16] y) <int64[2] starts = {1, 0}, int64[2] ends = {9, 9}, int64[2] axes = {1, 2}, int64[2] steps = {1, 2}> {
        p = Slice (x, starts, ends, axes, steps)  y = Flatten (p)
      }
    expect: {ops: {Slice: 2}}
  - rule: rank-pad
    model: |
      g (float[2,3,2,2,2] x) => (float[2,48] y) <int64[10] pads = {0, 1, 0, 0, 0, 0, 0, 0, 1, 0}> { p = Pad (x, pads)  y = Flatten (p) }
    expect: {ops: {Pad: 2}}
  - rule: rank-split
    model: |
      g (float[2,2,2,4,5] x) => (float[2,2,4,5] q, float[2,2,4,5] k) <int64[1] first = {0}> {
        a, b = Split (x)  q = Squeeze (a, first)  k = Squeeze (b, first)
      }
    expect: {ops: {Split: 0}, where: *low}
  - rule: rank-concat
    model: g (float[2,3,2,2,1] a, float[2,3,2,2,2] b) => (float[2,36] y) { p = Concat <axis = -1> (a, b)  y = Flatten (p) }
    expect: {where: *low}
