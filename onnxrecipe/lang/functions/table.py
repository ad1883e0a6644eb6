"""The table that the other modules here fill."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from onnxrecipe.lang.values import Value

Function = TypeVar("Function", bound=Callable[..., Value])
FUNCTIONS: dict[str, Callable[..., Value]] = {}


def function(body: Function) -> Function:
    """Enter `body` in the table, under its name without the underscore. It gets the Env first."""
    FUNCTIONS[body.__name__.lstrip("_")] = body
    return body
