"""Which tensors may hold an infinity or NaN.

Values count as ordinary unless the graph shows otherwise: a constant such as a mask's -inf, an op such as a Log, or a
node that tests for them. What a layer reads and gives is finite, since a model would not work otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.journal import Entry, Event
from onnxrecipe.graph.model import Cache, Model
from onnxrecipe.spec import classes
from onnxrecipe.spec.kinds import is_node

_SELECTING = {*classes.REARRANGING, *classes.ORDERING, "Pad", "Trilu", "Where", "Cast"}
_KEEPING_SIGNS = {*classes.REARRANGING, "ReduceMean", "ReduceSum", "GlobalAveragePool", "Sqrt", "Cast"}
_PARTIAL = set("Tan Asin Acos Acosh Atanh Sinh Cosh Mod ReduceLogSum ReduceProd".split())
_MASK_SLOTS = ("attn_mask", "attention_bias")  # as the attention ops call that input
_TAKING_MASKS = {"Softmax", "LogSoftmax", "ReduceLogSumExp", "Exp", "IsInf", "IsNaN", "Equal"}


class Sign(IntEnum):
    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


class Extent(NamedTuple):
    peak: float = 0  # the largest magnitude that constants bring in; 0 for ordinary values
    may_be_nan: bool = False
    sign: Sign = Sign.ANY
    is_unsure: bool = False  # it comes from something of which nothing is known, such as a custom op

    @property
    def is_finite(self) -> bool:
        return self.peak < math.inf and not self.may_be_nan and not self.is_unsure


_ANYTHING, _UNSURE = Extent(math.inf, may_be_nan=True), Extent(is_unsure=True)


def extent(model: Model, value: ir.Value) -> Extent:
    return _Extents.of(model).extent(value)


class _Extents(Cache):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._known: dict[ir.Value, Extent] = {}

    def notice(self, entries: Sequence[Entry]) -> None:
        edited = (subject for event, subject in entries if event is Event.CHANGED)
        stack = [each for subject in edited for each in (subject.outputs if is_node(subject) else [subject])]
        while stack:
            value = stack.pop()
            if not isinstance(value, ir.Value) or (before := self._known.pop(value, None)) is None:
                continue
            is_removed = (maker := value.producer()) is not None and maker.graph is None
            if not is_removed and before != self.extent(value):
                stack += [each for node in value.consumers() for each in node.outputs]

    def extent(self, value: ir.Value) -> Extent:
        for node in walk.upstream([value], self._is_settled):
            self._known |= {each: self._made_by(node, each) for each in node.outputs if not self._is_settled(each)}
        return self._so_far(value)

    def _so_far(self, value: ir.Value) -> Extent:
        return self._known[value] if self._is_settled(value) else _UNSURE

    def _is_settled(self, value: ir.Value) -> bool:
        if value not in self._known and (found := self._by_itself(value)):
            self._known[value] = found
        return value in self._known

    def _by_itself(self, value: ir.Value) -> Extent | None:
        """What can be told without the operands of its node."""
        model = self.model
        if not _may_be_float(model, value):
            return Extent()
        if any(_tests_for_nan(node) for node in _readers(value)):
            return _ANYTHING
        if any(_feeds_layer(model, value, node) for node in _readers(value)):
            return Extent()
        if constants.is_const(model, value):
            return _of_constant(model, value)
        if value.producer() is not None:
            return None
        if value.graph is not model.graph:
            return self._handed_in(value)
        if limits := model.assumptions.of_input(value).limits:
            return _of_array(np.array(limits))
        return Extent(math.inf) if may_be_mask(model, value) else Extent()

    def _handed_in(self, value: ir.Value) -> Extent:
        """An input of a function or a body may hold what its callers give it, or what it starts as; and more."""
        self._known[value] = _UNSURE
        if value.graph is None or not value.is_graph_input():
            return _UNSURE
        index, owner = list(value.graph.inputs).index(value), self.model.owners.get(value.graph)
        givers = [owner] if owner else self.model.callers(value.graph)
        given = [self.extent(each) for node in givers for each in node.inputs[index : index + 1] if each is not None]
        peak = max((each.peak for each in given), default=0)
        return Extent(peak, any(each.may_be_nan for each in given), is_unsure=True)

    def _made_by(self, node: ir.Node, value: ir.Value) -> Extent:
        model, op = self.model, node.op_type
        if _is_opaque(node):
            return _UNSURE
        if op == "Attention":
            return Extent()
        read = node.inputs[2:] if _is_layer(model, node) else node.inputs  # of a layer, only the bias counts
        operands = [self._so_far(each) for each in read if each is not None]
        if op in ("Pad", "ConstantOfShape"):
            fill = settings.value_of(model, node, "value")
            operands += [] if fill is None or isinstance(fill, ir.Value) else [_of_array(np.asarray(fill))]
        peak, may_be_nan = max((each.peak for each in operands), default=0), any(each.may_be_nan for each in operands)
        largest = _largest(shapes.fact(model, value).dtype)
        if op in _PARTIAL or not _is_defined(model, node, operands):
            return _ANYTHING
        if op in classes.SATURATING:
            peak = 0
        elif op == "Clip" and len(operands) == 3:
            peak = max(each.peak for each in operands[1:])
        elif op == "Exp" or peak > (largest if op in _SELECTING else largest / 4):  # two masks add up to -inf
            may_be_nan |= peak == math.inf and op not in (*_SELECTING, "Add", "Sum", "Exp")
            peak = math.inf
        return Extent(peak, may_be_nan, _sign(model, node, operands), any(each.is_unsure for each in operands))


def _of_constant(model: Model, value: ir.Value) -> Extent:
    try:
        return _of_array(constants.read(model, value))
    except UndecidedError:
        return _UNSURE


def _of_array(array: np.ndarray) -> Extent:
    array = array.astype(np.float64)
    sign = Sign.POSITIVE if (array > 0).all() else Sign.NOT_NEGATIVE if (array >= 0).all() else Sign.ANY
    return Extent(float(np.abs(array).max(initial=0, where=~np.isnan(array))), bool(np.isnan(array).any()), sign)


def _may_be_float(model: Model, value: ir.Value) -> bool:
    dtype = shapes.fact(model, value).dtype
    return dtype is None or dtype.is_floating_point()


def _largest(dtype: ir.DataType | None) -> float:
    return float((dtype or ir.DataType.FLOAT).max)


def _is_defined(model: Model, node: ir.Node, operands: Sequence[Extent]) -> bool:
    """Whether the op gives a number for whatever numbers it may get."""
    match node.op_type:
        case "Div":
            return operands[1].sign is Sign.POSITIVE or 0 not in _numbers(model, node.inputs[1], [0])
        case "Reciprocal" | "Log":
            return operands[0].sign is Sign.POSITIVE
        case "Sqrt":
            return operands[0].sign >= Sign.NOT_NEGATIVE
        case "Pow":
            return operands[0].sign is Sign.POSITIVE or _numbers(model, node.inputs[1], [0]) <= {2, 3}
    return True


def _sign(model: Model, node: ir.Node, operands: Sequence[Extent]) -> Sign:
    op, signs = node.op_type, [each.sign for each in operands]
    is_square = (
        len(set(node.inputs)) == 1 if op == "Mul" else op == "Pow" and _numbers(model, node.inputs[1], []) == {2}
    )
    if op in _KEEPING_SIGNS:
        return min(signs) if op == "Concat" else signs[0]
    if op in classes.NOT_NEGATIVE or is_square:
        return Sign.NOT_NEGATIVE
    if op == "Clip":
        low = settings.value_of(model, node, "min")
        is_positive = min(_numbers(model, low, [0])) > 0 if isinstance(low, ir.Value) else low is not None and low > 0
        return Sign.POSITIVE if is_positive else Sign.ANY
    if op == "Max" or (op == "Add" and min(signs) >= Sign.NOT_NEGATIVE):
        return max(signs)
    return min(signs) if op in ("Mul", "Div") else Sign.ANY


def _numbers(model: Model, value: ir.Value | None, otherwise: Sequence[float]) -> set[float]:
    try:
        return set(np.unique(constants.read(model, value)).tolist() if value is not None else otherwise)
    except UndecidedError:
        return set(otherwise)


def _readers(value: ir.Value) -> list[ir.Node]:
    """Without new nodes that are only being tried out."""
    return [node for node in value.consumers() if node.graph is not None or value.graph is None]


def may_be_mask(model: Model, value: ir.Value) -> bool:
    """Whether an input reaches an op that has a use for -inf, before any layer would make NaN of it."""
    ring, seen = [value], {value}
    for each in ring:  # grows
        for node, index in (use for use in each.uses() if use.node.graph is not None):
            op, function = model.op_of(node), model.function_of(node)
            may_drop_it = node.op_type == "Where" and not constants.is_const(model, walk.reads(node)[0])
            if node.op_type in _TAKING_MASKS or may_drop_it or (op and index in map(op.positions.get, _MASK_SLOTS)):
                return True
            if node.op_type == "TopK" and (maker := each.producer()) and maker.op_type in ("Add", "Sum"):
                return True  # scores plus a mask
            is_end = _feeds_layer(model, each, node) or (node.domain and not function)
            following = [] if is_end else [*node.outputs, *(function.inputs[index : index + 1] if function else ())]
            ring += [out for out in following if out not in seen and _may_be_float(model, out)]
            seen.update(following)
    return False


def _is_layer(model: Model, node: ir.Node) -> bool:
    """Whether a node mixes values, so that one infinity would spoil many results. A mere scale or sum does not."""
    if node.op_type in ("Conv", "ConvTranspose"):
        return 1 not in (shapes.fact(model, walk.reads(node)[1]).shape or ())[:2]
    if node.op_type in ("Gemm", "MatMul"):
        weights = [value for value in walk.reads(node)[:2] if constants.is_const(model, value)]
        is_sum = any(1 in (shapes.fact(model, value).shape or ())[-2:] for value in weights)
        return not is_sum and not _is_attention(walk.reads(node)[0])
    return node.op_type in classes.NORMALIZATION


def _is_attention(shares: ir.Value) -> bool:
    """An attention hands on the NaN of a row that is masked throughout."""
    node = shares.producer()
    while node is not None and node.op_type in ("Cast", "Div"):
        node = walk.reads(node)[0].producer()
    return node is not None and node.op_type in ("Softmax", "Exp")


def _feeds_layer(model: Model, value: ir.Value, node: ir.Node) -> bool:
    if node.op_type == "Attention":
        return value in node.inputs[:3]
    return value in node.inputs[:2] and _is_layer(model, node)


def _tests_for_nan(node: ir.Node) -> bool:
    return node.op_type in ("IsNaN", "IsInf") or (node.op_type == "Equal" and node.inputs[0] is node.inputs[1])


def _is_opaque(node: ir.Node) -> bool:
    return bool(node.domain or walk.bodies(node))
