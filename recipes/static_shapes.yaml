version: 1
description: Pin every input to a fixed shape, and fold the shape arithmetic away.
params:
  shape: {type: list, default: null, help: "The shape of the only input, as in 1,3,224,224."}
  inputs: {type: map, default: null, help: "Shapes by input name, as in {x: [1, 8], mask: [1, 8]}."}
  dims: {type: map, default: null, help: "Sizes for named dims, as in batch_size=1,sequence_length=128."}
  batch: {type: int, default: null, help: The batch of every input.}
  leave: {type: list, default: [], help: "Nodes that are right as they are, so that they get no repair and no doubt."}
  window: {type: dim, default: null, help: "For a longer text: how many tokens each one sees in attention, or none."}
let: |
  dynamic = [f"{x} {shape(x)}" for x in inputs() if not is_static(x)]

steps:
  - shapes: {input: $shape, inputs: $inputs, dims: $dims, batch: $batch, leave: $leave, window: $window}
  - require:
      where: dynamic == []
      message: some dims are still dynamic; give their sizes with --set shape=..., inputs=... or dims=...
  - fold: {}
  - use: update_metadata

tests:
  - name: the shape arithmetic goes
    model: &dynamic |
      g (float[N,T,4] x) => (float[N,M] y) <int64[1] first = {0}, int64[1] rest = {-1}> {
        s = Shape (x)
        n = Gather (s, first)
        target = Concat <axis = 0> (n, rest)
        y = Reshape (x, target)
      }
    with: {dims: {N: 2, T: 3}}
    expect: {ops: {Shape: 0, Gather: 0, Reshape: 1}, shapes: {y: [2, 12]}}
  - name: a dim that stays dynamic is named
    model: *dynamic
    with: {batch: 1}
    expect: {refused: "x [1, T, 4]"}
