"""The command line."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import DETECTOR, rule, saved_recipe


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
        (["r.yaml", "m.onnx", "--report", "r.txt"], 2, ".json, an .md or an .html"),
        (["pimcomp", "m.onnx", "-o", "out.onnx"], 2, "writes .json"),
    ],
)
def test_a_failure_has_its_status_and_leaves_no_file(cli, arguments, status, expected):
    shutil.copy(DETECTOR, "m.onnx")
    saved_recipe(rule("y = Sigmoid(x)", "y = Tanh(x)"))
    outcome = cli("apply", *arguments)
    assert (outcome.status, expected in outcome.err) == (status, True)
    assert sorted(path.name for path in Path().iterdir()) == ["m.onnx", "r.yaml"]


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
    assert expected in cli("explain", saved_recipe(steps), DETECTOR).out


def test_list(cli):
    assert "fold_batchnorm" in cli("list").out
    assert "required" in cli("list", "set_batch").out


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
        == "set_batch\nset_layout\nset_size\n"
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


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-", "| true"])
def test_a_lost_stdout_is_a_message_and_skips_no_model(tmp_path, redirection):
    models = [shutil.copy(DETECTOR, tmp_path / name) for name in ("a.onnx", "b.onnx")]
    command = [sys.executable, "-m", "onnxrecipe", "apply", "fold_batchnorm", *models, "--verify", "off"]
    script = f'set -o pipefail; "$@" {redirection}'
    done = subprocess.run(["bash", "-c", script, "bash", *command], capture_output=True, text=True, check=False)
    assert (done.returncode, "the report is lost: 2 done, 0 failed" in done.stderr) == (2, True)
    assert ("Traceback" in done.stderr, len(list(tmp_path.iterdir()))) == (False, 4)


def test_several_recipes_in_one_call_get_the_step_that_chains_them(cli):
    outcome = cli("apply", "simplify", "float16", DETECTOR)
    assert (outcome.status, "`- use: [simplify, float16]`" in outcome.err) == (2, True)
