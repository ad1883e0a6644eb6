"""Finds the graphs and the tensors of a ModelProto, wherever they lie."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, SparseTensorProto, TensorProto


def parts(model: ModelProto) -> tuple[list[GraphProto | FunctionProto], list[AttributeProto]]:
    """Every graph, body and function of a model, and every attribute that holds tensors."""
    scopes: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    attributes = [attribute for function in model.functions for attribute in function.attribute_proto]
    plain = {AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.STRING}
    for scope in scopes:  # grows as bodies are found
        for node in scope.node:
            for attribute in node.attribute or ():  # asking is several times cheaper than iterating over nothing
                if attribute.type == AttributeProto.GRAPH and attribute.HasField("g"):
                    scopes.append(attribute.g)
                elif attribute.type not in plain:
                    scopes += attribute.graphs
                    attributes.append(attribute)
    return scopes, attributes


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor of a model."""
    return tensors_in(*parts(model))


def tensors_in(
    scopes: Iterable[GraphProto | FunctionProto], attributes: Iterable[AttributeProto]
) -> Iterator[TensorProto]:
    sparse: list[SparseTensorProto] = []
    for graph in scopes:
        if isinstance(graph, GraphProto):
            yield from graph.initializer
            sparse += graph.sparse_initializer
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)
