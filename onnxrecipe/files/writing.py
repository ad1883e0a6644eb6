"""Writes files whole or not at all, copying weights from file to file."""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import onnx

from onnxrecipe.errors import FitError, InputError
from onnxrecipe.files import wire
from onnxrecipe.files.store import Blob, Store

Pieces = Sequence[bytes | Blob]
OnBytes = Callable[[int, int], None]  # bytes written, of how many

PROTOBUF_LIMIT = 2**31 - 1
TOO_LARGE_FOR_ONE_FILE = "the model is over 2 GB, which is more than one ONNX file can hold"
_ALIGN_FROM, _ALIGNMENT = 1 << 20, 1 << 16  # so that a runtime can map large tensors on any system


def model_files(skeleton: bytes, store: Store, path: Path, *, split: bool = False) -> dict[Path, Pieces]:
    """What to write for a model: its data file, if it has one, and then `path`.

    The store says which tensors go to a data file. All large ones do if the model would pass
    protobuf's limit, or if `split` is set.
    """
    data_path = path.with_name(path.name + ".data")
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
        return model_files(skeleton, store, path, split=True)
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


def write(files: Mapping[Path, Pieces], progress: OnBytes | None = None) -> None:
    """Write all the files, or leave every one as it was."""
    token = secrets.token_hex(4)
    drafts = {path: path.with_name(f".onnxrecipe-{token}-{index}.new") for index, path in enumerate(files)}
    total, done = sum(len(piece) for pieces in files.values() for piece in pieces), 0
    try:
        for path, pieces in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts[path].open("xb") as file:
                for chunk in _chunks(pieces):
                    done += file.write(chunk)
                    if progress:
                        progress(done, total)
        with _alone_in(next(iter(files)).parent) if len(files) > 1 else nullcontext():
            _swap_in(drafts)
    except OSError as error:
        raise InputError(f"cannot write {list(files)[-1]}: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()


def is_written(path: Path, pieces: Pieces) -> bool:
    """Whether a file holds exactly these bytes."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return all(file.read(len(chunk)) == chunk for chunk in _chunks(pieces)) and not file.read(1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _chunks(pieces: Pieces) -> Iterator[bytes]:
    for piece in pieces:
        yield from piece.chunks() if isinstance(piece, Blob) else [piece]


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Keeps two runs from mixing their renames, which would leave the model of one beside the data of the other."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # some network drives have no locks
                handle = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def _swap_in(drafts: Mapping[Path, Path]) -> None:
    """Rename each draft to its path. The last rename decides: without it, the others are undone."""
    *companions, last = drafts
    backups = {path: drafts[path].with_suffix(".old") for path in companions}
    try:
        for path in companions:
            if path.exists():
                path.replace(backups[path])
            drafts[path].replace(path)
        drafts[last].replace(last)
    finally:
        failed = drafts[last].exists()
        for path, backup in backups.items():
            if failed and backup.exists():
                backup.replace(path)
            elif failed and not drafts[path].exists():
                path.unlink()
            backup.unlink(missing_ok=True)
