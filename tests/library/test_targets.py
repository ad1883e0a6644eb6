"""The `lowerings` library and the bundled targets: on seeded layers, on real models, and in the real OpenCV."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from layers import KINDS, layer
from onnx.reference import ReferenceEvaluator
from support import (
    DETECTOR,
    ROOT,
    SHARED,
    apply,
    assert_close,
    assert_same,
    bundled,
    feed,
    graph,
    needs_shared,
    ops,
    refusal,
    result_of,
    run,
)

import onnxrecipe
from onnxrecipe import bundle
from onnxrecipe.commands import testing

TARGETS = Path(__file__).with_name("targets")
OPENCV = os.environ.get("OPENCV_PYTHON")
needs_opencv = pytest.mark.skipif(not OPENCV, reason="OPENCV_PYTHON names no Python with OpenCV 4.6; see .ci/run")


@pytest.mark.parametrize("name", bundle.lowerings())
def test_each_rule_of_a_topic_has_a_test_that_passes(worker, name):
    cases = testing.cases(name)
    verdicts = [testing.run(case, worker) for case in cases]
    assert {each.name: each.failures + each.unchecked for each in verdicts if each.failures or each.unchecked} == {}
    rules = re.findall(r"- id: (\S+)", bundle.lowerings()[name].read_text(encoding="utf-8"))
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


@pytest.mark.parametrize(
    ("nodes", "table"),
    [
        ("y = ReduceMax<axes=[1, 2]>(k)", "GlobalMaxPool"),
        ("y = ReduceMean<axes=[1, 2]>(k)", "AveragePool"),
        ("t = Transpose<perm=[1,0,2]>(k) y = MatMul(t, w)", "Conv, Gemm, Slice, Concat"),
        ("t = Transpose<perm=[1,0,2]>(k) u = Unsqueeze(t, first) m = Mul(u, half) y = Squeeze(m, first)", "Conv"),
    ],
)
def test_a_selection_may_be_empty(nodes, table):
    model = graph(
        f"""g (float[4,2,3] x, bool[4] keep, float[2,3,3] w) => (float[?,?,?] y)
        <int64[1] first = {{0}}, float half = {{0.5}}> {{ k = Compress<axis=0>(x, keep) {nodes} }}""",
        weights="w",
    )
    result = fitted(model, f"{{ops: [Compress, Reshape, Transpose, Squeeze, Unsqueeze, {table}], otherwise: keep}}")
    assert ("Pool" in table) == any("Pool" in op for op in ops(result))
    inputs = feed(model) | {"keep": np.zeros(4, bool)}
    assert_close(run(result, inputs), run(model, inputs))


MASKED = """g (float[1,4,4,4] scores, float[1,4,4,4] mask, bool[4] c) => (float[?,?,?,?] y)
    <float fill = {-1e9}, bool[4] fixed = {1, 0, 0, 1}, int64[2] picks = {3, 0}, int64 last = {3},
     float[4] twice = {1, 1, 2, 2}, float[4,1,2,2] even = {1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1}, int64[2] size = {2, 2},
     int64[3] columns = {4, 16, 1}> { x = Add(scores, mask) NODES y = Softmax(z) }"""


@pytest.mark.parametrize(
    ("nodes", "table"),
    [
        ("z = Where(c, fill, x)", "Mul, Cast"),
        ("z = Where(fixed, fill, x)", "Mul"),
        ("z = Gather<axis=3>(x, picks)", "MatMul"),
        ("z = CumSum(x, last)", "MatMul"),
        ('z = Resize<mode="linear">(x, , twice)', "MatMul, Transpose"),
        ("z = DepthToSpace<blocksize=2>(x)", "ConvTranspose"),
        ("z = SpaceToDepth<blocksize=2>(x)", "Conv"),
        ("r = Reshape(x, columns) z = Col2Im(r, size, size)", "ConvTranspose"),
        ("z = ReduceMax(x)", "GlobalMaxPool, MaxPool"),
        ("z = Conv<group=4>(x, even)", "Conv: {where: 'attr.kernel_shape == [3, 3]'}"),
        ("z = Conv<group=4, dilations=[2,2]>(x, even)", "Conv: {where: 'attr.dilations == [1, 1]'}"),
    ],
)
def test_a_rule_that_needs_finite_values_takes_activations_and_leaves_masks(nodes, table):
    table = f"{{ops: {{Add, Softmax, Reshape, LayerNormalization, {table}}}}}"
    text = MASKED.replace("NODES", nodes)
    assert "cannot be made to fit" in refusal(f"- target: {table}", graph(text, 18))
    model = graph(text.replace("Add(scores, mask)", "LayerNormalization(scores, mask)"), 18)
    assert_same(model, fitted(model, table))


@pytest.mark.parametrize("condition", ["c", "fixed"])
def test_a_where_behind_an_infinite_mask_becomes_min_and_max(condition):
    model = graph(MASKED.replace("NODES", f"z = Where({condition}, fill, x)"))
    result = fitted(model, "{ops: [Add, Mul, Cast, Softmax, Min, Max]}")
    causal = np.triu(np.full([1, 4, 4, 4], -np.inf, np.float32), 1)
    inputs = feed(model) | {"mask": causal, "c": np.array([False, False, True, True])}
    assert_close(run(result, inputs), run(model, inputs))


@pytest.mark.parametrize(
    ("nodes", "is_finite"),
    [
        ("x = Relu(a)", True),
        ("x = Relu(a) p = Softmax(a)", False),
        ("x = Relu(a) m = MatMul(x, w) p = Softmax(m)", True),
        ("x = Relu(a) m = MatMul(a, w) p = Softmax(a)", True),
        ("x = Relu(a) m = Gemm(w, w, a) p = Softmax(m)", False),
        ("x = MatMul(a, w) n = IsNaN(x)", False),
        ("x = Add(a, never)", False),
        ("x = Gemm(a, w, never)", False),
        ("x = Pad(a, pads, never)", False),
        ("x = Max(a, lowest)", True),
        ("m = Min(a, lowest) x = Add(m, m)", False),
        ("m = Min(a, low) x = Cast<to=10>(m)", False),
        ("m = Add(a, never) x = Sigmoid(m)", True),
        ("m = Log(a) x = Sigmoid(m)", False),
        ("m = Log(a) x = MatMul(m, w)", True),
        ("m = Log(a) x = MatMul(m, column)", False),
        ("m = Add(a, never) p = Softmax(m) x = MatMul(p, w)", False),
        ("x = Exp(a)", False),
        ("x = Div(a, low)", True),
        ("x = Div(w, a)", False),
        ("s = Mul(a, a) m = ReduceMean(s) v = Add(m, eps) d = Sqrt(v) x = Div(a, d)", True),
        ("s = Mul(a, a) m = ReduceMean(s) d = Sqrt(m) x = Div(a, d)", False),
        ("t0 = Log(a) " + " ".join(f"t{i + 1} = Neg(t{i})" for i in range(300)) + " x = Neg(t300)", False),
    ],
    ids=lambda value: str(value)[:60],
)
def test_what_counts_as_finite(nodes, is_finite):
    text = f"""g (float[2,2] a, float[2,2] w, float[2,1] column) => (float[?,?] y) <float never = {{-inf}},
        float lowest = {{-3.4028234e38}}, float low = {{-1e9}}, float eps = {{1e-5}}, int64[4] pads = {{1, 1, 1, 1}}> {{
        {nodes} y = Cast<to=1>(x) }}"""
    step = f"""- require: {{where: 'is_finite(tensor("x")) == {is_finite}', message: it is judged otherwise}}"""
    assert not result_of(step, graph(text, weights="w column")).changed


@pytest.mark.parametrize(
    ("node", "table", "values"),
    [
        ("Mean(x, x)", "Add, Mul", [[4e4, 1]]),
        ("Gelu(x)", "Add, Mul, Div, Erf", [[4e4, 1]]),
        ("Gemm<alpha=0.125, transB=1>(x, x)", "MatMul, Mul, Transpose", [[300, 300]]),
        ("BatchNormalization(x, one, one, mean, small)", "Add, Mul", [[1000, 1001]]),
        ("LogSoftmax(x)", "ReduceMax, Sub, Exp, ReduceSum, Log, Cast", np.zeros([1, 70_000])),
    ],
)
def test_no_step_on_the_way_overflows_float16(node, table, values):
    """onnxruntime would hide it, since it computes such nodes in float32."""
    model = graph(f"g (float16[1,N] x) => (float16[1,?] y) {{ y = {node} }}", 20)
    for name, value in {"one": 1, "mean": 1000, "small": 1e-4}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full([2], value, np.float16), name))
    inputs = {"x": np.array(values, np.float16)}
    result = fitted(model, f"{{ops: [{table}]}}")
    assert_close(ReferenceEvaluator(result).run(None, inputs), run(model, inputs), 1e-2)


# The bundled script for each of some folders, without starting Python and OpenCV anew.
IN_TURN = """import runpy, sys
script, *folders = sys.argv[1:]
for folder in folders:
    sys.argv = [script, *(f"{folder}/{name}" for name in ("model.onnx", "inputs.npz", "outputs.npz"))]
    try:
        runpy.run_path(script)
    except SystemExit as failure:
        print(folder, failure)
