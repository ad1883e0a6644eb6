"""`split`: cuts the model into parts, which run one after the other."""

from __future__ import annotations

from collections.abc import Sequence

from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import FOLDER, Log, Member, Several, Step
from onnxrecipe.steps.selection import Selection
from onnxrecipe.transforms.splitting import cuts, parts
from onnxrecipe.transforms.splitting.outline import Outline


def load(item: Item, context: Context) -> Step:
    if (item.get("parts") is None) == (item.get("at") is None):
        raise item.error("`split` takes either `parts` or `at`")
    return Split(Selection.load(item["at"], context.scope) if item.get("at") else item["parts"].value)


class Split(Step, frozen=True):
    where: Selection | int

    @property
    def endings(self) -> Sequence[str]:
        return [FOLDER]

    def run(self, model: Model, log: Log) -> Effect:
        outline = Outline(model, repeats_dequantizing=isinstance(self.where, int))
        if isinstance(self.where, int):
            assignment = cuts.by_weight(outline, self.where)
        else:
            assignment = cuts.at_tensors(outline, self.where.find(model).tensors)
        planned = parts.plan(outline, assignment)
        members = [Member(str(number), part.build(model)) for number, part in enumerate(planned)]
        log.several = Several(members, are_parts=True)
        return KeptResults()
