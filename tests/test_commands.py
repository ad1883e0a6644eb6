"""The command line."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import DETECTOR, REAL_MODELS, apply, graph, needs_shared, real, recipe_text, result_of, rule

from onnxrecipe.errors import Place
from onnxrecipe.graph import reading
from onnxrecipe.lang import patterns, printing
from onnxrecipe.lang.blocks import Block
from onnxrecipe.lang.source import Scope, Source
from onnxrecipe.rewrite.rule import Found, Query, Search


def save(name, model):
    onnx.save(model, name)
    return name


def recipe(steps, header=""):
    Path("r.yaml").write_text(recipe_text(steps, header), encoding="utf-8")
    return "r.yaml"


def test_apply_says_what_it_did(cli):
    status, out, _ = cli("apply", "fold_batchnorm", shutil.copy(DETECTOR, "my model.onnx"))
    assert status == 0
    assert "1 match    19 -> 18 nodes" in out
    assert 'verified: rule "conv-batchnorm"' in out
    assert Path("my model.fold_batchnorm.onnx").exists()
    assert "warning: the recipe changed nothing" in cli("apply", "col2im_to_convtranspose", "my model.onnx").out


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["r.yaml", "m.onnx"], 1, "Nothing was written."),
        (["m.onnx", "r.yaml"], 2, "The recipe comes first"),
        (["set_batch", "m.onnx"], 2, "--set batch="),
        (["set_batch", "m.onnx", "--set", "batch"], 2, "NAME=VALUE"),
        (["r.yaml", "m.onnx", "-o", "m.onnx"], 2, "is an input"),
        (["r.yaml", "m.onnx", "--report", "r.txt"], 2, ".json or an .md"),
        (["pimcomp", "m.onnx", "-o", "out.onnx"], 2, "writes JSON"),
    ],
)
def test_a_failure_has_its_status_and_leaves_no_file(cli, arguments, status, expected):
    shutil.copy(DETECTOR, "m.onnx")
    recipe(rule("y = Sigmoid(x)", "y = Tanh(x)"))
    outcome = cli("apply", *arguments)
    assert (outcome.status, expected in outcome.err) == (status, True)
    assert sorted(path.name for path in Path().iterdir()) == ["m.onnx", "r.yaml"]


def test_several_models_a_dry_run_and_a_json_report(cli):
    Path("empty.onnx").touch()
    outcome = cli("apply", "fold_batchnorm", "empty.onnx", DETECTOR, "-o", "out", "--report", "report.json")
    report = json.loads(Path("report.json").read_text())
    assert (outcome.status, report["version"], [each["exit_status"] for each in report["models"]]) == (2, 1, [2, 0])
    assert report["models"][1]["steps"][0]["matches"] == 1
    assert Path("out/detector.fold_batchnorm.onnx").exists()
    assert cli("apply", "fold_batchnorm", DETECTOR, "-o", "dry.onnx", "--dry-run").status == 0
    assert not Path("dry.onnx").exists()


def test_odd_names_stay_text(cli):
    model = graph("g (float[1] x) => (float[1] y) { y = Abs(x) }")
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = '\x1b[2J"]<b>|`\nend'
    cli(
        "apply",
        recipe("- shapes: {batch: 2}\n" + rule("y = Abs(x)", "y = Max(x, Neg(x))")),
        save("m.onnx", model),
        "--report",
        "r.md",
    )
    report = Path("r.md").read_text(encoding="utf-8")
    assert report.count("```") == 2
    assert "<b>|" not in report
    assert '2J"' not in report.partition("```mermaid")[2]
    for arguments in (["inspect", "m.onnx", "--shapes"], ["explain", "r.yaml", "m.onnx"]):
        out = cli(*arguments).out
        assert "\x1b" not in out
        assert r"\x1b[2J" in out


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            rule("y = Conv(x, w, b, pads=_)", "y = Identity(y)"),
            "r.yaml:6:11: Conv_9 has strides [2, 2]; the pattern does not mention strides; add `**attrs`",
        ),
        (rule("c = Conv(x, **_); y = Sigmoid(c)", "y = x"), "c is also used by Mul_11"),
        (
            rule("y = Conv(x, w, **_)", "y = x", where="shape(w)[0] == 99"),
            "r.yaml:10:7: `shape(w)[0] == 99` is false: shape(w)[0] is 8",
        ),
        (rule("y = Mul(x, Sigmoid(x))", "y = Identity(y)"), "matched Sigmoid_7, Mul_8"),
        (rule("y = Tanh(x)", "y = x"), "the model has no Tanh"),
    ],
)
def test_explain(cli, steps, expected):
    assert expected in cli("explain", recipe(steps), DETECTOR).out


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
    outcome = cli("test", recipe(rule("y = Abs(x)", replace), tests))
    assert (outcome.status, expected in outcome.out) == (1, True)


def test_list(cli):
    assert "fold_batchnorm" in cli("list").out
    assert "required" in cli("list", "set_batch").out


@needs_shared
def test_inspect_shows_symbolic_shapes_and_takes_overrides(cli):
    model = real("speech_encoder_opset13")
    first_conv = [
        next(
            line
            for line in cli("inspect", model, "--shapes", *extra).out.splitlines()
            if "Conv " in line and "from" in line
        )
        for extra in ([], ["--input", "x=1,8,80"])
    ]
    assert "[N, 8, T - 2, 80]" in first_conv[0]
    assert "[1, 8, 6, 80]" in first_conv[1]


def test_inspect_names_only_the_first_node_responsible(cli):
    model = graph("""<ir_version: 8, opset_import: ["": 17, "acme": 1]> g (float[?,4] x, float[3] z) => (float[A] y) {
        [odd] a = acme.Thing(x) b = Relu(a) [clash] c = Add(x, z) y = Add(b, c) }""")
    found = json.loads(cli("inspect", save("m.onnx", model), "--shapes", "--json").out)
    assert [(each["kind"], each["node"]) for each in found["problems"]] == [
        ("unknown", "odd"),
        ("contradiction", "clash"),
    ]
    assert found["inputs"][0]["shape"] == [None, 4]


def test_around_prints_a_pattern_that_matches(cli):
    pattern = cli("inspect", DETECTOR, "--around", "Concat_4").out
    assert "Slice(x, starts=[0, 0]" in pattern
    last = pattern.splitlines()[-1].partition(" =")[0]
    assert result_of(rule(pattern, f"{last} = Identity({last})"), DETECTOR).steps[0].matches == 1


@needs_shared
@pytest.mark.parametrize("name", REAL_MODELS)
def test_around_pastes_back_on_real_models(name):
    model = reading.load(real(name))
    for node in {node.op_type: node for node in model.graph if node.op_type != "Constant"}.values():
        pattern = printing.neighbourhood(model, node, 1)
        query = Query(patterns.pattern(Source(pattern, Place("pasted", 1, 1)), Scope()), (), Block())
        assert any(isinstance(each, Found) and node in each.match.nodes for each in Search(model, query).all()), pattern


def renumbered(model):
    names = {name: f"n{index}" for index, node in enumerate(reversed(model.graph.node[:-1])) for name in node.output}
    for node in model.graph.node:
        node.name = ""
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    model.graph.node.insert(0, model.graph.node.pop(2))
    return model


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("- metadata: {doc_string: new}", None),
        ("- rename: {output: found}", '+ output "found"'),
        (rule("y = BatchNormalization(*xs)", "y = BatchNormalization(*xs, epsilon=0.5)"), "epsilon: 1e-05 -> 0.5"),
        (
            rule("y = Conv(x, w, b, strides=[2, 2], **attrs)", "y = Conv(x, 2 * w, b, strides=[2, 2], **attrs)"),
            '"w2" differs in 1,152',
        ),
        (rule("y = Transpose(x, **_)", "y = Relu(y)"), "+ Relu"),
        (rule("y = Concat(a, b, axis=2)", "y = Concat(b, a, axis=2)"), "in place of"),
    ],
)
def test_diff_sees_structure_and_not_names(cli, steps, expected):
    status, out, _ = cli("diff", DETECTOR, save("b.onnx", renumbered(apply(steps, DETECTOR))))
    assert status == (expected is not None)
    assert (expected or "the same structure") in out
    assert len(out.splitlines()) <= 4


def test_verify_names_the_first_tensor_that_diverges(cli):
    folded = apply("- use: fold_batchnorm", DETECTOR)
    assert cli("verify", DETECTOR, save("same.onnx", folded)).status == 0
    nudged = apply(
        rule("y = Conv(x, w, b, strides=[2, 2], **attrs)", "y = Conv(x, w, b + 1, strides=[2, 2], **attrs)"), folded
    )
    for model in (nudged, renumbered(onnx.ModelProto.FromString(nudged.SerializeToString()))):
        status, out, _ = cli("verify", DETECTOR, save("b.onnx", model))
        assert (status, 'the first tensor that differs is "c2", from node Conv_9' in out) == (1, True)


def test_verify_takes_the_users_inputs(cli):
    a, b = (save(f"{op}.onnx", graph(f"g (float[N] x) => (float[N] y) {{ y = {op}(x) }}")) for op in ("Abs", "Relu"))
    np.savez("in.npz", x=np.ones(3))
    assert (cli("verify", a, b).status, cli("verify", a, b, "--inputs", "in.npz").status) == (1, 0)


def test_verify_chooses_token_ids_and_says_when_a_model_is_random(cli):
    text = (
        "g (int64[B,T] ids, float[50,4] table) => (float[B,T,4] y) { e = Gather(table, "
        "ids) n = RandomNormalLike(e) y = Add(e, n) }"
    )
    model = graph(text, weights="table")
    status, out, _ = cli("verify", save("a.onnx", model), "a.onnx")
    assert (status, "the model is random" in out) == (0, True)
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:400] + bytes(400)
    assert cli("verify", "a.onnx", save("b.onnx", model)).status == 1


def test_help_imports_nothing_heavy():
    code = "import sys, onnxrecipe.cli; print({'onnx', 'numpy', 'yaml', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("recipe", "imported"), [(["fold_batchnorm"], False), (["set_batch", "--set", "batch=N"], True)]
)
def test_sympy_is_imported_only_for_symbolic_work(recipe, imported):
    command = [sys.executable, "-X", "importtime", "-m", "onnxrecipe", "apply", *recipe, DETECTOR, "--dry-run"]
    assert ("sympy.core" in subprocess.run(command, capture_output=True, text=True, check=True).stderr) == imported


def test_completion_offers_the_bundled_recipes():
    words = {"_ONNXRECIPE_COMPLETE": "complete_bash", "COMP_WORDS": "onnxrecipe apply set_", "COMP_CWORD": "2"}
    assert (
        subprocess.run(
            [sys.executable, "-m", "onnxrecipe"], env=os.environ | words, capture_output=True, text=True
        ).stdout
        == "set_batch\n"
    )


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_and_progress(tmp_path, variables, coloured):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "onnxrecipe", "apply", "fold_batchnorm", DETECTOR, "--dry-run"]
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"} | variables
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        shown = b""
        while b"would write" not in shown:
            shown += os.read(ours, 1 << 16)
    assert (b"\x1b[32mverified" in shown) == coloured
    assert b"detector.onnx: " in shown
