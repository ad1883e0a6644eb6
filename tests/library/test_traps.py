"""Graphs on which rules like the bundled ones have gone wrong in other tools."""

import numpy as np
import pytest
from support import assert_close, assert_same, bundled, feed, graph, ops, refusal, rule, run

BN = "float[2] s, float[2] t, float[2] m, float[2] var"


def test_fused_node_has_a_second_consumer():
    text = """g (float[1,1,4,4] x, float[1,1,3,3] w) => (float[1,1,4,4] c, float[1,1,6,6] r)
        <int64[8] pads = {0,0,1,1,0,0,1,1}> { p = Pad(x, pads) c = Conv(p, w) r = Relu(p) }"""
    model = graph(text, weights="w")
    assert_same(model, bundled("simplify", model).model)


def test_inner_tensor_is_a_graph_output():
    text = f"""g (float[1,2,3,3] x, float[2,2,1,1] w, {BN}) => (float[1,2,3,3] c, float[1,2,3,3] y) {{
        c = Conv(x, w) y = BatchNormalization(c, s, t, m, var) }}"""
    model = graph(text, weights="w s t m var")
    assert_same(model, bundled("fold_batchnorm", model).model)


def test_shared_weight():
    text = f"""g (float[1,2,3,3] x, float[2,2,1,1] w, {BN}) => (float[1,2,3,3] y, float[1,2,3,3] z) {{
        a = Conv(x, w) y = BatchNormalization(a, s, t, m, var) b = Conv(x, w)
            z = BatchNormalization(b, t, s, m, var) }}"""
    model = graph(text, weights="w s t m var")
    result = bundled("fold_batchnorm", model).model
    assert ops(result) == ["Conv", "Conv"]
    assert_same(model, result)


def test_zero_pad_folded_into_maxpool():
    model = graph("""g (float[1,1,4,4] x) => (float[1,1,2,2] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        p = Pad(x, pads) [pool] y = MaxPool<kernel_shape=[3,3], strides=[3,3]>(p) }""")
    steps = rule("y = MaxPool(Pad(x, pads=p), **attrs)", "y = MaxPool(x, pads=p[2:4] + p[6:8], **attrs)", id="pad")
    assert 'rule "pad" changed the result at node pool' in refusal(steps, model, verify="rules")
    assert "Pad" in ops(bundled("simplify", model).model)


def test_a_new_node_suits_the_opset():
    result = bundled("yolov5_resize", graph("g (float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Relu(x) }", 11)).model
    resize = next(node for node in result.graph.node if node.op_type == "Resize")
    assert (result.opset_import[0].version, len(resize.input), all(resize.input)) == (11, 4, True)
    assert run(result, feed(result, H=9, W=5))[0].shape == (2, 3, 4, 4)


MICROSOFT = '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(("padding", "cap"), [(0, 0.0), (LOWEST, 0.0), (-np.inf, 0.0), (LOWEST, 2.0)])
@pytest.mark.parametrize("room", [0, 5])
def test_a_bias_of_grouped_queries_may_end_before_the_cache_and_mask_a_whole_row(padding, cap, room):
    model = graph(f"""{MICROSOFT} g (float[1,3,8] x, float[1,1,P,8] past, float[1,1,3,3] bias)
        => (float[1,3,8] y, float[1,1,?,8] k, float[1,1,?,8] v) <int32[1] last = {{2}}, int32 total = {{3}}> {{
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1, softcap={cap}>
            (x, x, x, past, past, last, total, , , , bias) }}""")
    inputs = feed(model) | {"past": np.zeros([1, 1, room, 8], np.float32)}
    inputs["bias"][..., 0] = padding
    result = bundled("expand_microsoft_ops", model, "off").model
    assert "GroupQueryAttention" not in ops(result)
    assert_close(run(result, inputs), run(model, inputs))


def test_a_row_that_a_bias_masks_throughout_sees_no_later_token():
    model = graph(f"""{MICROSOFT} g (float[1,3,8] x, float[1,1,3,3] bias) => (float[1,3,8] y) {{
        y = com.microsoft.MultiHeadAttention<num_heads=1, unidirectional=1>(x, x, x, , , bias) }}""")
    inputs = feed(model) | {"bias": np.full([1, 1, 3, 3], LOWEST)}
    result = bundled("expand_microsoft_ops", model).model
    assert "MultiHeadAttention" not in ops(result)
    assert_close(run(result, inputs), run(model, inputs))


@pytest.mark.parametrize("cap", [0.0, 2.0])
def test_the_padding_of_a_prompt_may_outlast_the_window(cap):
    model = graph(f"""{MICROSOFT} g (float[2,4,8] x) => (float[2,4,8] y)
        <int32[2] last = {{3, 0}}, int32 total = {{4}}> {{
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1, local_window_size=2, softcap={cap}>
            (x, x, x, , , last, total) }}""")
    result = bundled("expand_microsoft_ops", model).model
    assert "GroupQueryAttention" not in ops(result)
    assert_same(model, result)
