"""`reorder`: puts some inputs or outputs first. The others follow in their old order."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxrecipe.graph import editor
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.steps import wildcards


def load(item: Item, context: Context) -> Step:
    return Reorder(item.names("inputs"), item.names("outputs"))


class Reorder(Step, frozen=True):
    inputs: Sequence[str]
    outputs: Sequence[str]

    def run(self, model: Model, log: Log) -> Effect:
        inputs = _ordered(model.graph.inputs, self.inputs, "input")
        editor.set_interface(model, inputs, _ordered(model.graph.outputs, self.outputs, "output"))
        return KeptResults()


def _ordered(values: Sequence[ir.Value], names: Sequence[str], role: str) -> list[ir.Value]:
    """As in other steps, an exact name wins over a pattern. So `["*", last]` puts one at the end."""
    places = {
        value: place
        for place, name in reversed(list(enumerate(names)))
        for value in wildcards.choose(values, name, role)
    }
    places |= {value: names.index(str(value.name)) for value in values if value.name in names}
    return sorted(values, key=lambda value: places.get(value, len(names)))
