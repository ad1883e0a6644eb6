version: 1
description: |
  Replace Resize and Upsample by whole factors with a depthwise ConvTranspose, for NPUs that lack them.
  Only modes that come out exactly are replaced. A linear one also needs a Pad in `edge` mode.

define: |
  def factors(x, y):
      """From the shapes, so that `scales`, `sizes` and `axes` are all read alike."""
      return [ratio(new, old) for old, new in zip(shape(x), shape(y))]

  def Enlarged(x, mode, grid, rounding):
      y = (Resize | Upsample)(x, mode=mode, scales=scales, coordinate_transformation_mode=grid, nearest_mode=rounding,
                              keep_aspect_ratio_policy=optional("stretch"), **_)
      k = factors(x, y)
      assert rank(x) in [3, 4, 5] and is_static(shape(x)[1]) and dtype(x) in ["float32", "float16"]
      assert all(array(k + values(scales or [])) % 1 == 0) and min(k) == 1, "the factors have to be whole"
      assert k[:2] == [1, 1] and 1 < max(k) <= 128 and grid != "tf_crop_and_resize"
      return y

steps:
  - rewrite:
      # Each pixel becomes a block of itself, which is a kernel of ones as large as the stride.
      - id: nearest
        match: y = Enlarged(x, mode, grid, rounding)
        let: &sizes |
          strides = factors(x, y)[2:]
          channels = shape(x)[1]
          centred = grid in ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"]
        where: >
          all([k == 1 or same(n, 1) for k, n in zip(strides, shape(x)[2:])])
          or mode == "nearest" and (
            centred and rounding in ["round_prefer_floor", "round_prefer_ceil"]
            or grid in ["asymmetric", "tf_half_pixel_for_nn"] and rounding == "floor"
            or grid == "asymmetric" and rounding == "round_prefer_floor" and max(strides) == 2
            or grid == "align_corners" and like(rounding, "round*") and max(strides) == 2 and max(shape(x)[2:]) <= 512)
        replace: |
          w = ones([channels, 1] + strides)
          if matches(x, DequantizeLinear(_, **_)):                        # so that it runs in integers too
              w = DequantizeLinear(cast(w, "int8"), array(1, dtype(x)), array(0, "int8"))
          y = ConvTranspose(x, w, kernel_shape=strides, strides=strides, group=channels)

      # Each pixel spreads as a triangle. Resize repeats the border where ConvTranspose would see zeros, hence the Pad.
      - id: linear
        match: y = Enlarged(x, mode, grid, _)
        let: *sizes
        where: mode in ["linear", "bilinear"] and rank(x) == 4 and (centred or grid == "asymmetric")
        replace: |
          reach = [k // 2 if centred else k - 1 for k in strides]         # of a triangle, before its own block
          kernel = [k + k // 2 * 2 if centred else 2 * k - 1 for k in strides]
          rows, columns = [1 - abs(arange(0, n) - (n - 1) / 2) / k for n, k in zip(kernel, strides)]
          w = broadcast_to(reshape(rows, [-1, 1]) * columns, [channels, 1] + kernel)
          crop = [k + r for k, r in zip(strides, reach)] + [n - r for n, r in zip(kernel, reach)]
          framed = Pad(x, pads=[0, 0, 1, 1] * 2, mode="edge")
          y = ConvTranspose(framed, w, kernel_shape=kernel, strides=strides, pads=crop, group=channels)

tests:
  - name: nearest and linear at a dynamic size, in the default modes of each opset
    opset: [13, 19]
    model: |
      g (float[N,2,H,W] x) => (float[N,2,?,?] y, float[N,2,?,?] z) <float[4] scales = {1, 1, 2, 3}> {
        y = Resize (x, , scales)
        z = Resize <mode = "linear"> (x, , scales)
      }
    expect: &both {matches: {nearest: 1, linear: 1}, ops: {Resize: 0, Upsample: 0, ConvTranspose: 2}}
  - name: the first Resize
    opset: 10
    model: |
      g (float[1,2,3,4] x) => (float[1,2,12,4] y, float[1,2,12,4] z) <float[4] scales = {1, 1, 4, 1}> {
        y = Resize (x, scales)
        z = Resize <mode = "linear"> (x, scales)
      }
    expect: *both
  - name: Upsample
    opset: 7
    model: |
      g (float[1,2,3,4] x) => (float[1,2,6,12] y, float[1,2,6,12] z) {
        y = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x)
        z = Upsample <scales = [1.0, 1.0, 2.0, 3.0], mode = "linear"> (x)
      }
    expect: *both
  - name: sizes and axes, in torch's mode
    opset: 18
    model: |
      g (float[1,2,3] x) => (float[1,2,9] y) <int64[1] sizes = {9}> {
        y = Resize <axes = [2], coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, , , sizes)
      }
    expect: {matches: 1}
  - name: shifted samples, aligned corners, and a scale that only looks whole, stay
    model: |
      g (float[1,1,3,3] x) => (float[1,1,6,6] a, float[1,1,6,6] b, float[1,1,6,6] c)
      <float[4] twice = {1, 1, 2, 2}, float[4] more = {1, 1, 2.3, 2.3}> {
        a = Resize <nearest_mode = "floor"> (x, , twice)
        b = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, , twice)
        c = Resize (x, , more)
      }
    expect: {unchanged: true}
