"""A shorter way through onnx-ir's reading and writing, for the nodes of a model without bodies or functions.

Over each node, onnx-ir spends a third of its reading and half of its writing on what few nodes have. Anything unusual
is still left to it, and a test holds both ways to the same result.
"""

from __future__ import annotations

import copy
import sys
from typing import Any, cast

import onnx
import onnx_ir as ir
from google.protobuf.message import Message
from onnx_ir import serde

from onnxrecipe.files import protos

_READ_HERE = "onnxrecipe.read_here"  # in a model's `meta`


def from_flat_proto(proto: onnx.ModelProto) -> ir.Model | None:
    """None if the nodes are out of order or assigned to devices, or if anything is amiss with the names."""
    try:
        without_nodes = onnx.GraphProto(**_fields_but(proto.graph, "node", "output"))
        model = serde.deserialize_model(onnx.ModelProto(graph=without_nodes, **_fields_but(proto, "graph")))
        _add_nodes(model.graph, proto.graph)
    except (KeyError, TypeError, ValueError):
        return None
    model.meta[_READ_HERE] = True
    return model


def _fields_but(message: Message, *left_out: str) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name not in left_out}


def _add_nodes(graph: ir.Graph, graph_proto: onnx.GraphProto) -> None:
    tensors: dict[str | None, Any] = {value.name: value for value in (*graph.inputs, *graph.initializers.values())}
    tensors[""] = None  # an absent input
    known_attributes: dict[bytes, ir.Attr] = {}
    nodes = []
    for proto in graph_proto.node:
        if proto.device_configurations:
            raise ValueError("the node is assigned to devices")
        inputs, outputs = tuple(map(tensors.__getitem__, proto.input[:])), []
        for name in proto.output[:]:
            outputs.append(value := ir.Value(name=name))
            if name and tensors.setdefault(name, value) is not value:
                raise ValueError("the tensor is made twice")
        attributes, metadata = proto.attribute, proto.metadata_props
        node = ir.Node(
            proto.domain,
            sys.intern(proto.op_type),
            inputs,
            [_attribute(each, known_attributes) for each in attributes[:]] if attributes else (),
            overload=proto.overload,
            outputs=outputs,
            name=proto.name,
            doc_string=proto.doc_string or None,
            metadata_props=serde.deserialize_metadata_props(metadata) if metadata else None,
        )
        nodes.append(node)
    graph.extend(nodes)
    del tensors[""]
    for name, info in {info.name: info for info in graph_proto.value_info}.items():
        if name in tensors and tensors[name].producer():
            serde.deserialize_value_info_proto(info, tensors[name])
    graph.outputs.extend(serde.deserialize_value_info_proto(info, tensors[info.name]) for info in graph_proto.output)


def _attribute(proto: onnx.AttributeProto, known: dict[bytes, ir.Attr]) -> ir.Attr:
    """Most settings recur, as `strides=[1, 1]` does. Nothing changes an attribute, so nodes can share one."""
    if proto.type not in protos.PLAIN_ATTRIBUTES:
        return serde.deserialize_attribute(proto)
    data = proto.SerializeToString()
    if data not in known:
        known[data] = serde.deserialize_attribute(proto)
    return known[data]


def to_proto(model: ir.Model) -> tuple[onnx.ModelProto, protos.Parts]:
    if _READ_HERE not in model.meta:
        return (proto := serde.serialize_model(model)), protos.parts(proto)
    graph, shell = model.graph, copy.copy(model)
    without_nodes = ir.GraphView(
        graph.inputs,
        graph.outputs,
        nodes=(),
        initializers=list(graph.initializers.values()),
        doc_string=graph.doc_string,
        opset_imports=graph.opset_imports,
        name=graph.name,
        metadata_props=graph.metadata_props,
    )
    shell.graph = cast("ir.Graph", without_nodes)
    proto = serde.serialize_model(shell)
    add_node, add_info = proto.graph.node.add, proto.graph.value_info.add
    detailed = []
    for node in graph:
        outputs = []
        for value in node.outputs:
            outputs.append(name := value.name or "")
            is_annotated = value.type or value.shape is not None or value.doc_string or value.metadata_props
            if is_annotated and name and not value.is_graph_output():
                serde.serialize_value_into(add_info(), value)
        if "" in outputs or _has_details(node):
            detailed.append(node_proto := add_node())
            serde.serialize_node_into(node_proto, node, model_ir_version=model.ir_version)
        else:
            inputs = ["" if value is None else value.name for value in node.inputs]
            add_node(op_type=node.op_type, name=node.name or None, input=inputs, output=outputs)
    return proto, protos.parts(proto, detailed)


def _has_details(node: ir.Node) -> bool:
    return bool(
        node.attributes.data
        or node.domain
        or node.overload
        or node.doc_string
        or node.metadata_props
        or node.device_configurations
    )
