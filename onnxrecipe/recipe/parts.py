"""The parts that several steps share: guards, queries, expected counts and shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnxrecipe.errors import FitError, InputError, Mistakes, Place, count
from onnxrecipe.graph import dims
from onnxrecipe.graph.dims import Dim, Shape
from onnxrecipe.lang import blocks, patterns
from onnxrecipe.lang.blocks import Block, Guard
from onnxrecipe.lang.source import Scope
from onnxrecipe.recipe.document import Item
from onnxrecipe.rewrite.rule import Query

Wish = Sequence["int | str | None"]  # a shape as a recipe writes it: sizes, words, and null to keep a dim


def guards(items: Sequence[Item], scope: Scope) -> tuple[Guard, ...]:
    mistakes, found = Mistakes(), []
    for item in items:
        with mistakes.catch():
            found += blocks.guards(item.source, scope)
    mistakes.raise_all()
    return tuple(found)


def block(item: Item | None, scope: Scope, mistakes: Mistakes) -> tuple[Block, Scope]:
    """A block of assignments, and the scope after it."""
    if item is None:
        return Block(), scope
    with mistakes.catch():
        code = blocks.block(item.source, scope)
        return code, scope.plus(code.assigns)
    return Block(), scope.plus(blocks.names_in(item.source))


def query(item: Item, scope: Scope, mistakes: Mistakes) -> tuple[Query | None, Scope]:
    """`match`, `let` and `where`, and the scope after them. There is no query if the pattern has a mistake."""
    pattern = None
    with mistakes.catch():
        pattern = patterns.pattern(item["match"].source, scope)
    if pattern is None:
        scope = scope.plus(blocks.names_in(item["match"].source))
    else:
        scope = scope.plus(pattern.names).plus(pattern.tensors & set(pattern.names), fields=())
    let, scope = block(item.get("let"), replace(scope, builds=False), mistakes)
    for line in let.lines:
        if pattern and not set(line.names).isdisjoint(pattern.results):
            mistakes.add(
                InputError("`let` cannot assign a result of the pattern", line.run.place, hint="Use another name.")
            )
    where: tuple[Guard, ...] = ()
    with mistakes.catch():
        where = guards(item.listed("where"), scope)
    return Query(pattern, where, let) if pattern else None, scope


@dataclass(frozen=True)
class Expectation:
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
            wanted = (
                self.least
                if self.least == self.most
                else f"at least {self.least}"
                if matches < self.least
                else f"at most {self.most}"
            )
            raise FitError(
                f"{subject} has {count(matches, 'match')}, and expects {wanted}",
                self.place,
                details=details,
                hint="`onnxrecipe explain` shows the matches and the nearest misses.",
            )


def dim(item: Item, scope: Scope, least: int = 1) -> int | str | None:
    if isinstance(item.value, str) and item.value in scope.params and not item.given:
        raise item.error(f'"{item.value}" here would name a dynamic dim', f"For the parameter, write ${item.value}.")
    if isinstance(item.value, int) and item.value != -1 and not least <= item.value <= dims.HUGE:
        raise item.error(
            f"{item.value} is not a size", "A dim is a positive number, a word for a dynamic dim, or null to keep it."
        )
    if isinstance(item.value, str) and (item.value[:1] in "$0123456789+-" or "," in item.value):
        raise item.error(f'"{item.value}" is neither a size nor a name for a dynamic dim', "Commas go between dims.")
    return item.value if isinstance(item.value, int | str) else None


def wish(item: Item, scope: Scope) -> Wish:
    return tuple(dim(each, scope) for each in item.listed())


def fulfil(wanted: Wish, old: Shape | None, name: str) -> Shape:
    """The shape that a wish makes of the tensor `name`."""
    if None in wanted and (old is None or len(old) != len(wanted)):
        raise FitError(
            f'null keeps a dim, but "{name}" is {dims.show(old)} and the new shape has {count(len(wanted), "dim")}'
        )
    shape: list[Dim] = [(old or ())[axis] if each is None else dims.parse(each) for axis, each in enumerate(wanted)]
    return tuple(shape)
