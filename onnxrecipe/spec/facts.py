"""What is known about one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from onnxrecipe.spec import dims, dtypes
from onnxrecipe.spec.dims import Dim, Shape, Symbolic
from onnxrecipe.spec.dtypes import Array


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
    container: bytes | None = None  # the TypeProto of a sequence, map or optional

    def __str__(self) -> str:
        if self.container is not None:
            return _show_type(onnx.TypeProto.FromString(self.container))
        return f"{dtypes.name(self.dtype)}{dims.show(self.shape)}"

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(dim, int) for dim in self.shape)

    @property
    def is_vague(self) -> bool:
        """Whether it lacks the type or the rank that an input or an output has to have."""
        return self.container is None and (self.dtype is None or self.shape is None)

    @property
    def is_concrete(self) -> bool:
        """Whether all its values are known numbers."""
        return self.data is not None and not any(map(dims.is_symbolic, self.data))

    @property
    def nbytes(self) -> float:
        """Infinite if it is not known. A string counts as 8."""
        if self.dtype is None or not self.is_static:
            return math.inf
        return math.prod(self.shape or ()) * (8 if self.dtype == ir.DataType.STRING else self.dtype.bitwidth / 8)

    def array(self) -> Array:
        """Its values. The array holds objects if some are symbolic."""
        assert self.data is not None and self.dtype is not None
        return np.array(self.data, self.dtype.numpy() if self.is_concrete else object).reshape(self.shape or ())

    def symbols(self) -> set[Symbolic]:
        return {each for dim in (*(self.shape or ()), *(self.data or ())) for each in dims.symbols(dim)}

    def substitute(self, values: Mapping[Symbolic, Dim]) -> Fact:
        def each(items: Shape | None) -> Shape | None:
            return None if items is None else tuple(dims.substitute(item, values) for item in items)

        return self._replace(shape=each(self.shape), data=each(self.data))

    def at(self, sizes: Mapping[Symbolic, int]) -> Fact:
        """As `substitute`, and many times quicker. A dim with a symbol that has no size stays as it is."""

        def each(items: Shape | None) -> Shape | None:
            return items and tuple(item if (size := dims.evaluate(item, sizes)) is None else size for item in items)

        return self._replace(shape=each(self.shape), data=each(self.data)) if sizes else self

    def to_proto(self, name_of: Callable[[Dim], int | str | None] = dims.plain) -> onnx.TypeProto:
        if self.container is not None:
            return onnx.TypeProto.FromString(self.container)
        if self.dtype is None:
            return onnx.TypeProto()
        shape = None if self.shape is None else [name_of(dim) for dim in self.shape]
        return onnx.helper.make_tensor_type_proto(self.dtype, shape)

    def is_identical(self, other: Fact) -> bool:
        """As ==, which takes -0.0 for 0.0."""
        return self == other and (not self.data or type(self.data[0]) is not float or repr(self) == repr(other))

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
        return Fact(self.dtype or other.dtype, shape, self.data, self.container or other.container)


UNKNOWN = Fact()


def of_array(array: Array) -> Fact:
    dtype = dtypes.of(array)
    return Fact(dtype, array.shape, tuple(array.ravel().tolist()) if holds_data(dtype, array.shape) else None)


def _show_type(type_: onnx.TypeProto) -> str:
    kind = type_.WhichOneof("value")
    if kind == "tensor_type":
        return dtypes.name(ir.DataType(type_.tensor_type.elem_type))
    if kind == "map_type":
        return f"map({dtypes.name(ir.DataType(type_.map_type.key_type))}, {_show_type(type_.map_type.value_type)})"
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({_show_type(getattr(type_, kind).elem_type)})"
    return str(kind).removesuffix("_type")
