"""Names. Nodes link to tensors, not to their names, so every reader follows a rename."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import onnx_ir as ir

from onnxrecipe.graph import walk
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.journal import Event
from onnxrecipe.graph.model import Model

_RENAMED = Event.RENAMED  # Python 3.11 is slow to look up a member


def assign_names(model: Model, fragment: Fragment, stem: str) -> None:
    """Give every new node and tensor that has none a name that is unique, and the same on each run."""
    fresh, stem, hints = model.index.fresh_name, stem[:200], fragment.hints
    for value in fragment.constants:
        value.name = value.name or fresh(f"{stem}/{hints[value]}")
    for node in fragment.nodes:
        node.name = node.name or fresh(f"{stem}/{node.op_type}")
        for value in node.outputs:
            if value.name is None:
                value.name = fresh(f"{stem}/{hints[value]}" if value in hints else f"{node.name}_output")


def rename(model: Model, names: Mapping[ir.Value, str], displaced: str = "before") -> None:
    """Rename tensors all at once, so that two can swap.

    Another tensor of the main graph that has one of the names makes way, to NAME/`displaced`.
    """
    changes = {value: name for value, name in names.items() if value.name != name}
    model.index.names.update(changes.values())
    holders = [model.find(name) for value, name in changes.items() if value.graph is model.graph]
    for holder in holders:
        if holder is not None:
            set_name(model, holder, model.index.fresh_name(f"{holder.name}/{displaced}"))
    for value, name in changes.items():
        set_name(model, value, name)


def rename_node(model: Model, node: ir.Node, name: str) -> None:
    model.index.names.add(name)
    set_name(model, node, name)


def set_name(model: Model, item: ir.Value | ir.Node, name: str | None) -> None:
    if item.name != name:
        item.name = name
        model.index.untidy = True
        model.journal.record(_RENAMED, item)


def inherit(model: Model, heir: ir.Node, old: ir.Node, *, documentation: bool = False) -> None:
    """A node gets the name of one that it replaces, and perhaps its doc string, metadata and devices."""
    set_name(model, heir, old.name or heir.name)
    if documentation:
        heir.doc_string = old.doc_string
        heir.metadata_props.update(old.metadata_props)
        heir.device_configurations = _devices_for(heir, old)
        model.journal.record(Event.HEADER)


def _devices_for(heir: ir.Node, old: ir.Node) -> tuple[ir.NodeDeviceConfiguration, ...]:
    """A tensor stays sharded if the heir reads it too, or makes it under the same op."""
    kept: dict[ir.Value | None, ir.Value] = {value: value for value in heir.inputs if value is not None}
    if heir.op_type == old.op_type and old.inputs[:1] == heir.inputs[:1]:
        kept |= zip(old.outputs, heir.outputs, strict=False)
    return tuple(
        dataclasses.replace(
            each,
            sharding_specs=tuple(
                dataclasses.replace(spec, value=kept[spec.value]) for spec in each.sharding_specs if spec.value in kept
            ),
        )
        for each in old.device_configurations
    )


def set_label(model: Model, node: ir.Node, label: str) -> None:
    node.meta[walk.LABEL] = label
    model.journal.record(_RENAMED, node)
