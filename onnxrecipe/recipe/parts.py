"""The parts that several steps share: guards, queries, expected counts and shapes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct

from onnxrecipe.errors import FitError, InputError, Mistakes, Place, count
from onnxrecipe.graph.effects import ChangedResults, Effect, KeptResults, MovedResults
from onnxrecipe.lang import blocks, expansion, tree
from onnxrecipe.lang.patterns import Pattern
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Block, Expression, Guard, Let
from onnxrecipe.recipe.document import Item
from onnxrecipe.rewrite.rule import Query
from onnxrecipe.spec import dims

_TOO_FAR = "Change less of the model. If an output has only moved, a larger `tolerance` accepts that."


def guards(items: Sequence[Item], scope: Scope) -> tuple[Guard, ...]:
    mistakes, found = Mistakes(), []
    for item in items:
        with mistakes.catch():
            found += blocks.guards(item.source, scope)
    mistakes.raise_all()
    return tuple(found)


def text(item: Item, scope: Scope) -> str | Expression:
    """Text as it stands, unless it is written as an f-string."""
    is_code = not item.given and re.fullmatch(r"""f(["']).*\1\s*""", item.text, re.DOTALL)
    return blocks.expression(item.source, scope) if is_code else item.text


def block(item: Item, scope: Scope, mistakes: Mistakes) -> Block:
    with mistakes.catch():
        return blocks.block(item.source, scope)
    return Block()


def effect(item: Item, subject: str = "") -> Effect:
    """What `changes_results` and `tolerance` say."""
    changes, tolerance = item.option("changes_results"), item.option("tolerance")
    if changes == "measure":
        return MovedResults(subject=subject, tolerance=tolerance, hint=_TOO_FAR)
    hint = "Add a `where` guard, or `changes_results: true` if that is intended."
    return (ChangedResults if changes else KeptResults)(subject=subject, tolerance=tolerance, hint=hint)


def let(item: Item | None, scope: Scope, into: Let, mistakes: Mistakes) -> Scope:
    """Add the lines of `item` to a `let`, and return the scope after it."""
    if item is not None:
        with mistakes.catch():
            blocks.let(item.source, scope, into)
            return scope.plus(into.needs, let=into)
        scope = scope.plus(blocks.stand_ins(item.source))
    return scope.plus(into.needs, let=into)


def query(item: Item, scope: Scope, mistakes: Mistakes, pattern: Pattern | None = None) -> tuple[Query | None, Scope]:
    """`match`, `let` and `where`, and the scope after them. There is no query if the pattern has a mistake."""
    with mistakes.catch():
        pattern = pattern or expansion.pattern(item["match"].source, scope)
    if pattern is None:
        scope = scope.plus(blocks.stand_ins(item["match"].source))
    else:
        symbols = pattern.symbols.values()
        scope = scope.plus(symbols).plus(pattern.tensors.intersection(symbols), fields=())
    computed = Let()
    scope = let(item.get("let"), scope, computed, mistakes)
    for symbol, place in (each for line in computed.lines for each in tree.assigned_by(line).items()):
        if pattern and symbol.name in pattern.results:
            mistakes.add(InputError("`let` cannot assign a result of the pattern", place, hint="Use another name."))
    where: tuple[Guard, ...] = ()
    with mistakes.catch():
        where = guards(item.listed("where"), scope)
    return Query(pattern, where, computed) if pattern else None, scope


class Expectation(Struct, frozen=True):
    least: int
    most: int | None
    place: Place

    @classmethod
    def load(cls, item: Item | None) -> Expectation | None:
        if item is None:
            return None
        if isinstance(item.value, int):
            return cls(item.value, item.value, item.place)
        return cls(item.option("min", 0), item.option("max"), item.place)

    def check(self, subject: str, matches: int, details: Sequence[str] = ()) -> None:
        if matches < self.least or (self.most is not None and matches > self.most):
            wanted = f"at least {self.least}" if matches < self.least else f"at most {self.most}"
            if self.least == self.most:
                wanted = str(self.least)
            raise FitError(
                f"{subject} has {count(matches, 'match')}, and expects {wanted}",
                self.place,
                details=details,
                hint="`onnxrecipe explain` shows the matches and the nearest misses.",
            )


def dim(item: Item, scope: Scope, least: int = 1) -> dims.DimSpec:
    if isinstance(item.value, str) and item.value in scope.params and not item.given:
        raise item.error(f'"{item.value}" here would name a dynamic dim', f"For the parameter, write ${item.value}.")
    if isinstance(item.value, int) and item.value != -1 and not least <= item.value <= dims.HUGE:
        raise item.error(
            f"{item.value} is not a size", "A dim is a positive number, a word for a dynamic dim, or null to keep it."
        )
    if isinstance(item.value, str) and (item.value[:1] in "$0123456789+-" or "," in item.value):
        raise item.error(f'"{item.value}" is neither a size nor a name for a dynamic dim', "Commas go between dims.")
    return item.value if isinstance(item.value, int | str) else None


def shape(item: Item, scope: Scope) -> dims.ShapeSpec:
    return tuple(dim(each, scope) for each in item.listed())
