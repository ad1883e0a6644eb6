"""Builds a fragment whose nodes and constants suit the model's opset."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import cast

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import FitError, Place, UndecidedError
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.journal import Entry
from onnxrecipe.graph.model import Cache, Model
from onnxrecipe.spec import calls, facts, literals, ops
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.kinds import is_attribute, is_tensor
from onnxrecipe.spec.ops import Op, OpKey, Slot
from onnxrecipe.spec.opsets import FIRST_WITH_NEGATIVE_AXES

# Inputs that later opsets made optional, and what stands for "none" before that.
_PLACEHOLDERS: dict[tuple[str, str], object] = {("Resize", "roi"): [], ("Resize", "scales"): [], ("Gemm", "C"): [0]}
_LIST_INPUTS = {"K", "axes", "starts", "ends", "steps", "shape", "repeats"}  # lists, even of one number
_ENDLESS = {math.inf: 2**63 - 1, -math.inf: -(2**63)}
_CAST_LIKE = 15
_SHARED_UP_TO = 8  # elements


class SpellingError(FitError):
    """The model's opset has no way to say what was asked for."""


class NewerOpsetError(SpellingError):
    """What was asked for exists, but not yet in the model's opset."""

    def __init__(self, what: str, version: int, current: int | None) -> None:
        self.need = f"{what} needs opset {version}"
        super().__init__(
            f"{self.need}, and the model has opset {current}",
            hint=f"Add `opset: {{min: {version}}}` to the rule, or as a step before it.",
        )


