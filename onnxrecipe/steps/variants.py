"""`variants`: goes on in several ways, each of which makes a model of its own."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from onnxrecipe.errors import Mistakes
from onnxrecipe.graph import serialization
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import FOLDER, Entry, Log, Member, Several, Step, final_step


def load(item: Item, context: Context) -> Step:
    variants: dict[str, Sequence[Entry]] = {}
    mistakes = Mistakes()
    for name, steps in item.entries().items():
        with mistakes.catch():
            key = Item(name, steps.key_place or steps.place)
            if not re.fullmatch(r"\w[\w+-]{0,59}", name):
                raise key.error("a variant's name becomes a file's, so it takes up to 60 letters, digits, _, + and -")
            if name.casefold() in map(str.casefold, variants):
                raise key.error("two variants differ only in case, which some file systems ignore")
            variants[name] = context.loader.entries(item.listed(name), context, mistakes)
            if (last := final_step(variants[name])) and FOLDER not in last[1]:
                raise key.error("a variant cannot end in an export")
    mistakes.raise_all()
    return Variants(variants)


class Variants(Step, frozen=True):
    variants: Mapping[str, Sequence[Entry]]

    @property
    def endings(self) -> Sequence[str]:
        return [FOLDER]

    def run(self, model: Model, log: Log) -> Effect:
        members = [Member(name, serialization.copy(model), entries) for name, entries in self.variants.items()]
        log.several = Several(members, are_parts=False)
        return KeptResults()
