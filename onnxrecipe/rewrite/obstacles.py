"""Why a match whose conditions hold may still not be replaced."""

from __future__ import annotations

from collections.abc import Container, Iterable

import onnx_ir as ir

from onnxrecipe.errors import FitError, Place
from onnxrecipe.graph import walk
from onnxrecipe.graph.fragment import Fragment, Takeover
from onnxrecipe.lang.tree import Symbol
from onnxrecipe.rewrite.binding import tensors_in
from onnxrecipe.rewrite.matcher import Match
from onnxrecipe.rewrite.rule import Rule
from onnxrecipe.transforms.builder import Builder


def outside_use(rule: Rule, match: Match, gone: Container[ir.Node] = ()) -> tuple[Place, str] | None:
    """A use, outside the match and the nodes that are `gone`, of a result that the rule would do away with."""
    inside, replaced = set(match.nodes), _bound(match, rule.taken_over)
    for value in replaced:
        if value.producer() not in inside:  # as where a `through` stands for no node
            return rule.place, f'"{value.name}" is to be replaced, and no node of the match makes it'
    if rule.allow_shared or not rule.taken_over:
        return None
    staying: Container[ir.Node] = ()
    if rule.context:
        staying = set(walk.upstream(_bound(match, rule.context), lambda value: value.producer() not in inside))
    for position, node in enumerate(match.nodes):
        for value in node.outputs:
            if node in staying or value in replaced:
                continue
            for user, _ in value.uses():
                if user not in inside and user not in gone:
                    return _shared(match, position, value, f"also used by {walk.title(user)}")
            if value.is_graph_output():
                return _shared(match, position, value, "also a graph output")
    return None


def _bound(match: Match, symbols: Iterable[Symbol]) -> list[ir.Value]:
    tensors = []
    for symbol in symbols:
        tensors += tensors_in(match.bindings[symbol])
    return tensors


def _shared(match: Match, position: int, value: ir.Value, how: str) -> tuple[Place, str]:
    step = match.steps[position]
    name = next((each.name for each in step.assigns if match.bindings.get(each) is value), "")
    what = name or f'"{value.name}"'
    return step.place, f"{what} is {how}; `shared: allow` would keep it and rewrite all the same"


def no_change(fragment: Builder, takeover: Takeover) -> str | None:
    if not takeover:
        return None if fragment.new_outputs else "the replacement is the match itself"
    if len(takeover) == len(fragment.nodes) == 1 and fragment.nodes[0].op_type == "Identity":
        [old] = takeover
        node = old.producer()
        if node and node.op_type == "Identity" and node.inputs == fragment.nodes[0].inputs:
            return f'"{old.name}" is a graph output, and needs this Identity to keep its name'
    return None


def fits_in_place(rule: Rule, match: Match, fragment: Builder, takeover: Takeover) -> bool:
    """Whether the new nodes can simply stand where the last matched one does. Then there is no cycle."""
    fits = rule.query.pattern.roots == 1
    read: list[ir.Value] = []
    near: set[ir.Value | None] = set()
    for old, new in takeover.items():
        fits = fits and old.producer() is match.nodes[0]
        read.append(new)
    for node in fragment.nodes:
        read += walk.reads(node)
        near.update(node.outputs)
    for node in match.nodes:
        near.update(node.inputs, node.outputs)
    for value in read:
        if value not in near and value.graph is not None:  # as `tensor(name)` gives them
            _require_in_scope(value, fragment)
            fits = fits and (value.producer() is None or _feeds_a_producer(value, match))
    return fits


def _feeds_a_producer(value: ir.Value, match: Match) -> bool:
    """As in `producer(x).inputs`. It saves a search of all that lies upstream."""
    producers = (each.producer() for node in match.nodes for each in node.inputs if each is not None)
    return any(value in node.inputs for node in producers if node is not None)


def _require_in_scope(value: ir.Value, fragment: Builder) -> None:
    graph, owners = fragment.graph, fragment.model.owners
    while graph is not value.graph and graph in owners:
        graph = walk.home(owners[graph])
    if graph is not value.graph:
        raise FitError(f'the replacement reads "{value.name}", which is out of reach of this body or function')


def cycle(match: Match, fragment: Fragment, takeover: Takeover) -> str | None:
    """The new value of a result may depend on a reader of that result, or of another that depends on it."""
    own, matched = set(fragment.nodes), set(match.nodes)

    def feeding(old: ir.Value) -> set[ir.Value | None]:
        return {value for node in walk.upstream([old], lambda v: v.producer() not in matched) for value in node.inputs}

    # What feeds every replaced result cannot depend on any of them, so the search ends there.
    safe = set.intersection(*map(feeding, takeover)) - takeover.keys()

    def needed_by(new: ir.Value) -> set[ir.Value]:
        readers = (node for node in walk.upstream([new], safe.__contains__) if node not in own)
        return {value for node in readers for value in walk.reads(node) if value in takeover}

    needs = {old: needed_by(new) for old, new in takeover.items()}
    while free := [old for old, needed in needs.items() if needed.isdisjoint(needs)]:
        for old in free:
            del needs[old]
    return f'the replacement of "{next(iter(needs)).name}" would depend on its own result' if needs else None
