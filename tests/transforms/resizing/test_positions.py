"""Functions of position are made again. Each case builds a model for any size; the one for the new size judges."""

import numpy as np
import onnx
import pytest
from support import assert_close, feed, graph, refusal, result_of, run


def model(text, opset=17, **tables):
    """Constants come as arrays. Lists of whole numbers are int64, and all other numbers float32."""
    result = graph(text, opset)
    for name, table in tables.items():
        array = np.asarray(table)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        result.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return result


def grid(h, w):
    return np.stack(np.meshgrid(np.arange(w), np.arange(h))).astype(float)


def rows(count, width=4):
    return np.random.default_rng(0).standard_normal((count, width))


def anchors_over_two_scales(h, w):
    text = f"""g (float[1,2,{h},{w}] x) => (float[1,2,A] y) {{
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) a = Reshape(x, flat) b = Reshape(p, flat)
        c = Concat<axis=2>(a, b) s = Add(c, anchors) y = Mul(s, strides) }}"""
    anchors = np.concatenate([grid(h, w).reshape(2, -1), grid(h // 2, w // 2).reshape(2, -1)], 1) + 0.5
    return model(text, flat=[1, 2, -1], anchors=anchors, strides=[8.0] * (h * w) + [16.0] * (h * w // 4))


def grid_after_a_transpose(h, w):
    text = f"""g (float[1,2,{h},{w}] x) => (float[2,A] y) {{
        t = Transpose<perm=[0,1,3,2]>(x) r = Reshape(t, flat) y = Add(r, table) }}"""
    return model(text, flat=[2, h * w], table=grid(h, w).transpose(0, 2, 1).reshape(2, -1))


def grid_in_pixels_with_the_features_last(h, w):
    text = f"g (float[1,2,{h},{w}] x) => (float[1,A,B,2] y) {{ t = Transpose<perm=[0,2,3,1]>(x) y = Add(t, table) }}"
    return model(text, table=(grid(h, w).transpose(1, 2, 0) - 0.5) * 16)


def divisors_of_a_pool(h, w):
    text = f"""g (float[1,2,{h},{w}] x) => (float[1,2,A,B] y) {{
        s = Conv<pads=[1,1,1,1], group=2>(x, ones) y = Div(s, counts) }}"""
    along = [np.convolve(np.ones(size), np.ones(3), "same") for size in (h, w)]
    return model(text, ones=np.ones((2, 1, 3, 3)), counts=np.outer(*along))


def grid_in_a_branch(h, w):
    text = f"""g (float[1,2,{h},{w}] x) => (float[1,2,A] y) {{
        m = ReduceMax<keepdims=0>(x) c = Greater(m, zero)
        y = If(c) <then_branch = a () => (float[1,2,{h * w}] t) {{ r = Reshape(x, flat) t = Add(r, table) }},
                   else_branch = b () => (float[1,2,{h * w}] e) {{ e = Reshape(x, flat) }}> }}"""
    return model(text, zero=0.0, flat=[1, 2, h * w], table=grid(h, w).reshape(2, -1))


def grid_in_a_loop(h, w):
    text = f"""g (float[1,2,{h},{w}] x) => (float[1,2,A,B] y) {{
        y = Loop(rounds, , x) <body = b (int64 i, bool go, float[1,2,{h},{w}] v) => (bool on, float[1,2,{h},{w}] n) {{
            on = Identity(go) r = Reshape(v, flat) s = Add(r, table) n = Reshape(s, back) }}> }}"""
    return model(text, rounds=3, flat=[2, h * w], back=[1, 2, h, w], table=grid(h, w).reshape(2, -1))


def grid_in_a_scan(h, w):
    text = f"""g (float[1,2,{h},{w}] x) => (float[1,2,A] y) {{
        y = Scan(x) <num_scan_inputs = 1, body = b (float[2,{h},{w}] v) => (float[2,{h * w}] n) {{
            r = Reshape(v, flat) n = Add(r, table) }}> }}"""
    return model(text, flat=[2, h * w], table=grid(h, w).reshape(2, -1))


def grid_in_a_function(h, w):
    return model(
        f"""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[1,2,{h},{w}] x) => (float[2,A] y) {{ y = local.f(x, table) }}
        <domain: "local", opset_import: ["": 17]> f (a, t) => (b) {{
            s = Constant<value_ints=[2, {h * w}]>() r = Reshape(a, s) b = Add(r, t) }}""",
        table=grid(h, w).reshape(2, -1),
    )


def quantized_grid(h, w):
    text = f"""g (float[1,2,{h},{w}] x) => (float[1,2,A,B] y) {{
        table = DequantizeLinear(stored, scale) y = Add(x, table) }}"""
    return model(text, stored=(grid(h, w) * 2 + 1).astype(np.uint8), scale=0.5)


def last_maps_of_one_cell(h, w):
    text = f"""g (float[1,2,{h},{w}] x) => (float[1,A,2] y) {{
        p = MaxPool<kernel_shape=[9,9], strides=[8,8], pads=[4,4,4,4]>(x)
        t = Transpose<perm=[0,2,3,1]>(p) y = Reshape(t, boxes) }}"""
    return model(text, boxes=[1, -1, 2])


def rows_and_columns_joined_and_cut_apart(h, w):
    text = f"""g (float[1,2,{h},{w}] x) => (float[1,2,A] y, float[1,2,B] z) {{
        a = ReduceMean<axes=[3], keepdims=0>(x) b = ReduceMean<axes=[2], keepdims=0>(x) c = Concat<axis=2>(a, b)
        y = Slice(c, start, joint, last) z = Slice(c, joint, end, last) }}"""
    return model(text, start=[0], joint=[h], end=[h + w], last=[2])


def sliding_windows(h, w):
    text = f"g (float[1,2,{h},{w}] x) => (float[1,2,A,2,B] y) {{ y = Gather<axis=3>(x, windows) }}"
    return model(text, windows=np.arange(2)[:, None] + np.arange(0, w - 1, 2))


def columns_spread_over_the_rows(h, w):
    text = f"g (float[1,2,{h},{w}] x) => (float[1,3,A,B] y) {{ e = Expand(columns, size) y = Concat<axis=1>(x, e) }}"
    return model(text, columns=np.arange(w) * 1.0, size=[1, 1, h, w])


IMAGES = [
    columns_spread_over_the_rows,
    rows_and_columns_joined_and_cut_apart,
    sliding_windows,
    anchors_over_two_scales,
    grid_after_a_transpose,
    grid_in_pixels_with_the_features_last,
    divisors_of_a_pool,
    grid_in_a_branch,
    grid_in_a_loop,
    grid_in_a_scan,
    grid_in_a_function,
    quantized_grid,
    last_maps_of_one_cell,
]


def assert_follows(old, shape, judge):
    result = result_of(f"- shapes: {{input: {shape}, window: none}}", old, verify="rules", strict=True).model
    inputs = feed(judge)
    assert_close(run(result, inputs), run(judge, inputs))


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("size", [(6, 12), (8, 6), (18, 20), (4, 4)], ids=str)
@pytest.mark.parametrize("build", IMAGES)
def test_another_resolution(build, size, is_dynamic):
    assert_follows(build(6, 8), "[1, 2, H, W]" if is_dynamic else [1, 2, *size], build(*size))


EMBEDDED = "g (int64[1,{n}] ids) => (float[1,A,B] y) {{ x = Gather(words, ids) {body} }}"
ATTENTION = "k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) m = Add(s, mask) p = Softmax(m) y = MatMul(p, x)"


def text(n, body, **tables):
    return model(EMBEDDED.format(n=n, body=body), words=rows(2), **tables)


def apart(n):
    return np.arange(n)[:, None] - np.arange(n)


def position_ids(n):
    return text(n, "p = Gather(table, places) y = Add(x, p)", table=rows(32), places=[np.arange(n)])


def position_ids_from_2(n):
    return text(n, "p = Gather(table, places) y = Add(x, p)", table=rows(32), places=[np.arange(n) + 2])


def first_rows_by_a_slice(n):
    return text(n, "p = Slice(table, start, end) y = Add(x, p)", table=rows(32), start=[0], end=[n])


def causal_mask(n):
    return text(n, ATTENTION, mask=np.where(apart(n) >= 0, 0, -np.inf))


def sliding_window(n):
    return text(n, ATTENTION, mask=np.where((apart(n) >= 0) & (apart(n) < 3), 0, -1e9))


def linear_bias(n):
    return text(n, ATTENTION, mask=apart(n) * -0.5)


def reversed_by_indices(n):
    return text(n, "y = Gather<axis=1>(x, places)", places=np.arange(n)[::-1])


def lengths_of_an_rnn(n):
    body = "t = Transpose<perm=[1,0,2]>(x) all, y = RNN<hidden_size=1>(t, w, r, , lengths)"
    return text(n, body, w=[rows(1)], r=[[[0.5]]], lengths=np.array([n], np.int32))


def loop_over_the_tokens(n):
    body = """all = Loop(rounds, yes) <body = b (int64 i, bool go) => (bool on, float[1,4] row) {
        on = Identity(go) row = Gather<axis=1>(x, i) }> y = Transpose<perm=[1,0,2]>(all)"""
    return text(n, body, rounds=n, yes=True)


TEXTS = [
    position_ids,
    position_ids_from_2,
    first_rows_by_a_slice,
    causal_mask,
    sliding_window,
    linear_bias,
    reversed_by_indices,
    lengths_of_an_rnn,
    loop_over_the_tokens,
]


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("length", [5, 21])
@pytest.mark.parametrize("build", TEXTS)
def test_another_length(build, length, is_dynamic):
    assert_follows(build(8), "[1, T]" if is_dynamic else [1, length], build(length))


def test_sines_and_cosines_go_on():
    def build(n):
        angles = np.arange(n)[:, None] * [1, 0.1]
        return text(n, "y = Add(x, waves)", waves=np.concatenate([np.sin(angles), np.cos(angles)], 1))

    assert_follows(build(12), [1, 40], build(40))


def test_a_shorter_text_takes_the_first_rows_and_a_longer_one_is_impossible():
    def build(n):
        return text(n, "y = Add(x, table)", table=rows(8)[:n])

    assert_follows(build(8), [1, 5], build(5))
    assert "kept 8 rows of it, so a longer text is impossible" in refusal("- shapes: {input: [1, 9]}", build(8))
    assert "has 32 rows, and the new size needs 33" in refusal("- shapes: {input: [1, 33]}", position_ids(8))


@pytest.mark.parametrize(
    ("body", "shape"),
    [("[culprit] y = Add(r, table)", (48,)), ("[culprit] y = MatMul(r, table)", (48, 3))],
)
def test_a_learned_table_is_not_kept_for_a_turned_image(body, shape):
    source = f"g (float[1,1,6,8] x) => (float[1,A] y) {{ r = Flatten(x) {body} }}"
    table = np.random.default_rng(0).standard_normal(shape)
    assert "node culprit" in refusal("- shapes: {input: [1, 1, 8, 6]}", model(source, table=table))


def test_a_function_that_holds_no_size_stays_a_function():
    source = graph("""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[1,4] x) => (float[1,4] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 17]> f (a) => (b) { b = Relu(a) }""")
    assert len(result_of("- shapes: {input: [1, 6]}", source).model.functions) == 1
