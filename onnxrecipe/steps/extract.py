"""`extract`: keeps the part of the graph between some tensors. A side that is not given stays as it is."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnxrecipe.errors import FitError
from onnxrecipe.graph import edit, facts, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session
from onnxrecipe.steps._tensors import Selection, declare_interface


@dataclass(frozen=True)
class Extract:
    inputs: Selection | None
    outputs: Selection | None

    @classmethod
    def load(cls, item: Item, context: Context) -> Extract:
        sides = item.get("inputs"), item.get("outputs")
        if item.get("match"):
            if any(sides):
                raise item.error("`extract` takes `match` for its outputs, or `inputs` and `outputs`, not both")
            sides = None, item
        inputs, outputs = (Selection.load(side, context.scope) if side else None for side in sides)
        return cls(inputs, outputs)

    def run(self, session: Session) -> None:
        model, graph = session.model, session.model.graph
        with session.reporting(self):
            inputs = self.inputs.find(model) if self.inputs else []
            outputs = self.outputs.find(model) if self.outputs else list(graph.outputs)
            kept = list(walk.upstream(outputs, set(inputs).__contains__))
            needed = {*outputs, *(value for node in kept for value in walk.reads(node))}
            for value in inputs:
                if value not in needed:
                    raise FitError(f'no output depends on the new input "{value.name}"')
            _require_clean_cut(inputs, kept, model)
            remaining = inputs + [value for value in graph.inputs if value in needed and value not in inputs]
            if outputs == list(graph.outputs) and remaining == list(graph.inputs):
                return
            session.verifier.results_change(session.place)
            for value in (*inputs, *outputs):
                declare_interface(model, value)
            graph.outputs.clear()
            graph.outputs.extend(outputs)
            for index, value in enumerate(remaining):
                if not value.is_graph_input():
                    name, value.name = value.name, model.fresh_name("cut")
                    remaining[index] = ir.Value(name=name)
                    facts.declare(remaining[index], facts.declared(value))
                    edit.redirect(model, value, remaining[index])
            graph.inputs.clear()
            graph.inputs.extend(remaining)
            edit.remove_all_dead(model)
            model.forget()


def _require_clean_cut(inputs: list[ir.Value], kept: list[ir.Node], model: Model) -> None:
    """Nothing that is kept may still need the part of the graph before the new inputs."""
    before = set(walk.upstream(inputs, model.constants.is_const))
    behind = {value for node in before for value in (*walk.reads(node), *node.outputs)} - set(inputs)
    for node in reversed(kept):
        for value in walk.reads(node):
            if value in behind and not model.constants.is_const(value) and not value.is_initializer():
                raise FitError(
                    f'the cut is not complete: node {walk.label(node)} still reads "{value.name}"',
                    hint="Add that tensor to `inputs`.",
                )
