"""Which tensors get the new type, and which inputs of nodes take it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir
from msgspec import Struct, field

from onnxrecipe.analysis import constants, quantization, shapes
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dtypes, ops
from onnxrecipe.transforms.precision import keeping

_FULL = ir.DataType.FLOAT
_EXACT_IN_HALF = (ir.DataType.UINT8, ir.DataType.INT8, ir.DataType.BOOL)
_SETTINGS = ("roi", "scales", "ratio")  # may be float16, but are no part of the data
_NEED_FLOAT32 = (*classes.RANDOM, *classes.QUANTIZER, "Range", "EyeLike", "BitCast")


class TypePlan(Struct):
    target: ir.DataType
    sources: tuple[ir.DataType, ...]  # the types that it replaces
    nodes: dict[ir.Node, None] = {}  # that compute in the new type
    retyped: dict[ir.Value, None] = {}  # that are made in it
    wanted: set[tuple[ir.Node, int]] = set()  # inputs that take it
    left: Counter[str] = field(default_factory=Counter)  # nodes that stay as they are, by reason


def to_float32(model: Model, is_excepted: Callable[[ir.Node], bool]) -> TypePlan:
    """Every op takes float32, so all changes that is not excepted: also what bodies and functions are given."""
    plan = TypePlan(_FULL, (*dtypes.HALVES, ir.DataType.DOUBLE))

    def is_source(value: ir.Value | None) -> bool:
        return value is not None and shapes.fact(model, value).dtype in plan.sources

    for graph in model.graphs():
        plan.retyped.update(dict.fromkeys(filter(is_source, graph.inputs if graph is not model.graph else ())))
    for node in model.nodes():
        is_call = node.op_identifier() in model.ir.functions
        if not any(map(is_source, (*node.inputs, *node.outputs))) and constants.dtypes_of([node], ()).isdisjoint(
            plan.sources
        ):
            continue
        if is_excepted(node) and not is_call and not walk.bodies(node):
            plan.left["excepted"] += 1
        elif node.op_type == "BitCast" or not (is_call or model.has_schema(node) or node.domain == ops.CONTRIB_DOMAIN):
            plan.left["BitCast, and ops without a schema"] += 1
        else:
            plan.nodes[node] = None
            plan.wanted.update((node, index) for index, value in enumerate(node.inputs) if is_source(value))
            plan.retyped.update(dict.fromkeys(filter(is_source, node.outputs)))
    return plan


def to_half(
    model: Model, target: ir.DataType, is_excepted: Callable[[ir.Node], bool], peaks: Mapping[str, float]
) -> TypePlan:
    planner = _Narrower(model, TypePlan(target, (_FULL,)), is_excepted, peaks)
    planner.visit(model.graph)
    return planner.plan


class _Narrower:
    """An If or a Loop keeps the types of its own inputs and outputs. Only its bodies change inside."""

    def __init__(
        self, model: Model, plan: TypePlan, is_excepted: Callable[[ir.Node], bool], peaks: Mapping[str, float]
    ) -> None:
        self.model, self.plan, self.is_excepted = model, plan, is_excepted
        self._data = constants.depending_on_values(model)
        self._kept = keeping.find(model, plan.target, self._data, peaks)
        self._visited: set[ir.Graph] = set()

    def _is_full(self, value: ir.Value | None) -> bool:
        return value is not None and shapes.fact(self.model, value).dtype == _FULL

    def _is_wanted_by_all(self, value: ir.Value) -> bool:
        uses = [use for use in value.uses() if use.node.op_type not in classes.MEASURING]
        return not value.is_graph_output() and all(use in self.plan.wanted for use in uses)

    def visit(self, graph: ir.Graph) -> None:
        """Readers come first: a node that only rearranges weights changes if all that read it do."""
        self._visited.add(graph)
        for node in reversed(graph):
            function = self.model.ir.functions.get(node.op_identifier())
            for body in walk.bodies(node):
                self.visit(body)
            if function is not None:
                self._call(node, function)
            elif any(map(self._is_full, (*node.inputs, *node.outputs))) and not walk.bodies(node):
                if not self._data.isdisjoint(node.outputs):
                    self.plan.left.update(filter(None, [self._consider(node)]))
                elif node.op_type in classes.REARRANGING and all(map(self._is_wanted_by_all, node.outputs)):
                    is_weight = constants.stored(self.model, walk.past_copies(node.outputs[0])) is not None
                    if not is_weight:
                        self._consider(node)

    def _call(self, node: ir.Node, function: ir.Function) -> None:
        plan = self.plan
        if function.graph not in self._visited:
            self.visit(function.graph)
            narrow = (each for each in function.inputs if self._is_full(each) and self._is_wanted_by_all(each))
            plan.retyped.update(dict.fromkeys(narrow))
        given = enumerate(zip(function.inputs, node.inputs, strict=False))
        plan.wanted.update((node, index) for index, (formal, actual) in given if actual and formal in plan.retyped)
        results = zip(function.outputs, node.outputs, strict=False)
        plan.retyped.update((output, None) for result, output in results if result in plan.retyped)

    def _consider(self, node: ir.Node) -> str | None:
        """Returns why the node stays as it is, if that is worth telling."""
        model, op = self.model, self.model.op_of(node)
        if self.is_excepted(node):
            return "excepted"
        values = (*walk.reads(node), *node.outputs)
        if op is None or op.schema is None or any(shapes.fact(model, value).container for value in values):
            return "sequences, and ops without a schema"
        if op.base == "Cast":
            source = shapes.fact(model, walk.reads(node)[0]).dtype
            if self._is_full(node.outputs[0]) and source in _EXACT_IN_HALF and node not in self._kept:
                self._convert(node, [], node.outputs)
            return None
        slots = {index: slot for index, value in enumerate(node.inputs) if value and (slot := op.input_at(index))}
        types = {
            slot.type_name
            for index, slot in slots.items()
            if self._is_full(node.inputs[index]) and self.plan.target in slot.dtypes and slot.name not in _SETTINGS
        }
        if not types or node.op_type in _NEED_FLOAT32:
            return f"{node.op_type} needs it"
        if quantization.is_quantized(model, node):
            return "quantized, which a Cast would undo"
        if node in self._kept:
            return self._kept[node]
        inputs = [index for index, slot in slots.items() if slot.type_name in types and slot.name not in _SETTINGS]
        tied = [
            value
            for index, value in enumerate(node.outputs)
            if (slot := op.output_at(index)) and slot.type_name in types
        ]
        self._convert(node, inputs, list(filter(self._is_full, tied)))
        return None

    def _convert(self, node: ir.Node, inputs: list[int], outputs: Sequence[ir.Value]) -> None:
        self.plan.nodes[node] = None
        self.plan.wanted.update((node, index) for index in inputs)
        self.plan.retyped.update(dict.fromkeys(outputs))
