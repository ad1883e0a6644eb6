"""`use`: runs other recipes."""

from __future__ import annotations

from collections.abc import Sequence

from onnxrecipe.errors import Mistakes
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Entry, Part, final_step


def load(item: Item, context: Context) -> Sequence[Part]:
    mistakes = Mistakes()
    entries: list[Entry] = []
    for each in item.listed():
        with mistakes.catch():
            if final_step(entries):
                raise each.error("no recipe can follow one that exports, or that writes several models")
            recipe = context.use(each)
            entries.append(
                Entry("use", item.key_place or item.place, recipe.entries, recipe=recipe.name, strict=recipe.strict)
            )
    mistakes.raise_all()
    return entries
