"""The functions of the package."""

import gc
import json
from dataclasses import asdict

import numpy as np
import pytest
import yaml
from support import DETECTOR, ROOT, graph, ops

import onnxrecipe

RELU, ABS = (graph(f"g (float[N,2] x) => (float[N,2] y) {{ a = {op}(x) y = Neg(a) }}") for op in ("Relu", "Abs"))


def mapping(**rule):
    return {"version": 1, "steps": [{"rewrite": {"match": "y = Relu(x)", "replace": "y = Max(x, 0)", **rule}}]}


def test_these_are_all_the_public_names():
    types = "Comparison Diff Error Examination FitError InputError Inspection Probe Result TestRun"
    assert onnxrecipe.__all__ == [*types.split(), "apply", "diff", "inspect", "probe", "test", "verify"]
    assert all(callable(getattr(onnxrecipe, name)) for name in onnxrecipe.__all__)


def test_a_recipe_as_a_map_gives_the_bytes_that_its_file_gives():
    path = ROOT / "recipes/fold_batchnorm.yaml"
    recipe = yaml.safe_load(path.read_bytes())
    models = [onnxrecipe.apply(each, DETECTOR, dry_run=True, verify="off").model for each in (path, recipe)]
    assert models[0].graph == models[1].graph
    assert ops(onnxrecipe.apply(mapping(expect=np.int64(1)), RELU).model) == ["Max", "Neg"]


def endless():
    recipe = mapping()
    recipe["steps"].append(recipe)
    return recipe


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (mapping(replace="y = Mx(x, 0)"), "recipe.steps[0].rewrite.replace:1:5: "),
        (mapping(wehre="true"), 'unknown key "wehre"'),
        (mapping(where=len), "no builtin_function_or_method"),
        ({"version": 1, "steps": ["simplify"]}, "`- use: simplify`"),
        ({"version": 1, "steps": [{"use": "set_batch", "with": {"batch": 2}}]}, "`- use: {recipe: NAME, with:"),
        ("nms", "Did you mean yolo_nms"),
        ({"steps": []}, 'needs the key "version"'),
        (endless(), "nested 40 deep"),
        ([], "a path, a bundled name or a map"),
    ],
)
def test_a_mistake_in_a_map_is_named(recipe, message):
    with pytest.raises(onnxrecipe.InputError) as caught:
        onnxrecipe.apply(recipe, RELU)
    assert message in str(caught.value)


def test_inspect_gives_what_the_command_prints(cli):
    printed = json.loads(cli("inspect", DETECTOR, "--json", "--shapes").out)
    assert {"version": 1, **asdict(onnxrecipe.inspect(DETECTOR, shapes=True))} == printed
    found = onnxrecipe.inspect(RELU)
    assert (found.outputs[0].shape, found.ops, found.nodes) == (["N", 2], {"Relu": 1, "Neg": 1}, None)


def test_diff_lists_the_differences():
    assert onnxrecipe.diff(RELU, RELU).same
    assert [(each.section, each.sign) for each in onnxrecipe.diff(RELU, ABS).differences] == [
        ("nodes", "-"),
        ("nodes", "+"),
    ]


def test_verify_compares_results_and_gives_plain_data():
    found = onnxrecipe.verify(RELU, ABS)
    assert (bool(found), found.outputs["y"].same, found.layers[0].name) == (False, False, "a")
    assert json.dumps(asdict(found))
    assert onnxrecipe.verify(RELU, ABS, inputs={"x": np.ones([1, 2], np.float32)})


def test_test_passes_only_with_tests_that_pass():
    model = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
    assert onnxrecipe.test(mapping() | {"tests": [{"model": model}]})
    assert not onnxrecipe.test(mapping())
    [verdict] = onnxrecipe.test(mapping(replace="y = Abs(x)") | {"tests": [{"model": model}]}).tests
    assert "changed the result" in verdict.failures[0]


def test_the_collector_is_left_alone(monkeypatch):
    for name in ("disable", "enable", "freeze", "set_threshold", "collect"):
        monkeypatch.delattr(gc, name)
    assert onnxrecipe.apply(mapping(), RELU).changed


def test_a_parameter_is_no_nan():
    with pytest.raises(onnxrecipe.InputError, match="no NaN"):
        onnxrecipe.apply("quantize_weights", RELU, params={"tolerance": float("nan")})
