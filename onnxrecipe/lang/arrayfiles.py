"""`load("weights.npy")`: the only way in which code reads a file."""

from __future__ import annotations

import ast
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors

from onnxrecipe.errors import InputError, at, gist, one_of
from onnxrecipe.lang.scope import Origin, Scope
from onnxrecipe.lang.syntax import Source, dotted
from onnxrecipe.lang.values import Archive
from onnxrecipe.spec import dtypes
from onnxrecipe.spec.dtypes import Array

# What the libraries raise for a damaged file, or for a type that they lack.
_UNREADABLE = (
    *(OSError, ValueError, TypeError, EOFError, RuntimeError, AttributeError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, safetensors.SafetensorError),
)


def load(call: ast.Call, scope: Scope, source: Source) -> Array | Archive | None:
    """Open the file when the recipe is loaded, so that `check` sees a missing one. None if no path is given."""
    given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "dtype")]
    params = [name if name in scope.params and name not in scope.variables else "" for name in map(dotted, given)]
    pairs = zip(given, params, strict=True)
    texts = [each.value if isinstance(each, ast.Constant) else scope.params.get(name or "", 0) for each, name in pairs]
    origin = scope.origins.get(params[0] or "") if params else None
    with at(source.place_of(call)):
        if params and params[0] and (texts[0] is None or origin is Origin.STAND_IN):
            return None
        is_whole = len(texts) == len(call.args) + len(call.keywords)
        if not 1 <= len(texts) <= 2 or not is_whole or not all(isinstance(text, str) for text in texts):
            hint = 'An array of an .npz or a .safetensors file is load("FILE")[key], for any key.'
            raise InputError("load takes a path, and perhaps a dtype: each in quotes, or a parameter", hint=hint)
        name, dtype = str(texts[0]), str(texts[-1]) if len(texts) > 1 else None
        if dtype is not None and dtype not in dtypes.BY_NAME:
            raise InputError(f'"{dtype}" is not a type', hint=one_of(dtype, dtypes.BY_NAME))
        suffix = Path(name).suffix.lower()
        with _reading(f'"{name}" as {_KINDS.get(suffix, "an .npy file")}'):
            path = _locate(name, scope, origin)
            scope.files.append(path)
            if suffix in _KINDS:
                return (NpzFile if suffix == ".npz" else SafetensorsFile)(path, dtype)
            # Mapping checks the header against the size.
            return _typed(np.array(np.lib.format.open_memmap(path, "r")), dtype, name)


_KINDS = {".npz": "an .npz file", ".safetensors": "a safetensors file"}


def _locate(name: str, scope: Scope, origin: Origin | Path | None) -> Path:
    """A recipe names files in its own folder tree. The user may name any, from where the command runs."""
    folders = [scope.folder, *([origin] if isinstance(origin, Path) else [])]
    paths = [path for folder in folders if (path := (folder / name).resolve()).is_relative_to(folder.resolve())]
    paths += [Path(name).expanduser().resolve()] if origin is Origin.USER else []
    if not paths:
        raise InputError(f'"{name}" lies outside the folder of the recipe')
    found = [path for path in dict.fromkeys(paths) if path.is_file()]
    if not found:
        raise InputError(f'there is no file "{name}"' + ("" if origin is Origin.USER else " beside the recipe"))
    if len(found) > 1:
        scope.warnings.append(f'"{name}" is read from {found[0]}, and not from {found[1]}')
    return found[0]


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise InputError(f"cannot read {what}: {gist(error)}") from None


def _typed(array: Array, dtype: str | None, name: str) -> Array:
    if array.dtype.type is np.void:  # how numpy saves bfloat16 and the float8 types
        if dtype is None:
            raise InputError(
                f'"{name}" does not say what type it holds', hint=f'Write load("{name}", dtype="bfloat16"), say.'
            )
        array = array.view(dtypes.BY_NAME[dtype].numpy())
    if dtype:
        array = array.astype(dtypes.BY_NAME[dtype].numpy())
    elif array.dtype.kind in "iufc":
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    dtypes.of(array)
    array.flags.writeable = False
    return array


class NpzFile(Archive):
    def __init__(self, path: Path, dtype: str | None) -> None:
        with zipfile.ZipFile(path) as file:
            self._members = {each.filename.removesuffix(".npy"): each for each in file.infolist()}
        self.path, self.keys, self._dtype = path, self._members.keys(), dtype

    def unpacked_bytes(self, key: str) -> int:
        return self._members[key].file_size - self._members[key].compress_size

    def read(self, key: str) -> Array:
        with (
            _reading(f'"{key}" of {self.path}'),
            zipfile.ZipFile(self.path) as file,
            file.open(self._members[key]) as member,
        ):
            return _typed(np.lib.format.read_array(member, allow_pickle=False), self._dtype, self.path.name)


class SafetensorsFile(Archive):
    def __init__(self, path: Path, dtype: str | None) -> None:
        with safetensors.safe_open(path, "numpy") as file:
            self.path, self.keys, self._dtype = path, dict.fromkeys(file.keys()), dtype

    def unpacked_bytes(self, key: str) -> int:
        return 0

    def read(self, key: str) -> Array:
        """The file is opened anew, so that what was read before does not stay mapped."""
        with _reading(f'"{key}" of {self.path}'), safetensors.safe_open(self.path, "numpy") as file:
            return _typed(file.get_tensor(key), self._dtype, self.path.name)
