version: 1
description: |
  Let a vision transformer's learned positions follow the image's size, so that a later `shapes` or set_size works.
  The table is resampled in the graph, bicubically, as timm and transformers do; the class token and registers keep
  their entries. A table that looks computed, or resampled already, is a doubt.
  At the old size the results stay. Run `simplify` only after the size is set, since it folds this away again.
params:
  antialias:
    type: bool
    default: null
    help: "false is torch's plain bicubic. Default: false if the names are those of transformers, or else true, as in timm."
import: [spellings]
let: |
  names = [lower(name(each)) for conv in nodes("Conv")[:1] for each in [conv, conv.inputs[1]]]
  is_transformers = any([like(each, "*patch_embedding*") for each in names])
  is_smooth = not is_transformers if antialias is None else antialias
  resampled = [node.inputs[0] for node in nodes("Resize") if matches(node.outputs[0], Following(_))]
  # transformers' ViTs resample their table for any size but the trained one. Once folded, it has lost its name.
  was_resampled = (any([like(each, "*patch_embeddings*") for each in names])
                   and not any([like(name(w), "*position_embeddings") for w in weights()]))

define: |
  def Tokens(patches):
      """The patches in a row, perhaps after other tokens."""
      row = through(patches, Reshape | Flatten | Transpose | LayerNormalization | Quantizer)
      return through(normal(Concat(*_, row, axis=1)), Quantizer) | row

  def is_followed(table):
      """The export still holds the source's own Resize, which `shapes` gives the new size."""
      return "Resize" in ops_before(table)

  def is_computed(grid):
      """Tables of waves are a row's part plus a column's, or have one length in each cell. Learned ones are neither."""
      spread = max(abs(grid - grid[..., :1, :1]))
      rest = max(abs(grid - grid[..., :1, :] - grid[..., :, :1] + grid[..., :1, :1]))
      lengths = sum(grid * grid, 1)
      return min(shape(grid)[2:]) > 1 and spread > 0 and (rest < spread / 100 or isclose(lengths, max(lengths)))

  def Following(table):
      """What `Resampled` builds."""
      assert is_const(table)
      return Resize(table, sizes=Concat(_, Slice(Shape(Conv(*_, **_)), **_), **_), **_)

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
        where:
          - is_const(table) and rank(tokens) == 3 and shape(table)[-2:] == shape(tokens)[1:] and others >= 0
          - not is_followed(table)
        opset: {min: 18}
        replace: |
          entries = Reshape(table, [1, -1, features])
          grid = Reshape(Slice(entries, [others], [inf], [1]), [1, rows, columns, features])
          grid = Resampled(Transpose(grid, perm=[0, 3, 1, 2]), patches, is_smooth)
          row = Reshape(Transpose(grid, perm=[0, 2, 3, 1]), [1, -1, features])
          y = Add(tokens, Concat(Slice(entries, [0], [others], [1]), row, axis=1) if others else row)

      # Some keep the patches as a map, with the features first or last.
      - id: map
        match: |
          patches = Conv(*_, **_)
          x = through(patches, Transpose | Quantizer)
          y = Add(x, table)
        let: is_turned = not same(shape(x), shape(patches))
        where:
          - is_const(table) and rank(x) == 4 and shape(table)[-3:] == shape(x)[1:] and min(shape(x)[1:]) > 1
          - not is_turned or shape(x)[1:] == shape(patches)[2:] + shape(patches)[1:2]
          - not is_followed(table)
        opset: {min: 18}
        replace: |
          grid = Reshape(table, [1] + shape(x)[1:])
          grid = Resampled(Transpose(grid, perm=[0, 3, 1, 2]) if is_turned else grid, patches, is_smooth)
          y = Add(x, Transpose(grid, perm=[0, 2, 3, 1]) if is_turned else grid)

  - require:
      where: not any([is_computed(grid) for grid in resampled])
      message: >-
        the table of positions looks computed from the size, and is taken to be resampled all the same.
        If the source computes it anew for each size, export the model at the new size
      otherwise: doubt
  - require:
      where: not (resampled and was_resampled)
      message: >-
        the table of positions is taken to be the trained one, and may have been resampled for this export.
        If that was not at the trained size, export again at the new size, or with `dynamo=False`
      otherwise: doubt

tests:
  - name: a row's part plus a column's is no learned table
    model: |
      g (float[1,3,4,4] x, float[2,3,2,2] w) => (float[1,2,2,2] y) <float[2,2,2] table = {0,1,0,1, 0,0,3,3}> {
        patches = Conv <strides = [2, 2]> (x, w)
        y = Add (patches, table)
      }
    weights: [w]
    expect: {refused: looks computed}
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
