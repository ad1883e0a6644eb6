"""Which nodes around a replacement are run with it.

A replacement is first run by itself, on any values. If that finds a difference, the graph may rule those values out:
an input may be a mask, come from a Sigmoid, or be made from another input. So it is run again with the nodes that
give such guarantees. What a Conv or a MatMul gives could be anything, so the search for them ends there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import constants, finiteness, shapes
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs import domains
from onnxrecipe.spec import classes

_BOUNDED = {*classes.UNARY, *classes.NOT_NEGATIVE, *classes.NORMALIZATION, "LogSoftmax", "Max", "Min"} - {
    "Identity",
    "Neg",
}
_BOUNDED |= {"DequantizeLinear", "Trilu", "Where", "Pad", "ConstantOfShape", "Range", "EyeLike", "OneHot"}
_MOST_NODES = 200


def guarantees(model: Model, inputs: Collection[ir.Value], strangers: Collection[ir.Value]) -> set[ir.Node]:
    """`strangers` are the inputs that only the new nodes read. The rule relies on what the graph makes of them."""
    nearby = list(_light_upstream(model, inputs))
    bounded: set[ir.Value] = set()
    for node in nearby:
        operands = [value for value in walk.reads(node) if not constants.is_const(model, value)]
        is_square = node.op_type == "Pow" or (node.op_type == "Mul" and len(operands) == 2 and len(set(operands)) == 1)
        if node.op_type in _BOUNDED or is_square or all(_is_bounded(model, each, bounded) for each in operands):
            bounded.update(node.outputs)
        else:
            bounded.update(value for value in node.outputs if _is_bounded(model, value, ()))
    stays = set(nearby)
    found = set(walk.upstream(inputs, lambda value: value not in bounded or value.producer() not in stays))
    found |= _between_relatives(model, inputs, nearby)
    if strangers:
        found |= _downstream_of(strangers, list(walk.upstream(inputs, strangers.__contains__)))
    return found


def _is_bounded(model: Model, value: ir.Value, bounded: Collection[ir.Value]) -> bool:
    """Whole numbers and truth values always mean something. So does a mask, or whatever else may not be finite."""
    dtype, extent = shapes.fact(model, value).dtype, finiteness.extent(model, value)
    is_assumed = value.is_graph_input() and model.assumptions.of_input(value).limits is not None
    is_extreme = extent.peak >= domains.MASKING or extent.may_be_nan
    return value in bounded or is_assumed or is_extreme or (dtype is not None and not dtype.is_floating_point())


def _light_upstream(model: Model, inputs: Collection[ir.Value]) -> Iterator[ir.Node]:
    """The nearest nodes that make the inputs without weights or bodies, producers first."""
    near: dict[ir.Node, None] = {}
    ring = list(inputs)
    for value in ring:  # grows
        node = value.producer()
        if node is None or node in near or constants.is_const(model, value) or len(near) >= _MOST_NODES:
            continue
        if node.op_type not in classes.WEIGHTED and model.has_schema(node) and not walk.bodies(node):
            near[node] = None
            ring += walk.reads(node) if node.op_type not in classes.MEASURING else ()
    return walk.upstream(inputs, lambda value: value.producer() not in near)


def _between_relatives(model: Model, inputs: Collection[ir.Value], nearby: Sequence[ir.Node]) -> set[ir.Node]:
    """The nodes on the ways from a tensor to two or more of the inputs."""
    feeds: dict[ir.Value, set[ir.Value]] = {value: {value} for value in inputs}
    for node in reversed(nearby):
        reached = {each for value in node.outputs for each in feeds.get(value, ())}
        for value in walk.reads(node):
            if not constants.is_const(model, value):
                feeds.setdefault(value, set()).update(reached)
    forks = [
        value
        for value, reached in feeds.items()
        if len(reached) > 1
        and not any(feeds.get(each) == reached for node in value.consumers() for each in node.outputs)
    ]
    return _downstream_of(forks, nearby)


def _downstream_of(sources: Collection[ir.Value], nodes: Sequence[ir.Node]) -> set[ir.Node]:
    reached, found = set(sources), set()
    for node in nodes:
        if not reached.isdisjoint(walk.reads(node)):
            found.add(node)
            reached.update(node.outputs)
    return found
