version: 1
description: |
  Make a transformer or an MLP faster on a CPU, and 4 times smaller, by multiplying in 8-bit integers. It needs no sample data.
  Each run quantizes the activations by their own range. The report gives how far the outputs move.
import: [quantization, shaping]
params:
  full_range:
    type: bool
    default: false
    help: Weights use 8 bits in place of 7. On an x86 CPU without VNNI, their sums may then saturate.
  except_nodes: {type: list, default: [], help: Nodes that stay in floats. A * matches any text.}
  tolerance: {type: float, default: null, help: "Refuse if an output is further off than this, as in 0.02 for 2%."}

define: |
  def DynamicProduct(x, w, is_transposed):
      """x times w, or times its transpose."""
      q, scale = in_channels(w, 0 if is_transposed else 1, 127 if full_range else 64)
      whole, step, zero = DynamicQuantizeLinear(x)
      product = MatMulInteger(whole, cast(transpose(q), "int8") if is_transposed else q, zero, zeros(shape(scale), "int8"))
      return Mul(Cast(product, to="float32"), Mul(step, scale))

  def Convolved(node, x, w, b, attrs):
      """Integers pay only where a Conv is a product with a large matrix. Any other keeps its floats, and just its weight shrinks."""
      n = rank(w) - 2
      is_pointwise = all([each == 1 for each in shape(w)[2:] + node.attr.strides + [node.attr.group]]) and not any(node.attr.pads)
      if not is_pointwise or min(shape(w)[:2]) < 256 * n:
          return Conv(x, InFloats(*in_channels(w, 0, 127), 0), b, **attrs)
      product = DynamicProduct(Transpose(x, perm=[0] + range(2, n + 2) + [1]), reshape(w, shape(w)[:2]), true)
      return Transpose(Plus(product, b), perm=[0, n + 1] + range(1, n + 1))

steps:
  - require:
      where: not unknown_names(except_nodes)
      message: f"no node is named like {join(unknown_names(except_nodes))}"
  - require:
      where: any([has_float_weight(node, except_nodes) for op in ["MatMul", "Gemm", "Conv"] for node in nodes(op)])
      message: >-
        there is nothing to quantize. It takes a Conv, a MatMul, or a Gemm without alpha, beta and transA, whose second input
        is a float32 weight of 256 values or more, which is not quantized yet
  - opset: {min: 11}

  # It is one rule, so that the loss is measured for all layers together.
  - rewrite:
      id: dynamic-quantization
      changes_results: measure
      tolerance: $tolerance
      deduplicate: true
      match: y = (Op := MatMul | Gemm | Conv | Gather)(x, w, *bias, **attrs)
      where: has_float_weight(producer(y), except_nodes)
      replace: |
        b = bias[0] if bias else None
        if Op == "Gather":
            y = Looked(*in_channels(x, 0, 127), w)
        elif Op == "Conv":
            y = Convolved(producer(y), x, w, b, attrs)
        else:
            y = Plus(DynamicProduct(x, w, Op == "Gemm" and producer(y).attr.transB), b)

tests:
  - name: a table and two layers
    model: &layers |
      g (int64[N,T] ids, float[40,32] table, float[32,16] w, float[20,16] v, float[20] b) => (float[M,20] y) {
        e = Gather (table, ids)  h = MatMul (e, w)  rows = Flatten <axis = 2> (h)  y = Gemm <transB = 1> (rows, v, b)
      }
    weights: [table, w, v, b]
    with: {tolerance: 0.05}
    expect: {ops: {MatMulInteger: 2}, where: "all([dtype(w) == 'int8' for w in weights() if size(w) >= 256])"}
  - name: a loss past the tolerance
    model: *layers
    weights: [table, w, v, b]
    with: {tolerance: 0.001}
    expect: {refused: the tolerance is 0.001}
  - name: only a wide Conv of one place computes in integers
    model: |
      g (float[N,8,T] x, float[256,8,3] w, float[300,256,1] v, float[300] b) => (float[N,300,T] y) {
        h = Conv <pads = [1, 1]> (x, w)  y = Conv (h, v, b)
      }
    weights: [w, v, b]
    with: {tolerance: 0.05}
    expect:
      ops: {Conv: 1, MatMulInteger: 1}
      where: all([dtype(w) == "int8" for w in weights() if size(w) > 300])
