version: 1
description: |
  Export MobileNetV2 for PIMCOMP, with the one quirk of that model written down.
  The Model Zoo's export computes the target of the Reshape before its classifier at run time,
  where the accelerator needs a fixed one.

steps:
  - require:
      where: |
        [len(nodes(op)) for op in ["Conv", "Clip", "Gemm"]] == [52, 35, 1]
        len(inputs) == 1 and rank(inputs[0]) == 4
      message: this is not the MobileNetV2 that the recipe knows; for any other model, use pimcomp

  - shapes: {batch: 1}
  - rewrite:
      id: fixed-classifier-input
      match: flat = Reshape(pooled, target, **_)
      where: |
        not is_const(target)
        [node.op_type for node in consumers(flat)] == ["Gemm"]
        opset() < 29 or rank(flat) == 2
      replace: flat = Reshape(pooled, shape(pooled)[:2])

  - use: pimcomp

tests:
  - name: the Reshape before the classifier is fixed
    model: ../models/mobilenetv2_tiny.onnx
    expect:
      matches: {fixed-classifier-input: 1, fixed-reshape: 0}
      exported: {reshape_info: {input_dim: [1, 4, 1, 1], output_dim: [1, 4]}}
  - name: another model is refused
    model: |
      g (float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Relu (x) }
    expect: {refused: not the MobileNetV2}
