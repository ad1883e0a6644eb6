version: 1
description: |
  Let a detector take batches of images of any size, and resize them in the graph.
  The resize is linear and stretches the image, so boxes come out in the network's own pixels.
once: true
params:
  input: {type: str, default: null, help: "The image input, if the model has several."}
  height: {type: int, default: null, help: "The height that the network runs at. Default: its own."}
  width: {type: int, default: null, help: "The width that the network runs at. Default: its own."}
  batch: {type: dim, default: N, help: "A name for a dynamic batch, a number, or null to keep it."}
  leave: {type: list, default: [], help: "Nodes that are right as they are, so that they get no repair and no doubt."}
let: image = tensor(input) or inputs[0]

steps:
  - require:
      where: rank(image) == 4 and not same(shape(image)[3], 3)
      message: the input has to be a batch of images, as [N, C, H, W]
  - require:
      where: |
        height is not None or is_static(shape(image)[2])
        width is not None or is_static(shape(image)[3])
      message: the network has no input size of its own; set `height` and `width`, as in --set height=640 --set width=640

  - opset: {min: 11}                    # Resize takes `sizes` from here on
  - shapes: {batch: $batch, leave: $leave}
  - shapes: {inputs: {$input: [null, null, $height, $width]}, leave: $leave}
  - use: update_metadata                # before the Resize, since the boxes are in the network's pixels
  - prepend:
      input: $input
      shape: [null, null, H, W]
      nodes: |                          # x: the new input; y: what the network used to read
        n = Gather(Shape(x), [0], axis=0)
        c = shape(y)[1:2] if is_static(shape(y)[1]) else Gather(Shape(x), [1], axis=0)
        y = Resize(x, sizes=Concat(n, c, shape(y)[2:], axis=0), mode="linear")

tests:
  - name: the network keeps its size, and its opset
    opset: [11, 13, 18]
    model: &network |
      g (float[1,1,2,2] images) => (float[1,4] y) <int64[2] flat = {1, 4}> { y = Reshape (images, flat) }
    inputs: {images: [[[[0, 2, 4, 6]]]]}
    expect:
      shapes: {images: [N, 1, H, W], y: [N, 4]}
      outputs: {y: [[1, 5, 1, 5]]}
  - name: another size for the network
    model: *network
    with: {height: 4, width: 6, batch: 1}
    expect: {shapes: {images: [1, 1, H, W], y: [1, 24]}}
  - name: a dynamic network needs a size
    model: |
      g (float[N,3,H,W] images) => (float[N,3,H,W] y) { y = Relu (images) }
    expect: {refused: set `height` and `width`}
