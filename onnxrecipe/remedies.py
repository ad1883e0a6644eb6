"""Puts a remedy into words, both for the command line and for a recipe."""

from __future__ import annotations

import json
import shlex
import tomllib
from collections.abc import Sequence
from typing import Any

from onnxrecipe import bundle


def recipe_first(kind: str, names: Sequence[str] = ()) -> str:
    """The bundled recipe for that kind of trouble."""
    remedy = _remedies()[kind]
    command, step = f"onnxrecipe apply {remedy['recipe']} MODEL", remedy["recipe"]
    if names:
        command += f" {_setting(remedy['param'], names)}"
        step = f"{{recipe: {step}, with: {{{remedy['param']}: {_listed(names)}}}}}"
    return f"first run `{command}`, or put `use: {step}` before this step"


def preparations() -> list[str]:
    """The bundled recipes that bring a model into a form which more runtimes take, in the order to run them."""
    return list(_remedies()["preparations"])


def _remedies() -> dict[str, Any]:
    return tomllib.loads(bundle.REMEDIES.read_text(encoding="utf-8"))


def listing(key: str, names: Sequence[str]) -> str:
    """A key of a step that takes names. The bundled recipes hand a parameter of that name on to it."""
    return f"`{_setting(key, names)}`, which is `{key}: {_listed(names)}` in a step"


def _setting(key: str, names: Sequence[str]) -> str:
    return "--set " + shlex.quote(f"{key}={_listed(names)}")


def _listed(names: Sequence[str]) -> str:
    return json.dumps(list(names), ensure_ascii=False)
