version: 1
description: |
  Definitions that tell from the graph what the predictions of a YOLO model hold, under `import: [yolo]`.
  That output is the `head`. A box's values are 4 coordinates, its scores, and then any keypoints or mask coefficients.
  The layout is "values first" for [N, values, boxes], as in YOLOv8, or "values last" for [N, boxes, values].
import: [spellings]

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

  def joined_scores(head):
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

  def possible_extras(keypoints):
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
      """Those of the `possible_extras` that fill the head behind so many scores. If there are none, it does not fit."""
      return [extras for extras in possible_extras(keypoints) if fits_layout(head, layout, scores, extras)]

  def joined_layouts(head, keypoints):
      """The layouts in which the head holds just a box, the `joined_scores`, and what may follow them."""
      return [layout for layout in possible_layouts(head)
              if fitting_extras(head, layout, joined_scores(head), keypoints)]
