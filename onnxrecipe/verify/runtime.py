"""onnxruntime, at arm's length."""

from __future__ import annotations

import importlib.util
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxrecipe import limits
from onnxrecipe.errors import gist

MISSING = "onnxruntime is not installed (it comes with the extra `verify`)"
_WORKER = Path(__file__).with_name("worker.py")
_UNSUPPORTED = re.compile(
    "NOT_IMPLEMENTED|not a registered function/op|No Op registered|official "
    "released onnx opset|Unsupported model IR|No opset import"
)


class RunError(Exception):
    """A model did not load, or did not run."""

    def __init__(self, message: str, *, loading: bool = False, unsupported: bool = False) -> None:
        super().__init__(message)
        self.loading = loading
        self.unsupported = unsupported  # the fault is the runtime's, not the model's


class Runtime:
    """A worker process, started when first needed, and a folder for the models that it gets."""

    def __init__(self) -> None:
        self.available = importlib.util.find_spec("onnxruntime") is not None
        self._worker: subprocess.Popen[bytes] | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        if self._folder:
            self._folder.cleanup()

    @property
    def folder(self) -> Path:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="onnxrecipe-", ignore_cleanup_errors=True)
        return Path(self._folder.name)

    def start(self) -> None:
        """Let the worker do its imports while this process does other work."""
        if self.available and self._worker is None:
            pipe = subprocess.PIPE
            self._worker = subprocess.Popen(
                [sys.executable, "-P", _WORKER], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
            )

    def run(self, path: Path, feeds: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
        """The outputs of the model for each feed."""
        self.start()
        worker = self._worker
        if worker is None or worker.stdin is None or worker.stdout is None:
            raise RunError(MISSING, loading=True, unsupported=True)
        timer = threading.Timer(limits.RUNTIME_SECONDS, worker.kill)
        timer.start()
        try:
            pickle.dump((str(path), list(feeds)), worker.stdin)
            worker.stdin.flush()
            stage, reply = pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = worker.wait()
            self._stop()
            late = timer.finished.wait(0.1)
            raise RunError(
                f"onnxruntime took over {limits.RUNTIME_SECONDS} s"
                if late
                else f"onnxruntime crashed (status {status})"
            ) from None
        finally:
            timer.cancel()
        if stage == "done":
            return list(reply)
        raise RunError(_tidy(reply, path), loading=stage == "load", unsupported=bool(_UNSUPPORTED.search(reply)))

    def _stop(self) -> None:
        if self._worker is not None:
            self._worker.kill()
            with suppress(OSError), self._worker:  # closes the pipes, and waits
                self._worker = None


def _tidy(message: str, path: Path) -> str:
    """onnxruntime's message without its codes, its source files and its C++ signatures."""
    message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", message.replace(f"Load model from {path} failed:", ""))
    return gist(re.sub(r"\S+\.(cc|h|cpp):\d+ (.*?\)( const)?( \[with .*?\])? )?", "", message))
