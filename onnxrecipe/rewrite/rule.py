"""A compiled rule, and the search for its matches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from onnxrecipe.errors import Error, Place, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.blocks import Block, Guard
from onnxrecipe.lang.env import AbsentError, Budget, Env
from onnxrecipe.lang.patterns import Pattern
from onnxrecipe.rewrite.matcher import Match, Matcher, Miss


@dataclass(frozen=True)
class Query:
    """A pattern with its guards. A guard may use what `let` computes; each line of that runs when first needed."""

    pattern: Pattern
    where: tuple[Guard, ...]
    let: Block


@dataclass(frozen=True)
class Rule:
    id: str
    place: Place
    query: Query
    replace: Block
    allow_shared: bool = False
    repeat: bool = False
    keep_name: str | None = None
    keep_place: str | None = None

    @cached_property
    def context(self) -> list[str]:
        """The results that `replace` reads. They stay, so others may use them too."""
        return [name for name in self.query.pattern.results if name in self.replace.reads]

    @cached_property
    def taken_over(self) -> list[str]:
        return [name for name in self.query.pattern.results if name in self.replace.assigns]


@dataclass(slots=True)
class Found:
    """A match whose guards hold."""

    match: Match
    env: Env
    computed: int  # how many lines of `let` have run

    def miss(self, query: Query, place: Place, reason: str) -> Miss:
        return Miss(self.match.nodes[0], len(self.match.nodes) + len(query.where) + 1, place, reason)


class Search:
    def __init__(self, model: Model, query: Query, explain: bool = False) -> None:
        self.model, self.query, self.explain = model, query, explain
        self.budget = Budget.for_step(model)
        self.matcher = Matcher(model, query.pattern, self.budget)
        lines = query.let.lines
        self._needs = [
            max(
                (index + 1 for index, line in enumerate(lines) if not guard.test.reads.isdisjoint(line.names)),
                default=0,
            )
            for guard in query.where
        ]

    def at(self, node: ir.Node) -> Iterator[Found | Miss]:
        for attempt in self.matcher.attempts(node):
            try:
                yield attempt if isinstance(attempt, Miss) else self._guarded(attempt)
            except Error as error:
                error.details.append(f"at node {walk.label(node)}")
                raise

    def _guarded(self, match: Match) -> Found | Miss:
        found = Found(match, Env(self.model, dict(match.bindings), Budget(parent=self.budget), consulted=[]), 0)
        for index, (guard, needed) in enumerate(zip(self.query.where, self._needs, strict=True)):
            self.budget.spend(10)
            try:
                self.compute(found, needed)
                why = guard.objection(found.env, self.explain)
            except (UndecidedError, AbsentError) as error:
                why = f"`{guard.test.text}` cannot be decided: {error.message}"
            if why is not None:
                return Miss(match.nodes[0], len(match.nodes) + 0.5 + index, guard.test.place, why)
        return found

    def compute(self, found: Found, lines: int) -> None:
        """Run `let` up to a line."""
        for line in self.query.let.lines[found.computed : lines]:
            line.run(found.env)
            found.computed += 1

    def all(self) -> list[Found | Miss]:
        """For each node that could end the pattern, its match or its nearest miss."""
        results: list[Found | Miss] = []
        for node in self.matcher.candidates():
            misses = []
            for attempt in self.at(node):
                if isinstance(attempt, Found):
                    results.append(attempt)
                    break
                misses.append(attempt)
            else:
                results.append(max(misses, key=lambda miss: miss.progress))
        return results
