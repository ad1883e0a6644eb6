"""New bodies for If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxrecipe.graph.editor.naming import assign_names
from onnxrecipe.graph.editor.tensors import write_annotation
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.model import Model
from onnxrecipe.spec.facts import Fact

Ends = Sequence[tuple[ir.Value, Fact]]


def make_body(model: Model, inner: Fragment, outer: Fragment, name: str, inputs: Ends, outputs: Ends) -> ir.Attr:
    """The attribute `name`, holding the nodes of `inner`, for a node of `outer`. That gets its constants.

    The model is not changed yet, so nothing goes into the journal.
    """
    results: dict[ir.Value, Fact] = {}
    for value, fact in outputs:  # a body has to make each of its outputs itself
        is_own = value.producer() in inner.nodes and value not in results
        results[value if is_own else inner.copy_of(value)] = fact
    inner.keep_only(results)
    for value, _ in inputs:
        value.name = model.index.fresh_name(f"{name}/{inner.hints.get(value, 'input')}")
    assign_names(model, inner, name)
    for value, fact in (*inputs, *results.items()):
        write_annotation(value, fact)
    outer.constants += inner.constants
    outer.hints |= inner.hints
    outer.ifs += inner.ifs
    graph = ir.Graph(
        [value for value, _ in inputs], list(results), nodes=inner.nodes, name=model.index.fresh_name(name)
    )
    return ir.AttrGraph(name, graph)
