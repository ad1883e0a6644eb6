"""What the editor keeps up to date beside the graph, since onnx-ir cannot tell it quickly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import onnx_ir as ir

from onnxrecipe.graph import walk


class Index:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self.owners: dict[ir.Graph, ir.Node] = {}  # the If or Loop that holds each body
        # How many inputs of the model's nodes each tensor is. `Value.uses()` copies them all, which is
        # quadratic over a weight that thousands of nodes share.
        self.uses: Counter[ir.Value | None] = Counter()
        self.untidy = False  # an edit may have broken the order of nodes, or hidden a name from a body
        self._suffixes: Counter[str] = Counter()
        for graph in self.roots():
            for node in graph:
                self.add(node)

    def roots(self) -> list[ir.Graph]:
        return [self._model.graph, *(function.graph for function in self._model.functions.values())]

    def add(self, node: ir.Node) -> None:
        """Enter a node, with all that its bodies hold."""
        uses = self.uses
        for value in node.inputs:
            uses[value] += 1
        for body in walk.bodies(node) if node.attributes.data else ():
            self.owners[body] = node
            for inner in body:
                self.add(inner)

    @cached_property
    def names(self) -> set[str | None]:
        """Every name that a tensor or a node has or had."""
        return {name for graph in (*self.roots(), *self.owners) for name in _names_in(graph)}

    def fresh_name(self, wanted: str) -> str:
        name = wanted
        while name in self.names:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self.names.add(name)
        return name


def _names_in(graph: ir.Graph) -> Iterator[str | None]:
    yield from walk.tensors(graph)
    yield from (node.name for node in graph)
