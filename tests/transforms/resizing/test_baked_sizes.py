"""Sizes that an exporter baked in."""

import numpy as np
import pytest
from support import apply, assert_close, dims, feed, graph, refusal, run


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,32] y) <int64[2] s = {1, 32}> { r = Relu(x) y = Reshape(r, s) }",
        "(float[1,8,4] y) <int64[3] s = {1, -1, 4}> { y = Reshape(x, s) }",
        "(float[1,32] y) <int64[2] s = {1, 32}> { r = Relu(x) a = Reshape(r, s) b = Reshape(x, s) y = Add(a, b) }",
        """(float[1,2,16] y) <int64[3] s = {2, 1, 16}> {
            t = Transpose<perm=[1,0,2,3]>(x) r = Reshape(t, s) y = Transpose<perm=[1,0,2]>(r) }""",
    ],
)
def test_batch_baked_into_a_reshape(text):
    model = graph(f"g (float[1,2,4,4] x) => {text}")
    result = apply("- shapes: {batch: 4}", model)
    x = feed(result)["x"]
    assert_close(run(result, {"x": x}), [np.concatenate([run(model, {"x": sample[None]})[0] for sample in x])])


def test_resolution_baked_into_constants():
    head = "g (float[1,2,4,4] x, float[16] grid) => (float[1,2,16] y) <int64[3] s = {1, 2, 16}>"
    step = "- shapes: {input: [1, 2, 6, 6]}"
    assert dims(apply(step, graph(head + "{ y = Reshape(x, s) }", weights="grid")).graph.output[0]) == [1, 2, 36]
    message = refusal(step, graph(head + "{ r = Reshape(x, s) [anchors] y = Add(r, grid) }", weights="grid"))
    assert "node anchors" in message
    assert "had [1, 2, 16] and [16], and would get [1, 2, 36] and [16]" in message
    resize = graph("g (float[1,2,4,4] x) => (float[1,2,8,8] y) <int64[4] s = {1, 2, 8, 8}> { y = Resize(x, , , s) }")
    result = apply(step, resize, accept_doubts=True)
    assert run(result, feed(result))[0].shape == (1, 2, 12, 12)


def test_an_unknown_dim_is_never_0():
    text = """g (float[N,T,80] x, float[8,1,3,3] w) => (float[N,8,?,80] y) <int64[1] a = {1}> {
        u = Unsqueeze(x, a) c = Conv<pads=[0,1,0,1]>(u, w) y = Relu(c) }"""
    model = graph(text, weights="w")
    assert dims(apply("- expose: [c]", model).graph.output[1]) == ["N", 8, "T - 2", 80]
    assert dims(apply("- shapes: {input: [1, 8, 80]}", model).graph.output[0]) == [1, 8, 6, 80]


@pytest.mark.parametrize("batch", [3, "N"])
@pytest.mark.parametrize(
    "lookup",
    [
        "<int64[1,1,3,2] pairs = {0,0, 0,1, 0,2}> { y = GatherND(mask, pairs) }",
        "<int64[1,1,3] at = {0, 1, 2}, int64[1] flat = {-1}> { list = Reshape(mask, flat) y = Gather(list, at) }",
    ],
)
def test_a_mask_that_is_indexed_by_sample(lookup, batch):
    result = apply(f"- shapes: {{batch: {batch}}}", graph(f"g (int64[1,3] mask) => (int64[1,1,3] y) {lookup}"))
    mask = np.tri(3, dtype=np.int64)
    assert_close(run(result, {"mask": mask}), [mask[:, None]])


@pytest.mark.parametrize(
    "lookup",
    [
        "<int64[1,1,3,2] pairs = {0,0, 0,1, 0,2}> { m = GatherND(mask, pairs)",
        "<int64[1,1,3] at = {0, 1, 2}, int64[1] flat = {-1}> { list = Reshape(mask, flat) m = Gather(list, at)",
    ],
)
def test_such_a_mask_takes_a_new_batch_and_a_new_length_at_once(lookup):
    model = graph(f"g (float[1,3] mask, float[1,2,3] x) => (float[1,2,3] y) {lookup} y = Mul(x, m) }}")
    result = apply("- shapes: {inputs: {mask: [4, 5], x: [4, 2, 5]}}", model)
    inputs = feed(result)
    assert_close(run(result, inputs), [inputs["x"] * inputs["mask"][:, None]])
