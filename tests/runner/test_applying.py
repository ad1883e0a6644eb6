"""`apply`, from Python."""

import json

import onnx
from support import graph, result_of, rule

import onnxrecipe

EDIT = rule("y = Relu(x)", "y = Max(x, 0)")

TEXT = """g (float[1,64] x, float[64,64] a, float[64,64] b) => (float[1,64] y) {
    m = MatMul(x, a) r = Relu(m) y = MatMul(r, b) }"""


def saved(path, external=False):
    path.parent.mkdir(exist_ok=True)
    onnx.save(graph(TEXT, weights="a b"), path, save_as_external_data=external, location="weights.bin")
    return path


def test_the_output_records_the_recipe_and_is_the_same_each_time(tmp_path):
    source, header = saved(tmp_path / "m.onnx"), "params: {n: {default: 3}}"
    for name in ("a.onnx", "b.onnx"):
        result_of(EDIT, source, header, output=tmp_path / name)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    [entry] = json.loads(onnx.load(tmp_path / "a.onnx").metadata_props[0].value)
    assert (entry["name"], len(entry["sha256"]), entry["params"]) == ("r", 64, {"n": 3})
    again = result_of(EDIT, tmp_path / "a.onnx", header, output=tmp_path / "c.onnx")
    assert again.warnings == ["the recipe changed nothing: it was already applied"]
    assert (tmp_path / "c.onnx").read_bytes() == (tmp_path / "a.onnx").read_bytes()


def test_the_python_api(tmp_path):
    assert onnxrecipe.__all__ == ["Error", "FitError", "InputError", "Result", "apply"]
    model = graph(TEXT, weights="a b")
    untouched = model.SerializeToString()
    result = onnxrecipe.apply("set_batch", model, params={"batch": 2})
    assert isinstance(result, onnxrecipe.Result)
    assert (result.output, result.changed, model.SerializeToString()) == (None, True, untouched)
    assert (
        onnxrecipe.apply("set_batch", saved(tmp_path / "m.onnx"), params={"batch": 2}).output
        == tmp_path / "m.set_batch.onnx"
    )
    assert onnx.load(tmp_path / "m.set_batch.onnx") == result.model
