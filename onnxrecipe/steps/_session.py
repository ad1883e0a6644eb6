"""One run of a recipe on a model: what the steps work on, and where they report."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxrecipe import limits
from onnxrecipe.errors import FitError, Place, at
from onnxrecipe.graph import facts
from onnxrecipe.graph.change import Picture
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.blocks import first_objection
from onnxrecipe.lang.env import Budget, Env
from onnxrecipe.recipe.loader import Entry
from onnxrecipe.rewrite.matcher import Miss
from onnxrecipe.verify.verifier import Verifier


@dataclass
class StepResult:
    """What one step did; or one rule, for a `rewrite`. The rounds of a repeated step are added up."""

    step: str
    place: str
    rule: str | None = None
    matches: int | None = None
    nodes_before: int = 0
    nodes_after: int = 0
    changed: bool = False
    interface: list[str] = field(default_factory=list)  # changed inputs and outputs
    notes: list[str] = field(default_factory=list)


@dataclass
class Trail:
    """What `explain` and the pictures of a report need to know about one rule."""

    wanted: str  # the ops that the pattern ends in
    matched: list[str] = field(default_factory=list)
    misses: dict[str, Miss] = field(default_factory=dict)
    picture: Picture | None = None


class Session:
    def __init__(
        self, model: Model, verifier: Verifier, *, explain: bool = False, on_step: Callable[[str], None] | None = None
    ) -> None:
        self.model, self.verifier, self.explain = model, verifier, explain
        self.results: dict[Any, StepResult] = {}
        self.trails: dict[Any, Trail] = {}
        self.warnings: list[str] = []
        self.document: Any = None  # what an export made
        self.exported = False
        self.place = Place("", 0, 0)  # of the step that is running
        self.last_change: Place | None = None
        self._on_step = on_step
        self._most_nodes = limits.NODES + limits.NODES_PER_NODE * model.node_count()

    def env(self, **variables: Any) -> Env:
        return Env(self.model, variables, Budget.for_step(self.model))

    def run(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            with at(entry.place), np.errstate(all="ignore"):  # in code, 1 / 0 is inf without a warning
                if objection := first_objection(entry.when, self.env()):
                    with self.reporting(entry.step, entry.key, entry.place) as result:
                        result.notes[:] = [f"skipped: {objection[1]}"]
                else:
                    self._repeat(entry)

    def _repeat(self, entry: Entry) -> None:
        limit = limits.REWRITES + 2 * limits.REWRITES_PER_NODE * self.model.node_count()
        for _ in range(limits.STEP_ROUNDS):
            revision, self.place = self.model.revision, entry.place
            earlier = {key: result.matches for key, result in self.results.items()}
            entry.step.run(self)
            if not entry.repeat or self.model.revision == revision:
                return
            if self.model.node_count() > limit:
                break
        busy = [f'"{result.rule}"' for key, result in self.results.items() if result.matches != earlier.get(key)]
        raise FitError(
            "this step never settles" + (f": rule {' and '.join(busy)} still matches" if busy else ""),
            hint="Its rules undo each other, or match their own replacements. Add a `where` guard, or drop `repeat`.",
        )

    @contextmanager
    def reporting(
        self, owner: object, step: str = "", place: Place | None = None, rule: str | None = None
    ) -> Iterator[StepResult]:
        """Measure what `owner`, a step or a rule, does inside the block."""
        model, step = self.model, step or type(owner).__name__.lower()
        revision, nodes, interface = model.revision, model.node_count(), self._interface()
        fresh = StepResult(step, str(place or self.place), rule, nodes_before=nodes, nodes_after=nodes)
        result = self.results.setdefault(id(owner), fresh)
        if self._on_step:
            self._on_step(rule or step)
        self.verifier.before_step()
        yield result
        if rule and model.node_count() > max(self._most_nodes, nodes):
            raise FitError(f'rule "{rule}" has grown the model to {model.node_count():,} nodes, over the limit', place)
        result.nodes_after += model.node_count() - nodes
        if model.revision != revision:
            result.changed, self.last_change = True, place or self.place
            result.interface += _differences(interface, self._interface())

    def _interface(self) -> dict[str, dict[str, str]]:
        sides = {"input": self.model.inputs, "output": self.model.graph.outputs}
        return {
            side: {str(value.name): str(facts.declared(value)) for value in values} for side, values in sides.items()
        }


def _differences(before: dict[str, dict[str, str]], after: dict[str, dict[str, str]]) -> list[str]:
    lines = []
    for side, old in before.items():
        new = after[side]
        lines += [
            f"{side} {name}: {old[name]} -> {new.get(name, 'gone')}" for name in old if old[name] != new.get(name)
        ]
        lines += [f"{side} {name}: new, {new[name]}" for name in new if name not in old]
    return lines
