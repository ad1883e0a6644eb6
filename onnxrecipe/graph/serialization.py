"""From a file to a Model, and from a Model to a skeleton: a ModelProto whose large tensors point into the store."""

from __future__ import annotations

import copy
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import onnx
import onnx_ir as ir

from onnxrecipe.errors import InputError, gist
from onnxrecipe.files import reading
from onnxrecipe.files.store import Store
from onnxrecipe.graph import editor, stash, walk
from onnxrecipe.graph.header import Header
from onnxrecipe.graph.journal import Entry
from onnxrecipe.graph.model import Cache, Declaration, Model
from onnxrecipe.graph.references import References
from onnxrecipe.spec.ops import OpKey

# What these libraries log, the checks here report in the user's terms.
for _library in ("onnx_ir", "onnx_shape_inference"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def load(
    source: Path | onnx.ModelProto, declared: Mapping[OpKey, Declaration] | None = None, store: Store | None = None
) -> Model:
    """Open a model. `source` is never changed."""
    store = store or Store()
    proto = reading.read(source, store)
    try:
        return _from_skeleton(proto, store, declared or {})
    except (ir.serde.SerdeError, ValueError, TypeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InputError(f"{reading.title(source)} is not a valid ONNX model: {gist(cause)}") from None


def reopen(model: Model, earlier: bytes) -> Model:
    """A new model from a skeleton that this one had."""
    return _from_skeleton(onnx.ModelProto.FromString(earlier), model.store, model.declared)


def _from_skeleton(proto: onnx.ModelProto, store: Store, declared: Mapping[OpKey, Declaration]) -> Model:
    original, header = proto.SerializeToString(), Header(proto)
    references, annotated = References(proto), stash.hide(proto)
    model = Model(ir.serde.deserialize_model(proto), header, references, store, original, declared)
    references.resolve(model.graph)
    imports = model.graph.opset_imports
    if "ai.onnx" in imports:  # the default domain's other name
        imports[""] = imports.pop("ai.onnx")
    for function in model.ir.functions.values():
        function.graph.meta[walk.FUNCTION] = function.name
    for graph in model.graphs():
        for name, weight in graph.initializers.items():
            if name not in annotated and not weight.is_graph_input() and not weight.is_graph_output():
                weight.type = weight.shape = None  # or onnx-ir would add an annotation for it
    editor.sort(model)
    return model


def skeleton(model: Model) -> bytes:
    """The model as it is now."""
    editor.tidy(model)
    cache = _Skeleton.of(model)
    if cache.data is None:
        proto = _to_proto(model.ir)
        stash.restore(proto)
        model.references.restore(proto, model.graph)
        model.header.restore(proto)
        cache.data = proto.SerializeToString()
    return cache.data


def _to_proto(model: ir.Model) -> onnx.ModelProto:
    """As `ir.serde.serialize_model`, which takes twice as long over the many nodes that are only an op and names."""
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
    proto = ir.serde.serialize_model(shell)
    add_node, add_info = proto.graph.node.add, proto.graph.value_info.add
    for node in graph:
        outputs = []
        for value in node.outputs:
            outputs.append(value.name or "")
            is_annotated = value.type or value.shape is not None or value.doc_string or value.metadata_props
            if is_annotated and value.name and not value.is_graph_output():
                ir.serde.serialize_value_into(add_info(), value)
        if "" in outputs or _has_details(node):
            ir.serde.serialize_node_into(add_node(), node, model_ir_version=model.ir_version)
        else:
            inputs = ["" if value is None else value.name for value in node.inputs]
            add_node(op_type=node.op_type, name=node.name or None, input=inputs, output=outputs)
    return proto


def _has_details(node: ir.Node) -> bool:
    return bool(
        node.attributes.data
        or node.domain
        or node.overload
        or node.doc_string
        or node.metadata_props
        or node.device_configurations
    )


class _Skeleton(Cache):
    data: bytes | None = None

    def notice(self, entries: Sequence[Entry]) -> None:
        self.data = None
