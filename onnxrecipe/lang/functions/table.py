"""The table that the other modules here fill."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

FUNCTIONS: dict[str, Callable[..., Any]] = {}
CONSTANTS = {"inf": math.inf, "pi": math.pi}


def function(body: Callable[..., Any]) -> Callable[..., Any]:
    """Enter `body` in the table, under its name without the underscore. It gets the Env first."""
    FUNCTIONS[body.__name__.lstrip("_")] = body
    return body
