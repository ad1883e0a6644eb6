"""The repairs of `shapes`."""

import numpy as np
import pytest
from support import (
    apply,
    assert_close,
    bundled,
    dims,
    feed,
    graph,
    needs_shared,
    ops,
    real,
    refusal,
    result_of,
    run,
)


def assert_batches(model, result, batch=3):
    inputs = feed(result, N=batch)
    singles = [run(model, {name: array[index : index + 1] for name, array in inputs.items()}) for index in range(batch)]
    assert_close(run(result, inputs), [np.concatenate(parts) for parts in zip(*singles, strict=True)], 1e-3)


@needs_shared
@pytest.mark.parametrize("batch", [3, "N"])
@pytest.mark.parametrize(
    "name", ["yolox_nano_focus", "mnist_cntk", "ultraface_rfb320", "volo_tiny_opset18", "mobilenetv2_w025_dynamo"]
)
def test_a_batch_equals_single_runs_of_a_real_model(name, batch):
    assert_batches(real(name), bundled("set_batch", real(name), "off", batch=batch).model)


BAKED = {
    "attention with the batch merged into the heads": """
        <int64[3] heads = {5, 2, 2}, int64[2] rows = {5, 4}, int64[3] back = {5, 1, 4}> {
        t = Transpose<perm=[1,0,2]>(x) h = Reshape(t, heads) q = Transpose<perm=[1,0,2]>(h)
            k = Transpose<perm=[1,2,0]>(h)
        s = MatMul(q, k) o = MatMul(s, q) p = Transpose<perm=[1,0,2]>(o) r = Reshape(p, rows) b = Reshape(r, back)
        y = Transpose<perm=[1,0,2]>(b) }""",
    "a class token": "<float[1,1,4] token = {1, 2, 3, 4}> { y = Concat<axis=1>(token, x) }",
    "an expanded class token": (
        "<float[4] c = {1,2,3,4}, int64[3] s = {1, 1, 4}> { e = Expand(c, s) y = Concat<axis=1>(e, x) }"
    ),
    "a tiled token": "<float[1,1,4] c = {1,2,3,4}, int64[3] s = {1, 2, 1}> { e = Tile(c, s) y = Concat<axis=1>(x, e) }",
    "a slice to the old end": "<int64[2] s = {0, 1}, int64[2] e = {1, 3}> { y = Slice(x, s, e) }",
    "a mask over merged windows": """<int64[2] rows = {5, 4}, float[5,1] mask = {1,2,3,4,5},
        int64[3] back = {1, 5, 4}> {
        r = Reshape(x, rows) m = Mul(r, mask) y = Reshape(m, back) }""",
    "a Transpose that an optimiser turned into a Reshape": """<int64[3] s = {5, 1, 4}> {
        r = Reshape(x, s) m = Softmax<axis=0>(r) y = Transpose<perm=[1,0,2]>(m) }""",
    "an initial state": """<float[1,1,1] h = {0.5}, float[1,1,4] w = {1,2,3,4}, float[1,1,1] r = {1}> {
        t = Transpose<perm=[1,0,2]>(x) all, last = RNN<hidden_size=1>(t, w, r, , , h)
            y = Transpose<perm=[1,0,2]>(last) }""",
}


@pytest.mark.parametrize("batch", [3, "N"])
@pytest.mark.parametrize("case", BAKED)
def test_repairs_for_a_new_batch(case, batch):
    model = graph(f"g (float[1,5,4] x) => (float[1,A,B] y) {BAKED[case]}")
    result = result_of(f"- shapes: {{batch: {batch}}}", model)
    assert result.steps[0].notes[0].startswith("repaired")
    assert_batches(model, result.model)


def test_a_batch_that_was_not_1():
    model = graph("""g (float[2,3,4] x) => (float[6,5] y) <int64[2] s = {6, 5}, int64[3] z = {2, 3, 1}> {
        pad = ConstantOfShape(z) c = Concat<axis=2>(x, pad) y = Reshape(c, s) }""")
    result = result_of("- shapes: {batch: 5}", model, verify="rules")
    assert (dims(result.model.graph.output[0]), result.checks[0].verified) == ([15, 5], True)


