"""`load("weights.npy")`: the only way in which code reads a file."""

from __future__ import annotations

import ast
import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors

from onnxrecipe import limits
from onnxrecipe.errors import InputError, at, gist, one_of
from onnxrecipe.lang.scope import Origin, Scope
from onnxrecipe.lang.syntax import Source, dotted
from onnxrecipe.lang.values import Archive, Value
from onnxrecipe.spec import dtypes
from onnxrecipe.spec.dtypes import Array

# What the libraries raise for a damaged file, or for a type that they lack.
_UNREADABLE = (
    *(OSError, ValueError, TypeError, EOFError, RuntimeError, AttributeError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, safetensors.SafetensorError),
)


_KINDS = {".npz": "an .npz file", ".safetensors": "a safetensors file", ".json": "JSON", ".txt": "UTF-8 text"}
_TEXTS = (".json", ".txt")
_MAPPED_FROM = 1 << 24  # bytes


def load(call: ast.Call, scope: Scope, source: Source) -> Value:
    """Open the file when the recipe is loaded, so that `check` sees a missing one. None if no path is given."""
    with at(source.place_of(call)):
        arguments = _arguments(call)
        origins = {key: scope.origins.get(_param(each, scope) or "") for key, each in arguments.items()}
        texts = {key: _text(each, scope) for key, each in arguments.items()}
        if any(texts[key] is None or origins[key] is Origin.STAND_IN for key in texts.keys() - {"dtype"}):
            return None
        name, dtype = str(texts["path"]), texts.get("dtype")
        if dtype is not None and dtype not in dtypes.BY_NAME:
            raise InputError(f'"{dtype}" is not a type', hint=one_of(dtype, dtypes.BY_NAME))
        suffix = Path(name).suffix.lower()
        with _reading(f'"{name}" as {_KINDS.get(suffix, "an .npy file")}'):
            if "beside" in texts:
                path = _beside(_locate(str(texts["beside"]), scope, origins["beside"]), name)
            else:
                path = _locate(name, scope, origins["path"])
            if path is None:
                return None
            if suffix in _TEXTS and origins["path"] is not Origin.USER and _is_hidden(name):
                raise InputError(f'"{name}" is hidden, so a recipe cannot name it')
            scope.files.append(path)
            return _open(path, dtype)


def digest(path: Path) -> bytes:
    """Of any file that a recipe reads. The line ends and the encoding of a text do not count."""
    if path.suffix.lower() in _TEXTS:
        return hashlib.sha256(json.dumps(_open(path, None)).encode()).digest()
    with path.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()


def _arguments(call: ast.Call) -> dict[str, ast.expr]:
    given = dict(zip(("path", "dtype"), call.args, strict=False)) | {
        str(each.arg): each.value for each in call.keywords
    }
    if not call.args or len(given) < len(call.args) + len(call.keywords) or given.keys() - {"path", "dtype", "beside"}:
        raise _misused()
    return given


def _param(argument: ast.expr, scope: Scope) -> str | None:
    name = dotted(argument)
    return name if name in scope.params and name not in scope.variables else None


def _text(argument: ast.expr, scope: Scope) -> str | None:
    if (name := _param(argument, scope)) and isinstance(text := scope.params[name], str | None):
        return text
    if isinstance(argument, ast.Constant) and isinstance(argument.value, str):
        return argument.value
    raise _misused()


def _misused() -> InputError:
    hint = 'An array of an .npz or a .safetensors file is load("FILE")[key], for any key.'
    return InputError("load takes a path, and perhaps `dtype` or `beside`: each in quotes, or a parameter", hint=hint)


def _locate(name: str, scope: Scope, origin: Origin | Path | None) -> Path:
    """A recipe names files in its own folder tree. The user may name any, from where the command runs."""
    folders = [scope.folder, *([origin] if isinstance(origin, Path) else [])]
    paths = [folder / name for folder in folders if (folder / name).resolve().is_relative_to(folder.resolve())]
    paths += [Path(name).expanduser()] if origin is Origin.USER else []
    if not paths:
        raise InputError(f'"{name}" lies outside the folder of the recipe')
    found = list({path.resolve(): path.absolute() for path in paths if path.is_file()}.values())
    if not found and any(path.is_dir() for path in paths):
        raise InputError(f'"{name}" is a folder; name the file in it')
    if not found:
        raise InputError(f'there is no file "{name}"' + ("" if origin is Origin.USER else " beside the recipe"))
    if len(found) > 1:
        scope.warnings.append(f'"{name}" is read from {found[0]}, and not from {found[1]}')
    return found[0]


def _beside(neighbour: Path, name: str) -> Path | None:
    """It may be a link only where its neighbour is one, as in a download cache."""
    if Path(name).name != name or Path(name).suffix.lower() not in _TEXTS:
        raise InputError(f'`beside` goes with the name of a .json or a .txt file, not with "{name}"')
    path = neighbour.with_name(name)
    if path.is_symlink() and not neighbour.is_symlink():
        raise InputError(f"{path} is a link, and {neighbour.name} beside it is none")
    return path if path.is_file() else None


def _is_hidden(name: str) -> bool:
    """Programs keep their passwords in such files, and a recipe may be saved in a home folder."""
    return any(part.startswith(".") and part != ".." for part in Path(name).parts)


def _open(path: Path, dtype: str | None) -> Value:
    suffix = path.suffix.lower()
    if suffix in _TEXTS and path.stat().st_size > limits.TEXT_BYTES:
        raise InputError(f"{path} is too large: a text or JSON has at most {limits.TEXT_BYTES:,} bytes")
    if suffix == ".json":
        content: Value = json.loads(path.read_bytes())
        return content
    if suffix == ".txt":
        return path.read_text(encoding="utf-8-sig")
    if suffix in _KINDS:
        return (NpzFile if suffix == ".npz" else SafetensorsFile)(path, dtype)
    return _typed(np.array(np.lib.format.open_memmap(path, "r")), dtype, path.name)  # mapping checks the header's size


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
        with safetensors.safe_open(path, "numpy") as file, path.open("rb") as raw:  # the library checks the header
            length = int.from_bytes(raw.read(8), "little")
            self._header, self._start = json.loads(raw.read(length)), 8 + length
            self.path, self.keys, self._dtype = path, dict.fromkeys(file.keys()), dtype

    def unpacked_bytes(self, key: str) -> int:
        return 0

    def read(self, key: str) -> Array:
        """A large array is mapped, and anew each time, so only the part that code looks at is in memory."""
        (start, end), shape = self._header[key]["data_offsets"], tuple(self._header[key]["shape"])
        with _reading(f'"{key}" of {self.path}'), safetensors.safe_open(self.path, "numpy") as file:
            if end - start < _MAPPED_FROM:
                return _typed(file.get_tensor(key), self._dtype, self.path.name)
            dtype = file.get_slice(key)[:1].dtype
            mapped = np.memmap(self.path, dtype, "r", self._start + start, shape)
        return _typed(np.asarray(mapped), self._dtype, self.path.name)
