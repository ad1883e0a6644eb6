version: 1
description: Split, Gather, Squeeze, Expand, Tile, Pad and the depth-to-space pair by Slice, Reshape, Transpose and Concat.
import: [shaping, spellings]

define: |
  def Picked(x, axis, positions):
      """x at these positions along an axis, with one Slice for each run of neighbours."""
      starts = [i for i, p in enumerate(positions) if i == 0 or p != positions[i - 1] + 1]
      assert len(starts) <= 64, "that would take too many Slices"
      ends = starts[1:] + [len(positions)]
      return Concatenated([Part(x, axis, positions[i], positions[j - 1] + 1) for i, j in zip(starts, ends)], axis)

  def positions_of(indices, n):
      assert is_const(indices) and is_static(n) and size(indices) > 0
      assert all(array(indices) >= -n) and all(array(indices) < n)
      return values(flatten(indices) % n)

  def Blocks(x, indices):
      """A matrix with one row for each block of x that the indices of a GatherND or a ScatterND can name."""
      depth = shape(indices)[-1]
      return Shaped(x, [prod(shape(x)[:depth]), prod(shape(x)[depth:])])

  def block_numbers(x, indices):
      dims = shape(x)[:shape(indices)[-1]]
      assert is_static(dims)
      return (reshape(indices, [-1, len(dims)]) % array(dims)) @ array([prod(dims[i + 1:]) for i in range(len(dims))])

  def block_order(mode):
      """How DepthToSpace permutes [N, block, block, C, H, W]; or [N, C, block, block, H, W] in the mode CRD."""
      return [0, 1, 4, 2, 5, 3] if mode == "CRD" else [0, 3, 4, 1, 5, 2]

