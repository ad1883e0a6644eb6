"""Adding, rewiring and removing nodes."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

import onnx_ir as ir

from onnxrecipe.graph import walk
from onnxrecipe.graph.editor.naming import assign_names, set_name
from onnxrecipe.graph.editor.tensors import replace_output
from onnxrecipe.graph.fragment import Fragment, Replacement, Takeover
from onnxrecipe.graph.journal import Event
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops

_ADDED, _CHANGED, _REMOVED = Event.ADDED, Event.CHANGED, Event.REMOVED  # Python 3.11 is slow to look up a member


def replace(model: Model, replacement: Replacement, beside: ir.Node | None = None) -> None:
    """Let each new tensor take over from its old one, and remove what that orphans.

    The new nodes go beside a given node; by default, where the first old tensor was made.
    """
    first = next(iter(replacement.takeover))
    assign_names(model, replacement.fragment, replacement.stem)
    model.journal.announce(replacement)
    take_over(model, replacement.fragment, replacement.takeover, beside or first.producer())


def splice(model: Model, fragment: Fragment, takeover: Takeover) -> None:
    """As `replace`, for a change that cannot be checked by itself."""
    first = next(iter(takeover))
    assign_names(model, fragment, str(first.name))
    model.journal.announce()
    take_over(model, fragment, takeover, first.producer())


def insert(model: Model, fragment: Fragment, stem: str, beside: ir.Node | None = None) -> None:
    """Put a fragment into its graph, beside a node or at the end. Its names begin with `stem`."""
    assign_names(model, fragment, stem)
    model.journal.announce()
    _insert(model, fragment, beside)


def set_input(model: Model, node: ir.Node, index: int, value: ir.Value) -> None:
    """Give one node a new input. The old one goes if nothing else needs it."""
    old = node.inputs[index]
    if old is not value:
        model.journal.announce()
        _link(model, node, index, value)
        remove_dead(model, [old] if old else [])


def set_attribute(model: Model, node: ir.Node, attribute: ir.Attr) -> None:
    model.journal.announce()
    node.attributes[attribute.name] = attribute
    model.journal.record(_CHANGED, node)


def redirect(model: Model, old: ir.Value, new: ir.Value) -> None:
    """Make every reader of `old` read `new`. If `old` is an output, `new` is that now, under its own name."""
    model.journal.announce()
    _redirect(model, old, new, ())


def remove_dead(model: Model, values: Iterable[ir.Value]) -> None:
    """Remove what produces `values`, and so on upstream, as far as nothing else needs it."""
    stack: list[ir.Value | None] = list(values)
    dead: dict[ir.Node, None] = {}
    while stack:
        value = stack.pop()
        if value is None or model.is_used(value):
            continue
        node = value.producer()
        if node is None:
            if value.is_initializer():
                _remove_weight(model, value)
        elif node in dead or node.graph is None:
            continue
        elif len(node.outputs) == 1 or not any(map(model.is_used, node.outputs)):
            for each in walk.with_inner_nodes(node) if model.owners else [node]:
                dead[each] = None
                stack += each.inputs
                leave(model, each)
                each.resize_inputs(0)
    _take_out(model, dead)


def _take_out(model: Model, nodes: Iterable[ir.Node]) -> None:
    """All of a graph's at once, since onnx-ir goes through its outputs each time."""
    by_graph: dict[ir.Graph, list[ir.Node]] = {}
    for node in nodes:
        by_graph.setdefault(walk.home(node), []).append(node)
    for graph, own in by_graph.items():
        graph.remove(own)
        if graph is not model.graph:  # a removed node no longer tells which body or function it was in
            model.journal.record(_CHANGED, graph)


def remove_all_dead(model: Model) -> None:
    for graph in model.graphs():
        weights = [value for value in graph.initializers.values() if not value.is_graph_input()]
        made = (value for node in graph for value in node.outputs[:1])
        remove_dead(model, [value for value in (*weights, *made) if not model.is_used(value)])


def remove_function(model: Model, key: ir.OperatorIdentifier) -> None:
    """One that nothing calls."""
    for node in model.ir.functions[key].graph:
        for each in walk.with_inner_nodes(node):
            leave(model, each)
    del model.ir.functions[key]
    model.journal.record(Event.MEANING)


