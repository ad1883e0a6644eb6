"""Moves weights out of a serialised model, and back in, without parsing or copying them.

A protobuf is a run of length-prefixed fields, so the outer ones can be walked to find where each
tensor's data lies. `lift` cuts the large ones out and leaves a skeleton for the protobuf library to
parse. `fill` does the reverse, and returns pieces for the caller to copy from file to file.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator, Sized
from typing import TypeVar

from google.protobuf.message import DecodeError
from onnx import TensorProto

Buffer = bytes | mmap.mmap
Payload = TypeVar("Payload", bound=Sized)
_Field = tuple[int, bool, int, int, int]  # its number; whether it has a length; and its start, body and end

LARGE = 4096  # bytes; smaller tensors stay in the skeleton, where shape inference can read them
RAW_DATA = 9
_DATA_FIELDS = {RAW_DATA: 1, 4: 4, 10: 8}  # raw, float and double data, and the bytes of one item
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_MAX_DEPTH = 100  # the protobuf library's own

# For each message of onnx.proto that can hold a tensor, the fields that lead to one.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}


def lift(data: Buffer, mark: Callable[[TensorProto, int, int, int], None]) -> bytes:
    """The model without its large weights.

    `mark(tensor, field, offset, length)` is told where the data of `tensor` was, and notes that in it.
    """

    def edit(start: int, end: int) -> list[bytes] | None:
        found = [field for field in _fields(data, start, end) if field[0] in _DATA_FIELDS]
        if len(found) != 1:
            return None
        [(number, _, first, body, last)] = found
        if last - body < LARGE or (last - body) % _DATA_FIELDS[number]:
            return None
        tensor = TensorProto.FromString(data[start:first] + data[last:end])
        if tensor.data_location == TensorProto.EXTERNAL or tensor.external_data:
            return None
        mark(tensor, number, body, last - body)
        _release(data)
        return [tensor.SerializeToString()]

    pieces = _edit_tensors(data, "model", 0, len(data), lambda start, end: end - start > LARGE, edit, 0)
    return b"".join(pieces) if pieces else data[:]


def _release(data: Buffer) -> None:
    """To read a few bytes of a mapped file, the system may map 2 MiB. Over many weights, that adds up."""
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)


def fill(
    skeleton: bytes, marker: bytes, resolve: Callable[[TensorProto], tuple[int, Payload] | None]
) -> list[bytes | Payload]:
    """The pieces of a whole model, in order.

    `resolve` gets each tensor that holds `marker`, may edit it, and returns the field number and the
    data to put into it, if any.
    """

    def edit(start: int, end: int) -> list[bytes | Payload]:
        tensor = TensorProto.FromString(skeleton[start:end])
        resolved = resolve(tensor)
        rest = tensor.SerializeToString()
        if resolved is None:
            return [rest]
        number, payload = resolved
        split = next((first for other, _, first, _, _ in _fields(rest, 0, len(rest)) if other > number), len(rest))
        return [rest[:split] + prefix(number, len(payload)), payload, rest[split:]]

    def marked(start: int, end: int) -> bool:
        return skeleton.find(marker, start, end) >= 0

    if marker not in skeleton:
        return [skeleton]
    return _edit_tensors(skeleton, "model", 0, len(skeleton), marked, edit, 0) or [skeleton]


def _edit_tensors(
    data: Buffer,
    kind: str,
    start: int,
    end: int,
    enter: Callable[[int, int], bool],
    edit: Callable[[int, int], list[bytes | Payload] | None],
    depth: int,
) -> list[bytes | Payload] | None:
    """The message at `start:end` with its tensors edited, or None if none was."""
    if kind == "tensor":
        return edit(start, end)
    if depth > _MAX_DEPTH:
        raise DecodeError("messages are nested too deeply")
    pieces: list[bytes | Payload] = []
    done, children = start, _CHILDREN[kind]
    for number, sized, first, body, last in _fields(data, start, end):
        if sized and number in children and enter(body, last):
            inner = _edit_tensors(data, children[number], body, last, enter, edit, depth + 1)
            if inner is not None:
                pieces += [data[done:first] + prefix(number, sum(map(len, inner))), *inner]
                done = last
    return [*pieces, data[done:end]] if pieces else None


def _fields(data: Buffer, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        tag, body = data[start], start + 1
        if tag >= 0x80:
            tag, body = _varint(data, start, end, 5)
        kind = tag & 7
        if kind == _SIZED:
            length, body = _varint(data, body, end, 5)
            last = body + length
        elif kind == _VARINT:
            last = _varint(data, body, end, 10)[1]
        elif kind in (_FIXED64, _FIXED32):
            last = body + (8 if kind == _FIXED64 else 4)
        else:
            return  # ONNX has no groups; what follows is left for the protobuf library to judge
        if last > end:
            raise DecodeError("a field runs past the end of its message")
        yield tag >> 3, kind == _SIZED, start, body, last
        start = last


def _varint(data: Buffer, position: int, end: int, most: int) -> tuple[int, int]:
    if position < end and data[position] < 0x80:
        return data[position], position + 1
    value = 0
    for index, byte in enumerate(data[position : min(position + most, end)]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError("a number runs past the end of its message")


def prefix(number: int, length: int) -> bytes:
    """What stands before `length` bytes of field `number`."""
    encoded = bytearray()
    for value in (number << 3 | _SIZED, length):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
