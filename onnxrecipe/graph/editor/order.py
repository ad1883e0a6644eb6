"""What a file needs and the graph in memory does not: producers first, and no name that hides another."""

from __future__ import annotations

from collections import Counter

import onnx_ir as ir

from onnxrecipe.graph import walk
from onnxrecipe.graph.editor.naming import set_name
from onnxrecipe.graph.journal import Event
from onnxrecipe.graph.model import Model


def tidy(model: Model) -> None:
    """Mend what the edits so far have broken. It is done after each step, and before each save."""
    if model.index.untidy:
        sort(model)
        for graph in model.roots() if model.owners else ():
            _unshadow(model, graph, Counter())
        model.index.untidy = False


def sort(model: Model) -> None:
    for graph in model.roots():
        if not _is_sorted(graph, set()):
            graph.sort()
            model.index.unordered.update(model.index.by_op)
            model.journal.record(Event.SORTED, graph)


def _is_sorted(graph: ir.Graph, ready: set[ir.Node]) -> bool:
    for node in graph:
        for value in node.inputs:
            if value is not None and (producer := value.producer()) is not None and producer not in ready:
                return False
        if node.attributes.data and not all(_is_sorted(body, ready) for body in walk.bodies(node)):
            return False
        ready.add(node)
    return True


def _unshadow(model: Model, graph: ir.Graph, visible: Counter[str | None]) -> None:
    """Rename the tensors of a body that clash with one outside. `visible` counts the names in the graphs around."""
    sources = [*graph.inputs, *graph.initializers.values()]
    if any(visible[value.name] for value in sources):
        captured = {value.name for node in graph for value in walk.reads(node) if value.graph is not graph}
        for value in sources:
            if value.name in captured:
                set_name(model, value, model.index.fresh_name(str(value.name)))
    own = [value.name for value in sources]
    visible.update(own)
    for node in graph:
        for body in walk.bodies(node) if node.attributes.data else ():
            _unshadow(model, body, visible)
        for value in node.outputs:
            if value.name and visible[value.name] and graph in model.owners:
                set_name(model, value, model.index.fresh_name(value.name))
            visible[value.name] += 1
            own.append(value.name)
    visible.subtract(own)
