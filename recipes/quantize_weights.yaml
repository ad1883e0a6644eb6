version: 1
description: |
  Make a model up to 4 or 6 times smaller, by storing its weights in 8 or 4 bits. It needs no sample data.
  Each weight is rounded to integers, and turned back into floats in the model; activations stay floats.
  The report gives the size and how far the outputs move. With --inputs, that is measured on your own data.
import: [quantization, shaping]
params:
  bits: {type: int, default: 8, choices: [8, 4], help: "8 has a scale for each output channel; 4, for each block."}
  block_size: {type: int, default: 32, choices: [16, 32, 64, 128, 256], help: The input channels in a block.}
  all_dequantize_linear:
    type: bool
    default: false
    help: Use DequantizeLinear for every weight, for compilers that look for it. onnxruntime then runs a Conv more slowly.
  except_ops: {type: list, default: [], help: "Ops whose weights stay, such as Gather for the embeddings."}
  except_nodes: {type: list, default: [], help: Nodes whose weights stay. A * matches any text.}
  tolerance: {type: float, default: null, help: "Refuse if an output is further off than this, as in 0.02 for 2%."}

define: |
  def channel_axes(node, w):
      """The axes of w for the node's outputs and for its inputs; None if w is no weight there."""
      if node.op_type == "Gemm" and w is node.inputs[1]:
          return [0, 1] if node.attr.transB else [1, 0]
      known = {"MatMul 0": [rank(w) - 2, rank(w) - 1], "MatMul 1": [rank(w) - 1, rank(w) - 2], "Gather 0": [0, 1],
               "Conv 1": [0, 1], "ConvTranspose 1": [1, 0], "LSTM 1": [1, 2], "LSTM 2": [1, 2], "GRU 1": [1, 2],
               "GRU 2": [1, 2]}
      role = f"{node.op_type} {index(node.inputs, w)}"
      return known[role] if role in known else None

  def layers_of(w):
      """Each node that has w as a weight, with those axes. Exporters may put a copy or a Transpose in between."""
      found = [[node, channel_axes(node, w)] for node in consumers(w) if channel_axes(node, w)]
      for between in [node for node in consumers(w) if node.op_type in ["Identity", "Cast", "Transpose"]]:
          copy, perm = between.outputs[0], between.attr.perm if between.op_type == "Transpose" else range(rank(w))
          found += [[node, [perm[axis] for axis in channel_axes(node, copy)]]
                    for node in consumers(copy) if channel_axes(node, copy)]
      return found

  def is_worth_quantizing(w):
      if dtype(w) not in ["float32", "float16"] or rank(w) < 2 or size(w) < 256:
          return false
      excepted = [node.op_type in except_ops or is_named(node, except_nodes) for node, axes in layers_of(w)]
      return excepted and not any(excepted)

  def is_symmetric(q, scale, zero):
      return is_const(q, scale, zero) and (zero is None or all(array(zero) == 0))

  def by_block(w, inner, type):
      dims = shape(w)
      padded = pad(w, [0] * rank(w) + [-dim % block_size if axis == inner else 0 for axis, dim in enumerate(dims)])
      blocks = reshape(padded, dims[:inner] + [-1, block_size] + dims[inner + 1:])
      step = maximum(max(blocks, axis=inner + 1) / 7, min(blocks, axis=inner + 1) / -8)
      q, scale = rounded(blocks, unsqueeze(step, inner + 1), -8, type)
      return take(reshape(q, shape(padded)), arange(dims[inner]), inner), squeeze(scale, inner + 1)

  def WidenedBlocks(q, scale, axis, block):
      dims, short = shape(q), -shape(q)[axis] % block
      floats = Cast(q, to=dtype(scale))
      padded = Pad(floats, pads=[short if i == rank(q) + axis else 0 for i in range(2 * rank(q))]) if short else floats
      blocks = Mul(Reshape(padded, dims[:axis] + [-1, block] + dims[axis + 1:]), Unsqueeze(scale, axes=[axis + 1]))
      return Part(Reshape(blocks, dims[:axis] + [dims[axis] + short] + dims[axis + 1:]), axis, 0, dims[axis])

  def RowsOfNibbles(q, scale, ids, block):
      """Gather takes no int4. So a byte holds one value from each half of a row, and arithmetic takes them apart."""
      rows, columns = shape(q)
      parts = [cast(take(q, some, 0), "int8") + 8 for some in portions(q, 0)]
      packed = concat([cast(part[:, :columns // 2], "uint8") + cast(part[:, columns // 2:], "uint8") * 16 for part in parts], 0)
      both = Cast(Gather(cast(packed, "uint8"), ids), to=dtype(scale))
      high = Floor(Mul(both, 1 / 16))
      codes = Reshape(Concat(Sub(both, Mul(high, 16)), high, axis=-1), [0] * rank(ids) + [columns // block, block])
      return Reshape(Mul(Sub(codes, 8), Unsqueeze(Gather(scale, ids), axes=[-1])), [0] * rank(ids) + [columns])

steps:
  - require:
      where: not unknown_names(except_nodes)
      message: f"no node is named like {join(unknown_names(except_nodes))}"
  - require:
      where: all([nodes(op) for op in except_ops])
      message: f"`except_ops` has no effect for {join([op for op in except_ops if not nodes(op)])}, as no node is one"
      otherwise: warn
  - require:
      where: any([is_worth_quantizing(w) for w in weights()])
      message: the model has no float weights to quantize. They are quantized already, or have under 256 values each
  - opset: {min: 13}
  - opset: {min: 21}
    when: bits == 4
  - weights:
      where: is_worth_quantizing(x)
      changes_results: measure
      tolerance: $tolerance
      nodes: |
        outer, inner = layers_of(x)[0][1]
        in_blocks = bits == 4 and shape(x)[inner] >= block_size         # a depthwise Conv fills none, and gets 8 bits
        type = dtype(x) if opset() >= 19 else "float32"

        parts = [by_block(take(x, some, outer), inner, type) if in_blocks else by_channel(take(x, some, outer), outer, type, 127)
                 for some in portions(x, outer)]
        q = cast(concat([part[0] for part in parts], outer), "int4" if in_blocks else "int8")
        scale = cast(concat([part[1] for part in parts], outer if in_blocks else 0), type)

        # onnxruntime 1.26 moves a Transpose past it, and then takes the weight for uint8 unless it has a zero point.
        is_turned = not in_blocks and any([node.op_type == "Transpose" for node in consumers(x)])
        zero = zeros(shape(scale), "int8") if is_turned else None
        floats = DequantizeLinear(q, scale, zero, axis=inner if in_blocks else outer, block_size=block_size * in_blocks)
        y = floats if type == dtype(x) else Cast(floats, to=dtype(x))

  # A runtime would dequantize the whole of a table in each run.
  - rewrite:
      id: gather-first
      shared: allow
      match: |
        table = DequantizeLinear(q, scale, optional(zero), axis=axis, block_size=block)
        y = Gather(Cast(table, **_) | table, ids)
      where:
        - is_symmetric(q, scale, zero) and rank(q) == 2
        - axis == 1 and shape(q)[1] % block == 0 if block else axis == 0
      replace: y = Converted(RowsOfNibbles(q, scale, ids, block) if block else Looked(q, scale, ids), dtype(y))

  # onnxruntime fuses a DequantizeLinear into a MatMul. Elsewhere it runs one each time, but a Cast and a Mul only once.
  - rewrite:
      id: widen-once
      match: y = DequantizeLinear(q, scale, optional(zero), axis=axis, block_size=block)
      where:
        - is_symmetric(q, scale, zero) and rank(q) >= 2 and size(scale) > 1
        - not any([matches(x, Dequantized(_, _, _)) and not is_const(x) for node in consumers(y) for x in node.inputs if x])
        - rank(q) != 2 or not all([node.op_type == "MatMul" and node.inputs[1] is y for node in consumers(y)])
      replace: y = WidenedBlocks(q, scale, axis, block) if block else InFloats(q, scale, axis)
    when: not all_dequantize_linear

tests:
  - name: each output channel has its own scale, and a tied weight is stored once
    opset: [11, 21]
    model: &tied |
      g (int64[N,5] ids, float[40,48] table, float[48,48] w, float[48] b) => (float[N,5,40] y) {
        e = Gather (table, ids)
        m = MatMul (e, w)
        h = Add (m, b)
        head = Transpose <perm = [1, 0]> (table)
        y = MatMul (h, head)
      }
    weights: {table: random, w: "random * arange(1, 49, 1) / 48", b: random}
    with: {tolerance: 0.02, all_dequantize_linear: true}
    expect:
      where:
        - sorted([shape(node.inputs[1]) + [node.attr.axis] for node in nodes("DequantizeLinear")]) == [[40, 0], [48, 1]]
        - len([w for w in weights() if shape(w) == [40, 48]]) == 1
  - name: rows are gathered first, and only a MatMul's own weight is left to a DequantizeLinear
    model: *tied
    weights: [table, w, b]
    with: {tolerance: 0.02}
    expect: {ops: {DequantizeLinear: 1}, where: 'dtype(nodes("Gather")[0].inputs[0]) == "int8"'}
  - name: a table of 4 bits
    model: |
      g (int64[N,5] ids, float[40,64] table) => (float[N,5,64] y) { y = Gather (table, ids) }
    weights: [table]
    with: {bits: 4, tolerance: 0.12}
    expect: {ops: {DequantizeLinear: 0}, where: 'shape(nodes("Gather")[0].inputs[0]) == [40, 32]'}
  - name: a Conv of 4 bits, where the last block is short
    model: |
      g (float[1,40,3,3] x, float[4,40,3,3] w) => (float[1,4,1,1] y) { y = Conv (x, w) }
    weights: [w]
    with: {bits: 4, tolerance: 0.2}
    expect: {ops: {DequantizeLinear: 0}, where: '"int4" in [dtype(w) for w in weights()]'}
  - name: 4 bits, where the last block is short
    model: *tied
    weights: [table, w, b]
    with: {bits: 4, except_ops: [Gather]}
    expect:
      where:
        - '[dtype(node.inputs[0]) for node in nodes("DequantizeLinear")] == ["int4"]'
        - shape(nodes("DequantizeLinear")[0].inputs[1]) == [2, 48]
  - name: whole steps lose nothing
    model: |
      g (float[1,32] x, float[8,32] w) => (float[1,8] y) { y = Gemm <transB = 1> (x, w) }
    weights: {w: "broadcast_to(arange(0, 32, 1) % 16 - 8, [8, 32]) * reshape(arange(0, 8, 1), [8, 1])"}
    with: {bits: 4, tolerance: 1e-5}
    expect: {where: '"int4" in [dtype(w) for w in weights()]'}
  - name: float16, and a depthwise Conv
    opset: [13, 21]
    model: |
      g (float16[1,32,3,3] x, float16[32,1,3,3] w) => (float16[1,32,1,1] y) { y = Conv <group = 32> (x, w) }
    weights: [w]
    with: {tolerance: 0.02}
    expect: {where: '"int8" in [dtype(w) for w in weights()]'}
  - name: a loss past the tolerance
    model: *tied
    weights: [table, w, b]
    with: {bits: 4, tolerance: 0.001}
    expect: {refused: the tolerance is 0.001}
  - name: nothing to quantize
    model: |
      g (float[40,48] x, float[40,48] b) => (float[40,48] y) { y = Add (x, b) }
    weights: [b]
    expect: {refused: no float weights}
