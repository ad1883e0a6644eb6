version: 1
description: |
  Fuse a GELU that is spelled out with Erf or Tanh into Gelu.
  If there is one, the model is raised to opset 20.
import: [spellings]

define: |
  def Gated(x, curve):
      """0.5 * x * (1 + curve). Exporters differ in which two factors they multiply first."""
      gate = Add(curve, 1)
      return Half(Mul(x, gate)) | Mul(Half(gate), x) | Mul(Half(x), gate)

steps:
  - rewrite:
      # 0.5 * x * (1 + erf(x / sqrt(2)))
      - id: erf
        match: y = Gated(x, Erf(Div(x, approx(1.41421)) | Mul(x, approx(0.707107))))
        opset: {min: 20}
        replace: y = Gelu(x)

      # 0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
      - id: tanh
        match: |
          cubic = Mul(Pow(x, 3) | Mul(Mul(x, x), x), approx(0.044715)) | Mul(Mul(Mul(x, approx(0.044715)), x), x)
          y = Gated(x, Tanh(Mul(Add(x, cubic), approx(0.797885))))
        opset: {min: 20}
        replace: y = Gelu(x, approximate="tanh")

      # The same with x taken out of the sum, as in BLOOM and transformers' gelu_fast.
      - id: tanh-factored
        match: |
          square = Mul(Mul(x, approx(0.044715)), x) | Mul(Square(x), approx(0.044715))
          y = Gated(x, Tanh(Mul(Mul(x, approx(0.797885)), Add(square, 1))))
        opset: {min: 20}
        replace: y = Gelu(x, approximate="tanh")

tests:
  - name: Erf, as torch writes it
    opset: [9, 13, 20]
    model: |
      g (float[N,16] x) => (float[N,16] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        u = Div (x, root)
        e = Erf (u)
        gate = Add (e, one)
        gated = Mul (x, gate)
        y = Mul (gated, half)
      }
    expect: {matches: {erf: 1}, ops: {Gelu: 1, Mul: 0}, where: [opset() == 20]}
  - name: Tanh, as GPT-2 writes it
    model: |
      g (float[N,16] x) => (float[N,16] y)
      <float three = {3}, float k = {0.044715}, float root = {0.7978846}, float one = {1}, float half = {0.5}> {
        cube = Pow (x, three)
        cubic = Mul (cube, k)
        sum = Add (x, cubic)
        u = Mul (sum, root)
        t = Tanh (u)
        gate = Add (t, one)
        halved = Mul (x, half)
        y = Mul (halved, gate)
      }
    expect: {matches: {tanh: 1}, ops: {Gelu: 1, Mul: 0}}
  - name: Tanh, factored
    model: |
      g (float[N,16] x) => (float[N,16] y)
      <float k = {0.044715}, float root = {0.7978846}, float one = {1}, float half = {0.5}> {
        kx = Mul (k, x)
        square = Mul (kx, x)
        sum = Add (one, square)
        rx = Mul (x, root)
        u = Mul (rx, sum)
        t = Tanh (u)
        gate = Add (one, t)
        halved = Mul (half, x)
        y = Mul (halved, gate)
      }
    expect: {matches: {tanh-factored: 1}, ops: {Gelu: 1, Mul: 0}}
  - name: a gate on another tensor stays, and so does the opset
    model: |
      g (float[16] x, float[16] other) => (float[16] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        u = Div (x, root)
        e = Erf (u)
        gate = Add (e, one)
        gated = Mul (other, gate)
        y = Mul (gated, half)
      }
    expect: {unchanged: true}
