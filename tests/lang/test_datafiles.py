"""`load`."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from support import graph, recipe_text, rule, run, saved_recipe

import onnxrecipe

MODEL = graph("g (float[N,4] x) => (float[N,4] y) <float[2] w = {1, 4}> { r = Relu(x) y = Neg(r) u = Abs(w) }")


@pytest.mark.parametrize(
    ("array", "extra"),
    [
        (np.array([1, 2], np.uint16), ""),
        (np.array(2.5), ""),
        (np.array([True]), ""),
        (np.array(["é"]), ""),
        (np.array([1.5], ml_dtypes.bfloat16), ', dtype="bfloat16"'),
    ],
)
def test_an_array_from_a_file(tmp_path, array, extra):
    np.save(tmp_path / "table.npy", array)
    (tmp_path / "r.yaml").write_text(recipe_text(f'- append:\n    nodes: y = load("table.npy"{extra})'))
    [weight] = onnxrecipe.apply(tmp_path / "r.yaml", MODEL, verify="off").model.graph.initializer[1:]
    loaded = onnx.numpy_helper.to_array(weight)
    assert (loaded.tolist(), loaded.dtype) == (array.tolist(), object if array.dtype.kind == "U" else array.dtype)


@pytest.mark.parametrize("name", ["../secret.npy", "link.npy"])
def test_a_recipe_reads_no_file_outside_its_folder(tmp_path, name):
    np.save(tmp_path / "secret.npy", np.zeros(1))
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/link.npy").symlink_to(tmp_path / "secret.npy")
    (tmp_path / "sub/r.yaml").write_text(recipe_text(f'- append:\n    nodes: y = load("{name}")'))
    with pytest.raises(onnxrecipe.InputError, match="outside the folder"):
        onnxrecipe.apply(tmp_path / "sub/r.yaml", MODEL)


LAYERS = "g (float[2] x) => (float[2] y) { [a] t = Relu(x) [b] y = Relu(t) }"
BY_KEY = rule("y = Relu(x)", "y = Add(x, load(path)[key])", let='key = f"{name(y)}.bias"', where="key in load(path)")


def archive(name, **arrays):
    Path(name).parent.mkdir(exist_ok=True)
    arrays = arrays or {"y.bias": np.array([1, 2], ml_dtypes.bfloat16 if "safe" in name else np.float32)}
    safetensors.numpy.save_file(arrays, name) if "safe" in name else np.savez_compressed(name, **arrays)
    return name


def recipe_in(folder, steps=BY_KEY, default="null"):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "r.yaml").write_text(recipe_text(steps, f"params: {{path: {{default: {default}}}}}"), encoding="utf-8")
    return f"{folder}/r.yaml"


def added(recipe, **params):
    result = onnxrecipe.apply(recipe, graph(LAYERS), params=params, verify="off")
    return run(result.model, {"x": np.zeros(2, np.float32)})[0].tolist()


@pytest.mark.parametrize("name", ["w.npz", "w.safetensors"])
def test_an_archive_is_read_by_a_computed_key(cli, name):
    archive(f"recipes/{name}")
    assert added(recipe_in("recipes", default=name)) == [1, 2]


def test_only_the_user_names_a_file_outside_the_folder(cli):
    archive("my data/w.npz")
    assert added(recipe_in("recipes"), path="my data/w.npz") == [1, 2]
    assert "outside the folder" in cli("check", recipe_in("recipes", default="../my data/w.npz")).err
    passing = "- use: {recipe: ../recipes/r.yaml, with: {path: %s}}"
    recipe_in("recipes")
    assert added(recipe_in("team", passing % "$path"), path=str(Path("my data/w.npz").resolve())) == [1, 2]
    assert "outside the folder" in cli("check", recipe_in("team", passing % "../my data/w.npz")).err
    archive("team/ours.npz")
    assert added(recipe_in("team", passing % "ours.npz")) == [1, 2]


def test_a_required_path_passes_check(cli):
    assert cli("check", saved_recipe(BY_KEY, "params: {path: {type: str}}")).status == 0


def test_only_what_is_asked_for_is_read(cli):
    archive("recipes/w.npz", **{"y.bias": np.float32([1, 2]), "pickled": np.array([{}])})
    assert added(recipe_in("recipes", default="w.npz")) == [1, 2]
    for key, message in (("pickled", 'cannot read "pickled"'), ("y.bais", 'Did you mean "y.bias"')):
        with pytest.raises(onnxrecipe.Error, match=message):
            added(recipe_in("recipes", rule("y = Relu(x)", f'y = Add(x, load(path)["{key}"])'), "w.npz"))


@pytest.mark.parametrize("name", ["w.npz", "w.safetensors"])
def test_a_damaged_archive_is_named(cli, name):
    path = Path(archive(f"recipes/{name}"))
    path.write_bytes(path.read_bytes()[:-3])
    assert f'cannot read "{name}"' in cli("check", recipe_in("recipes", default=name)).err


def described(tmp_path, code, **params):
    recipe = recipe_text(
        f"- metadata:\n    props: |\n      {{'found': str({code})}}", "params: {file: {default: null}}"
    )
    (tmp_path / "r.yaml").write_text(recipe)
    return [each.value for each in onnxrecipe.apply(tmp_path / "r.yaml", MODEL, params=params).model.metadata_props]


def test_text_and_json_read_the_same_however_they_were_saved(tmp_path):
    results = []
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n")):
        (tmp_path / "labels.txt").write_text("cat\n猫", encoding=encoding, newline=newline)
        (tmp_path / "c.json").write_text('{\n"sizes": [1, 2]}', encoding=encoding, newline=newline)
        results.append(described(tmp_path, 'split(load("labels.txt"), "\\n")[load("c.json")["sizes"][0]]'))
    assert results[0] == results[1]
    assert results[0][0] == "猫"


def test_a_file_beside_another_may_be_absent(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(1))
    code = 'load("c.json", beside=file) is None'
    assert described(tmp_path, code, file=str(tmp_path / "a.npy"))[0] == "True"
    (tmp_path / "c.json").write_text("{}")
    assert described(tmp_path, code, file=str(tmp_path / "a.npy"))[0] == "False"


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ('load("broken.json")', "cannot read .broken.json. as JSON"),
        ('load(".tool/keys.json")', "is hidden"),
        ('load("../keys.json", beside="broken.json")', "goes with the name of"),
        ('load("link.json", beside="broken.json")', "is a link"),
    ],
)
def test_what_a_recipe_may_not_read(tmp_path, code, complaint):
    (tmp_path / ".tool").mkdir()
    (tmp_path / ".tool/keys.json").write_text("{}")
    (tmp_path / "link.json").symlink_to(".tool/keys.json")
    (tmp_path / "broken.json").write_text("{")
    with pytest.raises(onnxrecipe.InputError, match=complaint):
        described(tmp_path, code)
