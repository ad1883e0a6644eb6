"""`apply --check`: holds an output that was written earlier against what the recipe gives now."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from onnxrecipe.diffing import differences
from onnxrecipe.errors import FitError, InputError
from onnxrecipe.files import writing
from onnxrecipe.graph import history, serialization
from onnxrecipe.graph.model import Model

_SHOWN = 8  # differences


def require_current(files: Mapping[Path, writing.Pieces], model: Model | None) -> None:
    """`files` are what `apply` would write, with the model's own last. There is no `model` for an export."""
    hint = "Run the same command without --check, and commit what it writes."
    for path, pieces in reversed(list(files.items())):
        if not writing.is_written(path, pieces):
            if not path.exists():
                raise FitError(f"{path} is missing", hint=hint)
            details = _reasons(list(files)[-1], model) if model else []
            raise FitError(f"{path} is not what the recipe gives now", details=details, hint=hint)


def _reasons(path: Path, new: Model) -> list[str]:
    try:
        old = serialization.load(path, new.declared)
    except InputError as error:
        return [error.message]
    lines = [f"{line.sign} {line.text}" for line in differences.diff(old, new)]
    if lines:
        return lines[:_SHOWN] + ([f"and {len(lines) - _SHOWN:,} more"] if len(lines) > _SHOWN else [])
    if history.entries(old) != history.entries(new):
        return ["the graph and the weights are the same, but it records another recipe or other parameters"]
    return ["the graph and the weights are the same; names, metadata or the order in the file differ"]