steps:
  - use: [remove_noops, merge_chains, gather_to_slice, focus_to_conv]
  - rewrite:
      - id: reshape-with-numbers
        match: y = Reshaped(x)
        let: target = reshape_target(x, y)
        where: is_solvable(target, y)
        replace: y = Reshape(x, array(target, "int64"))

      - id: reshape-by-flatten
        match: y = Reshape(x, _, **_)
        where: rank(y) == 2 and same(len(x), len(y))
        replace: y = Flatten(x, axis=1)

      - id: transpose-by-reshape
        match: y = Transpose(x, perm=perm)
        let: moved = [axis for axis in perm if not same(shape(x)[axis], 1)]
        where: moved == sorted(moved)
        replace: y = Shaped(x, shape(y))

      - id: split-by-slices
        match: "*parts, = normal(Split(x, axis=axis, **_))"
        let: sizes = [shape(part)[axis] for part in parts]
        where: is_static(sizes)
        replace: parts = [Part(x, axis, sum(sizes[:i]), sum(sizes[:i + 1])) for i in range(len(sizes))]

      - id: slice-by-split
        match: y = normal(Slice(x, starts=starts, ends=ends, steps=steps))
        let: |
          axes = sliced_axes(starts, ends, steps)
          start, length, n = starts[axes[0]], shape(y)[axes[0]], shape(x)[axes[0]]
        where: len(axes) == 1 and steps[axes[0]] == 1 and is_static(n) and length > 0
        replace: |
          *parts, = Split(x, axis=axes[0], split=[each for each in [start, length, n - start - length] if each])
          y = parts[1 if start else 0]

      # Also counted from the front, and without an end that lies past the tensor's.
      - id: one-axis-per-slice
        match: y = normal(Slice(x, starts=starts, ends=ends, steps=steps))
        replace: |
          for axis in sliced_axes(starts, ends, steps):
              n, step = shape(x)[axis], steps[axis]
              end = n if ends[axis] == inf and is_static(n) else ends[axis]
              x = Slice(x, starts=[starts[axis]], ends=[end], axes=[axis], steps=[step] if opset() >= 10 else None)
          y = x

      - id: slice-before-squeezing
        shared: allow
        match: |
          p = Reshaped(x)
          y = normal(Slice(p, starts=starts, ends=ends, steps=steps))
        let: |
          axes = sliced_axes(starts, ends, steps)
          old, new = [[axis for axis, dim in enumerate(shape(t)) if not same(dim, 1)] for t in [x, p]]
        where:
          - same([shape(x)[axis] for axis in old], [shape(p)[axis] for axis in new])
          - axes and all([axis in new for axis in axes]) and opset() >= 10
        replace: |
          firsts, lasts, strides = [[each[axis] for axis in axes] for each in [starts, ends, steps]]
          part = Slice(x, starts=firsts, ends=lasts, axes=[old[index(new, axis)] for axis in axes], steps=strides)
          y = Shaped(part, shape(y))

      # Every step-th position is the first column of a matrix that is `step` wide.
      - id: slice-without-step
        match: y = normal(Slice(x, starts=starts, ends=ends, steps=steps))
        let: |
          axes = sliced_axes(starts, ends, steps)
          start, step, length = starts[axes[0]], steps[axes[0]], shape(y)[axes[0]]
          before, n, after = around(x, axes[0], axes[0])
        where: len(axes) == 1 and step != 1 and is_static(n) and length > 0
        replace: |
          first = min(start, n - length * step)
          if step < 0 or first < 0:
              y = Picked(x, axes[0], range(start, start + length * step, step))
          else:
              rows = Shaped(Part(x, axes[0], first, first + length * step), [before, length, step, after])
              y = Shaped(Part(rows, 2, start - first, start - first + 1), shape(y))

      - id: gather-by-slices
        match: y = normal(Gather(x, indices, axis=axis))
        replace: y = Shaped(Picked(x, axis, positions_of(indices, shape(x)[axis])), shape(y))

      - id: gather-by-matmul
        match: y = normal(Gather(x, indices, axis=axis))
        let: before, n, after = around(x, axis, axis)
        where: is_float(x) and is_const(indices) and n * size(indices) <= 2**22 and is_finite(x)
        replace: |
          one_hot = reshape(positions_of(indices, n), [-1, 1]) - arange(0, n) == 0
          y = Shaped(MatMul(cast(one_hot, "float32"), Shaped(x, [before, n, after])), shape(y))

      - id: gather-with-flat-indices
        match: y = normal(Gather(x, indices, axis=axis))
        where: rank(indices) != 1
        replace: y = Shaped(Gather(x, Shaped(indices, [size(indices)]), axis=axis), shape(y))

      - id: gathernd-by-gather
        match: y = GatherND(x, indices)
        where: is_const(indices)
        replace: y = Shaped(Gather(Blocks(x, indices), block_numbers(x, indices)), shape(y))

      # How exporters write an assignment to a slice. Each block of the result is one of x, or one of the updates.
      - id: scatternd-by-gather
        match: y = ScatterND(x, indices, updates)
        where: is_const(indices)
        let: |
          numbers = block_numbers(x, indices)
          n = prod(shape(x)[:shape(indices)[-1]])
          assert n * len(numbers) <= 2**24
          hits = reshape(arange(0, n), [-1, 1]) - numbers == 0
          assert max(sum(hits, axis=1)) == 1, "a block is written twice"
        replace: |
          sources = where(sum(hits, axis=1) > 0, n + cast(hits, "int64") @ arange(0, len(numbers)), arange(0, n))
          both = Concat(Blocks(x, indices), Shaped(updates, [len(numbers), size(x) // n]), axis=0)
          y = Shaped(Gather(both, sources), shape(y))

      - id: expand-by-tile
        match: y = Expand(x, _)
        let: repeats = [1 if same(old, new) else ratio(new, old) for old, new in zip(aligned(x, rank(y)), shape(y))]
        where: 0 not in repeats
        replace: y = Tile(Shaped(x, aligned(x, rank(y))), repeats)

      - id: expand-by-mul
        match: y = Expand(x, _)
        let: repeats = [1 if same(old, new) else new for old, new in zip(aligned(x, rank(y)), shape(y))]
        where: is_static(repeats) and is_float(x)
        replace: y = Mul(x, ones(repeats))

      # By doubling, so that 1,000 copies take 11 Concats with few inputs.
      - id: tile-by-concat
        match: y = Tile(x, repeats)
        where: is_const(repeats) and min(values(repeats)) > 0
        replace: |
          for axis, n in enumerate(values(repeats)):
              doubled, parts = x, []
              for bit in [2**i for i in range(32) if 2**i <= n]:
                  parts += [doubled] if n // bit % 2 else []
                  doubled = Concat(doubled, doubled, axis=axis)
              x = Concatenated([x] * n if n <= 4 else parts, axis)
          y = x

      - id: two-inputs-per-concat
        match: y = Concat(*xs, axis=axis)
        where: len(xs) > 2
        replace: y = Concat(Concatenated(xs[:len(xs) // 2], axis), Concatenated(xs[len(xs) // 2:], axis), axis=axis)

      - id: pad-by-concat
        match: y = normal(Pad(x, pads=pads, mode=mode, constant_value=fill))
        where: is_static(x) and is_const(pads, fill)
        replace: |
          for axis, n in enumerate(shape(x)):
              before, after = pads[axis], pads[rank(x) + axis]
              if mode == "constant":
                  low, high = [full(shape(x)[:axis] + [max(p, 0)] + shape(x)[axis + 1:], default(fill, 0), dtype(x))
                               for p in [before, after]]
                  kept = Part(x, axis, max(-before, 0), n + min(after, 0))
                  x = Concatenated([low] * (before > 0) + [kept] + [high] * (after > 0), axis)
              else:
                  assert 0 <= min(before, after) and (mode == "edge" or max(before, after) < n)
                  at = arange(-before, n + after)
                  sources = {"edge": clip(at, 0, n - 1), "reflect": n - 1 - abs(n - 1 - abs(at)), "wrap": at % n}
                  x = Picked(x, axis, values(sources[mode]))
          y = x

      # Its Slices count from the nearer end.
      - id: dynamic-pad-by-concat
        match: y = normal(Pad(x, pads=pads, mode=mode, constant_value=fill))
        where:
          - not is_static(x) and is_const(pads, fill) and 0 <= min(pads) and max(pads) <= 32
          - mode in ["reflect", "edge"] or (mode == "constant" and is_float(x) and is_finite(x))
        replace: |
          def At(t, axis, i):
              return Slice(t, starts=[i], ends=[i + 1 or inf], axes=[axis])
          for axis in [axis for axis in range(rank(x)) if pads[axis] + pads[rank(x) + axis]]:
              before, after = pads[axis], pads[rank(x) + axis]
              if mode == "reflect":
                  low, high = [At(x, axis, i) for i in range(before, 0, -1)], [At(x, axis, -2 - i) for i in range(after)]
              elif mode == "edge":
                  low, high = [At(x, axis, 0)] * before, [At(x, axis, -1)] * after
              else:
                  blank = Affine(At(x, axis, 0), 0, float(flatten(default(fill, 0))[0]))
                  low, high = [blank] * before, [blank] * after
              x = Concat(*low, x, *high, axis=axis)
          y = x

      - id: depth-to-space-by-transpose
        match: y = DepthToSpace(x, blocksize=k, mode=mode)
        replace: |
          batch, channels, height, width = shape(x)
          depth = [channels // k**2, k, k] if mode == "CRD" else [k, k, channels // k**2]
          y = Shaped(Transpose(Shaped(x, [batch] + depth + [height, width]), perm=block_order(mode)), shape(y))

      - id: space-to-depth-by-transpose
        match: y = SpaceToDepth(x, blocksize=k)
        replace: |
          blocks = Shaped(x, shape(x)[:2] + [shape(y)[2], k, shape(y)[3], k])
          y = Shaped(Transpose(blocks, perm=values(argsort(block_order("DCR")))), shape(y))

      # With no Transpose, kernels that hold a single 1 move the pixels.
      - id: depth-to-space-by-convtranspose
        match: y = DepthToSpace(x, blocksize=k, mode=mode)
        let: n = shape(x)[1]
        where: is_float(x) and n <= 2048 and is_finite(x)
        replace: |
          w = reshape(eye(n), [n, -1, k, k]) if mode == "CRD" else transpose(reshape(eye(n), [n, k, k, -1]), [0, 3, 1, 2])
          y = ConvTranspose(x, w, kernel_shape=[k, k], strides=[k, k])

      - id: space-to-depth-by-conv
        match: y = SpaceToDepth(x, blocksize=k)
        let: n = shape(y)[1]
        where: is_float(x) and n <= 2048 and is_finite(x)
        replace: y = Conv(x, transpose(reshape(eye(n), [n, k, k, -1]), [0, 3, 1, 2]), kernel_shape=[k, k], strides=[k, k])

tests:
  - rule: dynamic-pad-by-concat
    model: |
      g (float[N,3,8] x) => (float[N,4,13] a, float[N,4,13] b, float[N,4,13] c) <int64[6] p = {0, 1, 2, 0, 0, 3}, float k = {2}> {
        a = Pad <mode = "reflect"> (x, p)  b = Pad <mode = "edge"> (x, p)  c = Pad (x, p, k)
      }
    expect: {matches: 3}
  - rule: reshape-with-numbers
    model: |
      g (float[N,1,3,4] x) => (float[N,3,4] a, float[N,1,3,4,1] b, float[N,12] c) <int64[1] one = {1}, int64[1] last = {-1}> {
        a = Squeeze (x, one)  b = Unsqueeze (x, last)  c = Flatten (x)
      }
    expect: {ops: {Reshape: 3}}
  - rule: reshape-by-flatten
    model: g (float[2,3,4] x) => (float[2,12] y) <int64[2] s = {2, -1}> { y = Reshape (x, s) }
  - rule: transpose-by-reshape
    model: g (float[2,1,4] x) => (float[2,4,1] y, float[4,1,2] z) { y = Transpose <perm = [0, 2, 1]> (x)  z = Transpose (x) }
    expect: {matches: 1}
  - rule: split-by-slices
    model: |
      g (float[N,6] x) => (float[N,1] a, float[N,5] b, float[N,3] c, float[N,3] d) <int64[2] sizes = {1, 5}> {
        a, b = Split <axis = -1> (x, sizes)  c, d = Split <axis = 1> (x)
      }
    expect: {ops: {Slice: 4}}
  - rule: slice-by-split
    model: &slices |
      g (float[4,7] x) => (float[4,3] a, float[2,6] b, float[4,3] c, float[4,4] d, float[4,7] e)
      <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] four = {4}, int64[1] far = {99}, int64[1] back = {-1},
       int64[1] front = {-99}, int64[2] starts = {-2, 1}, int64[2] ends = {99, 99}> {
        a = Slice (x, one, four, back)
        b = Slice (x, starts, ends)
        c = Slice (x, one, far, one, two)
        d = Slice (x, zero, far, one, two)
        e = Slice (x, back, front, one, back)
      }
    expect: {matches: 1}
  - {rule: one-axis-per-slice, model: *slices, expect: {ops: {Slice: 6}}}
  - {rule: slice-without-step, model: *slices, expect: {matches: 3}}
  - rule: slice-before-squeezing
    model: |
      g (float[1,1,4,5] x) => (float[1,2,5] y) <int64[1] one = {1}, int64[1] three = {3}> {
        p = Squeeze (x, one)  y = Slice (p, one, three, one)
      }
    expect: {where: 'nodes()[0].op_type == "Slice"'}
  - rule: gather-by-slices
    model: &gathers |
      g (float[2,5,3] x) => (float[2,2,2,3] y, float[2,5] z) <int64[2,2] picks = {3, 4, 0, -1}, int64 last = {-1}> {
        y = Gather <axis = 1> (x, picks)  z = Gather <axis = -1> (x, last)
      }
    expect: {ops: {Gather: 0, Slice: 4}}
  - {rule: gather-by-matmul, model: *gathers, expect: {matches: 2}}
  - {rule: gather-with-flat-indices, model: *gathers, expect: {matches: 2}}
  - rule: gathernd-by-gather
    model: g (float[2,3,4] x) => (float[1,2,4] y) <int64[1,2,2] at = {1, -1, 0, 1}> { y = GatherND (x, at) }
  - rule: scatternd-by-gather
    model: g (float[2,3,4] x, float[2,4] new) => (float[2,3,4] y) <int64[2,2] at = {1, -1, 0, 1}> { y = ScatterND (x, at, new) }
  - rule: expand-by-tile
    model: &expand g (float[N,1] x) => (float[2,N,5] y) <int64[3] s = {2, 1, 5}> { y = Expand (x, s) }
  - {rule: expand-by-mul, model: *expand}
  - rule: expand-by-tile
    name: a dynamic dim may be 1, or have its size already
    model: g (float[N,5] x) => (float[4,5] y) <int64[2] s = {4, 5}> { y = Expand (x, s) }
    expect: {unchanged: true}
  - rule: tile-by-concat
    model: g (float[2,1,3] x) => (float[6,13,3] y) <int64[3] r = {3, 13, 1}> { y = Tile (x, r) }
    expect: {ops: {Concat: 5}}
  - rule: two-inputs-per-concat
    model: g (float[2] a, float[3] b) => (float[10] y) { y = Concat <axis = 0> (a, b, b, a) }
    expect: {ops: {Concat: 3}}
  - rule: pad-by-concat
    model: |
      g (float[3,4] x) => (float[4,5] a, float[6,7] b, float[6,7] c)
      <int64[4] crop = {1, -1, 0, 2}, int64[4] pads = {2, 0, 1, 3}, float fill = {1.5}> {
        a = Pad (x, crop, fill)  b = Pad <mode = "reflect"> (x, pads)  c = Pad <mode = "edge"> (x, pads)
      }
    expect: {matches: 3}
  - rule: depth-to-space-by-transpose
    model: &to_space |
      g (float[N,8,2,3] x) => (float[N,2,4,6] y, float[N,2,4,6] z) {
        y = DepthToSpace <blocksize = 2> (x)  z = DepthToSpace <blocksize = 2, mode = "CRD"> (x)
      }
    expect: {matches: 2}
  - {rule: depth-to-space-by-convtranspose, model: *to_space, expect: {matches: 2}}
  - rule: space-to-depth-by-transpose
    model: &to_depth g (float[N,3,4,6] x) => (float[N,12,2,3] y) { y = SpaceToDepth <blocksize = 2> (x) }
  - {rule: space-to-depth-by-conv, model: *to_depth}
