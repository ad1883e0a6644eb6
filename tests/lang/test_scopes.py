"""What a name stands for, and when a `let` runs."""

import pytest
from support import apply, assert_same, graph, ops, refusal, result_of, rule

import onnxrecipe

SHARED = graph("g (float[4] x) => (float[4] y, float[4] other) { n = Neg(x) y = Abs(n) other = Relu(n) }")


def test_a_comprehension_has_a_variable_of_its_own():
    assert not result_of(rule("n = Neg(x); y = Abs(n)", "y = Abs([n for n in [x]][0])"), SHARED).changed
    assert 'unknown name "i"' in refusal("- require: '[i for i in [1]] == [i]'", SHARED, onnxrecipe.InputError)


def test_a_comprehension_inside_a_pattern():
    model = graph("g (float[2,3] x) => (float[3,2] y) { y = Transpose<perm=[1,0]>(x) }")
    steps = rule("y = Transpose(x, perm=[rank(x) - 1 - y for y in range(rank(x))])", "y = Transpose(Neg(Neg(x)))")
    assert ops(apply(steps, model)) == ["Neg", "Neg", "Transpose"]


@pytest.mark.parametrize(("word", "keepdims"), [("false", 0), ("true", 1)])
def test_yamls_words_are_constants_in_a_pattern(word, keepdims):
    steps = rule(f"y = ReduceMax(x, keepdims={word})", "y = Identity(y)")
    models = [graph(f"g (float[4] x) => (float[] y) {{ y = ReduceMax<keepdims={k}>(x) }}") for k in (0, 1)]
    assert [result_of(steps, model).changed for model in models] == [keepdims == 0, keepdims == 1]


def test_a_constant_in_a_pattern_may_use_the_recipes_let():
    model = graph("g (float[2,3] x) => (float[3,2] y) { y = Transpose<perm=[1,0]>(x) }")
    steps = rule("y = Transpose(x, perm=[last, 0])", "y = Identity(y)")
    assert result_of(steps, model, header="let: last = rank(inputs[0]) - 1").changed


def test_a_let_may_hide_a_name_of_the_pattern():
    model = graph("g (float[4] x) => (float[4] y) { y = LeakyRelu<alpha=0.5>(x) }")
    steps = rule("y = LeakyRelu(x, alpha=a)", "y = Max(x, Div(x, a))", let="a = 1 / a", where="a == 2")
    result = apply(steps, model)
    assert ops(result) == ["Div", "Max"]
    assert_same(model, result)


def test_a_let_runs_only_when_it_is_needed():
    wrong = "zeros([2]) + zeros([3])"
    assert not result_of(rule("y = Abs(x)", "y = x", let=f"k = {wrong}", where="rank(x) == 9"), SHARED).changed
    apply("- require: rank(inputs[0]) == 1 or k", SHARED, header=f"let: k = {wrong}")
    table = f"- export:\n    ops:\n      Neg: N\n      Relu: R\n      Abs:\n      - op: A\n        let: k = {wrong}\n"
    table += "        where: [k, 'false']\n      - op: B"
    assert [record["op"] for record in result_of(table, SHARED).document] == ["N", "B", "R"]


def test_a_let_that_cannot_be_worked_out_is_no_match_whoever_needs_it():
    for where in ("rank(x) == 1", "c > 0"):
        assert not result_of(rule("y = Abs(x)", "y = Mul(x, c)", let="n, c = shape(x)", where=where), SHARED).changed


def test_a_name_of_the_recipes_let_still_captures_with_a_warning():
    model = graph("g (float[2,3] x) => (float[2,3] y) { y = Softmax<axis=0>(x) }")
    result = result_of(rule("y = Softmax(x, axis=last)", "y = Hardmax(x, axis=last)"), model, header="let: last = 1")
    assert (result.changed, '"last" captures anything here' in result.warnings[0]) == (True, True)
