"""`merge`: chains a second model after this one, or before it; or puts the two under an If."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from onnxrecipe.errors import at
from onnxrecipe.files import reading
from onnxrecipe.files.store import Store
from onnxrecipe.graph import serialization
from onnxrecipe.graph.effects import (
    Effect,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe import repositories
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.steps import wildcards
from onnxrecipe.transforms import merging


def load(item: Item, context: Context) -> Step:
    with at(item["model"].place):
        path = repositories.named_by(item["model"], context.scope.folder)
    if not item["model"].given and not path.is_file():
        raise item["model"].error(f'there is no file "{item["model"].text}" beside the recipe')
    if path.is_file():
        store = Store()
        reading.read(path, store)
        with at(item["model"].place):  # so that the recipe's hash covers the model
            context.scope.files.extend(repositories.confined(path.parent, file) for file in sorted(store.files))
    if item.get("if"):
        if others := [key for key in ("position", "connect", "prefix") if item.get(key)]:
            raise item[others[0]].error(f"`{others[0]}` is for a chain, and `if` makes alternatives")
        return Alternate(path, item["if"].text)
    connect = {name: each.text for name, each in item.entries("connect").items()} if item.get("connect") else None
    return Merge(path, connect, item.option("position") == "before", item.name("prefix") or f"{path.stem}/")


class Merge(Step, frozen=True):
    path: Path
    connect: Mapping[str, str] | None
    before: bool
    prefix: str

    def run(self, model: Model, log: Log) -> Effect:
        other = serialization.load(self.path, store=model.store)
        connect = self.connect
        if connect is not None:
            outputs = wildcards.names_of((other if self.before else model).graph.outputs)
            hits = wildcards.expand(connect, outputs, "output")
            connect = {name: hit.fill(connect[hit.pattern]) for name, hit in hits.items()}
        return merging.merge(model, other, connect, self.before, self.prefix)


class Alternate(Step, frozen=True):
    path: Path
    condition: str

    def run(self, model: Model, log: Log) -> Effect:
        return merging.alternate(model, serialization.load(self.path, store=model.store), self.condition)
