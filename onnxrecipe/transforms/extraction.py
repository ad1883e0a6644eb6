"""Keeps the part of the graph between some tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.errors import FitError
from onnxrecipe.graph import editor, value_info, walk
from onnxrecipe.graph.effects import ChangedInterface, Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.transforms import annotating


def extract(model: Model, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> Effect:
    """The model's own inputs stay, as far as they are still needed."""
    graph = model.graph
    kept = list(walk.upstream(outputs, set(inputs).__contains__))
    needed = {*outputs, *(value for node in kept for value in walk.reads(node))}
    for value in inputs:
        if value not in needed:
            raise FitError(f'no output depends on the new input "{value.name}"')
    _require_clean_cut(model, inputs, kept)
    remaining = [*inputs, *(value for value in graph.inputs if value in needed and value not in inputs)]
    if list(outputs) == list(graph.outputs) and remaining == list(graph.inputs):
        return KeptResults()
    for value in (*inputs, *outputs):
        annotating.for_interface(model, value)
    editor.set_interface(model, outputs=outputs)
    editor.set_interface(model, inputs=[each if each.is_graph_input() else _cut(model, each) for each in remaining])
    notes = ["dropped `training_info`, which was for the whole model"] if editor.drop_training(model) else []
    editor.remove_all_dead(model)
    return ChangedInterface(notes=notes)


def _cut(model: Model, value: ir.Value) -> ir.Value:
    new = editor.new_input(model, str(value.name), value_info.declared(value))
    editor.redirect(model, value, new)
    editor.rename(model, {value: model.index.fresh_name("cut")})  # its node stays, if it has other outputs
    return new


def _require_clean_cut(model: Model, inputs: Sequence[ir.Value], kept: Sequence[ir.Node]) -> None:
    """Nothing that is kept may still need the part of the graph before the new inputs."""
    before = set(walk.upstream(inputs, partial(constants.is_const, model)))
    behind = {value for node in before for value in (*walk.reads(node), *node.outputs)} - set(inputs)
    for node in reversed(kept):
        for value in walk.reads(node):
            if value in behind and not constants.is_const(model, value) and not value.is_initializer():
                raise FitError(
                    f'the cut is not complete: node {walk.title(node)} still reads "{value.name}"',
                    hint="Add that tensor to `inputs`.",
                )
