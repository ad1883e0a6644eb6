"""`fold`: evaluates what is known, and perhaps keeps one of each set of duplicates."""

from __future__ import annotations

from msgspec.structs import replace

from onnxrecipe.errors import count
from onnxrecipe.graph.effects import Effect
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.transforms import duplicates, folding


def load(item: Item, context: Context) -> Step:
    deduplicate = item.option("deduplicate", False)
    return Fold(
        item.option("max_bytes", 1_000_000), merges_weights=bool(deduplicate), merges_nodes=deduplicate == "all"
    )


class Fold(Step, frozen=True):
    max_bytes: int
    merges_weights: bool
    merges_nodes: bool

    def run(self, model: Model, log: Log) -> Effect:
        if self.merges_weights:
            duplicates.merge_indices(model)
        effect = folding.fold(model, self.max_bytes)
        if self.merges_weights:
            duplicates.merge_weights(model)
        if self.merges_nodes and (merged := duplicates.merge_nodes(model)):
            return replace(effect, notes=[*effect.notes, f"removed {count(merged, 'duplicate node')}"])
        return effect
