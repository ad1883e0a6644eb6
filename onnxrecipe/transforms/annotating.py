"""Brings a model's annotations into line with what inference finds, and with what a recipe states."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError
from onnxrecipe.graph import editor, value_info, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import UNKNOWN, Fact


def refresh(model: Model, *, resized: bool = False, keep_names: bool = False) -> None:
    """Rewrite every annotation from inference.

    Where inference cannot tell a size, the old one stays, unless the inputs were `resized`. With `keep_names`, so
    does each name of a dim, for an edit that leaves the sizes alone.
    """
    inferred = {}
    for graph in model.graphs():
        values = [value for node in graph for value in node.outputs]
        values.extend(graph.inputs if graph in model.owners else ())
        for value in values:
            if value.type is not None or (graph is model.graph and value.is_graph_output()):
                inferred[value] = shapes.fact(model, value)
    for value, fact in inferred.items():
        old = value_info.declared(value)
        if not value_info.is_trusted(value) and (resized or old.contradicts(fact)):
            old = _without_sizes(old, keep_rank=value.is_graph_output())
        if fact.container is None and old.container is None:
            editor.annotate(model, value, _as_named(fact.filled_from(old), old, keep_names))
        elif fact.container is None and fact.dtype is not None:  # it has become a tensor
            editor.annotate(model, value, fact)
            if value.is_graph_output() and value.graph is model.graph:
                for_interface(model, value)
        elif resized and old.container is not None:
            editor.annotate(model, value, old)


def _as_named(fact: Fact, old: Fact, always: bool) -> Fact:
    """With the old names of its dims; if not `always`, then where the new one is the same sum in another order."""
    if not fact.shape or not old.shape or len(fact.shape) != len(old.shape):
        return fact

    def terms(dim: dims.Dim) -> list[str]:
        return sorted(term.strip() for term in str(dims.plain(dim)).split("+"))

    def stays(was: dims.Dim, now: dims.Dim) -> bool:
        return isinstance(dims.plain(was), str) and (always or terms(was) == terms(now))

    pairs = zip(old.shape, fact.shape, strict=True)
    return fact._replace(shape=tuple(was if stays(was, now) else now for was, now in pairs))


def write_inferred(model: Model) -> int:
    """Annotate each inner tensor whose type is known. Returns how many that has changed."""
    facts = {value: shapes.fact(model, value) for value in _inner_tensors(model)}
    start = len(model.journal)
    for value, fact in facts.items():
        old = value_info.declared(value)
        if fact.dtype is not None:
            new = fact if old.contradicts(fact) else _as_named(fact.filled_from(old), old, always=False)
            if str(new) != str(old):
                model.journal.announce()  # a runtime plans its memory by these, so the results are compared
                editor.annotate(model, value, new)
    return len(model.journal) - start


def remove_inferred(model: Model) -> int:
    """Those of ops without a schema stay, since nothing could find them again. Returns how many have gone."""
    annotated = [value for value in _inner_tensors(model) if isinstance(value.type, ir.TensorType)]
    annotated = [value for value in annotated if (node := value.producer()) and model.has_schema(node)]
    for graph in model.graphs():
        weights = (
            each for each in graph.initializers.values() if not each.is_graph_input() and not each.is_graph_output()
        )
        annotated += [value for value in weights if value.type is not None]
    for value in annotated:
        editor.annotate(model, value, UNKNOWN)
    return len(annotated)


def _inner_tensors(model: Model) -> list[ir.Value]:
    """Not those of functions, whose types depend on the caller."""
    nodes = (node for node in model.nodes() if not model.in_function(walk.home(node)))
    return [value for node in nodes for value in node.outputs if value.name and not value.is_graph_output()]


def declared_outputs(model: Model, nodes: Sequence[ir.Node]) -> None:
    """Write down what a recipe has declared of new nodes' outputs, since no other tool can infer that."""
    for node in nodes if model.declared else ():
        if node.graph is not None and (declaration := model.declaration_of(node)) and declaration.facts:
            for value in node.outputs:
                editor.annotate(model, value, shapes.fact(model, value))


def withdraw(model: Model, rival: Mapping[str, Sequence[int | None]]) -> None:
    """Leave open each size that other shapes, by name, dispute.

    Before opset 22, onnx counts a last window of a `ceil_mode` pool that runtimes drop. Its checker then rejects the
    true size, and the other would be a lie.
    """
    for value in (each for node in model.nodes() for each in node.outputs):
        fact, other = value_info.declared(value), rival.get(str(value.name), ())
        if fact.shape and len(fact.shape) == len(other):
            pairs = zip(fact.shape, other, strict=True)
            shape = (dims.unknown() if isinstance(dim, int) and size not in (None, dim) else dim for dim, size in pairs)
            editor.annotate(model, value, fact._replace(shape=tuple(shape)))


def forget_trusted_sizes(model: Model) -> None:
    """Before the inputs change size: drop the sizes that inference would fall back on."""
    for node in model.nodes():
        for value in node.outputs:
            if isinstance(value.type, ir.TensorType) and (value_info.is_trusted(value) or not model.has_schema(node)):
                editor.trust(model, value, False)
                editor.annotate(model, value, _without_sizes(value_info.declared(value), keep_rank=True))


def _without_sizes(fact: Fact, keep_rank: bool) -> Fact:
    if fact.shape is None or not keep_rank:
        return fact._replace(shape=None)
    return fact._replace(shape=tuple(dims.unknown() if isinstance(dim, int) else dim for dim in fact.shape))


def state(model: Model, value: ir.Value, dtype: ir.DataType | None, shape: dims.ShapeSpec | None) -> str:
    """Fill in what inference does not know of a tensor. Returns a line for the report."""
    name, known = str(value.name), shapes.fact(model, value)._replace(data=None)
    stated = Fact(dtype, None if shape is None else dims.resolve(shape, known.shape, name))
    if known.contradicts(stated) or known.container is not None:
        raise FitError(f'"{name}" is {known}, which contradicts {stated.filled_from(Fact(known.dtype))}')
    merged = known.filled_from(stated)
    if merged.dtype is None:
        raise FitError(f'the type of "{name}" is not known either', hint="State its `dtype` too.")
    if str(merged) == str(known):
        return f"{name} is known to be {known}"
    editor.annotate(model, value, merged)
    editor.trust(model, value)
    refresh(model)
    return f"{name}: {known} -> {merged}"


def for_interface(model: Model, value: ir.Value) -> None:
    """Annotate a tensor that is about to be an input or an output, which ONNX wants typed and ranked."""
    inferred, declared = shapes.fact(model, value), value_info.declared(value)
    fact = inferred if inferred.contradicts(declared) else inferred.filled_from(declared)
    if fact.is_vague:
        node = value.producer()
        raise FitError(
            f'"{value.name}" needs a type and a rank, and inference gives {fact}'
            + (f", at node {walk.title(node)}" if node else ""),
            hint="State them with `annotate`, or with `shape` and `dtype` where the step has those.",
        )
    if fact.container is None or value.type is None:
        editor.annotate(model, value, fact)
