"""The recipes that a folder stands for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnxrecipe import bundle, limits
from onnxrecipe.errors import InputError
from onnxrecipe.recipe import document
from onnxrecipe.recipe.loader import VERSION

_OF_A_RECIPE = {"steps", "define", "tests", "ops", "params", "import"}


def recipes(references: Sequence[str]) -> list[str]:
    """The references, with each folder replaced by the recipes in it, at any depth."""
    found = []
    for reference in references:
        if reference in bundle.names() or not os.path.isdir(reference):  # noqa: PTH112, which never raises
            found.append(reference)
        elif inside := [str(path) for path in _yaml_files(reference) if not is_something_else(path)]:
            found += inside
        else:
            raise InputError(f"the folder {reference} holds no recipe", hint="Their names end in .yaml or .yml.")
    return found


def _yaml_files(folder: str) -> Iterator[Path]:
    """Without hidden ones, such as those of a CI system or in a .venv."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        names = (name for name in sorted(files) if name.lower().endswith((".yaml", ".yml")) and name[0] != ".")
        yield from (Path(parent, name) for name in names)


def is_something_else(path: Path) -> bool:
    """Such as a list of labels. A file that cannot be read may be a recipe, and is left to fail as one."""
    try:
        if not path.is_file() or path.stat().st_size > limits.RECIPE_BYTES:
            return False
        root = document.parse(path.read_bytes(), str(path))
    except (OSError, InputError):
        return False
    return root.option("version") != VERSION and _OF_A_RECIPE.isdisjoint(root.entries())