def test_height_and_width_become_dynamic():
    text = """g (float[1,2,8,8] x) => (float[1,2,8,8] y) <int64[3] flat = {1, 2, 16},
        int64[4] back = {1, 2, 4, 4}, int64[4] up = {1, 2, 8, 8}> {
        p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x) f = Reshape(p, flat) b = Reshape(f, back)
        u = Resize(b, , , up) y = Add(u, x) }"""
    result = apply("- shapes: {input: [N, 2, H, W]}", graph(text), verify="rules")
    assert run(result, feed(result, H=7, W=12))[0].shape == (2, 2, 7, 12)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("<int64[5] s = {1, 1, 4, 2, 8}> { [culprit] r = Reshape(x, s) y = Flatten(r) }", "give the target a -1"),
        ("<int64[4] s = {-1, 4, 2, 8}> { [culprit] r = Reshape(x, s) y = Flatten(r) }", "give the target a -1"),
        (
            "<int64[1] s = {7}, int64[1] e = {8}, int64[1] a = {2}> { [culprit] r = Slice(x, s, e, a) y = Flatten(r) }",
            "either end",
        ),
        ("<int64 i = {7}> { [culprit] r = Gather<axis=2>(x, i) y = Flatten(r) }", "the index -1"),
        ("<int64[4] s = {1, 1, 12, 12}> { [culprit] r = Resize(x, , , s) y = Flatten(r) }", "under `leave`"),
        (
            "<int64[2] s = {64, 2}> { f = Flatten(x) w = ConstantOfShape(s) [culprit] y = MatMul(f, w) }",
            "Choose another size",
        ),
    ],
)
def test_an_ambiguous_or_impossible_repair_is_refused(text, advice):
    message = refusal("- shapes: {input: [1, 1, 16, 16]}", graph(f"g (float[1,1,8,8] x) => (float[1,A] y) {text}"))
    assert all(part in message for part in ("node culprit", "it had [1, ", "would get [1, ", advice))


def test_a_resize_by_sizes_follows_a_dynamic_size():
    model = graph("g (float[1,1,4,4] x) => (float[1,1,8,8] y) <int64[4] s = {1, 1, 8, 8}> { y = Resize(x, , , s) }")
    result = apply("- shapes: {input: [N, 1, H, W]}", model, accept_doubts=True)
    assert run(result, feed(result, H=3, W=5))[0].shape == (2, 1, 6, 10)


def test_a_pool_over_the_whole_old_input_stays_global():
    text = (
        "g (float[1,2,7,7] x) => (float[1,2] y) { p = AveragePool<kernel_shape=[7,7], "
        "strides=[7,7]>(x) y = Flatten(p) }"
    )
    result = apply("- shapes: {input: [1, 2, 10, W]}", graph(text))
    x = feed(result, W=9)["x"]
    assert_close(run(result, {"x": x}), [x.mean((2, 3))])


def test_a_sequence_of_1_does_not_become_the_batch():
    model = graph("""g (float[1,1,8] x) => (float[1,1,8] y) <int64[2] rows = {1, 8}, int64[3] back = {1, 1, 8}> {
        r = Reshape(x, rows) s = Softmax(r) y = Reshape(s, back) }""")
    assert dims(apply("- shapes: {input: [1, 5, 8]}", model).graph.output[0]) == [1, 5, 8]


def test_a_table_is_not_hidden_by_broadcasting():
    model = graph("g (float[1,4] x, float[4] table) => (float[1,4] y) { y = Add(x, table) }", weights="table")
    assert "would be broadcast" in refusal("- shapes: {input: [1, 1]}", model)


def test_samples_that_mix_are_refused_unless_that_is_meant():
    model = graph("g (float[1,4] x) => (float[1,4] y) { [mixer] m = Softmax<axis=0>(x) y = Add(m, x) }")
    message = refusal("- shapes: {batch: 3}", model, verify="rules")
    assert "not what the samples give one by one" in message
    assert "mixer" in message
    assert result_of("- shapes: {batch: 3, changes_results: true}", model, verify="rules").changed


def test_unknown_names_are_refused():
    model = graph("g (float[batch,4] x) => (float[batch,4] y) { y = Relu(x) }")
    assert 'Did you mean "batch"' in refusal("- shapes: {dims: {bacth: 1}}", model)
    assert "the new shape has 3 dims" in refusal("- shapes: {input: [1, 2, 3]}", model)


@needs_shared
def test_pinning_and_folding_leaves_no_shape_node():
    result = bundled("static_shapes", real("ppocr_cls"), shape=[2, 3, 48, 192]).model
    assert "Shape" not in ops(result)
    assert_close(run(result, feed(result)), run(real("ppocr_cls"), feed(result)))


@needs_shared
def test_a_branch_that_cannot_run_at_the_pinned_size_is_not_folded():
    original = real("silero_vad_v5_nested_if")
    result = bundled("static_shapes", original, inputs={"input": [1, 576], "state": [2, 1, 128]}).model
    inputs = feed(result) | {"sr": np.array(16000)}
    assert_close(run(result, inputs), run(original, inputs))


def test_a_dim_that_is_called_like_the_batch_but_counts_picked_rows_is_not_pinned():
    model = graph("""g (float[batch,8] x) => (float[batch,8] rows, float[batch] best) <float one = {1}> {
        best = ReduceMax <axes = [1], keepdims = 0> (x)  kept = Greater (best, one)
        picked = Compress <axis = 0> (x, kept)  rows = Relu (picked) }""")
    result = apply("- shapes: {dims: {batch: 6}}", model, verify="rules")
    assert [dims(each) for each in result.graph.output] == [[None, 8], [6]]
