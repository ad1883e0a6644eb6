"""Constants: tensors computed deterministically from constants alone. Asking does not evaluate; reading does."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.errors import FitError, UndecidedError, gist
from onnxrecipe.graph import carry, engines, kernels, keywords, ops, walk
from onnxrecipe.graph.weights import Array

if TYPE_CHECKING:
    from onnxrecipe.graph.model import Model

_CACHED_ELEMENTS = 1 << 14
# onnx's reference differs from the specification on older versions of these ops, so it is trusted from here on.
_REFERENCE_FROM = {
    "Softmax": 13,
    "LogSoftmax": 13,
    "Hardmax": 13,
    "Resize": 11,
    "RoiAlign": 16,
    "BatchNormalization": 14,
}
_LITERAL_TYPES = {"value_int": np.int64, "value_float": np.float32, "value_string": object}


def literal_of(attributes: Mapping[str, ir.Attr]) -> Any:
    """What a Constant node holds: a tensor, or an array."""
    for name, attribute in attributes.items():
        if name.removesuffix("s") in _LITERAL_TYPES:
            return np.array(attribute.value, _LITERAL_TYPES[name.removesuffix("s")])
        if attribute.type == ir.AttributeType.TENSOR:
            return attribute.value
    raise FitError("a Constant node of the model has no value")


def is_random(node: ir.Node) -> bool:
    in_training = node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None
    return not node.domain and (node.op_type in ops.RANDOM or in_training)


class Constants:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.known: dict[ir.Value, bool] = {}
        self._arrays: dict[ir.Value, Any] = {}

    def is_deterministic(self, node: ir.Node) -> bool:
        """Whether the node is known to give the same outputs for the same inputs."""
        if not self.model.has_schema(node) or is_random(node):
            return False
        return all(self.is_deterministic(inner) for body in walk.bodies(node) for inner in body)

    def is_const(self, value: ir.Value) -> bool:
        known = self.known
        if value not in known:
            if value.producer() is None:
                known[value] = value.const_value is not None and not value.is_graph_input()
            for node in walk.upstream([value], known.__contains__):
                constant = (
                    all(self.is_const(each) for each in node.inputs if each is not None)
                    and self.is_deterministic(node)
                    and not walk.bodies(node)
                    and not any(attribute.is_ref() for attribute in node.attributes.values())
                )
                known.update(dict.fromkeys(node.outputs, constant))
        return known[value]

    def stored(self, value: ir.Value) -> ir.TensorProtocol | None:
        """The tensor that an initializer or a Constant node holds."""
        node = value.producer()
        if node is not None and (node.domain, node.op_type) == ("", "Constant") and self.is_const(value):
            literal = literal_of(node.attributes)
            return self.model.store.tensor(literal) if isinstance(literal, np.ndarray) else literal
        return value.const_value if node is None and self.is_const(value) else None

    def all_stored(self) -> list[ir.TensorProtocol]:
        values = [value for graph in self.model.graphs() for value in graph.initializers.values()]
        values += [value for node in self.model.nodes_of([("", "Constant")]) for value in node.outputs]
        found = (self.stored(value) if value.producer() else value.const_value for value in values)
        return [tensor for tensor in found if tensor is not None]

    def read(self, value: ir.Value) -> Array:
        if not self.is_const(value):
            overridable = value.is_initializer()
            raise UndecidedError(
                (f'"{value.name}" is not a constant' if value.name else "the result of a new node is not a constant")
                + (": it is an input with a default" if overridable else "")
            )
        arrays: dict[ir.Value, Any] = {}

        def get(each: ir.Value) -> Any:
            if each in self._arrays:
                return self._arrays[each]
            return arrays[each] if each in arrays else self._load(each)

        for node in walk.upstream([value], lambda each: each in self._arrays or self.stored(each) is not None):
            results = self._evaluate(node, [None if each is None else get(each) for each in node.inputs])
            arrays.update(zip(node.outputs, results, strict=False))
        array = get(value)
        if not isinstance(array, np.ndarray):
            raise UndecidedError(f'"{value.name}" is not a tensor')
        array.flags.writeable = False
        if array.size <= _CACHED_ELEMENTS:
            self._arrays[value] = array
        return array

    def _load(self, value: ir.Value) -> Array:
        tensor = self.stored(value)
        if tensor is None or carry.is_sparse(tensor):
            raise UndecidedError(f'"{value.name}" is sparse, and is not read')
        return self.model.store.read(tensor)

    def _evaluate(self, node: ir.Node, arrays: list[Any]) -> list[Any]:
        outcome = self.model.facts.outcome(node)
        if outcome.conflict:
            raise UndecidedError(f"{walk.label(node)} cannot be evaluated: {outcome.conflict}")
        largest = max([limits.ARRAY_ELEMENTS, *(np.size(array) for array in arrays if isinstance(array, np.ndarray))])
        for fact in outcome.outputs:
            if fact.is_static and math.prod(fact.shape or ()) > largest:
                raise UndecidedError(f"the result of {walk.label(node)}, {fact}, is too large to compute")
        call = keywords.call_of(self.model, node)
        try:
            return [kernels.run(call, outcome.outputs[0], arrays)]
        except UndecidedError:
            if call.op.version < _REFERENCE_FROM.get(call.op.base, 0):
                raise
        results = self._ask_reference(node, call, arrays)
        for index, (array, fact) in enumerate(zip(results, outcome.outputs, strict=False)):
            if isinstance(array, np.ndarray | np.generic) and fact.dtype:
                results[index] = np.asarray(array).astype(fact.dtype.numpy(), copy=False)
                if fact.is_static and array.shape != fact.shape:
                    raise UndecidedError(f"{walk.label(node)} cannot be evaluated reliably")
        return results

    def _ask_reference(self, node: ir.Node, call: keywords.Call, arrays: list[Any]) -> list[Any]:
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        proto = engines.scratch_node(call, arrays, [True] * len(node.outputs))
        feeds = {name: array for name, array in zip(proto.input, arrays, strict=True) if name}
        untyped = onnx.helper.make_empty_tensor_value_info
        graph = onnx.helper.make_graph([proto], "node", [*map(untyped, feeds)], [*map(untyped, proto.output)])
        try:
            with np.errstate(all="ignore"):
                return list(ReferenceEvaluator(graph, opsets=dict(self.model.graph.opset_imports)).run(None, feeds))
        except Exception as error:  # the reference raises whatever numpy does
            raise UndecidedError(f"{walk.label(node)} cannot be evaluated: {gist(error)}") from None
