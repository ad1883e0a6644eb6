version: 1
description: Make a model run in ncnn, through its own converter pnnx.
import: [shaping]

# `onnxrecipe probe` found these limits with pnnx and ncnn 20261020, on 58 models.
steps:
  - use: [single_file, float32]
  - target:
      opset: {min: 13, max: 17}
      avoid:
        - match: "*ys, = _(*xs, **_)"
          where: any([rank(x) > 4 for x in computed(xs + ys)])
          because: has a tensor with more axes than a Mat

        # pnnx converts these to layers that ncnn does not have.
        - match: y = Slice(*_, **_)
          where: attr.steps != [1] * len(attr.steps)
          because: has steps, which Crop has not
        - match: y = Gather(_, indices, **_)
          where: rank(indices) > 0
          because: takes more than one slice
        - match: y = Tile(*_, **_)
          because: becomes torch.tile

        - match: y, *_ = Split(*_, **_)
          where: '"split" not in attr'
          because: crashes pnnx
        - match: y, *_ = BatchNormalization(x, *_, **_)
          where: rank(x) == 2
          because: is computed along the wrong axis
        - match: y = Expand(Clip(norm, *_, **_), _)
          where: matches(norm, ReduceL2(*_, **_))
          because: is taken for a normalization over the channels, whatever its axis

tests:
  - name: heads on five axes
    model: |
      g (float[2,6,4,4] x) => (float[2,6,4,4] y) <int64[5] apart = {2, 2, 3, 4, 4}, int64[4] joined = {2, 6, 4, 4}> {
        a = Reshape (x, apart)  b = Transpose <perm = [2, 0, 1, 4, 3]> (a)  y = Reshape (b, joined)
      }
    expect: {where: "max([rank(node.outputs[0]) for node in nodes()]) <= 4"}
  - name: every other pixel
    model: |
      g (float[1,3,8,8] x) => (float[1,3,4,4] y)
        <int64[2] starts = {0, 0}, int64[2] ends = {8, 8}, int64[2] axes = {2, 3}, int64[2] steps = {2, 2}> {
        y = Slice (x, starts, ends, axes, steps)
      }
  - name: some rows
    model: g (float[1,6,5] x) => (float[1,3,5] y) <int64[3] rows = {4, 0, 2}> { y = Gather <axis = 1> (x, rows) }
    expect: {ops: {Gather: 0}}
  - name: a Split into equal parts
    model: g (float[1,32,8] x) => (float[1,16,8] a, float[1,16,8] b) { a, b = Split <axis = 1> (x) }
  - name: a batch norm of rows
    model: |
      g (float[36,32] x, float[32] gain, float[32] bias, float[32] mean, float[32] variance) => (float[36,32] y) {
        y = BatchNormalization <epsilon = 0.00001, momentum = 1.0, training_mode = 0> (x, gain, bias, mean, variance)
      }
    weights: {gain: random, bias: random, mean: random, variance: abs(random)}
  - name: torch's normalize along the last axis
    model: |
      g (float[1,4,8,16] x) => (float[1,4,8,16] y) <float least = {1e-12}, int64[4] whole = {1, 4, 8, 16}> {
        norm = ReduceL2 <axes = [-1], keepdims = 1> (x)  a = Clip (norm, least)  b = Expand (a, whole)
        y = Div (x, b)
      }
  - name: a Gather of one row stays
    model: g (float[1,6,5] x) => (float[1,5] y) <int64 row = {4}> { y = Gather <axis = 1> (x, row) }
    expect: {unchanged: true}
