version: 1
description: |
  Make a language model faster and smaller in onnxruntime, with its op MatMulNBits. It needs no sample data.
  Weights get 8 or 4 bits, with a scale for each block; embedding tables get 8. The report gives how far the outputs move.
import: [quantization, shaping]
params:
  bits: {type: int, default: 8, choices: [8, 4], help: "4 halves the weights again, and costs a small model much."}
  block_size: {type: int, default: 32, choices: [16, 32, 64, 128, 256], help: The input channels in a block.}
  except_nodes: {type: list, default: [], help: Nodes that stay in floats. A * matches any text.}
  tolerance: {type: float, default: null, help: "Refuse if an output is further off than this, as in 0.02 for 2%."}

define: |
  def coded(rows):
      """For some output channels: the numbers of each block, its scale, and its zero point."""
      most = 2**bits - 1
      blocks = reshape(pad(rows, [0, 0, 0, -shape(rows)[1] % block_size]), [len(rows), -1, block_size])
      low, high = minimum(min(blocks, axis=2), 0), maximum(max(blocks, axis=2), 0)
      assert all(isfinite(high - low)), "an infinite weight cannot be quantized; name its node in `except_nodes`"
      scale = maximum((high - low) / most, 1e-30)
      zero = round(-low / scale)
      numbers = clip(round(blocks / unsqueeze(scale, 2)) + unsqueeze(zero, 2), 0, most)
      return packed(numbers), scale, packed(pad(zero, [0, 0, 0, shape(zero)[1] % 2 if bits == 4 else 0]))

  def packed(numbers):
      pairs = reshape(numbers, shape(numbers)[:-1] + [-1, 8 // bits])
      return cast(sum(pairs * array([1, 16][:8 // bits], "float32"), axis=-1), "uint8")

  def BlockedProduct(x, w, is_transposed, b):
      """x times w, or times its transpose, plus b."""
      outer = 0 if is_transposed else 1
      parts = [coded(transpose(take(w, some, outer), [outer, 1 - outer])) for some in portions(w, outer)]
      numbers, scales, zeros_at = [concat([part[i] for part in parts], 0) for i in range(3)]
      product = com.microsoft.MatMulNBits(
          x, cast(numbers, "uint8"), cast(scales, "float32"), cast(zeros_at, "uint8"),
          K=shape(w)[1 - outer], N=shape(w)[outer], bits=bits, block_size=block_size, accuracy_level=4)
      return Plus(product, b)

steps:
  - require:
      where: not unknown_names(except_nodes)
      message: f"no node is named like {join(unknown_names(except_nodes))}"
  - require:
      where: any([has_float_weight(node, except_nodes) for node in nodes("MatMul") + nodes("Gemm")])
      message: the model has no product with a float32 matrix; it may be quantized already

  # It is one rule, so that the loss is measured for all layers together.
  - rewrite:
      id: matmul-nbits
      changes_results: measure
      tolerance: $tolerance
      match: y = (Op := MatMul | Gemm | Gather)(x, w, *bias, **_)
      where: has_float_weight(producer(y), except_nodes)
      replace: |
        if Op == "Gather":
            y = Looked(*in_channels(x, 0, 127), w)
        else:
            y = BlockedProduct(x, w, Op == "Gemm" and producer(y).attr.transB, bias[0] if bias else None)

tests:
  - name: 8 bits, where the last block is short
    model: &layers |
      g (int64[N,T] ids, float[40,72] table, float[72,16] w, float[20,16] v, float[20] b) => (float[M,20] y) {
        e = Gather (table, ids)  h = MatMul (e, w)  rows = Flatten <axis = 2> (h)  y = Gemm <transB = 1> (rows, v, b)
      }
    weights: [table, w, v, b]
    with: {tolerance: 0.03}
    expect: {ops: {com.microsoft.MatMulNBits: 2}}
  - name: 4 bits, with an odd number of blocks
    model: *layers
    weights: [table, w, v, b]
    with: {bits: 4, tolerance: 0.2}
    expect: {ops: {com.microsoft.MatMulNBits: 2}}
  - name: a loss past the tolerance
    model: *layers
    weights: [table, w, v, b]
    with: {bits: 4, tolerance: 0.001}
    expect: {refused: the tolerance is 0.001}
