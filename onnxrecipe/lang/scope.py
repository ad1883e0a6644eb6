"""What the names in a block of code stand for."""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.errors import InputError, Mistakes, Place, count, did_you_mean, one_of
from onnxrecipe.graph.model import Declaration
from onnxrecipe.lang.functions import FUNCTIONS
from onnxrecipe.lang.syntax import Source
from onnxrecipe.lang.tree import Expr, Let, Matches, Name, Routine, Symbol
from onnxrecipe.lang.values import Value
from onnxrecipe.spec import classes, ops
from onnxrecipe.spec.ops import Op, OpKey

CONSTANTS: dict[str, Value] = {"inf": math.inf, "pi": math.pi, "true": True, "false": False, "null": None}


class Variable(NamedTuple):
    reference: Name
    fields: Collection[str] | None  # that may follow a dot; None where that depends on the model


class Origin(Enum):
    """Where a parameter's value comes from, if not from the text of a recipe."""

    USER = auto()
    STAND_IN = auto()  # `check` made it up


class Definition(Struct, frozen=True, eq=False):
    """A `def`. A pattern writes its syntax out at each use; other code calls its routine."""

    syntax: ast.FunctionDef
    source: Source
    scope: Scope  # where it stands
    signature: inspect.Signature  # its defaults are syntax
    routine: Callable[[], Routine]

    @property
    def name(self) -> str:
        return self.syntax.name

    @property
    def place(self) -> Place:
        return self.source.place_of(self.syntax)

    @property
    def heading(self) -> str:
        return f"{self.name}({ast.unparse(self.syntax.args)})"

    @property
    def summary(self) -> str:
        return (ast.get_docstring(self.syntax) or "").partition("\n")[0]

    @property
    def has_nodes(self) -> bool:
        return self.name[0].isupper()

    def bind(self, call: ast.Call, source: Source) -> dict[str, ast.expr]:
        """The syntax that a call without * and ** gives for each parameter."""
        try:
            return self.signature.bind(*call.args, **{str(each.arg): each.value for each in call.keywords}).arguments
        except TypeError as error:
            hint = f"It is {self.heading}, at {self.place}."
            raise source.error(call, f"wrong call of {self.name}: {error}", hint) from None


class Scope(Struct, frozen=True):
    """A name is a variable, or else one of the recipe's own `let`, or else a parameter, or else built in.

    Each pattern, block, definition and comprehension has variables of its own, which hide those of the scopes around
    it. What is called is a definition, or else a function or an op.
    """

    params: Mapping[str, Value] = {}
    origins: Mapping[str, Origin | Path] = {}  # of parameters; a path is a recipe's folder
    recipe_lets: dict[str, Name] = {}  # grows with each line of that block
    definitions: Mapping[str, Definition] = {}
    variables: Mapping[str, Variable] = {}
    declared: dict[OpKey, Declaration] = {}  # grows with each entry of `ops`
    builds: bool = False  # whether capitalised calls may make nodes
    spells_patterns: bool = False  # it is a definition that `match` may use too
    matches: Callable[[Expr, ast.expr, Source, Scope], Matches] | None = None  # resolves that function
    folder: Path = Path()
    files: list[Path] = []  # grows with each file that the recipe reads
    warnings: list[str] = []

    def plus(self, symbols: Iterable[Symbol], fields: Collection[str] | None = None, let: Let | None = None) -> Scope:
        new = {symbol.name: Variable(Name(symbol, let), fields) for symbol in symbols}
        return replace(self, variables={**self.variables, **new})

    def parse(self, source: Source, later_ops: Iterable[str] = ()) -> list[ast.stmt]:
        """A declared op can be called however it is spelled, unless a function or a definition has that name."""
        names = (
            ops.full_name(key) for key in (*self.declared, *map(ops.parse_name, later_ops)) if not key[1][:1].isupper()
        )
        return source.parse({name for name in names if name not in FUNCTIONS and name not in self.definitions})

    def versions(self, key: OpKey) -> tuple[Op, ...]:
        """Every known form of an op; none for one of another domain that nobody describes."""
        return (*ops.history(key), *([self.declared[key].op] if key in self.declared else []))

    def ops(self, name: str, place: Place) -> list[OpKey]:
        """The op that a recipe calls `name`, or all of that class."""
        members = [] if self.versions(ops.parse_name(name)) else members_of(name)
        return [("", each) for each in members] or [self.op(name, place)]

    def op(self, name: str, place: Place) -> OpKey:
        """The op that a recipe calls `name`."""
        key = ops.parse_name(name)
        if self.versions(key):
            return key
        if name in classes.TABLE:
            hint = f"To build the one that has matched, capture it: (Op := {name})(...)."
            raise InputError(f"{name} is a class of ops, and one op is needed here", place, hint=hint)
        siblings = [op_type for domain, op_type in self.declared if domain == key[0]]
        if key[0] in ops.STANDARD_DOMAINS:
            hint = did_you_mean(key[1], [*ops.names(key[0]), *siblings, *self.definitions, *classes.TABLE])
            raise InputError(
                f'unknown op "{name}"', place, hint=f"{hint} An op without a schema is declared under `ops`.".strip()
            )
        if hint := did_you_mean(key[1], siblings):
            raise InputError(f'unknown op "{name}"', place, hint=f"{hint} If not, declare it under `ops` too.")
        is_unlisted = key[0] == ops.CONTRIB_DOMAIN and ops.contrib(key) is None  # a later onnxruntime may have it
        if is_unlisted and (hint := did_you_mean(key[1], ops.names(key[0]))):
            self.warnings.append(f'{place}: no op "{name}" is known. {hint} If not, declare it under `ops`')
        return key

    def keywords(self, keys: Collection[OpKey]) -> list[str] | None:
        """The attributes and inputs that any of the ops has in any opset; None if one may have any."""
        if not all(self.versions(key) and not self.versions(key)[-1].is_open for key in keys):
            return None
        return sorted({name for key in keys for op in self.versions(key) for name in (*op.attributes, *op.positions)})

    def check_call(self, keys: Collection[OpKey], call: ast.Call, source: Source) -> None:
        """Refuse keywords and inputs that the ops have in no opset."""
        if not all(map(self.versions, keys)):
            return
        known, names, mistakes = self.keywords(keys), ops.either(keys), Mistakes()
        for keyword in call.keywords:
            if keyword.arg and known is not None and keyword.arg not in known:
                message = f'{names} has no attribute or input "{keyword.arg}"'
                mistakes.add(source.error(keyword, message, one_of(keyword.arg, known)))
        versions = [op for key in keys for op in self.versions(key)]
        given = sum(not isinstance(argument, ast.Starred) for argument in call.args)
        if given and not any(op.input_at(given - 1) for op in versions):
            most = max(len(op.inputs) for op in versions)
            mistakes.add(source.error(call, f"{names} takes at most {count(most, 'input')}, not {given}"))
        if given == len(call.args) and all(keyword.arg for keyword in call.keywords):
            named = {keyword.arg for keyword in call.keywords}
            lacking = [
                [slot.name for slot in op.inputs[given:] if not slot.optional and slot.name not in named]
                for op in versions
            ]
            if all(lacking) and not mistakes.found:
                mistakes.add(source.error(call, f"{names} needs its input {min(lacking, key=len)[0]} too"))
        mistakes.raise_all()


def members_of(name: str) -> list[str]:
    """The ops of a class, as far as onnx knows them; none for any other name."""
    return sorted(each for each in classes.TABLE[name][0] if ops.history(("", each))) if name in classes.TABLE else []
