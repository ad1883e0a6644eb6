"""onnxruntime and onnx's reference evaluator, at arm's length."""

from __future__ import annotations

import importlib.util
import itertools
import math
import os
import pickle
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct, field

from onnxrecipe import limits
from onnxrecipe.errors import InputError, gist
from onnxrecipe.verification import worker

Engine = Literal["onnxruntime", "reference"]
Datum = Any  # what an engine takes and gives for one input or output: an array, a list or a map of them, or None
Feed = Mapping[str, Datum]
Result = TypeVar("Result")

MISSING = "onnxruntime is not installed (it comes with the extra `verify`)"
_WORKER = Path(worker.__file__)
_UNSUPPORTED = re.compile(
    "NOT_IMPLEMENTED|not a registered function/op|No Op registered|official "
    "released onnx opset|Unsupported model IR|No opset import"
)
_SHORTER = 10  # times less patience: with the reference, which is slow on large tensors, and after a first timeout
_START_SECONDS = 300  # for a worker to import onnxruntime, which is no part of a model's time
_WATCH_SECONDS = 0.1  # between two looks at the clock
_keys = itertools.count()


class RunError(Exception):
    """A model did not load, or did not run."""

    def __init__(
        self, message: str, *, loading: bool = False, unsupported: bool = False, timed_out: bool = False
    ) -> None:
        super().__init__(message)
        self.loading = loading
        self.unsupported = unsupported  # the fault is the engine's, not the model's
        self.timed_out = timed_out

    @property
    def is_final(self) -> bool:
        """Whether other inputs are not worth trying."""
        return self.loading or self.timed_out


class Source(NamedTuple):
    model: bytes | Path
    weights: Mapping[str, worker.Stored]  # further inputs, which the worker reads by itself


class Job(Struct, frozen=True):
    """A model for an engine."""

    source: Callable[[], Source]  # asked for whenever the worker does not hold the model
    engine: Engine
    key: int = field(default_factory=lambda: next(_keys))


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


class Runtime:
    """A worker process, started when first needed, and a folder for the large models that it gets."""

    def __init__(self, threads: int = 0) -> None:
        """onnxruntime gets so many `threads` for a large model; by default, one for each core."""
        self._threads = threads
        self.available = importlib.util.find_spec("onnxruntime") is not None
        self._worker: subprocess.Popen[bytes] | None = None
        self._watchdog: _Watchdog | None = None
        self._folder = Path(tempfile.gettempdir(), f"onnxrecipe-{secrets.token_hex(8)}")
        self._loaded: deque[int] = deque(maxlen=worker.KEPT)
        self._timeouts = 0
        self._optimizes = False

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def interrupt(self) -> None:
        """From another thread: let the request that is under way fail at once, and every later one."""
        self.available = False
        if process := self._worker:
            process.kill()

    @property
    def folder(self) -> Path:
        try:
            self._folder.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make a temporary folder: {error.strerror}") from None
        return self._folder

    @contextmanager
    def optimizing(self) -> Iterator[None]:
        """Models that are loaded meanwhile get a default session, which fuses nodes."""
        self._optimizes = True
        try:
            yield
        finally:
            self._optimizes = False

    def start(self) -> None:
        """Let the worker do its imports while this process does other work."""
        if self.available and self._worker is None:
            pipe = subprocess.PIPE
            command = [sys.executable, "-P", str(_WORKER), str(self._threads), str(self._folder)]
            self._worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)

    def run(self, job: Job, feeds: Sequence[Feed], peaks: Sequence[int] = ()) -> list[list[Datum] | RunError]:
        """For each feed, the model's outputs or why there are none. Raises RunError if that holds for all.

        For the outputs at the positions in `peaks`, only the largest finite magnitude comes back.
        """
        source, weights = (None, {}) if job.key in self._loaded else job.source()
        seconds = limits.RUNTIME_SECONDS / (_SHORTER if job.engine == "reference" else 1)
        seconds /= _SHORTER**self._timeouts
        model = str(source) if isinstance(source, Path) else source
        engine = "optimizing" if self._optimizes and job.engine == "onnxruntime" else job.engine
        reply = self._ask((job.key, model, weights, engine, list(feeds), list(peaks)), seconds)

        def failure(message: str, loading: bool) -> RunError:
            unsupported = job.engine == "reference" or bool(_UNSUPPORTED.search(message))
            return RunError(_tidy(message), loading=loading, unsupported=unsupported)

        if isinstance(reply, str):
            raise failure(reply, loading=True)
        if isinstance(source, bytes) and not weights:
            self._loaded.append(job.key)
        return [failure(each, loading=False) if isinstance(each, str) else each for each in reply]

    def _ask(self, request: object, seconds: float) -> str | list[list[Datum] | str]:
        self.start()
        process = self._worker
        if process is None or process.stdin is None or process.stdout is None:
            raise RunError(MISSING, loading=True, unsupported=True)
        is_starting = self._watchdog is None
        watchdog = self._watchdog = self._watchdog or _Watchdog(process)
        try:
            if is_starting:
                watchdog.deadline = time.monotonic() + _START_SECONDS
                pickle.load(process.stdout)
                is_starting = False
            watchdog.deadline = time.monotonic() + seconds
            pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            reply: str | list[list[Datum] | str] = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            self._stop()
            if watchdog.has_killed:
                self._timeouts = 1
                late = f"it did not start in {_START_SECONDS:g} s" if is_starting else f"it took over {seconds:g} s"
                raise RunError(late, timed_out=True) from None
            raise RunError(f"onnxruntime crashed (status {status})") from None
        finally:
            watchdog.deadline = math.inf
        return reply

    def _stop(self) -> None:
        self._loaded.clear()
        if self._watchdog is not None:
            self._watchdog.dismiss()
            self._watchdog = None
        if self._worker is not None:
            self._worker.kill()
            with suppress(OSError), self._worker:  # closes the pipes, and waits
                self._worker = None


class Background:
    """A second worker for one long check, and a thread that waits for it while this one goes on editing."""

    def __init__(self) -> None:
        self.runtime = Runtime(threads=max((os.cpu_count() or 1) // 2, 1))  # it is not to slow the editing
        self.runtime.start()
        self._thread = ThreadPoolExecutor(1)

    def submit(self, check: Callable[[], Result]) -> Future[Result]:
        future = self._thread.submit(check)
        self._thread.submit(self.runtime.__exit__)  # so that an idle worker holds no memory
        return future

    def close(self) -> None:
        """A check that is still under way fails."""
        self.runtime.interrupt()
        self._thread.shutdown()
        self.runtime.__exit__()


def _tidy(message: str) -> str:
    """onnxruntime's message without its codes, its files and its C++ signatures."""
    message = re.sub(r" : \(.*\) -> \(.*\) , Error", ":", message)  # the list of a node's tensors would hide the cause
    message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", message)
    return gist(re.sub(r"\S+\.(cc|h|cpp):\d+ (.*?\)( const)?( \[with .*?\])? )?", "", message))
