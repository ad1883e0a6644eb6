"""The chains of nodes that a `through` may stand for, each with the tensor at its far end. The longest come first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.values import Value
from onnxrecipe.spec import ops
from onnxrecipe.spec.kinds import is_tensor

Chains = Iterator[tuple[Sequence[ir.Node], Value]]


def up(model: Model, start: Value, may_pass: Callable[[ir.Node], bool]) -> Chains:
    nodes, ends = [], [start]
    while is_tensor(end := ends[-1]) and (node := end.producer()) and may_pass(node):
        if (source := _handed_on(model, node)) is None:
            break
        nodes.append(node)
        ends.append(source)
    return ((nodes[:length], ends[length]) for length in reversed(range(len(ends))))


def down(model: Model, start: Value, may_pass: Callable[[ir.Node], bool]) -> Chains:
    reached = [start]
    for value in reached:  # grows
        readers = value.consumers() if is_tensor(value) else ()
        passing = (node for node in readers if may_pass(node) and _handed_on(model, node) is value)
        reached += [result for node in passing for result in node.outputs if result.name]
    for end in reversed(reached):
        nodes, source = [], end
        while source is not start and is_tensor(source) and (node := source.producer()):
            nodes.append(node)
            source = _handed_on(model, node)
        yield nodes, end


def _handed_on(model: Model, node: ir.Node) -> ir.Value | None:
    """Its first input; or, where the order does not matter, the only one that is no constant."""
    if ops.commutes(node):
        varying = [value for value in node.inputs if value is not None and not constants.is_const(model, value)]
        if len(varying) == 1:
            return varying[0]
    return node.inputs[0] if node.inputs else None
