version: 1
description: |
  Let a detector take images of any size, and return its boxes in their pixels.
  The graph scales the images with their aspect kept, fills the rest with grey 114, and maps boxes and keypoints back.
  Apply it last, after `yolo_nms` and `image_input`, if you use those. The images of one batch share one size.
  Maps, such as mask prototypes, lose the border: they keep their resolution, and span just the image.
once: true
import: [spellings, shaping, images, yolo_nms]
params:
  input: {type: str, default: null, help: "The image input, if the model has several."}
  size: {type: list, default: null, help: "The network's height and width, as in 640,640, if they are dynamic."}
  style:
    type: str
    default: null
    choices: [ultralytics, yolox]
    help: ultralytics, the default, centres the image and reads floats of 0..1; yolox puts it top left and reads 0..255.
  divide_by: {type: float, default: null, help: "What you divide pixels by, if not as the style does: 255, or 1."}
  boxes: {type: str, default: null, help: "For other detectors, the output whose rows begin x1, y1, x2, y2, in pixels."}
  layout: {type: str, default: null, choices: [nchw, nhwc], help: "The network's, if the graph does not show it."}

define: |
  # The way in. A size is [height, width], and `frame` is the network's.

  def sides(images):
      """The height and the width of a tensor in the network's layout."""
      if channels_first:
          N, C, height, width = shape(images)
      else:
          N, height, width, C = shape(images)
      return [height, width]

  def network_size():
      """That of the input; or, once the images are padded, that of the padded ones."""
      pads = letterbox_pads()
      return sides(consumers(pads[0].outputs[0])[0].outputs[0] if pads else image)

  def FittedSize(images):
      """The largest size of their aspect that fits the frame. In float64, so that it rounds as it does in Python."""
      old = Cast(Slice(Shape(images), starts=[height_axis], ends=[height_axis + 2]), to="float64")
      new = Mul(old, ReduceMin(Div(array(frame, "float64"), old)))
      return Cast(Max(new if style == "yolox" else Round(new), 1), to="int64")

  def AtSize(images, new_size):
      """The images at that size, as floats."""
      leading = Slice(Shape(images), starts=[0], ends=[height_axis])
      trailing = [] if channels_first else [[shape(images)[-1]]]
      return Resize(Converted(images, "float32"), sizes=Concat(leading, new_size, *trailing, axis=0), mode="linear")

  def Bordered(images, old_size):
      """The images in the frame, with grey around them."""
      before = [0, 0] if style == "yolox" else Div(Sub(frame, old_size), 2)
      after = Sub(Sub(frame, old_size), before)
      margins = Reshape(Concat(before, after, axis=0), [2, 2])                  # [[top, left], [bottom, right]]
      on_all_axes = Pad(margins, pads=[0, 2, 0, 0] if channels_first else [0, 1, 0, 1])
      return Pad(images, Reshape(on_all_axes, [8]), 114 / (divide_by or (1 if takes_pixels else 255)))

  # The way back, for boxes and keypoints

  def Placement():
      """How far the image was moved, and by how much it was scaled. Both are [x, y]."""
      pad, xy = letterbox_pads()[0], width_and_height(image)
      original, resized, padded = [Cast(Gather(Shape(t), xy), to="float32")
                                   for t in [image, pad.inputs[0], pad.outputs[0]]]
      offset = Cast(Gather(pad.inputs[1], xy), to="float32")
      gain = Expand(ReduceMin(Div(padded, original)), [2]) if style == "yolox" else Div(resized, original)
      return offset, gain

  def head_columns():
      """What each of a box's values is."""
      count = shape(head)[1 if values_first else -1]
      box = ["x", "y", "x", "y"] if has_corners or are_corners(head) else ["x", "y", "width", "height"]
      points = keypoint_columns(keypoints) if keypoints and count > len(box) + prod(keypoints) else []
      return box + ["other"] * (count - len(box) - len(points)) + points

  def ByColumn(xy, neutral, kinds):
      """For each column, the x or the y of a pair, or else the neutral number."""
      return Gather(Concat(xy, [neutral], axis=0), reshape(kinds, [-1, 1]) if values_first else kinds)

  # The way back, for maps

  def spans_frame(rows, columns):
      """Whether a map of this size is the frame at some stride. One of a dynamic size is taken for that."""
      if not is_static(rows, columns):
          return not is_static(rows) and not is_static(columns)
      height, width = frame
      return rows > 1 and height % rows == 0 and height * columns == width * rows

  def map_axes(x):
      """The axes of the rows and the columns, if an output is a map of the whole frame. Otherwise None."""
      if rank(x) != 4 or not any([like(op, "*Conv*") for op in ops_before(x)]) or is_selected(x):
          return None
      x: [N, first, second, third]
      return [2, 3] if spans_frame(second, third) else [1, 2] if spans_frame(first, second) else None

  def Spanning(t, axis, start, length):
      """Along one axis of a map, the cells that span `length` from `start` on. Both are in cells, and not whole."""
      count = Max(Round(length), 1)
      centres = Add(Range(0.0, count, 1.0), 0.5)
      at = Add(Mul(centres, Div(length, count)), Sub(start, 0.5))
      last = Sub(Cast(Gather(Shape(t), axis), to="float32"), 1)
      at = Min(Max(at, 0), last)
      low, high = [Gather(t, Cast(each, to="int64"), axis=axis) for each in [Floor(at), Ceil(at)]]
      share = Reshape(Sub(at, Floor(at)), [-1] + [1] * (3 - axis))
      return Add(low, Mul(Sub(high, low), share))

