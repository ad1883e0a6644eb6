"""`inline`: replaces local functions, or some ops, by what they stand for."""

from __future__ import annotations

from collections.abc import Sequence

from onnxrecipe.graph.effects import Effect
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.scope import Scope
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.spec.ops import OpKey
from onnxrecipe.transforms import inlining
from onnxrecipe.transforms.opset import definitions


def load(item: Item, context: Context) -> Step:
    return Inline([_key(each, context.scope) for each in item.listed("ops")] if item.get("ops") else None)


def _key(item: Item, scope: Scope) -> OpKey:
    key = scope.op(item.text, item.place)
    versions = scope.versions(key)
    if versions and all(op.schema and not definitions.has_definition(op) for op in versions):
        raise item.error(f"ONNX does not define {item.text} by other ops", "A `rewrite` can replace it.")
    return key


class Inline(Step, frozen=True):
    ops: Sequence[OpKey] | None

    def run(self, model: Model, log: Log) -> Effect:
        return inlining.inline(model, self.ops)
