"""What the tables of `target` and `export` share: their entries, and `extends`."""

from __future__ import annotations

from typing import TypeVar

from msgspec.structs import replace

from onnxrecipe.errors import Mistakes
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lowering.target import AnyRow
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Entry, Step

Base = TypeVar("Base", bound=Step)


def extended(item: Item, context: Context, key: str, kind: type[Base]) -> tuple[list[Entry], Base | None]:
    """The steps of the recipe that `item` extends, but for its last; and that last one."""
    parent = item.get("extends")
    if parent is None:
        return [], None
    recipe = context.use(parent)
    inherited = recipe.entries[-1].parts if recipe.entries else ()
    if not inherited or not isinstance(base := inherited[-1], kind):
        raise parent.error(f"{recipe.name} does not end in {'an' if key == 'export' else 'a'} `{key}` step of its own")
    earlier = [*recipe.entries[:-1], *inherited[:-1]]
    return [Entry(key, item.key_place or item.place, earlier, recipe=recipe.name, strict=recipe.strict)], base


def with_conditions(row: AnyRow, item: Item, scope: Scope, mistakes: Mistakes) -> tuple[AnyRow, Scope]:
    """`row` with the `let`, `refuse` and `where` of an entry, and the scope after that `let`."""
    given = item.entries()
    scope = parts.let(item.get("let"), scope, row.let, mistakes)
    if "refuse" in given:
        row = replace(row, refuse=" ".join((item.name("refuse") or "").split()) or None, where=())
    if "where" in given:
        with mistakes.catch():
            row = replace(row, where=parts.guards(item.listed("where"), scope))
    return row, scope
