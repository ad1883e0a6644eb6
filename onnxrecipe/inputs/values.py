"""Seeded values for inputs, in styles that are each aimed at one kind of fault."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Literal, get_args

import numpy as np
import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe import limits
from onnxrecipe.errors import UndecidedError
from onnxrecipe.execution.engines import Feed
from onnxrecipe.inputs.domains import Domain
from onnxrecipe.inputs.sizes import Sizes
from onnxrecipe.spec import dims
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact

USUAL_REACH = 40.0  # no value of the ordinary styles is larger
_NOISE = 131_101  # numbers are drawn once, and then reused. A prime, so that no row repeats another.
_MOST_ROUNDS = 24  # through the values around the boundaries, for inputs too small to hold them all
_MOST_SCALES = 8
_EXTREME_FROM = 0.4  # standard noise is above this for a third of the values

Padding = Literal["none", "right", "left", "gaps", "all"]
_ALLOWED: dict[str, tuple[Padding, ...]] = {
    "any": get_args(Padding),
    "right": ("right",),
    "left": ("left",),
    "none": (),
}


class NoInputError(UndecidedError):
    """No input was found on which some nodes run. The user's own may do."""


class Case(Struct, frozen=True):
    feed: Feed
    text: str  # how its values were chosen
    reach: float = USUAL_REACH
    is_users: bool = False
    padded: Sequence[Array] = ()  # for an axis of each length that the tokens have: the places that hold padding


class Style(Struct, frozen=True):
    text: str
    floats: Callable[[Array, int], Array]  # from flat standard noise, and the position of the input
    integers: Callable[[Array, int], Array]
    reach: float = USUAL_REACH  # about the largest magnitude
    seed: int = 0
    is_plain: bool = False  # an input gets its usual values, if it has some
    spans: bool = False  # an input with bounds goes over its whole range
    padding: Padding = "right"  # of masks
    makes_masks: bool = False  # of all whole numbers and truth values that may be 0 and 1
    extreme: int | None = None  # which of an input's extremes some of its values are
    fills_rows: bool = False  # and so is the whole of its last row
    words: Sequence[str] = ("0", "1", "2", "3")  # for text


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
MIXED = Style("mixed values", lambda noise, _: noise, _whole(-9, 9), padding="none", is_plain=True, spans=True)
NEGATIVE = Style("negative values", lambda noise, _: -abs(noise), _whole(-9, -1), seed=1)
LARGE = Style("large values and halves", _halves, _whole(-99, 99), seed=2, spans=True)
POSITIVE = Style("positive values", lambda noise, _: abs(noise), _whole(1, 9), seed=3)
ZEROS = Style("zeros", lambda noise, _: np.zeros_like(noise), _whole(0, 0))
TIES = Style("values with ties", _whole(-1, 2), _whole(-1, 2), seed=4)
CLOSE = Style("large values that lie close together", _whole(2**24, 2**24 + 2), _whole(2**24, 2**24 + 2), 2**24, seed=5)
# Whole numbers that no op can mistake for a wild index or length.
CAUTIOUS = Style("mixed values", MIXED.floats, _whole(0, 1), is_plain=True, spans=True)
CAUTIOUS_POSITIVE = Style(
    "positive values", POSITIVE.floats, _whole(1, 1), padding="none", seed=3, is_plain=True, spans=True
)
# An input of a few floats is a setting, such as the speed of a voice. Near 0, it could make a run take for ever.
SETTINGS_NEAR_1 = replace(CAUTIOUS, floats=lambda noise, _: noise if noise.size > 4 else 1 + np.tanh(noise) / 4)
_PADDINGS: dict[Padding, str] = {
    "right": "padding behind",
    "left": "padding in front",
    "gaps": "padding in between",
    "all": "rows of padding only",
}


def padded(style: Style) -> list[Style]:
    return [replace(style, text=text, padding=padding, makes_masks=True) for padding, text in _PADDINGS.items()]


