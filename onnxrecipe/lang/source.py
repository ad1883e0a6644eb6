"""A block of code with its place in the recipe, and the names that it may use."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnxrecipe import limits
from onnxrecipe.errors import InputError, Mistakes, Place, did_you_mean, one_of
from onnxrecipe.graph import ops
from onnxrecipe.graph.ops import Op, OpKey

_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))


@dataclass(frozen=True)
class Source:
    text: str
    place: Place  # of the first character; every line begins in this column

    def place_of(self, node: ast.AST) -> Place:
        line = getattr(node, "lineno", 1)
        before = self.text.split("\n")[line - 1].encode()[: getattr(node, "col_offset", 0)]
        return replace(self.place, line=self.place.line + line - 1, column=self.place.column + len(before.decode()))

    def error(self, node: ast.AST, message: str, hint: str = "") -> InputError:
        return InputError(message, self.place_of(node), hint=hint)

    def parse(self) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self.text)
        except SyntaxError as error:
            place = replace(
                self.place,
                line=self.place.line + (error.lineno or 1) - 1,
                column=self.place.column + max(error.offset or 1, 1) - 1,
            )
            raise InputError(f"this is not valid code: {error.msg}", place, hint=self._syntax_hint()) from None
        except (RecursionError, MemoryError, ValueError):
            raise InputError("this code is nested too deeply, or is not text", self.place) from None
        level: list[ast.AST] = [tree]
        for _ in range(limits.NESTING):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise InputError(f"this code is nested more than {limits.NESTING} deep", self.place)
        return tree.body

    def _syntax_hint(self) -> str:
        if "\n" not in self.text.strip() and any(self.text.count(a) != self.text.count(b) for a, b in _BRACKETS):
            return (
                "In [...] and {...}, YAML splits text at each comma. Quote the expression, or write it in block style."
            )
        return "In code, a parameter is written without its $." if "$" in self.text else ""


@dataclass(frozen=True)
class Scope:
    """What is in reach of a code block when the recipe is loaded."""

    params: Mapping[str, Any] = field(default_factory=dict)
    declared: Mapping[OpKey, Op] = field(default_factory=dict)
    folder: Path = Path()
    files: list[Path] = field(default_factory=list)  # grows with each file that the code loads
    # Each name, with the fields that may follow a dot; None where that depends on the model.
    names: Mapping[str, Collection[str] | None] = field(default_factory=dict)
    shorthands: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)  # of the recipe's own `let`
    builds: bool = False  # whether capitalised calls may make nodes

    def plus(self, names: Collection[str], fields: Collection[str] | None = None) -> Scope:
        return replace(self, names={**self.names, **dict.fromkeys(names, fields)})

    def versions(self, key: OpKey) -> tuple[Op, ...]:
        """Every known form of an op; none for one of another domain that nobody describes."""
        return (*ops.history(key), *([self.declared[key]] if key in self.declared else []))

    def op(self, name: str, place: Place) -> OpKey:
        """The op that a recipe calls `name`."""
        key = ops.parse_name(name)
        if self.versions(key):
            return key
        siblings = [op_type for domain, op_type in self.declared if domain == key[0]]
        if key[0] in ops.STANDARD_DOMAINS:
            hint = did_you_mean(key[1], [*ops.names(key[0]), *siblings])
            raise InputError(
                f'unknown op "{name}"', place, hint=f"{hint} An op without a schema is declared under `ops`.".strip()
            )
        if hint := did_you_mean(key[1], siblings):
            raise InputError(f'unknown op "{name}"', place, hint=f"{hint} If not, declare it under `ops` too.")
        return key

    def keywords(self, keys: Collection[OpKey]) -> list[str] | None:
        """The attributes and inputs that any of the ops has in any opset; None if one is not described."""
        if not all(map(self.versions, keys)):
            return None
        return sorted({name for key in keys for op in self.versions(key) for name in (*op.attributes, *op.positions)})

    def check_call(self, keys: Collection[OpKey], call: ast.Call, source: Source) -> None:
        """Refuse keywords and inputs that the ops have in no opset."""
        known = self.keywords(keys)
        if known is None:
            return
        names = " or ".join(op_type for _, op_type in keys)
        mistakes = Mistakes()
        for keyword in call.keywords:
            if keyword.arg and keyword.arg not in known:
                message = f'{names} has no attribute or input "{keyword.arg}"'
                mistakes.add(source.error(keyword, message, one_of(keyword.arg, known)))
        versions = [op for key in keys for op in self.versions(key)]
        given = sum(not isinstance(argument, ast.Starred) for argument in call.args)
        if given and not any(op.input_at(given - 1) for op in versions):
            most = max(len(op.inputs) for op in versions)
            mistakes.add(source.error(call, f"{names} takes at most {most} input{'s' * (most != 1)}, not {given}"))
        if given == len(call.args) and all(keyword.arg for keyword in call.keywords):
            named = {keyword.arg for keyword in call.keywords}
            lacking = [
                [slot.name for slot in op.inputs[given:] if not slot.optional and slot.name not in named]
                for op in versions
            ]
            if all(lacking) and not mistakes.found:
                mistakes.add(source.error(call, f"{names} needs its input {min(lacking, key=len)[0]} too"))
        mistakes.raise_all()


def dotted(node: ast.expr) -> str | None:
    """`com.microsoft.Gelu` as text; None for anything but names and dots."""
    if isinstance(node, ast.Attribute):
        base = dotted(node.value)
        return base and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None
