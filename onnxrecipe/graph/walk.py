"""Ways through a graph. None recurses along edges, so a chain of any length is safe."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

FUNCTION = "onnxrecipe.function"  # in a graph's `meta`: the name of the function that it is
LABEL = "onnxrecipe.label"  # in a node's `meta`: the label that a rule's `keep` gave it
_GRAPH = ir.AttributeType.GRAPH
_WITH_BODIES = frozenset({_GRAPH, ir.AttributeType.GRAPHS})


def home(item: ir.Node | ir.Value) -> ir.Graph:
    """The graph that holds a node or a tensor."""
    graph = item.graph
    assert graph is not None
    return graph


def tensors(graph: ir.Graph) -> dict[str, ir.Value]:
    """The tensors of one graph by name, in the order in which they come to be."""
    values = (*graph.inputs, *graph.initializers.values(), *(out for node in graph for out in node.outputs))
    return {value.name: value for value in values if value.name}


def bodies(node: ir.Node) -> list[ir.Graph]:
    """The graphs that an If, a Loop or their kin hold."""
    found: list[ir.Graph] = []
    for attribute in node.attributes.data.values():
        if attribute.type in _WITH_BODIES and attribute.value is not None:
            found += [attribute.value] if attribute.type == _GRAPH else attribute.value
    return found


def with_inner_nodes(node: ir.Node) -> list[ir.Node]:
    """A node, and then all that its bodies hold."""
    found = [node]
    if node.attributes.data:
        for body in bodies(node):
            for inner in body:
                found += with_inner_nodes(inner)
    return found


def reads(node: ir.Node) -> list[ir.Value]:
    """The tensors that a node needs: its inputs, and all that its bodies take from outside."""
    found = list(filter(None, node.inputs))
    if node.attributes.data:
        for body in bodies(node):
            found += [value for inner in body for value in reads(inner) if value.graph is not body]
    return found


def upstream(values: Iterable[ir.Value], stop: Callable[[ir.Value], bool] = lambda _: False) -> Iterator[ir.Node]:
    """The nodes that compute `values`, producers first, going no further than a tensor where `stop` holds."""
    seen: set[ir.Node] = set()
    stack: list[tuple[ir.Node | None, Iterator[ir.Value]]] = [(None, iter(list(values)))]
    while stack:
        for value in stack[-1][1]:
            node = value.producer()
            if node is not None and node not in seen and not stop(value):
                seen.add(node)
                stack.append((node, iter(reads(node))))
                break
        else:
            if (finished := stack.pop()[0]) is not None:
                yield finished


def past_copies(value: ir.Value) -> ir.Value:
    """The tensor that `value` is, behind any Identity nodes."""
    while (node := value.producer()) and (node.domain, node.op_type) == ("", "Identity") and node.inputs[0]:
        value = node.inputs[0]
    return value


def given_inputs(node: ir.Node) -> list[ir.Value | None]:
    """A node's inputs, without the absent ones at the end."""
    inputs = list(node.inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs


def label(node: ir.Node) -> str:
    """The name of a node's first output, unless a rule gave it another label."""
    return str(node.meta.get(LABEL) or node.outputs[0].name)


def title(node: ir.Node) -> str:
    """What messages call a node: its name or, without one, its op and its first output."""
    name = node.name or f'{node.op_type} -> "{node.outputs[0].name if node.outputs else ""}"'
    function = node.graph.meta.get(FUNCTION) if node.graph is not None else None
    return f"{name} in {function}" if function else name


def title_with_op(node: ir.Node) -> str:
    return f"{title(node)} ({node.op_type})" if node.name else title(node)


def names_of(node: ir.Node) -> list[str]:
    """By which a pattern can ask for it. A node without a name goes by that of its first output too."""
    return [title(node), *([node.name] if node.name else [str(value.name) for value in node.outputs[:1]])]
