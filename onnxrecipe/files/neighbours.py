"""What already lies where a model is to be written, and must not be harmed."""

from __future__ import annotations

import itertools
import mmap
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnxrecipe.files import protos, wire, writing


class Neighbours:
    """Of models that share one data file, which is called STEM.data. `paths` also has those that are to go."""

    def __init__(self, paths: Sequence[Path], stem: str, inputs: set[Path]) -> None:
        self._paths, self._stem, self._inputs = paths, stem, {each.resolve() for each in inputs}
        self._folder = paths[0].parent
        ours = re.compile(re.escape(stem) + r"(\.\d+)?\.data")
        self._owned = sorted(filter(ours.fullmatch, _read_by(paths)))

    def files_as_they_are(self, models: writing.Models) -> dict[Path, writing.Pieces]:
        """The files, under the names that the models in their place have."""
        return writing.files_of(models, self._folder / next(itertools.chain(self._owned, self._names())))

    def files(self, models: writing.Models) -> dict[Path, writing.Pieces]:
        """The files, with the first name for the data file that harms nothing."""
        for name in itertools.chain(self._owned, self._names()):
            data = self._folder / name
            files = writing.files_of(models, data)
            if data not in files or self._is_free(data):
                return files
            if writing.is_written(data, files[data]):  # so it need not be touched
                return {path: files[path] for path in models}
        raise AssertionError("there is no end to the names")

    def remove_old_data(self) -> None:
        """After the models were replaced: the data files that only they have read."""
        still_read = _read_by(self._paths) if self._owned else set()
        for data in (self._folder / name for name in self._owned if name not in still_read):
            if self._is_free(data):
                with suppress(OSError):
                    data.unlink()

    def _names(self) -> Iterator[str]:
        yield f"{self._stem}.data"
        yield from (f"{self._stem}.{number}.data" for number in itertools.count(2))

    def _is_free(self, data: Path) -> bool:
        is_another_file = (data.is_symlink() or data.exists()) and data.name not in self._owned
        return not is_another_file and data.resolve() not in self._inputs and data.name not in self._read_by_others

    @cached_property
    def _read_by_others(self) -> set[str]:
        """A copy of the replaced model, kept under another name, reads the same data file."""
        try:
            others = [each for each in self._folder.iterdir() if each not in self._paths]
        except OSError:
            return set()
        return _read_by(each for each in others if not any(_leads_to(each, path) for path in self._paths))


def _leads_to(link: Path, path: Path) -> bool:
    return link.is_symlink() and not path.is_symlink() and link.exists() and link.resolve() == path.resolve()


def outline(path: Path) -> onnx.ModelProto | None:
    """The model in a file, without its weights; None for any other file."""
    with suppress(OSError, ValueError, DecodeError):
        if path.is_file():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if data[:1] == b"\x08":  # ir_version, the first field of every model
                    proto = onnx.ModelProto.FromString(wire.lift(data, lambda *_: None))
                    return proto if proto.HasField("graph") else None
    return None


def _read_by(paths: Iterable[Path]) -> set[str]:
    """The names of the data files of those that are models."""
    tensors = (tensor for proto in filter(None, map(outline, paths)) for tensor in protos.tensors(proto))
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return {str(entry.value).removeprefix("./") for entry in entries if entry.key == "location"}
