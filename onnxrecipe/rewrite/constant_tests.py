"""Does an input or an attribute equal a constant of the pattern?"""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import FitError
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.values import Value, show
from onnxrecipe.spec import dims, dtypes, facts, literals
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.kinds import is_attribute, is_tensor

_ABOVE_ROUNDING = 1e-6  # to float32


def objection(model: Model, node: ir.Node, found: Value, wanted: Value, tolerance: float | None) -> str | None:
    """None if `found` is what the pattern wants; or else the end of a sentence about it."""
    if _is_plainly_equal(found, wanted, tolerance):
        return None
    if found is None or wanted is None or is_attribute(found):
        return None if found is wanted else f"is {'absent' if found is None else show(found)}, not {show(wanted)}"
    if is_tensor(found) and not constants.is_const(model, found):
        return "is not a constant"
    if isinstance(wanted, str) and isinstance(found, int):  # a type, as in Cast(x, to="float32")
        wanted = int(dtypes.BY_NAME[wanted]) if wanted in dtypes.BY_NAME else wanted
    if isinstance(wanted, list) and any(map(dims.is_symbolic, wanted)):
        return f"is not {show(wanted)}"
    expected = literals.as_array(constants.read(model, wanted) if is_tensor(wanted) else wanted)
    if is_tensor(found):
        shape = shapes.fact(model, found).shape
        if expected.ndim and shape != expected.shape:
            return f"has the shape {dims.show(shape)}, unlike {show(wanted)}"
        if not expected.ndim and shape != () and not _acts_as_scalar(model, node, found):
            return f"has the shape {dims.show(shape)}, which may give the result another shape than a scalar would"
        actual = constants.read(model, found)
    else:
        actual = literals.as_array(found)
        actual = actual.astype(np.float32) if actual.dtype == np.float64 else actual  # as attributes are
        if actual.shape != expected.shape and not (actual.size == 1 and not expected.ndim):
            return f"is {show(found)}, not {show(wanted)}"
    return None if _equal(actual, expected, tolerance) else f"is {show(actual)}, not {show(wanted)}"


def _is_plainly_equal(found: Value, wanted: Value, tolerance: float | None) -> bool:
    """Settles most attributes without numpy, which is slow on a few numbers. A "no" is looked into further."""
    if isinstance(found, float) and isinstance(wanted, float) and tolerance and math.isfinite(wanted):
        return abs(found - wanted) <= tolerance / 2 * abs(wanted) and tolerance >= _ABOVE_ROUNDING
    if isinstance(found, list) and isinstance(wanted, list):
        return all(type(each) is int for each in (*found, *wanted)) and found == wanted
    return isinstance(found, int | float | str) and type(found) is type(wanted) and found == wanted


def _acts_as_scalar(model: Model, node: ir.Node, value: ir.Value) -> bool:
    inference = shapes.inference(model)
    scalar = facts.Fact(inference[value].dtype, ())
    inputs = [
        scalar if each is value else fact for each, fact in zip(node.inputs, inference.inputs_of(node), strict=True)
    ]
    shape = inference[node.outputs[0]].shape
    return shape is not None and inference.infer(node, inputs).outputs[0].shape == shape


def _equal(actual: Array, expected: Array, tolerance: float | None) -> bool:
    dtype = dtypes.of(actual)
    if tolerance is not None and dtype.is_floating_point() and expected.dtype.kind in "iuf":
        precision = max(tolerance, {16: 2.0**-8 if dtype == ir.DataType.BFLOAT16 else 2.0**-10}.get(dtype.bitwidth, 0))
        return bool(np.allclose(actual.astype(np.float64), expected, precision, 0 if expected.all() else precision**2))
    try:
        rounded = literals.convert(expected, dtype)
    except FitError:
        return False
    if not np.all(actual == rounded):
        return False
    underflows = dtype.is_floating_point() and np.any((rounded == 0) & (expected != 0))
    return not underflows