"""


def wrong_in_opencv(folder, pairs, values=None):
    """For each changed model that is off from onnxruntime's results on its original: by which share of the largest."""
    folders = {name: Path(tempfile.mkdtemp(dir=folder)) for name in pairs}
    for name, (original, changed) in pairs.items():
        onnx.save(changed, folders[name] / "model.onnx")
        np.savez(folders[name] / "inputs.npz", **(values or feed(original)))
    subprocess.run([OPENCV, "-c", IN_TURN, ROOT / "runtimes/run_opencv.py", *folders.values()], check=True)

    def error(name, original):
        if not (folders[name] / "outputs.npz").exists():
            return np.inf
        given, wanted = np.load(folders[name] / "outputs.npz"), run(original, values or feed(original))
        pairs = zip((given[output.name] for output in original.graph.output), wanted, strict=True)
        return np.max([abs(got.ravel() - want.ravel()).max() / max(abs(want).max(), 1e-6) for got, want in pairs])

    errors = {name: error(name, original) for name, (original, _) in pairs.items()}
    return {name: each for name, each in errors.items() if not each <= 1e-3}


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
    assert wrong_in_opencv(tmp_path, lowered) == {}
    assert wrong_in_opencv(tmp_path, {name: (model, model) for name, model in models.items()}).keys() == models.keys()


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
    assert wrong_in_opencv(tmp_path, pairs) == {}


