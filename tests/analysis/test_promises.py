"""Inference must not know more than a model promises. Each case is folded, and then held against onnxruntime."""

import numpy as np
import onnx
import pytest
from support import apply, assert_close, assert_same, bundled, dims, feed, graph, ops, result_of, run

POOL = """g (float[N,1,5,5] x) => (float[N,1,?,?] y) {
    p = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x) y = Relu(p) }"""


def reshaped(target, shape="?,?,4"):
    return graph(f"""g (float[B,P,8] x) => (float[{shape}] y)
        <int64[1] i0 = {{0}}, int64[1] i1 = {{1}}, int64[1] two = {{2}}, int64[1] four = {{4}}> {{
          s = Shape(x) b = Gather(s, i0) p = Gather(s, i1) bb = Mul(b, two) t = Concat<axis=0>({target})
          y = Reshape<allowzero=1>(x, t) }}""")


LAST = graph("""g (float[B,P,8] x) => (int64[3] y)
    <int64[1] start = {-1}, int64[1] end = {999999}, int64[1] axis = {1}> {
    last = Slice(x, start, end, axis) y = Shape(last) }""")


@pytest.mark.parametrize("pads", [0, 1])
def test_output_shape_wins_over_pads(pads):
    text = f"""g (float[1,1,4,4] x, float[1,1,3,3] w, float[1,1,2,2] small) => (float[1,1,?,?] y) {{
        c = ConvTranspose<strides=[2,2], pads={[pads] * 4}, output_shape=[8,8]>(x, w) s = Shape(c)
        y = Resize(small, , , s) }}"""
    model = graph(text, weights="w")
    result = bundled("simplify", model).model
    assert (ops(result), run(result, {"x": feed(model)["x"], "small": feed(model)["small"]})[0].shape[2:]) == (
        ["Resize"],
        (8, 8),
    )


@pytest.mark.parametrize("steps", ["- use: simplify", "- opset: 13"])
@pytest.mark.parametrize("model", [reshaped("bb, p, four"), reshaped("p, bb, four"), LAST])
@pytest.mark.parametrize("cached", [0, 3])
def test_a_cache_may_be_empty(steps, model, cached):
    inputs = {"x": np.ones((2, cached, 8), np.float32)}
    assert_close(run(apply(steps, model, verify="rules"), inputs), run(model, inputs))


def test_a_zero_that_an_old_reshape_cannot_say_is_a_doubt():
    model = graph("""g (float[1,P,Q] x) => (float[?,?] y) <int64[2] order = {2, 1}> {
        s = Shape(x) t = Gather(s, order) [turn] y = Reshape<allowzero=1>(x, t) }""")
    check = result_of("- opset: 13", model, accept_doubts=True).checks[-1]
    assert (check.evidence, "at node turn, Q is taken never to be 0" in check.text) == ("doubt", True)


def test_arithmetic_on_dims_rounds_as_its_type_does():
    model = graph("""g (float[567] x) => (float y) <float k = {800}, int64 first = {0}> {
        s = Shape(x) n = Gather(s, first) w = Cast<to=1>(n) d = Div(k, w) p = Mul(w, d) y = Floor(p) }""")
    assert run(bundled("simplify", model, verify="off").model, feed(model)) == [799]


def test_a_name_that_one_input_repeats_proves_nothing():
    model = graph("""g (float[1,1,size,size] x) => (float[?,?,?] y) <int64[3] picked = {0, 2, 3}> {
        s = Shape(x) t = Gather(s, picked) y = Reshape(x, t) }""")
    assert run(bundled("simplify", model).model, {"x": np.ones((1, 1, 2, 3), np.float32)})[0].shape == (1, 2, 3)


@pytest.mark.parametrize("source", ["r", "z"])
def test_a_float_range_whose_length_depends_on_rounding_stays(source):
    model = graph(f"""g (float[1] x) => (int64[1] y) <float step = {{0.1}}, float end = {{3}}> {{
        r = Range(step, end, step) z = Add(r, x) y = Shape({source}) }}""")
    assert run(bundled("simplify", model).model, feed(model)) == [29]


@pytest.mark.parametrize(
    ("recipe", "params"), [("float16", {}), ("set_batch", {"batch": 2}), ("static_shapes", {"batch": 2})]
)
def test_a_size_that_onnx_and_the_runtimes_dispute_is_left_open(recipe, params):
    result = bundled(recipe, graph(POOL), **params)
    assert (result.warnings, dims(result.model.graph.output[0])[2:]) == ([], [None, None])
    assert_same(graph(POOL), result.model, 1e-2)


@pytest.mark.parametrize("other", ["Abs(x)", "Concat<axis=0>(x, x)"])
def test_an_if_on_a_dim_at_opset_10(other):
    text = f"""g (float[N,4] x) => (float[?,4] y) <int64 first = {{0}}, int64 one = {{1}}> {{
        s = Shape(x) n = Gather(s, first) c = Equal(n, one)
        y = If(c) <then_branch = a () => (float[?,4] t) {{ t = Neg(x) }},
                   else_branch = b () => (float[?,4] e) {{ e = {other} }}> }}"""
    model = graph(text, 10, ir=5)
    result = bundled("static_shapes", model, batch=1).model
    assert ops(result) == ["Neg"]
    assert_same(model, result, N=1)


def test_the_checker_gets_the_sizes_of_a_long_split(tmp_path):
    parts = ", ".join(f"part{index}" for index in range(600))
    text = f"""g (float[600] a, float[1,1,5,5] x) => (float[1] part0, float[1,1,3,3] y) {{ {parts} = Split(a, sizes)
        y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x) }}"""
    model = graph(text, 22, ir=10)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(600, np.int64), "sizes"))
    onnx.save(model, tmp_path / "m.onnx")
    result = result_of("- opset: 13", tmp_path / "m.onnx", verify="rules")
    assert result.warnings == []
    assert_same(model, result.model)
