"""What the names of the inputs' dims promise: a size of at least 1, unless it may be that of a cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnxrecipe.graph import assumptions, value_info
from onnxrecipe.graph.assumptions import OfDim
from onnxrecipe.graph.journal import Entry
from onnxrecipe.graph.model import Cache, Model
from onnxrecipe.spec import calls, classes, dims
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.facts import Fact

_NEEDS_ELEMENTS = {*calls.WINDOWED, *classes.GLOBAL_POOL, *classes.RECURRENT, "Resize", "Upsample"}


def of_annotation(model: Model, value: ir.Value) -> Fact:
    """What a tensor is declared as, in the symbols that the inputs have."""
    empty = [name for name in dim_names(value) if name and _InputDims.of(model).may_be_empty(name)]
    return value_info.declared(value).substitute({dims.symbol(each): symbol(model, each) for each in empty})


def names(model: Model) -> list[str]:
    return list(dict.fromkeys(name for value in model.inputs for name in dim_names(value) if name))


def positions(model: Model, name: str) -> list[tuple[ir.Value, int]]:
    """The inputs that have a dim of that name, each with the axis."""
    return [(value, axis) for value in model.inputs for axis, each in enumerate(dim_names(value)) if each == name]


def is_shared(model: Model, name: str) -> bool:
    """Whether it is assumed that all dims of that name are equal. Caches grow together."""
    stated = model.assumptions.of_dim(name).shared
    return bool(_habit(name).shared or _InputDims.of(model).is_cache(name)) if stated is None else stated


def cache_names(model: Model) -> set[str]:
    """The dims that the model is meant to be run with at 0 too."""
    return set(filter(_InputDims.of(model).is_cache, names(model)))


def fixed_caches(model: Model) -> list[int]:
    """The lengths of the inputs that more is joined to, where those are numbers."""
    axes = ((value, axis, dim) for value in model.inputs for axis, dim in enumerate(value.shape or ()))
    return list(dict.fromkeys(dim for value, axis, dim in axes if isinstance(dim, int) and is_extended(value, axis)))


def is_extended(value: ir.Value, axis: int) -> bool:
    """Whether more is joined to the end of a tensor, along that axis."""
    joins = (node for node, index in value.uses() if node.op_type == "Concat" and not index)
    rank = len(value.shape or ())
    return any(len(set(node.inputs)) > 1 and node.attributes.get_int("axis", 0) % rank == axis for node in joins)


def dim_names(value: ir.Value) -> list[str | None]:
    """For each axis, the name of its dim."""
    if value.shape is None or value.shape.is_static():
        return []
    plain = map(dims.plain, value_info.declared(value).shape or ())
    return [name if isinstance(name, str) else None for name in plain]


def symbol(model: Model, name: str, copy: int = 0) -> Dim:
    return dims.symbol(name, may_be_empty=_InputDims.of(model).may_be_empty(name), copy=copy)


def _habit(name: str) -> OfDim:
    return assumptions.habits().of_dim(name) or OfDim()


class _InputDims(Cache):
    """Each answer is kept for the whole run: no edit changes what callers may feed."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._caches: dict[str, bool] = {}
        self._empty: dict[str, bool] = {}

    def notice(self, entries: Sequence[Entry]) -> None:
        pass

    def _is_batch(self, name: str) -> bool:
        return any(dim_names(first)[:1] == [name] for first in self.model.inputs[:1])

    def is_cache(self, name: str) -> bool:
        """As it is assumed; or since more is joined to each input that has it, along that axis."""
        if name not in self._caches:
            stated, found = self.model.assumptions.of_dim(name).min, positions(self.model, name)
            is_joined = not self._is_batch(name) and all(is_extended(*each) for each in found)
            self._caches[name] = bool(found) and (_habit(name).min == 0 or is_joined if stated is None else not stated)
        return self._caches[name]

    def may_be_empty(self, name: str) -> bool:
        """Any float input could be a cache, unless the model cannot run without its elements. Tokens cannot."""
        if name not in self._empty:
            values = [value for value, _ in positions(self.model, name)]
            is_open = bool(values) and not self._is_batch(name) and self.model.assumptions.of_dim(name).min is None
            could_be = is_open and all(value.dtype and value.dtype.is_floating_point() for value in values)
            self._empty[name] = self.is_cache(name) or (could_be and _NEEDS_ELEMENTS.isdisjoint(_ops_after(values)))
        return self._empty[name]


def _ops_after(values: Sequence[ir.Value]) -> Iterator[str]:
    """Of the nodes that depend on the values of some tensors, nearest first."""
    seen: set[ir.Node] = set()
    ring = list(values)
    for value in ring:  # grows
        for node in value.consumers():
            if node not in seen and node.op_type not in classes.MEASURING:
                seen.add(node)
                ring += node.outputs
                yield node.op_type
