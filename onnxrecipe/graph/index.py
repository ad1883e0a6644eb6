"""What the editor keeps up to date beside the graph, since onnx-ir cannot tell it quickly."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import onnx_ir as ir

from onnxrecipe.graph import walk
from onnxrecipe.spec.ops import OpKey


class Index:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self.owners: dict[ir.Graph, ir.Node] = {}  # the If or Loop that holds each body
        # How many inputs of the model's nodes each tensor is. `Value.uses()` copies them all, which is
        # quadratic over a weight that thousands of nodes share.
        self.uses: dict[ir.Value | None, int] = {}
        self.by_op: dict[OpKey, dict[ir.Node, None]] = defaultdict(dict)
        self.unordered: set[OpKey] = set()  # ops whose nodes `by_op` may list in another order than `nodes` does
        self.untidy = False  # an edit may have broken the order of nodes, or hidden a name from a body
        self._suffixes: Counter[str] = Counter()
        for graph in self.roots():
            self.add(graph)
        if not self.owners:
            self.unordered.clear()

    def roots(self) -> list[ir.Graph]:
        return [self._model.graph, *(function.graph for function in self._model.functions.values())]

    def nodes(self) -> Iterator[ir.Node]:
        for graph in (*self.roots(), *self.owners):
            yield from graph

    def add(self, nodes: Iterable[ir.Node]) -> None:
        """Enter nodes, with all that their bodies hold."""
        uses, by_op = self.uses, self.by_op
        for node in nodes:
            for value in node.inputs:
                uses[value] = uses.get(value, 0) + 1
            key = node.domain, node.op_type
            by_op[key][node] = None
            self.unordered.add(key)
            if node.attributes.data:
                for body in walk.bodies(node):
                    self.owners[body] = node
                    self.add(body)

    def remove(self, node: ir.Node) -> None:
        """Only the node itself, and not what its bodies hold."""
        for value in node.inputs:
            self.uses[value] -= 1
        del self.by_op[node.domain, node.op_type][node]
        if self.owners:
            for body in walk.bodies(node):
                del self.owners[body]

    def put_in_order(self) -> None:
        """Let `by_op` list the nodes as `nodes` does."""
        self.by_op.clear()
        self.unordered.clear()
        for node in self.nodes():
            self.by_op[node.domain, node.op_type][node] = None

    @cached_property
    def names(self) -> set[str | None]:
        """Every name that a tensor or a node has or had."""
        named: list[ir.Node | ir.Value] = []
        for graph in (*self.roots(), *self.owners):
            named += *graph.inputs, *graph.initializers.values()
        for nodes in self.by_op.values():
            named += *nodes, *[value for node in nodes for value in node.outputs]
        return {each.name for each in named}

    def fresh_name(self, wanted: str) -> str:
        name, names = wanted, self.names
        while name in names:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        names.add(name)
        return name
