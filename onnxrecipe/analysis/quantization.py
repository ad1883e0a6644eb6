"""Which nodes of a model in the QDQ format a runtime can compute in integers.

It does so where a node reads what DequantizeLinear gives. Most also want a QuantizeLinear behind it.
"""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, ops

_LAYERS = [("", name) for name in ("Conv", "ConvTranspose", "MatMul", "Gemm")]
_FOLDED = ("Relu", "Clip")  # into the range of the QuantizeLinear behind them


class FloatLayers(NamedTuple):
    reading: list[ir.Node]  # an operand that is not quantized
    writing: list[ir.Node]  # a result that is not


def has_quantized_activations(model: Model) -> bool:
    return bool(model.nodes_of([(domain, "QuantizeLinear") for domain in ("", ops.CONTRIB_DOMAIN)]))


def is_quantized(model: Model, node: ir.Node) -> bool:
    """Whether it reads quantized activations, or is the Relu or Clip between such a node and its QuantizeLinear."""
    if any(_is_dequantized(value) and not constants.is_const(model, value) for value in node.inputs if value):
        return True
    source = node.inputs[0].producer() if node.op_type in _FOLDED and node.inputs[0] else None
    return source is not None and any(map(_is_dequantized, source.inputs)) and _is_requantized(node)


def data_positions(model: Model, node: ir.Node) -> list[int]:
    """Those of its inputs that are floats, and neither settings nor a bias."""
    is_even = node.op_type in classes.BROADCASTING or node.op_type == "Concat"
    inputs = node.inputs if is_even else node.inputs[: 2 if ops.key_of(node) in _LAYERS else 1]
    types = (value and shapes.fact(model, value).dtype for value in inputs)
    return [index for index, dtype in enumerate(types) if dtype and dtype.is_floating_point()]


def float_operands(model: Model, node: ir.Node) -> list[int]:
    """The positions at which it lacks a DequantizeLinear."""
    if node.op_type in classes.QUANTIZER or (node.op_type in _FOLDED and is_quantized(model, node)):
        return []
    return [index for index in data_positions(model, node) if not _is_dequantized(node.inputs[index])]


def is_in_integers(model: Model, node: ir.Node) -> bool:
    return is_quantized(model, node) and _is_requantized(node) and not float_operands(model, node)


def float_layers(model: Model) -> FloatLayers:
    layers = model.nodes_of(_LAYERS)
    return FloatLayers(
        [node for node in layers if not all(map(_is_dequantized, node.inputs[:2]))],
        [node for node in layers if not _is_requantized(node)],
    )


def fallen_back(before: FloatLayers, after: FloatLayers) -> list[ir.Node]:
    """The layers that have joined those in floats, if these are more than they were."""
    grown = ((set(old), new) for old, new in zip(before, after, strict=True) if len(new) > len(old))
    return list(dict.fromkeys(node for old, new in grown for node in new if node not in old))


def _is_dequantized(value: ir.Value | None) -> bool:
    node = value.producer() if value else None
    return node is not None and node.op_type == "DequantizeLinear"


def _is_requantized(node: ir.Node) -> bool:
    readers = node.successors()
    if len(readers) == 1 and readers[0].op_type in _FOLDED:
        readers = readers[0].successors()
    return bool(readers) and all(each.op_type == "QuantizeLinear" for each in readers)
