"""Writes what a recipe has made, or holds it against what an earlier run has written."""

from __future__ import annotations

import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from onnxrecipe.diffing import differences
from onnxrecipe.errors import FitError, InputError
from onnxrecipe.files import drafts, writing
from onnxrecipe.files.neighbours import Neighbours
from onnxrecipe.graph import history, serialization
from onnxrecipe.graph.model import Model

Files = Mapping[Path, writing.Pieces]

_SHOWN = 8  # differences
_FORCE = "Choose another path, or pass --force to replace it."


class Destination(Struct, frozen=True):
    path: Path
    inputs: set[Path]  # all that the run reads
    force: bool

    def require_writable(self) -> None:
        writing.check_destination(self.path, self.inputs)
        if not self.force and self.path.exists() and not self.path.stat().st_mode & stat.S_IWUSR:
            raise InputError(f"the output {self.path} is read-only", hint=_FORCE)

    def files(self, model: Model) -> Files:
        """As `write` makes them where nothing is in their way."""
        data = self.path.with_name(f"{self.path.name}.data")
        return writing.model_files(serialization.skeleton(model), model.store, self.path, data)

    def write(self, model: Model, exported: Files | None, mode: int, progress: writing.OnBytes) -> list[Path]:
        """Writes the files of an export, or else the model. Returns them."""
        self.require_writable()
        drafts.recover(self.path.parent)
        if exported:
            self._require_own(exported)
            writing.write(exported, progress, mode)
            return list(exported)[::-1]
        neighbours = Neighbours(self.path, self.inputs)
        files = neighbours.files(serialization.skeleton(model), model.store)
        replaced = neighbours.replaced
        is_foreign = replaced is not None and all(each.key != history.KEY for each in replaced.metadata_props)
        if is_foreign and not self.force and not writing.is_written(self.path, files[self.path]):
            raise InputError(
                f"the output {self.path} is a model with no record of a recipe, and may be an original", hint=_FORCE
            )
        for path in files:
            writing.check_destination(path, self.inputs)
        writing.write(files, progress, mode)
        neighbours.remove_old_data()
        return list(files)[::-1]

    def require_current(self, model: Model, exported: Files | None) -> None:
        hint = "Run the same command without --check, and commit what it writes."
        skeleton = serialization.skeleton(model)
        files = exported or Neighbours(self.path, set()).files_as_they_are(skeleton, model.store)
        for path, pieces in reversed(list(files.items())):
            if not writing.is_written(path, pieces):
                if not path.exists():
                    raise FitError(f"{path} is missing", hint=hint)
                details = _reasons(self.path, model) if exported is None else []
                raise FitError(f"{path} is not what the recipe gives now", details=details, hint=hint)

    def _require_own(self, files: Files) -> None:
        """An earlier export has left all of them, and one begins as ours does. A main.h may be someone else's."""
        begins_alike = (_begins_with(path, pieces) for path, pieces in files.items())
        is_earlier = all(each.exists() for each in files) and any(begins_alike)
        for path, pieces in files.items():
            Destination(path, self.inputs, self.force).require_writable()
            is_stray = path.exists() and path != self.path and not is_earlier
            if is_stray and not self.force and not writing.is_written(path, pieces):
                raise InputError(f"the export would replace {path}, which is not from an earlier one", hint=_FORCE)


def _begins_with(path: Path, pieces: writing.Pieces) -> bool:
    """Whether the file has the first of them, such as a line."""
    first = next(iter(writing.chunks(pieces)), b"")
    with suppress(OSError), path.open("rb") as file:
        return bool(first) and file.read(len(first)) == first
    return False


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
