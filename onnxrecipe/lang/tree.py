"""Code after name resolution. It holds no name that has yet to be looked up, and no Python to run."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from onnxrecipe.errors import Place
from onnxrecipe.lang.values import Value
from onnxrecipe.spec.ops import OpKey


class Symbol(Struct, frozen=True, eq=False):
    """A variable. Two of one name, in two scopes, have nothing to do with each other."""

    name: str


class Literal(Struct, frozen=True):
    value: Value


class Loaded(Struct, frozen=True, eq=False):
    """What `load` has opened: an array, an archive of them, a text, or what a JSON file holds."""

    content: Value


class Name(Struct, frozen=True):
    symbol: Symbol
    let: Let | None = None  # that gives it its value, and may not have run yet


class Spread(Struct, frozen=True):
    """`*items`, in a list or a call."""

    items: Expr


class ListOf(Struct, frozen=True):
    members: Sequence[Expr | Spread]


class MapOf(Struct, frozen=True):
    entries: Sequence[tuple[Expr | None, Expr]]  # without a key, the value is a map to merge in


class Text(Struct, frozen=True):
    """An f-string."""

    parts: Sequence[Expr]


class Binary(Struct, frozen=True):
    operator: type[ast.operator]
    left: Expr
    right: Expr


class Negation(Struct, frozen=True):
    operand: Expr


class Not(Struct, frozen=True):
    operand: Expr


class Logical(Struct, frozen=True):
    is_or: bool
    operands: Sequence[Expr]


class Comparison(Struct, frozen=True):
    first: Expr
    links: Sequence[tuple[type[ast.cmpop], Expr]]


class Conditional(Struct, frozen=True):
    test: Expr
    then: Expr
    otherwise: Expr


class Span(Struct, frozen=True):
    """`start:stop:step`, in a subscript."""

    parts: Sequence[Expr | None]


class Subscript(Struct, frozen=True):
    container: Expr
    key: Expr | Span | tuple[Expr | Span, ...]


class Field(Struct, frozen=True):
    owner: Expr
    name: str


class Loop(Struct, frozen=True):
    target: Target
    source: Expr
    tests: Sequence[Expr]


class Comprehension(Struct, frozen=True):
    loops: Sequence[Loop]
    key: Expr | None  # for a map
    member: Expr
    cost: int  # of one round, in steps


class FunctionCall(Struct, frozen=True):
    name: str
    arguments: ListOf
    keywords: MapOf


class Matches(Struct, frozen=True):
    """`matches(x, PATTERN)`. The matcher lies in the room above, so this holds it as a function."""

    given: Mapping[Symbol, Expr]  # the tensor to test, and the variables that the pattern mentions
    test: Callable[..., bool]  # of an Env, and values for those


class DimPattern(Struct, frozen=True):
    """`offset + factor * name`. Without a name, it is just the offset."""

    name: str | None
    offset: Expr = Literal(0)
    factor: Expr = Literal(1)
    is_starred: bool = False


class Fitting(Struct, frozen=True):
    """A tensor against patterns for its shape. It gives a truth value; or, if it is required, what the names are."""

    subject: Expr
    shapes: Sequence[Sequence[DimPattern]]
    text: str
    is_required: bool

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(dim.name for shape in self.shapes for dim in shape if dim.name and dim.name != "_"))


class Outputs(Struct, frozen=True):
    """How many outputs the left side of an assignment takes."""

    single: int
    has_star: bool
    matched: Name | None  # what the starred name stood for so far. If that is a list, it takes as many again.


class NodeCall(Struct, frozen=True):
    op: OpKey | Name  # a name, if a pattern captured the op
    arguments: ListOf
    keywords: MapOf
    place: Place
    outputs: Outputs | None = None  # without, its value is its first output
    bodies: Mapping[str, Routine] = {}


class RoutineCall(Struct, frozen=True):
    routine: Routine
    arguments: ListOf
    keywords: MapOf
    place: Place
    outputs: Outputs | None = None  # for the node that it returns


Expr: TypeAlias = (
    "Literal | Loaded | Name | ListOf | MapOf | Text | Binary | Negation | Not | Logical | Comparison"
    " | Conditional | Subscript | Field | Comprehension | FunctionCall | NodeCall | RoutineCall | Matches | Fitting"
)


class Unpacking(Struct, frozen=True):
    parts: Sequence[Target]
    star: int | None


Target: TypeAlias = "Symbol | Unpacking"


class Expression(Struct, frozen=True):
    """A whole expression, which is what a message points to."""

    text: str
    place: Place
    reads: frozenset[Symbol]
    root: Expr


class Guard(Struct, frozen=True):
    """A condition, with the parts whose values explain a "no"."""

    test: Expression
    parts: Sequence[Expression]
    message: str = ""  # the author's
    offenders: Expression | None = None  # of an `all` or a `not any`, the items that make it false


class Assignment(Struct, frozen=True):
    target: Target
    symbols: Sequence[Symbol]  # all of the target
    value: Expression


class For(Struct, frozen=True):
    target: Target
    source: Expression
    lines: Sequence[Statement]
    cost: int  # of one round, in steps


class Branch(Struct, frozen=True):
    test: Expression
    then: Sequence[Statement]
    otherwise: Sequence[Statement]


class Assertion(Struct, frozen=True):
    guard: Guard


class Return(Struct, frozen=True):
    result: Guard  # since a caller may take it for a condition


Statement: TypeAlias = "Assignment | For | Branch | Assertion | Return"


class Routine(Struct, frozen=True, eq=False):
    """A definition or a lambda. None runs twice at once, so its variables can lie beside those of its caller."""

    name: str
    place: Place
    signature: inspect.Signature  # its defaults are expressions
    parameters: Mapping[str, Symbol]
    variables: Sequence[Symbol]  # its parameters too
    lines: Sequence[Statement]
    reads: frozenset[Symbol]
    cost: int  # of one call, in steps
    calls: frozenset[str] = frozenset()  # the functions that it calls, also through other definitions


class Block(Struct, frozen=True):
    """Statements that run at once, in order."""

    lines: Sequence[Statement] = ()
    assigns: Mapping[str, Symbol] = {}
    reads: frozenset[Symbol] = frozenset()
    calls: frozenset[str] = frozenset()  # as for a routine


class Let(Struct, eq=False):
    """Statements that run in order, but only as far as their names are needed. A recipe that extends it adds lines."""

    lines: list[Statement] = []
    needs: dict[Symbol, int] = {}  # how many lines give each name its last value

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


def fields_in(code: Iterable[object]) -> set[str]:
    """The fields that some code, or a definition that it calls, may read: as in `attr.pads` or `attr["pads"]`."""
    found, seen, pending = set(), set(), list(code)
    while pending:
        item = pending.pop()
        if isinstance(item, Field):
            found.add(item.name)
        elif isinstance(item, Subscript) and isinstance(item.key, Literal):
            found.add(str(item.key.value))
        if isinstance(item, list | tuple | dict):
            pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, Struct) and not isinstance(item, Literal | Loaded) and id(item) not in seen:
            seen.add(id(item))
            pending += astuple(item)
    return found
