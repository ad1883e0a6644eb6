"""Which shape each input is to get."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError, count, one_of
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dims
from onnxrecipe.spec.dims import Dim, DimSpec, Shape, ShapeSpec
from onnxrecipe.transforms import interface
from onnxrecipe.transforms.resizing.planning import Window


class Request(Struct, frozen=True):
    """`batch` overrides `named`, and `inputs` both."""

    inputs: Mapping[str, ShapeSpec]  # the name "" stands for the only input
    named: Mapping[str, DimSpec]
    batch: DimSpec
    window: Window = None

    def new_shapes(self, model: Model) -> dict[ir.Value, Shape]:
        """The new shape of each input that changes."""
        old = _input_shapes(model)
        new = self._with_named_dims(old)
        if self.batch is not None:
            size, axes = dims.parse(self.batch), _batch_axes(old)
            if not axes:
                raise FitError("no input has a first dim that could be the batch", hint="Give a whole shape.")
            new |= {value: (*new[value][:axis], size, *new[value][axis + 1 :]) for value, axis in axes.items()}
        for name, spec in self.inputs.items():
            value = interface.choose(model.inputs, name or None, "input", "Name it under `inputs`.")
            fact = shapes.fact(model, value)
            if fact.container or len(old.get(value, spec)) != len(spec):
                raise FitError(f'the input "{value.name}" is {fact}, and the new shape has {count(len(spec), "dim")}')
            new[value] = dims.resolve(spec, new.get(value), str(value.name))
        new = _with_formulas(old, new)
        return {value: shape for value, shape in new.items() if dims.show(shape) != dims.show(old.get(value))}

    def _with_named_dims(self, old: Mapping[ir.Value, Shape]) -> dict[ir.Value, Shape]:
        names = dict.fromkeys(
            name for shape in old.values() for dim in shape if isinstance(name := dims.plain(dim), str)
        )
        for name in sorted(self.named.keys() - names.keys()):
            hint = one_of(name, names) or "No input has a named dim; give a whole shape."
            raise FitError(f'no input has a dim "{name}"', hint=hint)
        sizes: dict[object, Dim] = {name: dims.parse(size) for name, size in self.named.items() if size is not None}
        return {value: tuple(sizes.get(dims.plain(dim), dim) for dim in shape) for value, shape in old.items()}

    def changed_batch(self, model: Model, new: Mapping[ir.Value, Shape]) -> dict[str, int]:
        """The axis of the batch in each input, if nothing else changes."""
        old = _input_shapes(model)
        axes = _batch_axes(old)
        changed = {
            (value, axis): was
            for value, shape in new.items()
            for axis, was in enumerate(old.get(value, ()))
            if dims.plain(was) != dims.plain(shape[axis])
        }
        # A first dim that was not 1 may as well be time, unless the recipe calls it the batch.
        is_batch = self.batch is not None or set(changed.values()) == {1}
        only_batch = is_batch and changed.keys() == set(axes.items())
        return {str(value.name): axis for value, axis in axes.items()} if only_batch else {}


def _with_formulas(old: Mapping[ir.Value, Shape], new: Mapping[ir.Value, Shape]) -> dict[ir.Value, Shape]:
    """A dim that is named as a sum of others, as a decoder's mask is, follows those that are pinned."""
    pairs = {(dims.plain(a), dims.plain(b)) for value in old for a, b in zip(old[value], new[value], strict=True)}
    names = [name for name, _ in pairs]
    pinned = {
        name: size for name, size in pairs if isinstance(name, str) and isinstance(size, int) and names.count(name) == 1
    }

    def follow(dim: Dim) -> Dim:
        name = dims.plain(dim)
        size = dims.with_sizes(name, pinned) if isinstance(name, str) else name
        return dim if size == name else dims.parse(size)

    return {value: tuple(map(follow, shape)) for value, shape in new.items()}


def _input_shapes(model: Model) -> dict[ir.Value, Shape]:
    return {value: shape for value in model.inputs if (shape := shapes.fact(model, value).shape) is not None}


def _batch_axes(inputs: Mapping[ir.Value, Shape]) -> dict[ir.Value, int]:
    """The batch is the first dim of the first input. In the others, it has that name or that place, but for a state."""
    ranked = {value: shape for value, shape in inputs.items() if shape}
    lead = next(iter(ranked.values()), (None,))[0]
    axes = {}
    for value, shape in ranked.items():
        if states := [use.node for use in value.uses() if use.node.op_type in classes.RECURRENT and use.idx in (5, 6)]:
            axes[value] = 0 if states[0].attributes.get_int("layout", 0) else 1
        elif dims.is_symbolic(lead) and lead in shape:
            axes[value] = shape.index(lead)
        elif shape[0] == lead or (dims.is_symbolic(lead) and dims.is_symbolic(shape[0])):
            axes[value] = 0
    return axes
