"""`*` in a name, which matches any text unless that exact name exists."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxrecipe.errors import FitError, count, some
from onnxrecipe.spec import stars
from onnxrecipe.transforms import interface


class Hit(NamedTuple):
    pattern: str
    parts: Sequence[str] = ()  # the text that each * stands for

    def fill(self, name: str) -> str:
        """A new name, whose stars get the same texts in turn."""
        pieces = name.split("*")
        if not self.parts or len(pieces) == 1:
            return name
        if len(pieces) - 1 > len(self.parts):
            raise FitError(f'"{name}" has {count(len(pieces) - 1, "star")}, and "{self.pattern}" has {len(self.parts)}')
        return "".join(piece + part for piece, part in zip(pieces[:-1], self.parts, strict=False)) + pieces[-1]


def expand(patterns: Iterable[str], names: Collection[str], role: str) -> dict[str, Hit]:
    """Each name that is meant, with the pattern that means it: the exact one, or else the first.

    A name without a star is handed on even if it does not exist, for the caller to refuse in its own words.
    """
    patterns, hits = list(patterns), {}
    exact = {pattern for pattern in patterns if "*" not in pattern or pattern in names}
    for pattern in patterns:
        if pattern in exact:
            hits[pattern] = Hit(pattern)
            continue
        found = {name: parts for name in names if (parts := stars.parts(pattern, name)) is not None}
        if not found:
            raise FitError(
                f'no {role} matches "{pattern}"', hint=f"There are: {some(list(names), 16)}." if names else ""
            )
        hits |= {name: Hit(pattern, parts) for name, parts in found.items() if name not in exact and name not in hits}
    return hits


def names_of(values: Iterable[ir.Value]) -> dict[str, ir.Value]:
    return {str(value.name): value for value in values}


def choose(values: Sequence[ir.Value], pattern: str | None, role: str, takes_all: bool = False) -> dict[ir.Value, Hit]:
    """The inputs or outputs that a name means. Without a name, the only one, unless the step `takes_all`."""
    if pattern is None:
        return dict.fromkeys(values if takes_all else [interface.choose(values, None, role, f"Set `{role}`.")], Hit(""))
    hits = expand([pattern], names_of(values), role)
    return {interface.choose(values, name, role, ""): hit for name, hit in hits.items()}
