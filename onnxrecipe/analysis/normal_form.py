"""A node's settings in one form, however an exporter has spelled them.

Axes count from the front. What Pad and Slice say of some axes is said of every axis, in order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxrecipe.analysis import settings, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.kinds import is_tensor

PER_AXIS = {"Pad": ("pads",), "Slice": ("starts", "ends", "steps")}
_UNORDERED = ("Reduce", "Squeeze", "Unsqueeze", "MeanVarianceNormalization")  # how the names of such ops begin
_PAST_ANY_SIZE = 10**9


def value_of(model: Model, node: ir.Node, keyword: str) -> Any:
    call = shapes.call_of(model, node)
    base = call.op.base
    if base in PER_AXIS and keyword == "axes":
        return list(range(len(call.shape())))
    if (base, keyword) == ("Pad", "pads"):
        return _pads(model, node, call)
    if base == "Slice" and keyword in PER_AXIS[base]:
        return [cut[PER_AXIS[base].index(keyword)] for cut in _cuts(model, node, call)]
    if keyword not in ("axis", "axes"):
        return settings.value_of(model, node, keyword)
    given = _numbers(model, node, keyword)
    if keyword == "axes" and not given and base.startswith("Reduce") and not call.get("noop_with_empty_axes"):
        return list(range(len(call.shape())))
    if keyword == "axes" and given is None and base == "Squeeze":
        if any(map(dims.is_symbolic, call.shape())):
            raise UndecidedError("it squeezes every dim of 1, and some dims are dynamic")
        return [axis for axis, size in enumerate(call.shape()) if size == 1]
    return as_axes(model, node, given)


def as_axes(model: Model, node: ir.Node, given: Any) -> Any:
    """An axis of a node, or a list of them, in the normal form. Anything else stays as it is."""
    call, axes = shapes.call_of(model, node), given if isinstance(given, list) else [given]
    if not all(isinstance(axis, int) for axis in axes):
        return given
    if min(axes, default=0) < 0:
        rank = len(call.shape()) + {"Unsqueeze": len(axes), "OneHot": 1}.get(call.op.base, 0)
        axes = [axis + rank if axis < 0 else axis for axis in axes]
    if not isinstance(given, list):
        return axes[0]
    return sorted(axes) if call.op.base.startswith(_UNORDERED) else axes


def _numbers(model: Model, node: ir.Node, keyword: str) -> Any:
    found = settings.value_of(model, node, keyword)
    if is_tensor(found):
        fact = shapes.fact(model, found)
        if not fact.is_concrete:
            raise UndecidedError(f"the value of its input {keyword} is not known")
        return fact.array().tolist()
    return found


def _pads(model: Model, node: ir.Node, call: Call) -> Sequence[int]:
    pads, axes = _numbers(model, node, "pads"), as_axes(model, node, _numbers(model, node, "axes"))
    if axes is None:
        return list(pads)
    sides = (dict(zip(axes, side, strict=False)) for side in (pads[: len(axes)], pads[len(axes) :]))
    return [side.get(axis, 0) for side in sides for axis in range(len(call.shape()))]


def _cuts(model: Model, node: ir.Node, call: Call) -> list[tuple[int, float, int]]:
    """The start, the end and the step for each axis. An end that takes in all the rest is infinite."""
    starts, ends, steps, axes = (_numbers(model, node, name) for name in (*PER_AXIS["Slice"], "axes"))
    named = dict(
        zip(as_axes(model, node, axes), zip(starts, ends, steps or [1] * len(starts), strict=False), strict=False)
    )
    return [_cut(size, *named.get(axis, (0, _PAST_ANY_SIZE, 1))) for axis, size in enumerate(call.shape())]


def _cut(size: Dim, start: int, end: int, step: int) -> tuple[int, float, int]:
    if not isinstance(size, int):
        return start, (math.copysign(math.inf, end) if abs(end) >= _PAST_ANY_SIZE else end), step
    start, end = (index + size if index < 0 else index for index in (start, end))
    if step > 0:
        return min(max(start, 0), size), (math.inf if end >= size else max(end, 0)), step
    return max(min(start, size - 1), 0), (-math.inf if end < 0 else min(end, size - 1)), step
