version: 1
description: Softmax, ArgMax, Concat and Slice along the last axis, or along the channels.
import: [shaping]

define: |
  def last_of(x, axis):
      """The last axis that a Softmax spans. Before opset 13, it takes in all after its own."""
      return axis if opset() >= 13 else rank(x) - 1

steps:
  - rewrite:
      - id: softmax-along-last-axis
        match: y = normal((Op := Softmax | LogSoftmax)(x, axis=axis))
        let: last = rank(x) - 1
        where: axis != last and opset() >= 13
        replace: y = Exchanged(Op(Exchanged(x, axis, last), axis=last), axis, last)

      - id: softmax-of-rows
        match: y = normal((Op := Softmax | LogSoftmax)(x, axis=axis))
        let: before, n, after = around(x, axis, last_of(x, axis))
        where: same(after, 1)
        replace: y = Shaped(Op(Shaped(x, [before, n]), axis=1), shape(y))

      - id: softmax-along-channels
        match: y = normal((Op := Softmax | LogSoftmax)(x, axis=axis))
        replace: y = Shaped(Op(Shaped(x, around(x, axis, last_of(x, axis)) + [1]), axis=1), shape(y))

      - id: argmax-along-last-axis
        match: y = normal((Op := ArgMax | ArgMin)(x, axis=axis, keepdims=_, **attrs))
        let: last = rank(x) - 1
        replace: |
          moved = Permuted(x, [i for i in range(rank(x)) if i != axis] + [axis])
          y = Shaped(Op(moved, axis=last, keepdims=1, **attrs), shape(y))

      - id: argmax-along-channels
        match: y = normal((Op := ArgMax | ArgMin)(x, axis=axis, keepdims=_, **attrs))
        replace: y = Shaped(Op(Shaped(x, around(x, axis, axis) + [1]), axis=1, keepdims=1, **attrs), shape(y))

      - id: argmin-by-argmax
        match: y = ArgMin(x, **attrs)
        where: is_float(x)
        replace: y = ArgMax(Neg(x), **attrs)

      - id: concat-along-channels
        match: y = normal(Concat(*xs, axis=axis))
        replace: y = Shaped(Concat(*[Shaped(x, around(x, axis, axis) + [1]) for x in xs], axis=1), shape(y))

      - id: concat-along-last-axis
        match: y = normal(Concat(*xs, axis=axis))
        let: rows = prod(shape(y)[:axis])
        where: axis != rank(y) - 1
        replace: y = Shaped(Concat(*[Shaped(x, [rows, prod(shape(x)[axis:])]) for x in xs], axis=1), shape(y))

      - id: slice-along-channels
        match: y = normal(Slice(x, starts=starts, ends=ends, steps=steps))
        let: axes = sliced_axes(starts, ends, steps)
        where: len(axes) == 1 and axes != [1]
        replace: |
          axis = axes[0]
          part = Slice(Shaped(x, around(x, axis, axis) + [1]), starts=[starts[axis]], ends=[ends[axis]], axes=[1],
                       steps=[steps[axis]] if steps[axis] != 1 else None)
          y = Shaped(part, shape(y))

tests:
  - rule: softmax-along-last-axis
    model: &softmaxes |
      g (float[N,3,4] x) => (float[N,3,4] y, float[N,3,4] z) { y = Softmax <axis = 1> (x)  z = LogSoftmax <axis = -1> (x) }
    expect: {matches: 1}
  - {rule: softmax-of-rows, opset: 11, model: *softmaxes, expect: {matches: 2}}
  - {rule: softmax-of-rows, model: *softmaxes, expect: {matches: 1}}
  - {rule: softmax-along-channels, opset: [11, 13], model: *softmaxes, expect: {matches: 2}}
  - rule: argmax-along-last-axis
    model: &argmaxes |
      g (float[N,3,4] x) => (int64[N,4] y, int64[N,3,1] z) {
        y = ArgMax <axis = 1, keepdims = 0> (x)  z = ArgMin <axis = -1, select_last_index = 1> (x)
      }
    expect: {matches: 2}
  - {rule: argmax-along-channels, model: *argmaxes, expect: {matches: 2}}
  - {rule: argmin-by-argmax, model: *argmaxes, expect: {matches: 1}}
  - rule: concat-along-channels
    model: &concat g (float[2,3,4,2] a, float[2,3,1,2] b) => (float[2,3,5,2] y) { y = Concat <axis = -2> (a, b) }
  - {rule: concat-along-last-axis, model: *concat}
  - rule: slice-along-channels
    model: |
      g (float[2,3,4,5] x) => (float[2,3,2,5] y) <int64[1] one = {1}, int64[1] two = {2}, int64[1] far = {9}> {
        y = Slice (x, one, far, two, two)
      }
    expect: {where: 'nodes("Slice")[0].attr.axes == [1]'}
