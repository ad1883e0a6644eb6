"""What is known about one tensor, and its forms in onnx and onnx-ir."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from onnxrecipe.graph import carry, dims
from onnxrecipe.graph.dims import Dim, Shape
from onnxrecipe.graph.weights import Array

_ALIASES = {"float32": ir.DataType.FLOAT, "float64": ir.DataType.DOUBLE}
_NAMES = {dtype: dtype.name.lower() for dtype in ir.DataType if dtype} | {v: k for k, v in _ALIASES.items()}
DTYPES = {dtype.name.lower(): dtype for dtype in _NAMES} | _ALIASES


def dtype_name(dtype: ir.DataType | None) -> str:
    return _NAMES.get(dtype, "?") if dtype else "?"


def dtype_of(array: Array) -> ir.DataType:
    return ir.DataType.STRING if array.dtype.kind in "OUS" else ir.DataType.from_numpy(array.dtype)


def holds_data(dtype: ir.DataType | None, shape: Shape | None) -> bool:
    """Whether a tensor is small enough to be a shape, a list of pads or a list of scales."""
    if dtype is None or shape is None or dtype == ir.DataType.STRING or not all(type(d) is int for d in shape):
        return False
    kind = dtype.numpy().kind
    return bool(math.prod(shape) <= {"i": 256, "u": 256, "b": 256, "f": 8}.get(kind, -1))


class Fact(NamedTuple):
    """A tensor's type, its shape and, for a small one, its values. None is "not known"."""

    dtype: ir.DataType | None = None
    shape: Shape | None = None
    data: tuple[Any, ...] | None = None  # flat; numbers or dims
    other: bytes | None = None  # the TypeProto of a sequence, map or optional

    def __str__(self) -> str:
        if self.other is not None:
            return _show_type(onnx.TypeProto.FromString(self.other))
        return f"{dtype_name(self.dtype)}{dims.show(self.shape)}"

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(dim, int) for dim in self.shape)

    @property
    def is_concrete(self) -> bool:
        """Whether all its values are known numbers."""
        return self.data is not None and not any(map(dims.is_symbolic, self.data))

    def array(self) -> Array:
        """Its values. The array holds objects if some are symbolic."""
        assert self.data is not None and self.dtype is not None
        return np.array(self.data, self.dtype.numpy() if self.is_concrete else object).reshape(self.shape or ())

    def symbols(self) -> set[Any]:
        return {each for dim in (*(self.shape or ()), *(self.data or ())) for each in dims.symbols(dim)}

    def substitute(self, values: Mapping[Any, Dim]) -> Fact:
        def each(items: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
            return None if items is None else tuple(dims.substitute(item, values) for item in items)

        return self._replace(shape=each(self.shape), data=each(self.data))

    def to_proto(self, name_of: Callable[[Dim], int | str | None] = dims.plain) -> onnx.TypeProto:
        if self.other is not None:
            return onnx.TypeProto.FromString(self.other)
        if self.dtype is None:
            return onnx.TypeProto()
        shape = None if self.shape is None else [name_of(dim) for dim in self.shape]
        return onnx.helper.make_tensor_type_proto(self.dtype, shape)

    def contradicts(self, other: Fact) -> bool:
        if self.dtype and other.dtype and self.dtype != other.dtype:
            return True
        if self.shape is None or other.shape is None:
            return False
        return len(self.shape) != len(other.shape) or any(
            isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(self.shape, other.shape, strict=True)
        )

    def filled_from(self, other: Fact) -> Fact:
        """This fact, with its gaps filled from `other`."""
        shape = other.shape if self.shape is None else self.shape
        if self.shape and other.shape and len(self.shape) == len(other.shape):
            pairs = zip(self.shape, other.shape, strict=True)
            shape = tuple(b if dims.is_unknown(a) and not dims.is_unknown(b) else a for a, b in pairs)
        return Fact(self.dtype or other.dtype, shape, self.data, self.other or other.other)


UNKNOWN = Fact()


def of_array(array: Array) -> Fact:
    dtype = dtype_of(array)
    return Fact(dtype, array.shape, tuple(array.ravel().tolist()) if holds_data(dtype, array.shape) else None)


def declared(value: ir.Value) -> Fact:
    """What the model's own annotation says."""
    if isinstance(value.type, ir.TensorType):
        shape = None
        if value.shape is not None:
            shape = tuple(dims.parse(dim if isinstance(dim, int) else dim.value) for dim in value.shape)
        return Fact(value.type.dtype or None, shape)
    if value.type is not None:
        return Fact(other=ir.serde.serialize_value(value, name="_").type.SerializeToString())
    carried = value.metadata_props.get(carry.TYPE_KEY)
    return Fact(other=bytes.fromhex(carried)) if carried else UNKNOWN


def declare(value: ir.Value, fact: Fact) -> None:
    """Write `fact` as the annotation of `value`."""
    if fact.other is not None:
        if value.type is None and carry.TYPE_KEY not in value.metadata_props:
            value.metadata_props[carry.TYPE_KEY] = fact.other.hex()
        return
    if fact.dtype is None:
        value.type = value.shape = None
        return
    old = value.shape
    value.type = ir.TensorType(fact.dtype, denotation=getattr(value.type, "denotation", None))
    if fact.shape is None:
        value.shape = None
        return
    same_rank = old is not None and len(old) == len(fact.shape)
    denotations = [old.get_denotation(axis) for axis in range(len(old))] if old is not None and same_rank else None
    value.shape = ir.Shape([dims.plain(dim) for dim in fact.shape], denotations=denotations)


def _show_type(type_: onnx.TypeProto) -> str:
    kind = type_.WhichOneof("value")
    if kind == "tensor_type":
        return dtype_name(ir.DataType(type_.tensor_type.elem_type))
    if kind == "map_type":
        return f"map({dtype_name(ir.DataType(type_.map_type.key_type))}, {_show_type(type_.map_type.value_type)})"
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({_show_type(getattr(type_, kind).elem_type)})"
    return str(kind).removesuffix("_type")
