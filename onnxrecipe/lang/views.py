"""The only things that have fields in code: nodes, and their attributes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxrecipe.errors import FitError, one_of
from onnxrecipe.graph import dims, facts, keywords, ops, walk
from onnxrecipe.graph.model import Model


class View:
    def field(self, name: str) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class AttributeView(View):
    """`node.attr`: attributes and inputs by name, with their defaults."""

    model: Model
    node: ir.Node

    def field(self, name: str) -> Any:
        return keywords.value_of(self.model, self.node, name)


@dataclass(frozen=True)
class NodeView(View):
    model: Model
    node: ir.Node

    def field(self, name: str) -> Any:
        if name not in NODE_FIELDS:
            raise FitError(f'a node has no field "{name}"', hint=one_of(name, NODE_FIELDS))
        return NODE_FIELDS[name](self.model, self.node)


def label_of(model: Model, node: ir.Node) -> str:
    return model.labels.get(node) or str(node.outputs[0].name)


NODE_FIELDS: dict[str, Callable[[Model, ir.Node], Any]] = {
    "op_type": lambda model, node: node.op_type,
    "domain": lambda model, node: node.domain,
    "name": lambda model, node: node.name or "",
    "label": label_of,
    "inputs": lambda model, node: list(node.inputs),
    "outputs": lambda model, node: list(node.outputs),
    "attr": AttributeView,
}


def show(item: Any, depth: int = 0) -> str:
    """A value as a message shows it: short, and in the language's own spelling."""
    if isinstance(item, ir.Value):
        return f'"{item.name}"'
    if isinstance(item, NodeView):
        return walk.label(item.node)
    if isinstance(item, ir.Attr):
        plain = ops.plain_attribute(item)
        return f"a {item.type.name.lower()}" if plain is item else show(plain)
    if isinstance(item, np.ndarray):
        if item.size > 8:
            return f"{facts.dtype_name(facts.dtype_of(item))}{list(item.shape)}"
        return show(list(item), depth) if item.ndim else str(item)
    if isinstance(item, list | dict) and depth > 3:
        return "..."
    if isinstance(item, list):
        return "[" + ", ".join([show(each, depth + 1) for each in item[:12]] + ["..."] * (len(item) > 12)) + "]"
    if isinstance(item, dict):
        return "{" + ", ".join(f"{key}: {show(each, depth + 1)}" for key, each in list(item.items())[:12]) + "}"
    if dims.is_symbolic(item):
        return dims.show([item])[1:-1]
    if isinstance(item, View):
        return "..."
    return f'"{item[:200]}"' if isinstance(item, str) else str(item)