def extreme(style: Style, inputs: Mapping[str, Input], nan_too: bool = False) -> Iterator[Style]:
    """An additive mask hides some places, or a whole row."""
    domains = [each.domain for each in inputs.values() if each.domain.extremes]
    for turn in range(max((len(domain.extremes) for domain in domains), default=0)):
        held = [domain.extreme(turn) for domain in domains]
        if nan_too or not any(map(math.isnan, held)):
            text = " and ".join(dict.fromkeys(f"{each:g}" for each in held))
            yield replace(style, text=f"some values of {text}", extreme=turn)
            yield replace(style, text=f"a row of {text}", extreme=turn, fills_rows=True)


def around(boundaries: Collection[float], smallest_input: int) -> Iterator[Style]:
    """Values at each boundary and on both sides of it. Each input goes through them in an order of its own."""
    near = (
        each
        for boundary in boundaries
        for each in (boundary, boundary * 0.998, boundary * 1.002, boundary - 1, boundary + 1, 2 * boundary, -boundary)
    )
    floats = np.array(list(dict.fromkeys([*near, 0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 0.01, -0.01])))
    integers = np.array(list(dict.fromkeys(np.trunc(np.clip(floats, -(2.0**62), 2.0**62)))))

    def pick(pool: Array, start: int, noise: Array, position: int) -> Array:
        step = next(each for each in itertools.count(position + 1) if math.gcd(each, len(pool)) == 1)
        turns = (start + np.arange(noise.size)) * step + position
        turns[len(pool) :] = _spread(noise[len(pool) :], 0, len(pool) - 1)
        return pool[turns % len(pool)]

    reach, size = float(np.abs(floats).max()), max(smallest_input, 1)
    for start in range(0, len(floats), size)[:_MOST_ROUNDS]:
        yield Style("values around the constants", partial(pick, floats, start), partial(pick, integers, start), reach)


def scaled(boundaries: Collection[float], generic: Sequence[float]) -> Iterator[Style]:
    """Noise of the sizes that tiny and huge boundaries stand for. An epsilon is often added to a square."""
    scales = dict.fromkeys(generic, False)  # whether all values are to have the sign of the scale
    for boundary in boundaries:
        if 0 < abs(boundary) < 0.01:
            scales |= dict.fromkeys([_rough(abs(boundary)), _rough(math.sqrt(abs(boundary)))], False)
        elif abs(boundary) > USUAL_REACH / 8:
            scales[math.copysign(_rough(4 * abs(boundary)), boundary)] = True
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


def make(inputs: Mapping[str, Input], sizes: Sizes, style: Style, caches: Collection[int] = ()) -> Case:
    """`caches` are the lengths that those have at these sizes."""
    feed, padded = {}, []
    for position, (name, each) in enumerate(inputs.items()):
        fact, domain = each.fact.at(sizes), each.domain
        if fact.dtype is None or fact.shape is None or not fact.is_static or min(fact.shape, default=0) < 0:
            raise UndecidedError(f'no input can be made for "{name}", which is {each.fact}')
        if math.prod(fact.shape) > limits.FEED_ELEMENTS:
            raise NoInputError(f'"{name}" would be too large, at {fact}')
        padding = _padding(domain, fact.dtype, style) if fact.shape else None
        if fact.is_concrete:
            feed[name] = fact.array()
        elif padding:
            feed[name] = _mask(fact.shape, padding).astype(fact.dtype.numpy())
            if domain.assumed.padding and padding not in ("none", "right"):
                row = ~_mask(fact.shape[-1:], padding)
                padded += [row[start:] for start in {0, *caches}]  # the new tokens come behind those in a cache
        else:
            drawn = noise(math.prod(fact.shape), 31 * style.seed + position)
            flat = _values(drawn, position, fact.dtype, domain, style, sizes).astype(fact.dtype.numpy())
            feed[name] = flat.reshape(fact.shape) if flat.size < _NOISE else np.resize(flat, fact.shape)
            if style.extreme is not None and style.fills_rows and domain.extremes and feed[name].size:
                feed[name][(-1,) * (len(fact.shape) - 1)] = domain.extreme(style.extreme)
    return Case(feed, style.text, style.reach, padded=padded)


