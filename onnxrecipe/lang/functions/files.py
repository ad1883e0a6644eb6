"""Functions for exports that write files: names, numbers as text, bytes and bits. Large results go to disk."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxrecipe.errors import FitError
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.functions.arrays import PART, dtype_named, number, on_disk, whole_numbers
from onnxrecipe.lang.functions.table import function
from onnxrecipe.lang.operators import integer, items, truth
from onnxrecipe.lang.values import Value, show
from onnxrecipe.spec import dtypes, literals
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.kinds import is_tensor

_LONG_NUMBER = re.compile(r"\d{4}")  # as a width or a precision
_NUMBERS_AT_ONCE = 1 << 16
_LEAST_LENGTH = 16  # of an identifier's room, so that a number fits behind it


def _checked(spec: Value) -> str:
    if not isinstance(spec, str) or _LONG_NUMBER.search(spec) or spec.endswith("n"):  # n depends on the locale
        raise FitError(f"{show(spec)} is no format", hint='Some are ".6g", "e", "04d", "x" and ">8".')
    return spec


@function
def _format(env: Env, x: Value, spec: Value) -> str:
    plain = x if isinstance(x, str) else number(env, x)
    return format(int(plain) if isinstance(plain, bool) else plain, _checked(spec))


@function
def _identifiers(
    env: Env, names: Value, reserved: Value = (), longest: Value = 63, any_letter: Value = False
) -> list[str]:
    """A name that is fine as it is keeps itself, whatever comes before it."""
    room = max(integer(env, longest), _LEAST_LENGTH)
    texts = [
        str(each.name) if is_tensor(each) else each if isinstance(each, str) else show(each)
        for each in items(env, names)
    ]
    cleaned = [_cleaned(text, truth(env, any_letter), room) for text in texts]
    taken = set(map(str, items(env, reserved or [])))
    found: dict[int, str] = {}
    for position, text in enumerate(texts):
        if text == cleaned[position] and text not in taken:
            found[position] = text
            taken.add(text)
    numbers: dict[str, Iterator[int]] = {}
    for position, name in enumerate(cleaned):
        stem = _cleaned(name, True, room - _LEAST_LENGTH // 2)
        while position not in found:
            if name not in taken:
                found[position] = name
                taken.add(name)
            name = f"{stem}_{next(numbers.setdefault(stem, itertools.count(2)))}"
    return [found[position] for position in range(len(texts))]


def _cleaned(text: str, any_letter: bool, room: int) -> str:
    if any_letter:
        text = "".join(each if each.isprintable() and each != " " else "_" for each in text)
    else:
        text = re.sub(r"^(?![A-Za-z])", "t", re.sub(r"[^A-Za-z0-9_]", "_", text))
    return text.encode()[:room].decode(errors="ignore") or "_"


def _parts(env: Env, x: Value, perm: Value) -> tuple[list[int], ir.DataType, Iterator[Array]]:
    """The shape and the type of `x` with its axes in that order, and its values a part at a time."""
    weight, order = on_disk(env, x), None if perm is None else whole_numbers(env, perm)
    if weight is None:
        array = literals.as_array(env.plain(x))
        array = array if order is None else array.transpose(order)
        return list(array.shape), dtypes.of(array), iter([array.ravel()])
    if order is not None:
        if sorted(order) != list(range(len(weight.perm))):
            raise FitError(f"{list(order)} is no order of {len(weight.perm)} axes")
        weight = weight._replace(perm=[weight.perm[axis] for axis in order])
    shape = weight.shape
    if list(weight.perm) == sorted(weight.perm):
        return shape, weight.tensor.dtype, weight.store.slices(weight.tensor)
    step = PART // math.prod(shape[1:]) + 1
    rows = (weight.part(0, start, min(start + step, shape[0])).ravel() for start in range(0, shape[0], step))
    return shape, weight.tensor.dtype, rows


@function
def _streamed(env: Env, x: Value, dtype: Value = None, perm: Value = None) -> Value:
    shape, old, parts = _parts(env, x, perm)
    new = old if dtype is None else dtype_named(dtype)
    if new == old and perm is None and is_tensor(x):
        return x
    if new == ir.DataType.STRING or new.bitwidth % 8:
        raise FitError(f"{dtypes.name(new)} has no whole bytes", hint="pack_bits packs smaller numbers.")
    return ir.Value(
        name="a weight", const_value=env.model.store.tensor_of_slices(new, shape, (_as(each, new) for each in parts))
    )


def _as(part: Array, dtype: ir.DataType) -> Array:
    result = part.astype(dtype.numpy())
    if dtype.is_floating_point() and (lost := np.isfinite(part) & ~np.isfinite(result)).any():
        raise FitError(f"{dtypes.name(dtype)} cannot hold a weight of {part[lost][0]!s}")
    return result


@function
def _as_lines(env: Env, x: Value, spec: Value = "", per_line: Value = 8, words: Value = None) -> Value:
    form, width = _checked(spec), max(integer(env, per_line), 1)
    renamed = words if isinstance(words, dict) else {}

    step = width * (_NUMBERS_AT_ONCE // width + 1)

    def text(part: Array) -> Iterator[Array]:
        for start in range(0, part.size, step):
            numbers = env.array(part[start : start + step]).tolist()
            written = [f"{each:{form}}," if math.isfinite(each) else _special(each, renamed) for each in numbers]
            lines = "".join(" ".join(written[at : at + width]) + "\n" for at in range(0, len(written), width))
            yield np.frombuffer(lines.encode(), np.uint8)

    chunks = (each for part in _parts(env, x, None)[2] for each in text(part))
    return ir.Value(name="lines of numbers", const_value=env.model.store.bytes_of(chunks))


def _special(value: float, words: dict[object, Value]) -> str:
    word = "nan" if math.isnan(value) else "inf"
    return f"{'-' if value < 0 else ''}{words.get(word, word)},"


@function
def _as_bytes(env: Env, x: Value) -> Array:
    data = x.encode(errors="backslashreplace") if isinstance(x, str) else literals.as_array(env.plain(x)).tobytes()
    return np.frombuffer(data, np.uint8)


@function
def _pack_bits(env: Env, x: Value, bits: Value) -> Array:
    array, width = env.array(x).ravel(), integer(env, bits)
    if not 1 <= width <= 32 or array.dtype.kind not in "iub":
        raise FitError("pack_bits takes whole numbers, and from 1 to 32 bits for each")
    numbers = array.astype(np.int64)
    if numbers.size and not -(1 << width - 1) <= numbers.min() <= numbers.max() < 1 << width:
        raise FitError(f"{width} bits cannot hold numbers from {numbers.min()} to {numbers.max()}")
    env.afford(numbers.size * width / 8)
    places = np.arange(width)
    groups = (numbers[start : start + PART, None] for start in range(0, max(numbers.size, 1), PART))
    return np.concatenate([np.packbits((each >> places & 1).astype(np.uint8), bitorder="little") for each in groups])
