version: 1
description: |
  Say that strided layers pad as TensorFlow's SAME does, so that their padding follows a new size.
  Exporters write down the amounts for one size. At the old size the results stay.
import: [spellings]

define: |
  def is_same(pads, x, kernel, strides):
      totals = [max(k - 1 - (n - 1) % s, 0) for n, k, s in zip(shape(x)[2:], kernel, strides)]
      return max(strides) > 1 and any(pads) and pads == [t // 2 for t in totals] + [t - t // 2 for t in totals]

steps:
  - rewrite:
      - id: pads
        match: |
          y = (Op := Conv | MaxPool | AveragePool)(x, *weights, auto_pad="NOTSET", pads=pads, kernel_shape=kernel,
                                                   strides=strides, dilations=gaps, **attrs)
        where: is_same(pads, x, kernel, strides) and max(gaps) == 1
        replace: y = Op(x, *weights, auto_pad="SAME_UPPER", kernel_shape=kernel, strides=strides, **attrs)

      - id: pad-node
        match: |
          framed = normal(Pad(x, pads=frame, mode="constant", constant_value=fill))
          y = (Op := Conv | MaxPool)(framed, *weights, pads=own, kernel_shape=kernel, strides=strides,
                                     dilations=gaps, **attrs)
        let: pads = with_frame(own, frame)
        where:
          - not any(own) and sum(frame) == sum(pads) and is_same(pads, x, kernel, strides) and max(gaps) == 1
          - fill == 0 if Op == "Conv" else fill < -6e4 or fill == 0 and matches(x, Relu(_))
        replace: y = Op(x, *weights, auto_pad="SAME_UPPER", kernel_shape=kernel, strides=strides, **attrs)

tests:
  - name: as amounts, and as a node
    opset: [11, 18]
    model: |
      g (float[1,1,8,8] x, float[1,1,3,3] w) => (float[1,1,2,2] y) <int64[8] frame = {0, 0, 0, 0, 0, 0, 1, 1}> {
        a = Conv <strides = [2, 2], pads = [0, 0, 1, 1]> (x, w)
        p = Pad (a, frame)
        y = Conv <strides = [2, 2]> (p, w)
      }
    weights: [w]
    expect: {matches: {pads: 1, pad-node: 1}}
  - name: torch's own padding
    model: |
      g (float[1,1,8,8] x, float[1,1,3,3] w) => (float[1,1,4,4] y) {
        y = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)
      }
    weights: [w]
    expect: {unchanged: true}
