"""Copies the nodes of a function or a body into a fragment, as inlining and unrolling do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import control_flow, shapes
from onnxrecipe.errors import FitError
from onnxrecipe.graph import editor, stash, value_info
from onnxrecipe.spec import literals, ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms.builder import Builder

_Copies = dict[ir.Value, ir.Value | None]


class Copier(Struct):
    attributes: Mapping[str, ir.Attr] | None = None  # of the call, if it is a function that is copied
    opset: int | None = None  # that the nodes are written in, if it is not the model's
    folds: bool = False  # whether to work out what is known, as ONNX's very general definitions need
    constants: dict[ir.Value, ir.Value] = {}  # that several copies can share

    def copy(self, builder: Builder, graph: ir.Graph, inputs: Sequence[ir.Value | None]) -> list[ir.Value]:
        """What the outputs of `graph` are for these inputs. It may read the tensors around it."""
        return self._graph(builder, graph, dict.fromkeys(graph.inputs) | dict(zip(graph.inputs, inputs, strict=False)))

    def _graph(self, builder: Builder, graph: ir.Graph, copies: _Copies) -> list[ir.Value]:
        for weight in graph.initializers.values():
            if copies.get(weight) is None and weight.const_value is not None:
                copies[weight] = self._constant(builder, weight, weight.const_value)
        for node in graph:
            copies |= zip(node.outputs, self._node(builder, node, copies), strict=True)
        results = [copies.get(value, value) for value in graph.outputs]
        if None in results:
            raise FitError("it returns an input that its call leaves out")
        return [value for value in results if value is not None]

    def _constant(self, builder: Builder, old: ir.Value, tensor: ir.TensorProtocol) -> ir.Value:
        known = self.constants.get(old)
        if known is None or not (known in builder.hints or known.is_initializer()):
            known = self.constants[old] = builder.stored(tensor, str(old.name)[-100:])
        return known

    def _node(self, builder: Builder, node: ir.Node, copies: _Copies) -> Sequence[ir.Value | None]:
        model, key = builder.model, ops.key_of(node)
        inputs = [None if value is None else copies.get(value, value) for value in node.inputs]
        if key == ("", "Identity"):
            return inputs
        if self.folds and key == ("", "If"):
            branch, *others = control_flow.possible_bodies(node, [shapes.fact(model, each) for each in inputs if each])
            if not others:
                return self._graph(builder, branch, copies)
        if self.folds and key == ("", "Range"):  # some definitions give it lists of one, which the checker rejects
            inputs = [each and _scalar(builder, each) for each in inputs]
        attributes = list(self._attributes(builder, node, copies))
        if key == ("", "Constant") and not any(each.is_ref() for each in attributes):
            literal = literals.of_constant_node({each.name: each for each in attributes})
            tensor = model.store.tensor(literal) if isinstance(literal, np.ndarray) else literal
            if any(each.is_ref() for each in node.attributes.values()):
                return [builder.stored(tensor, str(node.outputs[0].name)[-100:])]
            if not stash.is_sparse(tensor):
                return [self._constant(builder, node.outputs[0], tensor)]
        if self.folds and node.op_type in ("Cast", "CastLike") and (plain := _cast(builder, inputs, attributes)):
            return _folded(builder, [plain])
        differs = self.opset is not None and not node.domain and model.op(key, self.opset) is not model.op(key)
        results = builder.add_like(node, inputs, attributes, self.opset if differs else node.version)
        return _folded(builder, results) if self.folds else results

    def _attributes(self, builder: Builder, node: ir.Node, copies: _Copies) -> Iterator[ir.Attr]:
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name and self.attributes is not None:
                given = self.attributes.get(attribute.ref_attr_name)
                if given is not None and (given.value is not None or given.is_ref()):
                    yield ir.Attr(name, given.type, given.value, given.ref_attr_name)
            elif attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
                yield self._body(builder, name, attribute.as_graph(), copies)
            else:
                yield attribute

    def _body(self, outer: Builder, name: str, graph: ir.Graph, copies: _Copies) -> ir.Attr:
        builder, declared = outer.for_body(), [value_info.declared(value) for value in graph.inputs]
        inputs = [shapes.stand_in(outer.model, Fact(fact.dtype, container=fact.container)) for fact in declared]
        builder.hints |= {new: str(old.name) for new, old in zip(inputs, graph.inputs, strict=True)}
        copies |= zip(graph.inputs, inputs, strict=True)
        results = zip(self._graph(builder, graph, copies), map(value_info.declared, graph.outputs), strict=True)
        return editor.make_body(
            outer.model, builder, outer, name, list(zip(inputs, declared, strict=True)), list(results)
        )


def _cast(builder: Builder, inputs: Sequence[ir.Value | None], attributes: Sequence[ir.Attr]) -> ir.Value | None:
    """A CastLike as a Cast, and no node for one that changes nothing. None if it has to stay as it is."""
    source, *other = (value and shapes.fact(builder.model, value).dtype for value in inputs)
    target = other[0] if other else next((each.value for each in attributes if each.name == "to"), None)
    if source and source == target:
        return inputs[0]
    return builder.op("Cast", inputs[0], to=int(target)) if other and target and not attributes else None


def _scalar(builder: Builder, value: ir.Value) -> ir.Value:
    is_list = shapes.fact(builder.model, value).shape == (1,)
    return _folded(builder, [builder.op("Squeeze", value)])[0] if is_list else value


def _folded(builder: Builder, results: Sequence[ir.Value]) -> list[ir.Value]:
    """Each new tensor whose values are known, as a constant."""
    folded = []
    for value in results:
        fact = shapes.fact(builder.model, value)
        is_known = fact.is_concrete and value.producer() is not None and value.graph is None
        folded.append(builder.constant(fact.array(), builder.hints.get(value, "constant")) if is_known else value)
    return folded
