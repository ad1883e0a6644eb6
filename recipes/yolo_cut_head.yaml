version: 1
description: |
  Cut the box decoding off a YOLO model, for accelerators that run or quantize it badly.
  The last Conv of each branch becomes an output, in graph order and before any Sigmoid: three for YOLOv5, six for
  YOLOv8, nine for YOLOX. They are found by structure, so their names do not matter.
  A quantized model is cut behind each Conv's quantization, and gives floats in the order of its float original.
import: [spellings]
params:
  branches: {type: int, default: null, help: How many outputs to expect. Another count is refused.}

define: |
  def Stored(x):
      """x, and the nodes that quantize and dequantize it."""
      return through(x, Quantizer | com.microsoft.QuantizeLinear | com.microsoft.DequantizeLinear)

  def Filtered(x, w):
      return Conv(x, w, *_, **_) | QLinearConv(x, _, _, w, *_, **_)

  def Product(x):
      return Mul(x, _) | com.microsoft.QLinearMul(x, *_)

  def Distances():
      """YOLOv8 decodes them (DFL) with a Conv of one filter that reads a Softmax."""
      y = Filtered(Stored(Moved(Stored(Softmax(_, **_) | com.microsoft.QLinearSoftmax(*_, **_)))), w)
      assert shape(w)[0] == 1
      return y

  def Masks():
      """Those of a segmenting model end in Conv and SiLU, and stay whole."""
      y = Stored(Product(Stored(Filtered(_, _))))
      assert is_output(y)
      return y
let: |
  conv_ops = ["Conv", "QLinearConv"]
  convs = [node for node in nodes() if node.op_type in conv_ops]

steps:
  - require:
      where: not nodes("ConvInteger")
      message: a dynamically quantized Conv has its scale and bias in further nodes; cut the float model, then quantize
  - require:
      where: |
        len(convs) > 0
        not any([like(op, "*Gemm") or like(op, "*GlobalAveragePool") for op in ops_after(convs[-1].outputs[0])])
      message: this is no YOLO model, as it does not end in Convs that predict on a grid

  - require:                            # cutting at such a Conv would drop a part of its layer
      where: >-
        not [node.label for node in nodes() if node.op_type in ["Add", "QLinearAdd", "BatchNormalization"]
             and any([matches(x, Stored(Filtered(_, _))) for x in node.inputs if x])
             and not any([op in conv_ops for op in ops_after(node.outputs[0])])]
      message: a last Conv has its bias in a node of its own; apply `simplify` first, which folds it in

  - extract:
      outputs:
        match: y = Stored(Filtered(_, w)) | Stored(Product(Stored(Filtered(_, w))))
        where:
          - matches(y, Stored(Filtered(_, _)) | Masks())
          - not any([like(node.op_type, "*uantizeLinear") for node in consumers(y)])
          - not matches(y, Stored(Distances()))
          - not any([matches(each, Stored(Product(y))) for each in outputs]) or matches(y, Masks())
          - all([matches(node.outputs[0], Distances()) for node in downstream(y) if node.op_type in conv_ops])
        # onnxruntime's quantizer shuffles the nodes, but stores the new weights in the order that their nodes had.
        order: |
          sum([i for i, each in enumerate(weights()) if like(dtype(each), "*int*") and matches(w, Stored(each))])
        expect: $branches
  - append:                             # a QLinearConv gives integers, and its scale is among its inputs
      where: matches(x, QLinearConv(*_, **_))
      nodes: y = DequantizeLinear(x, *producer(x).inputs[6:8])

tests:
  - name: each branch ends at its last Conv
    opset: [7, 13, 21]
    model: &two_branches |
      g (float[N,2,4,4] x, float[2,2,1,1] w, float[4,2,1,1] wb, float[1,2,1,1] wc) => (float[N,5,4,4] y) {
        stem = Conv (x, w)
        box = Conv (stem, wb)
        score = Conv (stem, wc)
        p = Sigmoid (score)
        y = Concat <axis = 1> (box, p)
      }
    weights: [w, wb, wc]
    expect:
      ops: {Conv: 3, Sigmoid: 0, Concat: 0}
      where: '[name(each) for each in outputs] == ["box", "score"]'
  - name: the Conv after a Softmax is decoding
    model: |
      g (float[1,1,1,2] x) => (float[1,1,1,2] y) <float[2,1,1,1] w = {2, 3}, float[1,2,1,1] bins = {0, 1}> {
        box = Conv (x, w)
        p = Softmax <axis = 1> (box)
        q = Cast <to = 1> (p)
        y = Conv (q, bins)
      }
    inputs: {x: [[[[1, 2]]]]}
    expect: {ops: {Conv: 1, Softmax: 0}, outputs: {box: [[[[2, 4]], [[3, 6]]]]}}
  - name: masks keep their SiLU
    model: |
      g (float[1,2,4,4] x, float[2,2,1,1] w, float[2,2,1,1] wm) => (float[1,2,4,4] y, float[1,2,4,4] masks) {
        box = Conv (x, w)
        y = Sigmoid (box)
        m = Conv (x, wm)
        gate = Sigmoid (m)
        masks = Mul (m, gate)
      }
    weights: [w, wm]
    expect: {where: '[name(each) for each in outputs] == ["box", "masks"]'}
  - name: another count than expected
    model: *two_branches
    weights: [w, wb, wc]
    with: {branches: 3}
    expect: {refused: true}
  - name: a bias of its own would be lost
    model: |
      g (float[1,2,4,4] x, float[2,2,1,1] w, float[2,1,1] b) => (float[1,2,4,4] y) {
        c = Conv (x, w)
        y = Add (c, b)
      }
    weights: [w, b]
    expect: {refused: apply `simplify` first}
  - name: a quantized model is cut behind its pairs, in the order of its weights
    model: |
      g (float[1,1,2,2] x) => (float[1,2,2,2] y) <int8[1,1,1,1] qb = {3}, int8[1,1,1,1] qc = {5}, float s = {0.1}> {
        wc = DequantizeLinear (qc, s)  c = Conv (x, wc)  c8 = QuantizeLinear (c, s)  score = DequantizeLinear (c8, s)
        wb = DequantizeLinear (qb, s)  b = Conv (x, wb)  b8 = QuantizeLinear (b, s)  box = DequantizeLinear (b8, s)
        y = Concat <axis = 1> (box, score)
      }
    expect: {where: '[name(each) for each in outputs] == ["box", "score"]'}
  - name: a QLinearConv's result is dequantized
    model: |
      g (uint8[1,1,1,2] x) => (uint8[1,2] y) <uint8[1,1,1,1] w = {4}, float s = {0.5}, uint8 z = {0}, uint8 zy = {9}> {
        box = QLinearConv (x, s, z, w, s, z, s, zy)
        y = Flatten (box)
      }
    inputs: {x: [[[[1, 3]]]]}
    expect: {outputs: {box: [[[[1, 3]]]]}}
  - name: already cut
    model: |
      g (float[1,2,4,4] x, float[2,2,1,1] w) => (float[1,2,4,4] y) { y = Conv (x, w) }
    weights: [w]
    expect: {unchanged: true}
