"""Indices that name the sample as well as the position in it, as an export of `mask[samples, positions]` has them.

Exported at a batch of 1, they say "sample 0", and in a larger batch every sample would get the mask of the first.
Each such lookup becomes one along the positions alone, which is the same at a batch of 1 and follows any other.
"""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.resizing.planning import RepairPlan


def release(model: Model, plan: RepairPlan, leave: Collection[str]) -> list[str]:
    """Returns a note for each node that it replaces. If there are any, `plan` is out of date."""
    leading = (shape[0] for value in model.inputs if value in plan.shapes and (shape := plan.shapes[value].shape))
    batch = next((dim for dim in leading if plan.variables.old.get(dim) == 1), None)
    lookups = model.nodes_of([("", "Gather"), ("", "GatherND")]) if batch is not None else []
    from_values = constants.depending_on_values(model) if lookups else set()
    notes = []
    for node in lookups:
        if node.graph is not model.graph or walk.title(node) in leave or node.inputs[1] in from_values:
            continue
        shape, picks = (plan.shapes[value].shape or () for value in walk.reads(node))
        rows = dims.tidy(shape[0] / batch) if shape and dims.is_symbolic(shape[0]) else None
        has_batch = rows is not None and batch in dims.symbols(shape[0]) - dims.symbols(rows)
        if has_batch and len(picks) > 1 and picks[0] == 1:
            builder = Builder(model)
            result = _by_pairs(builder, node, rows) if node.op_type == "GatherND" else _in_flat(builder, node, rows)
            if result is not None:
                notes.append(f"{walk.title(node)}: its indices named the first sample, and now apply to each")
                editor.inherit(model, builder.nodes[-1], node)
                editor.splice(model, builder, {node.outputs[0]: result})
    return notes


def _by_pairs(builder: Builder, node: ir.Node, rows: dims.Dim) -> ir.Value | None:
    """Each index is a pair of the sample and the position."""
    data, indices = walk.reads(node)
    try:
        pairs = constants.read(builder.model, indices)
    except UndecidedError:
        return None
    if rows != 1 or node.attributes.get_int("batch_dims") or pairs.shape[-1] != 2 or pairs[..., 0].any():
        return None
    return builder.op("Gather", data, builder.constant(pairs[0, ..., 1], "positions"), axis=1)


def _in_flat(builder: Builder, node: ir.Node, rows: dims.Dim) -> ir.Value | None:
    """The samples were flattened into one list, with `rows` positions each."""
    data, indices = walk.reads(node)
    fact = shapes.fact(builder.model, data)
    if rows == 1 or node.attributes.get_int("axis") or not fact.is_static:
        return None
    by_sample = builder.op("Reshape", data, [1, *(fact.shape or ())])
    return builder.op("Gather", by_sample, builder.op("Squeeze", indices, axes=[0]), axis=1)
