version: 1
description: |
  Cut the box decoding off a YOLO model, for accelerators that run or quantize it badly.
  The last Conv of each branch becomes an output, in graph order and before any Sigmoid: three for YOLOv5, six for
  YOLOv8, nine for YOLOX. They are found by structure, so their names do not matter.
params:
  branches: {type: int, default: null, help: How many outputs to expect. Another count is refused.}

steps:
  - require:
      where: |
        len(nodes("Conv")) > 0
        all([node.op_type not in ["Gemm", "GlobalAveragePool"] for node in downstream(nodes("Conv")[-1].outputs[0])])
      message: this is no YOLO model, as it does not end in Convs that predict on a grid

  - require:                            # cutting at such a Conv would drop a part of its layer
      where: >-
        not [conv.label for conv in nodes("Conv")
             if any([node.op_type in ["Add", "BatchNormalization"] for node in consumers(conv.outputs[0])])
             and not any([node.op_type == "Conv" for node in downstream(conv.outputs[0])])]
      message: a last Conv has its bias in a node of its own; apply `simplify` first, which folds it in

  - extract:
      outputs:
        match: y = (Op := Conv | Mul)(x, *_, **_)
        let: |
          # YOLOv8 decodes distances (DFL) with a Conv of one filter that reads a Softmax, perhaps moved or converted.
          moves = ["Transpose", "Reshape", "Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Shape", "Constant"]
          dfl = [conv.label for conv in nodes("Conv") if shape(conv.inputs[1])[0] == 1
                 and [n.op_type for n in upstream(conv.inputs[0]) if n.op_type not in moves][-1:] == ["Softmax"]]
          # The masks of a segmenting model end in Conv and SiLU, and stay whole.
          masks = [node.outputs[0] for node in consumers(y) if node.op_type == "Mul" and is_output(node.outputs[0])]
        where:
          - Op == "Conv" and not masks or Op == "Mul" and is_output(y) and producer(x).op_type == "Conv"
          - producer(y).label not in dfl
          - all([node.label in dfl for node in downstream(y) if node.op_type == "Conv"])
        expect: $branches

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
  - name: already cut
    model: |
      g (float[1,2,4,4] x, float[2,2,1,1] w) => (float[1,2,4,4] y) { y = Conv (x, w) }
    weights: [w]
    expect: {unchanged: true}
