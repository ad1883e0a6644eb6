version: 1
description: Convolutions and pools whose kernels are too large, even or dilated, or whose pads, strides or channels do not fit.
import: [shaping]

define: |
  def Padded(x, pads):
      """Images in a frame of zeros, for the pads of a Conv."""
      n = len(pads) // 2
      return Pad(x, pads=[0, 0] + pads[:n] + [0, 0] + pads[n:]) if any(pads) else x

  def Spread(x, axis, step):
      """x with step - 1 zeros after each position along an axis."""
      if step == 1:
          return x
      before, n, after = around(x, axis, axis)
      wide = Pad(Shaped(x, [before, n, 1, after]), pads=[0, 0, 0, 0, 0, 0, step - 1, 0])
      return Shaped(wide, shape(x)[:axis] + [n * step] + shape(x)[axis + 1:])

  def is_dilated(y):
      return max(producer(y).attr.dilations or [1]) > 1

  def full_pads(x, y, kernel, strides, pads):
      """Those of a pool, with the room that a last window takes under `ceil_mode`."""
      n = len(kernel)
      reach = [(m - 1) * s + k for m, s, k in zip(shape(y)[2:], strides, kernel)]
      return pads[:n] + [max(end, r - dim - p) for r, dim, p, end in zip(reach, shape(x)[2:], pads, pads[n:])]

  def shares(x, y, kernel, strides, pads, counts_pads):
      """For each window of an AveragePool, its size over the number of positions that the pool divides by."""
      n, result = len(kernel), ones([1, 1])
      for i, dim in enumerate(shape(x)[2:]):
          starts = arange(0, shape(y)[2 + i]) * strides[i] - pads[i]
          low, high = [-pads[i], dim + pads[n + i]] if counts_pads else [0, dim]
          result = unsqueeze(result, [2 + i]) * kernel[i] / (minimum(starts + kernel[i], high) - maximum(starts, low))
      return result

