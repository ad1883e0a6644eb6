"""The process that runs models, and the folder that it reads large ones from."""

import errno
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import graph, refusal, result_of, rule, save, saved_recipe

import onnxrecipe
from onnxrecipe import limits
from onnxrecipe.execution import process, programs, worker
from onnxrecipe.execution.engines import TimeLimitError

pytestmark = pytest.mark.own_worker

NEG = graph("g (float[2] x) => (float[2] y) { y = Neg(x) }")
ENDLESS = graph("""g (float[N] x) => (float[N] y) <bool yes = {1}> {
    n = Neg(x)
    y = Loop( , yes, n) <body = b (int64 i, bool go, float[N] v) => (bool on, float[N] w) {
      on = Identity(go) w = Neg(v) }> }""")


def test_an_endless_loop_costs_the_time_limit_once(monkeypatch):
    waits, ask = [], process.Worker._exchange

    def counted(self, request, seconds, name):
        try:
            return ask(self, request, seconds, name)
        except TimeLimitError:
            waits.append(seconds)
            raise

    monkeypatch.setattr(limits, "RUNTIME_SECONDS", 4)
    monkeypatch.setattr(process.Worker, "_exchange", counted)
    check, *_ = result_of("- opset: 18", ENDLESS, verify="rules").checks
    assert (check.evidence, "took over 4 s" in check.text) == ("none", True)
    assert waits.count(4) == 1
    assert sum(waits) < 5


def test_a_slow_start_of_the_worker_is_not_charged_to_the_model(monkeypatch, tmp_path):
    slow = tmp_path / "slow.py"
    slow.write_text(f"import runpy, time; time.sleep(3); runpy.run_path({worker.__file__!r}, run_name='__main__')")
    monkeypatch.setattr(process, "_SCRIPT", slow)
    monkeypatch.setattr(limits, "RUNTIME_SECONDS", 2)
    assert result_of("- opset: 18", NEG, verify="rules").checks[0].verified


def test_a_worker_that_never_starts_is_given_up(monkeypatch, tmp_path):
    stuck = tmp_path / "stuck.py"
    stuck.write_text("import threading; threading.Event().wait()")
    monkeypatch.setattr(process, "_SCRIPT", stuck)
    monkeypatch.setattr(process, "_START_SECONDS", 0.1)
    check, *_ = result_of("- opset: 18", NEG, verify="rules").checks
    assert (check.evidence, "did not start" in check.text) == ("none", True)


def test_a_load_that_is_late_does_not_count_against_the_changed_model(monkeypatch):
    loads = []

    def late_but_for_the_second_load(self, engine, job, feeds):
        if not feeds:
            loads.append(job)
        if feeds or len(loads) == 1:
            raise TimeLimitError("it took over 30 s")
        return []

    monkeypatch.setattr(process.Worker, "ask", late_but_for_the_second_load)
    check, *_ = result_of("- opset: 18", ENDLESS, verify="rules").checks
    assert loads and check.evidence == "none"


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("name", ["SIGHUP", "SIGKILL"])
def test_the_worker_ends_with_its_parent(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "onnxrecipe", "apply", saved_recipe("- opset: 18"), save("m.onnx", ENDLESS)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as parent:
        [child] = wait_for(lambda: Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split())
        wait_for(lambda: int(Path(f"/proc/{child}/stat").read_text().split()[13]) > 100)  # it has looped for a while
        parent.send_signal(getattr(signal, name))
    wait_for(lambda: not is_running(child))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "r.yaml"]


def test_a_full_temporary_folder_does_not_turn_the_check_off(monkeypatch):
    def full(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = graph("g (float[1,512] x) => (float[1,512] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((512, 512), np.float32), "w"))
    wrong = rule("y = MatMul(x, w)", "y = Neg(x)")
    monkeypatch.setattr(Path, "mkdir", full)
    assert "changed the result" in refusal(wrong, model, verify="rules")
    monkeypatch.setattr(programs, "_IN_MEMORY", 1000)
    assert "No space left" in refusal(wrong, model, onnxrecipe.InputError, verify="rules")
