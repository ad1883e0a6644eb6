"""Writes what a recipe has made, or holds it against what an earlier run has written."""

from __future__ import annotations

import itertools
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from onnxrecipe.diffing import differences
from onnxrecipe.errors import FitError, InputError, limited
from onnxrecipe.files import drafts, writing
from onnxrecipe.files.neighbours import Neighbours, outline
from onnxrecipe.graph import history, serialization
from onnxrecipe.graph.model import Model

Files = Mapping[Path, writing.Pieces]
_Group = Mapping[Path, Model | None]  # None for one that is to go

_SHOWN = 8  # differences
_FORCE = "Choose another path, or pass --force to replace it."
_NOT_CURRENT = "Run the same command without --check, and commit what it writes."
_SHARED = "weights"  # the stem of a data file that variants share


class Destination(Struct, frozen=True):
    """A file for one model or for an export; or a folder for several models."""

    path: Path
    inputs: set[Path]  # all that the run reads
    force: bool
    is_folder: bool = False

    def require_writable(self) -> None:
        self._require_writable(self.path / "0.onnx" if self.is_folder else self.path)

    def files(self, models: Mapping[str, Model]) -> dict[str, Files]:
        """Those of each model, as `write` makes them where nothing is in their way."""
        files: dict[str, Files] = {}
        for stem, group in self._groups(models).items():
            data = self._folder / f"{stem}.data"
            made = writing.files_of(_stored(group), data)
            for name in (name for name in models if self._path_of(name) in group):
                files[name] = {path: made[path] for path in (data, self._path_of(name)) if path in made}
        return files

    def _write_export(self, files: Files, mode: int, progress: writing.OnBytes) -> list[Path]:
        """An earlier one has left all of its files, and one begins as ours does. A main.h may be someone else's."""
        begins_alike = (_begins_with(path, pieces) for path, pieces in files.items())
        is_earlier = all(each.exists() for each in files) and any(begins_alike)
        for path, pieces in files.items():
            self._require_writable(path)
            is_stray = path.exists() and path != self.path and not is_earlier
            if is_stray and not self.force and not writing.is_written(path, pieces):
                raise InputError(f"the export would replace {path}, which is not from an earlier one", hint=_FORCE)
        writing.write(files, progress, mode)
        return list(files)[::-1]

    def write(
        self, models: Mapping[str, Model], exported: Files | None, mode: int, progress: writing.OnBytes
    ) -> list[Path]:
        """Writes the files of an export, or else the models. Returns them, with data files last."""
        drafts.recover(self._folder)
        return self._write_export(exported, mode, progress) if exported else self._write_models(models, mode, progress)

    def _write_models(self, models: Mapping[str, Model], mode: int, progress: writing.OnBytes) -> list[Path]:
        paths, stale = list(map(self._path_of, models)), self._stale(models)
        groups = self._groups(models, stale)
        neighbours = [Neighbours(list(group), stem, self.inputs) for stem, group in groups.items()]
        files: dict[Path, writing.Pieces] = {}
        for each, group in zip(neighbours, groups.values(), strict=True):
            files |= each.files(_stored(group))
        for path in paths:
            self._require_writable(path)
            if not self.force and _records(path) == [] and not writing.is_written(path, files[path]):
                raise InputError(
                    f"the output {path} is a model with no record of a recipe, and may be an original", hint=_FORCE
                )
        for path in stale:
            self._require_writable(path)
            if not self.force and not any(history.MEMBER in last for last in (_records(path) or [])[-1:]):
                hint = "Choose another folder, or pass --force to remove it."
                raise InputError(f"{path} would pass for one of the parts, and is not from an earlier run", hint=hint)
        data = [path for path in files if path not in paths]
        for path in data:
            writing.check_destination(path, self.inputs)
        ordered = {path: files[path] for path in (*data, *reversed(paths))}
        writing.write(ordered, progress, mode, removed=stale, as_folder=self.is_folder)
        for each in neighbours:
            each.remove_old_data()
        return [*paths, *data]

    def require_current(self, models: Mapping[str, Model], exported: Files | None) -> None:
        if exported:
            _require_written(exported, {})
            return
        for stem, group in self._groups(models).items():
            _require_written(Neighbours(list(group), stem, set()).files_as_they_are(_stored(group)), group)
        for path in self._stale(models):
            raise FitError(f"{path} is left from an earlier run", hint=_NOT_CURRENT)

    @property
    def _folder(self) -> Path:
        return self.path if self.is_folder else self.path.parent

    def _path_of(self, name: str) -> Path:
        return self.path / f"{name}.onnx" if self.is_folder else self.path

    def _groups(self, models: Mapping[str, Model], stale: Sequence[Path] = ()) -> dict[str, _Group]:
        """Those that share a data file, by its stem. Variants do; parts go their own ways."""
        paths = {self._path_of(name): model for name, model in models.items()} | dict.fromkeys(stale)
        if self.is_folder and list(models) != list(map(str, range(len(models)))):
            return {_SHARED: paths}
        return {path.name: {path: model} for path, model in paths.items()}

    def _stale(self, models: Mapping[str, Model]) -> list[Path]:
        """Files that would pass for further parts, as an earlier run with more of them leaves them."""
        stale: list[Path] = []
        for prefix in {name[:-1] for name in models if name.split(".")[-1] == "0"}:
            names = (name for number in itertools.count() if (name := f"{prefix}{number}") not in models)
            stale += itertools.takewhile(Path.is_file, map(self._path_of, names))
        for whole in {name.rpartition(".")[0] for name in models} - {""}:  # a variant that is split now
            stale += filter(Path.is_file, [self._path_of(whole)])
        for name in (name for name in models if name and not name.split(".")[-1].isdigit()):  # and the reverse
            stale += itertools.takewhile(Path.is_file, (self._path_of(f"{name}.{each}") for each in itertools.count()))
        return sorted(stale)

    def _require_writable(self, path: Path) -> None:
        writing.check_destination(path, self.inputs)
        if not self.force and path.exists() and not path.stat().st_mode & stat.S_IWUSR:
            raise InputError(f"the output {path} is read-only", hint=_FORCE)


def _stored(group: _Group) -> writing.Models:
    return {path: (serialization.skeleton(model), model.store) for path, model in group.items() if model}


def _records(path: Path) -> list[dict[str, object]] | None:
    """None if there is no model."""
    if (proto := outline(path)) is None:
        return None
    return [record for each in proto.metadata_props if each.key == history.KEY for record in history.parse(each.value)]


def _require_written(files: Files, models: _Group) -> None:
    for path, pieces in reversed(list(files.items())):
        if not writing.is_written(path, pieces):
            if not path.exists():
                raise FitError(f"{path} is missing", hint=_NOT_CURRENT)
            reader = path if path in models else next(iter(models), path)
            details = _reasons(reader, model) if (model := models.get(reader)) else []
            raise FitError(f"{path} is not what the recipe gives now", details=details, hint=_NOT_CURRENT)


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
        return limited(lines, _SHOWN)
    if history.entries(old) != history.entries(new):
        return ["the graph and the weights are the same, but it records another recipe or other parameters"]
    return ["the graph and the weights are the same; names, metadata or the order in the file differ"]
