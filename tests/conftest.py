import gc
import os
import signal
import sys
from contextlib import nullcontext
from typing import NamedTuple

import pytest

from onnxrecipe.cli import main
from onnxrecipe.commands import api
from onnxrecipe.execution.process import Worker

os.environ["ONNXRECIPE_DEBUG"] = "1"  # a crash is to fail a test, not to pass as a message
gc.set_threshold(50_000)  # by default, the collector scans the many imported modules over and over


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="module")
def worker():
    with Worker() as running:
        yield running


@pytest.fixture(autouse=True)
def worker_of_the_module(request, monkeypatch, worker):
    """Starting onnxruntime takes longer than most tests, so `apply` borrows it, as each model of one command does."""
    if not request.node.get_closest_marker("own_worker"):
        monkeypatch.setattr(api, "Worker", lambda: nullcontext(worker))


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["onnxrecipe", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        gc.unfreeze()
        gc.enable()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
