"""`freeze`: turns inputs into constants."""

from __future__ import annotations

from collections.abc import Mapping

from onnxrecipe.errors import at
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.steps import wildcards
from onnxrecipe.transforms import freezing, interface


def load(item: Item, context: Context) -> Step:
    return Freeze(item.entries())


class Freeze(Step, frozen=True):
    values: Mapping[str, Item]

    def run(self, model: Model, log: Log) -> Effect:
        inputs, given = list(model.graph.inputs), {}
        for name, hit in wildcards.expand(self.values, wildcards.names_of(inputs), "input").items():
            item = self.values[hit.pattern]
            with at(item.key_place):
                given[interface.choose(inputs, name, "input", "")] = item.plain(), item.place
        return freezing.freeze(model, given) if given else KeptResults()
