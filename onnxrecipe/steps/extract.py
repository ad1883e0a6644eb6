"""`extract`: keeps the part of the graph between some tensors. A side that is not given stays as it is."""

from __future__ import annotations

from onnxrecipe.graph.effects import (
    Effect,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.steps.selection import Selected, Selection
from onnxrecipe.transforms import extraction


def load(item: Item, context: Context) -> Step:
    sides = item.get("inputs"), item.get("outputs")
    if item.get("match"):
        if any(sides):
            raise item.error("`extract` takes `match` for its outputs, or `inputs` and `outputs`, not both")
        sides = None, item
    inputs, outputs = (Selection.load(side, context.scope) if side else None for side in sides)
    return Extract(inputs, outputs)


class Extract(Step, frozen=True):
    inputs: Selection | None
    outputs: Selection | None

    def run(self, model: Model, log: Log) -> Effect:
        inputs = self.inputs.find(model) if self.inputs else Selected()
        outputs = self.outputs.find(model) if self.outputs else Selected(list(model.graph.outputs))
        optional = [value for value in inputs.by_wildcard if value.is_graph_input()]
        return extraction.extract(model, inputs.tensors, outputs.tensors, inputs.names | outputs.names, optional)
