"""What the names of the inputs' dims promise.

A name stands for one size of at least 1, with two exceptions. An input that has the name twice proves nothing by
it, since exporters reuse names and runtimes do not check them. And a cache may be empty.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnxrecipe.graph import value_info
from onnxrecipe.graph.journal import Entry
from onnxrecipe.graph.model import Cache, Model
from onnxrecipe.spec import calls, classes, dims
from onnxrecipe.spec.facts import Fact

_CACHE_NAME = re.compile("past|cache", re.IGNORECASE)
_NEEDS_ELEMENTS = {*calls.WINDOWED, "Resize", "Upsample", "GlobalAveragePool", "GlobalMaxPool", "LSTM", "GRU", "RNN"}


def of_input(model: Model, value: ir.Value) -> Fact:
    fact, names = of_annotation(model, value), _names(value)
    if fact.shape is None or len(set(filter(None, names))) == len(list(filter(None, names))):
        return fact
    vouched = {name for other in model.graph.inputs for name in _names(other) if _names(other).count(name) == 1}
    shape = list(fact.shape)
    for axis, name in enumerate(names):
        if name and name not in vouched:
            may_be_empty = _InputDims.of(model).may_be_empty(name)
            shape[axis] = dims.symbol(name, may_be_empty=may_be_empty, copy=names[: axis + 1].count(name))
    return fact._replace(shape=tuple(shape))


def of_annotation(model: Model, value: ir.Value) -> Fact:
    """What a tensor is declared as, in the symbols that the inputs have."""
    fact = value_info.declared(value)
    empty = [name for name in _names(value) if name and _InputDims.of(model).may_be_empty(name)]
    return (
        fact.substitute({dims.symbol(name): dims.symbol(name, may_be_empty=True) for name in empty}) if empty else fact
    )


def cache_names(model: Model) -> set[str]:
    """The dims that the model is meant to be run with at 0 too."""
    names = {name for value in model.inputs for name in _names(value) if name}
    return set(filter(_InputDims.of(model).is_cache, names))


def fixed_caches(model: Model) -> list[int]:
    """The lengths of the inputs that more is joined to, where those are numbers."""
    axes = ((value, axis, dim) for value in model.inputs for axis, dim in enumerate(value.shape or ()))
    return list(dict.fromkeys(dim for value, axis, dim in axes if isinstance(dim, int) and _is_extended(value, axis)))


def _names(value: ir.Value) -> list[str | None]:
    """For each axis, the name of its dim."""
    if value.shape is None or value.shape.is_static():
        return []
    return [
        name if isinstance(name := dims.plain(dim), str) else None for dim in value_info.declared(value).shape or ()
    ]


class _InputDims(Cache):
    """Each answer is kept for the whole run: no edit changes what callers may feed."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._caches: dict[str, bool] = {}
        self._empty: dict[str, bool] = {}

    def notice(self, entries: Sequence[Entry]) -> None:
        pass

    def _axes(self, name: str) -> list[tuple[ir.Value, int]]:
        """Where the inputs have that dim; nowhere if it is the batch."""
        inputs = self.model.inputs
        is_batch = bool(inputs) and _names(inputs[0])[:1] == [name] and not _CACHE_NAME.search(name)
        found = [(value, axis) for value in inputs for axis, each in enumerate(_names(value)) if each == name]
        return [] if is_batch or "batch" in name.lower() else found

    def is_cache(self, name: str) -> bool:
        """By its name; or since more is joined to each input that has it, along that axis, and it comes first."""
        if name not in self._caches:
            axes = self._axes(name)
            is_named = name.isidentifier() and bool(_CACHE_NAME.search(name))
            self._caches[name] = bool(axes) and (is_named or all(_is_extended(*each) for each in axes))
        return self._caches[name]

    def may_be_empty(self, name: str) -> bool:
        """Any float input could be a cache, unless the model cannot run without its elements. Tokens cannot."""
        if name not in self._empty:
            values = [value for value, _ in self._axes(name)]
            are_floats = all(value.dtype is not None and value.dtype.is_floating_point() for value in values)
            could_be = (
                bool(values) and are_floats and not any(node.op_type in _NEEDS_ELEMENTS for node in _after(values))
            )
            self._empty[name] = self.is_cache(name) or could_be
        return self._empty[name]


def _is_extended(value: ir.Value, axis: int) -> bool:
    rank = len(value.shape or ())
    for node, index in value.uses():
        if node.op_type == "Concat" and index == 0 and len(set(node.inputs)) > 1:
            return node.attributes.get_int("axis", 0) % rank == axis
    return False


def _after(values: Sequence[ir.Value]) -> Iterator[ir.Node]:
    """The nodes that depend on the values of some tensors, nearest first."""
    seen: set[ir.Node] = set()
    ring = list(values)
    for value in ring:  # grows
        for node in value.consumers():
            if node not in seen and node.op_type not in classes.MEASURING:
                seen.add(node)
                ring += node.outputs
                yield node
