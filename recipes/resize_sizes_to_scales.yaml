version: 1
description: |
  Give Resize constant `scales` in place of `sizes`, which some converters cannot read.
  Sizes that the graph computes are fine if each is a number, or a whole multiple of a dynamic dim.

steps:
  - rewrite:
      id: sizes
      match: y = Resize(x, sizes=sizes, scales=_, axes=axes, keep_aspect_ratio_policy="stretch", **attrs)
      let: |
        dims = zip(shape(x), shape(y))                  # all of them, so `axes` is no longer needed
        ratios = array([ratio(new, old) for old, new in dims], "float32")
        # The size will be floor(old * scale), and float32 may round a ratio down. Those get the next float up.
        short = [is_static(old) and old * float(k) < new for [old, new], k in zip(dims, ratios)]
        scales = where(array(short), ratios * (1 + 2**-23), ratios)
      where:
        - sizes is not None
        - all([old > 0 if is_static(old) else ratio(new, old) % 1 == 0 for old, new in dims])
        # The nudge is harmless to interpolation, but moves a nearest sample that lies right on the border of a pixel.
        - >
          not any(short) or not matches(y, Resize(_, mode="nearest", **_))
          or matches(y, Resize(_, coordinate_transformation_mode="asymmetric", nearest_mode="floor", **_))
          and all([old * new < 2**21 and all(arange(1, new) * old % new != 0)
                   for [old, new], nudged in zip(dims, short) if nudged])
        - axes is None or not matches(y, Resize(_, coordinate_transformation_mode="tf_crop_and_resize", **_))
      replace: y = Resize(x, scales=scales, **attrs)

tests:
  - name: twice the size
    opset: [13, 19]
    model: |
      g (float[1,2,3,4] x) => (float[1,2,6,8] y) <int64[4] sizes = {1, 2, 6, 8}> { y = Resize (x, , , sizes) }
    expect: &doubled {matches: 1, where: ['nodes("Resize")[0].attr.scales == [1, 1, 2, 2]']}
  - name: computed from a dynamic shape, where roi and scales have to be given
    opset: 11
    model: |
      g (float[N,2,H,W] x) => (float[N,2,?,?] y) <float[0] none = {}, int64[4] k = {1, 1, 2, 2}> {
        old = Shape (x)
        sizes = Mul (old, k)
        y = Resize (x, none, none, sizes)
      }
    expect: *doubled
  - name: axes, and ratios that float32 rounds down
    opset: 18
    model: |
      g (float[N,2,41,13] x) => (float[N,2,47,25] y, float[N,2,47,25] z) <int64[2] sizes = {25, 47}> {
        y = Resize <axes = [3, 2], mode = "linear"> (x, , , sizes)
        z = Resize <axes = [3, 2], coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, , , sizes)
      }
    expect: {matches: 2, shapes: {y: [N, 2, 47, 25]}}
  - name: a fixed size from a dynamic one stays
    model: |
      g (float[1,2,H,W] x) => (float[1,2,6,8] y) <int64[4] sizes = {1, 2, 6, 8}> { y = Resize (x, , , sizes) }
    expect: {unchanged: true}
  - name: a nearest Resize whose samples would move stays
    model: |
      g (float[1,1,6] x) => (float[1,1,10] y) <int64[3] sizes = {1, 1, 10}> {
        y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, , , sizes)
      }
    expect: {unchanged: true}
