"""`load`."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import graph, recipe_text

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
