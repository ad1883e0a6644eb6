"""`rename`: gives tensors new names, all at once, so that two can swap."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnxrecipe.errors import FitError, at
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import (
    Effect,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.transforms import interface


def load(item: Item, context: Context) -> Step:
    seen = set()
    for new in item.entries().values():
        if new.text in seen:
            raise new.error(f'two tensors cannot both be called "{new.text}"')
        seen.add(new.text)
    return Rename(item.entries())


@dataclass(frozen=True)
class Rename(Step):
    names: Mapping[str, Item]

    def run(self, model: Model, log: Log) -> Effect:
        taken = {name for graph in model.graphs() if not model.in_function(graph) for name in walk.tensors(graph)}
        changes = {}
        for old, new in self.names.items():
            with at(new.key_place):
                changes[model.tensor(old)] = new.text
            if new.text in taken and new.text not in self.names:
                raise FitError(f'cannot rename "{old}": the model already has a tensor "{new.text}"', new.place)
        return interface.rename(model, changes)