class _SmallConstants(Cache):
    """Those that builders have made, by their contents. One that has left the model is no initializer any more."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.values: dict[Hashable, ir.Value] = {}

    def notice(self, entries: Sequence[Entry]) -> None:
        pass


class Builder(Fragment):
    """An operand is a tensor of the graph, a literal that becomes a constant, or None for one that is absent."""

    def __init__(self, model: Model, graph: ir.Graph | None = None, origin: Place | None = None) -> None:
        super().__init__(model.graph if graph is None else graph, origin)
        self.model = model
        self.new_inputs: dict[str, ir.Value] = {}  # see `interface.py` for both
        self.new_outputs: dict[str, ir.Value] = {}
        self.outer: Builder | None = None
        # The constants for arrays that were operands, by the array's identity. Holding the array keeps that unique.
        self._arrays: dict[Hashable, tuple[object, ir.Value]] = {}

    def for_body(self) -> Builder:
        """A builder for the nodes of a body, which `editor.make_body` hands to this one."""
        inner = Builder(self.model, self.graph, self.origin)
        inner.overloads, inner.new_inputs, inner.outer = self.overloads, self.new_inputs, self
        return inner

    def keep_only(self, needed: Collection[ir.Value]) -> None:
        super().keep_only([*needed, *self.new_outputs.values()] if self.new_outputs and needed else needed)

    def constant(self, array: Array, hint: str = "constant") -> ir.Value:
        return self.stored(self.model.store.tensor(array), hint)

    def stored(self, tensor: ir.TensorProtocol, hint: str = "constant") -> ir.Value:
        if not self.model.in_function(self.graph):
            return self.add_initializer(tensor, hint)
        [value] = self.add_node(
            ("", "Constant"), [], [ir.AttrTensor("value", tensor)]
        )  # a function has no initializers
        self.hints[value] = hint
        return value

    def tensor(self, item: object, dtype: ir.DataType | None = None) -> ir.Value:
        """`item` if it is a tensor of the graph already, or else a new constant."""
        if is_tensor(item):
            return item
        array = literals.as_array(item)
        return self.constant(literals.convert(array, dtype or literals.natural_dtype(item, array)))

    def op(self, name: str, *arguments: object, **given: object) -> ir.Value:
        """Add a standard node with one output."""
        return self.add(("", name), arguments, given)[0]

    def add(
        self, key: OpKey, arguments: Sequence[object], given: Mapping[str, object], outputs: int = 1
    ) -> Sequence[ir.Value]:
        """Add a node. A keyword becomes an attribute or an input, as the model's opset has it."""
        return self.add_node(key, *self.arrange(key, arguments, given, outputs), outputs)

    def arrange(
        self, key: OpKey, arguments: Sequence[object], given: Mapping[str, object], outputs: int
    ) -> tuple[list[ir.Value | None], list[ir.Attr]]:
        """The inputs and the attributes for `add`."""
        op = self.model.op(key)
        if op is None:
            if ops.history(key):
                raise NewerOpsetError(key[1], ops.history(key)[0].version, self.model.opset())
            op = ops.undescribed(key)
        if not given and len(arguments) == len(op.inputs) and op.needs_no_attribute and all(map(is_tensor, arguments)):
            return cast("list[ir.Value | None]", list(arguments)), []  # as most calls are, such as Sub(b, a)
        if op.is_open:
            others = {name: ops.Attribute(None) for name in given if name not in op.positions}
            op = replace(op, attributes={**others, **op.attributes})
        if op.writes_defaults:
            stated = {name: item for name, item in given.items() if item is not None}
            given = {name: spec.default for name, spec in op.attributes.items()} | stated
        if op.base == "Slice":
            arguments, given = list(map(_finite, arguments)), {name: _finite(item) for name, item in given.items()}
        operands, attributes = self._sort_out(op, arguments, given, outputs)
        for index in op.required_inputs:
            if index >= len(operands) or operands[index] is None:
                name = op.inputs[index].name
                if (op.base, name) not in _PLACEHOLDERS:
                    raise SpellingError(f"{op.name} needs its input {name} at opset {self.model.opset(op.domain)}")
                _put(operands, index, _PLACEHOLDERS[op.base, name])
        while operands and operands[-1] is None:
            operands.pop()
        for name in op.required_attributes:
            if name not in attributes:
                raise FitError(f"{op.name} needs its attribute {name}")
        if attributes and op.schema and not op.domain and (self.model.opset() or 0) < FIRST_WITH_NEGATIVE_AXES:
            attributes |= {
                name: self._from_the_front(op, attributes[name], operands[0])
                for name in ("axis", "axes")
                if name in attributes
            }
        inputs = [
            item if item is None or is_tensor(item) else self._literal(op, index, operands)
            for index, item in enumerate(operands)
        ]
        return inputs, list(attributes.values())

    def _from_the_front(self, op: Op, attribute: ir.Attr, operand: object) -> ir.Attr:
        """Old opsets have no negative axes. Runtimes accept most, so they stay if the rank is unknown."""
        axes = np.atleast_1d(attribute.value if attribute.value is not None else 0)
        if axes.min(initial=0) >= 0:
            return attribute
        shape = (shapes.fact(self.model, operand) if is_tensor(operand) else literals.as_array(operand)).shape
        if shape is None:
            return attribute
        rank = len(shape) + {"Unsqueeze": len(axes), "OneHot": 1}.get(op.name, 0)
        return literals.attribute(
            attribute.name, attribute.type, np.where(axes < 0, axes + rank, axes), self.model.store.tensor
        )

    def _sort_out(
        self, op: Op, arguments: Sequence[object], given: Mapping[str, object], outputs: int
    ) -> tuple[list[object], dict[str, ir.Attr]]:
        operands, named = _as_this_opset_has_them(op, arguments, given)
        attributes: dict[str, ir.Attr] = {}
        lacking = []
        for keyword, item in named.items():
            name = op.spelling(keyword)
            if name is None:
                lacking.append(keyword)
            elif name in op.attributes:
                attributes[name] = self._attribute(op, name, item)
            elif op.inputs[op.positions[name]].variadic:
                operands[op.positions[name] :] = item if isinstance(item, list) else [item]
            elif op.positions[name] < len(operands) and operands[op.positions[name]] is not None:
                raise FitError(f"{op.name} gets its input {name} twice")
            else:
                _put(operands, op.positions[name], self._plain(item) if is_attribute(item) else item)
        for keyword in lacking:
            self._require_implied(op, keyword, named[keyword], operands, attributes, outputs)
        _settle_rivals(op, attributes, operands, outputs)
        return operands, attributes

    def _require_implied(
        self, op: Op, keyword: str, item: object, operands: list[object], attributes: dict[str, ir.Attr], outputs: int
    ) -> None:
        """A keyword that this opset lacks is fine, if it asks for what the op does anyway."""

        def fact(index: int) -> facts.Fact | None:
            operand = operands[index] if index < len(operands) else None
            if is_tensor(operand):
                return shapes.fact(self.model, operand)
            return None if operand is None else facts.of_array(literals.as_array(operand))

        versions = [each.version for each in ops.history((op.domain, op.name)) if each.spelling(keyword)]
        if not versions:
            raise FitError(f"{op.name} has no attribute or input {keyword}")
        try:
            wanted = self._plain(item)
            wanted = wanted.tolist() if isinstance(wanted, np.ndarray) else wanted
            implied = Call(op, attributes, fact, len(operands), outputs).default(keyword)
            if wanted == [] or calls.same_setting(wanted, implied):
                return
        except UndecidedError:
            wanted = "..."
        if versions[0] > op.version:
            raise NewerOpsetError(f"{op.name} with {keyword}={wanted!r}", versions[0], self.model.opset())
        raise SpellingError(f"{op.name} has no {keyword}={wanted!r} at opset {self.model.opset(op.domain)}")

    def _plain(self, item: object) -> object:
        if is_tensor(item):
            return constants.read(self.model, item)
        if is_attribute(item) and item.is_ref():
            raise UndecidedError(f"{item.name} is set by the caller of the function")
        return ops.plain_attribute(item) if is_attribute(item) else item

    def _attribute(self, op: Op, name: str, item: object) -> ir.Attr:
        if is_attribute(item):
            return item if item.name == name else ir.Attr(name, item.type, item.value, item.ref_attr_name)
        if is_tensor(item) and not constants.is_const(self.model, item):
            raise UndecidedError(
                f"{name} is an attribute of {op.name} at opset {self.model.opset(op.domain)}, "
                f'and "{item.name}" is not a constant'
            )
        literal = self._plain(item)
        if op.base == "ConstantOfShape":
            literal = literals.natural_array(literal).reshape(-1)
        return literals.attribute(name, op.attributes[name].type, literal, self.model.store.tensor)

    def _literal(self, op: Op, index: int, operands: Sequence[object]) -> ir.Value:
        """A constant of the type that input `index` of `op` requires."""
        slot, item = op.input_at(index), operands[index]
        assert slot is not None
        array = literals.as_array(item)
        if op.schema is not None and index and slot.name in _LIST_INPUTS:
            array = np.atleast_1d(array)
        elif op.schema is not None and slot.name in calls.SCALAR_INPUTS and array.size == 1:
            array = array.reshape(())
        peers = [
            operand
            for position, operand in enumerate(operands)
            if slot.type_name and (op.input_at(position) or slot).type_name == slot.type_name
        ]
        tensors = [peer for peer in peers if is_tensor(peer)]
        dtype = next(iter(slot.dtypes)) if len(slot.dtypes) == 1 else None
        dtype = dtype or next(filter(None, (shapes.fact(self.model, peer).dtype for peer in tensors)), None)
        if dtype is None and tensors and (self.model.opset() or 0) >= _CAST_LIKE:
            natural = self.constant(literals.convert(array, literals.natural_dtype(item, array)), slot.name)
            return self.op("CastLike", natural, tensors[0])
        if dtype is None and tensors and self.model.in_function(self.graph):
            raise UndecidedError(f'the type of "{tensors[0].name}" depends on the caller of the function')
        if dtype is None and tensors and ir.DataType.FLOAT in slot.dtypes:
            dtype = ir.DataType.FLOAT  # the likeliest, after an op that inference does not know
        if dtype is None:
            dtype = self._free_dtype(
                op, slot, [item] if tensors else [p for p in peers or [item] if p is not None], operands
            )
        if array.size <= _SHARED_UP_TO:
            return self._shared(literals.convert(array, dtype), slot.name)
        if (key := (id(item), array.shape, dtype)) not in self._arrays:  # as a weight is in each round of a `for`
            self._arrays[key] = item, self.constant(literals.convert(array, dtype), slot.name)
        return self._arrays[key][1]

    def _shared(self, array: Array, hint: str) -> ir.Value:
        """One initializer serves every use of a small literal."""
        if array.dtype == object or self.model.in_function(self.graph):
            return self.constant(array, hint)
        key = (array.dtype, array.shape, array.tobytes())
        made = _SmallConstants.of(self.model).values
        value = made.get(key)
        if value is None or not (value.is_initializer() or value in self.hints):
            value = made[key] = self.constant(array, hint)
        return value

    def _free_dtype(self, op: Op, slot: Slot, items: Sequence[object], operands: Sequence[object]) -> ir.DataType:
        """The type for literals that no tensor of known type is tied to."""
        found = [literals.natural_dtype(item, literals.as_array(item)) for item in items]
        dtype = next((each for each in found if each.is_floating_point()), found[0])
        first = shapes.fact(self.model, operands[0]).dtype if is_tensor(operands[0]) else None
        if first and first.is_floating_point() and (dtype.is_floating_point() or op.base == "Pow"):
            preferred = [first if not slot.name.startswith("roi") else ir.DataType.FLOAT, dtype]
        else:
            preferred = [dtype]
        preferred += [ir.DataType.FLOAT, ir.DataType.INT64, *sorted(slot.dtypes)]
        return next(each for each in preferred if each in slot.dtypes or not slot.dtypes)


