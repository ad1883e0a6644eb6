"""`*` in a name, which matches any text. No other sign is special, since names hold brackets and dots."""

from __future__ import annotations

from collections.abc import Iterable


def parts(pattern: str, name: str) -> list[str] | None:
    """The text that each star stands for; None if the name does not fit.

    Each star but the last takes as little as it can. So there is no going back, which a regex would do at length.
    """
    if "*" not in pattern:
        return [] if name == pattern else None
    first, *middle, last = pattern.split("*")
    if len(name) < len(first) + len(last) or not name.startswith(first) or not name.endswith(last):
        return None
    rest, found = name[len(first) : len(name) - len(last)], []
    for piece in middle:
        position = rest.find(piece)
        if position < 0:
            return None
        found.append(rest[:position])
        rest = rest[position + len(piece) :]
    return [*found, rest]


def fits_any(patterns: Iterable[str], name: str) -> bool:
    return any(parts(pattern, name) is not None for pattern in patterns)
