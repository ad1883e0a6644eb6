"""`rename`: gives tensors new names, all at once, so that two can swap."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnxrecipe.errors import FitError, at
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import (
    Effect,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.steps import wildcards
from onnxrecipe.transforms import interface


def load(item: Item, context: Context) -> Step:
    seen = set()
    for old, new in item.entries().items():
        if new.text in seen and "*" not in old:
            raise new.error(f'two tensors cannot both be called "{new.text}"')
        seen.add(new.text)
    return Rename(item.entries())


class Rename(Step, frozen=True):
    names: Mapping[str, Item]

    def run(self, model: Model, log: Log) -> Effect:
        taken = {name for graph in model.graphs() if not model.in_function(graph) for name in walk.tensors(graph)}
        hits = wildcards.expand(self.names, walk.tensors(model.graph), "tensor")
        changes: dict[str, ir.Value] = {}
        for old, hit in hits.items():
            item = self.names[hit.pattern]
            with at(item.key_place):
                value, new = model.tensor(old), hit.fill(item.text)
            if new in changes:
                raise FitError(f'"{changes[new].name}" and "{old}" cannot both be called "{new}"', item.place)
            if new in taken and new not in hits:
                raise FitError(f'cannot rename "{old}": the model already has a tensor "{new}"', item.place)
            changes[new] = value
        return interface.rename(model, {value: new for new, value in changes.items()})
