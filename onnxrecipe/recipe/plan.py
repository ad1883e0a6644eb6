"""A loaded recipe: its steps, in the tree that `use`, `when` and `repeat` make of them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeAlias

from msgspec import Struct

from onnxrecipe.errors import FitError, InputError, Place
from onnxrecipe.files.writing import Pieces
from onnxrecipe.graph import history
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Declaration, Model
from onnxrecipe.lang.scope import Definition, Scope
from onnxrecipe.lang.tree import Guard
from onnxrecipe.lang.values import Value
from onnxrecipe.lowering.report import FitReport
from onnxrecipe.recipe.document import Item, Json
from onnxrecipe.recipe.params import Param
from onnxrecipe.recipe.repositories import Pin
from onnxrecipe.rewrite.engine import Attempts
from onnxrecipe.spec.ops import OpKey


class Exported(Protocol):
    """What an export has made."""

    @property
    def document(self) -> Json: ...

    @property
    def is_a_model(self) -> bool:
        """Whether it has `files`, which a runtime is to compute with."""

    def files(self, path: Path) -> dict[Path, Pieces]:
        """For an output of that name. The one that a runtime is given is the last."""

    def of(self, model: Model) -> Exported:
        """Another model, by the same table. Raises FitError."""

    def title_of(self, result: str) -> str | None:
        """Of the record that makes a tensor."""


class Member(Struct, frozen=True):
    """One of several models that a step has made."""

    name: str
    model: Model
    entries: Sequence[Entry] = ()  # that are still to be run on it
    fits: bool | None = None  # the target, if one has made the cuts


class Several(Struct, frozen=True):
    members: Sequence[Member]
    are_parts: bool  # of one whole; otherwise each stands by itself


FOLDER = "/"  # in place of an ending, for a step that makes several models


class Log(Struct):
    """What passes between a step and the session, beyond the effect. It lasts over the rounds of a repeating step."""

    explain: bool  # `explain` is running, and wants to know of every miss
    measure: Callable[[], Mapping[str, float]] = dict  # how large each float tensor gets, if the model is run
    warnings: list[str] = []
    matches: int | None = None
    attempts: Attempts | None = None
    fit_report: FitReport | None = None  # of a lowering
    export: Exported | None = None
    several: Several | None = None


class Step(Struct, frozen=True):
    @abstractmethod
    def run(self, model: Model, log: Log) -> Effect:
        """Raises FitError if the model does not fit."""

    @property
    def endings(self) -> Sequence[str]:
        """That the output may have, if the step writes other files than a model. The first is the default."""
        return ()


class Once(Step, frozen=True):
    """What `once: true` puts before a recipe's steps. One run may use it twice with other values, as for two inputs."""

    recipe: str
    values: str

    def run(self, model: Model, log: Log) -> Effect:
        use = f"{self.recipe} with {self.values}"
        if history.was_applied(model, self.recipe) or use in model.journal.recipes:
            raise FitError(f"{self.recipe} was already applied to this model")
        model.journal.recipes.add(use)
        return KeptResults()


Part: TypeAlias = "Step | Entry"


class Entry(Struct, frozen=True, eq=False):
    """Its parts run in order. The steps among them make one line of the report."""

    key: str
    place: Place
    parts: Sequence[Part]
    when: Sequence[Guard] = ()
    repeat: bool = False
    rule: str | None = None  # its id, if it is one rule of a `rewrite`
    recipe: str | None = None  # its name, if it is another recipe
    strict: bool = False  # that recipe says so
    accept_doubts: bool = False


def final_step(parts: Sequence[Part]) -> tuple[Entry, Sequence[str]] | None:
    """The entry that writes other files than one model, with its endings, if the parts end in one."""
    entry = parts[-1] if parts else None
    if not isinstance(entry, Entry) or not entry.parts:
        return None
    last = entry.parts[-1]
    if isinstance(last, Step):
        return (entry, last.endings) if last.endings else None
    return final_step(entry.parts)


class Recipe(Struct, frozen=True):
    name: str
    path: Path
    description: str
    params: Mapping[str, Param]
    scope: Scope
    definitions: Mapping[str, Definition]  # its own; the scope has those that it imports too
    entries: Sequence[Entry]
    has_steps: bool  # a file of definitions has none
    tests: Sequence[Item]
    strict: bool
    warnings: Sequence[str]  # of what it, or a recipe that it uses, may not mean as it is written
    files: frozenset[Path]  # all that it read
    pins: frozenset[Pin]  # the repositories that some of those come from
    digest: str  # of its content and theirs; comments, line ends and encoding do not count

    @property
    def values(self) -> Mapping[str, Value]:
        return self.scope.params

    @property
    def data_files(self) -> set[Path]:
        """Those of its files that are no recipes."""
        return {file for file in self.files if file.suffix.lower() not in (".yaml", ".yml")}

    @property
    def ops(self) -> Mapping[OpKey, Declaration]:
        return self.scope.declared

    def require_steps(self) -> Recipe:
        if not self.has_steps:
            raise InputError(f"{self.name} has no `steps`", hint="A file of definitions goes under another's `import`.")
        return self
