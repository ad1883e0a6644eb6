"""Builds the nodes that give a list of dims, from the shapes of some tensors that have them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Dim
from onnxrecipe.transforms.builder import Builder


class Yardstick:
    def __init__(self, model: Model, tensors: Iterable[ir.Value]) -> None:
        self._axes: dict[Dim, tuple[ir.Value, int]] = {}
        for value in tensors:
            for axis, dim in enumerate(shapes.fact(model, value).shape or ()):
                self._axes.setdefault(dim, (value, axis))

    def can_measure(self, sizes: Iterable[Dim]) -> bool:
        """Whether each is a number, a dim of the tensors, or a sum or a product of such."""
        return all(
            isinstance(dim, int) or dim in self._axes or (bool(_terms(dim)) and self.can_measure(_terms(dim)))
            for dim in sizes
        )

    def measure(self, builder: Builder, sizes: Sequence[Dim]) -> ir.Value:
        if not any(map(dims.is_symbolic, sizes)):
            return builder.constant(np.array(sizes, np.int64), "shape")
        parts = [self._one(builder, dim) for dim in sizes]
        return builder.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def _one(self, builder: Builder, dim: Dim) -> ir.Value:
        if isinstance(dim, int):
            return builder.constant(np.array([dim], np.int64), "dim")
        if dim in self._axes:
            value, axis = self._axes[dim]
            return builder.op("Gather", builder.op("Shape", value), [axis], axis=0)
        terms = (self._one(builder, term) for term in _terms(dim))
        return reduce(lambda a, b: builder.op("Add" if dim.is_Add else "Mul", a, b), terms)


def _terms(dim: dims.Symbolic) -> list[Dim]:
    return [dims.tidy(each) for each in dim.args] if dim.is_Add or dim.is_Mul else []
