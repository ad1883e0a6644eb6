"""What each check says it has shown; and `--inputs`, `--expect` and `--strict`."""

import json

import numpy as np
import onnx
import pytest
from support import feed, graph, refusal, result_of, rule, run, save, saved_recipe

import onnxrecipe

ABS = graph("g (float[N,4] x) => (float[N,4] y) { n = Neg(x) y = Abs(n) }")
RIGHT = rule("y = Abs(x)", "y = Max(x, Neg(x))")
PLUGIN = graph('<ir_version: 8, opset_import: ["": 17, "chip": 1]> g (float[4] x) => (float[4] y) { y = chip.A(x) }')
UNCHECKABLE = rule("y = chip.A(x)", "y = chip.B(x)")
# In float16, the sum keeps no digit of x behind the point.
LOSSY = graph(
    "g (float[64] x) => (float[64] y) <float k = {4000}> { a = Add(x, k) y = Sub(a, k) }",
)


def evidence(result):
    return [(check.evidence, check.verified) for check in result.checks]


def test_each_kind_of_evidence():
    assert evidence(result_of(RIGHT, ABS, verify="rules")) == [("same", True)] * 2
    assert evidence(result_of("- append: {nodes: y = Tanh(x)}", ABS, verify="rules")) == [("ran", False)]
    assert evidence(result_of("- precision: float16", LOSSY, verify="rules", accept_doubts=True))[-1] == (
        "doubt",
        False,
    )
    assert evidence(result_of(UNCHECKABLE, PLUGIN, verify="rules")) == [("none", False)]


@pytest.mark.parametrize(
    ("steps", "model", "start", "word"),
    [
        (RIGHT, ABS, "verified: ", "same"),
        ("- append: {nodes: y = Tanh(x)}", ABS, "ran: ", "ran"),
        ("- precision: float16", LOSSY, "doubt: ", "doubt"),
        (UNCHECKABLE, PLUGIN, "not checked: ", "none"),
    ],
)
def test_the_terminal_and_the_reports_say_it(cli, tmp_path, steps, model, start, word):
    arguments = "apply", saved_recipe(steps), save("m.onnx", model), "--accept-doubts"
    assert cli(*arguments, "--report", "r.json").out.splitlines()[-2].startswith(start)
    assert json.loads((tmp_path / "r.json").read_text())["models"][0]["checks"][-1]["evidence"] == word
    assert (
        cli(*arguments, "--report", "r.md").status,
        f"**{start.capitalize()[:-1]}**" in (tmp_path / "r.md").read_text(),
    ) == (0, True)
    (tmp_path / "m.r.onnx").unlink()
    is_weak = word in ("doubt", "none")
    assert (cli(*arguments, "--strict").status, (tmp_path / "m.r.onnx").exists()) == (int(is_weak), not is_weak)


def test_a_recipe_can_be_strict_by_itself():
    message = refusal(UNCHECKABLE, PLUGIN, header="strict: true", verify="rules")
    assert "r.yaml:5:5: the run is strict" in message
    assert "--verify is off" in refusal(RIGHT, ABS, header="strict: true", verify="off")


def test_a_strict_recipe_is_strict_for_its_own_steps_only(tmp_path):
    (tmp_path / "inner.yaml").write_text(f"version: 1\nstrict: true\nsteps:\n{UNCHECKABLE}")
    (tmp_path / "idle.yaml").write_text(f"version: 1\nstrict: true\nsteps:\n{RIGHT}")
    assert "strict" in refusal(f"- use: {tmp_path / 'inner.yaml'}", PLUGIN, verify="rules")
    assert result_of(f"- use: {tmp_path / 'idle.yaml'}\n{UNCHECKABLE}", PLUGIN, verify="rules").changed


def test_new_writes_a_strict_recipe(cli, tmp_path):
    cli("new", "mine")
    assert "\nstrict: true" in (tmp_path / "mine.yaml").read_text()


def test_a_tolerance_that_cannot_be_tested_refuses():
    steps = rule("y = chip.A(x)", "y = chip.B(x)", tolerance=0.1)
    assert "the stated `tolerance` could not be tested" in refusal(steps, PLUGIN, verify="rules")


def test_a_match_is_checked_on_the_tensors_that_really_reach_it():
    is_rare = f"Equal(Floor(Mul(Sin(x), 1e4)), {np.floor(np.sin(-12.345) * 1e4)})"
    steps = rule("y = Abs(x)", f"y = Where({is_rare}, x, Abs(x))", id="rare")
    assert result_of(steps, ABS, verify="rules").checks[0].evidence == "same"
    message = refusal(steps, ABS, verify="rules", inputs={"x": np.full((1, 4), 12.345, np.float32)})
    assert 'rule "rare" changed the result' in message
    assert "n: float32[1, 4] = -12.345" in message


