"""Lazy tensors: the graph holds a key, and the data stays where it is until something reads it."""

from __future__ import annotations

import copy
import hashlib
import math
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.errors import InputError, gist
from onnxrecipe.files import protos, wire
from onnxrecipe.files.sources import InputFile, Span, Spool
from onnxrecipe.spec import dtypes
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.kinds import is_external

Storage = Literal["inline", "external"]

# Small enough to stay in the processor's cache between the read and the write. At 1 MiB, malloc also keeps handing the
# memory back to the system, and a copy takes a third longer.
_CHUNK = 1 << 18
_LARGEST_SETTING = 1 << 20  # bytes


class Blob(Struct, frozen=True):
    """A tensor's data: a range of a file, or of bytes in memory."""

    source: InputFile | Spool | bytes
    offset: int
    length: int
    field: int = wire.RAW_DATA
    external: bool = False  # it came from a data file, and goes back to one
    located: bool = False  # its tensor spelled out `data_location: DEFAULT`
    is_setting: bool = False  # shape inference may want to read it

    def goes_outside(self, storage: Storage | None) -> bool:
        """Whether it is written to a data file. Runtimes cannot read a setting from there."""
        return self.external if storage is None else storage == "external" and (self.external or not self.is_setting)

    def __len__(self) -> int:
        return self.length

    def chunks(self, size: int = _CHUNK) -> Iterator[bytes]:
        return self.parts((start, min(size, self.length - start)) for start in range(0, self.length, size))

    def parts(self, spans: Iterable[Span]) -> Iterator[bytes]:
        source, moved = self.source, ((self.offset + start, length) for start, length in spans)
        if isinstance(source, bytes):
            return (source[offset : offset + length] for offset, length in moved)
        return source.read(moved)

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.digest()

    def read(self) -> bytes:
        return b"".join(self.chunks(self.length or 1))


