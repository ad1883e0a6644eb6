version: 1
description: |
  Definitions for quantized models in the QDQ format, under `import: [quantization]`.
  They also match onnxruntime's own two ops, which have 4 and 16 bits at older opsets.

define: |
  def Quantized(x, scale, zero):
      """x as integers. It only matches."""
      return (QuantizeLinear | com.microsoft.QuantizeLinear)(x, scale, optional(zero), **_)

  def Dequantized(q, scale, zero):
      """The values that the integers q stand for. It only matches."""
      return (DequantizeLinear | com.microsoft.DequantizeLinear)(q, scale, optional(zero), **_)

  def quantized_range(q, scale, zero):
      """The least and the greatest value that q can stand for, if it has one scale."""
      bits = int(split(dtype(q), "int")[1])
      least = 0 if like(dtype(q), "uint*") else -2 ** (bits - 1)
      return [(end - float(default(zero, 0))) * float(scale) for end in [least, least + 2 ** bits - 1]]

  def is_integer_op(node):
      """Whether it computes in integers by itself, as QLinearConv and MatMulInteger do."""
      return any([like(node.op_type, name) for name in ["QLinear*", "QGemm", "QAttention", "QEmbed*", "*Integer*", "*QuantizeMatMul", "*QuantizeLSTM"]])

  def is_named(node, patterns):
      """Whether the name of a node, or of its result, is like one of the patterns."""
      return any([like(node.name, pattern) or like(node.label, pattern) for pattern in patterns])

  def unknown_names(patterns):
      """Those of the patterns that no node is named like."""
      return [pattern for pattern in patterns if not any([is_named(node, [pattern]) for node in nodes()])]
