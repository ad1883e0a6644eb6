"""Opens a model file, leaving its weights on disk, or says what the file is instead."""

from __future__ import annotations

import math
import mmap
import re
from pathlib import Path, PureWindowsPath

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError

from onnxrecipe.errors import InputError, gist
from onnxrecipe.files import protos, wire
from onnxrecipe.files.sources import InputFile
from onnxrecipe.files.store import Blob, Store

_HASH = re.compile("[0-9a-f]{64}")
_EXPORT = "Export the model to ONNX first."
# What a file that is not a model is, by an offset and the bytes there.
_LOOKALIKES = [
    (0, b"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to fetch the model."),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", _EXPORT),
    *((0, bytes([0x80, protocol]), "a pickle, such as a PyTorch checkpoint", _EXPORT) for protocol in (2, 3, 4, 5)),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model", _EXPORT),
    (0, b"GGUF", "a GGUF file", _EXPORT),
    (4, b"TFL3", "a TensorFlow Lite model", _EXPORT),
    (8, b'{"', "a safetensors file", _EXPORT),
    (4, b"ORTM", "in onnxruntime's own .ort format", "Use the .onnx file that it was made from."),
    (0, b"\x1f\x8b", "a gzip archive", "Unpack it first."),
    (0, b"<!DOCTYPE", "a web page", "Download the raw file."),
]


def title(source: Path | onnx.ModelProto) -> str:
    return str(source) if isinstance(source, Path) else "the ModelProto"


def read(source: Path | onnx.ModelProto, store: Store) -> tuple[onnx.ModelProto, protos.Parts]:
    """The model's skeleton, with its weights entered in `store`. `source` is never changed."""
    if isinstance(source, Path):
        proto = _read(source, store)
    else:
        try:
            data = source.SerializeToString()
        except (EncodeError, ValueError):
            raise InputError(
                "the ModelProto is over 2 GB", hint="Save it with external data, and pass its path."
            ) from None
        proto = skeleton(data, data, store)
    label = title(source)
    if not proto.HasField("graph"):
        raise InputError(f"{label} is not an ONNX model: it holds no graph")
    if not proto.opset_import and proto.ir_version >= 3:
        raise InputError(f"{label} is truncated or damaged: it imports no opset")
    parts = protos.parts(proto)
    for tensor in protos.tensors_in(*parts):
        if tensor.data_location == onnx.TensorProto.EXTERNAL and store.blob(tensor) is None:
            store.mark(tensor, _external(tensor, source, store))
    return proto, parts


def skeleton(data: wire.Buffer, source: InputFile | bytes, store: Store) -> onnx.ModelProto:
    """Parse `data`, leaving its large weights in `source`."""

    def mark(tensor: onnx.TensorProto, field: int, offset: int, length: int) -> None:
        store.mark(tensor, Blob(source, offset, length, field))

    return onnx.ModelProto.FromString(wire.lift(data, mark))


def _read(path: Path, store: Store) -> onnx.ModelProto:
    try:
        if path.stat() and not path.is_file():
            raise InputError(f"{path} is {'a folder' if path.is_dir() else 'a stream'}, not a model file")
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty")
        source = store.input_file(path)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return skeleton(data, source, store)
            except DecodeError:
                raise _not_a_model(path, data[:64]) from None
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from None


def _not_a_model(path: Path, head: bytes) -> InputError:
    for offset, magic, what, hint in _LOOKALIKES:
        if head.startswith(magic, offset):
            return InputError(f"{path} is {what}, not an ONNX model", hint=hint)
    if path.suffix.lower() in (".yaml", ".yml"):
        return InputError(f"{path} is a recipe, not an ONNX model", hint="The recipe comes first, then the model.")
    if head.startswith(b"\x08"):  # ir_version, the first field of every model
        return InputError(f"{path} is truncated or damaged", hint="Copy or download it again.")
    return InputError(f"{path} is not an ONNX model")


def _external(tensor: onnx.TensorProto, model: Path | onnx.ModelProto, store: Store) -> Blob:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if not isinstance(model, Path):
        raise InputError(
            f'tensor "{tensor.name}" of the ModelProto has its data in the file "{location}"',
            hint="Pass the model's path, so that the file can be found.",
        )
    about = f'{model}: the data file "{location}" of tensor "{tensor.name}"'
    try:
        path = (model.parent / location).resolve()
        is_inside = path.is_relative_to(model.parent.resolve())
        if PureWindowsPath(location).anchor or not (is_inside or (".." not in location and _are_cached(model, path))):
            raise InputError(f"{about} lies outside the model's folder")
        if not path.is_file():
            raise InputError(f"{about} is missing", hint="It belongs beside the model, under that name.")
        offset = int(entries.get("offset", 0))
        needed = math.ceil(math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth / 8)
        file = store.input_file(path)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{about} cannot be used: {gist(error)}") from None
    if offset < 0 or needed < 0 or offset + needed > file.size:
        raise InputError(
            f"{about} is truncated: it has {file.size:,} bytes, and the tensor ends at {offset + needed:,}"
        )
    return Blob(file, offset, needed, external=True)


def _are_cached(model: Path, data: Path) -> bool:
    """A download cache links a model and its data into one other folder, or into a store of files named by hash."""
    is_stored = bool(_HASH.fullmatch(data.name)) and data.parent.name == data.name[:2]
    return data.is_relative_to(model.resolve().parent) or (model.is_symlink() and is_stored)
