"""`cache`: gives a decoder's caches a fixed length."""

from __future__ import annotations

from onnxrecipe.graph.effects import Effect
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.transforms.caches import fixing


def load(item: Item, context: Context) -> Step:
    sizes = item["length"].value, item.option("tokens", 1), item.option("batch", 1)
    return FixCache(fixing.Layout(*sizes, item["mask"].text, item["positions"].text, item.option("window")))


class FixCache(Step, frozen=True):
    layout: fixing.Layout

    def run(self, model: Model, log: Log) -> Effect:
        return fixing.fix(model, self.layout)
