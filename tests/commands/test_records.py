"""What a model says of the recipes that made it."""

import json

import numpy as np
import pytest
from support import DETECTOR, graph, result_of, save, saved_recipe

MODEL = graph("g (float[2] x) => (float[2] y) { y = Relu(x) }")


@pytest.mark.parametrize("is_absolute", [True, False])
def test_a_path_among_the_parameters_becomes_a_name(cli, tmp_path, is_absolute):
    (tmp_path / "customer").mkdir()
    np.save("customer/bias.npy", np.ones(2, np.float32))
    path = f"{tmp_path}/customer/bias.npy" if is_absolute else "customer/bias.npy"
    recipe = saved_recipe("- append: {nodes: 'y = Add(x, load(bias))'}", "params: {bias: {}, more: {type: list}}")
    arguments = "apply", recipe, "--set", f"bias={path}", "--set", f"more=/head/Conv,{tmp_path}/customer"
    cli(*arguments, save("m.onnx", MODEL), "-o", "out.onnx")
    assert b"customer" not in (tmp_path / "out.onnx").read_bytes()
    [record] = json.loads(result_of("- fold: {}", tmp_path / "out.onnx").model.metadata_props[0].value)[:1]
    assert record["params"] == {"bias": "bias.npy", "more": ["/head/Conv", "a folder"]}
    assert "already applied" in cli(*arguments, "out.onnx", "--dry-run").out


def test_a_recipe_can_remove_the_record(cli, tmp_path):
    cli("apply", "simplify", DETECTOR, "-o", "first.onnx")
    recipe = saved_recipe("- metadata: {props: {onnxrecipe.applied: null}}\n- use: focus_to_conv")
    for _ in range(2):
        assert cli("apply", recipe, "first.onnx", "-o", "out.onnx").status == 0
    assert b"onnxrecipe.applied" not in (tmp_path / "out.onnx").read_bytes()


@pytest.mark.parametrize("report", ["r.md", "r.html"])
def test_a_report_for_people_holds_no_path_either(cli, tmp_path, report):
    (tmp_path / "labels.txt").write_text("cat")
    recipe = saved_recipe("- metadata: {doc_string: hello}", "params: {file: {type: str}}")
    done = cli("apply", recipe, DETECTOR, "-o", "o.onnx", "--set", f"file={tmp_path}/labels.txt", "--report", report)
    text = (tmp_path / report).read_text(encoding="utf-8")
    assert (done.status, "labels.txt" in text, tmp_path.name[-8:] in text) == (0, True, False)
