"""`precision`: computes in float16 where an op can, with a Cast wherever the two types meet.

Each op's schema says which of its inputs may be float16, so Resize's scales stay float32. So do
the nodes that compute sizes, those with bodies, those of unknown ops, and those whose weights
would overflow.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxrecipe.errors import UndecidedError, count
from onnxrecipe.graph import edit, facts, ops, walk
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session
from onnxrecipe.steps._tensors import require_nodes
from onnxrecipe.verify import models
from onnxrecipe.verify.runtime import RunError, Runtime
from onnxrecipe.verify.samples import ChangedError

_FULL, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_LARGEST, _SMALLEST = 65504.0, 2.0**-24
_STANDS_FOR_INFINITY = 1e9  # attention masks use such numbers, and any huge one does as well
_EXACT_IN_HALF = (ir.DataType.UINT8, ir.DataType.INT8, ir.DataType.BOOL)
_USUAL_ERROR = 0.05
_SETTINGS = ("roi", "scales", "ratio")  # may be float16, but are no part of the data


@dataclass(frozen=True)
class Precision:
    keep_io: bool
    except_ops: frozenset[ops.OpKey]
    except_nodes: tuple[str, ...]
    tolerance: float | None

    @classmethod
    def load(cls, item: Item, context: Context) -> Precision:
        except_ops = frozenset(context.scope.op(each.text, each.place) for each in item.listed("except_ops"))
        return cls(
            item.option("keep_io", True), except_ops, tuple(item.names("except_nodes")), item.option("tolerance")
        )

    def run(self, session: Session) -> None:
        model = session.model
        with session.reporting(self) as result:
            require_nodes(model, self.except_nodes)
            plan = _Plan(model, self)
            if not plan.nodes and (
                self.keep_io or not any(plan.is_full(value) for value in (*model.inputs, *model.graph.outputs))
            ):
                return
            verifier = session.verifier
            verifier.results_change(None)
            before = verifier.snapshot()
            halved = [str(value.name) for _, outputs in plan.nodes.values() for value in outputs]
            _Converter(session, plan, self.keep_io).convert()
            result.notes.append(f"{count(len(plan.nodes), 'node')} now in float16")
            result.notes += [f"{count(number, 'node')} left in float32: {why}" for why, number in plan.left.items()]
            hint = "List what needs float32 under `except_ops` or `except_nodes`."
            verifier.step("the range of float16", before, lambda old, _, run: _require_range(old, run, halved), hint)
            verifier.step("float16", before, self._compare, hint)

    def _compare(self, before: models.Snapshot, after: models.Snapshot, runtime: Runtime) -> str:
        """Noise can sway a model far more than its real data does, so only a stated tolerance refuses."""
        try:
            return models.require_same(before, after, runtime, {}, self.tolerance or _USUAL_ERROR)
        except ChangedError as error:
            if error.broken or self.tolerance is not None:
                raise
            raise UndecidedError(
                f"on seeded inputs, {error}; try real data with `onnxrecipe verify --inputs`"
            ) from None


def _require_range(original: models.Snapshot, runtime: Runtime, tensors: list[str]) -> str:
    """On a CPU, onnxruntime computes much of float16 in float32, so an overflow would not show in the outputs."""
    try:
        _, results = models.first_run(original.exposing(tensors), runtime)
    except RunError as error:
        raise UndecidedError(f"onnxruntime cannot run the original: {error}") from None
    for name in tensors:
        if any(_overflows(result[name]) for result in results):
            raise ChangedError(f"the result of node {original.makers()[name]} is too large for float16")
    return "no tensor overflows"


def _overflows(array: Any) -> bool:
    return array is not None and bool(np.any((np.abs(array) > _LARGEST) & (np.abs(array) < _STANDS_FOR_INFINITY)))


class _Plan:
    """For each node to convert, the inputs and the outputs that become float16."""

    def __init__(self, model: Model, step: Precision) -> None:
        self.model, self.step = model, step
        self.nodes: dict[ir.Node, tuple[list[int], list[ir.Value]]] = {}
        self.left: Counter[str] = Counter()
        data = set(model.graph.inputs)  # what depends on the values of the inputs, not just on their shapes
        for node in model.graph:
            if node.op_type not in ("Shape", "Size") and not data.isdisjoint(walk.reads(node)):
                data.update(node.outputs)
                if any(map(self.is_full, (*node.inputs, *node.outputs))) and (why := self._consider(node)):
                    self.left[why] += 1

    def is_full(self, value: ir.Value | None) -> bool:
        return value is not None and self.model.facts[value].dtype == _FULL

    def _consider(self, node: ir.Node) -> str | None:
        op = self.model.op(ops.key_of(node))
        if ops.key_of(node) in self.step.except_ops or walk.label(node) in self.step.except_nodes:
            return "excepted"
        if (
            op is None
            or op.schema is None
            or walk.bodies(node)
            or any(self.model.facts[value].other for value in (*walk.reads(node), *node.outputs))
        ):
            return "bodies, sequences, and ops without a schema"
        if op.base == "Cast":
            source = self.model.facts[walk.reads(node)[0]].dtype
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
            and self.model.facts[value].dtype is None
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
        if any(_overflows(self.weight(value)) for index in inputs if (value := node.inputs[index])):
            return "a weight is too large for float16"
        self.nodes[node] = (inputs, outputs)
        return None

    def weight(self, value: ir.Value) -> Any:
        """The values of a constant that is stored as it is used; None for any other tensor."""
        source = walk.past_copies(value)
        try:
            return self.model.constants.read(source) if self.model.constants.stored(source) is not None else None
        except UndecidedError:
            return None


class _Converter:
    def __init__(self, session: Session, plan: _Plan, keep_io: bool) -> None:
        self.model, self.plan, self.keep_io, self.place = session.model, plan, keep_io, session.place
        self._halves: dict[ir.Value, ir.Value] = {}

    def convert(self) -> None:
        model, plan = self.model, self.plan
        full_ends = (
            [] if self.keep_io else [value for value in (*model.inputs, *model.graph.outputs) if plan.is_full(value)]
        )
        halved = [value for _, outputs in plan.nodes.values() for value in outputs]
        halved += [value for value in full_ends if value.is_graph_input()]
        wanted = {(node, index) for node, (inputs, _) in plan.nodes.items() for index in inputs}
        is_half, replaced = set(halved), []
        for node, (inputs, _) in plan.nodes.items():
            if node.op_type == "Cast":
                node.attributes["to"] = ir.AttrInt64("to", _HALF)
            for index in inputs:
                value = node.inputs[index]
                if value is not None and value not in is_half:
                    replaced.append(value)
                    node.replace_input_with(index, self._half(value))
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
                    node.replace_input_with(index, full)
                if stays_full:
                    self._become_output(value, full, _FULL)
            if value.type is not None:
                value.type = ir.TensorType(_HALF)
        for value in full_ends:
            if value not in is_half:
                self._become_output(value, self._cast(value, _HALF), _HALF)
        edit.remove_dead(model, replaced)
        edit.refresh_annotations(model)

    def _half(self, value: ir.Value) -> ir.Value:
        if value not in self._halves:
            weight = self.plan.weight(value)
            if weight is None:
                self._halves[value] = self._cast(value, _HALF)
            else:
                if weight.size == 1 and 0 < abs(weight.item()) < _SMALLEST:  # an epsilon must not become 0
                    weight = np.sign(weight) * _SMALLEST
                fragment = Fragment(self.model, self.model.graph)
                clamped = np.where(np.isfinite(weight), np.clip(weight, -_LARGEST, _LARGEST), weight)
                self._halves[value] = fragment.constant(clamped.astype(np.float16), "float16")
                fragment.christen(str(value.name))
                edit.insert(fragment, None, self.place)
        return self._halves[value]

    def _cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        fragment, node = Fragment(self.model, self.model.graph), value.producer()
        result = fragment.op("Cast", value, to=int(dtype))
        fragment.hints[result] = facts.dtype_name(dtype)
        fragment.christen(str(value.name))
        edit.insert(fragment, node or next(iter(self.model.graph), None), self.place)
        return result

    def _become_output(self, old: ir.Value, new: ir.Value, dtype: ir.DataType) -> None:
        name, old.name = old.name, self.model.fresh_name(f"{old.name}/uncast")
        new.name, new.type, new.shape, new.doc_string = name, ir.TensorType(dtype), old.shape, old.doc_string
        outputs = self.model.graph.outputs
        outputs[outputs.index(old)] = new
