"""How steps name tensors and nodes: by name, or by pattern."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxrecipe.errors import FitError, Mistakes, Place, at, one_of
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Symbol
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.rewrite.binding import tensors_in
from onnxrecipe.rewrite.matcher import Miss
from onnxrecipe.rewrite.rule import Query, Search


def require_nodes(model: Model, names: Sequence[str]) -> None:
    labels = {walk.title(node) for node in model.graph} if names else set()
    for name in names:
        if name not in labels:
            raise FitError(f'the model has no node "{name}"', hint=one_of(name, sorted(labels)))


@dataclass(frozen=True)
class Selection:
    """A list of names, or `{match, where, pick}`."""

    names: tuple[Item, ...]
    query: Query | None
    picks: tuple[Symbol, ...]
    expect: parts.Expectation | None
    place: Place

    @classmethod
    def load(cls, item: Item, scope: Scope) -> Selection:
        if not isinstance(item.value, dict):
            return cls(tuple(item.listed()), None, (), None, item.place)
        mistakes = Mistakes()
        query, _ = parts.query(item, scope, mistakes)
        tensors = (
            {name: each for name, each in query.pattern.symbols.items() if each in query.pattern.tensors}
            if query
            else {}
        )
        for pick in item.listed("pick") if query else ():
            if pick.text not in tensors:
                mistakes.add(pick.error(f'"{pick.text}" is not a tensor of the pattern', one_of(pick.text, tensors)))
        mistakes.raise_all()
        assert query is not None
        picks = [tensors[name] for name in item.names("pick")] or query.pattern.plans[0][0].assigns
        return cls((), query, tuple(picks), parts.Expectation.load(item.get("expect")), item.place)

    def find(self, model: Model) -> list[ir.Value]:
        if self.query is None:
            named = []
            for item in self.names:
                with at(item.place):
                    named.append(model.tensor(item.text))
            return list(dict.fromkeys(named))
        attempts = Search(model, self.query, explain=True).all()
        found = [
            each.match for each in attempts if not isinstance(each, Miss) and each.match.nodes[0].graph is model.graph
        ]
        nearest = max(
            (each for each in attempts if isinstance(each, Miss)), key=lambda miss: miss.progress, default=None
        )
        details = [f"nearest miss: {nearest.reason}"] if nearest else []
        if not found:
            raise FitError("the pattern matches nothing in the main graph", self.place, details=details)
        if self.expect:
            self.expect.check("the pattern", len(found), details)
        picked = set(tensors_in(*(match.bindings[symbol] for match in found for symbol in self.picks)))
        return [value for value in walk.tensors(model.graph).values() if value in picked]
