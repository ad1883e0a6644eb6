"""What already lies where a model is to be written, and must not be harmed."""

from __future__ import annotations

import itertools
import mmap
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnxrecipe.files import protos, wire, writing
from onnxrecipe.files.store import Store


class Neighbours:
    def __init__(self, path: Path, inputs: set[Path]) -> None:
        self.path, self._inputs = path, {each.resolve() for each in inputs}
        self.replaced = _outline(path)  # the model that is there now
        ours = re.compile(re.escape(path.name) + r"(\.\d+)?\.data")
        self._owned = sorted(name for name in _data_names(self.replaced) if ours.fullmatch(name))

    def files_as_they_are(self, skeleton: bytes, store: Store) -> dict[Path, writing.Pieces]:
        """A model's files, under the names that the one in its place has."""
        name = self._owned[0] if self._owned else next(self._names())
        return writing.model_files(skeleton, store, self.path, self.path.with_name(name))

    def files(self, skeleton: bytes, store: Store) -> dict[Path, writing.Pieces]:
        """A model's files, with the first name for its data file that harms nothing."""
        for name in itertools.chain(self._owned, self._names()):
            data = self.path.with_name(name)
            files = writing.model_files(skeleton, store, self.path, data)
            if data not in files or self._is_free(data):
                return files
            if writing.is_written(data, files[data]):  # so it need not be touched
                return {self.path: files[self.path]}
        raise AssertionError("there is no end to the names")

    def remove_old_data(self) -> None:
        """After the model was replaced: the data files that only it has read."""
        still_read = _data_names(_outline(self.path)) if self._owned else set()
        for data in (self.path.with_name(name) for name in self._owned if name not in still_read):
            if self._is_free(data):
                with suppress(OSError):
                    data.unlink()

    def _names(self) -> Iterator[str]:
        yield f"{self.path.name}.data"
        yield from (f"{self.path.name}.{number}.data" for number in itertools.count(2))

    def _is_free(self, data: Path) -> bool:
        is_another_file = (data.is_symlink() or data.exists()) and data.name not in self._owned
        return not is_another_file and data.resolve() not in self._inputs and data.name not in self._read_by_others

    @cached_property
    def _read_by_others(self) -> set[str]:
        """A copy of the replaced model, kept under another name, reads the same data file."""
        try:
            others = [each for each in self.path.parent.iterdir() if each.name != self.path.name]
        except OSError:
            return set()
        return {name for each in others if not _leads_to(each, self.path) for name in _data_names(_outline(each))}


def _leads_to(link: Path, path: Path) -> bool:
    return link.is_symlink() and not path.is_symlink() and link.exists() and link.resolve() == path.resolve()


def _outline(path: Path) -> onnx.ModelProto | None:
    """The model in a file, without its weights; None for any other file."""
    with suppress(OSError, ValueError, DecodeError):
        if path.is_file():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if data[:1] == b"\x08":  # ir_version, the first field of every model
                    proto = onnx.ModelProto.FromString(wire.lift(data, lambda *_: None))
                    return proto if proto.HasField("graph") else None
    return None


def _data_names(proto: onnx.ModelProto | None) -> set[str]:
    entries = (entry for tensor in (protos.tensors(proto) if proto else ()) for entry in tensor.external_data)
    return {str(entry.value).removeprefix("./") for entry in entries if entry.key == "location"}
