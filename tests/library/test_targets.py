"""The `lowerings` library and the bundled targets: on seeded layers, on real models, and in the real OpenCV."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from layers import KINDS, layer
from support import DETECTOR, ROOT, SHARED, apply, assert_close, assert_same, bundled, feed, graph, needs_shared, run

import onnxrecipe
from onnxrecipe import bundle
from onnxrecipe.runner import testing

TARGETS = Path(__file__).with_name("targets")
OPENCV = os.environ.get("OPENCV_PYTHON")
needs_opencv = pytest.mark.skipif(not OPENCV, reason="OPENCV_PYTHON names no Python with OpenCV 4.6; see .ci/run")


@pytest.mark.parametrize("name", bundle.lowerings())
def test_each_rule_of_a_topic_has_a_test_that_passes(runtime, name):
    cases = testing.cases(name)
    verdicts = [testing.run(case, runtime) for case in cases]
    assert {each.name: each.failures + each.unchecked for each in verdicts if each.failures or each.unchecked} == {}
    rules = re.findall(r"- id: (.*)", bundle.lowerings()[name].read_text(encoding="utf-8"))
    assert {case.item.name("rule") for case in cases} == set(rules)


def test_the_library_has_every_topic():
    assert set(re.findall(r"lowerings/\w+", bundle.recipes()["lowerings"].read_text("utf-8"))) == set(
        bundle.lowerings()
    )


def assert_lowered(target, model):
    """The result gives what the original gives, and fits."""
    result = bundled(target, model, "off").model
    inputs = feed(model)
    assert_close(run(result, inputs), run(model, inputs), 1e-3)
    assert not bundled(target, result, "off").changed
    return result


# What these chips cannot be expected to do: two lack all that a product or a window could be made of.
BEYOND = {
    "convolutions": "gemm matmul einsum",
    "matrices": "conv patches convtranspose pool",
    "picky": "conv matmul pool",
}


@pytest.mark.parametrize(
    ("target", "kind"),
    [
        (target, kind)
        for target in ("small_npu", *BEYOND)
        for kind in KINDS
        if kind not in BEYOND.get(target, "").split()
    ],
)
def test_a_layer_in_any_form_is_lowered(target, kind):
    for seed in range(4 if target == "small_npu" else 2):
        assert_lowered(target if target == "small_npu" else TARGETS / f"{target}.yaml", layer(kind, seed))


@needs_shared
@pytest.mark.parametrize("name", ["vit_dynamo", "shufflenet_dynamo", "swin_legacy"])
def test_a_real_model_fits_small_npu(name):
    result = onnx.shape_inference.infer_shapes(assert_lowered("small_npu", onnx.load(SHARED / f"exports/{name}.onnx")))
    assert max(len(info.type.tensor_type.shape.dim) for info in result.graph.value_info) == 4
    assert {"Split", "Gather", "Gemm", "LayerNormalization"}.isdisjoint(node.op_type for node in result.graph.node)


def fitted(model, table):
    return apply(f"- target: {table}", model)


@pytest.mark.parametrize(
    ("operands", "node"),
    [
        ("float[N,3,2,2,2] a, float[4,3,2,2,2] b", "Add(a, b)"),
        ("float[N,3,2,2,2] a, float[4,3,2,2,2] b", "MatMul(a, b)"),
        ("float[N,3,2,2,2] a", "Expand(a, dims)"),
    ],
)
def test_a_dynamic_dim_of_high_rank_may_broadcast_or_not(operands, node):
    model = graph(f"""g ({operands}) => (float[4,24] y) <int64[5] dims = {{4, 3, 2, 2, 2}}> {{
        p = {node} y = Flatten(p) }}""")
    result = fitted(model, "{tensors: rank(x) <= 4 or not producer(x), ops: [Add, MatMul, Expand, Reshape]}")
    for size in 1, 4:
        assert_same(model, result, N=size)


def in_opencv(folder, pairs):
    """OpenCV's verdict on each changed model, against onnxruntime's results on its original."""
    for name, (original, changed) in pairs.items():
        inputs = feed(original)
        outputs = zip(original.graph.output, run(original, inputs), strict=True)
        arrays = {f"in/{key}": each for key, each in inputs.items()} | {f"out/{o.name}": each for o, each in outputs}
        onnx.save(changed, folder / f"{name}.onnx")
        np.savez(folder / f"{name}.npz", **arrays)
    models = [folder / f"{name}.onnx" for name in pairs]
    subprocess.run([OPENCV, ROOT / "benchmarks/runtimes.py", "opencv4", *models], capture_output=True, check=True)
    return {name: json.loads((folder / f"{name}.json").read_text()) for name in pairs}


def wrong(verdicts):
    return {name: verdict for name, verdict in verdicts.items() if verdict.get("error", 1) > 1e-3}


ATTENTION = """g (float[2,5,8] x, float[8] k, float[8,24] w) => (float[2,2,5,4] y)
    <int64[5] heads = {2, 5, 3, 2, 4}, int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}, float half = {0.5}> {
      n = LayerNormalization(x, k, k) p = MatMul(n, w) r = Reshape(p, heads) qkv = Transpose<perm=[2,0,3,1,4]>(r)
      q = Gather(qkv, i0) keys = Gather(qkv, i1) v = Gather(qkv, i2) t = Transpose<perm=[0,1,3,2]>(keys)
      s = MatMul(q, t) scaled = Mul(s, half) a = Softmax(scaled) mixed = MatMul(a, v) y = Gelu(mixed) }"""


@needs_opencv
def test_opencv_runs_small_models_that_it_cannot_run_as_they_are(tmp_path):
    classifier = bundled("static_shapes", ROOT / "models/mobilenetv2_tiny.onnx", batch=1).model
    models = {"detector": onnx.load(DETECTOR), "classifier": classifier, "attention": graph(ATTENTION, 20, "k w")}
    lowered = {name: (model, bundled("opencv4", model).model) for name, model in models.items()}
    assert wrong(in_opencv(tmp_path, lowered)) == {}
    assert wrong(in_opencv(tmp_path, {name: (model, model) for name, model in models.items()})).keys() == models.keys()


@needs_opencv
@pytest.mark.parametrize("kind", KINDS)
def test_what_opencv4_lets_through_is_right_in_opencv(tmp_path, kind):
    pairs = {}
    for seed in range(5):
        model = layer(kind, seed)
        try:
            pairs[f"{kind}{seed}"] = model, bundled("opencv4", model, "off").model
        except onnxrecipe.FitError as error:
            assert "rank(x) is 1" in str(error)
    assert len(pairs) >= 3
    assert wrong(in_opencv(tmp_path, pairs)) == {}
