"""Moving nodes from one graph into another: out of a branch, or out of a second model."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import onnx_ir as ir

from onnxrecipe.graph import walk
from onnxrecipe.graph.editor import nodes
from onnxrecipe.graph.editor.naming import assign_names, set_name
from onnxrecipe.graph.effects import Effect
from onnxrecipe.graph.fragment import Basis, Fragment, Replacement
from onnxrecipe.graph.journal import Event
from onnxrecipe.graph.model import Model


def inline_branch(model: Model, node: ir.Node, branch: ir.Graph, effect: Effect, basis: Basis) -> None:
    """Replace an If by the nodes of one of its branches."""
    fragment, results = Fragment(walk.home(node)), list(branch.outputs)
    model.journal.announce(Replacement([node], fragment, dict(zip(node.outputs, results, strict=True)), effect, basis))
    for inner in branch:
        for each in walk.with_inner_nodes(inner):
            nodes.leave(model, each)
    fragment.nodes, fragment.constants = _empty(branch)
    for item in _named(fragment.nodes, fragment.constants):  # a body's names may stand in other bodies too
        set_name(model, item, model.index.fresh_name(str(item.name)))
    takeover = fragment.with_copies(dict(zip(node.outputs, results, strict=True)))
    assign_names(model, fragment, str(node.outputs[0].name))
    nodes.take_over(model, fragment, takeover, node)
    nodes.remove_dead(model, results)


def absorb(model: Model, other: Model, new_name: Callable[[ir.Value | ir.Node], str | None], at_start: bool) -> None:
    """Move in all of another model, which is of no use afterwards. The two have to agree on opsets and functions.

    `new_name` gives what to call each of its tensors and nodes, or None to keep the name. Its inputs and outputs
    are loose tensors until `set_interface` lists them.
    """
    model.journal.announce()
    model.index.names.update(other.index.names)
    for graph in other.graphs():
        for item in (*walk.tensors(graph).values(), *graph) if not other.in_function(graph) else ():
            if item.name and (name := new_name(item)):
                set_name(model, item, model.index.fresh_name(name))
    for domain, version in other.graph.opset_imports.items():
        model.graph.opset_imports.setdefault(domain, version)
    model.ir.ir_version = max(model.ir.ir_version, other.ir.ir_version)
    for key, function in other.ir.functions.items():
        if model.ir.functions.setdefault(key, function) is function:
            nodes.enter(model, list(function))
    model.references.absorb(other.references)
    moved, weights = _empty(other.graph)
    for weight in weights:
        model.graph.register_initializer(weight)
        model.journal.record(Event.CHANGED, weight)
    if at_start and len(model.graph):
        model.graph.insert_before(model.graph[0], moved)
    else:
        model.graph.extend(moved)
    nodes.enter(model, moved)
    model.journal.record(Event.MEANING)


def _empty(graph: ir.Graph) -> tuple[list[ir.Node], list[ir.Value]]:
    """Take the nodes and the weights out of a graph."""
    contents = list(graph), list(graph.initializers.values())
    for collection in (graph.inputs, graph.outputs, graph.initializers):
        collection.clear()
    graph.remove(contents[0])
    return contents


def _named(moved: Iterable[ir.Node], weights: Iterable[ir.Value]) -> list[ir.Value | ir.Node]:
    items: list[ir.Value | ir.Node] = [*weights, *(value for node in moved for value in node.outputs), *moved]
    return [item for item in items if item.name]
