"""A block of code with its place in the recipe, and Python's syntax tree of it."""

from __future__ import annotations

import ast
import warnings
from dataclasses import dataclass, replace

from onnxrecipe import limits
from onnxrecipe.errors import InputError, Place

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


def dotted(node: ast.expr) -> str | None:
    """`com.microsoft.Gelu` as text; None for anything but names and dots."""
    if isinstance(node, ast.Attribute):
        base = dotted(node.value)
        return base and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None
