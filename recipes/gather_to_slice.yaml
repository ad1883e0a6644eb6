version: 1
description: Replace a Gather of constant, evenly spaced indices by a Slice, for NPUs that lack Gather.

steps:
  - rewrite:
      id: gather
      match: y = normal(Gather(x, indices, axis=axis))
      let: |
        dim = shape(x)[axis]
        picks = [i + dim if i < 0 and is_static(dim) else i for i in values(flatten(indices))]
        step = picks[1] - picks[0] if len(picks) > 1 else 1
        # One past the last pick. Where that crosses zero it would mean the other end, so "all the way" is said instead.
        past = picks[-1] + (1 if step > 0 else -1)
        end = past if (past < 0) == (picks[-1] < 0) else step * inf
      where:
        - is_const(indices) and rank(indices) <= 1 and size(indices) > 0
        - step != 0 and picks == range(picks[0], past, step)
        - step == 1 or opset() >= 10                    # Slice has steps from here on
        # Slice would forgive an index out of range. In a dynamic dim, the distance from one end to the other is unknown.
        - (0 <= min(picks) and max(picks) < dim) if is_static(dim) else (min(picks) >= 0 or max(picks) < 0)
      replace: |
        part = Slice(x, starts=[picks[0]], ends=[end], axes=[axis], steps=[step] if step != 1 else None)
        y = Squeeze(part, axes=[axis]) if rank(indices) == 0 else part

tests:
  - name: the first and the last token of a dynamic sequence
    opset: [7, 11, 13]
    model: |
      g (float[2,T,4] x) => (float[2,4] y, float[2,4] z) <int64 first = {0}, int64 last = {-1}> {
        y = Gather <axis = 1> (x, first)
        z = Gather <axis = -2> (x, last)
      }
    expect: {matches: 2, ops: {Gather: 0, Slice: 2, Squeeze: 2}}
  - name: BGR to RGB, and every other column
    model: |
      g (float[3,6] x) => (float[3,6] y, float[3,3] z) <int32[3] rgb = {2, 1, 0}, int64[3] odd = {1, 3, -1}> {
        y = Gather (x, rgb)
        z = Gather <axis = 1> (x, odd)
      }
    expect: {matches: 2, ops: {Gather: 0, Squeeze: 0}}
  - name: uneven or repeated indices, and both ends of a dynamic dim, stay
    model: |
      g (float[4,T] x) => (float[3,T] a, float[2,T] b, float[4,2] c)
      <int64[3] uneven = {0, 1, 3}, int64[2] twice = {1, 1}, int64[2] ends = {-1, 0}> {
        a = Gather (x, uneven)
        b = Gather (x, twice)
        c = Gather <axis = 1> (x, ends)
      }
    expect: {unchanged: true}
  - name: a step stays where Slice has none
    opset: 9
    model: |
      g (float[4] x) => (float[2] y) <int64[2] i = {0, 2}> { y = Gather (x, i) }
    expect: {unchanged: true}
