"""Operands that tell a node how long its sequences are: the lengths of an LSTM, and the count of a Loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.graph import walk
from onnxrecipe.spec import classes
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms.resizing.planning import Growth, Guess, RepairPlan, Site, Workshop
from onnxrecipe.transforms.resizing.regrowing import Known


class NewOperand(NamedTuple):
    position: int
    growth: Growth
    axes: dict[int, Dim]


def new_operand(site: Site, plan: RepairPlan, known: Known) -> NewOperand | Guess | None:
    call, node = site.call, site.node
    if node.op_type == "Loop":
        return _new_count(site, plan)
    if node.op_type in classes.RECURRENT:
        index, (time, batch) = 4, call.shape()[:2][:: -1 if call.get("layout") else 1]
    elif node.op_type == "ReverseSequence":
        index, time, batch = 1, call.shape()[call.get("time_axis")], call.shape()[call.get("batch_axis")]
    else:
        return None
    value, fact = node.inputs[index] if index < call.inputs else None, call.input(index)
    if value is None or fact is None or value in known.from_values or not site.is_moved(time):
        return None
    if any(map(site.variables.changes, fact.data or ())):  # they are taken from a shape
        return None
    if not np.all(known.read(value) == site.variables.was(time)):
        return Guess("its sequence lengths stay", can_leave=True)

    def build(shop: Workshop) -> ir.Value:
        return shop.folded(
            shop.builder.op("Expand", shop.number(time, fact.dtype or ir.DataType.INT32), shop.vector([batch]))
        )

    return NewOperand(index, Growth(build, ["the whole length"]), {0: batch})


def _new_count(site: Site, plan: RepairPlan) -> NewOperand | Guess | None:
    """A Loop that takes one element in each round, and took them all, goes on to do so."""
    node, count = site.node, site.node.inputs[0]
    if count is None or not constants.is_const(site.model, count):
        return None
    rounds = int(constants.read(site.model, count).ravel()[0])
    if (dim := _counted(node, plan, rounds)) is not None:
        return NewOperand(0, Growth(lambda shop: shop.number(dim, ir.DataType.INT64), ["the whole length"]), {})
    sizes = (each for value in walk.reads(node) for each in plan.shapes[value].shape or ())
    if any(site.variables.is_size(each) and site.variables.was(each) == rounds for each in sizes):
        return Guess(f"its count of {rounds} stays, and may have come from the old size", can_leave=True)
    return None


def _counted(loop: ir.Node, plan: RepairPlan, rounds: int) -> Dim | None:
    """The changing dim, of that old size, which the Loop's counter indexes."""
    pending = [walk.bodies(loop)[0].inputs[0]]
    for counter in pending:  # grows
        for node, index in counter.uses():
            shape = plan.shape_of(node, 0) if node.op_type == "Gather" and index == 1 else None
            dim = shape[node.attributes.get_int("axis", 0)] if shape else 0
            if plan.variables.changes(dim) and plan.variables.was(dim) == rounds:
                return dim
            pending += node.outputs if node.op_type in ("Identity", "Cast", "Unsqueeze", "Reshape") else ()
    return None


def loop_outputs(loop: ir.Node, facts: Inference, plan: RepairPlan, inferred: Sequence[Fact]) -> list[Fact]:
    """With the shapes that its repaired body keeps, and the count that it is going to have."""
    [body], results = walk.bodies(loop), list(inferred)
    carried = list(zip(body.inputs[2:], body.outputs[1:], strict=False))
    for index, (formal, result) in enumerate(carried[: len(results)]):
        if facts[formal].shape is not None and facts[formal].shape == facts[result].shape:
            results[index] = facts[formal]
    count = facts[loop.inputs[0]].data if loop.inputs and loop.inputs[0] is not None else None
    if count and (loop, 0) in plan.growths:
        count = (_counted(loop, plan, count[0]),)
    if count and plan.variables.changes(count[0]):
        for index, result in enumerate(body.outputs[1 : 1 + len(results)]):
            if index >= len(carried) and (shape := facts[result].shape) is not None:
                results[index] = Fact(facts[result].dtype, (count[0], *shape))
    return results
