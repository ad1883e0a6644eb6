"""A runtime judges a model, and a failure is shrunk to the fewest nodes."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import chip
import numpy as np
import onnx
import pytest
from chip import Chip
from support import DETECTOR, ROOT, graph, ops, rule, run, save, saved_recipe

import onnxrecipe


def command(faults):
    return shlex.join([sys.executable, chip.__file__, faults])


def script(code):
    Path("my runtime.py").write_text(f"import sys, numpy as np\nmodel, inputs, outputs = sys.argv[1:]\n{code}\n")
    return "'my runtime.py'"


def chain(length, **planted):
    """Residual blocks, with the nodes that `planted` has at some positions, such as `_7`."""
    layers = ["Conv <pads = [1, 1, 1, 1]> ({}, w)", "Tanh ({})", "Mul ({}, k)", "LeakyRelu ({})", "Add ({}, {})"]
    names = ["x", *(f"t{at}" for at in range(length))]
    nodes = [planted.get(f"_{at}", layers[at % 5]).format(names[at], names[at - 4]) for at in range(length)]
    body = " ".join(f"[n{at}] t{at} = {node}" for at, node in enumerate(nodes))
    text = f"g (float[1,2,8,8] x, float[2,2,3,3] w, float[2,1,1] k) => (float[1,2,8,8] t{length - 1}) {{ {body} }}"
    return graph(text, weights="w k")


DILATED = "Conv <pads = [2, 2, 2, 2], dilations = [2, 2]> ({}, w)"
ELU = graph("g (float[1,8] x) => (float[1,8] y) { [a] a = Neg(x) [b] b = Elu(a) [c] y = Abs(b) }")
FUSED = graph(
    """g (float[1,4,8] x, float[4,1] slope) => (float[1,4,8] y) {
    [a] a = Tanh(x) [b] b = Mul(a, x) [c] c = PRelu(b, slope) [d] y = Neg(c) }""",
    weights="slope",
)


def test_a_model_that_is_right_takes_one_call():
    found = onnxrecipe.verify(DETECTOR, runtime=Chip())
    assert found and found.check.verified and found.calls == 1


@pytest.mark.parametrize("position", [0, 251, 499])
def test_one_fault_among_500_nodes_is_found_within_40_calls(position):
    runtime = Chip(chip.dilations)
    found = onnxrecipe.verify(chain(500, **{f"_{position}": DILATED}), runtime=runtime)
    [fault] = found.faults
    assert (fault.kind, fault.nodes) == ("wrong", [f"n{position}"])
    assert "dilations=[2, 2]" in fault.pattern
    assert found.calls == len(runtime.asked) == len(set(runtime.asked)) <= 40


def test_a_fault_that_only_one_of_many_equal_nodes_has_is_found_too():
    def at_one_node(model):
        for node in (each for each in model.nodes if each.name == "n333"):
            model.spoil(node)

    found = onnxrecipe.verify(chain(336), runtime=Chip(at_one_node))
    assert found.faults[0].nodes == ["n333"] and found.calls <= 40


def test_a_message_that_names_the_op_saves_calls():
    found = onnxrecipe.verify(chain(200, _150="HardSwish ({})"), runtime=Chip(chip.lacks_hardswish))
    assert found.faults[0].message == "ValueError: unsupported op HardSwish" and found.calls <= 4


def test_a_wrong_fusion_keeps_both_nodes():
    [fault] = onnxrecipe.verify(FUSED, runtime=Chip(chip.fusion)).faults
    assert fault.nodes == ["b", "c"]


def test_a_failure_that_the_cut_causes_does_not_lead_astray():
    def cannot_begin_with_prelu(model):
        if any(node.input[0] not in model.makers for node in model.of("PRelu")):
            raise ValueError("PRelu cannot read an input")

    [fault] = onnxrecipe.verify(FUSED, runtime=Chip(cannot_begin_with_prelu, chip.fusion)).faults
    assert (fault.kind, fault.nodes) == ("wrong", ["b", "c"])


def test_a_fault_in_a_branch_is_found_inside_it():
    model = graph("""g (float[4] x, bool c) => (float[4] y) { y = If (c) <
        then_branch = a () => (float[4] p) { n = Neg(x) [inner] h = HardSwish(n) p = Abs(h) },
        else_branch = b () => (float[4] q) { q = Relu(x) }> }""")
    [fault] = onnxrecipe.verify(model, runtime=Chip(chip.lacks_hardswish)).faults
    assert "= HardSwish(x)" in fault.pattern and len(fault.nodes) == 1


def test_each_node_alone_shows_what_the_outputs_hide():
    model = graph("g (float[1,8] x) => (float[1,8] y) { [hidden] a = Abs(x) y = Softmax(a) }")
    assert onnxrecipe.verify(model, runtime=Chip(chip.hidden))
    assert onnxrecipe.verify(model, runtime=Chip(chip.hidden), each_node=True).faults[0].nodes == ["hidden"]


def test_random_numbers_are_no_fault_and_hide_none_in_another_output():
    text = "g (float[2,8] x) => (float[2,8] y, float[2,8] z) { n = RandomNormalLike (x)  y = Add (x, n)  z = Neg (x) }"

    def runtime(path, inputs):
        return run(Path(path), inputs)

    def wrong_runtime(path, inputs):
        return [abs(each) for each in runtime(path, inputs)] if "Neg" in ops(onnx.load(path)) else runtime(path, inputs)

    found = onnxrecipe.verify(graph(text), runtime=runtime)
    assert (found.faults, found.check.evidence, '"y"' in found.check.text) == ([], "ran", True)
    [fault] = onnxrecipe.verify(graph(text), runtime=wrong_runtime).faults
    assert "Neg" in fault.pattern and len(fault.nodes) == 1


def test_a_saved_piece_shows_the_fault_by_itself(cli):
    done = cli("verify", save("m.onnx", FUSED), "--runtime", command("fusion"), "--save", "bug.onnx")
    assert done.status == 1 and "prelu = PRelu(mul, k)" in done.out and "wrote bug.onnx, bug.npz" in done.out
    onnx.checker.check_model("bug.onnx", full_check=True)
    assert ops(onnx.load("bug.onnx")) == ["Mul", "PRelu"]
    inputs = dict(np.load("bug.npz"))
    np.testing.assert_allclose(run(Path("bug.onnx"), inputs)[0], np.load("bug.expected.npz")["c"])
    assert not onnxrecipe.verify("bug.onnx", runtime=Chip(chip.fusion), inputs="bug.npz")


def test_a_piece_is_not_saved_over_another_file(cli):
    save("other.onnx", ELU)
    with pytest.raises(onnxrecipe.InputError, match="holds something else"):
        onnxrecipe.verify(FUSED, runtime=Chip(chip.fusion), save="other.onnx")
    assert onnx.load("other.onnx") == ELU and not Path("other.npz").exists()


def test_apply_refuses_what_is_wrong_there_and_names_the_node(cli):
    recipe = saved_recipe(rule("y = Neg(x)", "y = Mul(x, -1)"))
    done = cli("apply", recipe, save("m.onnx", FUSED), "-o", "out.onnx", "--runtime", command("fusion"))
    assert done.status == 1 and "r.yaml:5:" in done.err and "# c: float32[1, 4, 8]" in done.err
    assert not Path("out.onnx").exists()


def test_apply_runs_the_very_files_that_it_writes(cli):
    seen = {}

    def runtime(path, inputs):
        seen.update({each.name: each.read_bytes() for each in Path(path).parent.iterdir()})
        results = Chip()(path, inputs)
        Path(path).write_bytes(b"a compiler may do this")
        return results

    result = onnxrecipe.apply("simplify", ROOT / "models/external_data.onnx", "out.onnx", runtime=runtime)
    assert seen == {name: Path(name).read_bytes() for name in ("out.onnx", "out.onnx.data")}
    assert result.checks[-1].line.startswith("verified: in runtime: same results")


def test_a_command_that_only_compiles_gives_the_evidence_ran(cli):
    assert cli("apply", "simplify", DETECTOR, "-o", "o.onnx", "--runtime", script(""), "--report", "r.json").status == 0
    check = json.loads(Path("r.json").read_text())["models"][0]["checks"][-1]
    assert (check["subject"], check["evidence"], check["verified"]) == ("in my runtime.py", "ran", False)


@pytest.mark.parametrize(
    ("change", "tolerance", "is_right"),
    [
        (np.squeeze, None, True),
        (np.ravel, None, False),
        (lambda each: each * 1.01, None, False),
        (lambda each: each * 1.01, 0.02, True),
        (lambda each: each * np.nan, 0.02, False),
    ],
)
def test_how_results_are_compared(change, tolerance, is_right):
    def runtime(path, inputs):
        results = list(Chip()(path, inputs).values())
        return list(map(change, results)) if "PRelu" in ops(onnx.load(path)) else results

    assert bool(onnxrecipe.verify(FUSED, runtime=runtime, runtime_tolerance=tolerance)) == is_right


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("np.savez(outputs, result=np.zeros(3))", 'there is no output "y"'),
        ("np.save(outputs, np.zeros(3))", "It needs numpy.savez"),
        ("open(outputs, 'w').write('text')", "no .npz file"),
        ("sys.stdout.buffer.write(b'\\xff\\x1b[2J' * 3_000_000 + b'\\nthe end\\x07'); sys.exit(3)", "the end\\x07"),
    ],
)
def test_a_broken_command_is_status_2(cli, code, said):
    done = cli("verify", DETECTOR, "--runtime", script(code))
    assert done.status == 2 and "fails on a trivial model too" in done.err and said in done.err
    assert len(done.err) < 5000 and "\x1b" not in done.err


@pytest.mark.parametrize(
    ("runtime", "said"), [("opencvv", 'Did you mean "opencv"'), ("'a", "cannot split"), ("", "empty")]
)
def test_a_runtime_that_cannot_start(cli, runtime, said):
    done = cli("verify", DETECTOR, "--runtime", runtime)
    assert done.status == 2 and said in done.err


def test_the_bundled_onnxruntime_takes_a_provider(cli):
    assert cli("verify", DETECTOR, "--runtime", "onnxruntime CPUExecutionProvider").status == 0
    assert cli("verify", DETECTOR, "--runtime", "onnxruntime NoSuchProvider").status == 2


def test_a_crash_is_shrunk():
    [fault] = onnxrecipe.verify(ELU, runtime=command("crash")).faults
    assert (fault.kind, fault.nodes, fault.message) == ("crashed", ["b"], signal.strsignal(signal.SIGSEGV))


def require_gone(file):
    """A process that was killed may wait for a parent to collect it."""
    for pid in file.read_text().split():
        for _ in range(600):
            state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
            if not state.strip() or state.strip().startswith("Z"):
                break
            time.sleep(0.1)
        else:
            pytest.fail(f"process {pid} is still running")


def test_a_hang_is_a_fault_and_leaves_no_process(tmp_path, monkeypatch):
    monkeypatch.setenv("CHIP_PIDS", str(tmp_path / "pids"))
    hangs = script_that_hangs(tmp_path)
    [fault] = onnxrecipe.verify(ELU, runtime=hangs, runtime_timeout=2).faults
    assert (fault.kind, fault.nodes) == ("late", ["b"])
    require_gone(tmp_path / "pids")


def script_that_hangs(folder):
    """In the shell, so that even a busy machine answers in time where it does not hang."""
    path = folder / "hangs.sh"
    path.write_text('if grep -q Elu "$1"; then sleep 600 & echo $$ $! >> "$CHIP_PIDS"; wait; fi\n')
    return shlex.join(["sh", str(path)])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_ours(tmp_path, number):
    pids, environment = tmp_path / "pids", os.environ | {"CHIP_PIDS": str(tmp_path / "pids"), "TMPDIR": str(tmp_path)}
    words = ["-m", "onnxrecipe", "verify", save(tmp_path / "m.onnx", ELU), "--runtime", script_that_hangs(tmp_path)]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731, since a background job ignores it
    with subprocess.Popen(
        [sys.executable, *words], env=environment, stderr=subprocess.PIPE, preexec_fn=restore
    ) as ours:
        while not (pids.exists() and pids.read_text()):
            assert ours.poll() is None
            time.sleep(0.05)
        ours.send_signal(number)
        assert b"Traceback" not in ours.stderr.read()
    require_gone(pids)


def test_one_failure_without_a_cause_is_no_fault():
    found = onnxrecipe.verify(chain(40), runtime=Chip(fails_at={1}))
    assert found and "without a cause" in found.warnings[0]


def test_a_fault_that_shows_now_and_then_is_one():
    found = onnxrecipe.verify(chain(40, _21=DILATED), runtime=Chip(now_and_then=chip.dilations))
    assert "n21" in found.faults[0].nodes and len(found.faults[0].nodes) <= 3
