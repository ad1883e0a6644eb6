"""Ways through a graph. None recurses along edges, so a chain of any length is safe."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx_ir as ir

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def bodies(node: ir.Node) -> list[ir.Graph]:
    """The graphs that an If, a Loop or their kin hold."""
    found: list[ir.Graph] = []
    for attribute in node.attributes.data.values():
        if attribute.type in (_GRAPH, _GRAPHS) and attribute.value is not None:
            found += [attribute.value] if attribute.type == _GRAPH else attribute.value
    return found


def reads(node: ir.Node) -> list[ir.Value]:
    """The tensors that a node needs: its inputs, and all that its bodies take from outside."""
    found = [value for value in node.inputs if value is not None]
    for body in bodies(node):
        inner = (value for child in body for value in reads(child))
        found += [value for value in inner if value.graph is not body]
    return found


def upstream(values: Iterable[ir.Value], stop: Callable[[ir.Value], bool]) -> Iterator[ir.Node]:
    """The nodes that compute `values`, producers first, going no further than a tensor where `stop` holds."""
    seen: set[ir.Node] = set()
    stack: list[ir.Value | ir.Node] = [*reversed(list(values))]
    while stack:
        item = stack.pop()
        if isinstance(item, ir.Node):
            yield item
        elif (node := item.producer()) is not None and node not in seen and not stop(item):
            seen.add(node)
            stack.append(node)
            stack += reversed(reads(node))


def forget_downstream(cache: dict[ir.Value, Any], value: ir.Value, owners: dict[ir.Graph, ir.Node]) -> None:
    """Drop from `cache` what was worked out from `value`."""
    stack = [value]
    while stack:
        current = stack.pop()
        readers = [use.node for use in current.uses()]
        if current.is_graph_output() and current.graph in owners:
            readers.append(owners[current.graph])
        for node in readers:
            stack += [output for output in node.outputs if cache.pop(output, None) is not None]


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def label(node: ir.Node) -> str:
    """What messages call a node: its name or, without one, its op and its first output."""
    return node.name or f'{node.op_type} -> "{node.outputs[0].name if node.outputs else ""}"'
