"""Code after name resolution. It holds no name that has yet to be looked up, and no Python to run."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from onnxrecipe.errors import Place
from onnxrecipe.lang.values import Value
from onnxrecipe.spec.ops import OpKey


@dataclass(frozen=True, eq=False)
class Symbol:
    """A variable. Two of one name, in two scopes, have nothing to do with each other."""

    name: str


@dataclass(frozen=True)
class Literal:
    value: Value


@dataclass(frozen=True, eq=False)
class Loaded:
    """What `load` has opened: an array, or an archive of them."""

    content: Value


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
class Matches:
    """`matches(x, PATTERN)`. The matcher lies in the room above, so this holds it as a function."""

    given: Mapping[Symbol, Expr]  # the tensor to test, and the variables that the pattern mentions
    test: Callable[..., bool]  # of an Env, and values for those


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
    bodies: Mapping[str, Routine] = field(default_factory=dict)


@dataclass(frozen=True)
class RoutineCall:
    routine: Routine
    arguments: ListOf
    keywords: MapOf
    place: Place
    outputs: Outputs | None = None  # for the node that it returns


Expr: TypeAlias = (
    "Literal | Loaded | Name | ListOf | MapOf | Text | Binary | Negation | Not | Logical | Comparison"
    " | Conditional | Subscript | Field | Comprehension | FunctionCall | NodeCall | RoutineCall | Matches"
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
class Guard:
    """A condition, with the parts whose values explain a "no"."""

    test: Expression
    parts: Sequence[Expression]
    message: str = ""  # the author's
    offenders: Expression | None = None  # of an `all` or a `not any`, the items that make it false


@dataclass(frozen=True)
class Assignment:
    target: Target
    symbols: Sequence[Symbol]  # all of the target
    value: Expression


@dataclass(frozen=True)
class For:
    target: Target
    source: Expression
    lines: Sequence[Statement]
    cost: int  # of one round, in steps


@dataclass(frozen=True)
class Branch:
    test: Expression
    then: Sequence[Statement]
    otherwise: Sequence[Statement]


@dataclass(frozen=True)
class Assertion:
    guard: Guard


@dataclass(frozen=True)
class Return:
    result: Guard  # since a caller may take it for a condition


Statement: TypeAlias = "Assignment | For | Branch | Assertion | Return"


@dataclass(frozen=True, eq=False)
class Routine:
    """A definition or a lambda. None runs twice at once, so its variables can lie beside those of its caller."""

    name: str
    place: Place
    signature: inspect.Signature  # its defaults are expressions
    parameters: Mapping[str, Symbol]
    variables: Sequence[Symbol]  # its parameters too
    lines: Sequence[Statement]
    reads: frozenset[Symbol]
    cost: int  # of one call, in steps


@dataclass(frozen=True)
class Block:
    """Statements that run at once, in order."""

    lines: Sequence[Statement] = ()
    assigns: Mapping[str, Symbol] = field(default_factory=dict)
    reads: frozenset[Symbol] = frozenset()


@dataclass(eq=False)
class Let:
    """Statements that run in order, but only as far as their names are needed. A recipe that extends it adds lines."""

    lines: list[Statement] = field(default_factory=list)
    needs: dict[Symbol, int] = field(default_factory=dict)  # how many lines give each name its last value

    def add(self, line: Statement) -> None:
        self.lines.append(line)
        self.needs |= dict.fromkeys(assigned_by(line), len(self.lines))


def assigned_by(item: Statement | Target) -> dict[Symbol, Place | None]:
    """Each variable that it may set, with a place where it does."""
    match item:
        case Symbol():
            return {item: None}
        case Unpacking():
            return {symbol: None for part in item.parts for symbol in assigned_by(part)}
        case Assignment():
            return dict.fromkeys(item.symbols, item.value.place)
        case For():
            inner = {symbol: place for line in item.lines for symbol, place in assigned_by(line).items()}
            return dict.fromkeys(assigned_by(item.target), item.source.place) | inner
        case Branch():
            lines = (*item.then, *item.otherwise)
            return {symbol: place for line in lines for symbol, place in assigned_by(line).items()}
    return {}


def deferred(name: str, value: Expression) -> Name:
    """A variable that is worked out when it is first read."""
    symbol, let = Symbol(name), Let()
    let.add(Assignment(symbol, [symbol], value))
    return Name(symbol, let)
