"""What the callers of a function pass to it. A node of the function has to be right for each of them."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.graph import walk
from onnxrecipe.graph.journal import Entry, Event
from onnxrecipe.graph.model import Cache, Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import Fact


def attributes(model: Model, node: ir.Node, name: str) -> list[ir.Attr | None]:
    """What an attribute that refers to the caller's is in each call; None where the caller leaves it out."""
    return [call.attributes_of(node).get(name) for call in _calls(model, walk.home(node))]


def facts(model: Model, graph: ir.Graph, value: ir.Value) -> list[Fact]:
    """What a tensor of `graph` is in each call. Outside functions, that is one fact."""
    return [call[value] for call in _calls(model, graph)] or [shapes.fact(model, value)]


def common_fact(model: Model, graph: ir.Graph, value: ir.Value) -> Fact:
    """What is known of a tensor, with its type, its rank and its values where all calls agree on them."""
    known = shapes.fact(model, value)
    if not model.in_function(graph):
        return known
    first, *others = facts(model, graph, value)
    if first.is_concrete and all(first.is_identical(each) for each in others):
        return first
    dtype = first.dtype if all(each.dtype == first.dtype for each in others) else None
    shape = None
    if first.shape is not None and all(
        each.shape is not None and len(each.shape) == len(first.shape) for each in others
    ):
        shape = tuple(dims.unknown() for _ in first.shape)
    return known.filled_from(Fact(dtype, shape))


def _calls(model: Model, graph: ir.Graph) -> list[Inference]:
    if not model.in_function(graph):
        return []
    return _Calls.of(model).of_function(model.root_of(graph))


class _Calls(Cache):
    """Inference inside each call of each function. A conversion keeps all results, so it is good until the next one."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._found: dict[ir.Graph, list[Inference]] = {}

    def notice(self, entries: Sequence[Entry]) -> None:
        if any(event is Event.MEANING for event, _ in entries):
            self._found = {}

    def of_function(self, graph: ir.Graph) -> list[Inference]:
        if graph not in self._found:
            self._found[graph] = []  # a damaged model may have a function that calls itself
            self._found[graph] = [
                outer.inside(caller, outer.inputs_of(caller))
                for caller in self.model.callers(graph)
                for outer in self._around(caller)
            ]
        return self._found[graph]

    def _around(self, node: ir.Node) -> list[Inference]:
        root = self.model.root_of(walk.home(node))
        return [shapes.inference(self.model)] if root is self.model.graph else self.of_function(root)
