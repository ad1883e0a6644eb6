"""A decoder without an input for positions counts them from the length of its cache. A fixed cache cannot tell.

The model is worked out at two lengths that differ by one. A tensor that is one more at the second, in the same shape,
holds positions. It also holds places in the cache, as for a causal mask; those end in a tensor whose shape differs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.graph import editor, serialization, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dtypes
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.transforms import folding
from onnxrecipe.transforms.builder import Builder

_ARITHMETIC = ("Mul", "Div", "MatMul", "Einsum")
_LARGEST_FOLDED = 1 << 30  # bytes


class Use(NamedTuple):
    node: ir.Node
    operand: int
    offsets: Array  # of what it reads there, from the length of the cache


def uses(model: Model, shorter: Model, length: int) -> list[Use]:
    """Both are static, and the cache of `model` has that length."""
    candidates = list(_candidates(model, shorter))
    names = [str(walk.reads(node)[index].name) for node, index in candidates]
    found = []
    for (node, index), here, there in zip(candidates, _values(model, names), _values(shorter, names), strict=True):
        if here is not None and there is not None and here.shape == there.shape and np.all(here - there == 1):
            found.append(Use(node, index, here.astype(np.int64) - length))
    return found


def _candidates(model: Model, shorter: Model) -> Iterator[tuple[ir.Node, int]]:
    """Where sizes pick from a table of floats, or go into arithmetic on floats."""
    varying = constants.depending_on_values(model)
    of_sizes = [value for node in model.graph for value in node.outputs if value.name and value not in varying]
    growing = [
        value
        for value in of_sizes
        if (twin := shorter.find(str(value.name)))
        and shapes.fact(shorter, twin).shape != shapes.fact(model, value).shape
    ]
    for_places = set(walk.upstream(growing, varying.__contains__))
    for node in (each for each in model.graph if each not in for_places and not each.domain and each.inputs):
        dtype = shapes.fact(model, node.outputs[0]).dtype
        picks = node.op_type in (*classes.LOOKUP, "Slice") and node.inputs[0] not in varying
        indices = [1] if picks else range(len(node.inputs)) if node.op_type in _ARITHMETIC else ()
        for index in indices if dtype and dtype.is_floating_point() and len(node.inputs) > 1 else ():
            value = walk.reads(node)[index]
            if value not in varying and not constants.is_const(model, value) and shorter.find(str(value.name)):
                yield node, index


def _values(model: Model, names: list[str]) -> list[Array | None]:
    copy = serialization.copy(model)
    editor.set_interface(copy, outputs=list(map(copy.tensor, dict.fromkeys(names))))
    folding.fold(copy, _LARGEST_FOLDED)
    return [constants.read(copy, each) if constants.is_const(copy, each) else None for each in map(copy.tensor, names)]


def rewire(model: Model, use: Use, positions: ir.Value, tokens: int) -> None:
    """Let it read from `positions`, of one sample. A use that does not count up along one axis stays as it is."""
    node, builder, first = use.node, Builder(model), int(use.offsets.min())
    old = walk.reads(node)[use.operand]

    def counted(shape: Sequence[int]) -> ir.Value:
        moved = builder.op("Add", positions, first) if first else positions
        return builder.op("Reshape", moved, np.array(shape, np.int64))

    if node.op_type == "Slice":
        [axis, *_] = settings.value_of(model, node, "axes") or [0]
        if use.offsets.size == 1 and (shapes.fact(model, node.outputs[0]).shape or ())[axis] == tokens:
            rows = builder.op("Gather", node.inputs[0], counted([tokens]), axis=axis)
            editor.splice(model, builder, builder.with_copies({node.outputs[0]: rows}))
    elif (shape := _counting_shape(use.offsets - first, tokens)) is not None:
        new = counted(shape)
        if use.offsets.shape != shape:
            new = builder.op("Expand", new, list(use.offsets.shape))
        if (dtype := shapes.fact(model, old).dtype) != ir.DataType.INT64:
            new = builder.op("Cast", new, to=dtypes.name(dtype))
        editor.insert(model, builder, str(old.name), node)
        editor.set_input(model, node, use.operand, new)


def _counting_shape(array: Array, tokens: int) -> tuple[int, ...] | None:
    """In which 0, 1, 2 and so on broadcast to the array."""
    for axis in range(max(array.ndim, 1)):
        shape = tuple(tokens if each == axis else 1 for each in range(array.ndim))
        if (array.shape or [1])[axis] == tokens and np.all(array == np.arange(tokens).reshape(shape)):
            return shape
    return None
