"""Builds the nodes that give some dims, from the shapes of tensors that have them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import onnx_ir as ir
import sympy
from msgspec import Struct

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Dim
from onnxrecipe.transforms.builder import Builder


class Yardstick(Struct, frozen=True):
    source: Callable[[Dim], tuple[ir.Value, int] | None]  # a tensor that has the dim, and the axis
    size: Callable[[Dim], Dim] = lambda dim: dim  # what a dim is going to be

    @classmethod
    def of(cls, model: Model, tensors: Iterable[ir.Value]) -> Yardstick:
        axes: dict[Dim, tuple[ir.Value, int]] = {}
        for value in tensors:
            for axis, dim in enumerate(shapes.fact(model, value).shape or ()):
                axes.setdefault(dim, (value, axis))
        return cls(axes.get)

    def can_measure(self, sizes: Iterable[Dim]) -> bool:
        unknown = (dim for dim in map(dims.tidy, sizes) if dims.is_symbolic(self.size(dim)) and not self.source(dim))
        return all(operands and self.can_measure(operands) for _, operands in map(_computation, unknown))

    def vector(self, builder: Builder, sizes: Sequence[Dim]) -> list[int] | ir.Value:
        """As a list of numbers if it can."""
        parts = [self._one(builder, dim) for dim in sizes]
        numbers = [part[0] for part in parts if isinstance(part, list)]
        return numbers if len(numbers) == len(parts) else builder.op("Concat", *parts, axis=0)

    def measure(self, builder: Builder, sizes: Sequence[Dim]) -> ir.Value:
        return builder.tensor(self.vector(builder, sizes), ir.DataType.INT64)

    def _one(self, builder: Builder, dim: Dim) -> list[int] | ir.Value:
        if isinstance(size := self.size(dims.tidy(dim)), int):
            return [size]
        if source := self.source(dim):
            return builder.op("Gather", builder.op("Shape", source[0]), [source[1]], axis=0)
        op, operands = _computation(dim)
        if not operands:
            hint = "Give that dim a fixed size."
            raise FitError(f"no tensor of the model tells the size {dims.show([size])}", hint=hint)
        return reduce(lambda a, b: builder.op(op, a, b), [self._one(builder, each) for each in operands])


def _computation(dim: dims.Symbolic) -> tuple[str, Sequence[Dim]]:
    """An op on whole numbers, and its operands; none if the dim is no such thing."""
    if isinstance(dim, sympy.floor):
        return "Div", dim.args[0].as_numer_denom()
    if dim.is_Pow and dim.exp.is_Integer and dim.exp > 0:
        return "Mul", [dim.base] * int(dim.exp)
    return "Add" if dim.is_Add else "Mul", dim.args if dim.is_Add or dim.is_Mul else ()
