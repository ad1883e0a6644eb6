"""Shapes into and out of If, Loop and Scan. A dim that cannot be told is None."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxrecipe.graph import value_info, walk
from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Dim, Shape
from onnxrecipe.spec.facts import UNKNOWN, Fact
from onnxrecipe.spec.ops import Op

Lookup = Callable[[ir.Value], Fact]

OPS = ("If", "Loop", "Scan", "SequenceMap")
_SCAN_WITHOUT_BATCH = 9


def body_input(fact_of: Lookup, op: Op | None, owner: ir.Node, value: ir.Value) -> Fact:
    """What holds for an input of a body in every iteration."""
    declared = value_info.declared(value)
    index = list(walk.bodies(owner)[0].inputs).index(value) if owner.op_type in ("Loop", "Scan") else -1
    operand = owner.inputs[index] if 0 <= index < len(owner.inputs) else None
    if owner.op_type == "Loop" and index < 2:
        return declared
    if operand is None or (owner.op_type == "Scan" and not _is_modern_scan(op)):
        return Fact(declared.dtype, container=declared.container)
    outer = fact_of(operand)
    if owner.op_type == "Loop" or outer.shape is None:  # a carried value may change its shape
        return Fact(outer.dtype or declared.dtype, container=declared.container)
    scanned = index - _states(owner)
    if scanned < 0:
        return outer._replace(data=None)
    axis = _axis(owner, "scan_input_axes", scanned) % max(len(outer.shape), 1)
    return Fact(outer.dtype, outer.shape[:axis] + outer.shape[axis + 1 :])


def possible_bodies(node: ir.Node, inputs: Sequence[Fact | None]) -> list[ir.Graph]:
    """The node's bodies; for an If whose condition is known, the one that runs."""
    if node.op_type == "If" and inputs[0] is not None and inputs[0].is_concrete:
        return [node.attributes["then_branch" if all(inputs[0].data or ()) else "else_branch"].value]
    return walk.bodies(node)


def outputs(fact_of: Lookup, op: Op, node: ir.Node, inputs: Sequence[Fact | None]) -> list[Fact]:
    results: list[Fact] = []
    if node.op_type == "If" and len(walk.bodies(node)) == 2:
        branches = possible_bodies(node, inputs)
        results = [_either(*map(fact_of, pair)) for pair in zip(*(b.outputs for b in branches), strict=False)]
    elif node.op_type in ("Loop", "Scan") and walk.bodies(node):
        inner = [fact_of(value) for value in walk.bodies(node)[0].outputs[node.op_type == "Loop" :]]
        results = [Fact(fact.dtype) for fact in inner]
        if node.op_type == "Loop":
            carried = len(inputs) - 2
            results[carried:] = [_stacked(fact, 0, None) for fact in inner[carried:]]
        elif _is_modern_scan(op):
            states = _states(node)
            first = inputs[states]
            length = first.shape[_axis(node, "scan_input_axes", 0)] if first and first.shape else None
            results = [(fact or UNKNOWN)._replace(data=None) for fact in inputs[:states]] + [
                _stacked(fact, _axis(node, "scan_output_axes", index), length)
                for index, fact in enumerate(inner[states:])
            ]
    return (results + [UNKNOWN] * len(node.outputs))[: len(node.outputs)]


def _is_modern_scan(op: Op | None) -> bool:
    return op is not None and op.version >= _SCAN_WITHOUT_BATCH


def _states(scan: ir.Node) -> int:
    return len(scan.inputs) - scan.attributes.get_int("num_scan_inputs", 1)


def _axis(scan: ir.Node, name: str, index: int) -> int:
    axes = scan.attributes.get_ints(name)
    return axes[index] if axes else 0


def _either(first: Fact, second: Fact | None = None) -> Fact:
    if second is None or first == second:
        return first
    shape: Shape | None = None
    if first.shape is not None and second.shape is not None and len(first.shape) == len(second.shape):
        shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True))
    return Fact(first.dtype or second.dtype, shape)


def _stacked(fact: Fact, axis: int, length: Dim | None) -> Fact:
    if fact.shape is None:
        return Fact(fact.dtype)
    shape = [None if dims.is_unknown(dim) else dim for dim in fact.shape]
    shape.insert(axis % (len(shape) + 1), length)
    return Fact(fact.dtype, tuple(shape))
