version: 1
description: |
  Run an image model at another height and width, or at any, and repair what the old ones were baked into.
  Where the export does not say enough, it refuses, and names the way on.
params:
  height: {type: dim, default: null, help: "A number, or a name such as H for a dynamic one. Default: as it is."}
  width: {type: dim, default: null, help: The same for the width.}
  input: {type: str, default: null, help: "The image input, if the model has several."}
  leave: {type: list, default: [], help: "Nodes that are right as they are, so that they get no repair and no doubt."}
let: |
  image = tensor(input) or inputs[0]
  is_few = [is_static(dim) and dim <= 4 for dim in shape(image)]
  channels_last = is_few[3] and not is_few[1]

steps:
  - require:
      where: rank(image) == 4
      message: the input has to be images, [N, C, H, W] or [N, H, W, C]; `input` picks one
  - require:
      where: height is not None or width is not None
      message: give a size, as in --set height=320 --set width=640

  - shapes: {inputs: {$input: [null, null, $height, $width]}, leave: $leave}
    when: not channels_last
  - shapes: {inputs: {$input: [null, $height, $width, null]}, leave: $leave}
    when: channels_last
  - use: update_metadata

tests:
  - name: a grid of anchors is made again for a turned image
    opset: [7, 13, 21]
    model: &anchored |
      g (float[1,1,2,3] x) => (float[1,2,6] y)
      <int64[3] flat = {1, 1, 6}, float[2,6] grid = {0,1,2,0,1,2, 0,0,0,1,1,1}> {
        r = Reshape (x, flat)
        y = Add (r, grid)
      }
    with: {height: 3, width: 2}
    inputs: {x: [[[[0, 0], [0, 0], [0, 0]]]]}
    expect: {outputs: {y: [[[0, 1, 0, 1, 0, 1], [0, 0, 1, 1, 2, 2]]]}}
  - name: for a dynamic size, it is built in the graph
    model: *anchored
    with: {height: H, width: W}
    inputs: {x: [[[[0, 0, 0, 0]]]]}
    expect: {outputs: {y: [[[0, 1, 2, 3], [0, 0, 0, 0]]]}}
  - name: channels last
    model: |
      g (float[1,8,8,3] x) => (float[1,8,8,3] y) { y = Relu (x) }
    with: {height: 4}
    expect: {shapes: {y: [1, 4, 8, 3]}}
  - name: a learned table
    model: |
      g (float[1,1,4,4] x, float[4,4] table) => (float[1,1,4,4] y) { y = Add (x, table) }
    weights: [table]
    with: {height: 8, width: 8}
    expect: {refused: interpolate_positions}
