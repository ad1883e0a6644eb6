"""The values that code computes with. Only nodes, their attributes and maps have fields."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import normal_form, settings
from onnxrecipe.errors import FitError, one_of
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims, dtypes, ops
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.kinds import is_attribute, is_tensor

Value: TypeAlias = (
    "bool | int | float | str | EllipsisType"
    " | dims.Symbolic"  # a dynamic dim
    " | Sequence[Value] | Mapping[Any, Value] | Array"  # always a list or a dict; none of the three is ever changed
    " | ir.Value"  # a tensor of the graph
    " | ir.Attr"  # in what `**attrs` captures
    " | View | Archive | None"
)


class View:
    __slots__ = ()

    @abstractmethod
    def field(self, name: str) -> Value: ...


class AttributeView(View, Struct, frozen=True):
    """`node.attr`: attributes and inputs by name, with their defaults."""

    model: Model
    node: ir.Node
    is_normal: bool = False

    def field(self, name: str) -> Value:
        return (normal_form.value_of if self.is_normal else settings.value_of)(self.model, self.node, name)

    def states(self, name: Value) -> bool:
        """Whether the node gives an attribute or an input itself, and does not leave it at its default."""
        op = self.model.op_of(self.node)
        return ((op and op.spelling(str(name))) or name) in settings.stated(self.node, op)


class Archive(ABC):
    """A file of arrays, as a map that reads each when it is asked for."""

    path: Path
    keys: Collection[str]

    @abstractmethod
    def unpacked_bytes(self, key: str) -> int:
        """How much larger the array is than what the file holds of it."""

    @abstractmethod
    def read(self, key: str) -> Array: ...


class NodeView(View, Struct, frozen=True):
    model: Model
    node: ir.Node

    def field(self, name: str) -> Value:
        if name not in NODE_FIELDS:
            raise FitError(f'a node has no field "{name}"', hint=one_of(name, NODE_FIELDS))
        return NODE_FIELDS[name](self.model, self.node)


NODE_FIELDS: dict[str, Callable[[Model, ir.Node], Value]] = {
    "op_type": lambda model, node: node.op_type,
    "domain": lambda model, node: node.domain,
    "name": lambda model, node: node.name or "",
    "label": lambda model, node: walk.label(node),
    "inputs": lambda model, node: list(node.inputs),
    "outputs": lambda model, node: list(node.outputs),
    "attr": AttributeView,
    "metadata": lambda model, node: dict(node.metadata_props),
}


def show(item: object, depth: int = 0) -> str:
    """A value as a message shows it: short, and in the language's own spelling."""
    if is_tensor(item):
        return "a new tensor" if item.name is None else f'"{item.name}"'
    if isinstance(item, NodeView):
        return walk.title(item.node)
    if is_attribute(item):
        plain = ops.plain_attribute(item)
        return f"a {item.type.name.lower()}" if plain is item else show(plain)
    if isinstance(item, np.ndarray):
        if item.size > 8:
            return f"{dtypes.name(dtypes.of(item))}{list(item.shape)}"
        return show(list(item), depth) if item.ndim else str(item)
    if isinstance(item, list | dict) and depth > 3:
        return "..."
    if isinstance(item, list):
        return "[" + ", ".join([show(each, depth + 1) for each in item[:12]] + ["..."] * (len(item) > 12)) + "]"
    if isinstance(item, dict):
        return "{" + ", ".join(f"{key}: {show(each, depth + 1)}" for key, each in list(item.items())[:12]) + "}"
    if dims.is_symbolic(item):
        return dims.show([item])[1:-1]
    if isinstance(item, View | Archive):
        return "..." if isinstance(item, View) else item.path.name
    return f'"{item[:200]}"' if isinstance(item, str) else str(item)