steps:
  - use:
      - fold_pad
      - conv1d_to_conv2d
      - col2im_to_convtranspose
      - {recipe: split_large_conv, with: {max_kernel: 7}}
      - {recipe: split_large_conv, with: {max_kernel: 3}}
      - {recipe: split_large_conv, with: {max_kernel: 1}}
      - {recipe: split_large_maxpool, with: {max_kernel: 7}}
      - {recipe: split_large_maxpool, with: {max_kernel: 5}}
      - {recipe: split_large_maxpool, with: {max_kernel: 3}}
      - {recipe: split_large_maxpool, with: {max_kernel: 2}}

  - rewrite:
      # Zeros fill the kernel up, and the pads at the end grow by as much.
      - id: odd-square-kernel
        match: y = Conv(x, w, optional(b), kernel_shape=kernel, pads=pads, dilations=gaps, **attrs)
        let: |
          n, side = len(kernel), max(kernel) // 2 * 2 + 1
          added = [side - k for k in kernel]
        where: any(added) and is_const(w) and is_finite(x)
        replace: |
          more = pads[:n] + [p + k * gap for p, k, gap in zip(pads[n:], added, gaps)]
          y = Conv(x, Padded(w, [0] * n + added), b, kernel_shape=[side] * n, pads=more, dilations=gaps, **attrs)

      - id: dense-kernel
        match: y = Conv(x, w, optional(b), kernel_shape=kernel, dilations=gaps, **attrs)
        let: sizes = [(k - 1) * gap + 1 for k, gap in zip(kernel, gaps)]
        where: max(gaps) > 1 and max(sizes) <= 11 and is_const(w) and is_finite(x)
        replace: |
          for i, gap in enumerate(gaps):
              w = Part(Spread(w, 2 + i, gap), 2 + i, 0, sizes[i])
          y = Conv(x, w, b, kernel_shape=sizes, **attrs)

      # Patches that do not overlap, as a vision transformer's: each becomes the channels of one pixel.
      - id: patches-as-channels
        match: y = Conv(x, w, optional(b), kernel_shape=kernel, strides=kernel)
        where: rank(x) == 4 and max(kernel) > 1 and is_static(shape(x)[1:])
        replace: |
          (batch, filters, rows, columns), (height, width), channels = shape(y), kernel, shape(x)[1]
          covered = Part(Part(x, 2, 0, rows * height), 3, 0, columns * width)
          blocks = Shaped(covered, [batch, channels, rows, height, columns, width])
          pixels = Shaped(Transpose(blocks, perm=[0, 1, 3, 5, 2, 4]), [batch, channels * height * width, rows, columns])
          y = Conv(pixels, Shaped(w, [filters, channels * height * width, 1, 1]), b, kernel_shape=[1, 1])

      - id: pads-apart
        match: y = Conv(x, w, optional(b), pads=pads, **attrs)
        where: any(pads)
        replace: y = Conv(Padded(x, pads), w, b, **attrs)

      - id: maxpool-pads-apart
        match: y = MaxPool(x, pads=pads, ceil_mode=optional(0), **attrs)
        let: n = len(pads) // 2
        where: any(pads) and is_float(x) and len(producer(y).outputs) == 1
        replace: y = MaxPool(Pad(x, pads=[0, 0] + pads[:n] + [0, 0] + pads[n:], constant_value=-inf), **attrs)

      - id: fewer-channels
        match: y = Conv(x, w, optional(b), group=1, **attrs)
        let: filters, channels = shape(w)[:2]
        where: max(filters, channels) > 32
        replace: |
          if filters >= channels:
              halves = [[0, filters // 2], [filters // 2, filters]]
              y = Concat(*[Conv(x, Part(w, 0, i, j), Part(b, 0, i, j) if b else None, **attrs) for i, j in halves], axis=1)
          else:
              halves = [[0, channels // 2], [channels // 2, channels]]
              y = Add(*[Conv(Part(x, 1, i, j), Part(w, 1, i, j), None if i else b, **attrs) for i, j in halves])

      - id: strides-apart
        match: y = (Op := Conv | MaxPool)(x, *weights, strides=strides, pads=pads, ceil_mode=optional(0), **attrs)
        where: max(strides) > 1 and len(producer(y).outputs) == 1
        replace: |
          n = len(strides)
          dense = Op(x, *weights, pads=pads, **attrs)
          y = Slice(dense, starts=[0] * n, ends=[inf] * n, axes=range(2, 2 + n), steps=strides)

      - id: groups-apart
        match: y = (Op := Conv | ConvTranspose)(x, w, optional(b), group=groups, **attrs)
        where: 1 < groups <= 64 and is_static(w)
        replace: |
          def Share(t, axis, i):
              return Part(t, axis, i * shape(t)[axis] // groups, (i + 1) * shape(t)[axis] // groups)
          y = Concat(*[Op(Share(x, 1, i), Share(w, 0, i), Share(b, 0, i) if b else None, **attrs) for i in range(groups)], axis=1)

      # A ConvTranspose is a Conv with the kernel flipped, over an image with zeros between its pixels.
      - id: convtranspose-by-conv
        match: |
          y = ConvTranspose(x, w, optional(b), auto_pad="NOTSET", kernel_shape=kernel, strides=strides, dilations=gaps,
                            pads=pads, output_padding=extra, group=groups)
        where: is_const(w) and is_static(shape(x)[1:])
        replace: |
          n, reach = len(kernel), [(k - 1) * gap for k, gap in zip(kernel, gaps)]
          for i, stride in enumerate(strides):
              x = Spread(x, 2 + i, stride)
          own = [r - p for r, p in zip(reach, pads)]
          own += [r - p + e - s + 1 for r, p, e, s in zip(reach, pads[n:], extra or [0] * n, strides)]
          grouped = reshape(flip(w, range(2, 2 + n)), [groups, len(w) // groups, shape(w)[1], -1])
          filters = reshape(transpose(grouped, [0, 2, 1, 3]), [-1, len(w) // groups] + kernel)
          y = Conv(Cropped(x, own), filters, b, kernel_shape=kernel, pads=without_crops(own), dilations=gaps, group=groups)

      - id: pool-in-2d
        match: y = (Op := MaxPool | AveragePool)(x, kernel_shape=kernel, strides=strides, pads=pads, **attrs)
        where: rank(x) == 3 and len(producer(y).outputs) == 1 and not is_dilated(y)
        replace: |
          others = {key: attrs[key] for key in attrs if key != "dilations"}
          pooled = Op(Unsqueeze(x, axes=[2]), kernel_shape=[1] + kernel, strides=[1] + strides,
                      pads=[0, pads[0], 0, pads[1]], **others)
          y = Squeeze(pooled, axes=[2])

      - id: maxpool-without-ceil
        match: y = MaxPool(x, kernel_shape=kernel, strides=strides, pads=pads, ceil_mode=1, storage_order=_)
        where: len(producer(y).outputs) == 1
        replace: y = MaxPool(x, kernel_shape=kernel, strides=strides, pads=full_pads(x, y, kernel, strides, pads))

      # Every window is whole then. Those that reach over the border are scaled to what the pool would divide by.
      - id: averagepool-without-pads
        match: |
          y = AveragePool(x, kernel_shape=kernel, strides=strides, pads=pads, ceil_mode=ceil, count_include_pad=counts_pads)
        where: any(pads) or ceil
        replace: |
          whole = AveragePool(Padded(x, full_pads(x, y, kernel, strides, pads)), kernel_shape=kernel, strides=strides)
          scale = shares(x, y, kernel, strides, pads, counts_pads)
          y = whole if all(scale == 1) else Mul(whole, scale)

      - id: averagepool-by-conv
        match: y = AveragePool(x, kernel_shape=kernel, strides=strides, pads=pads, count_include_pad=counts_pads)
        let: channels = shape(x)[1]
        where: (counts_pads or not any(pads)) and is_float(x)
        replace: |
          w = full([channels, 1] + kernel, 1 / prod(kernel))
          y = Conv(x, w, kernel_shape=kernel, strides=strides, pads=pads, group=channels)

      # A mean of means, or a maximum of maxima, where the small windows tile the large one.
      - id: pool-in-two
        match: y = (Op := AveragePool | MaxPool)(x, kernel_shape=kernel, strides=strides, pads=pads, **_)
        let: |
          # Where only one window fits, any stride will do.
          steps = [k if is_static(n) and n < k + min(k, s) else s for n, k, s in zip(shape(x)[2:], kernel, strides)]
          first = [max([d for d in range(1, 8) if k % d == 0 and s % d == 0 and d < max(kernel)] or [1])
                   for k, s in zip(kernel, steps)]
        where:
          - max(first) > 1 and not any(pads) and len(producer(y).outputs) == 1
          - shape(y)[2:] == [(n - k) // s + 1 for n, k, s in zip(shape(x)[2:], kernel, strides)] and not is_dilated(y)
        replace: |
          y = Op(Op(x, kernel_shape=first, strides=first),
                 kernel_shape=[k // d for k, d in zip(kernel, first)], strides=[s // d for s, d in zip(steps, first)])

tests:
  - rule: odd-square-kernel
    model: |
      g (float[1,2,9,8] x, float[3,2,4,2] w) => (float[1,3,4,6] y) {
        y = Conv <strides = [2, 1], dilations = [1, 2], pads = [1, 0, 1, 0]> (x, w)
      }
    weights: [w]
  - rule: dense-kernel
    model: g (float[1,2,9,9] x, float[3,2,3,2] w) => (float[1,3,5,6] y) { y = Conv <dilations = [2, 3]> (x, w) }
    weights: [w]
  - rule: patches-as-channels
    model: g (float[N,3,17,12] x, float[5,3,8,4] w, float[5] b) => (float[N,5,2,3] y) { y = Conv <strides = [8, 4]> (x, w, b) }
  - rule: pads-apart
    opset: [9, 17]
    model: g (float[1,2,6,6] x, float[3,2,3,3] w) => (float[1,3,3,3] y) { y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w) }
  - rule: maxpool-pads-apart
    model: g (float[1,2,4,4] x) => (float[1,2,4,4] y) { y = MaxPool <kernel_shape = [2, 2], pads = [0, 0, 1, 1]> (x) }
  - rule: fewer-channels
    model: |
      g (float[1,3,2,2] x, float[35,3,1,1] w, float[35] b, float[2,35,1,1] v, float[2] c) => (float[1,2,2,2] y) {
        wide = Conv (x, w, b)  y = Conv (wide, v, c)
      }
    expect: {ops: {Conv: 4, Concat: 1, Add: 1}}
  - rule: strides-apart
    model: |
      g (float[1,2,9,8] x, float[3,2,3,3] w) => (float[1,3,3,2] y, float[1,2,3,2] z) {
        y = Conv <strides = [3, 4]> (x, w)  z = MaxPool <kernel_shape = [2, 2], strides = [3, 4]> (x)
      }
    expect: {matches: 2}
  - rule: groups-apart
    model: |
      g (float[1,4,5,5] x, float[6,2,3,3] w, float[4,3,2,2] v, float[6] b) => (float[1,6,3,3] y, float[1,6,6,6] z) {
        y = Conv <group = 2> (x, w, b)  z = ConvTranspose <group = 2> (x, v, b)
      }
    expect: {matches: 2}
  - rule: convtranspose-by-conv
    model: |
      g (float[2,4,3,5] x, float[4,3,3,2] w, float[6] b) => (float[2,6,6,15] y, float[2,3,5,6] z) {
        y = ConvTranspose <group = 2, strides = [2, 3], pads = [1, 0, 1, 0], output_padding = [1, 0], dilations = [1, 2]> (x, w, b)
        z = ConvTranspose (x, w)
      }
    weights: [w]
    expect: {matches: 2}
  - rule: pool-in-2d
    model: |
      g (float[1,2,9] x) => (float[1,2,5] y, float[1,2,4] z) {
        y = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = 1> (x)
        z = AveragePool <kernel_shape = [3], strides = [2], pads = [1, 0]> (x)
      }
    expect: {matches: 2}
  - rule: maxpool-without-ceil
    model: g (float[1,2,8,9] x) => (float[1,2,4,4] y) { y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x) }
  - rule: averagepool-without-pads
    model: &averages |
      g (float[1,2,8,9] x) => (float[1,2,8,9] a, float[1,2,8,9] b, float[1,2,5,5] c) {
        a = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)
        b = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (x)
        c = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2], ceil_mode = 1> (x)
      }
    expect: {matches: 3, ops: {Mul: 2}}
  - rule: averagepool-by-conv
    model: *averages
    expect: {matches: 1}
  - rule: pool-in-two
    model: |
      g (float[1,2,24,14] x) => (float[1,2,2,1] y, float[1,2,5,6] z) {
        y = AveragePool <kernel_shape = [12, 14], strides = [12, 1]> (x)
        z = MaxPool <kernel_shape = [8, 4], strides = [4, 2]> (x)
      }
    expect: {ops: {AveragePool: 2, MaxPool: 2}}
  - rule: pool-in-two
    name: a stride beyond the kernel leaves the rest out
    model: g (float[1,2,10] x) => (float[1,2,1] y) { y = MaxPool <kernel_shape = [4], strides = [8]> (x) }
