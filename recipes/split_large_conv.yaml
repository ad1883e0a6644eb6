version: 1
description: Split a Conv whose kernel is too large for the NPU into a sum of small ones.
import: [shaping]
params:
  max_kernel: {type: int, default: 7, help: The largest kernel that the target takes.}

steps:
  - require:
      where: max_kernel >= 1
      message: max_kernel has to be at least 1

  # Each piece of the kernel sees the image from its own offset, which is a matter of less padding on that side.
  - rewrite:
      id: split-kernel
      repeat: true
      match: y = Conv(x, w, optional(b), kernel_shape=kernel, pads=pads, dilations=gaps, strides=strides, group=group)
      let: |
        n, axis = len(kernel), index(kernel, max(kernel))
        length, gap = kernel[axis], gaps[axis]
      where:
        - length > max_kernel
        # Every piece has to reach some of the image.
        - max(pads[axis], pads[n + axis]) == 0 or shape(x)[2 + axis] > (length - 1) * gap - min(pads[axis], pads[n + axis])
      replace: |
        total, width = None, max_kernel * int(ceil(length / max_kernel / 8))    # at most 8 pieces in one round
        for start in range(0, length, width):
            end = min(start + width, length)
            own = [p - start * gap if i == axis else p - (length - end) * gap if i == n + axis else p
                   for i, p in enumerate(pads)]
            sizes = kernel[:axis] + [end - start] + kernel[axis + 1:]
            piece = Conv(Cropped(x, own), Part(w, 2 + axis, start, end), None if total else b,
                         kernel_shape=sizes, pads=without_crops(own), strides=strides, group=group,
                         dilations=[d if k > 1 else 1 for d, k in zip(gaps, sizes)])
            total = Add(total, piece) if total else piece
        y = total

  - fold: {}

tests:
  - name: a padded, strided kernel of 9 by 11
    model: |
      g (float[1,4,20,21] x, float[6,2,9,11] w, float[6] b) => (float[1,6,10,7] y) {
        y = Conv <pads = [4, 5, 4, 3], strides = [2, 3], group = 2> (x, w, b)
      }
    weights: [w, b]
    expect: {ops: {Conv: 4, Add: 3}}
  - name: a dilated kernel, tap by tap
    with: {max_kernel: 1}
    model: |
      g (float[1,2,16] x, float[3,2,3] w) => (float[1,3,16] y) { y = Conv <pads = [4, 4], dilations = [4]> (x, w) }
    weights: [w]
    expect: {ops: {Conv: 3}}
  - name: a kernel that is small enough stays
    model: |
      g (float[1,2,9,9] x, float[3,2,7,7] w) => (float[1,3,3,3] y) { y = Conv (x, w) }
    expect: {unchanged: true}
