"""The attributes and inputs of a model's node, by name and with their defaults."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import calls, literals, ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.kinds import is_attribute
from onnxrecipe.spec.ops import Op

Stated = ir.Attr | ir.Value | list[ir.Value | None]


def stated(node: ir.Node, op: Op | None, skip: int = 0) -> dict[str, Stated]:
    """All that the node gives, by name: its attributes, and its inputs after the first `skip`."""
    found: dict[str, Stated] = {}
    for index, value in enumerate(node.inputs[skip:], skip):
        slot = op.input_at(index) if op else None
        if slot is not None and slot.variadic:
            found[slot.name] = list(node.inputs[index:])
            break
        if value is not None:
            found[slot.name if slot else f"input {index}"] = value
    return found | node.attributes.data


def value_of(model: Model, node: ir.Node, keyword: str) -> Any:
    """The attribute or input called `keyword`, or its default.

    A small constant input that stands for a setting reads as a number or a list, just as it does in
    the opsets where it is an attribute. Any other input is the tensor itself.
    """
    attribute = node.attributes.data.get(keyword)
    if attribute is not None and not is_attribute(plain := ops.plain_attribute(attribute)):
        return plain
    call = shapes.call_of(model, node)
    name = call.op.spelling(keyword) or keyword
    index = call.op.positions.get(name)
    value = node.inputs[index] if index is not None and index < len(node.inputs) else None
    if index is not None and call.op.inputs[index].variadic:
        return list(node.inputs[index:])
    if value is None:
        found = call.get(keyword)
        if is_attribute(found) and found.type == ir.AttributeType.TENSOR:
            return model.store.read(found.value)
        return found
    if not constants.is_const(model, value):
        return value
    fact = shapes.fact(model, value)
    if fact.shape == (0,) and call.op.base == "Resize":
        return None
    if fact.data is None or fact.shape is None or len(fact.shape) > 1 or not _is_setting(call.op, name, fact):
        return value
    items = [ops.shortest(item) for item in fact.data] if fact.dtype == ir.DataType.FLOAT else list(fact.data)
    is_scalar = not fact.shape and name != "axes"  # onnxruntime takes a bare number for a list of axes
    return items[0] if is_scalar or (len(items) == 1 and name in calls.SCALAR_INPUTS) else items


def _is_setting(op: Op, name: str, fact: Fact) -> bool:
    if not op.positions[name]:
        return False
    was_attribute = any(version.spelling(name) in version.attributes for version in ops.history(("", op.base)))
    return was_attribute or name in ("scales", "roi") or fact.dtype in (ir.DataType.INT64, ir.DataType.BOOL)


def is_default(model: Model, node: ir.Node, name: str) -> bool:
    """Whether the node would mean the same without this attribute or input."""
    call = shapes.call_of(model, node)
    if call.has_no_effect(name):
        return True
    try:
        value = value_of(model, node, name)
        return calls.same_setting(value, call.default(name)) or (name == "auto_pad" and value == "VALID")
    except UndecidedError:
        return False


def is_telling(model: Model, node: ir.Node, name: str) -> bool:
    """Whether an attribute or input has to be written out to describe the node."""
    op = model.op_of(node)
    return (op is not None and name in op.required_attributes) or not is_default(model, node, name)


def fingerprints(model: Model, node: ir.Node) -> dict[str, Hashable]:
    """For each attribute that is not at its default, something that is equal where those are. Bodies are left out."""
    found: dict[str, Hashable] = {}
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
            found[name] = constants.fingerprint(model, literals.tensor_of(attribute))
        elif attribute.type != ir.AttributeType.GRAPH and is_telling(model, node, name):
            found[name] = attribute.ref_attr_name or repr(attribute.value)
    return found
