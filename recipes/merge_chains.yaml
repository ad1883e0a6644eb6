version: 1
description: Merge runs of Reshape, Transpose, Slice, Cast or Concat into one node each.
import: [spellings]

define: |
  def Nested(parts, axis):
      y = Concat(*parts, axis=own)
      assert is_private(y) and (own == axis or abs(own - axis) == rank(y))
      return y

# With `shared: allow`, the first node stays for its other readers, and goes with the last of them.
steps:
  - rewrite:
      - id: there-and-back
        shared: allow
        match: y = Reshaped(Reshaped(x))
        where: same(shape(x), shape(y))
        replace: y = x

      - id: reshape-last
        repeat: true
        shared: allow
        match: y = Reshape(Reshaped(x), s, **attrs)
        where: all(array(s) != 0)               # a 0 would copy a dim of the tensor between the two
        replace: y = Reshape(x, s, **attrs)

      - id: unsqueezes
        repeat: true
        match: y = normal(Unsqueeze(Unsqueeze(x, axes=first), axes=second))
        let: others = [axis for axis in range(rank(y)) if axis not in second]   # where the inner result's axes land
        replace: y = Unsqueeze(x, axes=sorted(second + [others[axis] for axis in values(first)]))

      - id: reshapes
        repeat: true
        match: y = Reshaped(Reshaped(x))
        let: target = reshape_target(x, y)
        where: is_solvable(target, y)
        replace: y = Reshape(x, array(target, "int64"))

      - id: transposes
        repeat: true
        shared: allow
        match: y = Transpose(Transpose(x, perm=first), perm=second)
        let: perm = [first[axis] for axis in second]
        replace: y = x if perm == sorted(perm) else Transpose(x, perm=perm)

      - id: slices
        repeat: true
        shared: allow
        match: |
          inner = Slice(x, starts=starts1, ends=ends1, axes=axes1, steps=steps1)
          y = Slice(inner, starts=starts2, ends=ends2, axes=axes2, steps=steps2)
        let: |
          axes = [axis if axis >= 0 else axis + rank(x) for axis in values(axes1) + values(axes2)]
          starts, ends = values(starts1) + values(starts2), values(ends1) + values(ends2)
          steps = values(steps1) + values(steps2)
        where:
          - is_const(starts1, ends1, steps1, starts2, ends2, steps2)
          - all([index(axes, axis) == i for i, axis in enumerate(axes)])        # no axis is sliced twice
        replace: y = Slice(x, starts=starts, ends=ends, axes=axes, steps=steps)

      - id: casts
        repeat: true
        shared: allow
        match: |
          inner = Cast(x, **_)
          y = Cast(inner, **_)
        let: |
          # Along each row, a type holds every value of those before it. Any other first Cast may round or wrap.
          rows = [["bool", "float16", "float32", "float64"], ["bfloat16", "float32", "float64"],
                  ["bool", "int8", "int16", "int32", "int64"], ["bool", "uint8", "uint16", "uint32", "uint64"],
                  ["uint8", "int16"], ["uint8", "uint16", "int32"], ["uint8", "uint16", "uint32", "int64"]]
        where:
          - any([dtype(inner) in row[index(row, dtype(x)):] for row in rows if dtype(x) in row])
          - any([dtype(y) in row for row in rows])      # text and 8-bit floats depend on the type that they come from
        replace: y = x if dtype(x) == dtype(y) else Cast(x, to=dtype(y))

      - id: concats
        repeat: true
        match: y = Concat(*(Nested(each(nested), axis) | each(plain)), axis=axis)
        let: parts = [part for inner, x in zip(nested, plain) for part in inner or [x]]
        where: any(nested) and len(parts) <= 256        # Concat(c, c) doubles the inputs each time
        replace: y = Concat(*parts, axis=axis)

      # How exporters spell one dim of a shape. An index in a list keeps the axis by itself.
      - id: gather-unsqueeze
        match: y = Unsqueeze(Gather(x, i, axis=axis), axes=[axis])
        where: is_const(i) and rank(i) == 0
        replace: y = Gather(x, reshape(i, [1]), axis=axis)

tests:
  - name: reshaping ops under a dynamic dim
    opset: [7, 11]
    model: |
      g (float[N,2,3] x) => (float[N,6,1] y, float[1,N,1,2,3] z, float[N,2,3] back) {
        a = Flatten (x)
        y = Unsqueeze <axes = [2]> (a)
        b = Unsqueeze <axes = [1]> (x)
        z = Unsqueeze <axes = [0]> (b)
        c = Squeeze <axes = [1]> (b)
        back = Relu (c)
      }
    expect: {ops: {Flatten: 0, Squeeze: 0, Unsqueeze: 1, Reshape: 1}}
  - name: a 0 in the second target means a dim of the first result
    opset: [7, 14, 21]
    model: |
      g (float[2,3,4] x) => (float[6,2,2] y) <int64[2] s = {6, 4}, int64[3] t = {0, 2, 2}> {
        a = Reshape (x, s)
        y = Reshape (a, t)
      }
    expect: {ops: {Reshape: 1}}
  - name: Transposes, lossless Casts and Concats
    opset: [11, 21]
    model: |
      g (int32[2,3,4] x) => (float[4,2,9] y) {
        a = Transpose (x)
        b = Transpose <perm = [0, 2, 1]> (a)
        c = Cast <to = 7> (b)
        d = Cast <to = 1> (c)
        n = Neg (d)
        e = Concat <axis = -1> (d, n)
        y = Concat <axis = 2> (n, e)
      }
    expect: {ops: {Transpose: 1, Cast: 1, Concat: 1}}
  - name: Slices with attributes
    opset: [7, 9]
    model: |
      g (float[4,5] x) => (float[2,3] y) {
        a = Slice <starts = [1], ends = [3]> (x)
        y = Slice <starts = [2], ends = [9], axes = [1]> (a)
      }
    expect: {ops: {Slice: 1}}
  - name: Slices with inputs
    opset: [11, 13]
    model: |
      g (float[4,5] x) => (float[2,2] y) <int32[1] one = {1}, int32[1] two = {2}, int32[1] last = {-1}> {
        a = Slice (x, one, last)
        y = Slice (a, one, last, last, two)
      }
    expect: {ops: {Slice: 1}}
  - name: one element as a list
    model: |
      g (float[2,3] x) => (float[2,1] y) <int64 i = {-1}, int64[1] axes = {1}> {
        a = Gather <axis = 1> (x, i)
        y = Unsqueeze (a, axes)
      }
    expect: {ops: {Unsqueeze: 0}}
  - name: a Cast that rounds, Slices of one axis and Concats of two axes stay
    model: |
      g (float[6,6] x) => (float[6,6] y, float[6,2] z, float[12,12] w) <int64[1] one = {1}, int64[1] last = {-1}> {
        a = Cast <to = 6> (x)
        y = Cast <to = 1> (a)
        b = Slice (x, one, last, one)
        z = Slice (b, one, last, last)
        c = Concat <axis = 0> (x, x)
        w = Concat <axis = 1> (c, c)
      }
    expect: {unchanged: true}
