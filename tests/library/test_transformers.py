"""The recipes for transformers, on real exports."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from safetensors.numpy import save_file
from support import SHARED, apply, assert_close, bundled, feed, graph, needs_shared, real, run

import onnxrecipe


def tokens(model, new, cached):
    """Two rows, of which the second is padded on the left."""
    mask = np.ones([2, cached + new])
    mask[1, 0] = 0
    given = {"input_ids": np.arange(2 * new).reshape(2, new), "attention_mask": mask}
    given["position_ids"] = np.tile(np.arange(cached, cached + new), [2, 1])
    caches = [info.type.tensor_type.shape.dim[-2].dim_param for info in model.graph.input if "past" in info.name]
    inputs = feed(model, **dict.fromkeys(caches, cached))
    return {name: given.get(name, array).astype(array.dtype) for name, array in inputs.items()}


@needs_shared
def test_an_optimized_gpt2_runs_without_onnxruntime():
    original = onnx.load(real("tiny_gpt2_fp32_past"))
    result = bundled("expand_microsoft_ops", original, "off").model
    assert [(each.domain, each.version) for each in result.opset_import] == [("", 11)]
    for inputs in (tokens(original, 4, 0), tokens(original, 2, 3)):
        assert_close(ReferenceEvaluator(result).run(None, inputs), run(original, inputs))


MIXED = """<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
    g (float[4,4] x) => (float[4,4] y) { a = com.microsoft.QuickGelu (x) y = com.microsoft.Inverse (a) }"""


def test_the_ops_that_are_left_are_named():
    [warning] = bundled("expand_microsoft_ops", graph(MIXED), "off").warnings
    assert warning.endswith("left: Inverse")


def test_a_target_expands_what_it_lacks():
    model = apply("- target: {ops: [Mul, Sigmoid, com.microsoft.Inverse]}", graph(MIXED))
    assert [node.op_type for node in model.graph.node] == ["Mul", "Sigmoid", "Mul", "Inverse"]


@needs_shared
@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
def test_the_head_of_a_llama_sees_the_last_token_only(exporter):
    original = onnx.load(SHARED / f"exports/llama_kv_{exporter}.onnx")
    result, inputs = bundled("last_token_logits", original, "off").model, tokens(original, 4, 3)
    logits, *caches = run(original, inputs)
    assert_close(run(result, inputs), [logits[:, -1:], *caches])
    assert next(node.op_type for node in result.graph.node if "logits" in node.output) == "MatMul"
    assert not bundled("last_token_logits", result, "off").changed


@needs_shared
@pytest.mark.parametrize("exporter", ["legacy", "dynamo", "opset23"])
def test_a_row_that_is_padded_on_the_right_gets_its_last_real_token(exporter):
    original = onnx.load(SHARED / f"exports/llama_kv_{exporter}.onnx")
    result, inputs = bundled("last_token_logits", original, "off").model, tokens(original, 4, 3)
    inputs["attention_mask"][0, -2:] = 0
    logits, *caches = run(original, inputs)
    assert_close(run(result, inputs), [logits[[0, 1], [1, 3], None], *caches])


FUSED = """<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
    g (float[N,T,4] x, int32[N,T] mask) => (float[N,T,4] y) <int32 one = {1}> {
      keep = %s  y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x, , keep) }"""


@pytest.mark.parametrize(("keep", "mask"), [("Identity (mask)", [1, 1, 0]), ("Sub (one, mask)", [0, 0, 1])])
def test_a_fused_attention_shows_which_tokens_are_padding(keep, mask):
    encoder = graph(FUSED % keep)
    inputs = feed(encoder, N=1, T=3) | {"mask": np.array([mask], np.int32)}
    result = bundled("mean_pooling", encoder, "off", normalize=False).model
    assert_close(run(result, inputs), [run(encoder, inputs)[0][:, :2].mean(1)])


@needs_shared
@pytest.mark.parametrize(("exporter", "weight"), [("legacy", "onnx::MatMul_662"), ("dynamo", "val_87")])
def test_an_adapter_reaches_its_layer_once(tmp_path, exporter, weight):
    original, expected = (onnx.load(SHARED / f"exports/llama_kv_{exporter}.onnx") for _ in range(2))
    tensor = next(each for each in expected.graph.initializer if each.name == weight)
    random, layer = np.random.default_rng(0), "base_model.model.model.layers.0.self_attn.q_proj"
    a, b = (random.standard_normal(shape, np.float32) / 8 for shape in ([2, tensor.dims[0]], [tensor.dims[1], 2]))
    tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) + 3 * (b @ a).T, weight))
    save_file({f"{layer}.lora_A.weight": a, f"{layer}.lora_B.weight": b}, tmp_path / "adapter.safetensors")

    params = {"adapter": str(tmp_path / "adapter.safetensors"), "alpha": 6}
    result, inputs = bundled("merge_lora", original, "off", **params).model, tokens(original, 4, 3)
    assert_close(run(result, inputs), run(expected, inputs))
    with pytest.raises(onnxrecipe.FitError, match="already applied"):
        bundled("merge_lora", result, "off", **params)
