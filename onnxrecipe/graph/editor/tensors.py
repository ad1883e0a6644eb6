"""Annotations, and which tensors are inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxrecipe.graph import stash, value_info, walk
from onnxrecipe.graph.editor.naming import set_name
from onnxrecipe.graph.journal import Event
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import Fact


def annotate(model: Model, value: ir.Value, fact: Fact) -> None:
    """Write `fact` as the annotation of `value`. Of a sequence or an optional, only the shape of its elements goes."""
    if value.is_graph_input() and value.graph is model.graph and _differs(value, fact):
        model.journal.announce()
    if write_annotation(value, fact):
        model.journal.record(Event.CHANGED, value)


def write_annotation(value: ir.Value, fact: Fact) -> bool:
    """Returns whether that is a change."""
    if not _differs(value, fact):
        return False
    if fact.container is not None and value.type is None:
        value.metadata_props[stash.TYPE_KEY] = fact.container.hex()
    else:
        value.type, value.shape = _in_onnx_ir(fact, value)
        value.metadata_props.pop(stash.TYPE_KEY, None)
    return True


def _differs(value: ir.Value, fact: Fact) -> bool:
    if fact.container is not None and value.type is None:
        return stash.TYPE_KEY not in value.metadata_props
    type_, shape = _in_onnx_ir(fact, value)
    return type_ != value.type or _plain(shape) != _plain(value.shape)


def _in_onnx_ir(fact: Fact, old: ir.Value) -> tuple[ir.TypeProtocol | None, ir.Shape | None]:
    """The type and the shape, with the denotations of the old ones."""
    if fact.container is not None:
        return old.type, None
    if fact.dtype is None:
        return None, None
    type_ = ir.TensorType(fact.dtype, denotation=getattr(old.type, "denotation", None))
    if fact.shape is None:
        return type_, None
    denotations = None
    if old.shape is not None and len(old.shape) == len(fact.shape):
        denotations = [old.shape.get_denotation(axis) for axis in range(len(old.shape))]
    return type_, ir.Shape([dims.plain(dim) for dim in fact.shape], denotations=denotations)


def _plain(shape: ir.Shape | None) -> list[int | str | None] | None:
    return None if shape is None else [dim if isinstance(dim, int) else dim.value for dim in shape]


def trust(model: Model, value: ir.Value, trusted: bool = True) -> None:
    """Let inference build on a tensor's annotation, or stop it from doing so."""
    if value_info.is_trusted(value) != trusted:
        value.meta[value_info.TRUSTED] = trusted
        model.journal.record(Event.CHANGED, value)


def new_input(model: Model, name: str, fact: Fact, doc_string: str | None = None) -> ir.Value:
    """A tensor for fragments to read, and for `set_interface` to make an input."""
    value = ir.Value(name=name, doc_string=doc_string)
    model.index.names.add(name)
    annotate(model, value, fact)
    return value


def add_input(model: Model, value: ir.Value, fact: Fact) -> None:
    """Make a loose tensor that has a name the last input."""
    model.index.names.add(value.name)
    annotate(model, value, fact)
    set_interface(model, inputs=[*model.graph.inputs, value])


def add_output(model: Model, value: ir.Value) -> None:
    model.graph.outputs.append(value)
    model.journal.record(Event.CHANGED, model.graph)


def set_interface(
    model: Model, inputs: Sequence[ir.Value] | None = None, outputs: Sequence[ir.Value] | None = None
) -> None:
    """Set the inputs or the outputs of the main graph."""
    for listed, wanted in ((model.graph.inputs, inputs), (model.graph.outputs, outputs)):
        if wanted is not None and list(wanted) != list(listed):
            model.journal.announce()
            old, new = set(listed), set(wanted)
            moved = [value for value in (*listed, *wanted) if (value in old) != (value in new)]
            listed[:] = list(wanted)
            for value in moved:
                model.journal.record(Event.CHANGED, value)
            model.journal.record(Event.CHANGED, model.graph)


def replace_output(model: Model, old: ir.Value, new: ir.Value) -> None:
    graph = walk.home(old)
    for index in [index for index, value in enumerate(graph.outputs) if value is old]:
        graph.outputs[index] = new
    model.journal.record(Event.CHANGED, graph)


def take_over_output(model: Model, old: ir.Value, new: ir.Value, dtype: ir.DataType, displaced: str) -> None:
    """`new` becomes the output that `old` was, with another type. `old` keeps its readers, as NAME/`displaced`."""
    model.journal.announce()
    name = old.name
    set_name(model, old, model.index.fresh_name(f"{name}/{displaced}"))
    set_name(model, new, name)
    new.type, new.shape, new.doc_string = ir.TensorType(dtype), old.shape, old.doc_string
    model.journal.record(Event.CHANGED, new)
    replace_output(model, old, new)
