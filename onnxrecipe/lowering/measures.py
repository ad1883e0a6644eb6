"""What the search asks about a node or a replacement."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable

import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.analysis import constants, finiteness, shapes
from onnxrecipe.graph import walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes
from onnxrecipe.spec.facts import Fact

_NODE_COST = 1000  # beside one for each element that it reads or writes


def signature(model: Model, node: ir.Node) -> Hashable:
    """Something that is equal for nodes that look the same."""
    attributes = tuple(
        (name, each.value if isinstance(each.value, Hashable) else repr(each.value))
        for name, each in node.attributes.data.items()
    )
    inputs = tuple(value and (shapes.fact(model, value), constants.is_const(model, value)) for value in node.inputs)
    return node.domain, node.op_type, node.version, len(node.outputs), attributes, inputs


def surroundings(model: Model, nodes: Iterable[ir.Node]) -> Hashable:
    """Something that is equal for nodes that look the same, and whose neighbours do."""

    def around(value: ir.Value) -> Hashable:
        readers = () if constants.is_const(model, value) else value.consumers()
        neighbours = Counter(
            signature(model, each)
            for each in (value.producer(), *readers)
            if each is not None and each.graph is not None
        )
        is_finite = readers and finiteness.extent(model, value).is_finite
        return frozenset(neighbours.items()), value.is_graph_output(), is_finite

    return tuple((signature(model, node), *map(around, filter(None, (*node.inputs, *node.outputs)))) for node in nodes)


def is_known(model: Model, node: ir.Node) -> bool:
    """Whether its results can be computed now."""
    if not node.outputs or walk.bodies(node):
        return False
    results = [shapes.fact(model, value) for value in node.outputs if value.name != ""]
    if all(fact.is_concrete for fact in results):
        return True
    return constants.is_const(model, node.outputs[0]) and sum(map(_size, results)) <= limits.ARRAY_ELEMENTS


def removed_by(replacement: Replacement, gone: frozenset[ir.Node]) -> frozenset[ir.Node]:
    """The matched nodes that nothing would need any more."""
    own, removed = set(replacement.fragment.nodes), set[ir.Node]()

    def is_needed(value: ir.Value) -> bool:
        readers = (each for each in value.consumers() if each not in removed and each not in gone)
        if value in replacement.takeover:
            return not own.isdisjoint(readers)
        return value.is_graph_output() or value in replacement.takeover.values() or any(True for _ in readers)

    while more := [each for each in replacement.nodes if each not in removed and not any(map(is_needed, each.outputs))]:
        removed.update(more)
    return frozenset(removed)


def cost(model: Model, node: ir.Node) -> int:
    tensors = () if node.op_type in classes.RESHAPING else (*node.inputs, *node.outputs)  # those move no data
    return _NODE_COST + sum(_size(shapes.fact(model, value)) for value in tensors if value is not None)


def _size(fact: Fact) -> int:
    """A dim that is not a number counts as 1."""
    return math.prod(dim for dim in fact.shape or () if isinstance(dim, int))
