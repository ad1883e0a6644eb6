version: 1
description: Compute constants and shape arithmetic once, instead of in every run.
import: [spellings]

steps:
  # CastLike needs only the type of its second input, which keeps it from being a constant.
  - rewrite:
      id: castlike
      match: y = CastLike(x, other, **attrs)
      replace: y = Cast(x, to=dtype(other), **attrs)

  - fold: {deduplicate: true}

  # A large fill stays, but not as a Conv's weight, which compilers want to find stored.
  - rewrite:
      id: filled-weight
      match: y = Conv(x, w, **attrs)
      where: matches(w, ConstantOfShape(_, **_)) and is_const(w)
      replace: y = Conv(x, array(w, dtype(w)), **attrs)

  # A target with dynamic dims cannot be evaluated, but it can often be said without them.
  - rewrite:
      - id: reshape-target
        match: y = Reshape(x, s, allowzero=_)
        let: target = reshape_target(x, y)
        where:
          - not is_const(s) and len(values(s)) == len(target)
          - any([same(dim, -1) for dim in values(s)]) or is_solvable(target, y)
        replace: y = Reshape(x, target)

      - id: expand-target
        match: y = Expand(x, s)
        let: |
          # Expand broadcasts, so 1 keeps the dim that the input has.
          have = ([1] * len(values(s)) + shape(x))[rank(x):]
          target = [1 if same(d, kept) else d for d, kept in zip(values(s), have)]
        where: not is_const(s) and is_static(target)
        replace: y = Expand(x, target)

tests:
  - name: arithmetic on weights and on a static shape
    opset: [9, 13, 21]
    model: |
      g (float[2,3] x, float[3,2] w) => (float[2,3] y) {
        s = Shape (x)
        r = Reshape (w, s)
        y = Add (x, r)
      }
    weights: [w]
    expect: {ops: {Shape: 0, Reshape: 0, Add: 1}}
  - name: heads are split off under two dynamic dims
    opset: [10, 14, 21]
    model: |
      g (float[N,T,6] x) => (float[N,T,2,3] y) <int64[2] front = {0, 1}, int64[2] heads = {2, 3}> {
        s = Shape (x)
        nt = Gather (s, front)
        target = Concat <axis = 0> (nt, heads)
        y = Reshape (x, target)
      }
    expect: {ops: {Shape: 0, Reshape: 1}, shapes: {y: [N, T, 2, 3]}}
  - name: allowzero goes, since the new target copies a dim
    model: |
      g (float[N,T,6] x) => (float[N,T,6,1] y) <int64[1] one = {1}> {
        s = Shape (x)
        target = Concat <axis = 0> (s, one)
        y = Reshape <allowzero = 1> (x, target)
      }
    expect: {ops: {Shape: 0}}
  - name: an Expand that keeps its dynamic dim
    opset: [8, 13]
    model: |
      g (float[N,1] x) => (float[2,N,1] y) <int64[1] two = {2}> {
        s = Shape (x)
        target = Concat <axis = 0> (two, s)
        y = Expand (x, target)
      }
    expect: {ops: {Shape: 0, Expand: 1}}
  - name: a CastLike of a constant
    model: |
      g (float[2] x) => (float[2] y) <int64 two = {2}> {
        k = CastLike (two, x)
        y = Mul (x, k)
      }
    expect: {ops: {CastLike: 0, Cast: 0}}
  - name: two dynamic dims that move need their arithmetic
    model: |
      g (float[N,T] x) => (float[T,N] y) <int64[2] swapped = {1, 0}> {
        s = Shape (x)
        target = Gather (s, swapped)
        y = Reshape (x, target)
      }
    expect: {unchanged: true}
  - name: a target that the caller gives stays
    model: |
      g (float[2,6] x, int64[2] s) => (float[3,4] y) { y = Reshape (x, s) }
    expect: {unchanged: true}
  - name: a large fill stays
    model: |
      g (float[1] x) => (float[512,512] y) <int64[2] s = {512, 512}> {
        c = ConstantOfShape (s)
        y = Add (x, c)
      }
    expect: {unchanged: true}
