version: 1
description: |
  Make a YOLO model return final detections, by non-maximum suppression in the graph.
  It reads [N, boxes, 5 + classes] (YOLOv5, YOLOX) or [N, 4 + classes, boxes] (YOLOv8), as the graph builds them.
  The outputs are `boxes` [N, max, 4] as x1, y1, x2, y2, `scores` and `classes` [N, max], and `count` [N].
  Each box has one class. The best come first, and the rows from `count` on are zeros with class -1.
  A segmenting model keeps its prototypes and gets `mask_coefficients` [N, max, prototypes].
  A pose model gets `keypoints` [N, max, points, 2 or 3].
  With `efficient_nms`, the outputs are the plugin's own: `count` is [N, 1], it and `classes` are int32, and the rows
  from `count` on have class 0. The checks run a stand-in for the plugin, not TensorRT.
once: true
import: [spellings, shaping, images]
params:
  num_classes:
    type: int
    default: null
    help: "Without mask coefficients or keypoints. Default: what the graph or the metadata shows, or else 80."
  score_threshold: {type: float, default: 0.25, help: A box has to score above this. Objectness is multiplied in.}
  iou_threshold: {type: float, default: 0.45, help: A box goes if it overlaps a better one by more than this.}
  max_detections: {type: int, default: 100, help: "The most boxes for one image, over all classes."}
  class_agnostic: {type: bool, default: false, help: Let a box suppress those of other classes too.}
  strides: {type: list, default: null, help: "Decode YOLOX's raw output on the grids of these strides, as in 8,16,32."}
  output: {type: str, default: null, help: "The output with the predictions, if the model has several."}
  keypoint_shape: {type: list, default: null, help: "Points and values for each, as in 17,3, if the graph hides them."}
  efficient_nms: {type: bool, default: false, help: Use TensorRT's plugin EfficientNMS_TRT. Only TensorRT runs it.}

# The output with the predictions is the `head`. A box's values are 4 coordinates, its scores, and then any keypoints or
# mask coefficients. The layout is "values first" for [N, values, boxes], or "values last" for [N, boxes, values].
# `letterbox` imports the definitions that take a head.
define: |
  # What the model does already

  def noted(key):
      """What Ultralytics has written into the metadata, or an empty text."""
      return metadata()[key] if key in metadata() else ""

  def after_convs(head, op):
      """The nodes of an op, quantized or not, between the last Convs and the head."""
      return [node for node in upstream(head) if node.op_type in [op, f"QLinear{op}"]
              and not any([like(later, "*Conv*") for later in ops_after(node.outputs[0])])]

  def is_decoded(head):
      """Whether the boxes are in pixels. Decoding shows as a Mul that is no size arithmetic."""
      return any([dtype(node.outputs[0]) not in ["int64", "int32"] for node in after_convs(head, "Mul")])

  def is_selected(x):
      """Whether the model has picked its best boxes on the way to x."""
      return any([op in ["NonMaxSuppression", "EfficientNMS_TRT", "TopK"] for op in ops_before(x)])

  # Boxes

  def FinalCorners():
      """A point less and plus its distances, which no further node takes apart. It only matches."""
      box = Concat(Sub(_, _), Add(_, _), axis=axis)
      assert same(shape(box)[axis], 4)
      assert not any([node.op_type in ["Slice", "Split"] for node in consumers(box)])
      return box

  def are_corners(head):
      """Whether a box is x1, y1, x2, y2, and not its centre and size."""
      return any([matches(node.outputs[0], FinalCorners()) for node in after_convs(head, "Concat")])

  # Scores

  def Score():
      """The result of a Sigmoid, or a part of it. It only matches."""
      sigmoid = Sigmoid(_) | com.microsoft.QLinearSigmoid(*_)
      return through(sigmoid, Reshaping | Transpose | Split | Slice | Cast | Quantizer)

  def score_groups(concat):
      """The widths of the scores that a Concat puts behind a box: [80] for YOLOv8, and [1, 80] for YOLOX."""
      parts = concat.inputs if concat.op_type == "Concat" else concat.inputs[2::3]      # without scales and zeros
      widths = [shape(part)[concat.attr.axis] for part in parts]
      if not is_static(widths):
          return []
      groups, start = [], 0
      for part, width in zip(parts, widths):
          if matches(part, Score()) and start == 4 + sum(groups):
              groups += [width]
          elif matches(part, Score()) and start == 5:       # behind an objectness that is no Sigmoid
              groups = [1, width]
          start += width
      return groups

  def joint_of(head):
      """The Concat that joins the boxes and their scores, or None."""
      concats = after_convs(head, "Concat")
      counts = [sum(score_groups(concat)) for concat in concats]
      return concats[index(counts, max(counts))] if any(counts) else None

  def score_columns(head):
      """How many scores that Concat puts behind a box, objectness among them. Without one, 0."""
      joint = joint_of(head)
      return sum(score_groups(joint)) if joint else 0

  def has_objectness(head):
      """Whether a score for any object comes before those of the classes. None if nothing shows it."""
      joint = joint_of(head)
      if joint:
          joined = joint.outputs[0]
          is_yolox = matches(score_groups(joint), [1, classes, *_])
          is_yolov5 = matches(joined, [N, anchors, rows, columns, _])
          if is_yolox or is_yolov5:
              return True
          # YOLOv8 joins along axis 1. If that is transposed later, the Softmax of its box decoding tells it.
          if rank(joined) == 3 and joint.attr.axis == 1:
              if possible_layouts(head) == ["values first"] or "Softmax" in ops_before(joint.inputs[0]):
                  return False
      return False if noted("task") else None

  # What follows the scores

  def FlatKeypoints():
      """The Reshape that lines up the keypoints of each box. It only matches."""
      flat = Reshape(apart, _, **_)
      apart: [_, points, coordinates, boxes]
      flat: [_, points * coordinates, boxes]
      assert is_static(points, coordinates) and coordinates in [2, 3]
      return flat

  def keypoints_of(head):
      """[points, coordinates], if a Reshape or the metadata shows them. Otherwise an empty list."""
      found = [node.inputs[0] for node in after_convs(head, "Reshape") if matches(node.outputs[0], FlatKeypoints())]
      if not found:
          return [int(n) for n in split(noted("kpt_shape")[1:-1], ",") if n]        # as in "[17, 3]"
      found[-1]: [_, points, coordinates, _]
      return [points, coordinates]

  def keypoint_columns(keypoints):
      """What each of their values is, for [points, coordinates]."""
      points, coordinates = keypoints
      return ["x", "y", "visibility"][:coordinates] * points

  def extra_columns(keypoints):
      """How many values may follow the scores: the keypoints; or else none, or one for each mask prototype."""
      return [prod(keypoints)] if keypoints else [0] + [shape(each)[1] for each in outputs if rank(each) == 4]

  # Layouts

  def values_axis_after(node, axis):
      """Where a node leaves the axis of a box's values. Unlike `axis_map`, it follows one that is cut and joined."""
      if node.op_type == "Transpose":
          return index(node.attr.perm, axis)
      if node.op_type == "Reshape" and rank(node.inputs[0]) > 3 and rank(node.outputs[0]) == 3:
          was_last = axis == rank(node.inputs[0]) - 1
          return 2 if was_last else 1                       # the cells of a grid become one axis of boxes
      return axis

  def possible_layouts(head):
      """The layout that the Concat of boxes and scores leads to. Without such a Concat, both."""
      joint = joint_of(head)
      if not joint:
          return ["values first", "values last"]
      axis = joint.attr.axis % rank(joint.outputs[0])
      for node in downstream(joint.outputs[0]):
          if node in upstream(head):
              axis = values_axis_after(node, axis)
      return ["values first"] if axis == 1 else ["values last"] if axis == 2 else []

  def fits_layout(head, layout, scores, extras):
      """Whether each box has so many scores, and so many values after them."""
      if layout == "values first":
          return matches(head, [N, 4 + scores + extras, *boxes])
      return matches(head, [N, boxes, 4 + scores + extras])

  def fitting_extras(head, layout, scores, keypoints):
      """Those of the `extra_columns` that fill the head behind so many scores. If there are none, it does not fit."""
      return [extras for extras in extra_columns(keypoints) if fits_layout(head, layout, scores, extras)]

  def joined_layouts(head, keypoints):
      """The layouts in which the head holds just a box, the `score_columns`, and what may follow them."""
      return [layout for layout in possible_layouts(head)
              if fitting_extras(head, layout, score_columns(head), keypoints)]

  # What this head holds, with the parameters

  def classes_in_graph():
      """How many of the joined scores are those of classes. 0 if the graph does not show that."""
      if has_objectness(head) is None or not joined_layouts(head, keypoints):
          return 0
      return score_columns(head) - int(has_objectness(head))

  def classes_in_metadata():
      """Ultralytics writes them as in {0: 'cat', 1: "dog's toy"}."""
      return sum([len(split(noted("names"), opening)) - 1 for opening in [": '", ': "']])

  def objectness_in(layout):
      """How many scores come before the classes: 1 or 0. If nothing shows it, as in YOLOv5 or YOLOv8 of that layout."""
      return int(default(has_objectness(head), layout == "values last"))

  def scores_in(layout):
      """How many scores a box has: as many as the graph joins, or else as `class_count` asks for."""
      joined, expected = score_columns(head), objectness_in(layout) + class_count
      some_are_dropped = joined > expected
      only_objectness_shows = joined == objectness_in(layout)
      misleads = (some_are_dropped or only_objectness_shows) and fits_layout(head, layout, expected, 0)
      return joined if joined and not misleads else expected

  def is_coarse(x):
      """Whether x is quantized in steps that leave little of a score, as when it shares them with boxes."""
      return matches(x, DequantizeLinear(*_, **_)) and any(array(producer(x).inputs[1]) >= 0.1)

  def input_size(image):
      """Its height and width."""
      if is_image(image) and channel_axis(image) == 3:
          N, height, width, C = shape(image)
      else:
          N, C, height, width = shape(image)
      return [height, width]

  def grids():
      """[stride, rows, columns] for each of YOLOX's grids."""
      height, width = input_size(inputs[0])
      return [[stride, int(ceil(height / stride)), int(ceil(width / stride))] for stride in strides]

  # The nodes

  def Values(predictions, start, count):
      """So many of each box's values."""
      return Slice(predictions, starts=[start], ends=[start + count], axes=[2])

  def Decoded(offset, log_size):
      """The centre and the size of YOLOX's boxes, in pixels. There is one for each cell of each grid."""
      cells = [[x, y] for stride, rows, columns in grids() for y in range(rows) for x in range(columns)]
      cell_sizes = [[stride] for stride, rows, columns in grids() for _ in range(rows * columns)]
      return Mul(Add(offset, array(cells)), array(cell_sizes)), Mul(Exp(log_size), array(cell_sizes))

  def Corners(predictions):
      """x1, y1, x2, y2 of each box."""
      first, second = Values(predictions, 0, 2), Values(predictions, 2, 2)
      if are_corners(head):
          return Concat(first, second, axis=2)
      centre, extent = Decoded(first, second) if strides else [first, second]
      half = Mul(extent, 0.5)
      return Concat(Sub(centre, half), Add(centre, half), axis=2)

  def InOwnClass(best, label, class_axis):
      """Each box's score in its own class. In the others it is -1, which no threshold lets through."""
      all_classes = reshape(arange(0, class_count, 1), [-1, 1] if class_axis == 1 else [-1])
      is_own = Equal(Unsqueeze(label, axes=[class_axis]), all_classes)
      return Where(is_own, Unsqueeze(best, axes=[class_axis]), -1)

  def Survivors(corners, by_class, best, threshold, overlap, most):
      """The scores and the rows of each image's best boxes that NonMaxSuppression leaves, and which of those exist."""
      # Its maximum is for each class, and the images come in one list. So mark the survivors, and rank each image's.
      at = Gather(NonMaxSuppression(corners, by_class, [most], [overlap], [threshold]), [0, 2], axis=1)
      marked = ScatterND(ConstantOfShape(Shape(best)), at, GatherND(best, at))
      scores, order = TopK(Pad(marked, pads=[0, 0, 0, most]), K=most, axis=1)     # there may be fewer boxes than that
      found = Greater(scores, 0)
      return scores, Where(found, order, 0), found

  def Taken(rows, order, found):
      """Those rows, and zeros for the ones that do not exist."""
      taken = GatherElements(rows, Tile(Unsqueeze(order, axes=[2]), [1, 1, shape(rows)[2]]), axis=1)
      return Where(Unsqueeze(found, axes=[2]), taken, 0)

ops:
  TRT.EfficientNMS_TRT:
    description: >-
      The body holds for what this recipe feeds it: corners, and one class for each box. The plugin differs in that it
      also counts a score or an overlap that equals its threshold, and looks at only the best few thousand boxes.
      Its early releases have no `class_agnostic`.
    inputs: [corners, by_class]
    outputs: [count, boxes, scores, classes]
    attributes: {score_threshold: 0.25, iou_threshold: 0.45, max_output_boxes: 100, class_agnostic: 0,
                 background_class: -1, score_activation: 0, box_coding: 0, plugin_version: "1"}
    write_defaults: true
    body: |
      best = ReduceMax(by_class, axes=[2], keepdims=0)
      rivals = Unsqueeze(best, axes=[1]) if class_agnostic else Transpose(by_class, perm=[0, 2, 1])
      scores, order, found = Survivors(corners, rivals, best, score_threshold, iou_threshold, max_output_boxes)
      boxes = Taken(corners, order, found)
      classes = Cast(Where(found, GatherElements(ArgMax(by_class, axis=2, keepdims=0), order, axis=1), 0), to="int32")
      count = ReduceSum(Cast(found, to="int32"), axes=[1], keepdims=1)

let: |
  heads = [tensor(output)] if output else [each for each in outputs if rank(each) == 3] or outputs[:1]
  head = heads[0]
  joint = joint_of(head)
  keypoints = keypoint_shape or keypoints_of(head)
  class_count = default(num_classes, classes_in_graph() or classes_in_metadata() or 80)
  layouts = [each for each in possible_layouts(head) if fitting_extras(head, each, scores_in(each), keypoints)]
  layout = layouts[0]
  objectness = objectness_in(layout)
  extras = fitting_extras(head, layout, scores_in(layout), keypoints)[0]

steps:
  - require:
      where: 0 <= score_threshold <= 1 and 0 <= iou_threshold <= 1 and min(max_detections, default(num_classes, 1)) >= 1
      message: the thresholds have to be within 0..1, and `max_detections` and `num_classes` at least 1
  - require:
      where: keypoint_shape is None or (keypoint_shape[1:] in [[2], [3]] and keypoint_shape[0] >= 1)
      message: "`keypoint_shape` is the number of points, and 2 or 3 for the values of each, as in 17,3"
  - require:
      where: noted("task") not in ["obb", "classify"]
      message: f"the model's task is {noted('task')}, so it has no upright boxes to select from"
  - require:
      where: is_output(head) and len(heads) == 1
      message: "`output` has to name the output with the predictions"
  - require:
      where: like(dtype(head), "*float*")
      message: the predictions are integers, whose scale the graph no longer has; apply this before `quantized_io`
  - require:
      where: not is_selected(head) and noted("end2end") != "True"
      message: the model already selects its detections
  - require:
      where: rank(head) == 3 and len(layouts) == 1
      message: >-
        the output has to be [N, boxes, 5 + classes] or [N, 4 + classes, boxes], with nothing after the classes but
        mask coefficients or keypoints; set `num_classes` to the classes alone, and for keypoints `keypoint_shape`.
        Rotated boxes are not supported
  - require:
      where: scores_in(layout) == objectness + class_count
      message: f"the graph shows which columns are class scores; add --set num_classes={scores_in(layout) - objectness}"
  - require:
      where: not (efficient_nms and extras)
      message: the plugin does not say which boxes it keeps, so masks and keypoints cannot follow; drop `efficient_nms`

  - when: is_coarse(head) and joint
    rewrite:
      id: unrounded-scores
      match: y = DequantizeLinear(QuantizeLinear(x, *_, **_), *_, **_)
      where: is_coarse(y) and joint in upstream(x) and producer(y) in upstream(head)
      changes_results: true
      replace: y = x
  - require:
      where: |
        not is_coarse(head)
        not joint or not any([is_coarse(x) for x in joint.inputs if matches(x, Score())])
      message: >-
        boxes and scores share one quantization, whose steps may leave nothing of a score. Quantize without the nodes
        after the last Convs (nodes_to_exclude)
      otherwise: doubt

  - require:
      where: is_decoded(head) or not any([like(n.op_type, "*Conv*") for n in nodes()])
      message: the model does not decode its boxes; for YOLOX, add --set strides=8,16,32
    when: strides is None
  - require:
      where: not is_decoded(head)
      message: the model decodes its boxes itself, so leave `strides` out
    when: strides is not None
  - require:
      where: |
        rank(inputs[0]) == 4 and is_static(input_size(inputs[0]))
        strides == sorted(strides) and strides[0] >= 1
        matches(head, [N, sum([rows * columns for stride, rows, columns in grids()]), 5 + class_count])
      message: >-
        `strides` have to rise, and give one box for each grid cell of an image input of a fixed size;
        a raw output with anchors cannot be decoded
    when: strides is not None

  - opset: {min: 11}                    # for ScatterND and GatherND
  - append:
      where: x is head
      results: [boxes, scores, classes, count]
      nodes: |
        predictions = Converted(x, "float32")               # NonMaxSuppression takes nothing else
        if layout == "values first":
            predictions = Transpose(predictions, perm=[0, 2, 1])

        # From here on, they are [N, boxes, 4 + objectness + class_count + extras].
        corners = Corners(predictions)
        by_class = Values(predictions, 4 + objectness, class_count)
        label = ArgMax(by_class, axis=2, keepdims=0)
        best = ReduceMax(by_class, axes=[2], keepdims=0)
        if objectness:
            best = Mul(best, Gather(predictions, 4, axis=2))

        if efficient_nms:
            count, boxes, scores, classes = TRT.EfficientNMS_TRT(
                corners, InOwnClass(best, label, class_axis=2), score_threshold=score_threshold,
                iou_threshold=iou_threshold, max_output_boxes=max_detections, class_agnostic=int(class_agnostic))
        else:
            rivals = Unsqueeze(best, axes=[1]) if class_agnostic else InOwnClass(best, label, class_axis=1)
            scores, order, found = Survivors(corners, rivals, best, score_threshold, iou_threshold, max_detections)
            boxes = Taken(corners, order, found)
            classes = Where(found, GatherElements(label, order, axis=1), -1)
            count = ReduceSum(Cast(found, to="int64"), axes=[1], keepdims=0)

        # `letterbox` cannot clip raw boxes to the image, as that would change their overlaps.
        is_mapped = letterbox_pads() and matches(x, through(Div(Sub(_, _), _), Cast))
        if is_mapped:
            boxes = Confined(boxes, column_kinds(["x", "y", "x", "y"]))

        if extras:
            rest = Taken(Slice(predictions, starts=[-extras], ends=[inf], axes=[2]), order, found)
            if keypoints:
                rest = Confined(rest, column_kinds(keypoint_columns(keypoints))) if is_mapped else rest
                new_output("keypoints", Reshape(rest, [0, 0, *keypoints]))
            else:
                new_output("mask_coefficients", rest)
  # Ultralytics would take `boxes` for raw predictions. With this it stops, as it finds no scores in them.
  - metadata:
      props: |
        {"end2end": "True"} if noted("task") else {}

tests:
  - name: YOLOv5, where the second image has no detections
    opset: [9, 11, 13, 18, 21]
    model: &yolov5 |
      g (float[N,B,7] x) => (float[N,B,7] y) { y = Identity (x) }
    with: {num_classes: 2, max_detections: 4}
    inputs: &overlapping
      x:
        - [[10, 10, 8, 8, 0.5, 1, 0], [11, 10, 8, 8, 1, 0.9, 0.8], [10, 11, 8, 8, 0.8, 0, 0.5]]
        - [[10, 10, 8, 8, 0.1, 1, 0], [30, 30, 8, 8, 1, 0.1, 0.2], [50, 50, 8, 8, 0.4, 0, 0.5]]
    expect:
      outputs:
        count: [2, 0]
        scores: [[0.9, 0.4, 0, 0], [0, 0, 0, 0]]
        classes: [[0, 1, -1, -1], [-1, -1, -1, -1]]
  - name: classes suppress each other
    model: *yolov5
    with: {num_classes: 2, class_agnostic: true}
    inputs: *overlapping
    expect: {outputs: {count: [1, 0]}}
  - name: no detections at all
    model: *yolov5
    with: {num_classes: 2, score_threshold: 0.95}
    inputs: *overlapping
    expect: {outputs: {count: [0, 0]}}
  - name: YOLOv8 in float16, with the maximum over all classes
    model: |
      g (float16[1,6,3] x) => (float16[1,6,3] y) { y = Identity (x) }
    with: {num_classes: 2, max_detections: 2}
    inputs: {x: [[[10, 30, 50], [20, 40, 60], [4, 4, 4], [8, 8, 8], [0.5, 0, 0.75], [0, 1, 0]]]}
    expect:
      outputs: {boxes: [[[28, 36, 32, 44], [48, 56, 52, 64]]], scores: [[1, 0.75]], classes: [[1, 0]], count: [2]}
  - name: YOLOX's raw output is decoded
    model: &yolox |
      g (float[1,1,8,16] x) => (float[1,2,6] y)
        <float[6,1,1,1] w = {0.5, 0.25, 0, 0, 1, 1}, int64[3] flat = {1, 6, 2}> {
        cells = MaxPool <kernel_shape = [8, 8], strides = [8, 8]> (x)
        head = Conv (cells, w)
        rows = Reshape (head, flat)
        y = Transpose <perm = [0, 2, 1]> (rows)
      }
    with: {num_classes: 1, max_detections: 1, strides: [8]}
    inputs: {x: [[[&row [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1], *row, *row, *row, *row, *row, *row, *row]]]}
    expect: {outputs: {boxes: [[[8, -2, 16, 6]]]}}
  - name: the grid of an input with channels last
    model: |
      g (float[1,8,16,1] x) => (float[1,2,6] y)
        <float[6,1,1,1] w = {0.5, 0.25, 0, 0, 1, 1}, int64[3] flat = {1, 6, 2}> {
        planes = Transpose <perm = [0, 3, 1, 2]> (x)
        cells = MaxPool <kernel_shape = [8, 8], strides = [8, 8]> (planes)
        head = Conv (cells, w)  rows = Reshape (head, flat)  y = Transpose <perm = [0, 2, 1]> (rows)
      }
    with: {num_classes: 1, max_detections: 1, strides: [8]}
    expect: {shapes: {boxes: [1, 1, 4]}}
  - name: a raw output needs its strides
    model: *yolox
    with: {num_classes: 1}
    expect: {refused: strides=8}
  - name: strides that do not fit
    model: *yolox
    with: {num_classes: 1, strides: [8, 16]}
    expect: {refused: one box for each grid cell}
  - name: boxes are not decoded twice
    model: |
      g (float[1,4,6] x) => (float[1,4,6] y) <float stride = {8}> { y = Mul (x, stride) }
    with: {num_classes: 1, strides: [8]}
    expect: {refused: leave `strides` out}
  - name: another number of classes
    model: *yolov5
    expect: {refused: set `num_classes`}
  - name: YOLOv8's mask coefficients go along, and the prototypes stay
    model: &segmenting |
      g (float[1,4,2] box, float[1,1,2] logit, float[1,2,2] masks) => (float[1,7,2] y, float[1,2,2,1] prototypes)
        <int64[1] last = {3}> {
        score = Sigmoid (logit)
        y = Concat <axis = 1> (box, score, masks)
        prototypes = Unsqueeze (masks, last)
      }
    with: {num_classes: 1, max_detections: 2}
    inputs: {box: [[[9, 9], [9, 9], [4, 4], [4, 4]]], logit: [[[0, 1]]], masks: [[[1, 2], [3, 4]]]}
    expect: {shapes: {prototypes: [1, 2, 2, 1]}, outputs: {count: [1], mask_coefficients: [[[2, 4], [0, 0]]]}}
  - name: mask coefficients are no classes
    model: *segmenting
    with: {num_classes: 3}
    expect: {refused: num_classes=1}
  - name: keypoints that the graph does not show
    model: |
      g (float[1,2,10] x) => (float[1,2,10] y) { y = Identity (x) }
    with: {num_classes: 1, max_detections: 2, keypoint_shape: [2, 2]}
    inputs: {x: [[[9, 9, 4, 4, 0.5, 1, 1, 2, 3, 4], [9, 9, 4, 4, 0.75, 1, 5, 6, 7, 8]]]}
    expect: {outputs: {keypoints: [[[[5, 6], [7, 8]], [[0, 0], [0, 0]]]]}}
  - name: TensorRT's plugin
    model: *yolov5
    with: {num_classes: 2, max_detections: 3, efficient_nms: true}
    inputs: *overlapping
    expect:
      ops: {TRT.EfficientNMS_TRT: 1, NonMaxSuppression: 0}
      dtypes: {count: int32, classes: int32}
      outputs: {count: [[2], [0]], scores: [[0.9, 0.4, 0], [0, 0, 0]], classes: [[0, 1, 0], [0, 0, 0]]}
  - name: a quantized output
    model: |
      g (int8[1,6,3] x) => (int8[1,6,3] y) { y = Identity (x) }
    with: {num_classes: 2}
    expect: {refused: before `quantized_io`}
  - name: the Concat tells the layout where the sizes fit both
    model: |
      g (float[1,4,7] box, float[1,2,7] logits) => (float[1,6,7] y) {
        scores = Sigmoid (logits)  y = Concat <axis = 1> (box, scores)
      }
    with: {max_detections: 1}
    inputs:
      box: [[&first [4, 0, 0, 0, 0, 0, 0], *first, *first, *first]]
      logits: [[[-9, -9, -9, -9, -9, -9, -9], [0, -9, -9, -9, -9, -9, -9]]]
    expect: &one_box {outputs: {boxes: [[[2, 2, 6, 6]]], scores: [[0.5]], classes: [[1]]}}
  - name: an angle follows the classes, and there are as many boxes as a plain head has values
    model: |
      g (float[1,4,6] box, float[1,2,6] logits, float[1,1,6] angle) => (float[1,7,6] y) {
        scores = Sigmoid (logits)  y = Concat <axis = 1> (box, scores, angle)
      }
    with: {num_classes: 2}
    expect: {refused: Rotated boxes}
  - name: objectness, though the boxes come last
    model: |
      g (float[1,4,1] box, float[1,1,1] a, float[1,2,1] b) => (float[1,7,1] y) {
        objectness = Sigmoid (a)  scores = Sigmoid (b)  y = Concat <axis = 1> (box, objectness, scores)
      }
    with: {max_detections: 1}
    inputs: {box: [[[4], [4], [4], [4]]], a: [[[0]]], b: [[[0], [99]]]}
    expect: *one_box
  - name: scores that get their last axis after the Sigmoid
    model: |
      g (float[1,4,1] box, float[1,2] logits) => (float[1,6,1] y) <int64[1] last = {2}> {
        flat = Sigmoid (logits)  scores = Unsqueeze (flat, last)  y = Concat <axis = 1> (box, scores)
      }
    with: {max_detections: 1}
    inputs: {box: [[[4], [4], [4], [4]]], logits: [[-9, 0]]}
    expect: *one_box
  - name: boxes that are corners already
    model: |
      g (float[1,2,1] point, float[1,2,1] reach, float[1,2,1] logits) => (float[1,6,1] y) {
        low = Sub (point, reach)  high = Add (point, reach)  box = Concat <axis = 1> (low, high)
        scores = Sigmoid (logits)  y = Concat <axis = 1> (box, scores)
      }
    with: {max_detections: 1, num_classes: 2}
    inputs: {point: [[[4], [4]]], reach: [[[2], [2]]], logits: [[[-9], [0]]]}
    expect: *one_box
  - name: the metadata tells classes and keypoints, and then that the detections are final
    model: |
      <ir_version: 8, opset_import: ["": 17],
       metadata_props: ["task": "pose", "names": "{0: 'cat', 1: 'dog'}", "kpt_shape": "[2, 3]", "end2end": "False"]>
      g (float[1,12,B] x) => (float[1,12,B] y) { y = Identity (x) }
    expect: {shapes: {keypoints: [1, 100, 2, 3]}, where: ['metadata()["end2end"] == "True"']}
  - name: the metadata says that the boxes are rotated
    model: |
      <ir_version: 8, opset_import: ["": 17], metadata_props: ["task": "obb"]>
      g (float[1,84,B] x) => (float[1,84,B] y) { y = Identity (x) }
    expect: {refused: task is obb}
  - name: or that they are final
    model: |
      <ir_version: 8, opset_import: ["": 17], metadata_props: ["end2end": "True"]>
      g (float[1,300,6] x) => (float[1,300,6] y) { y = Identity (x) }
    with: {num_classes: 1}
    expect: {refused: already selects}
  - name: scores are read before they are rounded in the steps of the boxes
    model: |
      g (float[1,4,1] box, float[1,2,1] logits) => (float[1,6,1] y) <float step = {2}> {
        scores = Sigmoid (logits)  all = Concat <axis = 1> (box, scores)
        q = QuantizeLinear (all, step)  y = DequantizeLinear (q, step)
      }
    with: {max_detections: 1, num_classes: 2}
    inputs: {box: [[[4], [4], [4], [4]]], logits: [[[-9], [0]]]}
    expect: *one_box
  - name: where they cannot be, that is doubted
    model: |
      g (uint8[1,6,1] q) => (float[1,6,1] y) <float step = {2}> { y = DequantizeLinear (q, step) }
    with: {num_classes: 2}
    expect: {refused: share one quantization}
