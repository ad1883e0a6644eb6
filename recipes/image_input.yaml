version: 1
description: |
  Let a model take images as they are decoded: uint8 pixels, as [N, H, W, C].
  The graph then gives the network (pixel / divide_by - mean) / std, in the layout and channel order that it reads.
  For ImageNet models: --set mean=0.485,0.456,0.406 --set std=0.229,0.224,0.225
import: [images]
params:
  input: {type: str, default: null, help: "The image input, if the model has several."}
  image_order: {type: str, default: rgb, choices: [rgb, bgr], help: The channels as you will feed them. OpenCV has bgr.}
  network_order: {type: str, default: rgb, choices: [rgb, bgr], help: The channels as the network was trained on them.}
  divide_by: {type: float, default: 255, help: "Comes first: 255 scales pixels to 0..1, and 1 leaves them at 0..255."}
  mean: {type: list, default: [0], help: "Subtracted next. One number, or one for each channel in network_order."}
  std: {type: list, default: [1], help: "Divided by last. One number, or one for each channel in network_order."}
  layout: {type: str, default: null, choices: [nchw, nhwc], help: "The network's, if the graph does not show it."}
let: |
  image = tensor(input) or inputs[0]
  channels_first = channel_axis(image, layout) == 1
  channels = shape(image)[channel_axis(image, layout)]

steps:
  - require:
      where: not (applied("image_input") and dtype(image) == "uint8")
      message: image_input was already applied to this model's input
  - require:
      where: dtype(image) in ["float32", "float16", "float64"] and is_image(image, layout)
      message: the input has to be float images of 1 or 3 channels, [N, C, H, W] or [N, H, W, C]; `input` picks one
  - require:
      where: can_scale(image, divide_by, mean, std, layout)
      message: the pixels cannot be scaled like this

  - prepend:
      input: $input
      dtype: uint8
      shape: shape(y)[:1] + shape(y)[2:] + [channels] if channels_first else shape(y)
      nodes: |                          # x: the new input; y: what the network used to read
        swap = image_order != network_order and channels == 3
        offset = array(mean, "float64") * divide_by
        factor = 1 / (array(std, "float64") * divide_by)

        t = Cast(x, to="float32")       # also for a float16 network, which then rounds only once
        t = Gather(t, [2, 1, 0], axis=3) if swap else t
        t = Sub(t, offset) if any(offset != 0) else t
        t = Mul(t, factor) if any(factor != 1) else t
        t = Transpose(t, perm=[0, 3, 1, 2]) if channels_first else t
        y = t if dtype(y) == "float32" else Cast(t, to=dtype(y))

tests:
  - name: pixels become 0..1, and dynamic dims stay
    opset: [7, 13, 21]
    model: &colour |
      g (float[N,3,H,W] image) => (float[N,3,H,W] y) { y = Identity (image) }
    inputs: {image: [[[[0, 51, 255], [102, 153, 204]]]]}
    expect:
      dtypes: {image: uint8}
      shapes: {image: [N, H, W, 3], y: [N, 3, H, W]}
      outputs: {y: [[[[0, 0.4]], [[0.2, 0.6]], [[1, 0.8]]]]}
  - name: mean and std are in the network's order
    model: *colour
    with: {image_order: bgr, divide_by: 1, mean: [100, 10, 1], std: [50, 5, 1]}
    inputs: {image: [[[[5, 25, 200]]]]}
    expect: {outputs: {y: [[[[2]], [[3]], [[4]]]]}}
  - name: a grey float16 network
    model: &grey |
      g (float16[1,1,1,2] image) => (float16[1,1,1,2] y) { y = Identity (image) }
    with: {image_order: bgr, mean: [0.5], std: [0.5]}
    inputs: {image: [[[[0], [255]]]]}
    expect: {outputs: {y: [[[[-1, 1]]]]}}
  - name: a network that has its channels last
    model: |
      g (float[1,8,8,3] image) => (float[1,8,8,3] y) { y = Identity (image) }
    expect: {ops: {Transpose: 0}, shapes: {image: [1, 8, 8, 3]}, dtypes: {image: uint8}}
  - name: three means for one channel
    model: *grey
    with: {mean: [0.4, 0.5, 0.6]}
    expect: {refused: one for each channel}
  - name: a mean on the wrong scale
    model: *colour
    with: {mean: [124, 116, 104]}
    expect: {refused: divide_by=1}
  - name: no image
    model: |
      g (float[N,T,80] x) => (float[N,T,80] y) { y = Relu (x) }
    expect: {refused: 1 or 3 channels}
  - name: both layouts fit
    model: &square |
      g (float[1,3,2,1] image) => (float[1,3,2,1] y) { y = Identity (image) }
    expect: {refused: layout=nhwc}
  - name: and one is chosen
    model: *square
    with: {layout: nhwc}
    expect: {ops: {Transpose: 0}, shapes: {image: [1, 3, 2, 1]}}
  - name: a Conv shows which it is
    model: |
      g (float[1,1,8,3] image, float[2,3,1,1] w) => (float[1,2,1,8] y) {
        planes = Transpose <perm = [0, 3, 1, 2]> (image)  y = Conv (planes, w)
      }
    weights: [w]
    expect: {shapes: {image: [1, 1, 8, 3]}}
  - name: also behind a Clip
    model: |
      g (float[1,3,8,3] image, float[2,3,1,1] w) => (float[1,2,8,3] y) <float low = {0}> {
        clipped = Clip (image, low)  y = Conv (clipped, w)
      }
    weights: [w]
    expect: {shapes: {image: [1, 8, 3, 3]}}
  - name: a model that divides by 255 itself
    model: |
      g (float[1,3,2,2] image) => (float[1,3,2,2] y) <float most = {255}> { y = Div (image, most) }
    expect: {refused: --set divide_by=1}
