"""How steps name tensors and nodes: by name, or by pattern."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.errors import FitError, Mistakes, Place, at, count, one_of
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import blocks
from onnxrecipe.lang.evaluation import evaluate
from onnxrecipe.lang.functions import arrays
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Expression, Symbol
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.rewrite.binding import tensors_in
from onnxrecipe.rewrite.matcher import Miss
from onnxrecipe.rewrite.rule import Found, Query, Search
from onnxrecipe.steps import wildcards


def node_hits(model: Model, patterns: Sequence[str]) -> dict[str, wildcards.Hit]:
    """By the titles of the nodes."""
    titles = dict.fromkeys(walk.title(node) for node in model.nodes()) if patterns else {}
    names = wildcards.expand(patterns, titles, "node")
    for name in names:
        if name not in titles:
            raise FitError(f'the model has no node "{name}"', hint=one_of(name, sorted(titles)))
    return names


def node_names(model: Model, patterns: Sequence[str]) -> list[str]:
    return list(node_hits(model, patterns))


class Selected(Struct):
    tensors: list[ir.Value] = []
    names: dict[ir.Value, str] = {}  # that some are to get
    by_wildcard: set[ir.Value] = set()


class Selection(Struct, frozen=True):
    """A list of names and of patterns."""

    members: Sequence[Item | _Picks]

    @classmethod
    def load(cls, item: Item, scope: Scope) -> Selection:
        return cls([_Picks.load(each, scope) if isinstance(each.value, dict) else each for each in item.listed()])

    def find(self, model: Model) -> Selected:
        found = Selected()
        for member in self.members:
            with at(member.place):
                if isinstance(member, _Picks):
                    member.add_to(found, model)
                    continue
                hits = wildcards.expand(
                    [member.text], walk.tensors(model.graph) if "*" in member.text else (), "tensor"
                )
                found.tensors += map(model.tensor, hits)
                found.by_wildcard.update(model.tensor(name) for name, hit in hits.items() if hit.parts)
        found.tensors = list(dict.fromkeys(found.tensors))
        return found


class _Picks(Struct, frozen=True):
    """`{match, where, pick}`."""

    query: Query
    picks: Mapping[Symbol, Item | None]  # each with the name, or the names, for its tensors
    expect: parts.Expectation | None
    order: Expression | None
    place: Place

    @classmethod
    def load(cls, item: Item, scope: Scope) -> _Picks:
        mistakes = Mistakes()
        query, scope = parts.query(item, scope, mistakes)
        if query is None:
            mistakes.raise_all()
        assert query is not None
        tensors = {name: each for name, each in query.pattern.symbols.items() if each in query.pattern.tensors}
        named = item.entries("pick")
        wanted = named or {each.text: each for each in item.listed("pick") if not isinstance(each.value, dict)}
        for name, each in wanted.items():
            if name not in tensors:
                mistakes.add(each.error(f'"{name}" is not a tensor of the pattern', one_of(name, tensors)))
        mistakes.raise_all()
        picks = {tensors[name]: item["pick"].get(name) for name in wanted} or dict.fromkeys(query.pattern.last_results)
        order = blocks.expression(key.source, scope) if (key := item.get("order")) else None
        return cls(query, picks, parts.Expectation.load(item.get("expect")), order, item.place)

    def add_to(self, selected: Selected, model: Model) -> None:
        attempts = Search(model, self.query, explain=True).all()
        found = [each for each in attempts if isinstance(each, Found) and each.match.nodes[0].graph is model.graph]
        misses = (each for each in attempts if isinstance(each, Miss))
        details = nearest.lines if (nearest := max(misses, key=lambda miss: miss.progress, default=None)) else []
        if not found:
            raise FitError("the pattern matches nothing in the main graph", details=details)
        if self.expect:
            self.expect.check("the pattern", len(found), details)
        picked = {
            symbol: {value: self._key(each) for each in found for value in tensors_in(each.match.bindings[symbol])}
            for symbol in self.picks
        }
        keys = {value: key for each in picked.values() for value, key in each.items()}
        in_order = sorted(filter(keys.__contains__, walk.tensors(model.graph).values()), key=keys.__getitem__)
        selected.tensors += in_order
        for symbol, names in self.picks.items():
            if names is not None:
                values = [value for value in in_order if value in picked[symbol]]
                selected.names |= zip(values, _names(names, len(values)), strict=True)

    def _key(self, found: Found) -> float:
        return arrays.number(found.env, evaluate(self.order, found.env)) if self.order else 0


def _names(item: Item, number: int) -> list[str]:
    """A * stands for the position among the tensors."""
    if isinstance(item.value, str) and "*" in item.text:
        return [item.text.replace("*", str(position)) for position in range(number)]
    if len(item.names()) != number:
        message = f"the pattern picks {count(number, 'tensor')} for {count(len(item.names()), 'name')}"
        raise FitError(message, item.place, hint='Give a list, or one name with a * for the number, as in "head*".')
    return item.names()
