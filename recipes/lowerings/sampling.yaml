version: 1
description: GridSample, RoiAlign and DeformConv by Gather; STFT and DFT by Conv and MatMul.
import: [shaping]

define: |
  def Sampled(x, places, mode):
      """[N, points, C], from x at `places`: a [N, points] of pixels for each of its further axes. Outside it lie zeros."""
      batch, channels, *dims = shape(x)
      n, framed = len(dims), [dim + 2 for dim in dims]
      assert is_static(x) and dtype(x) == "float32" and batch * prod(framed) <= 2**24, "an index has to be exact in float32"
      rows = Transpose(Pad(x, pads=([0, 0] + [1] * n) * 2), perm=[0] + range(2, 2 + n) + [1])
      table, steps = Reshape(rows, [-1, channels]), [prod(framed[axis + 1:]) for axis in range(n)]
      first, rests = cast(reshape(arange(0, batch), [-1, 1]) * prod(framed) + sum(steps), "float32"), []
      for place, dim, step in zip(places, dims, steps):
          near = Clip(place, min=-1, max=dim)
          whole = Round(near) if mode == "nearest" else Clip(Floor(near), min=-1, max=dim - 1)
          first, rests = Add(Affine(whole, step, 0), first), rests + [Unsqueeze(Sub(near, whole), axes=[2])]

      # The corners around each point are blended in pairs, one axis at a time.
      offsets = [0]
      for step in steps if mode != "nearest" else []:
          offsets = [offset + more for offset in offsets for more in [0, step]]
      corners = [Gather(table, Cast(Affine(first, 1, offset), to="int64")) for offset in offsets]
      for rest in reversed(rests) if mode != "nearest" else []:
          other = Sub(1, rest)
          corners = [Add(Mul(a, other), Mul(b, rest)) for a, b in zip(corners[::2], corners[1::2])]
      return corners[0]

  def Reflected(place, low, high):
      span = high - low
      distance = Abs(Sub(place, low))
      within = Sub(distance, Mul(Floor(Div(distance, 2 * span)), 2 * span))
      return Sub(high, Abs(Sub(within, span)))

  def fourier(length, n, bins, parts, sign):
      """[length, parts, bins, 2]: what the real and the imaginary part of each value add to those of each bin."""
      assert length * bins <= 2**23, "its table would take over 128 MB"
      angles = cast(reshape(arange(0, length), [-1, 1]) * arange(0, bins) % n, "float64") * (sign * 2 * pi / n)
      return stack([stack([cos(angles), sin(angles)], 2), stack([-sin(angles), cos(angles)], 2)][:parts], 1)

