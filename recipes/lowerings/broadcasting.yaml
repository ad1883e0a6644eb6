version: 1
description: Broadcasting that is written out, or runs along the channels alone.
import: [shaping]

steps:
  - rewrite:
      - id: equal-ranks
        match: y = (Op := Broadcasting)(*xs, **attrs)
        where: any([rank(x) != rank(y) for x in xs]) and are_aligned(xs)
        replace: y = Op(*[Shaped(x, aligned(x, rank(y))) for x in xs], **attrs)

      # Many runtimes broadcast one value for each channel, and nothing else. Any one block of axes can be the channels.
      - id: broadcast-along-channels
        match: y = (Op := Add | Sub | Mul | Div)(a, b)
        let: |
          is_first_whole = same(size(a), size(y))
          dims = aligned(b if is_first_whole else a, rank(y))
          block = [axis for axis, dim in enumerate(dims) if not same(dim, 1)]
          before, channels, after = around(y, block[0], block[-1]) if block else [1, 1, size(y)]
        where:
          - is_first_whole or same(size(b), size(y))
          - same(prod(dims), channels)
        replace: |
          whole, small = [before, channels, after, 1], [1, channels, 1, 1]
          y = Shaped(Op(Shaped(a, whole if is_first_whole else small), Shaped(b, small if is_first_whole else whole)), shape(y))

      - id: broadcast-written-out
        match: y = (Op := Broadcasting)(*xs, **attrs)
        where: is_static(y) and any([shape(x) != shape(y) for x in xs]) and are_aligned(xs)
        replace: y = Op(*[x if shape(x) == shape(y) else Expand(x, array(shape(y), "int64")) for x in xs], **attrs)

tests:
  - rule: equal-ranks
    model: g (float[N,3,4] a, float[4] b) => (float[N,3,4] y) { y = Sub (b, a) }
    expect: {ops: {Reshape: 1}}
  - rule: equal-ranks
    name: three operands, and an attribute
    model: &others |
      g (bool[3,1] c, float[2,3,4] a, float[4] b) => (float[2,3,4] y, float[2,3,4] z) <float k = {0.75}> {
        y = Where (c, a, b)  z = Mod <fmod = 1> (a, k)
      }
    expect: {matches: 2, where: 'all([rank(x) == 3 for node in nodes("Where") + nodes("Mod") for x in node.inputs])'}
  - rule: broadcast-along-channels
    model: |
      g (float[2,3,4] x, float[4] last, float[2,3,1] rows, float[2,1,4] apart, float one)
      => (float[2,3,4] a, float[2,3,4] b, float[2,3,4] c, float[2,3,4] d) {
        a = Mul (x, last)  b = Sub (rows, x)  c = Add (x, apart)  d = Div (x, one)
      }
    expect: {matches: 3}
  - rule: broadcast-written-out
    model: g (float[3,1] a, float[4] b) => (float[3,4] y) { y = Sub (a, b) }
    expect: {ops: {Expand: 2}}
  - {rule: broadcast-written-out, name: an attribute stays, model: *others, expect: {matches: 2}}
