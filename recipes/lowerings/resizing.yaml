version: 1
description: Resize in the forms that runtimes know, or by Gather, Tile, MatMul or ConvTranspose.
import: [shaping]

define: |
  def Resized(x, mode, grid, rounding, scales):
      y = (Resize | Upsample)(x, mode=mode, scales=scales, sizes=_, roi=_, coordinate_transformation_mode=grid,
                              nearest_mode=rounding, cubic_coeff_a=_, extrapolation_value=_, exclude_outside=_)
      assert is_const(scales) and mode in ["nearest", "linear"]
      assert grid in ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
      return y

  def resized_axes(x, y, scales):
      axes = [axis for axis in range(rank(x)) if not same(shape(x)[axis], shape(y)[axis]) or scales and scales[axis] != 1]
      assert all([is_static(shape(x)[axis], shape(y)[axis]) and shape(y)[axis] > 0 for axis in axes])
      return axes

  def sources(x, y, axis, grid, scales):
      """Where in x each position of y lies. In float32, as runtimes have it, since ties depend on that."""
      old, new = shape(x)[axis], shape(y)[axis]
      scale = array(scales[axis], "float32") if scales else array(new, "float32") / old
      at = cast(arange(0, new), "float32")
      if new == 1 and grid in ["align_corners", "pytorch_half_pixel"]:
          return at
      if grid == "align_corners":
          return at * (old - 1) / (new - 1)
      return at / scale if grid == "asymmetric" else (at + 0.5) / scale - 0.5

  def nearest(x, y, axis, grid, rounding, scales):
      at = sources(x, y, axis, grid, scales)
      rounded = {"floor": floor(at), "ceil": ceil(at), "round_prefer_floor": ceil(at - 0.5), "round_prefer_ceil": floor(at + 0.5)}
      return cast(clip(rounded[rounding], 0, shape(x)[axis] - 1), "int64")

