"""Changes at a model's two ends: new names, further outputs, and nodes before an input or after an output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError, one_of, some
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms import annotating
from onnxrecipe.transforms.builder import Builder


def choose(values: Sequence[ir.Value], name: str | None, role: str, hint: str) -> ir.Value:
    """The input or output called `name`; without a name, the only one."""
    named = {str(value.name): value for value in values}
    if name is None and len(named) != 1:
        raise FitError(
            f"the model has {len(named)} {role}s ({some(list(named))}), so the step has to say which", hint=hint
        )
    if name is not None and name not in named:
        raise FitError(f'the model has no {role} "{name}"', hint=one_of(name, named))
    return values[0] if name is None else named[name]


def fits(given: Fact, wanted: Fact) -> bool:
    """Whether a tensor can be fed to an input. A named dynamic dim does not fit a fixed one."""
    pairs = zip(given.shape or (), wanted.shape or (), strict=False)
    loose = any(isinstance(size, int) and dims.is_symbolic(dim) and not dims.is_unknown(dim) for dim, size in pairs)
    return not loose and not given.contradicts(wanted)


def rename(model: Model, names: Mapping[ir.Value, str]) -> KeptResults:
    changes = {value: (str(value.name), new) for value, new in names.items() if value.name != new}
    ends = {*model.graph.inputs, *model.graph.outputs}
    editor.rename(model, names)
    return KeptResults(
        renamed=dict(change for value, change in changes.items() if value in ends),
        notes=[f"{old} -> {new}" for value, (old, new) in changes.items() if value not in ends],
    )


def expose(model: Model, values: Sequence[ir.Value]) -> KeptResults:
    for value in values:
        if not value.is_graph_output():
            annotating.for_interface(model, value)
            editor.add_output(model, value)
    return KeptResults()


def prepend(builder: Builder, new: ir.Value, result: ir.Value, old: ir.Value) -> None:
    """The builder's nodes lead from the `new` input to `result`, which the model reads in place of the `old` one."""
    model = builder.model
    wanted = shapes.fact(model, old)
    if old.is_graph_output():
        result = builder.copy_of(result)
    editor.assign_names(model, builder, str(new.name))
    _require_runnable(builder)
    if not fits(given := shapes.fact(model, result), wanted):
        hint = "End with a Cast." if given.dtype != wanted.dtype else "A `shapes` step before this one can change that."
        message = f'the nodes give {given}, and the model reads "{old.name}" as {wanted}'
        raise FitError(message, builder.origin, hint=hint)
    editor.insert(model, builder, str(new.name), next(iter(model.graph), None))
    if old.is_graph_output():
        editor.rename(model, {result: str(old.name)})
    if old.is_graph_output() or (result is not new and given.shape is None):
        editor.annotate(model, result, wanted)
    editor.redirect(model, old, result)
    editor.set_interface(model, inputs=[new if value is old else value for value in model.graph.inputs])


def append(
    builder: Builder,
    olds: Sequence[ir.Value],
    results: Mapping[str, ir.Value],
    keep: bool,
    dtype: ir.DataType | None,
    shape: dims.ShapeSpec | None,
) -> None:
    """The builder's `results` become outputs of those names: after the last if `keep`, or else in place of `olds`."""
    model = builder.model
    news: dict[str, ir.Value] = {}
    for name, value in results.items():
        is_own = value.producer() in builder.nodes and value not in news.values()
        news[name] = value if is_own else builder.copy_of(value)
    builder.keep_only(list(news.values()))
    editor.insert(model, builder, str(olds[0].name))
    _require_runnable(builder)
    for name, value in news.items():
        holder = model.find(name)
        if holder and (holder.is_graph_input() or (holder.is_graph_output() and (keep or holder not in olds))):
            raise FitError(f'the model already has an input or output "{name}"', builder.origin)
        editor.rename(model, {value: name})
        known = shapes.fact(model, value)
        stated = Fact(dtype, None if shape is None else dims.resolve(shape, known.shape, name))
        if known.contradicts(stated):
            message = f"the nodes give {known}, which contradicts {stated.filled_from(Fact(known.dtype))}"
            raise FitError(message, builder.origin)
        editor.annotate(model, value, known.filled_from(stated))
        annotating.for_interface(model, value)
    outputs = list(model.graph.outputs)
    position = len(outputs) if keep else outputs.index(olds[0])
    outputs[position:position] = news.values()
    editor.set_interface(model, outputs=[value for value in outputs if keep or value not in olds])
    editor.remove_dead(model, olds)


def _require_runnable(builder: Builder) -> None:
    for node in builder.nodes:
        if conflict := shapes.outcome(builder.model, node).conflict:
            raise FitError(f"the new node {walk.title(node)} cannot run: {conflict}", builder.origin)
