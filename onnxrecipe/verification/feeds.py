"""Seeded values for inputs, in styles that are each aimed at one kind of fault."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe import limits
from onnxrecipe.errors import UndecidedError
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verification.domains import Domain
from onnxrecipe.verification.evidence import NoInputError
from onnxrecipe.verification.sizes import Sizes

USUAL_REACH = 40.0  # no value of the ordinary styles is larger
_NOISE = 131_101  # numbers are drawn once, and then reused. A prime, so that no row repeats another.
_MOST_ROUNDS = 24  # through the values around the marks, for inputs too small to hold them all
_MOST_SCALES = 8


class Style(Struct, frozen=True):
    text: str
    floats: Callable[[Array, int], Array]  # from flat standard noise, and the position of the input
    integers: Callable[[Array, int], Array]
    reach: float = USUAL_REACH  # about the largest magnitude
    pads: bool = True  # whether a mask has padding
    seed: int = 0
    is_plain: bool = False  # a setting gets the value that the graph expects
    spans: bool = False  # indices and narrow whole numbers go over their whole range


def _spread(noise: Array, low: int, high: int) -> Array:
    """Whole numbers from `low` to `high`, about evenly: the last digits of noise are uniform."""
    shares = np.abs(noise.astype(np.float64)) * 4096 % 1
    return np.asarray(shares * (high - low + 1), np.int64) + low


def _whole(low: int, high: int) -> Callable[[Array, int], Array]:
    return lambda noise, _: _spread(noise, low, high)


def _halves(noise: Array, _: int) -> Array:
    return np.where(noise > 0, np.round(16 * noise) / 2, 8 * noise)


# A fault may show only on negative values (zero padding under a MaxPool), on large ones (a lost Clip), on halves
# (rounding), or on positive ones (where a Sqrt or a Log turns the rest into NaN).
MIXED = Style("mixed values", lambda noise, _: noise, _whole(-9, 9), pads=False, is_plain=True, spans=True)
NEGATIVE = Style("negative values", lambda noise, _: -abs(noise), _whole(-9, -1), seed=1)
LARGE = Style("large values and halves", _halves, _whole(-99, 99), seed=2, spans=True)
POSITIVE = Style("positive values", lambda noise, _: abs(noise), _whole(1, 9), seed=3)
ZEROS = Style("zeros", lambda noise, _: np.zeros_like(noise), _whole(0, 0))
TIES = Style("values with ties", _whole(-1, 2), _whole(-1, 2), seed=4)
# Whole numbers that no op can mistake for a wild index or length.
CAUTIOUS = Style("mixed values", MIXED.floats, _whole(0, 1), is_plain=True, spans=True)
CAUTIOUS_POSITIVE = Style("positive values", POSITIVE.floats, _whole(1, 1), pads=False, seed=3, spans=True)
# An input of a few floats is a setting, such as the speed of a voice. Near 0, it could make a run take for ever.
SETTINGS_NEAR_1 = replace(CAUTIOUS, floats=lambda noise, _: noise if noise.size > 4 else 1 + np.tanh(noise) / 4)


def around(marks: Collection[float], smallest_input: int) -> Iterator[Style]:
    """Values at each mark and on both sides of it. Each input goes through them in an order of its own."""
    near = (each for mark in marks for each in (mark, mark * 0.998, mark * 1.002, mark - 1, mark + 1, 2 * mark, -mark))
    floats = np.array(list(dict.fromkeys([*near, 0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 0.01, -0.01])))
    integers = np.array(list(dict.fromkeys(np.trunc(np.clip(floats, -(2.0**62), 2.0**62)))))

    def pick(pool: Array, start: int, noise: Array, position: int) -> Array:
        turns = (start + np.arange(noise.size)) * (position + 1) + position
        return pool[(turns if noise.size <= len(pool) else _spread(noise, 0, len(pool) - 1)) % len(pool)]

    reach, size = float(np.abs(floats).max()), max(smallest_input, 1)
    for start in range(0, len(floats), size)[:_MOST_ROUNDS]:
        yield Style("values around the constants", partial(pick, floats, start), partial(pick, integers, start), reach)


def scaled(marks: Collection[float], generic: Sequence[float]) -> Iterator[Style]:
    """Noise of the sizes that tiny and huge marks stand for. An epsilon is often added to a square."""
    scales = dict.fromkeys(generic, False)  # whether all values are to have the sign of the scale
    for mark in marks:
        if 0 < abs(mark) < 0.01:
            scales |= dict.fromkeys([_rough(abs(mark)), _rough(math.sqrt(abs(mark)))], False)
        elif abs(mark) > USUAL_REACH / 8:
            scales[math.copysign(_rough(4 * abs(mark)), mark)] = True
    for seed, (scale, signed) in enumerate(list(scales.items())[:_MOST_SCALES], 5):
        floats = partial(_scale, scale, signed)
        yield Style(f"values of about {scale:g}", floats, LARGE.integers, 5 * abs(scale), seed=seed)


def _scale(scale: float, signed: bool, noise: Array, _: int) -> Array:
    return (abs(noise) if signed else noise) * np.float32(scale)


def _rough(number: float) -> float:
    return float(10.0 ** math.ceil(math.log10(number)))


@cache
def _noise() -> Array:
    """Twice over, so that a slice may begin anywhere in the first half."""
    return np.tile(np.random.default_rng(0).standard_normal(_NOISE, np.float32), 2)


def noise(size: int, seed: int) -> Array:
    start = seed * 7919 % _NOISE
    return _noise()[start : start + min(size, _NOISE)].copy()


class Input(Struct, frozen=True):
    fact: Fact
    domain: Domain


def make(inputs: Mapping[str, Input], sizes: Sizes, style: Style) -> dict[str, Array]:
    feed = {}
    for position, (name, each) in enumerate(inputs.items()):
        fact = each.fact.at(sizes)
        if fact.dtype is None or fact.shape is None or not fact.is_static or min(fact.shape, default=0) < 0:
            raise UndecidedError(f'no input can be made for "{name}", which is {each.fact}')
        if math.prod(fact.shape) > limits.FEED_ELEMENTS:
            raise NoInputError(f'"{name}" would be too large, at {fact}')
        if fact.is_concrete:
            feed[name] = fact.array()
        elif each.domain.is_mask:
            feed[name] = _mask(fact.shape, style.pads).astype(fact.dtype.numpy())
        else:
            flat = _values(noise(math.prod(fact.shape), 31 * style.seed + position), position, fact.dtype, each, style)
            feed[name] = flat.reshape(fact.shape) if flat.size < _NOISE else np.resize(flat, fact.shape)
    return feed


def _values(drawn: Array, position: int, dtype: ir.DataType, input_: Input, style: Style) -> Array:
    if dtype == ir.DataType.STRING:
        return _spread(drawn, 0, 3).astype(str).astype(object)
    if dtype == ir.DataType.BOOL:
        return np.asarray(style.floats(drawn, position) > 0)
    if not dtype.is_integer():
        values = style.floats(drawn, position)
        return np.clip(values, dtype.min, dtype.max).astype(dtype.numpy()) if dtype.is_floating_point() else values
    domain, values = input_.domain, style.integers(drawn, position)
    low, high = domain.bounds or (int(dtype.min), min(int(dtype.max), 2**62))
    if domain.preferred is not None and style.is_plain:
        values = np.full_like(values, domain.preferred)
    elif style is NEGATIVE and domain.from_the_end:
        values = _spread(drawn, -high - 1, -1)
    elif (domain.bounds or dtype.bitwidth <= 8) and style.spans:
        values = _spread(drawn, low, high)
    else:
        values = np.clip(abs(values) if low >= 0 else values, low, high)
    return np.asarray(np.where(domain.is_divisor & (values == 0), 1, values)).astype(dtype.numpy())


def _mask(shape: Sequence[int], pads: bool) -> Array:
    """Each row keeps at least its first token; of several, the first keeps them all."""
    rows, length = math.prod(shape[:-1]), shape[-1]
    kept = np.full(rows, length)
    if pads:
        kept[rows > 1 :] = 1 + (length // 2 + np.arange(rows - (rows > 1))) % max(length - 1, 1)
    return np.asarray(np.arange(length) < kept[:, None]).reshape(shape)


def equal_to(table: Array, feed: Mapping[str, Array], inputs: Mapping[str, Input]) -> dict[str, Array]:
    """`feed`, with the table in place of each input that may take any value and has room for it."""
    equal = dict(feed)
    for name, array in feed.items():
        if inputs[name].domain == Domain() and inputs[name].fact.data is None and array.dtype.kind in "fi":
            with suppress(ValueError):
                equal[name] = np.broadcast_to(table, array.shape).astype(array.dtype)
    return equal


def nudged(feed: Mapping[str, Array], by: float, seed: int) -> dict[str, Array]:
    """Each float, moved up or down by that share of itself."""
    moved = dict(feed)
    for position, (name, array) in enumerate(feed.items()):
        if isinstance(array, np.ndarray) and array.dtype.kind == "f":
            signs = np.resize(np.sign(noise(array.size, 1000 * seed + position)), array.shape)
            moved[name] = np.asarray(array * (1 + by * signs), array.dtype)
    return moved
