version: 1
description: Change the batch size, or make it dynamic, and repair what the old one was baked into.
params:
  batch: {type: dim, help: "A number, or a name such as N for a dynamic batch."}
  tolerance: {type: float, default: null, help: How far a sample in a batch may be from the same sample alone.}
  changes_results: {type: bool, default: false, help: "The samples are meant to mix, as in a dynamically quantized model."}
  leave: {type: list, default: [], help: "Nodes that are right as they are, so that they get no repair and no doubt."}

steps:
  - shapes: {batch: $batch, tolerance: $tolerance, changes_results: $changes_results, leave: $leave}
  - use: update_metadata

tests:
  - name: a Reshape follows
    model: &baked |
      g (float[1,2,4] x) => (float[1,2,4] y) <int64[3] target = {1, -1, 4}> { y = Reshape (x, target) }
    with: {batch: 3}
    expect: {shapes: {y: [3, 2, 4]}}
  - name: a dynamic batch
    model: *baked
    with: {batch: N}
    expect: {shapes: {y: [N, 2, 4]}}
  - name: a model that mixes its samples is refused
    model: |
      g (float[1,4] x) => (float[4] y) { y = ReduceMax <axes = [0], keepdims = 0> (x) }
    with: {batch: 3}
    expect: {refused: ReduceMax}
