version: 1
description: Make a model run in MNN, through its converter.

# `onnxrecipe probe` found these limits with the CPU back end of MNN 3.6.1, on 58 models.
steps:
  - target:
      # Before opset 13, MNN computes some Softmaxes wrongly. Opset 18 brings Mish and Col2Im, which it lacks.
      opset: {min: 13, max: 17}
      avoid:
        - match: y = Resize(*_, mode="cubic", **_)
          where: attr.coordinate_transformation_mode not in ["align_corners", "asymmetric"]
          because: is computed wrongly

tests:
  - name: an older opset
    opset: 11
    model: g (float[1,4,3,5] x) => (float[1,4,3,5] y) { y = Softmax <axis = 3> (x) }
    expect: {where: opset() == 13}
  - name: a Mish
    opset: 18
    model: g (float[1,4,3,5] x) => (float[1,4,3,5] y) { y = Mish (x) }
    expect: {ops: {Mish: 0}}
  - name: a cubic Resize between the centres of pixels
    model: |
      g (float[1,3,8,8] x) => (float[1,3,16,16] y) <float[4] scales = {1, 1, 2, 2}> { y = Resize <mode = "cubic"> (x, "", scales) }
    expect: {ops: {Resize: 0}}
  - name: a cubic Resize between the corners stays
    model: |
      g (float[1,3,8,8] x) => (float[1,3,16,16] y) <float[4] scales = {1, 1, 2, 2}> {
        y = Resize <mode = "cubic", coordinate_transformation_mode = "align_corners"> (x, "", scales)
      }
    expect: {unchanged: true}