def _padding(domain: Domain, dtype: ir.DataType, style: Style) -> Padding | None:
    """None if the input is no mask in this style."""
    if domain.assumed.padding:
        return style.padding if style.padding in _ALLOWED[domain.assumed.padding] else "none"
    is_free = not (domain.bounds or domain.is_divisor or domain.assumed.limits) or domain.assumed.values == (0, 1)
    is_made_one = style.makes_masks and is_free and (dtype.is_integer() or dtype == ir.DataType.BOOL)
    return style.padding if is_made_one or (style.is_plain and domain.usual == (0, 1) and is_free) else None


def _mask(shape: Sequence[int], padding: Padding) -> Array:
    """Padding on the right differs from row to row. Of several rows, the first has none."""
    rows, length = math.prod(shape[:-1]), shape[-1]
    places, kept = np.arange(length), np.full(rows, length)
    kept[rows > 1 :] = 1 + (length // 2 + np.arange(rows - (rows > 1))) % max(length - 1, 1)
    patterns = {
        "none": places >= 0,
        "right": places < kept[:, None],
        "left": places >= min(max(length // 3, 1), length - 1),
        "gaps": (places != length // 2) | (length < 3),
        "all": places < 0,
    }
    return np.broadcast_to(patterns[padding], (rows, length)).reshape(shape)


def _values(drawn: Array, position: int, dtype: ir.DataType, domain: Domain, style: Style, sizes: Sizes) -> Array:
    if dtype == ir.DataType.STRING:
        return np.array(style.words)[_spread(drawn, 0, len(style.words) - 1)]
    if dtype == ir.DataType.BOOL:
        values = np.asarray(style.floats(drawn, position) > 0, int)
    elif dtype.is_integer():
        values = _whole_numbers(drawn, style.integers(drawn, position), dtype, domain, style, sizes)
    else:
        values = style.floats(drawn, position)
        values = np.clip(values, dtype.min, dtype.max) if dtype.is_floating_point() else values
    if style.extreme is not None and domain.extremes:
        values = np.where(np.roll(drawn, 1) > _EXTREME_FROM, domain.extreme(style.extreme), values)
    if style.is_plain and (usual := [each for dim in domain.usual if (each := dims.evaluate(dim, sizes)) is not None]):
        values = np.array(usual)[_spread(drawn, 0, len(usual) - 1)]
    if listed := sorted(domain.assumed.values):
        nearest = np.abs(np.subtract.outer(values, listed)).argmin(-1)
        return np.asarray(np.take(listed, _spread(drawn, 0, len(listed) - 1) if style.spans else nearest))
    if domain.assumed.limits:
        low, high = domain.assumed.limits
        if style.spans and not domain.bounds and math.isfinite(high - low):
            values = low + (high - low) * _spread(drawn, 0, 1000) / 1000
        ends = (low, high) if dtype.is_floating_point() else (np.ceil(low), np.floor(high))
        values = np.clip(values, *ends)
    return values


def _whole_numbers(
    drawn: Array, values: Array, dtype: ir.DataType, domain: Domain, style: Style, sizes: Sizes
) -> Array:
    bounds = domain.bounds and [dims.evaluate(each, sizes) or 0 for each in domain.bounds]
    low, high = bounds or (int(dtype.min), min(int(dtype.max), 2**62))
    if style is NEGATIVE and domain.from_the_end:
        values = _spread(drawn, -high - 1, -1)
    elif (bounds or dtype.bitwidth <= 8) and style.spans:
        values = _spread(drawn, low, high)
    else:
        values = np.clip(abs(values) if low >= 0 else values, low, high)
    return np.where(domain.is_divisor & (values == 0), 1, values)


def equal_to(table: Array, feed: Mapping[str, Array], inputs: Mapping[str, Input]) -> dict[str, Array]:
    """`feed`, with the table in place of each input that may take any value and has room for it."""
    equal = dict(feed)
    for name, array in feed.items():
        if (
            replace(inputs[name].domain, extremes=()) == Domain()
            and inputs[name].fact.data is None
            and array.dtype.kind in "fi"
        ):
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