steps:
  - use: [resize_sizes_to_scales, resize_to_convtranspose]
  - rewrite:
      # Upsample's way to pick a pixel, which every runtime has. At whole factors, most others come to the same.
      - id: nearest-as-upsample
        match: y = Resized(x, "nearest", grid, rounding, scales)
        where:
          - is_static(y) and opset() >= 11
          - >
            all([all(nearest(x, y, axis, grid, rounding, scales) == nearest(x, y, axis, "asymmetric", "floor", None))
                 for axis in resized_axes(x, y, scales)])
        replace: |
          y = Resize(x, sizes=shape(y), mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")

      - id: resize-with-sizes
        match: y = Resized(x, mode, grid, rounding, scales)
        where:
          - is_static(y) and opset() >= 11
          - not scales or all([old * k == new for old, k, new in zip(shape(x), scales, shape(y))])
        replace: y = Resize(x, sizes=shape(y), mode=mode, coordinate_transformation_mode=grid, nearest_mode=rounding)

      - id: nearest-by-tile
        match: y = Resized(x, "nearest", grid, rounding, scales)
        let: |
          axes = resized_axes(x, y, scales)
          factors = [shape(y)[axis] // shape(x)[axis] for axis in axes]
        where: >
          all([k * shape(x)[axis] == shape(y)[axis]
               and all(nearest(x, y, axis, grid, rounding, scales) == arange(0, shape(y)[axis]) // k)
               for axis, k in zip(axes, factors)])
        replace: |
          for axis, k in reversed(zip(axes, factors)):
              before, n, after = around(x, axis, axis)
              copies = Tile(Shaped(x, [before, n, 1, after]), [1, 1, k, 1])
              x = Shaped(copies, shape(x)[:axis] + [n * k] + shape(x)[axis + 1:])
          y = x

      - id: nearest-by-gather
        match: y = Resized(x, "nearest", grid, rounding, scales)
        replace: |
          picked = x
          for axis in resized_axes(x, y, scales):
              picked = Gather(picked, nearest(x, y, axis, grid, rounding, scales), axis=axis)
          y = picked

      # Along one axis, interpolation is a matrix with a triangle of weights for each new position.
      - id: linear-by-matmul
        match: y = Resized(x, "linear", grid, _, scales)
        where: is_float(x) and rank(x) >= 2 and is_finite(x)
        replace: |
          result, last = x, rank(x) - 1
          for axis in resized_axes(x, y, scales):
              n = shape(x)[axis]
              at = clip(sources(x, y, axis, grid, scales), 0, n - 1)
              weights = maximum(1 - abs(reshape(arange(0, n), [-1, 1]) - at), 0)
              result = Exchanged(MatMul(Exchanged(result, axis, last), weights), axis, last)
          y = result

      # Four pixels count, by Keys' curve. One beyond the edge is the edge's, unless it is excluded.
      - id: cubic-by-matmul
        match: |
          y = Resize(x, mode="cubic", scales=scales, sizes=_, roi=_, coordinate_transformation_mode=grid, nearest_mode=_,
                     cubic_coeff_a=a, extrapolation_value=_, exclude_outside=excludes)
        where:
          - is_float(x) and rank(x) >= 2 and is_finite(x) and is_const(scales)
          - grid in ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
        replace: |
          result, last = x, rank(x) - 1
          for axis in resized_axes(x, y, scales):
              n, at = shape(x)[axis], sources(x, y, axis, grid, scales)
              weights = zeros([n, size(at)], "float32")
              for tap in [floor(at) + more for more in [-1, 0, 1, 2]]:
                  d = abs(at - tap)
                  share = where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a)
                  weights = weights + where(reshape(arange(0, n), [-1, 1]) - (tap if excludes else clip(tap, 0, n - 1)) == 0, share, 0)
              result = Exchanged(MatMul(Exchanged(result, axis, last), weights / sum(weights, axis=0)), axis, last)
          y = result

      - id: resize-in-2d
        match: y = Resize(x, scales=scales, sizes=_, roi=_, **attrs)
        where: rank(x) == 3 and "axes" not in attrs and is_const(scales) and (scales or is_static(y)) and not like(producer(y).attr.coordinate_transformation_mode, "tf_crop*")
        replace: |
          image = Unsqueeze(x, axes=[2])
          own = {"scales": scales[:2] + [1.0] + scales[2:]} if scales else {"sizes": shape(y)[:2] + [1] + shape(y)[2:]}
          y = Squeeze(Resize(image, **own, **attrs), axes=[2])

tests:
  - rule: cubic-by-matmul
    model: |
      g (float[1,2,5,6] x) => (float[1,2,10,4] y, float[1,2,10,4] z) <int64[4] sizes = {1, 2, 10, 4}> {
        y = Resize <mode = "cubic"> (x, "", "", sizes)
        z = Resize <mode = "cubic", exclude_outside = 1, cubic_coeff_a = -0.5, coordinate_transformation_mode = "asymmetric"> (x, "", "", sizes)
      }
    expect: {matches: 2}
  - rule: resize-in-2d
    model: g (float[N,2,T] x) => (float[N,2,U] y) <float[3] k = {1, 1, 2}> { y = Resize <mode = "linear"> (x, "", k) }
  - rule: nearest-as-upsample
    model: &nearest |
      g (float[1,2,3,4] x) => (float[1,2,6,12] a, float[1,2,5,3] b, float[1,2,4,4] c)
      <float[4] whole = {1, 1, 2, 3}, int64[4] sizes = {1, 2, 5, 3}, float[4] odd = {1, 1, 1.5, 1.2}> {
        a = Resize (x, , whole)
        b = Resize <coordinate_transformation_mode = "align_corners", nearest_mode = "ceil"> (x, , , sizes)
        c = Resize <nearest_mode = "round_prefer_ceil"> (x, , odd)
      }
    expect: {matches: 1}
  - {rule: resize-with-sizes, model: *nearest, expect: {matches: 2}}
  - {rule: nearest-by-tile, model: *nearest, expect: {matches: 1}}
  - {rule: nearest-by-gather, model: *nearest, expect: {matches: 3}}
  - rule: linear-by-matmul
    model: |
      g (float[N,2,3,4] x) => (float[N,2,6,12] a, float[N,2,4,2] b, float[N,2,4,2] c)
      <float[4] whole = {1, 1, 2, 3}, float[4] odd = {1, 1, 1.5, 0.6}> {
        a = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, , whole)
        b = Resize <mode = "linear"> (x, , odd)
        c = Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (x, , odd)
      }
    expect: {matches: 3}
  - rule: linear-by-matmul
    opset: 9
    model: g (float[1,2,3,4] x) => (float[1,2,6,8] y) <float[4] k = {1, 1, 2, 2}> { y = Upsample <mode = "linear"> (x, k) }
