version: 1
description: |
  Let a quantized model take and return integers, in place of its first QuantizeLinear and its last DequantizeLinear.
  A value is (number - zero_point) * scale. The metadata gets both, as NAME.scale and NAME.zero_point.
import: [quantization]
params:
  ends: {type: str, default: both, choices: [both, inputs, outputs], help: Which to quantize.}

define: |
  def coding(node):
      """The type, scale and zero point of a QuantizeLinear or a DequantizeLinear; None if there are several."""
      q = node.outputs[0] if node.op_type == "QuantizeLinear" else node.inputs[0]
      scale, zero = (node.inputs + [None])[1:3]
      is_plain = is_const(scale, zero) and size(scale) == 1 and like(dtype(q), "*int*")
      return [dtype(q), float(scale), int(default(zero, 0))] if is_plain else None

  def input_coding(x):
      """That of the nodes that read the values of x, if they all quantize it alike."""
      found = [node.op_type == "QuantizeLinear" and coding(node) for node in consumers(x) if node.op_type != "Shape"]
      is_alike = found and all([each == found[0] for each in found]) and not is_output(x)
      return ends != "outputs" and is_alike and found[0]

  def output_coding(x):
      return ends != "inputs" and producer(x) and producer(x).op_type == "DequantizeLinear" and coding(producer(x))

let: |
  codings = {name(x): input_coding(x) if x in inputs else output_coding(x) for x in inputs + outputs}
  chosen = (inputs if ends != "outputs" else []) + (outputs if ends != "inputs" else [])
  floats = [name(x) for x in chosen if like(dtype(x), "*float*") and not codings[name(x)]]

steps:
  - require:
      where: any([codings[x] for x in codings])
      message: >-
        f"none of {join(chosen)} is quantized right at the model's edge. An input has to go straight into a
        QuantizeLinear, and an output to come straight from a DequantizeLinear; for Slices in front, see focus_to_conv"
  - require:
      where: not floats
      message: >-
        f"these stay floats, as the nodes next to them are not quantized: {join(floats)}"
      otherwise: warn
  - metadata:
      props: |
        {f"{x}.{key}": value for x in codings if codings[x] for key, value in zip(["scale", "zero_point"], codings[x][1:])}

  # An input gets the inverse of its QuantizeLinear. A rule then cancels the pair, and that is checked.
  - prepend:
      where: input_coding(y)
      dtype: input_coding(y)[0]
      nodes: |
        type, scale, zero = input_coding(y)
        arguments = [x, array(scale, dtype(y)), array(zero, type)]
        is_standard = type in ["int8", "uint8"] or opset() >= 21
        y = DequantizeLinear(*arguments) if is_standard else com.microsoft.DequantizeLinear(*arguments)
  - append:
      where: output_coding(x)
      nodes: y = producer(x).inputs[0]
  - rewrite:
      - id: input
        shared: allow
        match: |
          d = Dequantized(x, scale, zero)
          y = Quantized(d, again, zero_again)
        where: x in inputs and coding(producer(y)) and coding(producer(y)) == coding(producer(d))
        replace: y = x
      - id: input-shape
        shared: allow
        match: y = Shape(Dequantized(x, scale, zero), **attrs)
        where: x in inputs
        replace: y = Shape(x, **attrs)
      - id: output
        match: y = Identity(q)
        where: is_output(y) and like(dtype(q), "*int*")
        replace: y = q

tests:
  - name: both ends, with the input's shape read too
    opset: [10, 13, 21]
    model: &quantized |
      g (float[N,2] x) => (float[N,2] y, int64[2] dims) <float s = {0.5}, int8 z = {-3}, float t = {0.25}, uint8 u = {10}> {
        dims = Shape (x)
        xq = QuantizeLinear (x, s, z)
        xd = DequantizeLinear (xq, s, z)
        n = Neg (xd)
        yq = QuantizeLinear (n, t, u)
        y = DequantizeLinear (yq, t, u)
      }
    inputs: {x: [[-3, -1]]}
    expect:
      dtypes: {x: int8, y: uint8}
      ops: {QuantizeLinear: 1, DequantizeLinear: 1, Identity: 0}
      outputs: {y: [[10, 6]]}
  - name: only the inputs
    model: *quantized
    with: {ends: inputs}
    expect: {dtypes: {x: int8, y: float32}}
  - name: an input that is also read as floats
    model: |
      g (float[2] x) => (float[2] y) <float s = {0.5}> {
        q = QuantizeLinear (x, s)
        d = DequantizeLinear (q, s)
        y = Add (d, x)
      }
    expect: {refused: has to go straight}
