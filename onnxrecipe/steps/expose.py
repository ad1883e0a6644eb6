"""`expose`: makes inner tensors outputs too."""

from __future__ import annotations

from onnxrecipe.graph.effects import (
    Effect,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.steps.selection import Selection
from onnxrecipe.transforms import interface


def load(item: Item, context: Context) -> Step:
    return Expose(Selection.load(item, context.scope))


class Expose(Step, frozen=True):
    tensors: Selection

    def run(self, model: Model, log: Log) -> Effect:
        found = self.tensors.find(model)
        return interface.expose(model, found.tensors, found.names)