@needs_opencv
def test_opencv_is_right_for_large_values_and_keeps_its_mish(tmp_path):
    bodies = {
        "softplus": "y = Softplus(x)",
        "mish": "s = Softplus(x) t = Tanh(s) y = Mul(x, t)",
        "shared_softplus": "s = Softplus(x) t = Tanh(s) m = Mul(x, t) y = Add(m, s)",
        "logsoftmax": "y = LogSoftmax(x)",
        "log_of_zero": "r = Relu(x) l = Log(r) y = Relu(l)",
    }
    models = {name: graph(f"g (float[1,4] x) => (float[1,4] y) {{ {body} }}", 13) for name, body in bodies.items()}
    pairs = {name: (model, bundled("opencv4", model).model) for name, model in models.items()}
    assert wrong_in_opencv(tmp_path, pairs, {"x": np.array([[-200, 0, 1, 200]], np.float32)}) == {}
    assert ops(pairs["mish"][1]) == ["Softplus", "Tanh", "Mul"]


def test_opencv4_takes_no_maximum_of_what_may_be_all_infinite():
    model = graph("g (float[2,4] x) => (float[2,1] y) { logs = Log(x) y = ReduceMax<axes=[1]>(logs) }")
    with pytest.raises(onnxrecipe.FitError, match="ReduceMax, 1 node"):
        bundled("opencv4", model)


FUSED_WRONGLY = {
    "prelu": "g (float[1,4,8] x, float[4,1] w) => (float[1,4,8] y) { t = Tanh(x) m = Mul(x, t) y = PRelu(m, w) }",
    "prelu_of_rows": "g (float[2,4] x, float[4] w) => (float[2,4] y) { t = Tanh(x) m = Add(x, t) y = PRelu(m, w) }",
    "scores": """g (float[1,2,6,6] x, float[2,6,6] w) => (float[1,2,6,6] y) <float k = {0.5}> {
        t = Tanh(x) p = MatMul(x, t) s = Mul(p, k) y = Add(s, w) }""",
    "scale": """g (float[1,3,6,6] x, float[4,3,1,1] w, float[1,4,6,6] k) => (float[1,4,6,6] y) {
        c = Conv(x, w) y = Mul(c, k) }""",
}


@needs_opencv
def test_opencv4_keeps_apart_what_opencv_fuses_wrongly(tmp_path):
    models = {name: graph(text, weights="w k") for name, text in FUSED_WRONGLY.items()}
    assert (
        wrong_in_opencv(tmp_path, {name: (each, bundled("opencv4", each).model) for name, each in models.items()}) == {}
    )
