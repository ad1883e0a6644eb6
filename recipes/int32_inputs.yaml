version: 1
description: |
  Take int32 in place of each int64 input, for callers and runtimes that lack int64.
  A Cast follows each such input, so the graph still computes in int64 and its outputs keep their types.

steps:
  - prepend:
      where: dtype(y) == "int64"
      dtype: int32
      nodes: y = Cast(x, to="int64")
      changes_results: false

tests:
  - name: every int64 input, and no other
    opset: [7, 13, 21]
    model: |
      g (int64[N,T] ids, int64 offset, float[N,T] mask) => (float[N,T] y) {
        a = Cast <to = 1> (ids)
        b = Cast <to = 1> (offset)
        c = Add (a, b)
        y = Mul (c, mask)
      }
    expect:
      dtypes: {ids: int32, offset: int32, mask: float32}
      shapes: {ids: [N, T], offset: []}
  - name: nothing to do
    model: |
      g (int32[4] x) => (int32[4] y) { y = Abs (x) }
    expect: {unchanged: true}
