"""The record of a model's edits. The editor writes it, and caches read it to learn what is stale."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import Protocol

import onnx_ir as ir

from onnxrecipe.errors import Place
from onnxrecipe.graph.fragment import Replacement


class Event(Enum):
    """What happened, and to what."""

    ADDED = auto()  # a node
    REMOVED = auto()  # a node, or an initializer
    CHANGED = auto()  # a node's inputs or attributes; a tensor's annotation or role; a graph's outputs
    RENAMED = auto()  # a node or a tensor
    SORTED = auto()  # a graph
    HEADER = auto()  # something that no tensor depends on
    MEANING = auto()  # what ops mean: an opset, a function or a declaration


Subject = ir.Node | ir.Value | ir.Graph | None
Entry = tuple[Event, Subject]


class Observer(Protocol):
    """Hears of each edit that could change the results, while the model is still as it was. It may raise."""

    def before_replacement(self, replacement: Replacement) -> None: ...

    def before_other_edit(self) -> None: ...


class Journal:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.observer: Observer | None = None
        self.place: Place | None = None  # of the recipe line that is at work
        self.origins: dict[ir.Node, Place] = {}  # the line that made each new node
        self.recipes: set[str] = set()  # that have been used in this run, and are not running now
        self.leaves_record = True  # of the recipe, in the model's metadata

    def __len__(self) -> int:
        return len(self.entries)

    def record(self, event: Event, subject: Subject = None) -> None:
        self.entries.append((event, subject))

    def since(self, position: int) -> Sequence[Entry]:
        """The edits after the journal had that length."""
        return self.entries[position:]

    def announce(self, replacement: Replacement | None = None) -> None:
        if self.observer and replacement:
            self.observer.before_replacement(replacement)
        elif self.observer:
            self.observer.before_other_edit()
