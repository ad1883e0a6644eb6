version: 1
description: |
  Replace the Focus stem of YOLOv5 and YOLOX, whose strided Slices many NPUs lack, by a Conv.
  The Slices may come in any order. Height and width may be dynamic, since Focus itself only runs on even sizes.
import: [spellings]

# Focus moves the four pixels of each 2x2 block into channels. A Conv over those channels is a Conv over the image,
# with twice the kernel, strides and pads, and the same weights interleaved.
define: |
  def Thinned(x, starts, steps):
      y = normal(Slice(x, starts=starts, ends=[inf, inf, inf, inf], steps=steps))
      assert all([0 <= start < step for start, step in zip(starts, steps)])
      return y

  def Pixel(x, first, second):
      """One pixel of each block, by one Slice or by two. `first` and `second` get their starts."""
      return (Thinned(x, first, [1, 1, 2, 2])
              | Thinned(Thinned(x, first, [1, 1, 2, 1]), second, [1, 1, 1, 2])
              | Thinned(Thinned(x, first, [1, 1, 1, 2]), second, [1, 1, 2, 1]))

  def Focus(x, first, second):
      y = normal(Concat(*Pixel(x, each(first), each(second)), axis=1))
      assert sorted(corners(first, second)) == [0, 1, 2, 3]
      assert is_static(shape(x)[1]) and dtype(x) in ["float32", "float16"]
      return y

  def corners(first, second):
      """Which pixel of a block each branch takes, counting row by row."""
      return [int((array(a) + default(b, 0)) @ [0, 0, 2, 1]) for a, b in zip(first, second)]

steps:
  - rewrite:
      - id: focus-into-conv
        shared: allow                           # for the Slices
        match: |
          focus = Focus(x, first, second)
          y = Conv(focus, w, optional(bias), strides=strides, pads=pads, kernel_shape=_)
        where: is_private(focus)
        replace: |
          m, _, kh, kw = shape(w)
          channels = shape(x)[1]
          blocks = reshape(take(reshape(w, [m, 4, -1]), argsort(corners(first, second)), 1), [m, 2, 2, channels, kh, kw])
          w2 = reshape(transpose(blocks, [0, 3, 4, 1, 5, 2]), [m, channels, 2 * kh, 2 * kw])
          y = Conv(x, w2, bias, kernel_shape=[2 * kh, 2 * kw],
                   strides=[2 * s for s in strides], pads=[2 * p for p in pads])

      # With no plain Conv to join, a 2x2 Conv of zeros and ones picks the pixels.
      - id: focus-alone
        shared: allow
        match: y = Focus(x, first, second)
        where: is_finite(x)
        replace: |
          channels = shape(x)[1]
          blocks = take(reshape(eye(4 * channels), [-1, 4, channels]), argsort(corners(first, second)), 1)
          w = reshape(transpose(blocks, [0, 2, 1]), [-1, channels, 2, 2])
          y = Conv(x, w, kernel_shape=[2, 2], strides=[2, 2])

tests:
  - name: two Slices in a row, the first shared, at a dynamic size
    opset: [10, 13, 21]
    model: |
      g (float[N,3,H,W] x, float[4,12,3,3] w, float[4] bias) => (float[N,4,?,?] y)
      <int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i3 = {3}, int64[1] end = {2147483647}> {
        even = Slice (x, i0, end, i2, i2)
        odd = Slice (x, i1, end, i2, i2)
        a = Slice (even, i0, end, i3, i2)
        b = Slice (odd, i0, end, i3, i2)
        c = Slice (even, i1, end, i3, i2)
        d = Slice (odd, i1, end, i3, i2)
        focus = Concat <axis = 1> (a, b, c, d)
        y = Conv <pads = [1, 1, 1, 1]> (focus, w, bias)
      }
    weights: [w, bias]
    expect: {matches: {focus-into-conv: 1}, ops: {Slice: 0, Concat: 0, Conv: 1}}
  - name: one Slice on two axes, in another order, with no Conv after it
    model: |
      g (float[1,2,4,6] x) => (float[1,8,2,3] y)
      <int64[2] s0 = {1, 0}, int64[2] s1 = {1, 1}, int64[2] s2 = {0, 0}, int64[2] s3 = {0, 1},
       int64[2] ends = {6, 4}, int64[2] axes = {-1, -2}, int64[2] steps = {2, 2}> {
        a = Slice (x, s0, ends, axes, steps)
        b = Slice (x, s1, ends, axes, steps)
        c = Slice (x, s2, ends, axes, steps)
        d = Slice (x, s3, ends, axes, steps)
        y = Concat <axis = 1> (a, b, c, d)
      }
    expect: {matches: {focus-alone: 1}, ops: {Slice: 0, Conv: 1}}
  - name: Slices that stop short of the end stay
    model: |
      g (float[1,2,6,6] x) => (float[1,8,2,2] y)
      <int64[2] s0 = {0, 0}, int64[2] s1 = {1, 0}, int64[2] s2 = {0, 1}, int64[2] s3 = {1, 1},
       int64[2] ends = {4, 4}, int64[2] axes = {2, 3}, int64[2] steps = {2, 2}> {
        a = Slice (x, s0, ends, axes, steps)
        b = Slice (x, s1, ends, axes, steps)
        c = Slice (x, s2, ends, axes, steps)
        d = Slice (x, s3, ends, axes, steps)
        y = Concat <axis = 1> (a, b, c, d)
      }
    expect: {unchanged: true}
  - name: zeros in a kernel would turn the log of 0 into NaN
    model: |
      g (float[1,1,2,2] image) => (float[1,4,1,1] y)
      <int64[2] s0 = {0, 0}, int64[2] s1 = {1, 0}, int64[2] s2 = {0, 1}, int64[2] s3 = {1, 1},
       int64[2] two = {2, 2}, int64[2] axes = {2, 3}> {
        x = Log (image)
        a = Slice (x, s0, two, axes, two)  b = Slice (x, s1, two, axes, two)
        c = Slice (x, s2, two, axes, two)  d = Slice (x, s3, two, axes, two)
        y = Concat <axis = 1> (a, b, c, d)
      }
    expect: {unchanged: true}
