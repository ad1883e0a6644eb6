"""Where the data of lazy tensors lies: in the input's files, or in a spool of new weights."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from onnxrecipe.errors import InputError

Span = tuple[int, int]  # an offset and a length

_SPOOL_IN_MEMORY = 16 << 20  # bytes; so a small model needs no temporary file


class InputFile:
    """A file that is read long after it was opened. It has to be the same file by then."""

    def __init__(self, path: Path) -> None:
        status = path.stat()
        self.path, self.size, self._identity = path, status.st_size, _identity(status)

    def read(self, spans: Iterable[Span]) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                for offset, length in spans:
                    file.seek(offset)
                    chunk = file.read(length)
                    if _identity(os.fstat(file.fileno())) != self._identity:
                        raise InputError(
                            f"{self.path} has changed since it was opened", hint="Run again, once it is complete."
                        )
                    yield chunk
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class Spool:
    """New weights, one after the other, in a temporary file that has no name and goes with this object."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY)  # noqa: SIM115
        self._size = 0
        weakref.finalize(self, _discard, self._file)

    def append(self, chunks: Iterable[memoryview]) -> tuple[int, int]:
        """Returns the offset and the length of the data."""
        offset = self._size
        try:
            for chunk in chunks:  # making one may read from this spool
                self._file.seek(self._size)
                for start in range(0, len(chunk), _SPOOL_IN_MEMORY):
                    self._size += self._file.write(chunk[start : start + _SPOOL_IN_MEMORY])
                self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot keep new weights in the temporary folder: {error.strerror}",
                hint="Make room there, or set TMPDIR to another folder.",
            ) from None
        return offset, self._size - offset

    def read(self, spans: Iterable[Span]) -> Iterator[bytes]:
        for offset, length in spans:
            self._file.seek(offset)
            yield self._file.read(length)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing fails as the last write did
        file.close()
