"""`opset`: converts the model, or lists every node that stands in the way."""

from __future__ import annotations

from onnxrecipe.errors import Place, at
from onnxrecipe.graph.effects import (
    Effect,
    KeptResults,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.spec import ops, opsets
from onnxrecipe.transforms.opset import conversion


def load(item: Item, context: Context) -> Opset:
    least = item.get("min")
    return Opset(version(least or item, least is not None), least is not None, item.place)


def version(item: Item, is_least: bool = False) -> int:
    if not (1 if is_least else opsets.OLDEST) <= item.value <= ops.latest_opset():
        raise item.error(
            f"cannot convert to opset {item.value}", f"Choose from {opsets.OLDEST} to {ops.latest_opset()}."
        )
    return int(item.value)


class Opset(Step, frozen=True):
    version: int
    only_if_older: bool
    place: Place

    def is_needed(self, model: Model) -> bool:
        current = model.opset() or 0
        return current < self.version if self.only_if_older else current != self.version

    def run(self, model: Model, log: Log) -> Effect:
        with at(self.place):
            return conversion.convert(model, self.version) if self.is_needed(model) else KeptResults()
