version: 1
description: Replace HardSwish and HardSigmoid, which older NPUs lack, by Add, Mul and Clip.

steps:
  - rewrite:
      # Clip(0, 6) is the ReLU6 that NPUs have. The gate is scaled before it meets x, so float16 cannot overflow.
      - id: hardswish
        match: y = HardSwish(x)
        replace: y = Mul(x, Mul(Clip(Add(x, 3), min=0.0, max=6.0), 1 / 6))

      - id: hardsigmoid
        match: y = HardSigmoid(x, alpha=alpha, beta=beta)
        replace: y = Clip(Add(Mul(x, alpha), beta), min=0.0, max=1.0)

tests:
  - name: HardSwish
    opset: [14, 22]
    model: |
      g (float[N,5] x) => (float[N,5] y) { y = HardSwish (x) }
    inputs: {x: [[-4, -1.5, 0, 1.5, 4]]}
    expect: {ops: {HardSwish: 0, Clip: 1}, outputs: {y: [[0, -0.375, 0, 1.125, 4]]}}
  - name: HardSigmoid with its defaults and without, also where Clip's bounds are attributes
    opset: [7, 11, 22]
    model: |
      g (float[4,8] x) => (float[4,8] y, float[4,8] z) {
        y = HardSigmoid (x)
        z = HardSigmoid <alpha = -2.0, beta = 0.25> (x)
      }
    expect: {matches: 2, ops: {HardSigmoid: 0}}
  - name: float16
    model: |
      g (float16[4,8] x) => (float16[4,8] y) { y = HardSwish (x) }
    expect: {matches: 1}
  - name: a soft Sigmoid stays
    model: |
      g (float[4] x) => (float[4] y) { y = Sigmoid (x) }
    expect: {unchanged: true}
