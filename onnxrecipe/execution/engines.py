"""What runs a model, and the ways in which that fails."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

from onnxrecipe.errors import UndecidedError

if TYPE_CHECKING:  # the command line starts the worker before it imports onnx
    from onnxrecipe.execution.programs import Program

Datum = Any  # one input or output: an array, a list or a map of them, or None
Feed = Mapping[str, Datum]
Results = Mapping[str, Datum]

MISSING = "onnxruntime is not installed (it comes with the extra `verify`)"


class RunError(UndecidedError):
    """A model fails on some inputs, or crashes the engine. Other inputs may do."""

    def __init__(self, cause: str, engine: str = "") -> None:
        super().__init__(cause)
        self.cause, self.engine = cause, engine

    def about(self, title: str) -> Self:
        if self.engine:
            self.message = f"{self.engine} cannot run {title}: {self.cause}"
        return self


class FinalError(RunError):
    """Other inputs are not worth trying."""


class LoadError(FinalError):
    """The engine rejects the model."""


class UnsupportedError(FinalError):
    """The engine lacks an op, a type or an opset. That is no fault of the model."""


class CrashError(FinalError):
    """A user's runtime has died of it."""


class TimeLimitError(FinalError):
    pass


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_judge(self) -> bool:
        """Whether it is to give what ONNX defines. Otherwise it shows what users get, shortcuts included."""

    def run(self, program: Program, feeds: Sequence[Feed]) -> Sequence[Results | RunError]:
        """For each feed, the outputs or why there are none. Raises RunError if that holds for all."""


Run = Callable[[Sequence[Feed]], Sequence[Results | RunError]]  # a model in some engine


def run_all(run: Run, feeds: Sequence[Feed]) -> list[Results]:
    """Raises RunError if any feed fails."""
    found = []
    for results in run(feeds) if feeds else ():
        if isinstance(results, RunError):
            raise results
        found.append(results)
    return found
