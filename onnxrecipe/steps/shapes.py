"""`shapes`: overrides input shapes, and repairs what the old ones were baked into."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from onnxrecipe.graph.effects import (
    ChangedSizes,
    Effect,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.steps import wildcards
from onnxrecipe.steps.selection import node_names
from onnxrecipe.transforms.resizing import repairs
from onnxrecipe.transforms.resizing.request import Request


def load(item: Item, context: Context) -> Step:
    scope, only = context.scope, item.get("input")
    given = item.entries("inputs") | ({"": only} if only else {})
    request = Request(
        inputs={name: parts.shape(each, scope) for name, each in given.items()},
        named={name: parts.dim(each, scope, least=0) for name, each in item.entries("dims").items()},
        batch=item.load("batch", parts.dim, scope),
        window=item.option("window"),
    )
    return Shapes(request, item.names("leave"), item.option("changes_results", False), item.option("tolerance"))


class Shapes(Step, frozen=True):
    request: Request
    leave: Sequence[str]
    samples_mix: bool
    tolerance: float | None

    def run(self, model: Model, log: Log) -> Effect:
        hits = wildcards.expand(self.request.inputs, wildcards.names_of(model.inputs), "input")
        request = replace(self.request, inputs={name: self.request.inputs[hit.pattern] for name, hit in hits.items()})
        effect = repairs.resize(model, request, node_names(model, self.leave))
        if self.samples_mix and isinstance(effect, ChangedSizes):
            effect = replace(effect, batch_axes={})
        hint = "If samples are meant to mix, set `changes_results` to true; if it is rounding, set a `tolerance`."
        notes = [f"repaired {note}" for note in effect.notes]
        notes += effect.remarks if isinstance(effect, ChangedSizes) else ()
        return replace(effect, notes=notes, tolerance=self.tolerance, hint=hint)
