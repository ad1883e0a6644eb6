"""How steps name tensors: by name, as "the only one", or by pattern."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxrecipe.errors import FitError, Mistakes, Place, at, one_of, some
from onnxrecipe.graph import dims, facts, walk
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.source import Scope
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.rewrite import obstacles
from onnxrecipe.rewrite.matcher import Miss
from onnxrecipe.rewrite.rule import Query, Search


def choose(values: Sequence[ir.Value], name: str | None, role: str, hint: str) -> ir.Value:
    """The input or output called `name`; without a name, the only one."""
    named = {str(value.name): value for value in values}
    if name is None and len(named) != 1:
        raise FitError(
            f"the model has {len(named)} {role}s ({some(list(named))}), so the step has to say which", hint=hint
        )
    if name is not None and name not in named:
        raise FitError(f'the model has no {role} "{name}"', hint=one_of(name, named))
    return values[0] if name is None else named[name]


def require_nodes(model: Model, names: Sequence[str]) -> None:
    labels = {walk.label(node) for node in model.graph} if names else set()
    for name in names:
        if name not in labels:
            raise FitError(f'the model has no node "{name}"', hint=one_of(name, sorted(labels)))


def fits(given: facts.Fact, wanted: facts.Fact) -> bool:
    """Whether a tensor can be fed to an input. A named dynamic dim does not fit a fixed one."""
    pairs = zip(given.shape or (), wanted.shape or (), strict=False)
    loose = any(isinstance(size, int) and dims.is_symbolic(dim) and not dims.is_unknown(dim) for dim, size in pairs)
    return not loose and not given.contradicts(wanted)


def require_runnable(fragment: Fragment, place: Place) -> None:
    for node in fragment.nodes:
        if conflict := fragment.model.facts.outcome(node).conflict:
            raise FitError(f"the new node {walk.label(node)} cannot run: {conflict}", place)


def declare_interface(model: Model, value: ir.Value) -> None:
    """Annotate a tensor that is about to be an input or an output, which ONNX wants typed and ranked."""
    inferred, declared = model.facts[value], facts.declared(value)
    fact = inferred if inferred.contradicts(declared) else inferred.filled_from(declared)
    if fact.other is None and (fact.dtype is None or fact.shape is None):
        node = value.producer()
        raise FitError(
            f'"{value.name}" needs a type and a rank, and inference gives {fact}'
            + (f", at node {walk.label(node)}" if node else ""),
            hint="State them with `annotate`, or with `shape` and `dtype` where the step has those.",
        )
    facts.declare(value, fact)


@dataclass(frozen=True)
class Selection:
    """A list of names, or `{match, where, pick}`."""

    names: tuple[Item, ...]
    query: Query | None
    picks: tuple[str, ...]
    expect: parts.Expectation | None
    place: Place

    @classmethod
    def load(cls, item: Item, scope: Scope) -> Selection:
        if not isinstance(item.value, dict):
            return cls(tuple(item.listed()), None, (), None, item.place)
        mistakes = Mistakes()
        query, _ = parts.query(item, scope, mistakes)
        tensors = [name for name in query.pattern.names if name in query.pattern.tensors] if query else []
        for pick in item.listed("pick") if query else ():
            if pick.text not in tensors:
                mistakes.add(pick.error(f'"{pick.text}" is not a tensor of the pattern', one_of(pick.text, tensors)))
        mistakes.raise_all()
        assert query is not None
        picks = item.names("pick") or query.pattern.plans[0][0].assigns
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
        picked = set(obstacles.tensors(match.bindings[name] for match in found for name in self.picks))
        return [value for value in model.tensors().values() if value in picked]
