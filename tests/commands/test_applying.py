"""`apply`, from Python."""

import json

import onnx
from support import apply, bundled, graph, result_of, rule, save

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


def history(model):
    return json.loads({entry.key: entry.value for entry in model.metadata_props}["onnxrecipe.applied"])


def test_a_use_that_was_skipped_is_not_recorded():
    steps = "- {use: float16, when: opset() < 5}\n- use: remove_noops\n" + EDIT
    assert history(apply(steps, graph(TEXT)))[0]["uses"] == ["remove_noops"]


def test_a_recipe_may_be_applied_to_each_input():
    model = graph("g (float[1,3,2,2] left, float[1,3,2,2] right) => (float[1,3,2,2] y) { y = Add(left, right) }")
    second = bundled("image_input", bundled("image_input", model, input="left").model, input="right")
    assert (second.warnings, [each["params"]["input"] for each in history(second.model)]) == ([], ["left", "right"])


def test_the_hash_covers_a_merged_model(tmp_path):
    hashes = set()
    for op in ("Abs", "Neg"):
        other = save(tmp_path / "other.onnx", graph(f"g (float[1,64] a) => (float[1,64] b) {{ b = {op}(a) }}"))
        hashes.add(history(apply(f"- merge: {{model: {other}}}", graph(TEXT)))[0]["sha256"])
    assert len(hashes) == 2
