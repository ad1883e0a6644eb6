"""Changes to the graph, with the bookkeeping: names, order, dead nodes, imports and stale facts."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

import onnx_ir as ir

from onnxrecipe.errors import Place
from onnxrecipe.graph import dims, facts, ops, walk
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.inference import STATED
from onnxrecipe.graph.model import Model, home


def insert(fragment: Fragment, beside: ir.Node | None, origin: Place | None) -> None:
    """Put a named fragment into its graph: before a node, or after it if it reads that; without one, at the end."""
    model, graph = fragment.model, fragment.graph
    root = model.root_of(graph)
    for value in fragment.constants:
        model.graph.register_initializer(value)
    for node in fragment.nodes:
        if origin is not None:
            model.origins[node] = origin
        if node.domain not in root.opset_imports or root is not model.graph:
            version = model.opset(node.domain) or ops.latest_opset(node.domain)
            root.opset_imports[node.domain] = model.graph.opset_imports[node.domain] = version
        if node.attributes.data:
            model.owners.update(dict.fromkeys(walk.bodies(node), node))
    if beside is None:
        graph.extend(fragment.nodes)
    elif any(value is not None and value.producer() is beside for node in fragment.nodes for value in node.inputs):
        graph.insert_after(beside, fragment.nodes)
    elif fragment.nodes:
        graph.insert_before(beside, fragment.nodes)
    model.revision += 1


def _needs_identity(old: ir.Value, new: ir.Value, claimed: Container[ir.Value]) -> bool:
    """Whether `new` cannot simply be given the name of `old`, which is a graph output."""
    if not old.is_graph_output():
        return False
    node = new.producer()
    return node is None or node.graph not in (None, old.graph) or new.is_graph_output() or new in claimed


def settle(fragment: Fragment, takeover: Mapping[ir.Value, ir.Value]) -> dict[ir.Value, ir.Value]:
    """`takeover`, with an Identity wherever a graph output could not keep its name, or a new tensor is an old one."""
    settled: dict[ir.Value, ir.Value] = {}
    claimed: set[ir.Value] = set()
    for old, new in takeover.items():
        if new is not old:
            settled[old] = (
                fragment.op("Identity", new)
                if takeover.get(new, new) is not new or _needs_identity(old, new, claimed)
                else new
            )
            if old.is_graph_output():
                claimed.add(settled[old])
    return settled


def splice(
    fragment: Fragment, takeover: Mapping[ir.Value, ir.Value], beside: ir.Node | None, origin: Place | None
) -> None:
    """Insert a fragment, let each new tensor take over from its old one, and remove what that orphans."""
    model = fragment.model
    own = set(fragment.nodes)
    fresh = {*fragment.constants, *(value for node in own for value in node.outputs)}
    shapes = {new: model.facts[old] for old, new in takeover.items() if _is_opaque(model, new, own)}
    insert(fragment, beside, origin)
    for old, new in takeover.items():
        if new in shapes:
            facts.declare(new, shapes[new])
            model.facts.known.pop(new, None)
        if old.is_graph_output() or (new in fresh and not new.is_graph_output() and new.graph is old.graph):
            fresh.discard(new)
            _pass_on_identity(old, new, keep_annotation=new in shapes)
        redirect(model, old, new, own)
    remove_dead(model, takeover)


def _is_opaque(model: Model, value: ir.Value, own: Container[ir.Node]) -> bool:
    """Whether `value` comes from a new node that inference can say nothing about."""
    node = value.producer()
    if node is None or node not in own:
        return False
    op = model.op((node.domain, node.op_type))
    return op is None or (op.schema is None and op.body is None)


def _pass_on_identity(old: ir.Value, new: ir.Value, keep_annotation: bool) -> None:
    """`new` gets the name and the annotation of `old`."""
    old.name, new.name = new.name, old.name
    if old.type is not None and (not keep_annotation or old.is_graph_output()) and not new.is_initializer():
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.meta.update(old.meta)
    if old.type is None or old.is_graph_output():
        new.metadata_props.update(old.metadata_props)


def redirect(model: Model, old: ir.Value, new: ir.Value, spare: Container[ir.Node] = ()) -> None:
    """Make every reader of `old`, but for the nodes in `spare`, read `new`."""
    if old in model.facts.known and model.facts[new] != model.facts[old]:
        walk.forget_downstream(model.facts.known, old, model.owners)
    if old in model.constants.known and model.constants.is_const(new) != model.constants.is_const(old):
        walk.forget_downstream(model.constants.known, old, model.owners)
    for node, index in old.uses():
        if node not in spare:
            node.replace_input_with(index, new)
    if old.is_graph_output():
        outputs = home(old).outputs
        for index, value in enumerate(outputs):
            if value is old:
                outputs[index] = new
    model.revision += 1


def remove_dead(model: Model, values: Iterable[ir.Value]) -> None:
    """Remove what produces `values`, and so on upstream, as far as nothing else needs it."""
    stack = list(values)
    while stack:
        value = stack.pop()
        node = value.producer()
        if node is None:
            if value.is_initializer() and not walk.is_used(value):
                _remove_weight(value)
                model.revision += 1
        elif node.graph is not None and not any(map(walk.is_used, node.outputs)):
            stack += detach(model, node)
            home(node).remove(node)
            model.revision += 1


def _remove_weight(value: ir.Value) -> None:
    graph = home(value)
    del graph.initializers[str(value.name)]
    if value.is_graph_input():
        graph.inputs.remove(value)


def detach(model: Model, node: ir.Node) -> list[ir.Value]:
    """Cut a node, with its bodies, loose from what it reads, and return that."""
    freed = [value for value in node.inputs if value is not None]
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)
    for body in walk.bodies(node) if node.attributes.data else ():
        if model.owners.get(body) is node:
            del model.owners[body]
            freed += [value for inner in body for value in detach(model, inner) if value.graph is not body]
    return freed


def remove_all_dead(model: Model) -> None:
    for graph in model.graphs():
        weights = [value for value in graph.initializers.values() if not value.is_graph_input()]
        if model.holds(graph):
            remove_dead(model, [*weights, *(node.outputs[0] for node in graph if node.outputs)])


def refresh_annotations(model: Model, *, resized: bool = False) -> None:
    """Rewrite every annotation from fresh inference.

    Where inference cannot tell a size, the old one stays, unless the inputs were `resized`.
    """
    model.forget()
    fresh = {}
    for graph in model.graphs():
        values = [value for node in graph for value in node.outputs]
        values.extend(graph.inputs if graph in model.owners else ())
        for value in values:
            if value.type is not None or (graph is model.graph and value.is_graph_output()):
                fresh[value] = model.facts[value]
    for value, fact in fresh.items():
        old = facts.declared(value)
        if not value.meta.get(STATED) and (resized or old.contradicts(fact)):
            old = _without_sizes(old, keep_rank=value.is_graph_output())
        if fact.other is None and old.other is None:
            facts.declare(value, fact.filled_from(old))
        elif resized:
            value.shape = None  # that of a sequence's elements


def _without_sizes(fact: facts.Fact, keep_rank: bool) -> facts.Fact:
    if fact.shape is None or not keep_rank:
        return fact._replace(shape=None)
    return fact._replace(shape=tuple(dims.unknown() if isinstance(dim, int) else dim for dim in fact.shape))


def forget_stated_sizes(model: Model) -> None:
    """Before the inputs change size: drop the annotations that inference would fall back on."""
    for node in model.nodes():
        for value in node.outputs:
            if isinstance(value.type, ir.TensorType) and (value.meta.pop(STATED, False) or not model.has_schema(node)):
                facts.declare(value, _without_sizes(facts.declared(value), keep_rank=True))