def take_over(model: Model, fragment: Fragment, takeover: Takeover, beside: ir.Node | None) -> None:
    own = set(fragment.nodes)
    fresh = set(fragment.constants)
    for node in own:
        fresh.update(node.outputs)
    _insert(model, fragment, beside)
    for old, new in takeover.items():
        if old.is_graph_output() or (new in fresh and not new.is_graph_output() and new.graph is old.graph):
            fresh.discard(new)
            _pass_on_name_and_annotation(model, old, new)
        _redirect(model, old, new, own)
    remove_dead(model, takeover)


def _insert(model: Model, fragment: Fragment, beside: ir.Node | None) -> None:
    graph, nodes = fragment.graph, fragment.nodes
    for value in fragment.constants:
        model.graph.register_initializer(value)
        model.journal.record(_CHANGED, value)
    if not nodes:
        return
    if beside is None:
        graph.extend(nodes)
    elif _any_reads(nodes, beside):
        graph.insert_after(beside, nodes)
    else:
        for node in nodes:
            graph.insert_before(beside, node)
    root, origin = model.root_of(graph), fragment.origin or model.journal.place
    for node in enter(model, nodes):
        if node.domain not in root.opset_imports or root is not model.graph:
            version = model.opset(node.domain) or ops.latest_opset(node.domain)
            root.opset_imports[node.domain] = model.graph.opset_imports[node.domain] = version
        if origin is not None:
            model.journal.origins[node] = origin


def _any_reads(nodes: Iterable[ir.Node], maker: ir.Node) -> bool:
    results = maker.outputs
    for node in nodes:
        for value in node.inputs:
            if value in results:
                return True
    return False


def enter(model: Model, nodes: Sequence[ir.Node]) -> Sequence[ir.Node]:
    """Enter nodes that have just joined a graph in the index and the journal. Returns them, with their inner ones."""
    model.index.untidy = True
    model.index.add(nodes)
    if model.owners:
        nodes = [each for node in nodes for each in walk.with_inner_nodes(node)]
    for node in nodes:
        model.journal.record(_ADDED, node)
    return nodes


def _pass_on_name_and_annotation(model: Model, old: ir.Value, new: ir.Value) -> None:
    name, spare = old.name, new.name
    if old.is_initializer() and new.is_initializer():  # two of those cannot share a name even for a moment
        spare = model.index.fresh_name("replaced")
    set_name(model, old, spare)
    set_name(model, new, name)
    if old.type is None:
        if old.metadata_props:
            new.metadata_props.update(old.metadata_props)
            model.journal.record(_CHANGED, new)
        return
    maker = new.producer()
    is_opaque = maker is not None and new.type is not None and not model.has_schema(maker)
    keeps_its_own = is_opaque and not old.is_graph_output()  # which is all that inference will know of it
    if not keeps_its_own and not new.is_initializer():
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.meta.update(old.meta)
        model.journal.record(_CHANGED, new)
    if old.is_graph_output():
        new.metadata_props.update(old.metadata_props)


def _redirect(model: Model, old: ir.Value, new: ir.Value, spare: Container[ir.Node]) -> None:
    for node, index in old.uses():
        if node not in spare:
            _link(model, node, index, new)
    model.references.follow(old, new)
    if old.is_graph_output():
        replace_output(model, old, new)


def _link(model: Model, node: ir.Node, index: int, value: ir.Value) -> None:
    if node.graph is not None:
        uses = model.index.uses
        uses[node.inputs[index]] -= 1
        uses[value] = uses.get(value, 0) + 1
    node.replace_input_with(index, value)
    model.index.untidy = True
    model.journal.record(_CHANGED, node)


def leave(model: Model, node: ir.Node) -> None:
    """The reverse of `enter`, for one node."""
    model.index.remove(node)
    model.journal.record(_REMOVED, node)


def _remove_weight(model: Model, value: ir.Value) -> None:
    graph = walk.home(value)
    del graph.initializers[str(value.name)]
    if value.is_graph_input():
        graph.inputs.remove(value)
    model.journal.record(_REMOVED, value)
