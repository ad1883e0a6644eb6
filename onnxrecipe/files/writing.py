"""Writes files whole or not at all, copying weights from file to file."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from pathlib import Path

import onnx

from onnxrecipe.errors import FitError, InputError
from onnxrecipe.files import drafts, wire
from onnxrecipe.files.store import Blob, Store

Pieces = Sequence[bytes | Blob]
Models = Mapping[Path, tuple[bytes, Store]]  # skeletons, each with its weights
OnBytes = Callable[[int, int], None]  # bytes written, of how many

PROTOBUF_LIMIT = 2**31 - 1
TOO_LARGE_FOR_ONE_FILE = "the model is over 2 GB, which is more than one ONNX file can hold"
_OWNERS = 0o600
_HEAD = 256  # bytes
_ALIGN_FROM, _ALIGNMENT = 1 << 20, 1 << 16  # so that a runtime can map large tensors on any system


class _DataFile:
    """The weights that lie beside models. If it is `shared` by several, it holds equal ones once."""

    def __init__(self, shared: bool) -> None:
        self._shared = shared
        self.pieces: list[bytes | Blob] = []
        self._size = 0
        self._alike: dict[tuple[int, bytes], list[tuple[Blob, int]]] = {}  # by length and beginning, with offsets

    def offset_of(self, blob: Blob) -> int:
        alike = self._alike.setdefault((blob.length, next(blob.chunks(_HEAD), b"")), []) if self._shared else []
        for other, offset in alike:
            is_one = (other.source, other.offset) == (blob.source, blob.offset)
            if is_one or all(map(operator.eq, other.chunks(), blob.chunks())):
                return offset
        padding = -self._size % _ALIGNMENT if blob.length >= _ALIGN_FROM else 0
        self.pieces += [bytes(padding), blob]
        self._size += padding + blob.length
        alike.append((blob, self._size - blob.length))
        return self._size - blob.length


def model_files(
    skeleton: bytes, store: Store, path: Path, data_path: Path, *, split: bool = False
) -> dict[Path, Pieces]:
    """What to write for a model: its data file, if it has one, and then `path`."""
    return files_of({path: (skeleton, store)}, data_path, split=split)


def files_of(models: Models, data_path: Path, *, split: bool = False) -> dict[Path, Pieces]:
    """The same for models that share one data file.

    A store says which tensors go there. All large ones do if a model would pass protobuf's limit, or if `split` is set.
    """
    data = _DataFile(shared=len(models) > 1)

    def resolve(store: Store, tensor: onnx.TensorProto) -> tuple[int, Blob] | None:
        blob = store.unmark(tensor)
        if (blob.length < wire.LARGE) if split else not blob.goes_outside(store.storage):
            return blob.field, blob
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", data_path.name), ("offset", data.offset_of(blob)), ("length", blob.length)):
            tensor.external_data.add(key=key, value=str(value))
        return None

    files: dict[Path, Pieces] = {}
    for path, (skeleton, store) in models.items():
        files[path] = wire.fill(skeleton, store.marker.encode(), partial(resolve, store))
        if not split and sum(map(len, files[path])) > PROTOBUF_LIMIT:
            if store.storage == "inline":
                raise FitError(TOO_LARGE_FOR_ONE_FILE)
            return files_of(models, data_path, split=True)
    return {data_path: data.pieces, **files} if data.pieces else files


def check_destination(path: Path, inputs: set[Path]) -> None:
    """Refuse a path that cannot be written, or that is one of `inputs`."""
    try:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir():
            raise InputError(f"cannot write {path}: {folder} is not a folder")
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
        if path.exists() and any(path.samefile(source) for source in inputs if source.exists()):
            raise InputError(
                f"the output {path} is an input, and inputs are never changed", hint="Choose another path."
            )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {folder} is not writable", hint="Choose another with -o.")


def write(
    files: Mapping[Path, Pieces],
    progress: OnBytes | None = None,
    mode: int = 0o666,
    *,
    removed: Sequence[Path] = (),
    as_folder: bool = False,
) -> None:
    """Write all the files, which lie in one folder, or leave every one as it was. Data files come before their models.

    They are no more open to other users than `mode` is, or than the files that they replace. The `removed` ones go in
    the same act. With `as_folder`, a folder that is not there yet appears with all of them in it.
    """
    last = list(files)[-1]
    total, done = sum(len(piece) for pieces in files.values() for piece in pieces), 0
    try:
        allowed, is_new = mode & mode_for(files), as_folder and not last.parent.exists()
        with drafts.Draft(last.parent.parent if is_new else last.parent) as draft:
            for path, pieces in files.items():
                with open(draft.path_for(path), "xb", opener=partial(os.open, mode=allowed)) as file:
                    for chunk in chunks(pieces):
                        done += file.write(chunk)
                        if progress:
                            progress(done, total)
            if is_new:
                draft.become(last.parent)
            else:
                draft.put_in_place(list(files), removed)
    except OSError as error:
        raise InputError(f"cannot write {last}: {error.strerror}") from None


def mode_for(inputs: Iterable[Path]) -> int:
    """A result is no more open to other users than what it was made from."""
    readers = reduce(operator.and_, (path.stat().st_mode for path in inputs if path.exists()), 0o044)
    return _OWNERS | readers | readers >> 1  # who may read may also write, as far as the umask allows


def is_written(path: Path, pieces: Pieces) -> bool:
    """Whether a file holds exactly these bytes."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return all(file.read(len(chunk)) == chunk for chunk in chunks(pieces)) and not file.read(1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def chunks(pieces: Pieces) -> Iterator[bytes]:
    for piece in pieces:
        yield from piece.chunks() if isinstance(piece, Blob) else [piece]
