version: 1
description: |
  Let a detector take images of any size, and return its boxes in their pixels.
  The graph scales the images with their aspect kept, fills the rest with grey 114, and maps boxes and keypoints back.
  Apply it last, after `yolo_nms` and `image_input`, if you use those. The images of one batch share one size.
  Maps, such as mask prototypes, lose the border: they keep their resolution, and span just the image.
once: true
import: [spellings, images, yolo_nms]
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
  def map_axis(x, frame):
      """The first of the two axes on which an output is a map of the whole frame. Otherwise None."""
      ops = ops_before(x)
      if rank(x) != 4 or not any([like(op, "*Conv*") for op in ops]) or "NonMaxSuppression" in ops or "TopK" in ops:
          return None
      for axis in [2, 1]:
          rows, columns = shape(x)[axis:axis + 2]
          if not is_static(rows) and not is_static(columns):
              return axis
          if is_static(rows, columns) and rows > 1 and frame[0] % rows == 0 and frame[0] * columns == frame[1] * rows:
              return axis
      return None

  def Spanning(t, axis, start, length):
      """Along one axis of a map, the cells that span `length` from `start` on. Both are in cells, and not whole."""
      count = Max(Round(length), 1)
      at = Add(Mul(Add(Range(0.0, count, 1.0), 0.5), Div(length, count)), Sub(start, 0.5))
      last = Sub(Cast(Gather(Shape(t), axis), to="float32"), 1)
      at = Min(Max(at, 0), last)
      low, high = [Gather(t, Cast(each, to="int64"), axis=axis) for each in [Floor(at), Ceil(at)]]
      return Add(low, Mul(Sub(high, low), Reshape(Sub(at, Floor(at)), [-1] + [1] * (3 - axis))))

let: |
  image = tensor(input) or inputs[0]
  axis = min(width_and_height(image, layout))
  fixed = shape(image)[axis:axis + 2]
  padded = [consumers(pad.outputs[0])[0].outputs[0] for pad in letterbox_pads()]
  frame = size or shape((padded + [image])[0])[axis:axis + 2]       # the network's size, before and after the `prepend`
  takes_pixels = dtype(image) == "uint8" or applied("fold_image_input") or style == "yolox" or reads_bytes(image)
  names = [name(each) for each in outputs]
  has_nms = nodes("NonMaxSuppression") or nodes("TRT.EfficientNMS_TRT")
  has_corners = boxes or (has_nms and all([each in names for each in ["boxes", "scores", "classes", "count"]]))
  heads = [tensor(boxes or "boxes")] if has_corners else [each for each in outputs if rank(each) == 3]
  head = heads[0]
  is_selected = any([op in ["NonMaxSuppression", "EfficientNMS_TRT", "TopK"] for op in ops_before(head)])
  points = keypoints_of(head)
  scores = score_columns(head)
  axes = [i for i in value_axes(head) if any([same(shape(head)[i], 4 + scores + n) for n in extra_columns(points)])]

steps:
  - require:
      where: not letterbox_pads()       # for a model that has lost its metadata
      message: letterbox was already applied to this model
  - require:
      where: dtype(image) in ["float32", "float16", "float64", "uint8"] and is_image(image, layout)
      message: the input has to be float or uint8 images, [N, C, H, W] or [N, H, W, C]; `input` picks one
  - require:
      where: |
        len(size) == 2 and min(size) >= 1 if size else is_static(fixed)
        all([dim == n for dim, n in zip(fixed, size or fixed) if is_static(dim)])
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
        is_selected or not scores or axes != [1]
      message: "`boxes` has to name an output of floats, whose last axis begins x1, y1, x2, y2"
    when: has_corners
  - require:
      where: |
        len(heads) == 1 and like(dtype(head), "float*")
        not is_selected and is_decoded(head) and scores > 0 and len(axes) == 1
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
      shape: shape(y)[:axis] + ["height", "width"] + shape(y)[axis + 2:]
      nodes: |
        # In float64, so that a size on the edge between two numbers rounds as it does in Python.
        old = Cast(Slice(Shape(x), starts=[axis], ends=[axis + 2]), to="float64")
        new = Mul(old, ReduceMin(Div(array(frame, "float64"), old)))
        new = Cast(Max(new if style == "yolox" else Round(new), 1), to="int64")
        before = [0, 0] if style == "yolox" else Div(Sub(frame, new), 2)
        after = Sub(Sub(frame, new), before)

        sizes = Concat(Slice(Shape(x), starts=[0], ends=[axis]), new, *[[n] for n in shape(y)[axis + 2:]], axis=0)
        t = Resize(x if dtype(x) == "float32" else Cast(x, to="float32"), sizes=sizes, mode="linear")
        pads = Pad(Reshape(Concat(before, after, axis=0), [2, 2]), pads=[0, axis, 0, 2 - axis])
        t = Pad(t, Reshape(pads, [8]), 114 / (divide_by or (1 if takes_pixels else 255)))
        fixed_dims = shape(y)[1:axis] + frame + shape(y)[axis + 2:]
        t = Reshape(t, Concat(Slice(Shape(x), starts=[0], ends=[1]), fixed_dims, axis=0))       # only to state the size
        t = Round(t) if dtype(y) == "uint8" else t
        y = t if dtype(y) == "float32" else Cast(t, to=dtype(y))
  - append:
      where: x is head or (has_corners and name(x) == "keypoints")
      nodes: |
        pad = letterbox_pads()[0]
        xy = width_and_height(image)
        old, new, frame = [Cast(Gather(Shape(t), xy), to="float32") for t in [image, pad.inputs[0], pad.outputs[0]]]
        offset = Cast(Gather(pad.inputs[1], xy), to="float32")
        gain = Expand(ReduceMin(Div(frame, old)), [2]) if style == "yolox" else Div(new, old)

        # What each column holds: 0 is an x, 1 a y, and 2 neither. A raw box's size is scaled, but not moved.
        axis = -1 if has_corners else axes[0]
        width = shape(x)[axis]
        tail = [0, 1, 2][:points[1]] * points[0] if points and width > 4 + prod(points) else []
        scaled = [0, 1, 0, 1] + [2] * (width - 4 - len(tail)) + tail if x is head else [0, 1, 2][:width]
        moved = scaled if has_corners or are_corners(head) else [0, 1, 2, 2] + scaled[4:]
        scaled, moved = [reshape(kinds, [-1, 1]) if axis == 1 else kinds for kinds in [scaled, moved]]
        t = x if dtype(x) == "float32" else Cast(x, to="float32")
        t = Div(Sub(t, Gather(Concat(offset, [0], axis=0), moved)), Gather(Concat(gain, [1], axis=0), scaled))
        t = Confined(t, moved) if has_corners else t      # which also keeps the rows from `count` on at zero
        y = t if dtype(x) == "float32" else Cast(t, to=dtype(x))
  - append:
      where: x is not head and name(x) != "keypoints" and map_axis(x, frame)
      nodes: |
        pad = letterbox_pads()[0]
        t = x if dtype(x) == "float32" else Cast(x, to="float32")
        for i in [0, 1]:
            along = map_axis(x, frame) + i
            cell = Div(frame[i], Cast(Gather(Shape(x), along), to="float32"))
            span = [Gather(each, axis + i) for each in [pad.inputs[1], Shape(pad.inputs[0])]]
            start, length = [Div(Cast(each, to="float32"), cell) for each in span]
            t = Spanning(t, along, start, length)
        y = t if dtype(x) == "float32" else Cast(t, to=dtype(x))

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
