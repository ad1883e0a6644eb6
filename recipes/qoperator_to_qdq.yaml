version: 1
description: |
  Turn quantized ops such as QLinearConv into plain ones between DequantizeLinear and QuantizeLinear, which more runtimes take.
  Products of integers that a dynamic quantizer has written become products of floats, of the same numbers.
import: [quantization, shaping]

define: |
  def Real(q, scale, zero, axis=0):
      return DequantizeLinear(q, scale, zero, axis=axis) if size(scale) > 1 else DequantizeLinear(q, scale, zero)

  def Whole(x, scale, zero, y):
      """As the integers y, whose type an absent zero point would not tell."""
      return QuantizeLinear(x, scale, zero or array(0, dtype(y)))

  def Bias(b, x_scale, w_scale, factor=1):
      return b and Real(b, cast(x_scale * w_scale * factor, "float32"), None)

  def Centred(q, zero, dims=None):
      """The integers as floats, less their zero point."""
      floats = Cast(q, to="float32")
      if zero is None or (is_const(zero) and all(zero == 0)):
          return floats
      return Sub(floats, Cast(Reshape(zero, dims) if dims and size(zero) > 1 else zero, to="float32"))

  def IntegerProduct(node, x, w, x_zero, w_zero, attrs):
      assert x_zero is None or size(x_zero) == 1
      if node.op_type == "ConvInteger":
          return Conv(Centred(x, x_zero), Centred(w, w_zero, [-1] + [1] * (rank(w) - 1)), **attrs)
      return MatMul(Centred(x, x_zero), Centred(w, w_zero))

let: |
  left = [node.op_type for node in nodes() if is_integer_op(node)]

steps:
  - opset: {min: 13}
    when: any([size(node.inputs[4]) > 1 for node in nodes("QLinearConv") + nodes("QLinearMatMul") + nodes("com.microsoft.QGemm")])

  - rewrite:
      - id: qlinear-conv
        match: y = QLinearConv(x, xs, xz, w, ws, wz, ys, yz, optional(b), **attrs)
        where: is_const(xs, ws)
        replace: y = Whole(Conv(Real(x, xs, xz), Real(w, ws, wz), Bias(b, xs, ws), **attrs), ys, yz, y)

      - id: qlinear-matmul
        match: y = QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)
        where: size(xs) == size(ys) == 1 and rank(ws) <= 1
        replace: y = Whole(MatMul(Real(x, xs, xz), Real(w, ws, wz, rank(w) - 1)), ys, yz, y)

      - id: qgemm
        match: |
          y = com.microsoft.QGemm(x, xs, xz, w, ws, wz, optional(b), optional(ys), optional(yz), alpha=alpha, transA=ta, transB=tb)
        where: is_const(xs, ws) and (b is None or rank(b) == 1 or size(ws) == 1)
        replace: |
          bias = Bias(b, xs, ws, default(alpha, 1.0))
          product = Gemm(Real(x, xs, xz), Real(w, ws, wz, 0 if tb else 1), bias, alpha=alpha, transA=ta, transB=tb)
          y = Whole(product, ys, yz, y) if ys else product

      - id: qlinear-arithmetic
        match: |
          y = (Op := com.microsoft.QLinearAdd | com.microsoft.QLinearMul)(a, sa, optional(za), b, sb, optional(zb), ys, optional(yz))
        replace: |
          operands = [Real(a, sa, za), Real(b, sb, zb)]
          y = Whole(Add(*operands) if like(Op, "*Add") else Mul(*operands), ys, yz, y)

      - id: qlinear-sigmoid
        match: y = com.microsoft.QLinearSigmoid(x, xs, optional(xz), ys, optional(yz))
        replace: y = Whole(Sigmoid(Real(x, xs, xz)), ys, yz, y)

      - id: qlinear-leakyrelu
        match: y = com.microsoft.QLinearLeakyRelu(x, xs, optional(xz), ys, optional(yz), alpha=alpha)
        replace: y = Whole(LeakyRelu(Real(x, xs, xz), alpha=alpha), ys, yz, y)

      - id: qlinear-softmax
        match: y = com.microsoft.QLinearSoftmax(x, xs, optional(xz), ys, optional(yz), axis=given, opset=version)
        let: axis = default(given, -1) % rank(x)
        where: axis == rank(x) - 1 or (version >= 13) == (opset() >= 13)
        replace: y = Whole(Softmax(Real(x, xs, xz), axis=axis), ys, yz, y)

      - id: qlinear-pool
        match: |
          y = (Op := com.microsoft.QLinearAveragePool | com.microsoft.QLinearGlobalAveragePool)(
              x, xs, optional(xz), ys, optional(yz), channels_last=optional(0), **attrs)
        replace: |
          y = Whole(GlobalAveragePool(Real(x, xs, xz)) if like(Op, "*Global*") else AveragePool(Real(x, xs, xz), **attrs), ys, yz, y)

      - id: qlinear-concat
        match: y = com.microsoft.QLinearConcat(ys, yz, *triples, axis=axis)
        replace: y = Whole(Concat(*[Real(*triples[i:i + 3]) for i in range(0, len(triples), 3)], axis=axis), ys, yz, y)

      - id: qlinear-where
        match: y = com.microsoft.QLinearWhere(condition, a, sa, za, b, sb, zb, ys, yz)
        replace: y = Whole(Where(condition, Real(a, sa, za), Real(b, sb, zb)), ys, yz, y)

      # In this format, nodes that only move values work on the integers themselves.
      - id: moved-integers
        repeat: true
        shared: allow
        match: |
          q = Quantized(_, scale, zero)
          *ys, = (Op := Reshaping | MaxPool | Transpose | Slice | Split | Gather | Resize)(q, *rest, **attrs)
        where:
          - size(scale) == 1 and is_const(scale, zero) and Op != "Identity"
          - all([dtype(y) == dtype(q) for y in ys]) and (Op != "Resize" or producer(ys[0]).attr.mode == "nearest")
        replace: |
          *moved, = Op(Real(q, scale, zero), *rest, **attrs)
          ys = [Whole(each, scale, zero, q) for each in moved]

      - id: integer-product
        match: |
          product = (MatMulInteger | ConvInteger)(x, w, optional(xz), optional(wz), **attrs)
          y = Cast(product, to="float32")
        replace: y = IntegerProduct(producer(product), x, w, xz, wz, attrs)

      # Up to 2 ** 24, float32 holds each whole number.
      - id: short-integer-product
        match: y = (Op := MatMulInteger | ConvInteger)(x, w, optional(xz), optional(wz), **attrs)
        where: (shape(x)[-1] if Op == "MatMulInteger" else prod(shape(w)[1:])) * 255**2 <= 2**24
        replace: y = Cast(IntegerProduct(producer(y), x, w, xz, wz, attrs), to="int32")

      - id: matmul-integer-to-float
        match: y = com.microsoft.MatMulIntegerToFloat(x, w, xs, ws, optional(xz), optional(wz), optional(b))
        where: dtype(y) == "float32" and size(xs) == 1
        replace: y = Plus(Mul(MatMul(Centred(x, xz), Centred(w, wz)), Mul(xs, ws)), b)

      - id: dynamic-quantize-matmul
        match: y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, optional(wz), optional(b))
        replace: |
          q, xs, xz = DynamicQuantizeLinear(x)
          y = Plus(Mul(MatMul(Centred(q, xz), Centred(w, wz)), Mul(xs, ws)), b)

  - require:
      where: not left
      message: >-
        f"no rule fits these quantized ops, or their settings: {join(left[:5])}"

