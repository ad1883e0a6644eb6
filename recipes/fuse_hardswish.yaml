version: 1
description: |
  Fuse a hard swish that is spelled out with HardSigmoid or Clip into HardSwish.
  If there is one, the model is raised to opset 14.
import: [spellings]

steps:
  - rewrite:
      # HardSigmoid's default slope is 0.2, which is another function.
      - id: hardsigmoid
        match: |
          gate = HardSigmoid(x, alpha=approx(1 / 6), beta=0.5) | Clip(Add(Sixth(x), 0.5), min=0, max=1)
          y = Mul(x, gate)
        where: &floats dtype(x) in ["float32", "float16"]       # the types that runtimes have HardSwish for
        opset: {min: 14}
        replace: y = HardSwish(x)

      # x * relu6(x + 3) / 6, with the division on any of the three.
      - id: relu6
        match: |
          gate = Clip(Add(x, 3), min=0, max=6)
          y = Sixth(Mul(x, gate)) | Mul(x, Sixth(gate)) | Mul(gate, Sixth(x))
        where: *floats
        opset: {min: 14}
        replace: y = HardSwish(x)

tests:
  - name: HardSigmoid, as torch writes it
    opset: [7, 13, 14]
    model: |
      g (float[N,16] x) => (float[N,16] y) {
        gate = HardSigmoid <alpha = 0.16666667> (x)
        y = Mul (x, gate)
      }
    expect: {ops: {HardSwish: 1, Mul: 0}, where: [opset() == 14]}
  - name: Clip, as Paddle writes it
    opset: 11
    model: |
      g (float[N,16] x) => (float[N,16] y) <float zero = {0}, float three = {3}, float six = {6}> {
        shifted = Add (x, three)
        gate = Clip (shifted, zero, six)
        gated = Mul (x, gate)
        y = Div (gated, six)
      }
    expect: {ops: {HardSwish: 1, Clip: 0}}
  - name: the gate scaled first, where Clip's bounds are attributes
    opset: 9
    model: |
      g (float[N,16] x) => (float[N,16] y) <float three = {3}, float sixth = {0.16666667}> {
        shifted = Add (three, x)
        clipped = Clip <min = 0.0, max = 6.0> (shifted)
        gate = Mul (clipped, sixth)
        y = Mul (gate, x)
      }
    expect: {ops: {HardSwish: 1, Clip: 0}}
  - name: another slope, and the gate of a squeeze-and-excitation block, stay
    opset: 13
    model: |
      g (float[16] x, float[16] s) => (float[16] y, float[16] z) {
        steep = HardSigmoid (x)
        y = Mul (x, steep)
        gate = HardSigmoid <alpha = 0.16666667> (s)
        z = Mul (x, gate)
      }
    expect: {unchanged: true}
