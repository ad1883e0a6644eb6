version: 1
description: Split a MaxPool whose kernel is too large for the NPU into a chain of small ones.
params:
  max_kernel: {type: int, default: 3, help: The largest kernel that the target takes.}

steps:
  - require:
      where: max_kernel >= 2
      message: max_kernel has to be at least 2

  - rewrite:
      # A maximum of maxima: a window of m and then one of k - m + 1 cover a window of k. The last pool does the stride.
      - id: split
        repeat: true
        match: y, *indices = MaxPool(x, kernel_shape=kernel, pads=pads, strides=strides, ceil_mode=ceil_mode, storage_order=_)
        where:
          - max(kernel) > max_kernel
          - not indices                                 # they would point into the wrong tensor
          - not ceil_mode or max(strides) == 1          # a window that hangs over the edge could be lost
        let: |
          first = [min(k, max_kernel) for k in kernel]
          rest = [k - m + 1 for k, m in zip(kernel, first)]
          # The first pool keeps the size where it can, and takes more if the rest would get a pad as large as its kernel.
          first_pads = [max(min(p, m // 2), p - r + 1) for p, m, r in zip(pads, first * 2, rest * 2)]
          rest_pads = [p - q for p, q in zip(pads, first_pads)]
        replace: |
          y = MaxPool(MaxPool(x, kernel_shape=first, pads=first_pads), kernel_shape=rest, pads=rest_pads, strides=strides)

      # The chains of an SPP block begin alike, so 5, 9 and 13 need six pools of 3, not twelve.
      - id: share
        repeat: true
        match: |
          a = MaxPool(x, **attrs)
          b = MaxPool(x, **attrs)
        where: a is not b and not is_output(b)
        replace: b = a

tests:
  - name: an SPP block of a dynamic size
    opset: [7, 12, 22]
    model: |
      g (float[1,2,H,W] x) => (float[1,6,H,W] y) {
        a = MaxPool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]> (x)
        b = MaxPool <kernel_shape = [9, 9], pads = [4, 4, 4, 4]> (x)
        c = MaxPool <kernel_shape = [13, 13], pads = [6, 6, 6, 6]> (x)
        y = Concat <axis = 1> (a, b, c)
      }
    expect: {ops: {MaxPool: 6}}
  - name: an oblong kernel with strides and uneven pads
    with: {max_kernel: 4}
    model: |
      g (float[1,2,15,9] x) => (float[1,2,7,3] y) {
        y = MaxPool <kernel_shape = [9, 2], strides = [2, 3], pads = [7, 1, 0, 0]> (x)
      }
    expect: {ops: {MaxPool: 3}}
  - name: auto_pad
    model: |
      g (float[1,2,11] x) => (float[1,2,6] y) {
        y = MaxPool <kernel_shape = [6], strides = [2], auto_pad = "SAME_UPPER"> (x)
      }
    expect: {ops: {MaxPool: 3}}
  - name: a small pool, and one with indices, stay
    model: |
      g (float[1,1,7] x) => (float[1,1,5] y, float[1,1,3] z, int64[1,1,3] i) {
        y = MaxPool <kernel_shape = [3]> (x)
        z, i = MaxPool <kernel_shape = [5]> (x)
      }
    expect: {unchanged: true}
