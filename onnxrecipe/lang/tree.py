"""Code after name resolution. It holds no name that has yet to be looked up, and no Python to run."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from onnxrecipe.errors import Place
from onnxrecipe.lang.values import Value
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.ops import OpKey


@dataclass(frozen=True, eq=False)
class Symbol:
    """A variable. Two of one name, in two scopes, have nothing to do with each other."""

    name: str


@dataclass(frozen=True)
class Literal:
    value: Value


@dataclass(frozen=True, eq=False)
class LoadedArray:
    array: Array


@dataclass(frozen=True)
class Name:
    symbol: Symbol
    let: Let | None = field(default=None, repr=False)  # that gives it its value, and may not have run yet


@dataclass(frozen=True)
class Spread:
    """`*items`, in a list or a call."""

    items: Expr


@dataclass(frozen=True)
class ListOf:
    members: Sequence[Expr | Spread]


@dataclass(frozen=True)
class MapOf:
    entries: Sequence[tuple[Expr | None, Expr]]  # without a key, the value is a map to merge in


@dataclass(frozen=True)
class Text:
    """An f-string."""

    parts: Sequence[Expr]


@dataclass(frozen=True)
class Binary:
    operator: type[ast.operator]
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Negation:
    operand: Expr


@dataclass(frozen=True)
class Not:
    operand: Expr


@dataclass(frozen=True)
class Logical:
    is_or: bool
    operands: Sequence[Expr]


@dataclass(frozen=True)
class Comparison:
    first: Expr
    links: Sequence[tuple[type[ast.cmpop], Expr]]


@dataclass(frozen=True)
class Conditional:
    test: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Span:
    """`start:stop:step`, in a subscript."""

    parts: Sequence[Expr | None]


@dataclass(frozen=True)
class Subscript:
    container: Expr
    key: Expr | Span | tuple[Expr | Span, ...]


@dataclass(frozen=True)
class Field:
    owner: Expr
    name: str


@dataclass(frozen=True)
class Loop:
    target: Target
    source: Expr
    tests: Sequence[Expr]


@dataclass(frozen=True)
class Comprehension:
    loops: Sequence[Loop]
    key: Expr | None  # for a map
    member: Expr
    cost: int  # of one round, in steps


@dataclass(frozen=True)
class FunctionCall:
    name: str
    arguments: ListOf
    keywords: MapOf


@dataclass(frozen=True)
class Outputs:
    """How many outputs the left side of an assignment takes."""

    single: int
    has_star: bool
    matched: Name | None  # what the starred name stood for so far. If that is a list, it takes as many again.


@dataclass(frozen=True)
class NodeCall:
    op: OpKey | Name  # a name, if a pattern captured the op
    arguments: ListOf
    keywords: MapOf
    place: Place
    outputs: Outputs | None = None  # without, its value is its first output


Expr: TypeAlias = (
    "Literal | LoadedArray | Name | ListOf | MapOf | Text | Binary | Negation | Not | Logical | Comparison"
    " | Conditional | Subscript | Field | Comprehension | FunctionCall | NodeCall"
)


@dataclass(frozen=True)
class Unpacking:
    parts: Sequence[Target]
    star: int | None


Target: TypeAlias = "Symbol | Unpacking"


@dataclass(frozen=True)
class Expression:
    """A whole expression, which is what a message points to."""

    text: str
    place: Place
    reads: frozenset[Symbol]
    root: Expr = field(repr=False)


@dataclass(frozen=True)
class Assignment:
    target: Target
    symbols: Sequence[Symbol]  # all of the target
    value: Expression


@dataclass(frozen=True)
class Block:
    """Assignments that run at once, in order."""

    lines: Sequence[Assignment] = ()

    @cached_property
    def assigns(self) -> dict[str, Symbol]:
        return {symbol.name: symbol for line in self.lines for symbol in line.symbols}

    @cached_property
    def reads(self) -> frozenset[Symbol]:
        return frozenset(symbol for line in self.lines for symbol in line.value.reads)


@dataclass(eq=False)
class Let:
    """Assignments that run in order, but only as far as their names are needed. A recipe that extends it adds lines."""

    lines: list[Assignment] = field(default_factory=list)
    needs: dict[Symbol, int] = field(default_factory=dict)  # how many lines give each name its last value

    def add(self, line: Assignment) -> None:
        self.lines.append(line)
        self.needs |= dict.fromkeys(line.symbols, len(self.lines))


@dataclass(frozen=True)
class Guard:
    """A condition, with the parts whose values explain a "no"."""

    test: Expression
    parts: Sequence[Expression]
