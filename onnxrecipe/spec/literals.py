"""Turns numbers, lists and arrays into the tensors and attributes that an op requires."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
import onnx_ir as ir

from onnxrecipe.errors import FitError, UndecidedError, gist, one_of
from onnxrecipe.spec import dims, dtypes
from onnxrecipe.spec.dtypes import Array

_Kind = ir.AttributeType
_CONSTANT_TYPES = {"value_int": np.int64, "value_float": np.float32, "value_string": object}
_SCALARS = {_Kind.INT: _Kind.INTS, _Kind.FLOAT: _Kind.FLOATS, _Kind.STRING: _Kind.STRINGS}


def as_array(literal: object) -> Array:
    """An array of whatever type numpy sees in `literal`."""
    if isinstance(literal, np.ndarray) and literal.dtype != object:
        return literal
    try:
        array = np.asarray(literal)
    except (ValueError, OverflowError) as error:
        raise FitError(f"this is not a tensor: {gist(error)}") from None
    if array.dtype == object:
        for item in sorted(array.flat, key=lambda item: (not dims.is_symbolic(item), isinstance(item, int | float))):
            if dims.is_symbolic(item):
                raise UndecidedError(f"a number is needed, and the dim is dynamic ({dims.show([item])[1:-1]})")
            if not isinstance(item, str | bytes):
                raise FitError(f"a tensor cannot hold {'None' if item is None else 'this ' + type(item).__name__}")
    return array


def natural_dtype(literal: object, array: Array) -> ir.DataType:
    """The type of a literal where nothing else decides. Python's floats are float32, as in most models."""
    typed = isinstance(literal, np.ndarray | np.generic)
    return ir.DataType.FLOAT if array.dtype == np.float64 and not typed else dtypes.of(array)


def natural_array(literal: object) -> Array:
    array = as_array(literal)
    return convert(array, natural_dtype(literal, array))


def convert(array: Array, dtype: ir.DataType) -> Array:
    """`array` as `dtype`. Rounding of floats aside, no value may change."""
    name = dtypes.name(dtype)
    if (dtype == ir.DataType.STRING) != (array.dtype.kind in "OUS") and array.size:
        raise FitError(f"{name} values are needed here, not {dtypes.name(dtypes.of(array))}")
    if array.dtype == dtype.numpy():
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype.numpy())
        if dtype.is_integer() or dtype == ir.DataType.BOOL:
            changed = result.astype(np.int64 if dtype.bitwidth < 8 else result.dtype) != array
        else:
            changed = dtype != ir.DataType.STRING and np.isfinite(array) & ~np.isfinite(result)
    if np.any(changed):
        raise UndecidedError(f"{array[changed].flat[0]} does not fit into {name}, the type that is needed here")
    return np.asarray(result)


def attribute(
    name: str, kind: ir.AttributeType | None, literal: object, make_tensor: Callable[[Array], ir.TensorProtocol]
) -> ir.Attr:
    """The attribute `name`. Without a `kind`, the literal decides."""
    if kind == _Kind.INT and isinstance(literal, str):  # a type, as in Cast(x, to="float16")
        if literal not in dtypes.BY_NAME:
            raise FitError(f'{name} takes a number or a type, not "{literal}"', hint=one_of(literal, dtypes.BY_NAME))
        literal = int(dtypes.BY_NAME[literal])
    array = as_array(literal)
    if kind is None:
        scalar = _Kind.STRING if array.dtype.kind in "OUS" else _Kind.INT if array.dtype.kind in "biu" else _Kind.FLOAT
        is_tensor = array.ndim > (0 if isinstance(literal, np.ndarray) else 1)
        kind = _Kind.TENSOR if is_tensor else _SCALARS[scalar] if array.ndim else scalar
    if kind == _Kind.TENSOR:
        return ir.Attr(name, kind, make_tensor(natural_array(literal)))
    single = kind in _SCALARS
    if not single and kind not in _SCALARS.values():
        raise FitError(f"a recipe cannot build {name}, which is a {kind.name.lower()}")
    if array.size != 1 if single else array.ndim > 1:
        raise FitError(f"{name} takes {'one value' if single else 'a flat list'}, not {list(array.shape)} of them")
    dtype = {"I": ir.DataType.INT64, "F": ir.DataType.FLOAT, "S": ir.DataType.STRING}[kind.name[0]]
    try:
        items = convert(array, dtype).ravel().tolist()
    except FitError as error:
        raise FitError(f"{name}: {error.message}") from None
    return ir.Attr(name, kind, items[0] if single else items)


def tensor_of(attribute: ir.Attr) -> ir.TensorProtocol:
    """As `as_tensor`, whose test against a protocol takes as long as all else that is done to a Constant node."""
    return cast("ir.TensorProtocol", attribute.value)


def of_constant_node(attributes: Mapping[str, ir.Attr]) -> Array | ir.TensorProtocol:
    for name, each in attributes.items():
        if name.removesuffix("s") in _CONSTANT_TYPES:
            return np.array(each.value, _CONSTANT_TYPES[name.removesuffix("s")])
        if each.type == _Kind.TENSOR:
            return tensor_of(each)
    raise FitError("a Constant node of the model has no value")
