"""Makes the demo models in this folder, with seeded random weights: `python models/make.py`."""

from pathlib import Path

import numpy as np
import onnx

# The shape of an early YOLOv5 in small: a Focus stem, SiLU, and two heads with the batch baked into their Reshapes.
DETECTOR = """
<ir_version: 6, opset_import: ["": 11], producer_name: "models/make.py">
detector (float[1,3,64,64] images, float[8,12,3,3] w1, float[8] scale, float[8] shift, float[8] mean, float[8] variance,
          float[16,8,3,3] w2, float[16] b2, float[7,8,1,1] w3, float[7] b3, float[7,16,1,1] w4, float[7] b4)
      => (float[1,1280,7] output)
<int64[2] at00 = {0, 0}, int64[2] at10 = {1, 0}, int64[2] at01 = {0, 1}, int64[2] at11 = {1, 1},
 int64[2] ends = {9223372036854775807, 9223372036854775807}, int64[2] axes = {2, 3}, int64[2] steps = {2, 2},
 int64[3] rows = {1, 7, -1}>
{
  s0 = Slice (images, at00, ends, axes, steps)
  s1 = Slice (images, at10, ends, axes, steps)
  s2 = Slice (images, at01, ends, axes, steps)
  s3 = Slice (images, at11, ends, axes, steps)
  focus = Concat <axis = 1> (s0, s1, s2, s3)
  c1 = Conv <pads = [1, 1, 1, 1]> (focus, w1)
  n1 = BatchNormalization (c1, scale, shift, mean, variance)
  g1 = Sigmoid (n1)
  fine = Mul (n1, g1)
  c2 = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (fine, w2, b2)
  g2 = Sigmoid (c2)
  coarse = Mul (c2, g2)
  h1 = Conv (fine, w3, b3)
  h2 = Conv (coarse, w4, b4)
  r1 = Reshape (h1, rows)
  r2 = Reshape (h2, rows)
  boxes = Concat <axis = 2> (r1, r2)
  scores = Sigmoid (boxes)
  output = Transpose <perm = [0, 2, 1]> (scores)
}
"""


def mobilenetv2_tiny():
    """MobileNetV2's 52 Convs and its computed Reshape, four channels wide."""
    lines = []
    for index in range(52):
        source = f"t{index - 1}" if index else "input"
        clipped = index % 3 != 2
        lines.append(f"{'c' if clipped else 't'}{index} = Conv ({source}, {'w' if index else 'stem'})")
        lines += [f"t{index} = Clip <min = 0.0, max = 6.0> (c{index})"] * clipped
    return f"""
    <ir_version: 5, opset_import: ["": 10], producer_name: "models/make.py">
    tiny (float[N,3,8,8] input, float[4,3,1,1] stem, float[4,4,1,1] w, float[10,4] fc, float[10] bias)
      => (float[N,10] output) <int64[1] first = {{0}}, int64[1] rest = {{-1}}>
    {{
      {" ".join(lines)}
      pooled = GlobalAveragePool (t51)
      dims = Shape (pooled)
      batch = Gather (dims, first)
      target = Concat <axis = 0> (batch, rest)
      flat = Reshape (pooled, target)
      output = Gemm <transB = 1> (flat, fc, bias)
    }}
    """


DIGITS = """
<ir_version: 7, opset_import: ["": 13], producer_name: "models/make.py">
digits (float[1,1,28,28] image, float[8,1,5,5] w1, float[8] b1, float[16,8,5,5] w2, float[16] b2, float[256,10] w3,
        float[10] b3) => (float[1,10] scores) <int64[2] row = {1, 256}>
{
  c1 = Conv <pads = [2, 2, 2, 2]> (image, w1, b1)
  r1 = Relu (c1)
  p1 = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r1)
  c2 = Conv <pads = [2, 2, 2, 2]> (p1, w2, b2)
  r2 = Relu (c2)
  p2 = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (r2)
  flat = Reshape (p2, row)
  scores = Gemm (flat, w3, b3)
}
"""


