"""The constants of some nodes. What breaks a rule mostly lies at one of them, or just beside it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs.domains import MASKING
from onnxrecipe.spec import classes, ops
from onnxrecipe.spec.dtypes import Array

_FEW = 4  # values, of which each counts. Of more, the least and the greatest are.
_READ_UP_TO = 1 << 16  # bytes
_MOST = 16
_MASKING_OPS = ("Add", "Sub", "Mul", "Where", "ConstantOfShape", "Expand")
_THRESHOLDING = (*classes.COMPARISON, "Sub", "Min", "Max")
_TOO_LARGE = 1e12  # an input of that size overflows in the next product
_ENDS_OF_TYPES = (127, 255, 2049, 70_000, 2**24 + 1, 2**31)  # where a type runs out of range or of digits


class Boundaries(Struct):
    values: list[float] = []
    sizes: list[int] = []
    channels: list[int] = []  # the dims of weights, which an input may have to match
    tables: list[Array] = []  # of thresholds, which an input can equal only as a whole
    words: list[str] = []  # that an input of text may be held against
    is_narrowed: bool = False  # a Cast loses digits, so large values that lie close together become one
    has_mask: bool = False  # a constant stands for minus infinity, so no input is meant to come near it


def of(model: Model, nodes: Iterable[ir.Node]) -> Boundaries:
    found = Boundaries()
    for node in (each for outer in nodes for each in walk.with_inner_nodes(outer)):
        is_setting = node.op_type in (*classes.REARRANGING, *classes.WEIGHTED) and node.op_type != "Pad"
        for number in _numbers(model, node):
            if number <= -MASKING and node.op_type in _MASKING_OPS and isinstance(number, float):
                found.has_mask = True
            elif math.isfinite(number) and abs(number) < _TOO_LARGE and not is_setting:
                found.values.append(number)
            if math.isfinite(number) and number == int(number) and node.op_type != "Reshape":
                found.sizes.append(int(number))
        weights = (shapes.fact(model, value) for value in walk.reads(node) if constants.is_const(model, value))
        found.channels += [dim for fact in weights for dim in fact.shape or () if isinstance(dim, int) and dim > 1]
        if node.op_type in _THRESHOLDING:
            found.tables += [array for value in walk.reads(node) if (array := _small(model, value)).size > 1]
        if node.op_type in ("Cast", "CastLike") and _narrows(model, node):
            found.values += _ENDS_OF_TYPES
            found.is_narrowed = True
        found.words += _words(model, node)
    found.values, found.tables = list(dict.fromkeys(found.values))[:_MOST], found.tables[:_FEW]
    found.words = list(dict.fromkeys(found.words))[:_MOST]
    return found


def _words(model: Model, node: ir.Node) -> Iterator[str]:
    """Its constants of text, and the lists of text among its attributes, such as an encoder's categories."""
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.STRINGS and not attribute.is_ref():
            yield from map(_as_text, attribute.value[:_MOST])
    for value in walk.reads(node):
        if constants.is_const(model, value) and shapes.fact(model, value).dtype == ir.DataType.STRING:
            with suppress(UndecidedError):
                yield from map(_as_text, constants.read(model, value).ravel()[:_MOST])


def _as_text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def _numbers(model: Model, node: ir.Node) -> Iterator[float]:
    op = model.op_of(node)
    settings = {name: each.default for name, each in op.attributes.items()} if op else {}
    settings |= {name: ops.plain_attribute(attribute) for name, attribute in node.attributes.items()}
    for setting in settings.values():
        is_window = isinstance(setting, list)  # whole numbers elsewhere are axes, flags and types
        yield from (each for each in (setting if is_window else [setting]) if isinstance(each, float))
        yield from (each for each in (setting[:_FEW] if is_window else ()) if isinstance(each, int))
    for value in filter(None, node.inputs if node.op_type not in classes.WEIGHTED else ()):
        array = _small(model, value).ravel()
        yield from array.tolist() if array.size <= _FEW else [array.min().item(), array.max().item()]


def _small(model: Model, value: ir.Value) -> Array:
    """The numbers of a small constant; for any other tensor, none."""
    fact = shapes.fact(model, value) if constants.is_const(model, value) else None
    if fact and fact.nbytes <= _READ_UP_TO and fact.dtype not in (None, ir.DataType.STRING, ir.DataType.BOOL):
        with suppress(UndecidedError):
            array = constants.read(model, value)
            return array if array.dtype.kind in "iu" else np.real(array).astype(np.float64)
    return np.empty(0)


def _narrows(model: Model, node: ir.Node) -> bool:
    """Whether a Cast loses values that an input could bring. Sizes are not among those, and a bool takes any."""
    given = shapes.fact(model, walk.reads(node)[0])
    source, target = given.dtype, shapes.fact(model, node.outputs[0]).dtype
    if not source or not target or ir.DataType.STRING in (source, target) or source == target:
        return False
    if given.data is not None or target == ir.DataType.BOOL:
        return False
    # What a float out of range becomes as a whole number is not defined.
    return target.bitwidth <= source.bitwidth and not (source.is_floating_point() and target.is_integer())
