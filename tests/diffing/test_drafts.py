"""`diff` groups the edits, and writes them as a recipe. The second model is made as a script would make it."""

from pathlib import Path

import onnx
import pytest
from support import (
    DETECTOR,
    ROOT,
    apply,
    assert_close,
    feed,
    graph,
    needs_shared,
    ops,
    real,
    renumbered,
    rule,
    run,
    save,
)

import onnxrecipe

SILU = rule("y = Mul(x, Sigmoid(x))", "half = Mul(x, 0.5); y = Add(Mul(half, Tanh(half)), half)")
DIGITS = ROOT / "models/digits.onnx"


def drafted(cli, first, second):
    outcome = cli("diff", first, save("b.onnx", second), "--recipe", "draft.yaml")
    assert outcome.status == 0, outcome
    result = onnxrecipe.apply("draft.yaml", first, dry_run=True).model
    assert sorted(ops(result)) == sorted(ops(second))
    assert_close(run(result, feed(second)), run(second, feed(second)), 0)
    return Path("draft.yaml").read_text()


def test_the_same_edit_is_printed_once_whatever_the_names(cli):
    out = cli("diff", DETECTOR, save("b.onnx", renumbered(apply(SILU, DETECTOR)))).out
    assert out.splitlines()[:2] == ["2 edits, at Mul_8, Mul_11", "  match: y = Mul(x, Sigmoid(x))"]
    assert len(out.splitlines()) == 6


@needs_shared
def test_a_detectors_activations_are_one_group():
    model = real("yolox_nano_focus")
    assert [len(edit.nodes) for edit in onnxrecipe.diff(model, apply(SILU, model)).edits] == [104]


@pytest.mark.parametrize(
    ("first", "steps"),
    [
        (DETECTOR, SILU),
        (DETECTOR, "- use: yolov5_resize"),
        (DETECTOR, "- use: set_layout"),
        (DETECTOR, "- extract: {outputs: [h2, h1]}\n- rename: {h1: $$fine, images: x}"),
        (DETECTOR, "- expose: [fine]\n- reorder: {outputs: [fine]}"),
        (DETECTOR, "- opset: 17\n- shapes: {batch: 2}"),
        (DETECTOR, rule("y = Conv(x, w, b, **attrs)", "y = Identity(Conv(x, w, b, **attrs))")),
        (DIGITS, "- use: gemm_to_conv"),
        (DIGITS, "- use: classifier_topk"),
        (DIGITS, rule("y = Relu(x)", "y = x", changes_results="true")),
    ],
)
def test_a_draft_gives_the_second_model(cli, first, steps):
    assert "named(" not in drafted(cli, first, apply(steps, first))


def test_a_script_that_edits_one_node_of_several_gets_its_name(cli):
    second = onnx.load(DIGITS)
    second.graph.node[4].op_type = "Tanh"
    text = drafted(cli, DIGITS, second)
    assert "named(Relu(x), [" in text
    assert "changes_results: true" in text


def test_an_edit_in_a_body(cli):
    text = """g (float[4] x, bool c) => (float[4] y) {
        y = If <then_branch = t () => (float[4] p) { p = %s },
                else_branch = e () => (float[4] q) { q = Abs (x) }> (c) }"""
    assert "Neg(x)" in drafted(cli, save("a.onnx", graph(text % "Neg (x)")), graph(text % "Sub (x, x)"))


def test_new_weights_are_shown_and_no_recipe_is_written(cli):
    outcome = cli("diff", DETECTOR, save("b.onnx", apply("- use: fold_batchnorm", DETECTOR)), "--recipe", "draft.yaml")
    assert "replace: y = Conv(x, new_w" in outcome.out
    assert (outcome.status, "weights that the first model lacks" in outcome.err) == (1, True)
    assert not Path("draft.yaml").exists()


def test_no_file_is_replaced(cli):
    Path("draft.yaml").write_text("mine")
    assert cli("diff", DETECTOR, save("b.onnx", apply(SILU, DETECTOR)), "--recipe", "draft.yaml").status == 2
    assert Path("draft.yaml").read_text() == "mine"


def test_a_name_stays_text(cli):
    first, second = onnx.load(DIGITS), onnx.load(DIGITS)
    first.graph.node[4].name = second.graph.node[4].name = 'a"])\n  - use: strip # \x1b'
    second.graph.node[4].op_type = "Tanh"
    assert "\x1b" not in drafted(cli, save("a.onnx", first), second)