tests:
  - name: a network, whose pool and Flatten work on integers
    model: |
      <ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]>
      g (float[1,2,4,4] x) => (float[1,3] y)
        <float s = {0.0625}, uint8 z = {128}, int8[2,2,1,1] w = {-16, 16, 32, 5}, float[2] ws = {0.03125, 0.0625}, int8[2] wz = {0, 0},
         int32[2] b = {100, -300}, int8[3,4] v = {1, 2, 3, 4, -5, 6, 7, 8, 9, -10, 11, 12}, int8 vz = {0}, int32[3] c = {7, 8, -90}> {
        q = QuantizeLinear (x, s, z)
        conv = QLinearConv (q, s, z, w, ws, wz, s, z, b)
        sum = com.microsoft.QLinearAdd (conv, s, z, q, s, z, s, z)
        gate = com.microsoft.QLinearSigmoid (sum, s, z, s, z)
        gated = com.microsoft.QLinearMul (sum, s, z, gate, s, z, s, z)
        leaky = com.microsoft.QLinearLeakyRelu <alpha = 0.25> (gated, s, z, s, z)
        both = com.microsoft.QLinearConcat <axis = 1> (s, z, leaky, s, z, q, s, z)
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (both)
        mean = com.microsoft.QLinearGlobalAveragePool <channels_last = 0> (pooled, s, z, s, z)
        flat = Flatten (mean)
        scores = com.microsoft.QGemm <transB = 1> (flat, s, z, v, s, vz, c, s, z)
        shares = com.microsoft.QLinearSoftmax <axis = -1, opset = 13> (scores, s, z, s, z)
        y = DequantizeLinear (shares, s, z)
      }
    expect:
      where: all([dtype(node.outputs[0]) == "float32" for node in nodes() if node.op_type != "QuantizeLinear"])
  - name: a product, and a choice
    model: |
      <ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]>
      g (uint8[2,2] q, bool[2,2] c) => (uint8[2,2] y) <float s = {0.0625}, uint8 z = {128}, uint8[2,2] w = {112, 144, 160, 128}> {
        p = QLinearMatMul (q, s, z, w, s, z, s, z)  y = com.microsoft.QLinearWhere (c, p, s, z, q, s, z, s, z)
      }
    expect: {ops: {MatMul: 1, Where: 1}}
  - name: dynamic quantization, plain and fused
    model: |
      <ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]>
      g (float[3,2] x) => (float[3,2] a, int32[3,2] b, float[3,2] c, float[3,2] d) <int8[2,2] w = {-16, 16, 32, 5}, float ws = {0.25}> {
        q, s, z = DynamicQuantizeLinear (x)
        p = MatMulInteger (q, w, z)  a = Cast <to = 1> (p)
        b = MatMulInteger (q, w)
        c = com.microsoft.MatMulIntegerToFloat (q, w, s, ws, z)
        d = com.microsoft.DynamicQuantizeMatMul (x, w, ws)
      }
    expect: {ops: {MatMul: 4}}
  - name: a model in the QDQ format stays
    model: |
      g (float[2,2] x) => (float[2,2] y) <float s = {0.0625}> { q = QuantizeLinear (x, s)  y = DequantizeLinear (q, s) }
    expect: {unchanged: true}
  - name: a sum of integers that float32 cannot hold
    model: g (uint8[1,512] a, uint8[512,2] b) => (int32[1,2] y) { y = MatMulInteger (a, b) }
    expect: {refused: MatMulInteger}