let: |
  image = tensor(input) or inputs[0]
  channels_first = channel_axis(image, layout) == 1
  height_axis = 2 if channels_first else 1
  frame = size or network_size()
  takes_pixels = dtype(image) == "uint8" or applied("fold_image_input") or style == "yolox" or reads_bytes(image)

  names = [name(each) for each in outputs]
  has_nms = nodes("NonMaxSuppression") or nodes("TRT.EfficientNMS_TRT")
  has_corners = boxes or (has_nms and all([each in names for each in ["boxes", "scores", "classes", "count"]]))
  heads = [tensor(boxes or "boxes")] if has_corners else [each for each in outputs if rank(each) == 3]
  head = heads[0]
  keypoints = keypoints_of(head)
  head_layouts = joined_layouts(head, keypoints) if joint_of(head) and not is_selected(head) else []
  values_first = head_layouts == ["values first"]

steps:
  - require:
      where: not letterbox_pads()       # for a model that has lost its metadata
      message: letterbox was already applied to this model
  - require:
      where: dtype(image) in ["float32", "float16", "float64", "uint8"] and is_image(image, layout)
      message: the input has to be float or uint8 images, [N, C, H, W] or [N, H, W, C]; `input` picks one
  - require:
      where: |
        len(size) == 2 and min(size) >= 1 if size else is_static(sides(image))
        all([dim == n for dim, n in zip(sides(image), frame) if is_static(dim)])
      message: a network of a dynamic size needs `size`, as in --set size=640,640; a fixed size changes with `set_size`
  - require:
      where: divide_by is None or divide_by == 1 or (divide_by > 0 and dtype(image) != "uint8")
      message: "`divide_by` has to be above 0, and is for a float input"
  - require:
      where: noted("task") != "obb"
      message: the model's boxes are rotated, and only upright ones can be mapped back
  - require:
      where: |
        rank(head) >= 2 and shape(head)[-1] >= 4 and is_output(head) and like(dtype(head), "float*")
        not values_first
      message: "`boxes` has to name an output of floats, whose last axis begins x1, y1, x2, y2"
    when: has_corners
  - require:
      where: |
        len(heads) == 1 and like(dtype(head), "float*")
        is_decoded(head) and len(head_layouts) == 1
      message: >-
        the graph does not show where the boxes are. For a YOLO model, apply `yolo_nms` first (YOLOX with `strides`);
        for one that gives x1, y1, x2, y2 in pixels, name that output with `boxes`
    when: not has_corners
  - require:
      where: style or not after_convs(head, "Exp")
      message: the boxes are decoded as YOLOX's are, which pads in another way; set `style` to yolox or ultralytics
  - require:
      where: |
        not [n for n in nodes("Mul") + nodes("Sub") if ops_before(n.inputs[0]) in [["Cast"], ["Cast", "Gather"]]]
      message: YOLOX's released models read 0..255, and this one scales its pixels. Give `image_input` divide_by=1
      otherwise: doubt
    when: style == "yolox" and applied("image_input")

  - opset: {min: 11}                    # for Resize to sizes, and Round
  - prepend:
      input: $input
      shape: shape(y)[:height_axis] + ["height", "width"] + shape(y)[height_axis + 2:]
      nodes: |
        fitted = FittedSize(x)
        t = Bordered(AtSize(x, fitted), fitted)

        # This Reshape changes nothing, but it states the size.
        channels = shape(y)[1 if channels_first else -1]
        batch = Slice(Shape(x), starts=[0], ends=[1])
        t = Reshape(t, Concat(batch, [channels, *frame] if channels_first else [*frame, channels], axis=0))
        y = Converted(Round(t) if dtype(y) == "uint8" else t, dtype(y))
  - append:
      where: x is head or (has_corners and name(x) == "keypoints")
      nodes: |
        columns = head_columns() if x is head else keypoint_columns([1, shape(x)[-1]])
        moved = column_kinds(columns)                       # a box's size is scaled, but not moved
        scaled = column_kinds(columns, across=["x", "width"], down=["y", "height"])
        offset, gain = Placement()
        t = Div(Sub(Converted(x, "float32"), ByColumn(offset, 0, moved)), ByColumn(gain, 1, scaled))
        if has_corners:
            t = Confined(t, moved)                          # which also keeps the rows from `count` on at zero
        y = Converted(t, dtype(x))
  - append:
      where: x is not head and name(x) != "keypoints" and map_axes(x)
      nodes: |
        resized, margins, *_ = letterbox_pads()[0].inputs
        t = Converted(x, "float32")
        for map_axis, image_axis, pixels in zip(map_axes(x), [height_axis, height_axis + 1], frame):
            cell = Div(pixels, Cast(Gather(Shape(x), map_axis), to="float32"))
            start = Div(Cast(Gather(margins, image_axis), to="float32"), cell)
            length = Div(Cast(Gather(Shape(resized), image_axis), to="float32"), cell)
            t = Spanning(t, map_axis, start, length)
        y = Converted(t, dtype(x))

