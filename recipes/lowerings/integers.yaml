version: 1
description: int32 in place of int64, inside the graph.

# As with ranks, a Cast to int32 enters where that is safe, and moves up until it meets the Cast that widened the values.
define: |
  def Narrowed(x):
      return Cast(x, to="int32") if dtype(x) == "int64" else x

  def Widened(x):
      y = Cast(x, to="int64")
      assert dtype(x) in ["bool", "int8", "uint8", "int16", "uint16", "int32"]
      return y

  def Small():
      """Values that come from a narrower type, or are positions, and have only been moved since."""
      source = Widened(narrow) | (ArgMax | ArgMin | Shape)(_, **_)
      return through(source, Reshaping | Lookup | Transpose | Expand | Tile | Slice)

  def fits_int32(x):
      if dtype(x) == "int64" and is_const(x):
          return all(array(x) >= -2**31) and all(array(x) < 2**31)
      return dtype(x) != "int64" or matches(x, Small())

steps:
  - rewrite:
      - id: int32-indices
        match: y = (Op := Gather | GatherElements)(x, indices, **attrs)
        where: dtype(indices) == "int64"
        replace: y = Op(x, Narrowed(indices), **attrs)

      - id: narrow-before-moving
        shared: allow
        match: |
          p = (Op := Reshaping | Lookup | Transpose | Expand | Tile | Slice)(x, **attrs)
          y = Cast(p, to="int32")
        where: dtype(x) == "int64"
        replace: y = Op(Narrowed(x), **attrs)

      # The low 32 bits of a sum or a product depend on no others, so this holds even where a value overflows.
      - id: narrow-before-arithmetic
        shared: allow
        match: |
          p = (Op := Add | Sub | Mul | Neg | Where | Concat)(*xs, **attrs)
          y = Cast(p, to="int32")
        where: dtype(p) == "int64"
        replace: y = Op(*[Narrowed(x) for x in xs], **attrs)

      - id: narrow-before-summing
        shared: allow
        match: y = Cast(CumSum(x, axis, **attrs), to="int32")
        where: dtype(x) == "int64"
        replace: y = CumSum(Narrowed(x), axis, **attrs)

      - id: small-operands
        match: y = (Op := Cast | Comparison | Max | Min | Where | Concat)(*xs, **attrs)
        let: wide = [x for x in xs if dtype(x) == "int64"]
        where: wide and all([fits_int32(x) for x in wide]) and not matches(y, Cast(_, to="int32"))
        replace: &narrowed |
          result = Op(*[Narrowed(x) for x in xs], **attrs)
          y = result if dtype(result) == dtype(y) else Cast(result, to=dtype(y))

      - id: small-values-moved
        match: y = (Op := Reshaping | Lookup | Transpose | Expand | Tile | Slice)(x, **attrs)
        where: dtype(x) == "int64" and fits_int32(x)
        replace: y = Cast(Op(Narrowed(x), **attrs), to="int64")

      # This one takes on trust that no computed value is past 2^31, so it counts as an approximation.
      - id: assume-int32
        tolerance: 0
        match: |
          y = (Op := Add | Sub | Mul | Div | Neg | Cast | Comparison | Max | Min | Where | Concat)(*xs, **attrs)
        where:
          - any([dtype(x) == "int64" for x in xs]) and all([fits_int32(x) for x in xs if is_const(x)])
          - not matches(y, Cast(_, to="int32"))
        replace: *narrowed

tests:
  - rule: int32-indices
    model: g (float[9,4] table, int64[2,3] ids) => (float[2,3,4] y) { y = Gather (table, ids) }
  - rule: narrow-before-moving
    model: g (int64[2,3] x) => (int32[6] y) <int64[1] s = {6}> { p = Reshape (x, s)  y = Cast <to = 6> (p) }
    expect: {where: &ends_narrow 'nodes()[-1].op_type != "Cast"'}
  - rule: narrow-before-moving
    name: the indices of a GatherND stay wide
    model: g (int64[2,3] x, int64[4,2] at) => (int32[4] y) { p = GatherND (x, at)  y = Cast <to = 6> (p) }
    expect: {where: *ends_narrow}
  - rule: narrow-before-arithmetic
    model: g (int64[4] x) => (int32[4] y) <int64 k = {5000000000}> { p = Mul (x, k)  y = Cast <to = 6> (p) }
    expect: {where: *ends_narrow}
  - rule: narrow-before-summing
    model: g (int64[4] x) => (int32[4] y) <int64 axis = {0}> { p = CumSum (x, axis)  y = Cast <to = 6> (p) }
    expect: {where: *ends_narrow}
  - rule: small-operands
    model: &small |
      g (int32[2,3] mask, int64[6] any) => (bool[6] a, bool[6] b, bool[6] c) <int64[1] s = {6}, int64 one = {1}, int64 huge = {5000000000}> {
        wide = Cast <to = 7> (mask)  flat = Reshape (wide, s)
        a = Equal (flat, one)  b = Equal (flat, huge)  c = Equal (flat, any)
      }
    expect: {matches: 1}
  - {rule: small-values-moved, model: *small, expect: {matches: 1}}
  - {rule: assume-int32, model: *small, expect: {matches: 2}}
  - rule: small-values-moved
    name: values that were looked up are still small
    model: |
      g (int32[2,3] x, int64[2,2] at) => (int64[2,2] y) {
        wide = Cast <to = 7> (x)  picked = GatherElements (wide, at)  y = Transpose (picked)
      }
    expect: {matches: 2}
