"""`precision`. onnxruntime does not round between float16 nodes, so the judge is mostly onnx's reference."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import (
    apply,
    assert_close,
    assert_same,
    bundled,
    feed,
    graph,
    needs_shared,
    ops,
    real,
    refusal,
    result_of,
    run,
)

CHAIN = graph(
    "g (float[1,4] x, float[4] w) => (float[1,4] y) { a = Relu(x) b = Add(a, w) c = Relu(b) y = Neg(c) }", weights="w"
)


def test_precision_after_an_op_of_unknown_type():
    text = (
        "g (float[1,1,2,2] x, float[1,1,1,1] w) => (float[1,1,2,2] y) { s = ImageScaler<scale=2.0, "
        "bias=[0.0]>(x) y = Conv(s, w) }"
    )
    model = graph(text, 7, "w")
    result = apply("- precision: float16", model)
    assert ops(result) == ["ImageScaler", "Cast", "Conv", "Cast"]
    assert_close(run(result, feed(model)), run(model, feed(model)), 1e-2)


def test_precision_with_exceptions():
    result = apply("- precision: {except_ops: [Add]}", CHAIN, verify="rules")
    assert ops(result) == ["Cast", "Relu", "Cast", "Add", "Cast", "Relu", "Neg", "Cast"]
    assert_same(CHAIN, result, 1e-2)
    half = apply("- precision: {keep_io: false}", CHAIN, verify="rules")
    assert ops(half) == ops(CHAIN)
    assert run(half, feed(half))[0].dtype == np.float16


def test_what_would_overflow_stays_float32():
    model = graph("g (float[64] x) => (float[64] y) <float k = {60000}> { m = Mul(x, k) y = Mul(m, k) }")
    assert ops(apply("- precision: float16", model, verify="rules")) == ["Mul", "Mul"]


def test_float16_leaves_the_scales_of_a_resize():
    model = graph("g (float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, , s) }")
    result = apply("- precision: float16", model)
    assert (ops(result), result.graph.initializer[0].data_type) == (["Cast", "Resize", "Cast"], onnx.TensorProto.FLOAT)
    assert_same(model, result, 1e-2)


def reference(model, **inputs):
    return ReferenceEvaluator(model).run(None, inputs)


def weight_types(model):
    graphs = [model.graph, *(a.g for node in model.graph.node for a in node.attribute if a.HasField("g"))]
    return {weight.data_type for each in graphs for weight in each.initializer if len(weight.dims) > 1}


def test_digits_that_are_lost_between_nodes_count():
    model = graph("g (float[64] x) => (float[64] y) <float k = {4000}> { [sum] a = Add(x, k) y = Sub(a, k) }")
    assert "(tolerance 0.001)" in refusal("- precision: {tolerance: 0.001}", model, verify="rules")
    exact = apply("- precision: {tolerance: 0.001, except_ops: [Add, Sub]}", model, verify="rules")
    assert_close(reference(exact, **feed(model)), run(model, feed(model)), 1e-3)


@pytest.mark.parametrize("verify", ["rules", "off"])
@pytest.mark.parametrize("squares", ["Pow(x, two)", "Mul(x, x)"])
def test_the_statistics_of_a_norm_stay_float32(squares, verify):
    model = graph(f"""g (float[1,2] x) => (float[1,2] y) <float two = {{2}}, float[2,2] w = {{1, 0, 0, 1}}> {{
        s = {squares} m = ReduceMean<axes=[1]>(s) r = Sqrt(m) n = Div(x, r) y = MatMul(n, w) }}""")
    result = bundled("float16", model, verify).model
    assert_close(reference(result, x=np.array([[300, 1]], np.float32)), [np.array([[1.414, 0.005]])], 1e-3)
    assert weight_types(result) == {onnx.TensorProto.FLOAT16}


def test_arithmetic_on_positions_stays_float32():
    model = graph("""g (int64[N,1] positions, float[N,2] x) => (float[N,2] y) <float[2] f = {1, 0.37}> {
        p = Cast<to=1>(positions) angles = Mul(p, f) s = Sin(angles) r = Relu(x) y = Mul(r, s) }""")
    inputs = {"positions": np.arange(4000).reshape(-1, 1), "x": np.ones((4000, 2), np.float32)}
    result = bundled("float16", model).model
    assert ops(result).count("Cast") > 1
    assert_close(reference(result, **inputs), run(model, inputs), 1e-3)


@pytest.mark.parametrize(
    ("constant", "body", "x"),
    [
        (2**31, "y = Div(x, k)", [2**31, 1e9]),
        (1e-10, "s = Mul(x, x) m = Max(s, k) y = Log(m)", [0, 1e-4]),
        (-3e38, "m = Mul(x, k) y = Softmax(m)", [0, 1]),
    ],
)
def test_a_constant_that_does_not_fit_is_not_clamped(constant, body, x):
    model = graph(f"g (float[2] x) => (float[2] y) <float k = {{{constant}}}> {{ {body} }}")
    inputs = {"x": np.array(x, np.float32)}
    assert_close(reference(bundled("float16", model).model, **inputs), run(model, inputs), 1e-3)


def test_the_range_that_real_inputs_reach_decides_too():
    model = graph("g (float[2] x) => (float[2] y) { r = Relu(x) a = Add(r, r) t = Tanh(a) y = Neg(t) }")
    inputs = {"x": np.array([1, 5e4], np.float32)}
    assert "Cast" not in ops(apply("- precision: float16", model, verify="rules", inputs=inputs))[:2]
    assert ops(apply("- precision: float16", model, verify="rules"))[0] == "Cast"


def test_what_would_underflow_stays_float32():
    model = graph("g (float[8] x) => (float[8] y) <float k = {1e-4}> { a = Mul(x, k) b = Mul(a, k) y = Mul(b, k) }")
    [actual], [expected] = reference(bundled("float16", model).model, **feed(model)), run(model, feed(model))
    np.testing.assert_allclose(actual, expected, 0.01)


@pytest.mark.parametrize(
    ("last", "expected"), [("Sub(a, k)", 'output "y" is all 0'), ("Reciprocal(d)", "is infinite or no number")]
)
def test_an_output_that_is_lost_is_refused(last, expected):
    model = graph(f"""g (float[8] x) => (float[8] y) <float k = {{30000}}> {{
        t = Tanh(x) a = Add(t, k) d = Sub(a, k) y = {last} }}""")
    assert expected in refusal("- precision: float16", model, verify="rules")


NESTED = """<ir_version: 8, opset_import: ["": 17, "local": 1]>
    g (float[1,3] x, bool flag, float[3,3] w) => (float[1,3] y) <int64 n = {2}> {
      f = local.Layer(x, w)
      b = If(flag) <then_branch = t () => (float[1,3] a) <float[3,3] v = {1,0,2,0,1,0,3,0,1}> { a = MatMul(f, v) },
                    else_branch = e () => (float[1,3] c) { c = Neg(f) }>
      y = Loop(n, , b) <body = l (int64 i, bool go, float[1,3] h) => (bool on, float[1,3] next) {
        on = Identity(go) m = MatMul(h, w) next = Tanh(m) }> }
    <domain: "local", opset_import: ["": 17]> Layer (p, q) => (r) { s = MatMul(p, q) r = Relu(s) }"""


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("target", ["float16", "bfloat16"])
def test_bodies_and_functions_go_to_halves_and_back(target, flag):
    model = graph(NESTED, weights="w")
    inputs = feed(model) | {"flag": np.array(flag)}
    half = bundled(target, model).model
    onnx.checker.check_model(half, full_check=True)
    assert weight_types(half) == {getattr(onnx.TensorProto, target.upper())}
    full = bundled("float32", half).model
    assert (weight_types(full), "Cast" in str(full)) == ({onnx.TensorProto.FLOAT}, False)
    assert_close(run(full, inputs), run(model, inputs), 0.05)


def test_a_bitcast_keeps_its_type():
    model = graph("g (float[4] x) => (int32[4] y) { r = Relu(x) y = BitCast<to=6>(r) }", 26, ir=13)
    result = bundled("float16", model, verify="off").model
    onnx.checker.check_model(result, full_check=True)
    x = np.array([1, 2, -3, 0.5], np.float32)
    assert reference(result, x=x)[0].tolist() == np.maximum(x, 0).view(np.int32).tolist()


@needs_shared
def test_a_network_inside_an_if_is_halved():
    path = real("silero_vad_v5_nested_if")
    assert bundled("float16", path, verify="off").model.ByteSize() < 0.55 * path.stat().st_size


def test_a_spectrum_of_16_bit_audio_stays_in_range():
    model = graph(
        """g (float[1,1,256] x, float[64,1,32] re, float[64,1,32] im, float[80,64] var) => (float[1,80,15] y)
        <float two = {2}, float low = {0.001}> { a = Conv<strides=[16]>(x, re) b = Conv<strides=[16]>(x, im)
        c = Pow(a, two) d = Mul(b, b) p = Add(c, d) mel = MatMul(var, p) k = Clip(mel, low) l = Log(k) y = Relu(l) }""",
        weights="re im var",
    )
    audio = {"x": np.random.default_rng(0).integers(-32768, 32767, [1, 1, 256]).astype(np.float32)}
    result = result_of("- precision: float16", model, verify="rules").model
    assert_close(ReferenceEvaluator(result).run(None, audio), run(model, audio), 0.01)


def test_a_model_whose_only_edit_is_its_types_is_compared():
    result = bundled("float16", graph("g (float[1,4] x) => (float[1,4] y) { y = Sigmoid (x) }"), keep_io=False)
    assert [check.evidence for check in result.checks if check.subject == "float16"] == ["same"]


def test_a_sum_over_dynamic_dims_holds_at_a_size_that_was_not_tried():
    model = graph("""g (float[1,1,H,W] x) => (float[1,1,1,1] y) <int64[2] axes = {2, 3}> {
        w = Sigmoid (x)  p = Mul (w, x)  total = ReduceSum (p, axes)
        count = ReduceSum (w, axes)  y = Div (total, count) }""")
    inputs = {"x": np.ones([1, 1, 512, 512], np.float32)}
    assert_close(ReferenceEvaluator(bundled("float16", model).model).run(None, inputs), run(model, inputs), 1e-2)
