"""Constants: tensors computed deterministically from constants alone. Asking does not evaluate; reading does."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import evaluation
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import stash, walk
from onnxrecipe.graph.journal import Entry, Event
from onnxrecipe.graph.model import Cache, Model
from onnxrecipe.spec import classes, literals, ops
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.kinds import is_node, is_tensor

_CACHED_ELEMENTS = 1 << 14
_MAX_CALL_DEPTH = 20


def is_const(model: Model, value: ir.Value) -> bool:
    return _Constants.of(model).is_const(value)


def read(model: Model, value: ir.Value) -> Array:
    """A constant's values, read-only. UndecidedError says why there are none."""
    if not is_const(model, value):
        raise UndecidedError(
            (f'"{value.name}" is not a constant' if value.name else "the result of a new node is not a constant")
            + (": it is an input with a default" if value.is_initializer() else "")
        )
    return _Constants.of(model).read(value)


def stored(model: Model, value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor that an initializer or a Constant node holds."""
    node = value.producer()
    if node is not None and (node.domain, node.op_type) == ("", "Constant") and is_const(model, value):
        literal = literals.of_constant_node(node.attributes.data)
        return model.store.tensor(literal) if isinstance(literal, np.ndarray) else literal
    return value.const_value if node is None and not value.is_graph_input() else None


def all_stored(model: Model) -> list[ir.TensorProtocol]:
    """Those of inputs with a default too."""
    found = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    found += [stored(model, value) for node in model.nodes_of([("", "Constant")]) for value in node.outputs]
    return [tensor for tensor in found if tensor is not None]


def weights(model: Model) -> list[ir.Value]:
    """The constants that initializers and Constant nodes hold, in bodies and functions too."""
    found = [value for graph in model.graphs() for value in graph.initializers.values()]
    found += [value for node in model.nodes_of([("", "Constant")]) for value in node.outputs]
    return [value for value in found if is_const(model, value)]


def total_bytes(model: Model) -> int:
    return sum(tensor.nbytes for tensor in all_stored(model) if tensor.dtype != ir.DataType.STRING)


def weight_bytes(model: Model, nodes: Iterable[ir.Node]) -> int:
    """Of the weights that some nodes read or hold."""
    inner = [each for node in nodes for each in walk.with_inner_nodes(node)]
    tensors = [value.const_value for value in {value for node in inner for value in node.inputs if value}]
    tensors += [stored(model, node.outputs[0]) for node in inner if node.op_type == "Constant"]
    return sum(tensor.nbytes for tensor in tensors if tensor is not None and tensor.dtype != ir.DataType.STRING)


def dtypes_of(nodes: Iterable[ir.Node], weights: Iterable[ir.Value]) -> set[ir.DataType | None]:
    """The types that some nodes bring in, and those of some weights."""
    found: set[ir.DataType | None] = {value.const_value.dtype for value in weights if value.const_value is not None}
    for attribute in (each for node in nodes if not node.domain for each in node.attributes.data.values()):
        if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
            found.add(literals.tensor_of(attribute).dtype)
        elif attribute.name in ops.TYPE_ATTRIBUTES and attribute.value in list(ir.DataType):
            found.add(ir.DataType(attribute.value) or None)
    return found


def dtypes_in(model: Model) -> set[ir.DataType | None]:
    """Nearly all the types that occur in a model, without inferring any."""
    weights = (value for graph in model.graphs() for value in graph.initializers.values())
    return dtypes_of(model.nodes(), weights) | {value.dtype for value in model.graph.inputs}


def depending_on_values(model: Model) -> set[ir.Value]:
    """The tensors that depend on the values of the inputs, and not just on their shapes. What a body is given may."""
    found = {value for graph in (model.graph, *model.owners) for value in graph.inputs}

    def visit(graph: ir.Graph, depth: int) -> None:
        for node in graph:
            function = model.ir.functions.get(node.op_identifier()) if depth < _MAX_CALL_DEPTH else None
            if function is not None:
                given = {
                    formal for formal, actual in zip(function.inputs, node.inputs, strict=False) if actual in found
                }
                if not given <= found:
                    found.update(given)
                    visit(function.graph, depth + 1)
            for body in walk.bodies(node):
                visit(body, depth)
            if is_random(node) or (node.op_type not in classes.MEASURING and not found.isdisjoint(walk.reads(node))):
                found.update(node.outputs)

    visit(model.graph, 0)
    return found


def fingerprint(model: Model, tensor: ir.TensorProtocol) -> Hashable:
    """Something that is equal where tensors are."""
    content = getattr(tensor, "location", None) if stash.is_sparse(tensor) else model.store.digest(tensor)
    return tensor.dtype, tuple(tensor.shape.numpy()), content


def is_random(node: ir.Node) -> bool:
    in_training = node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None
    return not node.domain and (node.op_type in classes.RANDOM or in_training)


def is_deterministic(model: Model, node: ir.Node) -> bool:
    """Whether the node is known to give the same outputs for the same inputs."""
    return all(model.has_schema(each) and not is_random(each) for each in walk.with_inner_nodes(node))


class _Constants(Cache):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._known: dict[ir.Value, bool] = {}
        self._stored: dict[ir.Value, Array] = {}  # the values of small initializers
        self._computed: dict[ir.Value, Array] = {}  # and those of other small constants

    def notice(self, entries: Sequence[Entry]) -> None:
        if any(event is Event.MEANING for event, _ in entries):
            self._known, self._stored, self._computed = {}, {}, {}
        edited = (subject for event, subject in entries if event is Event.CHANGED)
        stack = [each for subject in edited for each in _tensors(subject) if each in self._known]
        while stack:
            value = stack.pop()
            was, now = self._known[value], self._judge(value)
            self._known[value] = now
            self._stored.pop(value, None)
            if was:  # its values may be others now, and so may those of any constant that is computed from it
                self._computed.clear()
            if was != now:
                stack += [each for node in value.consumers() for each in node.outputs if each in self._known]

    def is_const(self, value: ir.Value) -> bool:
        known = self._known
        if value in known:
            return known[value]
        if value.producer() is None:
            known[value] = self._judge(value)
        else:
            for node in walk.upstream([value], known.__contains__):
                known.update(dict.fromkeys(node.outputs, self._judge(node.outputs[0])))
        return known[value]

    def _judge(self, value: ir.Value) -> bool:
        node = value.producer()
        if node is None:
            return value.const_value is not None and not value.is_graph_input()
        return (
            all(self.is_const(each) for each in node.inputs if each is not None)
            and not walk.bodies(node)
            and is_deterministic(self.model, node)
            and not any(each.is_ref() or stash.is_hidden(each) for each in node.attributes.data.values())
        )

    def read(self, value: ir.Value) -> Array:
        model, kept = self.model, self._stored if value.producer() is None else self._computed
        if value in kept:
            return kept[value]
        computed: dict[ir.Value, object] = {}

        def get(each: ir.Value) -> object:
            if each in self._computed:
                return self._computed[each]
            return computed[each] if each in computed else self._load(each)

        for node in walk.upstream([value], lambda each: each in self._computed or stored(model, each) is not None):
            results = evaluation.evaluate(model, node, [None if each is None else get(each) for each in node.inputs])
            computed.update(zip(node.outputs, results, strict=False))
        array = get(value)
        if not isinstance(array, np.ndarray):
            raise UndecidedError(f'"{value.name}" is not a tensor')
        array.flags.writeable = False
        if array.size <= _CACHED_ELEMENTS:
            kept[value] = array
        return array

    def _load(self, value: ir.Value) -> Array:
        tensor = stored(self.model, value)
        if tensor is None or stash.is_sparse(tensor):
            raise UndecidedError(f'"{value.name}" is sparse, and is not read')
        return self.model.store.read(tensor)


def _tensors(subject: object) -> Sequence[ir.Value]:
    return subject.outputs if is_node(subject) else [subject] if is_tensor(subject) else []
