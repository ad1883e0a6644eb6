"""Runs a user's command so that none of its processes outlives the call, or this program."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

_CHUNK, _KEPT_BYTES = 1 << 16, 1 << 13  # of what a command prints, which may never end
_LAST_WORDS_SECONDS = 1  # a daemon that has left the process group may hold the pipe open

# Its input ends when we do, even by a kill. It then kills the last group that it was told of, and removes a folder.
_GUARD = """
import os, shutil, sys
group = int(([0] + sys.stdin.readlines())[-1])
try:
    if group:
        os.killpg(group, 9)
finally:
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class Exit(NamedTuple):
    status: int | None  # None if it took too long, and below 0 for a signal
    printed: str  # the end of it


class Launcher:
    def __init__(self, folder: Path) -> None:
        command, nowhere = [sys.executable, "-I", "-S", "-c", _GUARD, str(folder)], subprocess.DEVNULL
        self._guard = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stderr=nowhere, start_new_session=True)

    def close(self) -> None:
        self._guard.communicate()

    def run(self, words: Sequence[str], seconds: float) -> Exit:
        """Raises OSError if it cannot be started."""
        process = subprocess.Popen(
            words, 0, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        )
        tail: deque[int] = deque(maxlen=_KEPT_BYTES)
        reader = threading.Thread(target=_keep_end, args=(process.stdout, tail), daemon=True)
        try:
            self._tell_guard(process.pid)
            reader.start()
            status: int | None = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            _kill_all(process)
            self._tell_guard(0)
        reader.join(_LAST_WORDS_SECONDS)
        return Exit(status, bytes(tail.copy()).decode(errors="replace"))

    def _tell_guard(self, group: int) -> None:
        assert self._guard.stdin is not None
        with suppress(OSError):
            self._guard.stdin.write(b"%d\n" % group)


def _keep_end(stream: IO[bytes], tail: deque[int]) -> None:
    with stream:
        while chunk := stream.read(_CHUNK):
            tail.extend(chunk[-_KEPT_BYTES:])


def _kill_all(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()
