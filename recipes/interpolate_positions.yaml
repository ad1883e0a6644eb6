version: 1
description: |
  Let a vision transformer's learned positions follow the image's size, so that a later `shapes` or set_size works.
  The table is resampled in the graph, bicubically, as timm does; the class token and registers keep their entries.
  At the old size the results stay. Run `simplify` only after the size is set, since it folds this away again.
params:
  antialias: {type: bool, default: true, help: "With false, it is torch's plain bicubic, as transformers uses it."}

define: |
  def Tokens(patches):
      """The patches in a row, perhaps after other tokens."""
      row = through(patches, Reshape | Flatten | Transpose | LayerNormalization | QuantizeLinear | DequantizeLinear)
      return through(normal(Concat(*_, row, axis=1)), QuantizeLinear | DequantizeLinear) | row

  def Resampled(table, patches, antialias):
      """A table of [1, features, rows, columns], at the size that the patches have."""
      sizes = Concat(shape(table)[:2], Slice(Shape(patches), [2], [4]), axis=0)
      smooth = {"antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1} if antialias else {}
      return Resize(table, sizes=sizes, mode="cubic", **smooth)

steps:
  - rewrite:
      - id: tokens
        match: |
          patches = Conv(*_, **_)
          tokens = Tokens(patches)
          y = Add(tokens, table)
        let: |
          features, rows, columns = shape(patches)[1:]
          others = shape(tokens)[1] - rows * columns
        where: is_const(table) and rank(tokens) == 3 and shape(table)[-2:] == shape(tokens)[1:] and others >= 0
        opset: {min: 18}
        replace: |
          entries = Reshape(table, [1, -1, features])
          grid = Reshape(Slice(entries, [others], [inf], [1]), [1, rows, columns, features])
          grid = Resampled(Transpose(grid, perm=[0, 3, 1, 2]), patches, antialias)
          row = Reshape(Transpose(grid, perm=[0, 2, 3, 1]), [1, -1, features])
          y = Add(tokens, Concat(Slice(entries, [0], [others], [1]), row, axis=1) if others else row)

      # Some keep the patches as a map, with the features first or last.
      - id: map
        match: |
          patches = Conv(*_, **_)
          x = through(patches, Transpose | QuantizeLinear | DequantizeLinear)
          y = Add(x, table)
        let: is_turned = not same(shape(x), shape(patches))
        where:
          - is_const(table) and rank(x) == 4 and shape(table)[-3:] == shape(x)[1:] and min(shape(x)[1:]) > 1
          - not is_turned or shape(x)[1:] == shape(patches)[2:] + shape(patches)[1:2]
        opset: {min: 18}
        replace: |
          grid = Reshape(table, [1] + shape(x)[1:])
          grid = Resampled(Transpose(grid, perm=[0, 3, 1, 2]) if is_turned else grid, patches, antialias)
          y = Add(x, Transpose(grid, perm=[0, 2, 3, 1]) if is_turned else grid)

tests:
  - name: a class token and four patches
    opset: [13, 20]
    model: |
      g (float[1,3,4,4] x, float[6,3,2,2] w, float[1,1,6] class, float[1,5,6] table) => (float[1,5,6] y)
      <int64[3] flat = {1, 6, 4}> {
        patches = Conv <strides = [2, 2]> (x, w)
        r = Reshape (patches, flat)
        row = Transpose <perm = [0, 2, 1]> (r)
        tokens = Concat <axis = 1> (class, row)
        y = Add (tokens, table)
      }
    weights: [w, class, table]
    expect: {matches: {tokens: 1}, ops: {Resize: 1}}
  - name: a map, with the features last
    model: |
      g (float[1,3,4,4] x, float[6,3,2,2] w, float[1,2,2,6] table) => (float[1,2,2,6] y) {
        patches = Conv <strides = [2, 2]> (x, w)
        t = Transpose <perm = [0, 2, 3, 1]> (patches)
        y = Add (t, table)
      }
    weights: [w, table]
    with: {antialias: false}
    expect: {matches: {map: 1}}
  - name: a bias is no table
    model: |
      g (float[1,3,4,4] x, float[6,3,2,2] w, float[6,1,1] b) => (float[1,6,2,2] y) {
        patches = Conv <strides = [2, 2]> (x, w)
        y = Add (patches, b)
      }
    weights: [w, b]
    expect: {unchanged: true}