class Store:
    """The data of a model's lazy tensors.

    A lazy tensor is an external tensor whose location is a key of this store. Keys begin with `#`,
    which onnx's checker takes for data in memory, and hold a random word, so no file can forge one.
    """

    def __init__(self) -> None:
        self.marker = f"#{secrets.token_hex(8)}:"
        self.has_external = False
        self.storage: Storage | None = None  # that a recipe has asked for; otherwise each tensor goes where it was
        self._has_settings = False
        self._files: dict[Path, InputFile] = {}
        self._blobs: dict[str, Blob] = {}
        self._spool = Spool()

    def fork(self) -> Store:
        """One with the same tensors, now and later, and with a `storage` of its own."""
        return copy.copy(self)

    @property
    def files(self) -> set[Path]:
        """All that the data is read from."""
        return set(self._files)

    def input_file(self, path: Path) -> InputFile:
        path = path.resolve()
        if path not in self._files:
            self._files[path] = InputFile(path)
        return self._files[path]

    def mark(self, tensor: onnx.TensorProto, blob: Blob) -> None:
        """Make `tensor` lazy, with `blob` as its data."""
        located = tensor.HasField("data_location") and not blob.external
        key = f"{self.marker}{len(self._blobs)}"
        is_setting = may_be_setting(tensor.data_type, len(tensor.dims), blob.length)
        self._blobs[key] = replace(blob, located=located, is_setting=is_setting)
        self.has_external |= blob.external
        self._has_settings |= is_setting
        tensor.ClearField("external_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=key)

    def unmark(self, tensor: onnx.TensorProto) -> Blob:
        """Undo `mark`, and return the data."""
        blob = self._blobs[tensor.external_data[0].value]
        tensor.ClearField("external_data")
        tensor.data_location = onnx.TensorProto.DEFAULT
        if not blob.located:
            tensor.ClearField("data_location")
        return blob

    def blob(self, tensor: ir.TensorProtocol | onnx.TensorProto) -> Blob | None:
        """The data of a lazy tensor; None for any other."""
        if isinstance(tensor, onnx.TensorProto):
            return self._blobs.get(tensor.external_data[0].value) if tensor.external_data else None
        return self._blobs.get(str(tensor.location)) if is_external(tensor) else None

    def read(self, tensor: ir.TensorProtocol) -> Array:
        """A tensor's values, read-only."""
        blob = self.blob(tensor)
        try:
            if blob is None:
                array = protos.to_array(ir.serde.serialize_tensor(tensor))
            elif tensor.dtype.bitwidth % 8 == 0:
                array = np.frombuffer(blob.read(), tensor.dtype.numpy()).reshape(tensor.shape.numpy())
            else:
                packed = onnx.TensorProto(data_type=tensor.dtype, dims=tensor.shape.numpy(), raw_data=blob.read())
                array = protos.to_array(packed)
        except (ValueError, TypeError) as error:
            raise InputError(f'the data of tensor "{tensor.name}" is damaged: {gist(error)}') from None
        array.flags.writeable = False
        return array

    def slices(self, tensor: ir.TensorProtocol) -> Iterator[Array]:
        """A tensor's values, flat and a part at a time, so that a large one is never in memory whole."""
        blob = self.blob(tensor)
        if blob is None or tensor.dtype.bitwidth % 8:
            return iter([self.read(tensor).ravel()])
        return (np.frombuffer(chunk, tensor.dtype.numpy()) for chunk in blob.chunks())

    def part(self, tensor: ir.TensorProtocol, axis: int, start: int, stop: int) -> Array:
        """The positions from `start` up to `stop` along one axis. The rest of a lazy tensor is not read."""
        blob, shape = self.blob(tensor), list(tensor.shape.numpy())
        if blob is None or tensor.dtype.bitwidth % 8 or not blob.length or blob.length != tensor.nbytes:
            return self.read(tensor).take(range(start, stop), axis)
        step = int(math.prod(shape[axis + 1 :]) * tensor.dtype.itemsize)
        spans = ((offset, (stop - start) * step) for offset in range(start * step, blob.length, shape[axis] * step))
        shape[axis] = stop - start
        return np.frombuffer(b"".join(blob.parts(spans)), tensor.dtype.numpy()).reshape(shape)

    def tensor(self, array: Array) -> ir.TensorProtocol:
        """A tensor that holds `array`. A large one is lazy too, which keeps the skeleton small."""
        dtype = dtypes.of(array)
        if dtype != ir.DataType.STRING and dtype.bitwidth % 8 == 0 and array.nbytes >= wire.LARGE:
            return self.tensor_of_slices(dtype, array.shape, [array])
        proto = protos.from_array(array)
        if len(data := proto.raw_data) >= wire.LARGE:
            return self._lazy(dtype, array.shape, [np.frombuffer(data, np.uint8)])
        return ir.serde.deserialize_tensor(proto)

    def tensor_of_slices(self, dtype: ir.DataType, shape: Sequence[int], slices: Iterable[Array]) -> ir.TensorProtocol:
        """The reverse of `slices`, for a type of whole bytes."""
        if math.prod(shape) * dtype.itemsize < wire.LARGE:
            return self.tensor(np.concatenate([*slices], None).reshape(shape))
        return self._lazy(dtype, shape, slices)

    def bytes_of(self, slices: Iterable[Array]) -> ir.TensorProtocol:
        """A flat one of uint8, whose length is not known beforehand."""
        return self._lazy(ir.DataType.UINT8, None, slices)

    def _lazy(self, dtype: ir.DataType, shape: Sequence[int] | None, slices: Iterable[Array]) -> ir.TensorProtocol:
        offset, length = self._spool.append(np.ravel(each).view(np.uint8).data for each in slices)
        proto = onnx.TensorProto(data_type=dtype, dims=[length] if shape is None else shape)
        self.mark(proto, Blob(self._spool, offset, length, external=self.has_external))
        return ir.serde.deserialize_tensor(proto)

    def set_aside(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        """The same tensor, lazy and meant for a data file."""
        proto = onnx.TensorProto(
            data_type=tensor.dtype, dims=tensor.shape.numpy(), doc_string=tensor.doc_string or None
        )
        self.mark(proto, Blob(self._spool, *self._spool.append([memoryview(tensor.tobytes())]), external=True))
        return ir.serde.deserialize_tensor(proto)

    def digest(self, tensor: ir.TensorProtocol) -> bytes:
        """A hash of a tensor's data."""
        if tensor.dtype == ir.DataType.STRING:
            return hashlib.sha256(repr(tensor.numpy().tolist()).encode()).digest()
        blob = self.blob(tensor)
        return hashlib.sha256(tensor.tobytes()).digest() if blob is None else blob.digest()

    def read_into(self, model: onnx.ModelProto) -> None:
        """Give each lazy tensor of a skeleton its data. One at a time, so the model may pass 2 GB."""
        for tensor in protos.tensors(model):
            if self.blob(tensor) is not None:
                blob = self.unmark(tensor)
                tensor.MergeFromString(wire.prefix(blob.field, blob.length) + blob.read())

    def inlined(self, skeleton: bytes, below: int) -> bytes:
        """A serialised model with the data of its lazy tensors put in, where it is smaller than `below`.

        So is any that onnx's shape inference may want to read, such as the sizes of a Split into 600 parts.
        """

        def resolve(tensor: onnx.TensorProto) -> tuple[int, bytes] | None:
            blob = self.blob(tensor)
            if blob is None or (blob.length >= below and not blob.is_setting):
                return None
            return blob.field, self.unmark(tensor).read()

        if below <= wire.LARGE and not self.has_external and not self._has_settings:
            return skeleton
        return b"".join(wire.fill(skeleton, self.marker.encode(), resolve))


def may_be_setting(dtype: int, rank: int, length: int) -> bool:
    return dtype == onnx.TensorProto.INT64 and rank == 1 and length <= _LARGEST_SETTING