steps:
  - rewrite:
      - id: gridsample-by-gather
        match: y = GridSample(x, grid, mode=mode, padding_mode=outside, align_corners=corners)
        let: batch, channels, *dims = shape(x)
        where:
          - mode in ["linear", "bilinear", "nearest"] and dtype(grid) == "float32"
          - is_static(shape(x))
          - min(dims) > 1 or outside != "reflection"
        replace: |
          points, places = Shaped(grid, [batch, prod(shape(y)[2:]), len(dims)]), []
          for axis, dim in enumerate(dims):
              at = len(dims) - 1 - axis
              own = Add(Shaped(Part(points, 2, at, at + 1), shape(points)[:2]), 1)
              place = Mul(own, (dim - 1) / 2) if corners else Affine(own, dim / 2, -0.5)
              if outside == "reflection":
                  place = Reflected(place, 0, dim - 1) if corners else Reflected(place, -0.5, dim - 0.5)
              places += [place if outside == "zeros" else Clip(place, min=0, max=dim - 1)]
          y = Shaped(Transpose(Sampled(x, places, mode), perm=[0, 2, 1]), shape(y))

      # The images lie one below the other, so that none is copied for each box.
      - id: roialign-by-gather
        match: |
          y = RoiAlign(x, boxes, images, output_height=height, output_width=width, sampling_ratio=sampling_ratio,
                       spatial_scale=scale, coordinate_transformation_mode=grid, mode=mode)
        let: |
          batch, channels, *dims = shape(x)
          shift, k = 0.5 if grid == "half_pixel" else 0, sampling_ratio
        where: sampling_ratio > 0 and mode == "avg"
        replace: |
          corners, places, inside = Affine(boxes, scale, -shift), [], []
          for column, n, dim, layout in zip([1, 0], [height, width], dims, [[-1, height * k, 1], [-1, 1, width * k]]):
              start = Part(corners, 1, column, column + 1)
              extent = Sub(Part(corners, 1, column + 2, column + 3), start)
              shares = cast((arange(0, n * k) + 0.5) / (n * k), "float32")
              place = Reshape(Add(start, Mul(extent if shift else Max(extent, 1), shares)), layout)
              inside += [Cast(Not(Or(Less(place, -1), Greater(place, dim))), to="float32")]
              places += [Clip(place, min=0, max=dim - 1)]
          below = Reshape(Mul(Cast(images, to="float32"), dims[0]), [-1, 1, 1])
          spread = zeros([height * k, width * k], "float32")
          points = [Reshape(Add(place, spread), [1, -1]) for place in [Add(places[0], below), places[1]]]
          column = Shaped(Permuted(x, [1, 0, 2, 3]) if batch > 1 else x, [1, channels, batch * dims[0], dims[1]])
          found = Reshape(Sampled(column, points, "linear"), [-1, height * k, width * k, channels])
          found = Mul(Transpose(found, perm=[0, 3, 1, 2]), Unsqueeze(Mul(*inside), axes=[1]))
          y = AveragePool(found, kernel_shape=[k, k], strides=[k, k])

      - id: deformconv-by-gather
        match: |
          y = DeformConv(x, w, offsets, optional(b), optional(mask), strides=strides, pads=pads, dilations=gaps, group=group,
                         offset_group=sets, kernel_shape=_)
        let: |
          x: [batch, channels, H, W]
          w: [filters, depth, rows, columns]
          y: [_, _, height, width]
        where: is_static(x)
        replace: |
          moves, places = Reshape(offsets, [batch * sets, rows * columns, 2, height * width]), []
          for axis, taps, results in [[0, [-1, 1, 1, 1], [-1, 1]], [1, [-1, 1, 1], [-1]]]:
              tap = reshape(arange(0, shape(w)[2 + axis]) * default(gaps, [1, 1])[axis], taps)
              start = reshape(arange(0, shape(y)[2 + axis]) * default(strides, [1, 1])[axis] - default(pads, [0, 0])[axis], results)
              plain = cast(flatten(broadcast_to(tap + start, [rows, columns, height, width])), "float32")
              places += [Add(Reshape(Part(moves, 2, axis, axis + 1), [batch * sets, -1]), plain)]
          found = Transpose(Sampled(Shaped(x, [batch * sets, channels // sets, H, W]), places, "linear"), perm=[0, 2, 1])
          weighted = Mul(found, Reshape(mask, [batch * sets, 1, -1])) if mask else found
          y = Conv(Reshape(weighted, [batch, -1, height, width]), Reshape(w, [filters, -1, 1, 1]), b, kernel_shape=[1, 1], group=group)

      - id: stft-by-conv
        match: y = STFT(x, hop, optional(window), optional(_length), onesided=onesided)
        let: |
          x: [_, _, parts]
          n = size(window) if window else int(flatten(_length)[0])
          bins = n // 2 + 1 if onesided else n
        where: dtype(x) == "float32" and is_const(hop, window) and is_finite(x)
        replace: |
          basis = fourier(n, n, bins, parts, -1) * (reshape(window, [-1, 1, 1, 1]) if window else 1)
          w = cast(reshape(transpose(basis, [2, 3, 1, 0]), [-1, parts, n]), "float32")
          frames = Conv(Transpose(x, perm=[0, 2, 1]), w, kernel_shape=[n], strides=[int(flatten(hop)[0])])
          y = Reshape(Transpose(frames, perm=[0, 2, 1]), [0, 0, bins, 2])

      - id: dft-by-matmul
        match: y = DFT(x, optional(size_of), axis=given, inverse=inverse, onesided=onesided)
        let: |
          axis, last, parts = int(default(given, -2)) % rank(x), rank(x) - 2, shape(x)[-1]
          n = int(flatten(size_of)[0]) if size_of else shape(x)[axis]
          length, bins = min(n, shape(x)[axis]), n // 2 + 1 if onesided else n
        where: dtype(x) == "float32" and is_const(size_of) and not (inverse and onesided) and is_finite(x)
        replace: |
          basis = fourier(length, n, bins, parts, 1 if inverse else -1) / (n if inverse else 1)
          rows = Reshape(Exchanged(Part(x, axis, 0, length), axis, last), [0] * last + [length * parts])
          found = MatMul(rows, cast(reshape(basis, [length * parts, -1]), "float32"))
          y = Exchanged(Reshape(found, [0] * last + [bins, 2]), axis, last)

tests:
  - rule: gridsample-by-gather
    opset: [16, 20]
    model: |
      g (float[2,3,4,5] x, float[2,3,6,2] grid) => (float[2,3,3,6] a, float[2,3,3,6] b, float[2,3,3,6] c, float[2,3,3,6] d) {
        a = GridSample (x, grid)
        b = GridSample <padding_mode = "border", align_corners = 1> (x, grid)
        c = GridSample <padding_mode = "reflection"> (x, grid)
        d = GridSample <mode = "nearest"> (x, grid)
      }
    expect: {matches: 4}
  - rule: gridsample-by-gather
    opset: 20
    model: g (float[1,2,3,4,5] x, float[1,2,3,2,3] grid) => (float[1,2,2,3,2] y) { y = GridSample (x, grid) }
  - rule: roialign-by-gather
    opset: [11, 16]
    model: |
      g (float[2,3,8,9] x) => (float[3,3,2,3] y)
        <float[3,4] boxes = {1, 2, 9, 13, -6, -5, 3.5, 4, 10, 10, 25, 22}, int64[3] images = {1, 0, 1}> {
        y = RoiAlign <output_height = 2, output_width = 3, sampling_ratio = 2, spatial_scale = 0.5> (x, boxes, images)
      }
  - rule: deformconv-by-gather
    opset: 19
    model: |
      g (float[2,4,6,7] x, float[6,2,3,2] w, float[2,24,3,5] offsets, float[6] b, float[2,12,3,5] mask) => (float[2,6,3,5] y) {
        y = DeformConv <group = 2, offset_group = 2, strides = [2, 1], pads = [1, 0, 1, 0], dilations = [1, 2]> (x, w, offsets, b, mask)
      }
    weights: [w, b]
  - rule: stft-by-conv
    model: |
      g (float[N,T,1] x, float[12] window) => (float[N,F,7,2] y) <int64 hop = {4}> { y = STFT (x, hop, window) }
    weights: [window]
  - rule: dft-by-matmul
    model: |
      g (float[N,6,5,1] x) => (float[N,4,5,2] y, float[N,4,8,2] z) <int64 n = {8}> {
        y = DFT <onesided = 1> (x)  z = DFT <axis = 2, inverse = 1> (y, n)
      }
    expect: {matches: 2}