def decoder():
    """A language model in small: two layers with one head each, and the inputs that exporters give a decoder."""
    caches = [f"{layer}_{kind}" for layer in range(2) for kind in ("keys", "values")]
    weights = [f"float[32,32] w{kind}{layer}" for layer in range(2) for kind in "qkvo"]
    layers = [
        f"""q{n} = MatMul (h{n}, wq{n})  k{n} = MatMul (h{n}, wk{n})  v{n} = MatMul (h{n}, wv{n})
        present_{n}_keys = Concat <axis = 2> (past_{n}_keys, k{n})
        present_{n}_values = Concat <axis = 2> (past_{n}_values, v{n})
        turned{n} = Transpose <perm = [0, 1, 3, 2]> (present_{n}_keys)
        scores{n} = MatMul (q{n}, turned{n})  masked{n} = Where (visible, scores{n}, low)
        shares{n} = Softmax (masked{n})  mixed{n} = MatMul (shares{n}, present_{n}_values)
        out{n} = MatMul (mixed{n}, wo{n})  bent{n} = Tanh (out{n})  h{n + 1} = Add (h{n}, bent{n})"""
        for n in range(2)
    ]
    return f"""
    <ir_version: 8, opset_import: ["": 17], producer_name: "models/make.py">
    decoder (int64[batch,tokens] input_ids, int64[batch,total] attention_mask, int64[batch,tokens] position_ids,
             {", ".join(f"float[batch,1,past,32] past_{each}" for each in caches)},
             float[50,32] words, float[128,32] places, float[32,50] head, {", ".join(weights)})
      => (float[batch,tokens,50] logits, {", ".join(f"float[batch,1,total,32] present_{each}" for each in caches)})
      <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64[1] second = {{1}}, int64[2] middle = {{1, 2}},
       float low = {{-1e30}}>
    {{
      new = Shape (input_ids)  old = Shape (past_0_keys)  count = Gather (new, one)  start = Gather (old, two)
      end = Add (start, count)  at = Range (start, end, one)  rows = Unsqueeze (at, second)
      columns = Range (zero, end, one)  causal = LessOrEqual (columns, rows)
      real = Cast <to = 9> (attention_mask)  filled = Unsqueeze (real, middle)  visible = And (causal, filled)
      what = Gather (words, input_ids)  where = Gather (places, position_ids)  sum = Add (what, where)
      h0 = Unsqueeze (sum, second)
      {" ".join(layers)}
      last = Squeeze (h2, second)  logits = MatMul (last, head)
    }}
    """


LINEAR = """
<ir_version: 8, opset_import: ["": 17]>
g (float[1,16] x, float[16,16] w) => (float[1,16] y) { y = MatMul (x, w) }
"""


def build(text, inputs=1):
    """All further inputs become weights, and the nodes get names as an exporter would give them."""
    model = onnx.parser.parse_model(text)
    random = np.random.default_rng(0)
    for info in model.graph.input[inputs:]:
        values = 0.3 * random.standard_normal([dim.dim_value for dim in info.type.tensor_type.shape.dim], np.float32)
        values = abs(values) + 0.5 if info.name == "variance" else values
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, info.name))
    del model.graph.input[inputs:]
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    onnx.checker.check_model(model, full_check=True)
    return model


if __name__ == "__main__":
    for name, text in (("detector", DETECTOR), ("digits", DIGITS), ("mobilenetv2_tiny", mobilenetv2_tiny())):
        onnx.save(build(text), Path(__file__).with_name(f"{name}.onnx"))
    onnx.save(build(decoder(), inputs=7), Path(__file__).with_name("decoder.onnx"))
    linear = build(LINEAR)
    path, data = (Path(__file__).with_name(f"external_data.onnx{ending}") for ending in ("", ".data"))
    data.unlink(missing_ok=True)  # onnx would append to it
    onnx.save(linear, path, save_as_external_data=True, location=data.name, size_threshold=0)
