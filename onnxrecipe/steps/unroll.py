"""`unroll`: replaces each Loop and Scan of a known length by copies of its body."""

from __future__ import annotations

from onnxrecipe.graph.effects import Effect
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.transforms import unrolling


def load(item: Item, context: Context) -> Step:
    return Unroll(item.option("max_length"))


class Unroll(Step, frozen=True):
    max_length: int | None

    def run(self, model: Model, log: Log) -> Effect:
        return unrolling.unroll(model, self.max_length)
