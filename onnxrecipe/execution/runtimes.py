"""The user's own runtime as an engine: a bundled script, any command, or a function."""

from __future__ import annotations

import math
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np

from onnxrecipe import bundle, limits
from onnxrecipe.errors import InputError, did_you_mean, gist
from onnxrecipe.execution.commands import Launcher
from onnxrecipe.execution.engines import CrashError, Feed, LoadError, Results, TimeLimitError
from onnxrecipe.execution.programs import Program
from onnxrecipe.files import writing

Function = Callable[[str, dict[str, np.ndarray]], object]

_SHOWN_LINES = 8
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Runtime(ABC):
    """It gives no results for a model that it only compiles. Use it in a `with`."""

    name: str
    is_judge = False
    identity: str  # differs for another runtime, or once its script is edited
    seconds: float = math.inf  # that a call may take
    usage: str  # for whoever has given a broken one

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._folder = Path(self._stack.enter_context(_temporary_folder()))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, program: Program, feeds: Sequence[Feed]) -> list[Results]:
        """Each call gets the files anew, since a compiler may change them, or leave others beside them."""
        found = []
        for feed in feeds:
            with _temporary_folder(self._folder) as folder:
                files = {Path(folder, "model", path.name): pieces for path, pieces in program.files().items()}
                writing.write(files)
                graph = program.skeleton.graph
                arrays = {info.name: _plain(feed[info.name]) for info in graph.input if info.name in feed}
                found.append(_by_name(self._call(list(files)[-1], arrays), [info.name for info in graph.output]))
        return found

    @abstractmethod
    def _call(self, model: Path, inputs: dict[str, np.ndarray]) -> Results | list[np.ndarray]: ...


def of(runtime: str | Function, python: Path | None = None, seconds: float | None = None) -> Runtime:
    if not isinstance(runtime, str):
        return _Called(runtime)
    try:
        words = [runtime] if os.path.isfile(runtime) else shlex.split(runtime)  # noqa: PTH113
    except ValueError as error:
        raise InputError(f"cannot split the runtime's command: {gist(error)}") from None
    if not words:
        raise InputError("the runtime is empty", hint=_choices())
    name, script = " ".join(Path(word).name for word in words), bundle.runtimes().get(words[0])
    if script or (words[0].endswith(".py") and os.path.isfile(words[0]) and (python or not shutil.which(words[0]))):  # noqa: PTH113
        words = [str(python or sys.executable), str(script or words[0]), *words[1:]]
    elif python:
        raise InputError("--runtime-python is for a bundled runtime or a .py file", hint="Put it into the command.")
    if not shutil.which(words[0]):
        hint = "" if python else f"{did_you_mean(words[0], bundle.runtimes())} {_choices()}".strip()
        raise InputError(f'the runtime cannot be started: there is no program "{words[0]}"', hint=hint)
    return _Command(name, words, seconds or limits.RUNTIME_SECONDS)


def _choices() -> str:
    return f"A runtime is a command, or one of: {', '.join(bundle.runtimes())}."


class _Command(Runtime):
    usage = "It has to take MODEL INPUTS.npz OUTPUTS.npz. For a bundled one, see --runtime-python."

    def __init__(self, name: str, words: Sequence[str], seconds: float) -> None:
        self.name, self.seconds, self._words = name, seconds, words
        self.identity = repr([(word, os.path.isfile(word) and Path(word).stat().st_mtime_ns) for word in words])  # noqa: PTH113

    def __enter__(self) -> Self:
        super().__enter__()
        self._launcher = Launcher(self._folder)
        self._stack.callback(self._launcher.close)
        return self

    def _call(self, model: Path, inputs: dict[str, np.ndarray]) -> Results:
        folder = model.parent.parent
        given, outputs = folder / "inputs.npz", folder / "outputs.npz"
        writing.write({given: [as_npz(inputs)]})
        try:
            status, printed = self._launcher.run([*self._words, str(model), str(given), str(outputs)], self.seconds)
        except OSError as error:
            raise InputError(f"the runtime {self.name} cannot be started: {error.strerror}") from None
        said = _end_of(printed, model)
        if status is None:
            raise TimeLimitError(f"{said}\nit took over {self.seconds:.0f} s".strip(), self.name)
        if status < 0:
            raise CrashError(f"{said}\n{signal.strsignal(-status) or 'killed'}".strip(), self.name)
        if status:
            raise LoadError(said or f"it ended with status {status}", self.name)
        if outputs.with_name(f"{outputs.name}.npy").exists():
            raise LoadError(f"it has written {outputs.name}.npy, as numpy.save does. It needs numpy.savez", self.name)
        try:
            return _read(outputs) if outputs.exists() else {}
        except Exception as error:  # numpy has many ways to say that
            raise LoadError(f"its outputs are no .npz file of arrays: {_end_of(gist(error), model)}") from None


class _Called(Runtime):
    usage = "It has to take the path of a model and a map of inputs, and to return the outputs."

    def __init__(self, function: Function) -> None:
        self._function, self.name = function, getattr(function, "__name__", type(function).__name__)
        self.identity = f"{getattr(function, '__module__', '')}.{self.name}"

    def _call(self, model: Path, inputs: dict[str, np.ndarray]) -> Results | list[np.ndarray]:
        try:
            given = self._function(str(model), {name: array.copy() for name, array in inputs.items()})
            if isinstance(given, list | tuple):
                return list(map(np.array, given))
            if not isinstance(given, Mapping | None):
                raise TypeError(f"it has to return the outputs as a map or a list, and not {type(given).__name__}")
            return {name: np.array(each) for name, each in (given or {}).items()}
        except (Exception, SystemExit) as error:
            raise LoadError(_end_of(f"{type(error).__name__}: {error}", model), self.name) from None


def _by_name(results: Results | list[np.ndarray], outputs: Sequence[str]) -> Results:
    """numpy.savez calls arrays arr_0, arr_1 and so on, if it gets them without names."""
    if isinstance(results, list):
        return dict(zip(outputs, results, strict=False))
    unnamed = {f"arr_{index}": name for index, name in enumerate(outputs) if f"arr_{index}" not in outputs}
    return {unnamed.get(key, key): each for key, each in sorted(results.items(), key=lambda item: item[0] in unnamed)}


def _temporary_folder(parent: Path | None = None) -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="onnxrecipe-", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(f"cannot make a temporary folder: {error.strerror}") from None


def _plain(array: np.ndarray) -> np.ndarray:
    """In a type that numpy saves without a pickle, and reads without ml_dtypes."""
    array = np.asarray(array)
    return (
        array.astype(str) if array.dtype == object else array.astype(np.float32) if array.dtype.kind == "V" else array
    )


def as_npz(arrays: Mapping[str, np.ndarray]) -> bytes:
    """numpy.savez would take an array called `file` for its own argument."""
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _plain(array), allow_pickle=False)
    return buffer.getvalue()


def _read(path: Path) -> Results:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return {name: np.asarray(each) for name, each in archive.items()}


def _end_of(printed: str, model: Path) -> str:
    """Its last lines, without colours and without our temporary folder."""
    for folder in model.parents[0], model.parents[1]:
        printed = printed.replace(f"{folder}{os.sep}", "")
    lines = [gist(line) for line in _COLOUR.sub("", printed).splitlines() if re.search(r"\w", line)]
    return "\n".join(lines[-_SHOWN_LINES:])
