version: 1
description: |
  Make a YOLO model return final detections, by non-maximum suppression in the graph.
  It reads [N, boxes, 5 + classes] (YOLOv5, YOLOX) or [N, 4 + classes, boxes] (YOLOv8), each box as centre and size.
  The outputs are `boxes` [N, max, 4] as x1, y1, x2, y2, `scores` and `classes` [N, max], and `count` [N].
  Each box has one class. The best come first, and the rows from `count` on are zeros with class -1.
import: [spellings]
params:
  num_classes: {type: int, default: 80, help: How many classes the model has. The layout is told from this.}
  score_threshold: {type: float, default: 0.25, help: A box has to score above this. Objectness is multiplied in.}
  iou_threshold: {type: float, default: 0.45, help: A box goes if it overlaps a better one by more than this.}
  max_detections: {type: int, default: 100, help: "The most boxes for one image, over all classes."}
  class_agnostic: {type: bool, default: false, help: Let a box suppress those of other classes too.}
  strides: {type: list, default: null, help: "Decode YOLOX's raw output on the grids of these strides, as in 8,16,32."}
  output: {type: str, default: null, help: "The output with the predictions, if the model has several."}
let: |
  head = tensor(output) or outputs[0]
  has_objectness = same(shape(head)[2], 5 + num_classes)
  grids = [[s, *[int(ceil(dim / s)) for dim in shape(inputs[0])[2:]]] for s in strides or []]
  # Raw and decoded outputs have the same shape. Decoding shows as a Mul of floats that no Conv follows.
  products = [n.outputs[0] for n in upstream(head) if n.op_type == "Mul" and like(dtype(n.outputs[0]), "float*")]
  decoded = any([not any([like(op, "*Conv*") for op in ops_after(product)]) for product in products])
  has_convs = any([like(n.op_type, "*Conv*") for n in nodes()])

steps:
  - require:
      where: not applied("yolo_nms")
      message: yolo_nms was already applied to this model
  - require:
      where: 0 <= score_threshold <= 1 and 0 <= iou_threshold <= 1 and max_detections >= 1 and num_classes >= 1
      message: the thresholds have to be within 0..1, and `max_detections` and `num_classes` at least 1
  - require:
      where: not any([op in ["NonMaxSuppression", "TopK"] for op in ops_before(head)])
      message: the model already selects its detections
  - require:
      where: |
        rank(head) == 3
        has_objectness != same(shape(head)[1], 4 + num_classes)
      message: the output has to be [N, boxes, 5 + num_classes] or [N, 4 + num_classes, boxes]; set `num_classes`

  - require:
      where: decoded or not has_convs
      message: the model does not decode its boxes; for YOLOX, add --set strides=8,16,32
    when: strides is None
  - require:
      where: not decoded
      message: the model decodes its boxes itself, so leave `strides` out
    when: strides is not None
  - require:
      where: |
        rank(inputs[0]) == 4 and is_static(shape(inputs[0])[2:])
        strides == sorted(strides) and strides[0] >= 1
        shape(head)[1:] == [sum([rows * columns for s, rows, columns in grids]), 5 + num_classes]
      message: >-
        `strides` have to rise, and give one box for each grid cell of an [N, C, H, W] input of a fixed size;
        a raw output with anchors cannot be decoded
    when: strides is not None

  - opset: {min: 11}                    # for ScatterND and GatherND
  - append:
      output: $output
      results: [boxes, scores, classes, count]
      nodes: |
        t = x if dtype(x) == "float32" else Cast(x, to="float32")       # NonMaxSuppression takes nothing else
        t = t if has_objectness else Transpose(t, perm=[0, 2, 1])       # [N, boxes, values] from here on
        centre = Slice(t, starts=[0], ends=[2], axes=[2])
        extent = Slice(t, starts=[2], ends=[4], axes=[2])
        by_class = Slice(t, starts=[5 if has_objectness else 4], ends=[5 + num_classes], axes=[2])

        # YOLOX: centre = (offset + cell) * stride, and extent = exp(log) * stride.
        cells = array([[i, j, s] for s, rows, columns in grids for j in range(rows) for i in range(columns)])
        centre = Mul(Add(centre, cells[:, :2]), cells[:, 2:]) if strides else centre
        extent = Mul(Exp(extent), cells[:, 2:]) if strides else extent
        half = Mul(extent, 0.5)
        corners = Concat(Sub(centre, half), Add(centre, half), axis=2)

        label = ArgMax(by_class, axis=2, keepdims=0)
        best = ReduceMax(by_class, axes=[2], keepdims=0)
        best = Mul(best, Gather(t, 4, axis=2)) if has_objectness else best

        # A box competes only in its own class: elsewhere it scores 0, which no threshold lets through.
        rivals = Unsqueeze(best, axes=[1])
        own = Equal(Unsqueeze(label, axes=[1]), reshape(arange(0, num_classes, 1), [-1, 1]))
        rivals = rivals if class_agnostic else Where(own, rivals, 0)
        picked = NonMaxSuppression(corners, rivals, [max_detections], [iou_threshold], [score_threshold])

        # That maximum is for each class, and the images come in one list. So mark the survivors, and rank each image's.
        # The padding lets TopK work where there are fewer boxes than `max_detections`.
        at = Gather(picked, [0, 2], axis=1)
        survivors = ScatterND(ConstantOfShape(Shape(best)), at, GatherND(best, at))
        scores, order = TopK(Pad(survivors, pads=[0, 0, 0, max_detections]), K=max_detections, axis=1)
        found = Greater(scores, 0)
        order = Where(found, order, 0)
        corners = GatherElements(corners, Tile(Unsqueeze(order, axes=[2]), [1, 1, 4]), axis=1)
        boxes = Where(Unsqueeze(found, axes=[2]), corners, 0)
        classes = Where(found, GatherElements(label, order, axis=1), -1)
        count = ReduceSum(Cast(found, to="int64"), axes=[1], keepdims=0)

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
