"""Answers "what is this tensor's shape and type", as the model is now."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import reused_names
from onnxrecipe.analysis.inference import Inference, Outcome
from onnxrecipe.graph import walk
from onnxrecipe.graph.journal import Entry, Event
from onnxrecipe.graph.model import Cache, Model
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.kinds import is_graph, is_node, is_tensor
from onnxrecipe.spec.ops import Op


def fact(model: Model, value: ir.Value) -> Fact:
    return _Shapes.of(model).inference[value]


def inputs_of(model: Model, node: ir.Node) -> tuple[Fact | None, ...]:
    """None for an input that is absent."""
    return _Shapes.of(model).inference.inputs_of(node)


def outcome(model: Model, node: ir.Node) -> Outcome:
    return _Shapes.of(model).inference.outcome(node)


def inference(model: Model) -> Inference:
    """For questions of the kind "what if". It is good until the next edit."""
    return _Shapes.of(model).inference


def stand_in(model: Model, fact: Fact, name: str | None = None) -> ir.Value:
    """A tensor of which this is known, for new nodes to read. It is no part of the model."""
    value = ir.Value(name=name)
    inference(model).known[value] = fact
    return value


def call_of(model: Model, node: ir.Node) -> Call:
    """The node as a call. Shapes are inferred only if something asks for them."""

    def input_fact(index: int) -> Fact | None:
        value = node.inputs[index] if index < len(node.inputs) else None
        return None if value is None else fact(model, value)

    op = model.op_of(node) or Op(node.domain, node.op_type, (), {}, ())
    return Call(op, node.attributes.data, input_fact, len(node.inputs), len(node.outputs))


class _Shapes(Cache):
    """An edited node is inferred again. Only if that gives something else is all after it forgotten."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._inputs = reused_names.input_facts(model)
        self.inference = Inference(model, self._inputs)

    def notice(self, entries: Sequence[Entry]) -> None:
        model = self.model
        changed = (subject for event, subject in entries if event is Event.CHANGED and is_tensor(subject))
        if any(value in self._inputs or (value.is_graph_input() and value.graph is model.graph) for value in changed):
            self._inputs = reused_names.input_facts(model)
            self._forget(value for value, fact in self._inputs.items() if self.inference.known.get(value) != fact)
            self.inference.known |= self._inputs
        edited: dict[ir.Node | ir.Value, None] = {}
        for event, subject in entries:
            if event is Event.MEANING:
                self.inference = Inference(model, self._inputs)
                return
            if subject is None or event not in (Event.ADDED, Event.REMOVED, Event.CHANGED):
                continue
            graph = subject if is_graph(subject) else subject.graph
            if is_graph(graph) and graph is not model.graph:
                self._forget(value for node in self._running(graph) for value in node.outputs)
            if is_node(subject):
                self._forget(self._formal_inputs(subject))
            if event is Event.REMOVED and not is_graph(subject):
                self.inference.drop(subject)
            elif event is Event.CHANGED and not is_graph(subject) and subject not in self._inputs:
                edited[subject if is_node(subject) else subject.producer() or subject] = None
        for item in edited:
            for value in self.inference.again(item):
                self._forget(self._dependents(value))

    def _forget(self, values: Iterable[ir.Value]) -> None:
        stack = list(values)
        while stack:
            value = stack.pop()
            if self.inference.known.pop(value, None) is not None:
                stack += self._dependents(value)

    def _dependents(self, value: ir.Value) -> Iterator[ir.Value]:
        """The tensors whose facts are worked out from that of `value`."""
        for node in value.consumers():
            yield from node.outputs
            yield from self._formal_inputs(node)
        if value.graph is not None and value.graph in self.model.owners:
            yield from self.model.owners[value.graph].outputs

    def _formal_inputs(self, node: ir.Node) -> list[ir.Value]:
        """The inputs of the bodies that a node holds, or of the function that it calls."""
        function = self.model.ir.functions.get(node.op_identifier()) if self.model.ir.functions else None
        graphs = [function.graph] if function else walk.bodies(node) if node.attributes.data else ()
        return [value for graph in graphs for value in graph.inputs]

    def _running(self, graph: ir.Graph) -> list[ir.Node]:
        """The nodes that run a body or a function, however indirectly."""
        found: list[ir.Node] = []
        graphs = [graph]
        for each in graphs:  # grows
            nodes = [self.model.owners[each]] if each in self.model.owners else self.model.callers(each)
            found += nodes
            graphs += {walk.home(node) for node in nodes}.difference(graphs)
        return found
