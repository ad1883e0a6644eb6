"""Changes at a model's two ends: new names, new inputs and outputs, and nodes before or after them."""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError, UndecidedError, one_of, some
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import KeptResults
from onnxrecipe.graph.journal import Entry
from onnxrecipe.graph.model import Cache, Model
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


def rename_ends(model: Model, names: Mapping[ir.Value, str]) -> KeptResults:
    """Name some inputs and outputs. An inner tensor that has one of the names makes way."""
    ends = [names.get(value, str(value.name)) for value in dict.fromkeys([*model.graph.inputs, *model.graph.outputs])]
    for name in names.values():
        if ends.count(name) > 1:
            raise FitError(f'two inputs or outputs would be called "{name}"')
    return rename(model, names)


def expose(model: Model, values: Sequence[ir.Value], names: Mapping[ir.Value, str]) -> KeptResults:
    old = {str(value.name) for value in (*model.graph.inputs, *model.graph.outputs)}
    for value in values:
        if not value.is_graph_output():
            annotating.for_interface(model, value)
            editor.add_output(model, value)
    return KeptResults(renamed={was: name for was, name in rename_ends(model, names).renamed.items() if was in old})


class _NewInputs(Cache):
    """Those that code has asked for, so that all who ask for one name get one input."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.values: set[ir.Value] = set()

    def notice(self, entries: Sequence[Entry]) -> None:
        pass


def new_input(builder: Builder, name: str, fact: Fact) -> ir.Value:
    """A tensor that `add_new_inputs` makes an input."""
    model, made = builder.model, _NewInputs.of(builder.model).values
    if model.in_function(builder.graph):
        raise UndecidedError("a function cannot read a new input; `inline` it first")
    name = _numbered(builder, name)
    value = builder.new_inputs.get(name) or model.find(name)
    if value is None:
        value = shapes.stand_in(model, fact, name)
        made.add(value)
    elif value not in made:
        raise FitError(f'the model already has a tensor "{name}"')
    elif str(shapes.fact(model, value)) != str(fact):
        message = f'the new input "{name}" is {shapes.fact(model, value)} in one place, and {fact} in another'
        raise FitError(message, hint="With a * in its name, each gets an input of its own.")
    builder.new_inputs[name] = value
    return value


def new_output(builder: Builder, name: str, value: ir.Value) -> ir.Value:
    """`add_new_outputs` makes the tensor an output."""
    if builder.outer or builder.graph is not builder.model.graph:
        raise UndecidedError("a tensor of a body or a function cannot be an output of the model")
    name = _numbered(builder, name)
    if _is_taken(builder, name):
        hint = "With a * in its name, each gets an output of its own."
        raise FitError(f'the model already has a tensor "{name}"', hint=hint)
    builder.new_outputs[name] = value if value.producer() in builder.nodes else builder.copy_of(value)
    return value


def _is_taken(builder: Builder, name: str) -> bool:
    return name in builder.new_inputs or name in builder.new_outputs or builder.model.find(name) is not None


def _numbered(builder: Builder, name: str) -> str:
    """A * stands for the first number that is free."""
    names = (name.replace("*", str(number)) for number in itertools.count())
    return next(each for each in names if not _is_taken(builder, each)) if "*" in name else name


def add_new_inputs(builder: Builder, results: Container[ir.Value]) -> None:
    """Before the builder's nodes join the model."""
    for value in builder.new_inputs.values():
        if not value.is_graph_input() and (value.uses() or value in results):
            editor.add_input(builder.model, value, shapes.fact(builder.model, value))


def add_new_outputs(builder: Builder) -> None:
    """After the builder's nodes have joined the model."""
    model = builder.model
    for name, value in builder.new_outputs.items():
        if value.is_graph_output():
            copy = Builder(model)
            value = copy.copy_of(value)
            editor.insert(model, copy, name)
        editor.rename(model, {value: name})
        annotating.for_interface(model, value)
        editor.set_interface(model, outputs=[*model.graph.outputs, value])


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
    add_new_inputs(builder, [result])
    editor.insert(model, builder, str(new.name), next(iter(model.graph), None))
    annotating.declared_outputs(model, builder.nodes)
    if old.is_graph_output():
        editor.rename(model, {result: str(old.name)})
    if old.is_graph_output() or (result is not new and given.shape is None):
        editor.annotate(model, result, wanted)
    editor.redirect(model, old, result)
    editor.set_interface(model, inputs=[new if value is old else value for value in model.graph.inputs])
    add_new_outputs(builder)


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
    add_new_inputs(builder, ())
    editor.insert(model, builder, str(olds[0].name))
    _require_runnable(builder)
    annotating.declared_outputs(model, builder.nodes)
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
    add_new_outputs(builder)
    editor.remove_dead(model, olds)


def _require_runnable(builder: Builder) -> None:
    for node in builder.nodes:
        if conflict := shapes.outcome(builder.model, node).conflict:
            raise FitError(f"the new node {walk.title(node)} cannot run: {conflict}", builder.origin)
