"""The built-in engines, onnxruntime and onnx's reference evaluator, in a worker process."""

from __future__ import annotations

import importlib.util
import math
import pickle
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from onnxrecipe import limits
from onnxrecipe.errors import InputError, gist
from onnxrecipe.execution import worker
from onnxrecipe.execution.engines import Engine, Feed, LoadError, Results, RunError, TimeLimitError, UnsupportedError

if TYPE_CHECKING:
    from onnxrecipe.execution.programs import Program

_SCRIPT = Path(worker.__file__)
_FAILURES = {"load": LoadError, "run": RunError, "unsupported": UnsupportedError}
_SHORTER = 10  # times less patience: with the reference, which is slow on large tensors, and after a first timeout
_START_SECONDS = 300  # for a worker to import onnxruntime, which is no part of a model's time
_WATCH_SECONDS = 0.1  # between two looks at the clock


class _Builtin(Struct, frozen=True):
    worker: Worker
    name: str
    loader: str  # the worker's word for it
    patience: float = 1
    is_judge: bool = True

    def run(self, program: Program, feeds: Sequence[Feed]) -> Sequence[Results | RunError]:
        reply = self.worker.ask(self, program, feeds)
        if isinstance(reply, tuple):
            raise self._error(*reply)
        return [self._error(*each) if isinstance(each, tuple) else each for each in reply]

    def _error(self, kind: str, message: str) -> RunError:
        return _FAILURES[kind](gist(message), self.name)


class _Watchdog:
    """Kills a process that is late. One thread serves all requests, since most take less time than starting one."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.deadline = math.inf
        self.has_killed = False
        self._dismissed = threading.Event()
        self._thread = threading.Thread(target=self._watch, args=[process], daemon=True)
        self._thread.start()

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        while not self._dismissed.wait(_WATCH_SECONDS):
            if time.monotonic() > self.deadline:
                self.has_killed = True
                process.kill()

    def dismiss(self) -> None:
        self._dismissed.set()
        self._thread.join()


class Worker:
    """The process, which starts when it is first needed, and a folder for the large models that it gets."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._watchdog: _Watchdog | None = None
        self._folder = Path(tempfile.gettempdir(), f"onnxrecipe-{secrets.token_hex(8)}")
        self._loaded: deque[tuple[_Builtin, Program]] = deque(maxlen=worker.KEPT)
        self._patience = 1.0
        # In the order in which they are tried; none without onnxruntime.
        self.engines: Sequence[Engine] = ()
        if importlib.util.find_spec("onnxruntime"):
            reference = _Builtin(self, "onnx's reference", "reference", 1 / _SHORTER)
            self.engines = _Builtin(self, "onnxruntime", "plain"), reference
        self.optimizing: Engine = _Builtin(self, "onnxruntime", "optimizing", is_judge=False)  # with nodes fused

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def start(self) -> None:
        """Let the worker do its imports while this process does other work."""
        if self.engines and self._process is None:
            command, pipe = [sys.executable, "-P", str(_SCRIPT), str(self._folder)], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)

    def ask(self, engine: _Builtin, program: Program, feeds: Sequence[Feed]) -> Any:
        """The worker's reply."""
        source: int | bytes | str
        if (engine, program) in self._loaded:
            source, weights = self._loaded.index((engine, program)), dict[str, worker.Stored]()
        else:
            light, weights = program.lightened()
            source = light.to_bytes() if light is program or light.is_light() else str(light.save(self._made_folder()))
        seconds = limits.RUNTIME_SECONDS * engine.patience * self._patience
        reply = self._exchange((source, weights, engine.loader, list(feeds)), seconds, engine.name)
        if isinstance(source, bytes) and not weights and not isinstance(reply, tuple):
            self._loaded.append((engine, program))
        return reply

    def _made_folder(self) -> Path:
        try:
            self._folder.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make a temporary folder: {error.strerror}") from None
        return self._folder

    def _exchange(self, request: object, seconds: float, name: str) -> Any:
        self.start()
        process, is_starting = self._process, self._watchdog is None
        assert process is not None and process.stdin is not None and process.stdout is not None
        watchdog = self._watchdog = self._watchdog or _Watchdog(process)
        try:
            if is_starting:
                watchdog.deadline = time.monotonic() + _START_SECONDS
                pickle.load(process.stdout)
                is_starting = False
            watchdog.deadline = time.monotonic() + seconds
            pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            self._stop()
            if watchdog.has_killed:
                self._patience = 1 / _SHORTER
                late = f"it did not start in {_START_SECONDS:g} s" if is_starting else f"it took over {seconds:g} s"
                raise TimeLimitError(late, name) from None
            raise RunError(f"{name} crashed (status {status})", name) from None
        finally:
            watchdog.deadline = math.inf

    def _stop(self) -> None:
        self._loaded.clear()
        if self._watchdog is not None:
            self._watchdog.dismiss()
            self._watchdog = None
        if self._process is not None:
            self._process.kill()
            with suppress(OSError), self._process:  # closes the pipes, and waits
                self._process = None
