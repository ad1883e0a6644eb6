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

  def portions(w, axis):
      """The positions along an axis, a few at a time, so that a large weight is never in memory as a whole."""
      n, few = shape(w)[axis], 2000000 * shape(w)[axis] // size(w) + 1
      return [arange(start, min(start + few, n)) for start in range(0, n, few)]

  def rounded(w, step, least, type):
      """w in whole steps from `least` on, and the steps. A channel of zeros gets one too."""
      assert all(isfinite(step)), "an infinite weight cannot be quantized; name its node in `except_nodes`"
      step = cast(maximum(step, 1e-7 if type == "float16" else 1e-30), type)
      return cast(clip(round(w / step), least, -least - 1), "int8"), step

  def by_channel(w, axis, type, most):
      """w as int8 up to `most`, and a scale of that type for each position along the axis."""
      others = [each for each in range(rank(w)) if each != axis]
      q, scale = rounded(w, unsqueeze(max(abs(w), axis=others), others) / most, -128, type)
      return q, flatten(scale)

  def in_channels(w, axis, most):
      """The same for a weight of any size."""
      parts = [by_channel(take(w, some, axis), axis, dtype(w), most) for some in portions(w, axis)]
      return cast(concat([part[0] for part in parts], axis), "int8"), cast(concat([part[1] for part in parts], 0), dtype(w))

  def Looked(q, scale, ids):
      """Some rows of a table that has a scale for each. Only those are dequantized."""
      return Mul(Cast(Gather(q, ids), to=dtype(scale)), Gather(cast(reshape(scale, [-1, 1]), dtype(scale)), ids))

  def InFloats(q, scale, axis):
      """A weight that has a scale for each channel, in nodes that a runtime computes once, as it loads the model."""
      return Mul(Cast(q, to=dtype(scale)), cast(reshape(scale, [-1] + [1] * (rank(q) - axis - 1)), dtype(scale)))

  def has_float_weight(node, excepted):
      """Whether a Gather, a matrix product or a Conv has a float32 weight that is worth quantizing, and is not excepted."""
      x, w = reversed(node.inputs) if node.op_type == "Gather" else node.inputs[:2]
      if is_const(x) or not is_const(w) or dtype(w) != "float32" or size(w) < 256 or is_named(node, excepted):
          return false
      is_plain = matches(node.outputs[0], MatMul(_, _) | Gather(_, _) | Gemm(_, _, optional(_), transB=_)) and rank(w) == 2
      is_quantized = matches(w, through(Dequantized(_, _, _) | Mul(Cast(_, **_), _), Transpose | Reshaping | Cast))
      return (is_plain or node.op_type == "Conv") and not is_quantized
