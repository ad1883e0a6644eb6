"""Tells onnx-ir's objects apart.

Their classes derive from protocols, so `isinstance` runs Python code whenever its answer is no, and takes some twenty
times as long as these do.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx_ir import Attr, ExternalTensor, Graph, Node, Value

if TYPE_CHECKING:
    from typing_extensions import TypeIs


def is_tensor(item: object) -> TypeIs[Value]:
    return type(item) is Value


def is_node(item: object) -> TypeIs[Node]:
    return type(item) is Node


def is_graph(item: object) -> TypeIs[Graph]:
    return type(item) is Graph


def is_attribute(item: object) -> TypeIs[Attr]:
    return type(item) is Attr


def is_external(item: object) -> TypeIs[ExternalTensor]:
    return type(item) is ExternalTensor
