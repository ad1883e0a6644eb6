"""Keeps in integers what has replaced a quantized layer: each operand of a new node gets a DequantizeLinear.

That changes no value. A tensor is quantized only if its values lie on steps that follow from an old scale.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, quantization, settings, shapes
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lowering.target import Cause
from onnxrecipe.spec import classes
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.transforms.builder import Builder

_SELECTING = {*classes.REARRANGING, "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Max", "Min", "Relu"}
_IN_FLOATS = Cause(
    None,
    "it replaces a quantized layer, and would compute in floats: no scale for its operand follows from the old ones",
)


class _Steps(NamedTuple):
    scale: Array
    zero: Array

    def times(self, factor: float) -> _Steps:
        """A negative factor turns the range round."""
        ends = np.iinfo(self.zero.dtype)
        zero = ends.min + ends.max - int(self.zero) if factor < 0 else self.zero
        return _Steps(np.asarray(self.scale * abs(factor), self.scale.dtype), np.asarray(zero, self.zero.dtype))


def keep_quantized(model: Model, nodes: Iterable[ir.Node]) -> dict[ir.Node, Cause]:
    """`nodes` come with producers first. Returns those for which that cannot be done."""
    left = {}
    for node in nodes:
        for index in quantization.float_operands(model, node):
            value = node.inputs[index]
            assert value is not None
            builder = Builder(model, walk.home(node))
            if (new := _dequantized(builder, value)) is None:
                left[node] = _IN_FLOATS
                continue
            editor.insert(model, builder, str(value.name), node)
            editor.set_input(model, node, index, new)
    editor.sort(model)
    return left


def _dequantized(builder: Builder, value: ir.Value) -> ir.Value | None:
    model = builder.model
    if constants.is_const(model, value):
        array = constants.read(model, value)
        scale = np.abs(array[array != 0]).min() if array.any() else array.dtype.type(1)
        whole = np.clip(np.nan_to_num(np.round(array / scale)), -127, 127).astype(np.int8)
        is_exact = np.array_equal(whole.astype(array.dtype) * scale, array)
        return builder.op("DequantizeLinear", whole, np.asarray(scale), np.asarray(0, np.int8)) if is_exact else None
    steps = _steps_of_result(model, value)
    return steps and builder.op("DequantizeLinear", builder.op("QuantizeLinear", value, *steps), *steps)


def _steps_of_result(model: Model, value: ir.Value) -> _Steps | None:
    node = value.producer()
    if node is None or node.domain:
        return None
    operands = [node.inputs[index] for index in quantization.data_positions(model, node)]
    varying = [each for each in operands if each and not constants.is_const(model, each)]
    found = [_steps_of_dequantized(model, each) for each in varying]
    if not found or (first := found[0]) is None or any(each != first for each in found):
        return None
    fixed = [constants.read(model, each) for each in operands if each and each not in varying]
    if node.op_type == "Neg":
        return first.times(-1)
    if node.op_type == "Mul" and len(fixed) == 1 and fixed[0].size == 1 and fixed[0].item():
        return first.times(fixed[0].item())
    is_zero_pad = node.op_type == "Pad" and _is_zero(settings.value_of(model, node, "constant_value"))
    return first if (node.op_type in _SELECTING or is_zero_pad) and not any(map(np.any, fixed)) else None


def _is_zero(fill: object) -> bool:
    return fill is None or (isinstance(fill, int | float) and fill == 0)


def _steps_of_dequantized(model: Model, value: ir.Value) -> _Steps | None:
    node = value.producer()
    if node is None or node.op_type != "DequantizeLinear" or node.domain or node.inputs[0] is None:
        return None
    given: Sequence[ir.Value] = [each for each in node.inputs[1:] if each]
    dtype = shapes.fact(model, node.inputs[0]).dtype
    if (
        dtype is None
        or not dtype.is_integer()
        or dtype.bitwidth < 8
        or not all(constants.is_const(model, each) for each in given)
    ):
        return None
    scale, zero, *_ = [*(constants.read(model, each) for each in given), np.zeros((), dtype.numpy())]
    return _Steps(scale.reshape(()), zero.reshape(())) if scale.size == 1 else None
