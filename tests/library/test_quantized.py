"""The bundled recipes on quantized models."""

import numpy as np
import onnx
import pytest
from support import SHARED, apply, bundled, feed, graph, needs_shared, op_counts, result_of, rule, run

UPSAMPLING = graph("""g (float[1,2,2,2] x) => (float[1,2,4,4] y)
    <float s = {0.05}, int8 z = {0}, int8[2,2,1,1] q = {1, 2, 3, 4}, float[4] scales = {1, 1, 2, 2}> {
      xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)  w = DequantizeLinear(q, s, z)
      c = Conv(xd, w)  r = Relu(c)  cq = QuantizeLinear(r, s, z)  cd = DequantizeLinear(cq, s, z)
      up = Resize(cd, , scales)  yq = QuantizeLinear(up, s, z)  y = DequantizeLinear(yq, s, z) }""")


def share_off(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_a_layer_that_falls_back_to_floats_is_named():
    [warning] = result_of(rule("y = Conv(x, w)", "y = Conv(x, array(w))"), UPSAMPLING).warnings
    assert "1 layer will now run in floats" in warning
    assert "behind: c/Conv." in warning


def test_a_new_layer_is_quantized_where_that_is_exact():
    result = bundled("resize_to_convtranspose", UPSAMPLING)
    assert (op_counts(result.model)["ConvTranspose"], result.warnings) == (1, [])


def test_a_recipe_that_finds_nothing_says_that_the_model_is_quantized():
    assert "the model is quantized" in bundled("fold_batchnorm", UPSAMPLING).warnings[-1]


def test_an_end_that_stays_float_is_named():
    model = graph("""g (float[2] x) => (float[2] y) <float s = {0.5}> {
        r = Relu(x)  q = QuantizeLinear(r, s)  y = DequantizeLinear(q, s) }""")
    [warning] = bundled("quantized_io", model).warnings
    assert warning.endswith(": x")


def test_float16_puts_no_cast_into_a_quantized_layer():
    assert not op_counts(apply("- precision: {to: float16}", UPSAMPLING))["Cast"]


@needs_shared
@pytest.mark.parametrize("name", ["deeplabv3_legacy", "vit_dynamo"])
def test_without_qdq_a_model_is_close_to_the_one_that_was_quantized(name):
    original = onnx.load(SHARED / f"exports/{name}.onnx")
    result, inputs = bundled("remove_qdq", SHARED / f"exports/{name}_qdq.onnx", "off").model, feed(original)
    assert not op_counts(result).keys() & {"QuantizeLinear", "DequantizeLinear"}
    assert share_off(run(result, inputs)[0], run(original, inputs)[0]) < 0.03


@needs_shared
@pytest.mark.parametrize(("bits", "size", "loss"), [(8, 0.3, 0.01), (4, 0.22, 0.15)])
def test_quantized_weights_are_small_and_the_reported_loss_is_the_real_one(bits, size, loss):
    original = onnx.load(SHARED / "exports/deeplabv3_legacy.onnx")
    inputs = feed(original)
    steps = f"- use: {{recipe: quantize_weights, with: {{bits: {bits}}}}}"
    result = result_of(steps, original, verify="rules", inputs=inputs)
    measured = share_off(run(result.model, inputs)[0], run(original, inputs)[0])
    assert f"is {measured:.2%} off" in " ".join(check.text for check in result.checks)
    assert "the whole model" not in [check.subject for check in result.checks]
    assert measured < loss
    assert sum(len(each.raw_data) for each in result.model.graph.initializer) < size * original.ByteSize()


def test_sums_that_some_cpus_saturate_do_not_count_against_a_rule():
    """Without VNNI, onnxruntime adds two products of 255 x 127 in 16 bits."""
    weight = ", ".join(["127"] * 64)
    model = graph(f"""g (uint8[4,8] x) => (int32[4,8] y) <int8[8,8] w = {{{weight}}}> {{ y = MatMulInteger (x, w) }}""")
    result = bundled("qoperator_to_qdq", model)
    assert op_counts(result.model)["MatMulInteger"] == 0 and all(check.verified for check in result.checks)
    assert run(result.model, {"x": np.full([4, 8], 255, np.uint8)})[0][0, 0] == 8 * 255 * 127
