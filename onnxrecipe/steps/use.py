"""`use`: runs other recipes."""

from __future__ import annotations

from dataclasses import dataclass

from onnxrecipe.errors import Error, Mistakes
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context, Recipe
from onnxrecipe.steps._session import Session


@dataclass(frozen=True)
class Use:
    recipes: tuple[Recipe, ...]

    @classmethod
    def load(cls, item: Item, context: Context) -> Use:
        mistakes = Mistakes()
        recipes: list[Recipe] = []
        for each in item.listed():
            with mistakes.catch():
                if recipes and recipes[-1].export:
                    raise each.error("no recipe can follow one that exports")
                recipes.append(context.use(each))
        mistakes.raise_all()
        return cls(tuple(recipes))

    def run(self, session: Session) -> None:
        place = session.place
        for recipe in self.recipes:
            try:
                session.run(recipe.entries)
            except Error as error:
                error.details.append(f"in {recipe.name}, used at {place}")
                raise
