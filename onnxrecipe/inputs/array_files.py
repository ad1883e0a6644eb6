"""Reads the files of `--inputs` and `--expect`: .npz, .npy, and ONNX's own test data."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from msgspec import Struct

from onnxrecipe.errors import InputError, gist
from onnxrecipe.files import protos
from onnxrecipe.spec.dtypes import Array

Source = str | os.PathLike[str] | Mapping[str, object]

_NUMBERED = re.compile(r"(input|output)_(\d+)")  # the files of a test_data_set folder
_KINDS = {".npy": "an .npy file", ".pb": "a tensor in ONNX's format"}
_UNREADABLE = (
    *(OSError, ValueError, TypeError, KeyError, EOFError, RuntimeError, MemoryError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, DecodeError),
)


class Arrays(Struct, frozen=True):
    """Arrays by name."""

    title: str
    arrays: Mapping[str, Array]
    files: Sequence[Path] = ()
    places: Mapping[str, tuple[str, int]] = {}  # what a file's name says, such as the second input
    is_single: bool = False  # one array, which may need others beside it


def read_all(sources: Source | Sequence[Source] | None) -> list[Arrays]:
    if isinstance(sources, Sequence) and not isinstance(sources, str):
        return [each for source in sources for each in _read(source)]
    return [] if sources is None else _read(sources)


def _read(source: Source) -> list[Arrays]:
    if isinstance(source, Mapping):
        try:
            return [Arrays("the given arrays", {str(name): np.asarray(each) for name, each in source.items()})]
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"this is not a map of arrays: {gist(error)}") from None
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"arrays come as a file, a folder or a map by name, not as {type(source).__name__}")
    path = Path(source)
    if os.path.isdir(path):  # noqa: PTH112, which never raises
        return [_data_set(folder) for folder in sorted(path.glob("test_data_set_*")) or [path]]
    if path.suffix.lower() in _KINDS:
        return [_single(path)]
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        arrays = {name: np.asarray(each) for name, each in archive.items()}
    return [Arrays(str(path), arrays, [path], is_single=arrays.keys() == {"arr_0"})]  # numpy's name for no name


def _data_set(folder: Path) -> Arrays:
    parts = [_single(path) for path in sorted(folder.glob("*.pb")) if _NUMBERED.fullmatch(path.stem)]
    if not parts:
        raise InputError(
            f"the folder {folder} holds no input_0.pb", hint="Name an .npz file, or a test_data_set folder."
        )
    arrays = {name: array for part in parts for name, array in part.arrays.items()}
    if len(arrays) < len(parts):
        raise InputError(f"two tensors in {folder} have the same name")
    places = {name: place for part in parts for name, place in part.places.items()}
    return Arrays(str(folder), arrays, [file for part in parts for file in part.files], places)


def _single(path: Path) -> Arrays:
    with _reading(path):
        if path.suffix.lower() == ".npy":
            name, array = path.stem, np.array(np.lib.format.open_memmap(path, "r"))  # which checks the header's size
        else:
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
                raise ValueError("it holds no tensor's data")
            name, array = tensor.name or path.stem, protos.to_array(tensor)
    numbered = _NUMBERED.fullmatch(path.stem)
    places = {name: (numbered[1], int(numbered[2]))} if numbered else {}
    return Arrays(str(path), {name: array}, [path], places, is_single=True)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        why = error.strerror if isinstance(error, OSError) and error.strerror else gist(error)
        kind = _KINDS.get(path.suffix.lower(), "an .npz file")
        hint = "numpy.savez(FILE, NAME=array, ...) writes a file that will do."
        raise InputError(f"cannot read {path} as {kind}: {why}", hint=hint) from None
