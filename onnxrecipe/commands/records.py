"""What a model's metadata says of a recipe that was applied. Models ship, so it names no place on this machine."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from onnxrecipe.graph import history
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.plan import Recipe
from onnxrecipe.recipe.repositories import Pin


def of(recipe: Recipe, used: Collection[str]) -> dict[str, object]:
    record: dict[str, object] = {"name": recipe.name, "sha256": recipe.digest, "params": params(recipe)}
    if used:
        record["uses"] = sorted(used)
    if recipe.pins:
        record["git"] = [{"url": _url(pin), "rev": pin.rev} for pin in sorted(recipe.pins)]
    return record


def params(recipe: Recipe) -> dict[str, object]:
    """For whatever is handed on to others."""
    return {name: _without_paths(value, recipe.path.parent) for name, value in recipe.values.items()}


def is_in(model: Model, record: dict[str, object]) -> bool:
    return any(
        all(each.get(key) == record[key] for key in ("name", "sha256", "params")) for each in history.entries(model)
    )


def _without_paths(value: object, folder: Path) -> object:
    """A file goes by its name alone. Text is a path if there is such a file: node names hold slashes too."""
    if isinstance(value, dict):
        return {key: _without_paths(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_paths(each, folder) for each in value]
    if isinstance(value, str) and value.strip("/") and Path(value).name != value:
        for path in (os.path.expanduser(value), folder / value):  # noqa: PTH111, which never raises
            if os.path.lexists(path):
                return "a folder" if os.path.isdir(path) else Path(value).name  # noqa: PTH112
    return value


def _url(pin: Pin) -> str:
    return "file:" if pin.url.startswith("file:") else pin.shown_url