def _as_this_opset_has_them(
    op: Op, arguments: Sequence[object], given: Mapping[str, object]
) -> tuple[list[object], dict[str, object]]:
    """Inputs and keywords. Inputs that an older opset has as attributes become keywords."""
    if len(arguments) > len(op.inputs) and op.input_at(len(arguments) - 1) is None:
        arguments, given = arguments[: len(op.inputs)], {**given, **op.later_inputs(arguments)}
    return list(arguments), {name: item for name, item in given.items() if item is not None} if given else {}


def _finite(indices: object) -> object:
    """For a Slice, infinity is the largest index that there is."""
    if not isinstance(indices, list):
        return _ENDLESS.get(indices, indices) if isinstance(indices, float) else indices
    return [_finite(each) for each in indices]


def _settle_rivals(op: Op, attributes: dict[str, ir.Attr], operands: Sequence[object], outputs: int) -> None:
    """ONNX allows only one of `auto_pad` and `pads`, and wants exactly one of Split's `split` and `num_outputs`."""
    automatic, pads = attributes.get("auto_pad"), attributes.get("pads")
    if automatic and pads and not automatic.is_ref() and not pads.is_ref():
        if automatic.value in ("NOTSET", "VALID"):
            del attributes["auto_pad"]
        elif not any(pads.value):
            del attributes["pads"]
    if op.base == "Split" and "num_outputs" in op.attributes:
        attributes.pop("num_outputs", None)
        if len(operands) < 2 or operands[1] is None:
            attributes["num_outputs"] = ir.AttrInt64("num_outputs", outputs)


def _put(operands: list[object], index: int, item: object) -> None:
    operands += [None] * (index + 1 - len(operands))
    operands[index] = item
