"""Finds the graphs and the tensors of a ModelProto, wherever they lie, and turns arrays into tensors and back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
    numpy_helper,
)

from onnxrecipe.spec import dtypes
from onnxrecipe.spec.dtypes import Array

_PLAIN_ATTRIBUTES = frozenset({AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.STRING})


def from_array(array: Array, name: str | None = None) -> TensorProto:
    """onnx-ir does it for the types that numpy lacks, such as bfloat16, which onnx 1.18 holds in another way."""
    if dtypes.of(array) in dtypes.IN_NUMPY:
        return numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)
    return ir.serde.serialize_tensor(ir.Tensor(array, name=name))


def to_array(tensor: TensorProto) -> Array:
    if tensor.data_type in dtypes.IN_NUMPY:
        return numpy_helper.to_array(tensor)
    return ir.serde.deserialize_tensor(tensor).numpy()


class Parts(NamedTuple):
    scopes: list[GraphProto | FunctionProto]  # the main graph, and then every function and body
    attributes: list[AttributeProto]  # those that may hold tensors


def parts(model: ModelProto) -> Parts:
    scopes: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    attributes = [attribute for function in model.functions for attribute in function.attribute_proto]
    for scope in scopes:  # grows as bodies are found
        for node in scope.node:
            for attribute in node.attribute[:]:  # a slice takes half as long as the container's own iterator
                if attribute.type in _PLAIN_ATTRIBUTES:
                    continue
                if attribute.type == AttributeProto.GRAPH and attribute.HasField("g"):
                    scopes.append(attribute.g)
                else:
                    scopes += attribute.graphs
                    attributes.append(attribute)
    return Parts(scopes, attributes)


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
