"""The nodes that go into exactly one part, and what each of them needs of the others.

Constants and what follows from sizes alone, such as a causal mask, are left out: each part computes those again.
"""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model

Assignment = Mapping[ir.Node, int]  # the part of each node. One never comes before a part that it reads from.

LIGHT = 1 << 12  # bytes of weights


class Outline:
    def __init__(self, model: Model, repeats_sizes: bool = True, repeats_dequantizing: bool = False) -> None:
        """With `repeats_dequantizing`, each part dequantizes what it reads, so that integers cross the cuts."""
        self.model = model
        self.needs: dict[ir.Node, set[ir.Node]] = {}  # in the order of the graph
        self.weights: dict[ir.Node, int] = {}  # bytes
        live, varying = set(walk.upstream(model.graph.outputs)), constants.depending_on_values(model)
        behind: dict[ir.Node | None, set[ir.Node]] = {None: set()}  # the nearest of our nodes, at or before each
        for node in filter(live.__contains__, model.graph):
            before = set[ir.Node]().union(*(behind[value.producer()] for value in walk.reads(node)))
            if constants.is_const(model, node.outputs[0]):
                behind[node] = before
                continue
            weight = self._weight(node)
            is_cheap = varying.isdisjoint(node.outputs) and weight < LIGHT and node.op_type != "Size"
            is_reader = node.op_type == "DequantizeLinear" and not node.outputs[0].is_graph_output()
            if (repeats_sizes and is_cheap) or (repeats_dequantizing and is_reader):
                behind[node] = before
            else:
                behind[node], self.needs[node], self.weights[node] = {node}, before, weight

    def _weight(self, node: ir.Node) -> int:
        fixed = [value for value in walk.reads(node) if constants.is_const(self.model, value)]
        return constants.weight_bytes(self.model, [*walk.upstream(fixed), node])
