version: 1
description: Fold a Pad with zeros into the Conv or the AveragePool after it.
import: [spellings]

# MaxPool is left alone, since it pads with -inf.
steps:
  - rewrite:
      - id: pad-conv
        repeat: true
        match: y = Conv(Framed(x, added), w, optional(b), pads=own, **attrs)
        replace: y = Conv(x, w, b, pads=with_frame(own, added), **attrs)

      - id: pad-averagepool
        match: |
          y = AveragePool(Framed(x, added), pads=own, count_include_pad=counts, kernel_shape=kernel, strides=strides,
                          ceil_mode=ceil)
        where:
          - opset() >= 7 and (counts or not any(own))
          - not ceil or max(strides) == 1                               # or a last window may hang over the edge
          - all(array(with_frame(own, added)) < array(kernel * 2))      # runtimes refuse pads of the kernel's size
        replace: y = AveragePool(x, pads=with_frame(own, added), count_include_pad=1, kernel_shape=kernel, strides=strides)

tests:
  - name: pads as an attribute, added to the Conv's own
    opset: [7, 10]
    model: |
      g (float[N,2,4,4] x, float[3,2,3,3] w) => (float[N,3,4,5] y) {
        p = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2]> (x)
        y = Conv <pads = [1, 0, 0, 1]> (p, w)
      }
    weights: [w]
    expect: {matches: 1, ops: {Pad: 0}}
  - name: pads as an input, before a Conv with auto_pad
    opset: [11, 13, 21]
    model: |
      g (float[1,2,5] x, float[3,2,3] w, float[3] b) => (float[1,3,4] y) <int64[6] pads = {0, 0, 1, 0, 0, 2}> {
        p = Pad (x, pads)
        y = Conv <auto_pad = "SAME_UPPER", strides = [2]> (p, w, b)
      }
    weights: [w, b]
    expect: {matches: 1}
  - name: pads for listed axes
    opset: 18
    model: |
      g (float[1,2,4,4] x, float[3,2,3,3] w) => (float[1,3,2,5] y) <int64[2] pads = {1, 2}, int64[1] axes = {-1}> {
        p = Pad (x, pads, "", axes)
        y = Conv (p, w)
      }
    weights: [w]
    expect: {matches: 1}
  - name: the zeros count in an average, unless they reach the kernel's size
    opset: [7, 10]
    model: |
      g (float[N,2,4] x) => (float[N,2,4] y, float[N,2,5] z) {
        p = Pad <pads = [0, 0, 0, 0, 0, 1]> (x)
        y = AveragePool <kernel_shape = [2]> (p)
        q = Pad <pads = [0, 0, 0, 0, 0, 2]> (x)
        z = AveragePool <kernel_shape = [2]> (q)
      }
    expect: {ops: {Pad: 1}}
  - name: a reflection, another value, a crop and padded channels stay
    opset: 10
    model: |
      g (float[1,2,4] x, float[1,2,1] w) => (float[1,1,6] a, float[1,1,6] b, float[1,1,4] c, float[1,1,6] d) {
        p = Pad <pads = [0, 0, 1, 0, 0, 1], mode = "reflect"> (x)
        a = Conv (p, w)
        q = Pad <pads = [0, 0, 1, 0, 0, 1], value = 1.0> (x)
        b = Conv (q, w)
        r = Pad <pads = [0, 0, 1, 0, 0, -1]> (x)
        c = Conv (r, w)
        s = Pad <pads = [0, 1, 0, 0, 0, 0]> (a)
        d = Conv (s, w)
      }
    weights: [w]
    expect: {unchanged: true}
