"""`weights`: says where the weights are stored, and whether they are listed as inputs."""

from __future__ import annotations

from dataclasses import dataclass

from onnxrecipe.files.store import Storage
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.transforms import storing


def load(item: Item, context: Context) -> Step:
    if not item.entries() and not item.given:
        raise item.error("`weights` needs `storage` or `as_inputs`")
    return Weights(item.option("storage"), item.option("as_inputs"))


@dataclass(frozen=True)
class Weights(Step):
    storage: Storage | None
    as_inputs: bool | None

    def run(self, model: Model, log: Log) -> Effect:
        notes = [] if self.as_inputs is None else storing.list_as_inputs(model, self.as_inputs)
        return KeptResults(notes=notes + (storing.store(model, self.storage) if self.storage else []))
