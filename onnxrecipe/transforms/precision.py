"""Computes in float16 where an op can, with a Cast wherever the two types meet.

Each op's schema says which of its inputs may be float16, so Resize's scales stay float32. So do
the nodes that compute sizes, those with bodies, those of unknown ops, and those whose weights
would overflow.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import count
from onnxrecipe.graph import editor, stash, value_info, walk
from onnxrecipe.graph.effects import ChangedPrecision, Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dtypes, ops
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.transforms import annotating
from onnxrecipe.transforms.builder import Builder

_FULL, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_LARGEST, _SMALLEST = 65504.0, 2.0**-24
_STANDS_FOR_INFINITY = 1e9  # attention masks use such numbers, and any huge one does as well
_EXACT_IN_HALF = (ir.DataType.UINT8, ir.DataType.INT8, ir.DataType.BOOL)
_SETTINGS = ("roi", "scales", "ratio")  # may be float16, but are no part of the data


def to_float16(model: Model, keep_io: bool, is_excepted: Callable[[ir.Node], bool]) -> Effect:
    plan = _Plan(model, is_excepted)
    if not plan.nodes and (keep_io or not any(map(plan.is_full, (*model.inputs, *model.graph.outputs)))):
        return KeptResults()
    narrowed = [str(value.name) for _, outputs in plan.nodes.values() for value in outputs]
    _Converter(model, plan, keep_io).convert()
    notes = [f"{count(len(plan.nodes), 'node')} now in float16"]
    notes += [f"{count(number, 'node')} left in float32: {why}" for why, number in plan.left.items()]
    return ChangedPrecision(subject="float16", notes=notes, narrowed=narrowed)


def _overflows(array: Array) -> bool:
    return bool(np.any((np.abs(array) > _LARGEST) & (np.abs(array) < _STANDS_FOR_INFINITY)))


def _to_half(values: Array) -> Array:
    return np.where(np.isfinite(values), np.clip(values, -_LARGEST, _LARGEST), values).astype(np.float16)


class _Plan:
    """For each node to convert, the inputs and the outputs that become float16."""

    def __init__(self, model: Model, is_excepted: Callable[[ir.Node], bool]) -> None:
        self.model, self.is_excepted = model, is_excepted
        self.nodes: dict[ir.Node, tuple[list[int], list[ir.Value]]] = {}
        self.left: Counter[str] = Counter()
        data = set(model.graph.inputs)  # what depends on the values of the inputs, not just on their shapes
        for node in model.graph:
            if node.op_type not in ("Shape", "Size") and not data.isdisjoint(walk.reads(node)):
                data.update(node.outputs)
                if any(map(self.is_full, (*node.inputs, *node.outputs))) and (why := self._consider(node)):
                    self.left[why] += 1

    def is_full(self, value: ir.Value | None) -> bool:
        return value is not None and shapes.fact(self.model, value).dtype == _FULL

    def _consider(self, node: ir.Node) -> str | None:
        op = self.model.op_of(node)
        if self.is_excepted(node):
            return "excepted"
        if (
            op is None
            or op.schema is None
            or walk.bodies(node)
            or any(shapes.fact(self.model, value).container for value in (*walk.reads(node), *node.outputs))
        ):
            return "bodies, sequences, and ops without a schema"
        if op.base == "Cast":
            source = shapes.fact(self.model, walk.reads(node)[0]).dtype
            if self.is_full(node.outputs[0]) and source in _EXACT_IN_HALF:
                self.nodes[node] = ([], [node.outputs[0]])
            return None
        slots = {
            index: slot
            for index, value in enumerate(node.inputs)
            if self.is_full(value) and (slot := op.input_at(index))
        }
        inputs = [index for index, slot in slots.items() if _HALF in slot.dtypes and slot.name not in _SETTINGS]
        types = {slots[index].type_name for index in inputs}
        inputs += [  # those of unknown type that the schema ties to these
            index
            for index, value in enumerate(node.inputs)
            if value
            and shapes.fact(self.model, value).dtype is None
            and (slot := op.input_at(index))
            and slot.type_name in types
        ]
        outputs = [
            value
            for index, value in enumerate(node.outputs)
            if self.is_full(value) and (slot := op.output_at(index)) and slot.type_name in types
        ]
        if not inputs or node.op_type in (*ops.RANDOM, "QuantizeLinear", "DequantizeLinear", "Range", "EyeLike"):
            return f"{node.op_type} needs it"
        weights = [self.weight(value) for index in inputs if (value := node.inputs[index])]
        if any(_overflows(part) for each in weights if each is not None for part in self.model.store.slices(each)):
            return "a weight is too large for float16"
        self.nodes[node] = (inputs, outputs)
        return None

    def weight(self, value: ir.Value) -> ir.TensorProtocol | None:
        """A constant that is stored as it is used; None for any other tensor."""
        stored = constants.stored(self.model, walk.past_copies(value))
        return None if stored is None or stash.is_sparse(stored) else stored


class _Converter:
    def __init__(self, model: Model, plan: _Plan, keep_io: bool) -> None:
        self.model, self.plan, self.keep_io = model, plan, keep_io
        self._halves: dict[ir.Value, ir.Value] = {}

    def convert(self) -> None:
        model, plan = self.model, self.plan
        ends = [] if self.keep_io else [*model.inputs, *model.graph.outputs]
        full_ends = [value for value in ends if plan.is_full(value)]
        halved = [value for _, outputs in plan.nodes.values() for value in outputs]
        halved += [value for value in full_ends if value.is_graph_input()]
        wanted = {(node, index) for node, (inputs, _) in plan.nodes.items() for index in inputs}
        is_half = set(halved)
        for node, (inputs, _) in plan.nodes.items():
            if node.op_type == "Cast":
                editor.set_attribute(model, node, ir.AttrInt64("to", _HALF))
            for index in inputs:
                value = node.inputs[index]
                if value is not None and value not in is_half:
                    editor.set_input(model, node, index, self._half(value))
        for value in halved:
            readers = [
                use
                for use in value.uses()
                if (use.node, use.idx) not in wanted and use.node.op_type not in ("Cast", "Shape", "Size")
            ]
            stays_full = value.is_graph_output() and self.keep_io
            if readers or stays_full:
                full = self._cast(value, _FULL)
                for node, index in readers:
                    editor.set_input(model, node, index, full)
                if stays_full:
                    editor.take_over_output(model, value, full, _FULL, "uncast")
            if value.type is not None:
                editor.annotate(model, value, value_info.declared(value)._replace(dtype=_HALF))
        for value in full_ends:
            if value not in is_half:
                editor.take_over_output(model, value, self._cast(value, _HALF), _HALF, "uncast")
        annotating.refresh(model)

    def _half(self, value: ir.Value) -> ir.Value:
        if value not in self._halves:
            weight = self.plan.weight(value)
            self._halves[value] = self._cast(value, _HALF) if weight is None else self._half_weight(value, weight)
        return self._halves[value]

    def _half_weight(self, value: ir.Value, weight: ir.TensorProtocol) -> ir.Value:
        store, builder = self.model.store, Builder(self.model)
        parts = store.slices(weight)
        if weight.size == 1 and 0 < abs((only := store.read(weight)).item()) < _SMALLEST:  # an epsilon must not be 0
            parts = iter([np.sign(only) * _SMALLEST])
        half = builder.stored(store.tensor_of_slices(_HALF, weight.shape.numpy(), map(_to_half, parts)), "float16")
        editor.insert(self.model, builder, str(value.name))
        return half

    def _cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        builder = Builder(self.model)
        result = builder.op("Cast", value, to=int(dtype))
        builder.hints[result] = dtypes.name(dtype)
        editor.insert(self.model, builder, str(value.name), value.producer() or next(iter(self.model.graph), None))
        return result
