"""A compiled rule, and the search for its matches."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.errors import Error, Place
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import Effect
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import guards
from onnxrecipe.lang.env import Budget, Env
from onnxrecipe.lang.patterns import Pattern
from onnxrecipe.lang.tree import Block, Guard, Let, Symbol
from onnxrecipe.rewrite.matcher import STEPS_PER_GUARD, Match, Matcher, Miss


class Query(Struct, frozen=True):
    """A pattern with its guards, and the `let` that they may use."""

    pattern: Pattern
    where: tuple[Guard, ...]
    let: Let


class Rule(Struct, frozen=True, dict=True):
    id: str
    place: Place
    query: Query
    replace: Block
    effect: Effect  # what the rule says of each of its replacements
    allow_shared: bool = False
    repeat: bool = False
    deduplicate: bool = False
    keep_name: Symbol | None = None
    keep_place: Symbol | None = None

    @cached_property
    def context(self) -> list[Symbol]:
        """The results that `replace` reads. They stay, so others may use them too."""
        return [symbol for symbol in self.query.pattern.results.values() if symbol in self.replace.reads]

    @cached_property
    def taken_over(self) -> dict[Symbol, Symbol]:
        """Each result that `replace` assigns too, with the variable that it is there."""
        assigns = self.replace.assigns
        return {symbol: assigns[name] for name, symbol in self.query.pattern.results.items() if name in assigns}


class Found(Struct):
    """A match whose guards hold."""

    match: Match
    env: Env

    def miss(self, query: Query, place: Place, reason: str) -> Miss:
        return Miss(self.match.nodes[0], len(self.match.plan.steps) + len(query.where) + 1, place, reason)


class Search:
    def __init__(self, model: Model, query: Query, explain: bool = False) -> None:
        self.model, self.query, self.explain = model, query, explain
        self.budget = Budget.for_step(model)
        self.matcher = Matcher(model, query.pattern, self.budget, explain)

    def at(self, node: ir.Node) -> Iterator[Found | Miss]:
        return map(self._guarded, self.matcher.attempts(node))

    def _guarded(self, match: Match | Miss) -> Found | Miss:
        if isinstance(match, Miss):
            return match
        env = Env(self.model, match.bindings.copy(), Budget(parent=self.budget), consulted=match.consulted.copy())
        try:
            for index, guard in enumerate(self.query.where):
                self.budget.spend(STEPS_PER_GUARD)
                if objection := guards.objection(guard, env, self.explain):
                    return Miss(match.nodes[0], len(match.plan.steps) + 0.5 + index, *objection)
        except Error as error:
            error.details.append(f"at node {walk.title(match.nodes[0])}")
            raise
        return Found(match, env)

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
