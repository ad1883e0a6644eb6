version: 1
description: |
  Turn a quantized model back into a float one, as a whole or in some layers.
  A quantizer folds Relu and Clip into the range of the next QuantizeLinear, so where one may have been, the range stays
  as a Clip.
  Weights keep their rounding, since the model no longer has the floats that they came from.
import: [quantization]
params:
  layers:
    type: list
    default: ["*"]
    help: >-
      The nodes that are to compute in floats; a * matches any text. A tensor stays quantized if another node makes
      or reads it, since that one would fall back to floats too.
  keep_ranges:
    type: bool
    default: null
    help: >-
      true clips every tensor to its range, as the quantized model does. false says that the model had only Relus and
      Clips to round bounds, and keeps no other range.
  tolerance: {type: float, default: null, help: "Refuse if an output is further off than this, as in 0.02 for 2%."}

define: |
  def are_chosen(ends):
      return all([is_named(node, layers) for node in ends if node])

  def Activated():
      """A tensor that is never negative, so that its range says nothing of a Relu."""
      return through(NotNegative(*_, **_) | Clip(_, min=0, **_),
                     Pool | GlobalPool | ReduceMean | Reshaping | Transpose | Slice)

  def may_be_clipped(x, y, low, high):
      """Signs of a Clip: a range from 0 or of a round width, its name, or two layers with no activation in between."""
      is_bare = matches(x, (Conv | ConvTranspose | Gemm | MatMul | Add)(*_, **_)) and consumers(y) and all([
          node.op_type in ["Conv", "ConvTranspose", "Gemm", "MatMul"] for node in consumers(y)])
      is_named_so = any([like(lower(name(x)), f"*{word}*") for word in ["clip", "clamp", "hardtanh"]])
      return 0 in [low, high] or isclose(high - low, round((high - low) * 1000) / 1000, 2e-7) or is_named_so or is_bare

  def folded_bounds(x, y, q, scale, zero):
      """Those of the Relu or Clip that the range of q stands for; None where there is no such bound."""
      if is_const(x) or not producer(x) or size(scale) > 1 or not like(dtype(q), "*int*"):
          return [None, None]
      low, high = quantized_range(q, scale, zero)
      if keep_ranges:
          return [low, high]
      if matches(x, Activated() | Concat(*Activated(), **_) | Mul(Activated(), Activated())):
          return [None, None]
      # No calibration comes to a width such as 6 or 2.5 by chance. A float16 scale tells only the whole numbers.
      unit, within = [0.1, 1e-6] if dtype(scale) == "float32" else [1, 1e-3]
      if isclose((high - low) / unit, round((high - low) / unit), within):
          nearest = [round(end / unit) * unit for end in [low, high]]
          return nearest if abs(nearest[0] - low) < float(scale) else [low, high]
      if keep_ranges is None and may_be_clipped(x, y, low, high):
          return [low, high]
      return [0 if low == 0 else None, None]

steps:
  - require:
      where: not unknown_names(layers)
      message: f"no node is named like {join(unknown_names(layers))}"
  - rewrite:
      id: dynamic
      changes_results: measure
      tolerance: $tolerance
      shared: allow
      match: |
        q, scale, zero = DynamicQuantizeLinear(x)
        product = (Op := MatMulInteger | ConvInteger)(q, w, zero, optional(w_zero), **attrs)
        y = Mul(Cast(product, **_), Mul(scale, w_scale))
      where: is_const(w, w_scale, w_zero) and are_chosen([producer(product)])
      replace: |
        dims = [-1] + [1] * (rank(w) - 1) if Op == "ConvInteger" else [-1]
        centred = cast(w, "float32") - reshape(cast(default(w_zero, 0), "float32"), dims)
        floats = cast(centred * reshape(w_scale, dims), dtype(y))
        y = Conv(x, floats, **attrs) if Op == "ConvInteger" else MatMul(x, floats)
  - use: qoperator_to_qdq
    when: any([is_integer_op(node) and is_named(node, layers) for node in nodes()])
  - use: expand_microsoft_ops
    when: nodes("com.microsoft.DequantizeLinear")

  - rewrite:
      - id: activations
        shared: allow
        changes_results: measure
        tolerance: $tolerance
        match: |
          q = QuantizeLinear(x, scale, optional(zero), **_)
          y = DequantizeLinear(q, scale_back, optional(zero_back), **_)
        where:
          - is_const(scale, zero, scale_back, zero_back) and dtype(x) == dtype(y)
          - same(array(scale), array(scale_back)) and same(array(default(zero, 0)), array(default(zero_back, 0)))
          - are_chosen(consumers(y) + ([] if is_const(x) else [producer(x)]))
        let: low, high = folded_bounds(x, y, q, scale, zero)
        replace: y = x if low is None else Relu(x) if high is None else Clip(x, min=low, max=high)

      - id: weights
        match: y = DequantizeLinear(*_, **_)
        where: is_const(y) and are_chosen(consumers(y))
        replace: y = array(y, dtype(y))

  - require:
      where: not [node for node in nodes() if node.op_type == "QuantizeLinear" and not is_output(node.outputs[0])]
      message: >-
        some QuantizeLinear nodes would be left, as no DequantizeLinear of the same scale and graph follows them;
        to convert a part of the model, name its nodes with --set layers=...
    when: layers == ["*"]

