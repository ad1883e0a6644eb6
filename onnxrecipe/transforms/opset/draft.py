"""A node on its way to another opset: what it means at the old one, and how it is to be spelled at the new one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import Doubt
from onnxrecipe.spec import calls, ops
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.facts import UNKNOWN, Fact
from onnxrecipe.spec.kinds import is_attribute, is_tensor
from onnxrecipe.spec.ops import Op
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.opset import callers

Results = Sequence[ir.Value]
# Edits a draft so that it means at the new opset what it meant at the old one, or raises FitError.
# If that takes other nodes behind the op or in its place, it builds them and returns their results.
Adapter = Callable[["Draft"], Results | None]

CONSTANT_FROM_ATTRIBUTE = 12  # the first opset whose Constant takes a number or a list
_CAST_LIKE = 15
_Kind = ir.AttributeType
_CONSTANT_ATTRIBUTES = {
    _Kind.INT: "value_int",
    _Kind.INTS: "value_ints",
    _Kind.FLOAT: "value_float",
    _Kind.FLOATS: "value_floats",
}
_LISTS_OF_ONE = {"K", "starts", "ends"}  # inputs that are lists, even where an attribute gave one number


class Draft:
    def __init__(self, builder: Builder, node: ir.Node, old: Op, new: Op, target: int, doubted: list[Doubt]) -> None:
        self.builder, self.model, self.node = builder, builder.model, node
        self.old, self.new, self.target = old, new, target
        self._doubted = doubted
        # What the new node gets: attributes and inputs by name, and a number of outputs.
        self.settings: dict[str, object] = {**settings.stated(node, old)}
        self.outputs = max(index for index, value in enumerate(node.outputs) if index == 0 or value.name) + 1
        # The old node. An attribute that comes from the callers of a function is filled in if they agree on it.
        self.call = Call(old, node.attributes, self._input_fact, len(node.inputs), len(node.outputs))
        self.call.attributes = self._with_agreed_references()

    # The two versions

    def rises_to(self, version: int) -> bool:
        return self.old.version < version <= self.new.version

    def falls_below(self, version: int) -> bool:
        return self.new.version < version <= self.old.version

    def crosses(self, version: int) -> bool:
        return self.rises_to(version) or self.falls_below(version)

    def changes_type(self, name: str) -> bool:
        """Whether both versions have an attribute, but one as a float and the other as an integer, say."""
        old, new = self.old.attributes.get(name), self.new.attributes.get(name)
        return old is not None and new is not None and old.type != new.type

    # The old node

    def input(self, name: str) -> ir.Value | None:
        index = self.old.positions.get(name, len(self.node.inputs))
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def fact(self, value: ir.Value | None) -> Fact:
        return UNKNOWN if value is None else callers.common_fact(self.model, self.builder.graph, value)

    @property
    def dtype(self) -> ir.DataType | None:
        """Of the first input."""
        return self.fact(self.node.inputs[0]).dtype

    @property
    def rank(self) -> int:
        """Of the first input."""
        return len(self.call.shape())

    def get(self, name: str) -> Any:
        """A setting as a number or a list, or its default. UndecidedError says that the model does not fix it."""
        try:
            return self.call.get(name)
        except UndecidedError:
            value = self.input(name)
            if value is None or not constants.is_const(self.model, value):
                raise
            return constants.read(self.model, value).tolist()

    def each(self, name: str) -> list[Any]:
        """As `get`, but with a value for each call if the callers of a function differ."""
        if self.is_reference(name) and (options := callers.attributes(self.model, self.node, name)):
            return [self.call.default(name) if each is None else ops.plain_attribute(each) for each in options]
        return [self.get(name)]

    def is_reference(self, name: str) -> bool:
        return name in self.node.attributes and self.node.attributes[name].is_ref()

    def is_stated(self, name: str) -> bool:
        """Whether the node gives a setting, in every call if that comes from the caller."""
        if self.is_reference(name):
            return None not in callers.attributes(self.model, self.node, name)
        return name in self.node.attributes or self.input(name) is not None

    def _input_fact(self, index: int) -> Fact | None:
        value = self.node.inputs[index] if index < len(self.node.inputs) else None
        return None if value is None else self.fact(value)

    def _with_agreed_references(self) -> dict[str, ir.Attr]:
        attributes = dict(self.node.attributes)
        for name in filter(self.is_reference, self.node.attributes):
            with suppress(UndecidedError):
                first, *others = self.each(name)
                if all(calls.same_setting(first, other) for other in others):
                    given = [each for each in callers.attributes(self.model, self.node, name) if each is not None]
                    if given:
                        attributes[name] = given[0]
                    else:
                        del attributes[name]
        return attributes

    # The new node

    def doubt(self, guess: str, remedy: str) -> None:
        self._doubted.append(Doubt(walk.title(self.node), guess, remedy))

    def drop(self, *names: str) -> None:
        for name in names:
            self.settings.pop(name, None)

    def keep_outputs(self, number: int, why_not: str) -> None:
        """Leave out the outputs after the first `number`, unless one is used."""
        if any(map(self.model.is_used, self.node.outputs[number:])):
            raise FitError(why_not)
        self.outputs = min(self.outputs, number)

    def build(self) -> Results:
        while self.new.output_at(self.outputs - 1) is None:
            self.keep_outputs(self.outputs - 1, f"{self.new.name} has fewer outputs at opset {self.target}")
        given = dict(self.settings)
        data = [given.pop(slot.name, None) for slot in self.old.inputs[:1] if not slot.variadic]
        return self.add(self.new, data, given, self.outputs)

    def add(self, op: Op, data: Sequence[object], given: Mapping[str, object], outputs: int = 1) -> Results:
        """As `Builder.add`, for settings of the old node that may turn from attributes into inputs, or back."""
        moved = {name: self._moved(op, name, item) for name, item in given.items()}
        if any(map(_is_reference, given.values())):
            # The builder takes the type of a literal from its peers, and cannot tell that of a reference.
            for name, item in moved.items():
                if name in op.positions and isinstance(item, list):
                    moved[name] = self.builder.tensor(item)
        return self.builder.add(("", op.name), data, moved, outputs)

    def _moved(self, op: Op, keyword: str, item: object) -> object:
        name = op.spelling(keyword)
        if name is None:  # the builder accepts it if it asks for what the op does anyway
            return self.call.attributes.get(item.name) if is_attribute(item) and item.is_ref() else item
        if name in op.positions:
            return self._as_input(op, name, item) if is_attribute(item) else item
        if is_tensor(item):
            return self._as_attribute(op, name, item)
        return self.get(name) if is_attribute(item) and self.changes_type(name) else item

    def _as_input(self, op: Op, name: str, attribute: ir.Attr) -> object:
        is_like_data = op.inputs[op.positions[name]].type_name == op.inputs[0].type_name
        if attribute.is_ref() and self.target >= CONSTANT_FROM_ATTRIBUTE and self.is_stated(attribute.name):
            kind = attribute.type
            reference = ir.RefAttr(_CONSTANT_ATTRIBUTES[kind], str(attribute.ref_attr_name), kind)
            [value] = self.builder.add_node(("", "Constant"), [], [reference])
            if kind == _Kind.INT and name in _LISTS_OF_ONE:
                return self.builder.op("Unsqueeze", value, axes=[0])
            return self._cast_like_data(value) if is_like_data else value
        literal = self.call.given(attribute.name)
        if is_like_data and literal is not None:
            return self.like_data(np.float32(literal))
        return [literal] if name in _LISTS_OF_ONE and isinstance(literal, int) else literal

    def like_data(self, number: np.floating[Any]) -> object:
        """A scalar of the first input's type. As in the op itself, what is too large for that becomes infinite."""
        data, dtype = self.node.inputs[0], self.dtype
        if data is None or dtype is None:
            return number
        with np.errstate(over="ignore"):
            array = np.array(number).astype(dtype.numpy())
        return array if shapes.fact(self.model, data).dtype else self.builder.constant(array)

    def _cast_like_data(self, value: ir.Value) -> ir.Value:
        if self.dtype is not None:
            return value if self.dtype == ir.DataType.FLOAT else self.builder.op("Cast", value, to=int(self.dtype))
        if self.target < _CAST_LIKE:
            raise UndecidedError(f"the type of the input of {self.old.name} depends on the caller of the function")
        return self.builder.op("CastLike", value, self.node.inputs[0])

    def _as_attribute(self, op: Op, name: str, value: ir.Value) -> object:
        kind, source = op.attributes[name].type, value.producer()
        if source is not None and ops.key_of(source) == ("", "Constant"):
            for each in source.attributes.values():
                if each.ref_attr_name and each.type == kind:
                    return ir.RefAttr(name, each.ref_attr_name, each.type)
        if constants.is_const(self.model, value):
            array = constants.read(self.model, value)
        elif self.model.in_function(self.builder.graph) and self.fact(value).is_concrete:
            array = self.fact(value).array()
        else:
            return value  # for the builder to refuse
        if kind == _Kind.FLOAT and array.dtype == np.float64 and not _fits_float32(array):
            raise FitError(f"{name} of {op.name} is a float32 at opset {self.target}, which cannot hold {array}")
        return array


def _is_reference(item: object) -> bool:
    return is_attribute(item) and item.is_ref()


def _fits_float32(array: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return bool(np.array_equal(array.astype(np.float32), array, equal_nan=True))
