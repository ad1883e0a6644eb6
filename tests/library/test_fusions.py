"""fuse_rmsnorm, fuse_rotary and fuse_attention on real exports."""

import numpy as np
import onnx
import pytest
from support import SHARED, assert_close, bundled, feed, graph, needs_shared, op_counts, run

FUSED = {"fuse_rmsnorm": "RMSNormalization", "fuse_rotary": "RotaryEmbedding", "fuse_attention": "Attention"}


def export(name):
    return onnx.load(SHARED / f"exports/{name}.onnx")


def padded_batch(model, tokens, past):
    """Three rows: padded at the left, padded at the right, and masked throughout."""
    random = np.random.default_rng(0)
    mask = np.ones([3, past + tokens], np.int64)
    mask[0, :-1] = mask[1, -1:] = mask[2] = 0
    cache = [each.name for each in model.graph.input if each.name.startswith("past")]
    return {
        "input_ids": random.integers(0, 30, [3, tokens]),
        "attention_mask": mask,
        "position_ids": np.tile(np.arange(past, past + tokens), [3, 1]),
    } | {name: random.standard_normal([3, 2, past, 16], np.float32) for name in cache}


@needs_shared
@pytest.mark.parametrize(
    ("name", "recipes"), [("llama_kv_legacy", [*FUSED]), ("llama_kv_dynamo", ["simplify", *reversed(FUSED)])]
)
def test_a_fused_llama_gives_the_same_for_padded_batches_and_an_empty_cache(name, recipes):
    original = model = export(name)
    for recipe in recipes:
        model = bundled(recipe, model, "off").model
    assert [op_counts(model)[op] for op in FUSED.values()] == [5, 4, 2]
    assert all(len(node.output) == 3 for node in model.graph.node if node.op_type == "Attention")
    for tokens, past in (5, 0), (1, 0), (1, 4), (3, 2):
        inputs = padded_batch(original, tokens, past)
        assert_close(run(model, inputs), run(original, inputs))
    assert not any(bundled(recipe, model, "off").changed for recipe in FUSED)


@needs_shared
@pytest.mark.parametrize(("name", "fused"), [("bert_len12_legacy", 2), ("gpt2_len12_dynamo", 2), ("vit_dynamo_qdq", 0)])
def test_sdpa_is_fused_unless_it_is_quantized(name, fused):
    assert op_counts(bundled("fuse_attention", export(name), "off").model)["Attention"] == fused


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_row_that_is_masked_with_the_lowest_float_keeps_its_result(kind, dtype):
    before = graph(f"""g ({kind}[1,1,2,2] x, {kind}[1,1,1,2] mask) => ({kind}[1,1,2,2] y) {{
        scores = MatMul(x, x) masked = Add(scores, mask) p = Softmax(masked) y = MatMul(p, x) }}""")
    after = bundled("fuse_attention", before, "off").model
    inputs = {"x": np.ones([1, 1, 2, 2], dtype), "mask": np.full([1, 1, 1, 2], np.finfo(dtype).min)}
    assert op_counts(after)["Attention"] == 1
    assert_close(run(after, inputs), [inputs["x"]], 1e-2)


def test_a_row_that_sdpa_masks_throughout_gives_zeros():
    """Not among the recipe's own tests: onnxruntime 1.26 gives the mean there, and the fusion is rightly refused."""
    before = graph("""g (float[N,2,T,4] q, float[N,2,4,S] k, float[N,2,S,4] v, bool[N,1,1,S] keep) => (float[N,2,T,4] y)
        <float zero = {0}, float never = {-inf}> {
        scores = MatMul(q, k)  mask = Where(keep, zero, never)  masked = Add(scores, mask)  p = Softmax(masked)
        undefined = IsNaN(p)  shares = Where(undefined, zero, p)  y = MatMul(shares, v) }""")
    after = bundled("fuse_attention", before).model
    assert (op_counts(after)["Attention"], op_counts(after)["Where"]) == (1, 0)
    assert not run(after, feed(before) | {"keep": np.zeros([2, 1, 1, 2], bool)})[0].any()
