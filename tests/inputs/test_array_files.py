"""The forms in which users keep inputs and results."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import graph, rule, save, saved_recipe

ONE = graph("g (float[1,4] x) => (float[1,4] y) { y = Abs(x) }")
TWO = graph("g (float[1,4] a, float[1,4] b) => (float[1,4] y) { d = Sub(a, b) y = Abs(d) }")
RIGHT = rule("y = Abs(x)", "y = Max(x, Neg(x))")
A, B = np.float32([[1, -2, 3, -4]]), np.float32([[1, 1, 5, 5]])


def files(**arrays):
    for name, array in arrays.items():
        np.save(name, array)
    return [f"{name}.npy" for name in arrays]


def data_set(folder, inputs, outputs, names=None):
    Path(folder).mkdir(parents=True)
    stems = [f"input_{i}" for i in range(len(inputs))] + [f"output_{i}" for i in range(len(outputs))]
    for stem, array, name in zip(stems, [*inputs, *outputs], names or [""] * len(stems), strict=True):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), f"{folder}/{stem}.pb")
    return folder


def each(flag, paths):
    return [word for path in paths for word in (flag, path)]


def applied(cli, model, *flags, steps=RIGHT):
    return cli("apply", saved_recipe(steps), save("m.onnx", model), "--dry-run", "-v", *flags)


def test_single_arrays_are_inputs(cli):
    assert "same results on your inputs" in applied(cli, ONE, *each("--inputs", files(cat=A, dog=B))).out
    assert "same results on your inputs" in applied(cli, TWO, *each("--inputs", files(b=B, a=A))).out
    outcome = applied(cli, TWO, "--inputs", "cat.npy")
    assert (outcome.status, "name each file after its input" in outcome.err) == (2, True)


@pytest.mark.parametrize("names", [None, ["a", "b", "y"], ["data_0", "data_1", "result"]])
def test_test_data_goes_by_name_or_by_number(cli, names):
    folder = data_set("zoo model/test_data_set_0", [A, B], [abs(A - B)], names)
    for paths in ([folder], ["zoo model"], sorted(Path(folder).iterdir())):
        outcome = applied(cli, TWO, *each("--expect", paths), *each("--inputs", paths[:2]))
        assert "the result gives y" in outcome.out
        assert "same results on your inputs" in outcome.out
    data_set("zoo model/test_data_set_1", [A, B], [A], names)
    assert "does not reproduce zoo model/test_data_set_1" in applied(cli, TWO, "--expect", "zoo model").err


def test_a_single_expected_array_is_the_result_for_the_inputs(cli):
    image, right, wrong = files(image=np.tile(A, 2), right=abs(np.tile(A, 2)), wrong=np.tile(A, 2))
    grow = "- shapes: {input: [1, 8]}"
    assert "verified: right.npy" in applied(cli, ONE, "--inputs", image, "--expect", right, steps=grow).out
    assert applied(cli, ONE, "--inputs", image, "--expect", wrong, steps=grow).status == 1
    assert "verified: image.npy and right.npy" in applied(cli, ONE, *each("--expect", [image, right]), steps=grow).out


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.pb", "empty folder"])
def test_a_damaged_file_is_named(cli, name):
    np.savez_compressed("a.npz", x=np.random.default_rng(0).random([1, 48]))
    data = Path("a.npz").read_bytes()
    Path(name).mkdir() if " " in name else Path(name).write_bytes(data[:55] + b"\xff" * 10 + data[65:])
    outcome = applied(cli, ONE, "--inputs", name)
    assert (outcome.status, name in outcome.err) == (2, True)