tests:
  - name: a wide image is centred, and its box and keypoint are mapped back and clipped
    opset: [11, 18]
    model: &final |
      g (float[1,1,4,2] x) => (float[1,1,4,2] seen, float[1,2,4] boxes, float[1,2,1,3] keypoints) {
        seen = Identity (x)
        boxes = Constant <value = float[1,2,4] {0.5, 1.5, 3, 2, 0, 0, 0, 0}> ()
        keypoints = Constant <value = float[1,2,1,3] {1, 1.25, 0.5, 0, 0, 0}> ()
      }
    with: {boxes: boxes, divide_by: 1}
    inputs: &wide {x: [[[[0, 2, 4, 6], [2, 4, 6, 8]]]]}
    expect:
      shapes: {x: [1, 1, height, width]}
      outputs:
        seen: [[[[114, 114], [2, 6], [114, 114], [114, 114]]]]
        boxes: [[[1, 1, 4, 2], [0, 0, 0, 0]]]
        keypoints: [[[[2, 0.5, 0.5]], [[0, 0, 0]]]]
  - name: YOLOX pads at the bottom
    model: *final
    with: {boxes: boxes, style: yolox}
    inputs: *wide
    expect: {outputs: {seen: [[[[2, 6], [114, 114], [114, 114], [114, 114]]]], boxes: [[[1, 2, 4, 2], [0, 0, 0, 0]]]}}
  - name: a network with its channels last
    model: |
      g (float[1,4,2,1] x) => (float[1,4,2,1] seen, float[1,1,4] boxes) {
        seen = Identity (x)
        boxes = Constant <value = float[1,1,4] {0.5, 1.5, 3, 2}> ()
      }
    with: {boxes: boxes, divide_by: 1}
    inputs: {x: [[[[0], [2], [4], [6]], [[2], [4], [6], [8]]]]}
    expect:
      shapes: {x: [1, height, width, 1]}
      outputs: {seen: [[[[114], [114]], [[2], [6]], [[114], [114]], [[114], [114]]]], boxes: [[[1, 1, 4, 2]]]}
  - name: a raw output, of a network that reads 0..1
    model: |
      g (float[1,1,4,2] x) => (float[1,1,4,2] seen, float[1,5,1] y)
        <float[1,4,1] cells = {0.5, 0.75, 1, 0.5}, float stride = {2}, float[1,1,1] logit = {0}> {
        seen = Identity (x)
        box = Mul (cells, stride)
        score = Sigmoid (logit)
        y = Concat <axis = 1> (box, score)
      }
    inputs: *wide
    expect:
      outputs:
        seen: [[[&grey [0.4470588, 0.4470588], [2, 6], *grey, *grey]]]
        y: [[[2], [1], [4], [2], [0.5]]]
  - name: a classifier has no boxes
    model: |
      g (float[1,3,4,4] x) => (float[1,48] y) { y = Flatten (x) }
    expect: {refused: does not show where the boxes are}
  - name: a dynamic size has to be chosen
    model: |
      g (float[1,3,H,W] x) => (float[1,3,H,W] y) { y = Relu (x) }
    expect: {refused: needs `size`}
  - name: a map loses its border, also where that ends within a cell
    opset: [11, 18]
    model: |
      g (float[1,1,4,4] x) => (float[1,1,4] boxes, float[1,1,2,2] map) <float[1,1,1,1] w = {1}> {
        boxes = Constant <value = float[1,1,4] {0, 0, 0, 0}> ()
        map = Conv <strides = [2, 2]> (x, w)
      }
    with: {boxes: boxes, divide_by: 1}
    inputs: *wide
    expect: {outputs: {map: [[[[58, 60]]]]}}
  - name: a model that divides by 255 itself gets a border of 114
    model: |
      g (float[1,1,4,2] x) => (float[1,1,4,2] seen, float[1,1,4] boxes) <float most = {255}> {
        seen = Div (x, most)
        boxes = Constant <value = float[1,1,4] {0, 0, 0, 0}> ()
      }
    with: {boxes: boxes}
    inputs: *wide
    expect: {outputs: {seen: [[[*grey, [0.00784314, 0.0235294], *grey, *grey]]]}}
  - name: an angle follows the class, and there are as many boxes as a plain head has values
    model: |
      g (float[1,1,4,2] x, float[1,4,5] cells, float[1,1,5] logit) => (float[1,6,5] y) {
        box = Mul (cells, cells)  score = Sigmoid (logit)  y = Concat <axis = 1> (box, score, logit)
      }
    weights: [cells, logit]
    expect: {refused: does not show where the boxes are}
