version: 1
description: Export PIMCOMP's other dialect, a bare list with other names for the sizes of an FC.
params:
  mul_as_add: {type: bool, default: false, help: As in pimcomp.}
  drop_attributes: {type: bool, default: false, help: As in pimcomp.}

steps:
  - export:
      extends: {recipe: pimcomp, with: {mul_as_add: $mul_as_add, drop_attributes: $drop_attributes}}
      ops:
        Gemm: &fc
          fields:
            param:
              num_input: null
              num_output: null
              input_channel: shape(attr.A)[1]
              output_channel: shape(node.outputs[0])[1]
        pimcomp.Gemm: *fc
      document: records

tests:
  - name: an FC
    model: |
      g (float[1,4] x, float[3,4] w) => (float[1,3] y) { y = Gemm <transB = 1> (x, w) }
    weights: [w]
    expect:
      exported:
        - {operation: OP_INPUT}
        - {operation: OP_FC, param: {input_channel: 4, output_channel: 3, num_input: null}}
  - name: an op that the target lacks is refused
    model: |
      g (float[1,4] x) => (float[1,4] y) { y = Erf (x) }
    expect: {refused: Erf}
