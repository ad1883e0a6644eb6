"""`new` and `test`."""

import numpy as np
import pytest
from support import rule, saved_recipe


def test_new_writes_a_recipe_that_passes_and_never_overwrites(cli):
    assert [
        cli(*command).status
        for command in (["new", "mine"], ["check", "mine.yaml"], ["test", "mine.yaml"], ["new", "mine"])
    ] == [0, 0, 0, 2]


@pytest.mark.parametrize(
    ("replace", "expect", "expected"),
    [
        ("y = Relu(x)", "{}", "changed the result"),
        ("y = Max(x, Neg(x))", "{matches: 2}", "matches: expected 2, got 1"),
        ("y = Max(x, Neg(x))", "{ops: {Neg: 0}}", "Neg nodes: expected 0, got 1"),
        ("y = Max(x, Neg(x))", "{shapes: {y: [5]}}", "expected [5], got [4]"),
        ("y = Max(x, Neg(x))", "{unchanged: true}", "the recipe changed the model"),
        ("y = Max(x, Neg(x))", "{refused: x}", "was not refused"),
        ("y = Max(x, Neg(x))", "{outputs: {y: [1, 2, 3, 5]}}", "in 1 of 4 values"),
        ("y = y", "{}", "the recipe changed nothing"),
    ],
)
def test_a_test_can_fail(cli, replace, expect, expected):
    tests = (
        f"tests:\n- model: g (float[4] x) => (float[4] y) {{ y = Abs(x) }}\n  inputs: "
        f"{{x: [1, -2, 3, 4]}}\n  expect: {expect}"
    )
    outcome = cli("test", saved_recipe(rule("y = Abs(x)", replace), tests))
    assert (outcome.status, expected in outcome.out) == (1, True)


def test_a_misspelt_op_in_an_expectation_is_a_mistake(cli):
    tests = "tests:\n- model: g (float[4] x) => (float[4] y) { y = Abs(x) }\n  expect: {ops: {ReLU: 0}}"
    outcome = cli("check", saved_recipe(rule("y = Abs(x)", "y = Max(x, Neg(x))"), tests))
    assert (outcome.status, 'unknown op "ReLU"' in outcome.err) == (2, True)


@pytest.mark.parametrize(("values", "status"), [([1, -2], 0), ([1, -3], 1)])
def test_the_inputs_can_be_a_file(cli, values, status):
    np.savez("in.npz", x=np.float32(values))
    tests = "tests:\n- model: g (float[2] x) => (float[2] y) { y = Abs(x) }\n"
    tests += "  inputs: in.npz\n  expect: {outputs: {y: [1, 2]}}"
    assert cli("test", saved_recipe(rule("y = Abs(x)", "y = Max(x, Neg(x))"), tests)).status == status


def test_a_folder_without_any_test_fails(cli):
    saved_recipe("- use: simplify")
    outcome = cli("test", ".")
    assert (outcome.status, "no recipe in these folders has a test" in outcome.err) == (1, True)
