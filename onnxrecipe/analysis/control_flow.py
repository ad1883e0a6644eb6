"""Shapes into and out of If, Loop and Scan. A dim that cannot be told is None."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxrecipe.graph import value_info, walk
from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Dim, Shape
from onnxrecipe.spec.facts import UNKNOWN, Fact
from onnxrecipe.spec.ops import Op
from onnxrecipe.spec.opsets import FIRST_SCAN_WITHOUT_BATCH

Lookup = Callable[[ir.Value], Fact]

OPS = ("If", "Loop", "Scan", "SequenceMap")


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
    scanned = index - states(owner)
    if scanned < 0:
        return outer._replace(data=None)
    return without_axis(outer, scan_setting(owner, "scan_input_axes", scanned))


def without_axis(fact: Fact, axis: int) -> Fact:
    if fact.shape is None:
        return Fact(fact.dtype)
    axis %= max(len(fact.shape), 1)
    return Fact(fact.dtype, fact.shape[:axis] + fact.shape[axis + 1 :])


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
            kept = states(node)
            first = inputs[kept]
            length = first.shape[scan_setting(node, "scan_input_axes", 0)] if first and first.shape else None
            results = [(fact or UNKNOWN)._replace(data=None) for fact in inputs[:kept]] + [
                _stacked(fact, scan_setting(node, "scan_output_axes", index), length)
                for index, fact in enumerate(inner[kept:])
            ]
    return (results + [UNKNOWN] * len(node.outputs))[: len(node.outputs)]


def if_shapes_stay(first_round: Lookup, op: Op, loop: ir.Node, inputs: Sequence[Fact | None]) -> list[Fact] | None:
    """The outputs of a Loop whose first round keeps the shapes of the carried values, as every round then does."""
    carried = [(fact or UNKNOWN)._replace(data=None) for fact in inputs[2:]]
    results = map(first_round, walk.bodies(loop)[0].outputs[1:])
    if any(old.shape is not None and old.shape != new.shape for old, new in zip(carried, results, strict=False)):
        return None
    return [*carried, *outputs(first_round, op, loop, inputs)[len(carried) :]][: len(loop.outputs)]


def _is_modern_scan(op: Op | None) -> bool:
    return op is not None and op.version >= FIRST_SCAN_WITHOUT_BATCH


def states(scan: ir.Node) -> int:
    return len(scan.inputs) - scan.attributes.get_int("num_scan_inputs", 1)


def scan_setting(scan: ir.Node, name: str, index: int) -> int:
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
