version: 1
description: |
  Make a decoder static, with caches of a fixed length, for NPUs and other compilers that take no dynamic dims.
  Each cache output holds the newest `length` places, oldest first, so feed it straight back. The mask covers
  `length + tokens` places, and is 0 for those not filled yet. A decoder that lacks a mask or positions gets those inputs.
params:
  length: {type: int, help: The places in each cache.}
  tokens: {type: int, default: 1, help: The new tokens in each run.}
  batch: {type: int, default: 1, help: The samples in each run.}
  dims: {type: map, default: null, help: "Sizes for any other named dims, such as the length of an encoder's output."}
  mask: {type: str, default: attention_mask, help: The name of that input.}
  positions: {type: str, default: position_ids, help: The name of that input.}
  window: {type: dim, default: null, help: "For a static export: how many tokens each one sees in attention, or none."}

steps:
  # Older exports cut a table of rotations to the length of the keys. Positions are going to pass that.
  # Only a negative position would tell the whole table from the cut one.
  - assume: {inputs: {$positions: {range: [0, .inf]}}}
    when: any([matches(n.inputs[0], Slice(*_)) and name(n.inputs[1]) == positions for n in nodes("Gather")])
  - rewrite:
      id: whole-table
      shared: allow
      match: y = Gather(Slice(table, starts=[0], ends=end, axes=[0]), ids)
      where: is_const(table) and not is_const(end) and name(ids) == positions
      replace: y = Gather(table, ids)

  - cache: {length: $length, tokens: $tokens, batch: $batch, mask: $mask, positions: $positions, window: $window}
  - shapes: {dims: $dims}
  - fold: {deduplicate: true}
  - require:
      where: all([is_static(x) for x in inputs])
      otherwise: warn
      message: >-
        f"some dims are still dynamic, and --set dims=NAME=SIZE pins them: {[f'{x} {shape(x)}' for x in inputs if not is_static(x)][0]}"

tests:
  - name: a decoder without a mask and positions gets them
    model: |
      g (int64[N,T] ids, float[N,1,P,8] past_k, float[N,1,P,8] past_v, float[20,8] words, float[32,8] places)
        => (float[N,1,T,8] y, float[N,1,?,8] keys, float[N,1,?,8] values)
        <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] second = {1}, float never = {-inf}> {
        new = Shape (ids)  old = Shape (past_k)  t = Gather (new, one)  p = Gather (old, two)  total = Add (p, t)
        at = Range (p, total, one)  rows = Unsqueeze (at, second)  columns = Range (zero, total, one)  seen = LessOrEqual (columns, rows)
        a = Gather (words, ids)  b = Gather (places, at)  sum = Add (a, b)  x = Unsqueeze (sum, second)
        keys = Concat <axis = 2> (past_k, x)  values = Concat <axis = 2> (past_v, x)
        turned = Transpose <perm = [0, 1, 3, 2]> (keys)  scores = MatMul (x, turned)  masked = Where (seen, scores, never)
        shares = Softmax (masked)  y = MatMul (shares, values)
      }
    weights: [words, places]
    with: {length: 12, tokens: 4}
    expect:
      shapes: {attention_mask: [1, 16], position_ids: [1, 4], past_k: [1, 1, 12, 8], keys: [1, 1, 12, 8], y: [1, 1, 4, 8]}
  - name: a table of positions that is cut to the length of the keys
    model: |
      g (int64[N,T] ids, int64[N,T] position_ids, float[N,1,P,8] past_k, float[N,1,P,8] past_v, float[20,8] words, float[32,8] places)
        => (float[N,1,T,8] y, float[N,1,?,8] keys, float[N,1,?,8] values)
        <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] first = {0}, int64[1] second = {1}, float never = {-inf}> {
        new = Shape (ids)  old = Shape (past_k)  t = Gather (new, one)  p = Gather (old, two)  total = Add (p, t)
        at = Range (p, total, one)  rows = Unsqueeze (at, second)  columns = Range (zero, total, one)  seen = LessOrEqual (columns, rows)
        end = Unsqueeze (total, first)  cut = Slice (places, first, end, first)
        a = Gather (words, ids)  b = Gather (cut, position_ids)  sum = Add (a, b)  x = Unsqueeze (sum, second)
        keys = Concat <axis = 2> (past_k, x)  values = Concat <axis = 2> (past_v, x)
        turned = Transpose <perm = [0, 1, 3, 2]> (keys)  scores = MatMul (x, turned)  masked = Where (seen, scores, never)
        shares = Softmax (masked)  y = MatMul (shares, values)
      }
    weights: [words, places]
    with: {length: 12}
    expect:
      matches: {whole-table: 1}
  - name: no cache
    model: g (float[N,8] x) => (float[N,8] y) { y = Relu (x) }
    with: {length: 12}
    expect: {refused: the model has no cache}
