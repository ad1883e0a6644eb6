"""Pairs the nodes of two graphs by structure, so that names and order make no difference."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping

import onnx_ir as ir

from onnxrecipe.analysis import constants, settings
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops


class Fingerprints:
    """Numbers that are equal where parts of graphs are equal. The two sides of a comparison share `table`."""

    def __init__(self, model: Model, table: dict[Hashable, int]) -> None:
        self.model, self._table = model, table
        self._weights: dict[ir.Value, int] = {}
        self.exact: dict[ir.Value, int] = {}  # of all that a tensor is computed from
        self.outline: dict[ir.Value, int] = {}  # the same, without attributes and weights
        self.future: dict[ir.Node, int] = {}  # of the ops between a node and the outputs
        self.local: dict[ir.Node, int] = {}  # of a node's op, attributes and weights
        for graph in model.roots():
            self._visit(graph, 0)

    def number(self, key: Hashable) -> int:
        return self._table.setdefault(key, len(self._table))

    def nodes(self, graph: ir.Graph) -> list[ir.Node]:
        """A Constant node is a weight, not a node."""
        return [node for node in graph if node.outputs and self.weight(node.outputs[0]) is None]

    def weight(self, value: ir.Value | None) -> int | None:
        if value is not None and value not in self._weights:
            tensor = value.const_value if value.const_value is not None else constants.stored(self.model, value)
            if tensor is None:
                return None
            self._weights[value] = self.number(constants.fingerprint(self.model, tensor))
        return None if value is None else self._weights[value]

    def _visit(self, graph: ir.Graph, depth: int) -> int:
        """Fingerprint a graph's tensors, and return the fingerprint of the whole."""
        for index, value in enumerate(graph.inputs):
            position = value.name if graph is self.model.graph else (depth, index)
            self.exact[value], self.outline[value] = (
                self.number(("input", position, self.weight(value))),
                self.number(("input", depth, index)),
            )
        nodes = self.nodes(graph)
        for node in nodes:
            key, weights = ops.key_of(node), tuple(self.weight(value) for value in walk.given_inputs(node))
            self.local[node] = self.number(
                (key, frozenset(settings.fingerprints(self.model, node).items()), _in_order(node, weights))
            )
            bodies = frozenset(
                (name, self._visit(each.value, depth + 1))
                for name, each in node.attributes.items()
                if each.type == ir.AttributeType.GRAPH and each.value is not None
            )
            exact = (
                self.local[node],
                bodies,
                _in_order(node, tuple(map(self.of, walk.given_inputs(node)))),
                len(node.outputs),
            )
            outline = (
                key,
                _in_order(node, tuple(self.outline.get(value) if value else None for value in walk.given_inputs(node))),
            )
            for index, value in enumerate(node.outputs):
                self.exact[value], self.outline[value] = (self.number((exact, index)), self.number((outline, index)))
        for node in reversed(nodes):
            readers = sorted(self.future.get(reader, -1) for reader in node.successors())
            self.future[node] = self.number(
                (ops.key_of(node), tuple(readers), any(value.is_graph_output() for value in node.outputs))
            )
        return self.number(
            (tuple(map(self.of, graph.outputs)), tuple(sorted(self.exact[node.outputs[0]] for node in nodes)))
        )

    def of(self, value: ir.Value | None) -> int | None:
        return self.exact[value] if value is not None and value in self.exact else self.weight(value)


def _in_order(node: ir.Node, items: tuple[int | None, ...]) -> tuple[int | None, ...]:
    return tuple(sorted(items, key=str)) if ops.commutes(node) else items


def pair(
    a: Fingerprints, b: Fingerprints, first: ir.Graph, second: ir.Graph, known: Mapping[ir.Node, ir.Node] = {}
) -> dict[ir.Node, ir.Node]:
    """Each node of `first` that has a counterpart in `second`. The surest signs of that are tried first."""
    pairs = {node: known[node] for node in first if node in known and known[node].graph is second}
    signs: list[Callable[[Fingerprints, ir.Node], Hashable]] = [
        lambda side, node: (side.exact[node.outputs[0]], side.future[node]),
        lambda side, node: side.exact[node.outputs[0]],
        lambda side, node: (side.outline[node.outputs[0]], side.future[node], side.local[node]),
        lambda side, node: (side.outline[node.outputs[0]], side.future[node]),
        lambda side, node: (side.future[node], side.local[node]),
        lambda side, node: (side.local[node], node.name or node.outputs[0].name),
        lambda side, node: side.outline[node.outputs[0]],
        lambda side, node: side.future[node],
        lambda side, node: (ops.key_of(node), node.name or node.outputs[0].name),
        lambda side, node: side.local[node],
    ]
    for sign in signs:
        taken, waiting = set(pairs.values()), defaultdict(list)
        for node in reversed(b.nodes(second)):
            if node not in taken:
                waiting[sign(b, node)].append(node)
        for node in a.nodes(first):
            if node not in pairs and (others := waiting.get(sign(a, node))):
                pairs[node] = others.pop()
    return pairs


def paired_bodies(pairs: Mapping[ir.Node, ir.Node]) -> list[tuple[ir.Graph, ir.Graph]]:
    return [
        (attribute.value, other.attributes[name].value)
        for node, other in pairs.items()
        for name, attribute in node.attributes.items()
        if attribute.value in walk.bodies(node)
        and name in other.attributes
        and other.attributes[name].value in walk.bodies(other)
    ]
