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
OnBytes = Callable[[int, int], None]  # bytes written, of how many

PROTOBUF_LIMIT = 2**31 - 1
TOO_LARGE_FOR_ONE_FILE = "the model is over 2 GB, which is more than one ONNX file can hold"
_OWNERS = 0o600
_ALIGN_FROM, _ALIGNMENT = 1 << 20, 1 << 16  # so that a runtime can map large tensors on any system


def model_files(
    skeleton: bytes, store: Store, path: Path, data_path: Path, *, split: bool = False
) -> dict[Path, Pieces]:
    """What to write for a model: its data file, if it has one, and then `path`.

    The store says which tensors go to a data file. All large ones do if the model would pass
    protobuf's limit, or if `split` is set.
    """
    data: list[bytes | Blob] = []
    size = 0

    def resolve(tensor: onnx.TensorProto) -> tuple[int, Blob] | None:
        nonlocal size
        blob = store.unmark(tensor)
        if (blob.length < wire.LARGE) if split else not blob.goes_outside(store.storage):
            return blob.field, blob
        padding = -size % _ALIGNMENT if blob.length >= _ALIGN_FROM else 0
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", data_path.name), ("offset", size + padding), ("length", blob.length)):
            tensor.external_data.add(key=key, value=str(value))
        data.extend((bytes(padding), blob))
        size += padding + blob.length
        return None

    pieces = wire.fill(skeleton, store.marker.encode(), resolve)
    if not split and sum(map(len, pieces)) > PROTOBUF_LIMIT:
        if store.storage == "inline":
            raise FitError(TOO_LARGE_FOR_ONE_FILE)
        return model_files(skeleton, store, path, data_path, split=True)
    return {data_path: data, path: pieces} if data else {path: pieces}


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


def write(files: Mapping[Path, Pieces], progress: OnBytes | None = None, mode: int = 0o666) -> None:
    """Write all the files, which lie in one folder, or leave every one as it was. The last is the one that counts.

    They are no more open to other users than `mode` is, or than the files that they replace.
    """
    last = list(files)[-1]
    total, done = sum(len(piece) for pieces in files.values() for piece in pieces), 0
    try:
        allowed = mode & mode_for(files)
        with drafts.Draft(last.parent) as draft:
            for path, pieces in files.items():
                with open(draft.path_for(path), "xb", opener=partial(os.open, mode=allowed)) as file:
                    for chunk in chunks(pieces):
                        done += file.write(chunk)
                        if progress:
                            progress(done, total)
            draft.put_in_place(list(files))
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
