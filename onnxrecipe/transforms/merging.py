"""Chains a second model after a model or before it, or puts the two under an If."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxrecipe import remedies
from onnxrecipe.analysis import constants, shapes
from onnxrecipe.analysis.input_dims import dim_names
from onnxrecipe.errors import FitError, in_bytes
from onnxrecipe.graph import editor, serialization, value_info, walk
from onnxrecipe.graph.effects import Chained, GainedAlternative
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact, of_array
from onnxrecipe.transforms import annotating, bodies, duplicates, inlining, interface
from onnxrecipe.transforms.bodies import Body
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.copying import Copier
from onnxrecipe.transforms.opset import conversion


def merge(model: Model, other: Model, connect: Mapping[str, str] | None, before: bool, prefix: str) -> Chained:
    """`connect` leads from outputs of the first to inputs of the second; None, from the only one to the only one."""
    converted = _align(model, other)
    first, second = (other, model) if before else (model, other)
    links = _links(first, second, connect)
    _part_dim_names(first, second, links)
    inputs = [*first.graph.inputs, *(value for value in second.graph.inputs if value not in links)]
    outputs = [*(value for value in first.graph.outputs if value not in links.values()), *second.graph.outputs]

    # The other model's names get the prefix, but for those of inputs and outputs that are free, or come free now.
    linked = {*links, *links.values()}
    holders = {value: model.find(str(value.name)) for value in (*other.graph.inputs, *other.graph.outputs)}
    unprefixed = {value: holder for value, holder in holders.items() if value not in linked}
    unprefixed = {value: holder for value, holder in unprefixed.items() if holder is None or holder in linked}
    editor.absorb(model, other, lambda item: None if item in unprefixed else f"{prefix}{item.name}", at_start=before)
    displaced = [holder for holder in unprefixed.values() if holder is not None]
    editor.rename(model, {holder: model.index.fresh_name(f"{holder.name}/merged") for holder in displaced})
    editor.set_interface(model, inputs, outputs)
    for target, source in links.items():
        editor.redirect(model, target, source)
    annotating.refresh(model)
    return Chained(converted=converted)


def alternate(model: Model, other: Model, condition: str) -> GainedAlternative:
    """`other` runs where the new input is true. Inputs and outputs of one name are one, and so are equal weights."""
    skeleton = serialization.skeleton(other)
    _align(model, other)
    if other.ir.functions:
        inlining.inline(other, None)
    if model.find(condition) or other.find(condition):
        raise FitError(f'a tensor is called "{condition}" already')
    own, outputs = list(model.graph.inputs), _outputs(model, other)
    theirs = [_input_like(model, other, value) for value in other.inputs]
    switch, builder = editor.new_input(model, condition, Fact(ir.DataType.BOOL, (1,))), Builder(model)
    editor.set_interface(model, inputs=list(dict.fromkeys([*own, *theirs, switch])))

    def branch(graph: ir.Graph, copier: Copier, inputs: Sequence[ir.Value | None]) -> Body:
        def build(inner: Builder, _: object) -> list[ir.Value]:
            results = dict(zip((value.name for value in graph.outputs), copier.copy(inner, graph, inputs), strict=True))
            return [results.get(name) or inner.constant(_nothing_like(fact)) for name, fact in outputs.items()]

        return Body((), build)

    fed = dict(zip(other.inputs, theirs, strict=True))
    branches = {
        "then_branch": branch(other.graph, Copier(), list(map(fed.get, other.graph.inputs))),
        "else_branch": branch(model.graph, Copier(constants={w: w for w in model.graph.initializers.values()}), own),
    }
    results = bodies.add(builder, ("", "If"), [switch], {}, branches)
    editor.insert(model, builder, condition)
    editor.set_interface(model, outputs=results)
    editor.remove_all_dead(model)
    for value, fact in zip(results, outputs.values(), strict=True):
        editor.annotate(model, value, fact)
    interface.rename_ends(model, dict(zip(results, outputs, strict=True)))
    weights = constants.total_bytes(model)
    duplicates.merge_weights(model)
    notes = [f"the two share {in_bytes(weights - constants.total_bytes(model))} of weights"]
    return GainedAlternative(condition=condition, other=skeleton, notes=notes)


def _input_like(model: Model, other: Model, value: ir.Value) -> ir.Value:
    name, fact = str(value.name), shapes.fact(other, value)
    holder = model.find(name)
    if holder is not None and holder.is_graph_input():
        editor.annotate(model, holder, _either(name, shapes.fact(model, holder), fact, keeps_names=True))
        return holder
    if holder is not None:
        editor.rename(model, {holder: model.index.fresh_name(name)})
    return editor.new_input(model, name, fact)


def _outputs(model: Model, other: Model) -> dict[str, Fact]:
    """Of both. One that a model lacks is empty in its branch."""
    first, second = (
        {
            str(value.name): shapes.fact(each, value).filled_from(value_info.declared(value))
            for value in each.graph.outputs
        }
        for each in (model, other)
    )
    return {
        name: _either(name, *(each.get(name) or of_array(_nothing_like(fact)) for each in (first, second)))
        for name, fact in (first | second).items()
    }


def _nothing_like(fact: Fact) -> Array:
    shape = [dim if isinstance(dim, int) and axis else int(axis > 0) for axis, dim in enumerate(fact.shape or ())]
    return np.zeros(shape, (fact.dtype or ir.DataType.FLOAT).numpy())


def _either(name: str, first: Fact, second: Fact, *, keeps_names: bool = False) -> Fact:
    """A dim in which they differ is dynamic. An input may keep a name for it; for an output, that would be a claim."""
    if (
        first.dtype != second.dtype
        or first.shape is None
        or second.shape is None
        or len(first.shape) != len(second.shape)
    ):
        raise FitError(f'"{name}" is {first} in one model and {second} in the other')
    shape = []
    for a, b in zip(first.shape, second.shape, strict=True):
        names = [dim for dim in (a, b) if keeps_names and dims.is_symbolic(dim)]
        shape.append(a if a == b else names[0] if names else dims.unknown())
    return Fact(first.dtype, tuple(shape))


def _links(first: Model, second: Model, connect: Mapping[str, str] | None) -> dict[ir.Value, ir.Value]:
    """The output of the first model that each connected input of the second gets."""
    links = {}
    for output_name, input_name in [(None, None)] if connect is None else connect.items():
        target = interface.choose(second.inputs, input_name, "input", "Set `connect`.")
        source = links[target] = interface.choose(first.graph.outputs, output_name, "output", "Set `connect`.")
        given = shapes.fact(first, source).filled_from(value_info.declared(source))
        if not interface.fits(given, wanted := shapes.fact(second, target)):
            hint = "" if given.contradicts(wanted) else f"To pin its dims, {remedies.recipe_first('dynamic-dim')}."
            message = f'the output "{source.name}" is {given}, and the input "{target.name}" is {wanted}'
            raise FitError(message, hint=hint)
    return links


def _part_dim_names(first: Model, second: Model, links: Mapping[ir.Value, ir.Value]) -> None:
    """A name that both have stands for one size only where callers feed it to both, or where a link carries it.

    Behind a detector that gives [found, 8], for example, a classifier's `batch` is not the detector's. Such a name is
    dropped, and inference finds what holds.
    """
    carried = {
        dim
        for target, source in links.items()
        for dim, given in zip(dim_names(target), dim_names(source), strict=False)
        if dim == given
    }
    fed_first = {name for value in first.inputs for name in dim_names(value)}
    fed_second = {name for value in second.inputs if value not in links for name in dim_names(value)}
    of_first = {name for value in _tensors(first) for name in dim_names(value)}
    for model, foreign in (first, fed_second - fed_first - carried), (second, of_first - fed_second - carried):
        for value in _tensors(model):
            if any(is_foreign := [not foreign.isdisjoint(_words(name)) for name in dim_names(value)]):
                fact = value_info.declared(value)
                shape = (
                    dims.unknown() if drop else dim for dim, drop in zip(fact.shape or (), is_foreign, strict=True)
                )
                editor.annotate(model, value, fact._replace(shape=tuple(shape)))


def _tensors(model: Model) -> list[ir.Value]:
    return [value for graph in model.graphs() for value in walk.tensors(graph).values()]


def _words(name: str | None) -> list[str]:
    """The name of a dim, and those that it may be a formula of."""
    return [name, *re.findall(r"\w+", name)] if name else []


def _align(model: Model, other: Model) -> tuple[bytes, bytes] | None:
    """Brings both to the newer opset, and to one set of functions. On other domains, they have to agree.

    Returns the skeleton of the one that had the older opset, before and after its conversion.
    """
    converted = None
    older, newer = sorted((model, other), key=lambda each: each.opset() or 0)
    if (newest := newer.opset()) and older.opset() != newest:
        skeleton = serialization.skeleton(older)
        conversion.convert(older, newest)
        converted = skeleton, serialization.skeleton(older)
    if _define_differently(model, other):
        inlining.inline(other, None)
    for domain, version in other.graph.opset_imports.items():
        if model.graph.opset_imports.get(domain, version) != version:
            raise FitError(f"the two models import different versions of {domain}: {model.opset(domain)} and {version}")
    return converted


def _define_differently(model: Model, other: Model) -> bool:
    """Whether both have a function of one name, and those are not the same."""
    pairs = ((model.ir.functions.get(key, function), function) for key, function in other.ir.functions.items())
    return any(ir.serde.serialize_function(ours) != ir.serde.serialize_function(theirs) for ours, theirs in pairs)