def test_inputs_come_from_several_files_and_follow_a_rename(cli):
    np.savez("one.npz", x=np.ones((1, 4)))
    np.savez("two words.npz", x=np.ones((3, 4), np.float32), unrelated=0)
    recipe = saved_recipe("- rename: {x: image}\n" + RIGHT)
    outcome = cli("apply", recipe, save("m.onnx", ABS), "--inputs", "one.npz", "--inputs", "two words.npz", "-v")
    assert "1 of 1 match, 1 on your inputs" in outcome.out
    assert "verified: the whole model: same results on your inputs" in outcome.out


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"z": np.ones((1, 4))}, 'has no array for "x"; it has "z"'),
        ({"x": np.ones((1, 5))}, '"x" is [1, 5] in i.npz, and the model takes float32[N, 4]'),
        ({"x": np.array([["a"] * 4])}, "does not suit the model"),
        (None, "cannot read i.npz as an .npz file"),
    ],
)
def test_inputs_that_do_not_fit_are_a_bad_call(cli, tmp_path, arrays, expected):
    np.savez("i.npz", **arrays) if arrays else (tmp_path / "i.npz").write_text("x: 1")
    outcome = cli("apply", saved_recipe(RIGHT), save("m.onnx", ABS), "--inputs", "i.npz")
    assert (outcome.status, expected in outcome.err) == (2, True)


def test_inputs_that_nothing_was_compared_on_get_a_warning():
    result = result_of("- prepend: {nodes: y = Tanh(x)}", ABS, verify="rules", inputs=feed(ABS))
    assert result.warnings == ["nothing was compared on your inputs; --expect gives results to hold it against"]


def test_the_inputs_are_never_overwritten(cli):
    np.savez("i.npz", x=np.ones((1, 4)))
    outcome = cli("apply", saved_recipe(RIGHT), save("m.onnx", ABS), "--inputs", "i.npz", "-o", "i.npz")
    assert "is an input" in outcome.err


def test_expect_judges_a_change_that_has_nothing_else_to_compare_with(cli, tmp_path):
    x = feed(ABS)["x"]
    np.savez("right.npz", x=x, y=np.tanh(abs(x)))
    np.savez("wrong.npz", x=x, y=abs(x))
    arguments = "apply", saved_recipe("- append: {nodes: y = Tanh(x)}"), save("m.onnx", ABS)
    refused = cli(*arguments, "--expect", "wrong.npz")
    assert (refused.status, "does not reproduce wrong.npz" in refused.err) == (1, True)
    assert not (tmp_path / "m.r.onnx").exists()
    assert "verified: right.npz: the result gives y" in cli(*arguments, "--expect", "right.npz").out


@pytest.mark.parametrize("outputs", [{}, {"z": 1}])
def test_expect_cannot_pass_by_naming_no_output(outputs):
    assert "Its outputs are: y" in refusal(RIGHT, ABS, expect=feed(ABS) | outputs)


def test_expect_holds_even_where_nothing_changed():
    inputs = feed(ABS)
    assert "does not reproduce" in refusal("- fold: {}", ABS, expect=inputs | {"y": 1 + run(ABS, inputs)[0]})


def test_a_branch_that_no_seeded_input_takes_is_checked_too():
    model = graph("""g (float[1,4] x) => (float[1,4] y) <float k = {1000}, int64[2] s = {1, 4}> {
        m = ReduceMax<keepdims=0>(x) c = Greater(m, k)
        y = If(c) <then_branch = a () => (float[1,4] t) { [baked] t = Reshape(x, s) },
                   else_branch = b () => (float[1,4] e) { e = Neg(x) }> }""")
    assert "baked" in refusal("- shapes: {batch: 4, leave: [baked]}", model, verify="rules")
    model.graph.node[-1].attribute[0].g.node[0].CopyFrom(onnx.parser.parse_node("t = Softmax<axis=0>(x)"))
    assert "in a branch of an If that the inputs did not take" in refusal("- shapes: {batch: 4}", model, verify="rules")


def test_expect_cannot_pass_by_holding_only_nan():
    model = graph("g (float[4] x) => (float[4] y) { y = Relu (x) }")
    arrays = {"x": np.ones(4, np.float32), "y": np.full(4, np.nan, np.float32)}
    assert 'only NaN for "y"' in refusal("- fold: {}", model, onnxrecipe.InputError, expect=arrays)
