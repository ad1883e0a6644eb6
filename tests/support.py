"""What the tests share: graphs from ONNX text, recipes from strings, and onnxruntime as the judge."""

import tempfile
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import HealthCheck, settings

import onnxrecipe

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
DETECTOR = ROOT / "models/detector.onnx"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real models in ../shared are absent")
REAL_MODELS = sorted(str(path.relative_to(SHARED / "models")) for path in SHARED.glob("models/**/*.onnx"))


def real(name):
    return SHARED / "models" / (name if name.endswith(".onnx") else f"{name}.onnx")


def graph(text, opset=17, weights="", ir=8):
    """A model from ONNX text. The inputs named in `weights` get seeded values; positive ones if called `var`."""
    header = "" if text.lstrip().startswith("<") else f'<ir_version: {ir}, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(header + text)
    for info in list(model.graph.input):
        if info.name in weights.split():
            values = random_like(info, seed=len(model.graph.initializer))
            values = abs(values) if info.name == "var" else values
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), info.name))
            if ir >= 4:
                model.graph.input.remove(info)
    return model


def random_like(info, seed=0, sizes=None):
    tensor = info.type.tensor_type
    shape = [dim.dim_value if dim.dim_value > 0 else (sizes or {}).get(dim.dim_param, 2) for dim in tensor.shape.dim]
    dtype, random = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), np.random.default_rng(seed)
    values = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 2, shape)
    return np.asarray(values.astype(str) if dtype.kind == "O" else values, dtype)


def feed(model, seed=0, **sizes):
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [info for info in model.graph.input if info.name not in weights]
    return {info.name: random_like(info, seed + index, sizes) for index, info in enumerate(inputs)}


def run(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def assert_close(actual, expected, tolerance=1e-4):
    assert len(actual) == len(expected)
    for new, old in zip(actual, expected, strict=True):
        assert np.shape(new) == np.shape(old)
        np.testing.assert_allclose(new, old, rtol=tolerance, atol=tolerance)


def assert_same(before, after, tolerance=1e-4, **sizes):
    """`after` is valid, and gives what `before` gives."""
    onnx.checker.check_model(after, full_check=True)
    inputs = feed(before, **sizes)
    assert_close(run(after, inputs), run(before, inputs), tolerance)


def recipe_text(steps, header=""):
    return f"version: 1\n{textwrap.dedent(header)}\nsteps:\n{textwrap.dedent(steps)}\n"


def result_of(steps, model, header="", verify="off", **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "r.yaml")
        path.write_text(recipe_text(steps, header), encoding="utf-8")
        return onnxrecipe.apply(path, model, verify=verify, dry_run="output" not in options, **options)


def apply(steps, model, **options):
    return result_of(steps, model, **options).model


def bundled(name, model, verify="rules", **params):
    return onnxrecipe.apply(name, model, params=params, verify=verify, dry_run=True)


def rule(match, replace, **keys):
    """A `rewrite` step. Lines of a block are joined by "; "."""
    blocks = {"match": match, "replace": replace} | {key: keys.pop(key) for key in ("where", "let") if key in keys}
    lines = [f"{key}: |\n" + textwrap.indent(code.replace("; ", "\n"), "  ") for key, code in blocks.items()]
    lines += [f"{key}: {value}" for key, value in keys.items()]
    return "- rewrite:\n" + textwrap.indent("\n".join(lines), "    ") + "\n"


def refusal(steps, model, kind=onnxrecipe.FitError, **options):
    with pytest.raises(kind) as caught:
        result_of(steps, model, **options)
    return str(caught.value)


def ops(model):
    return [node.op_type for node in model.graph.node]


def op_counts(model):
    return Counter(ops(model))


def dims(info):
    return [
        dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None)
        for dim in info.type.tensor_type.shape.dim
    ]


def names(items):
    return [item.name for item in items]


def save(name, model):
    onnx.save(model, name)
    return name


def renumbered(model):
    names = {name: f"n{index}" for index, node in enumerate(reversed(model.graph.node[:-1])) for name in node.output}
    for node in model.graph.node:
        node.name = ""
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    model.graph.node.insert(0, model.graph.node.pop(2))
    return model


def saved_recipe(steps, header=""):
    Path("r.yaml").write_text(recipe_text(steps, header), encoding="utf-8")
    return "r.yaml"


def examples(number):
    return settings(
        max_examples=number, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
