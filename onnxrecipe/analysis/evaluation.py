"""Computes one node: by our own kernels or by numpy, or else by onnx's reference evaluator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.analysis import kernels, libraries, shapes
from onnxrecipe.errors import UndecidedError, gist
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec.calls import Call

# onnx's reference differs from the specification on older versions of these ops, so it is trusted from here on.
_REFERENCE_FROM = {
    "Softmax": 13,
    "LogSoftmax": 13,
    "Hardmax": 13,
    "Resize": 11,
    "RoiAlign": 16,
    "BatchNormalization": 14,
}

# Exporters make tables of positions with these. They are no shape arithmetic, so inference has no kernels for them.
_IN_NUMPY: dict[str, Callable[..., object]] = {
    "Range": lambda start, limit, delta: np.arange(start.item(), limit.item(), delta.item()),
    "Exp": np.exp,
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
}
_PLAIN_TYPES = (ir.DataType.FLOAT, ir.DataType.INT64)


def evaluate(model: Model, node: ir.Node, inputs: Sequence[object]) -> list[object]:
    """The node's outputs. Each input and output is an array, a sequence of them, or None."""
    outcome = shapes.outcome(model, node)
    if outcome.conflict:
        raise UndecidedError(f"{walk.title(node)} cannot be evaluated: {outcome.conflict}")
    largest = max([limits.ARRAY_ELEMENTS, *(each.size for each in inputs if isinstance(each, np.ndarray))])
    for fact in outcome.outputs:
        if fact.is_static and math.prod(fact.shape or ()) > largest:
            raise UndecidedError(f"the result of {walk.title(node)}, {fact}, is too large to compute")
    call = shapes.call_of(model, node)
    try:
        return [kernels.run(call, outcome.outputs[0], inputs)]
    except UndecidedError:
        if call.op.version < _REFERENCE_FROM.get(call.op.base, 0):
            raise
    try:
        with np.errstate(all="ignore"):
            if not node.domain and node.op_type in _IN_NUMPY and outcome.outputs[0].dtype in _PLAIN_TYPES:
                results = [_IN_NUMPY[node.op_type](*inputs)]
            else:
                results = _ask_reference(model, node, call, inputs)
    except Exception as error:  # the reference raises whatever numpy does
        raise UndecidedError(f"{walk.title(node)} cannot be evaluated: {gist(error)}") from None
    for index, (array, fact) in enumerate(zip(results, outcome.outputs, strict=False)):
        if isinstance(array, np.ndarray | np.generic) and fact.dtype:
            if array.dtype.names:  # how onnx 1.18 marks bits that stand for a type that numpy lacks
                raise UndecidedError(f"{walk.title(node)} cannot be evaluated by onnx {onnx.__version__}")
            results[index] = np.asarray(array).astype(fact.dtype.numpy(), copy=False)
            if fact.is_static and array.shape != fact.shape:
                raise UndecidedError(f"{walk.title(node)} cannot be evaluated reliably")
    return results


def _ask_reference(model: Model, node: ir.Node, call: Call, inputs: Sequence[object]) -> list[object]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    proto = libraries.scratch_node(call, inputs, [True] * len(node.outputs))
    feeds = {name: array for name, array in zip(proto.input, inputs, strict=True) if name}
    untyped = onnx.helper.make_empty_tensor_value_info
    graph = onnx.helper.make_graph([proto], "node", [*map(untyped, feeds)], [*map(untyped, proto.output)])
    opsets = {**model.graph.opset_imports, **({node.domain: node.version} if node.version else {})}
    return list(ReferenceEvaluator(graph, opsets=opsets).run(None, feeds))
