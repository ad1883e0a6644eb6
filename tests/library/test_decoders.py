"""Decoders with a fixed cache, and two under an If. The judge is the original, fed its own caches."""

import numpy as np
import onnx
import pytest
import yaml
from support import ROOT, SHARED, apply, assert_close, bundled, dims, graph, names, needs_shared, ops, refusal, run

import onnxrecipe

[FIRST, *_] = yaml.safe_load((ROOT / "recipes/fixed_cache.yaml").read_text())["tests"]
PLAIN = graph(FIRST["model"], weights="words places")  # has no mask, and counts positions from its cache


def generate(model, chunks, length=None):
    """The first output for each chunk of tokens. With a `length`, chunks are padded in front to the model's size."""
    [ids, *others] = model.graph.input
    pasts = [each for each in others if len(dims(each)) == 4]
    caches = {each.name: np.full([1, dims(each)[1], length or 0, dims(each)[3]], 7, np.float32) for each in pasts}
    mask, done = [0] * (length or 0), 0
    for chunk in chunks:
        padding = [0] * (dims(ids)[1] - len(chunk) if length else 0)
        mask = mask[-length if length else 0 :] + padding + [1] * len(chunk)
        rows = {ids.name: padding + chunk, "attention_mask": mask}
        rows["position_ids"] = padding + list(range(done, done + len(chunk)))
        inputs = {name: np.array([row]) for name, row in rows.items() if name in names(model.graph.input)}
        first, *presents = run(model, inputs | caches)
        caches, done = dict(zip(caches, presents, strict=True)), done + len(chunk)
        yield first[..., len(padding) :, :]


@pytest.mark.parametrize("chunks", [[[3], [1], [4], [1], [5]], [[3, 1], [4, 1, 5, 9], [2], [6, 5, 3]]])
def test_a_decoder_without_a_mask_generates_the_same(chunks):
    result = bundled("fixed_cache", PLAIN, length=16, tokens=max(map(len, chunks)))
    assert_close(list(generate(result.model, chunks, 16)), list(generate(PLAIN, chunks)))
    assert any(check.verified and "3 steps" in check.text for check in result.checks)


@needs_shared
@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
def test_a_llama_generates_the_same(exporter):
    model, chunks = onnx.load(SHARED / f"exports/llama_kv_{exporter}.onnx"), [[3, 1], [4, 1, 5, 9], [2]]
    fixed = bundled("fixed_cache", model, length=16, tokens=4).model
    assert all(isinstance(dim, int) for each in (*fixed.graph.input, *fixed.graph.output) for dim in dims(each))
    assert_close(list(generate(fixed, chunks, 16)), list(generate(model, chunks)))


def test_a_decoder_that_uses_its_length_in_another_way_is_refused():
    """A mean over the cache takes in the places that are not filled."""
    end = "z = MatMul (shares, values)  mean = ReduceMean <axes = [2]> (values)  y = Add (z, mean)"
    model = graph(FIRST["model"].replace("y = MatMul (shares, values)", end), weights="words places")
    with pytest.raises(onnxrecipe.FitError, match="at step 1"):
        bundled("fixed_cache", model, length=16)


def test_two_models_go_under_an_if_with_their_weights_once(tmp_path):
    first = graph(
        "g (float[T,32] x, float[32,32] w) => (float[T,32] y, float[T,32] kept) { y = MatMul (x, w)  kept = Neg (y) }",
        weights="w",
    )
    later = graph(
        """g (float[T,32] x, float[P,32] past, float[32,32] v) => (float[?,32] y) {
        a = MatMul (x, v)  y = Concat <axis = 0> (past, a) }""",
        weights="v",
    )
    onnx.save(later, tmp_path / "later.onnx")
    merged = apply(f"- merge: {{model: {tmp_path / 'later.onnx'}, if: use_cache}}", first, verify="rules")
    onnx.checker.check_model(merged, full_check=True)
    assert (ops(merged), len(merged.SerializeToString()) < 2 * 32 * 32 * 4) == (["If"], True)
    assert dims(merged.graph.output[0])[0] != "T"
    inputs = {"x": np.ones((2, 32), np.float32), "past": np.ones((3, 32), np.float32)}
    assert_close(run(merged, inputs | {"use_cache": np.array([False])}), run(first, {"x": inputs["x"]}))
    assert_close(run(merged, inputs | {"use_cache": np.array([True])})[:1], run(later, inputs))


def test_two_models_that_disagree_on_a_tensor_are_not_merged(tmp_path):
    onnx.save(graph("g (int64[4] x) => (int64[4] y) { y = Neg (x) }"), tmp_path / "other.onnx")
    model = graph("g (float[4] x) => (float[4] y) { y = Neg (x) }")
    assert "in one model and" in refusal(f"- merge: {{model: {tmp_path / 'other.onnx'}, if: c}}", model)
