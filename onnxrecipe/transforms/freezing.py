"""Turns inputs into constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError, Place, at
from onnxrecipe.graph import editor
from onnxrecipe.graph.effects import FrozeInputs
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims, facts, literals
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.transforms import annotating
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.measuring import Yardstick

_STORED_UP_TO = 1 << 16  # elements; a larger input of one value is expanded when the model runs


def freeze(model: Model, given: Mapping[ir.Value, tuple[object, Place]]) -> FrozeInputs:
    """A single value fills the whole input. If that has dynamic dims, their sizes come from the other inputs."""
    staying, values = [value for value in model.graph.inputs if value not in given], {}
    for old, (literal, place) in given.items():
        with at(place):
            array = values[str(old.name)] = _typed(model, old, literal)
            builder = Builder(model)
            new = _constant(builder, old, array, staying)
        editor.splice(model, builder, builder.with_copies({old: new}))
    editor.set_interface(model, inputs=[value for value in staying if value.is_graph_input()])
    annotating.refresh(model)
    return FrozeInputs(values=values)


def _typed(model: Model, old: ir.Value, literal: object) -> Array:
    fact = shapes.fact(model, old)
    if fact.dtype is None:
        raise FitError(f'the input "{old.name}" is {fact}, and only a tensor can be frozen')
    try:
        array = literals.convert(literals.as_array(literal), fact.dtype)
    except FitError as error:
        raise FitError(f'the input "{old.name}" is {fact}: {error.message}') from None
    if array.ndim and fact.contradicts(facts.of_array(array)):
        raise FitError(f'the input "{old.name}" is {fact}, and the value has the shape {dims.show(array.shape)}')
    return array


def _constant(builder: Builder, old: ir.Value, array: Array, staying: Sequence[ir.Value]) -> ir.Value:
    fact = shapes.fact(builder.model, old)
    if array.ndim or not fact.shape:
        return builder.constant(array)
    if fact.is_static and dims.product(fact.shape) <= _STORED_UP_TO:
        return builder.constant(np.full(fact.shape, array))
    named = {dims.plain(dim): dim for value in staying for dim in shapes.fact(builder.model, value).shape or ()}
    others, shape = Yardstick.of(builder.model, staying), [_as_sum(dim, named) for dim in fact.shape]
    if not others.can_measure(shape):
        message = f'the input "{old.name}" is {fact}, and no other input tells its size'
        raise FitError(message, hint="Give all its values as a list, or pin its shape with `shapes` first.")
    return builder.op("Expand", builder.constant(array), others.measure(builder, shape))


def _as_sum(dim: Dim, named: Mapping[int | str | None, Dim]) -> Dim:
    """A dim that is named as a sum, as a decoder's mask is, in terms of its parts."""
    if not isinstance(name := dims.plain(dim), str) or name in named:
        return dim
    parts = [int(part) if part.isdecimal() else named.get(part) for part in map(str.strip, name.split("+"))]
    return dim if None in parts or len(parts) < 2 else sum(filter(None, parts))
