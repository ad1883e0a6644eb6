"""What a model has around its graph: opsets, header fields, metadata, and how its weights are stored."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from onnxrecipe.files.store import Storage
from onnxrecipe.graph.journal import Event
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops, opsets


def set_field(model: Model, field: str, value: int | str) -> bool:
    """Set a field of the ModelProto, or `graph_name`. Returns whether that is a change."""
    holder, name = (model.graph, "name") if field == "graph_name" else (model.ir, field)
    if getattr(holder, name) == value:
        return False
    setattr(holder, name, value)
    model.journal.record(Event.HEADER)
    return True


def set_property(model: Model, key: str, text: str | None) -> bool:
    """Set an entry of the model's metadata; None removes it. Returns whether that is a change."""
    properties = model.ir.metadata_props
    if properties.get(key) == text:
        return False
    if text is None:
        del properties[key]
    else:
        properties[key] = text
    model.journal.record(Event.HEADER)
    return True


def drop_training(model: Model) -> bool:
    """Returns whether the model had any `training_info`."""
    had_some = model.references.drop_training()
    if had_some:
        model.journal.record(Event.HEADER)
    return had_some


def list_weights(model: Model, listed: bool) -> bool:
    """Say whether a file lists all weights as inputs, as IR 3 has to. Returns whether that is a change."""
    has_to = model.ir.ir_version < opsets.FIRST_IR_WITHOUT_LISTED_WEIGHTS
    has_some = any(not weight.is_graph_input() for weight in model.graph.initializers.values())
    if not has_some or listed == (has_to or model.header.lists_weights):
        return False
    model.journal.announce()
    model.header.lists_weights = listed
    model.ir.ir_version = max(model.ir.ir_version, opsets.FIRST_IR_WITHOUT_LISTED_WEIGHTS)
    model.journal.record(Event.HEADER)
    return True


def set_storage(model: Model, storage: Storage, is_change: bool) -> None:
    model.store.storage = storage
    if is_change:
        model.journal.record(Event.HEADER)


def set_aside(model: Model, weight: ir.Value) -> None:
    """Move a weight's data from the skeleton into the store, from where it can go to a data file."""
    assert weight.const_value is not None
    weight.const_value = model.store.set_aside(weight.const_value)
    model.journal.record(Event.HEADER)


def set_opset(model: Model, target: int) -> list[ir.Node]:
    """Import another version of ONNX's own domain, and return the nodes whose op is another there.

    They keep their old meaning, until each is replaced or given to `use_model_opset`.
    """
    model.journal.announce()
    current = model.opset() or target
    waiting = [
        node
        for node in model.nodes()
        if not node.domain
        and model.has_schema(node)
        and model.op_of(node) is not ops.standard(ops.key_of(node), target)
    ]
    for node in waiting:
        node.version = current
    for graph in model.roots():
        graph.opset_imports[""] = target
    model.ir.ir_version = max(model.ir.ir_version, opsets.ir_version_for(target))
    model.journal.record(Event.MEANING)
    return waiting


def unused_domains(model: Model) -> set[str]:
    """Those that are imported, though no node and no function is of them. ONNX's own is always needed."""
    used = {"", *(key[0] for key in model.ir.functions), *(ops.parse_name(name)[0] for name in model.op_counts())}
    return {domain for graph in model.roots() for domain in graph.opset_imports} - used


def drop_imports(model: Model, domains: Collection[str]) -> None:
    for graph in model.roots():
        for domain in domains:
            graph.opset_imports.pop(domain, None)


def use_model_opset(model: Model, node: ir.Node) -> None:
    """Let a node that `set_opset` returned, as it is written, be one of the new opset."""
    model.journal.announce()
    node.version = None
    model.journal.record(Event.CHANGED, node)