tests:
  - name: a Relu and a Relu6 come back
    opset: [10, 13, 21]
    model: &two_layers |
      g (float[1,2] x) => (float[1,2] y)
        <float s = {0.0313}, uint8 middle = {128}, uint8 z = {0}, float six = {0.023529412}, float ws = {0.5},
         int8 wz = {0}, int8[2,2] wq = {8, 0, 0, 4}> {
        xq = QuantizeLinear (x, s, middle)
        xd = DequantizeLinear (xq, s, middle)
        w = DequantizeLinear (wq, ws, wz)
        first = MatMul (xd, w)
        aq = QuantizeLinear (first, s, z)
        a = DequantizeLinear (aq, s, z)
        second = Add (a, a)
        yq = QuantizeLinear (second, six, z)
        y = DequantizeLinear (yq, six, z)
      }
    with: {keep_ranges: false}
    inputs: {x: [[1, -1]]}
    expect: {ops: {QuantizeLinear: 0, DequantizeLinear: 0, Relu: 1, Clip: 1}, outputs: {y: [[6, 0]]}}
  - name: only the last layer
    model: *two_layers
    with: {layers: ["sec*"]}
    expect: {ops: {QuantizeLinear: 2, DequantizeLinear: 3, Relu: 0, Clip: 1}}
  - name: a Relu that is still there is not doubled
    model: |
      g (float[4] x) => (float[4] y) <float s = {0.0313}> {
        r = Relu (x)
        q = QuantizeLinear (r, s)
        y = DequantizeLinear (q, s)
      }
    expect: {ops: {Relu: 1, QuantizeLinear: 0}}
  - name: what is never negative needs no bounds
    model: |
      g (float[1,4] x) => (float[4] y) <float s = {0.0313}> {
        positive = Softplus (x)  flat = Squeeze (positive)  q = QuantizeLinear (flat, s)  y = DequantizeLinear (q, s)
      }
    expect: {ops: {Relu: 0, Clip: 0, QuantizeLinear: 0}}
  - name: a Relu6 in float16, and a Clip to tenths
    opset: 21
    model: |
      g (float[2] x) => (float16[2] y, float[2] z)
        <float16 six = {9734}, float s = {0.0047058824}, uint8 zero = {106}> {
        h = Cast <to = 10> (x)  hq = QuantizeLinear (h, six)  y = DequantizeLinear (hq, six)
        n = Neg (x)  nq = QuantizeLinear (n, s, zero)  z = DequantizeLinear (nq, s, zero)
      }
    inputs: {x: [9, -9]}
    expect: {outputs: {y: [6, 0], z: [-0.5, 0.7]}}
  - name: onnxruntime's own ops, with the ranges kept
    model: |
      g (float[2] x) => (float[2] y) <float s = {0.0001}, int16 z = {0}> {
        n = Neg (x)  q = com.microsoft.QuantizeLinear (n, s, z)  y = com.microsoft.DequantizeLinear (q, s, z)
      }
    with: {keep_ranges: true, tolerance: 0.001}
    expect: {ops: {Clip: 1, QuantizeLinear: 0}}
  - name: a name that no layer has
    model: *two_layers
    with: {layers: [third]}
    expect: {refused: named like third}
  - name: a float model stays
    model: |
      g (float[4] x) => (float[4] y) { y = Relu (x) }
    expect: {unchanged: true}
  - name: Clips to odd bounds, from 0, between two layers, and of a round width
    model: |
      g (float[1,1] x) => (float[1,1] a, float[1,1] b, float[1,1] c)
        <float s = {0.00631234}, float t = {0.0048392157}, uint8 z = {59}, float[1,1] w = {1}> {
        n = MatMul (x, w)
        aq = QuantizeLinear (n, s)  a = DequantizeLinear (aq, s)
        bq = QuantizeLinear (n, s, z)  bd = DequantizeLinear (bq, s, z)  b = MatMul (bd, w)
        cq = QuantizeLinear (n, t, z)  c = DequantizeLinear (cq, t, z)
      }
    inputs: {x: [[9]]}
    expect: {outputs: {a: [[1.60965]], b: [[1.23722]], c: [[0.948486]]}}
  - name: a node that computes on the integers
    model: |
      g (float[2] x) => (float[1,2] y) <float s = {0.1}> {
        q = QuantizeLinear (x, s)  f = Flatten <axis = 0> (q)  y = DequantizeLinear (f, s)
      }
    expect: {refused: --set layers=}
