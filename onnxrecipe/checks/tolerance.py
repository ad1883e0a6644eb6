"""Are two results the same, within a tolerance?"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.execution.engines import Datum
from onnxrecipe.spec.dtypes import Array

# The usual tolerances. Rounding adds up from layer to layer.
MATCH, MODEL, FLOAT16, BFLOAT16 = 1e-4, 1e-3, 1e-2, 8e-2
ACROSS_TYPES = 5  # times more for a whole model in halves, against float32
MASK = 1e9  # from here on, a value stands for infinity and says nothing of the others
_MASK_SIZES = 4  # powers of 2 that masks may lie in, as when several are added
_SMALLEST_SCALE = 1e-6  # below this, values are rounding noise around zero
_CHANNEL = 16  # values; fewer say too little of their typical size
_FAR = 0.1  # of its own size: no rounding moves a value that much
_STEP_SHARE = 0.1  # of the values may be one quantization step off. A wrong zero point or rounding moves half or all.


class Tolerance(Struct, frozen=True):
    """A value may be off by the tolerance times the sum of its own size and the typical size of its channel."""

    usual: float = MATCH
    stated: float | None = None
    known_size: float = 0  # the largest value that the tensor took on other inputs
    step: float = 0  # of its quantization
    slack: Array | float = 0  # for rounding, where the original itself is that sensitive
    rare: float = 0  # the share of whole numbers that may differ, as at near ties
    typical: float = 0.1  # the share of a channel's largest value that is its typical size
    divides: bool = False  # it is a divisor, or goes into a Log, so even a tiny value has to keep its size


class Difference(Struct, frozen=True):
    same: bool
    largest: float
    text: str
    at: tuple[int, ...] | None = None  # of the value that is furthest off, if any is wrong


EQUAL = Difference(True, 0, "equal")


def usual(types: Container[ir.DataType | None], otherwise: float) -> float:
    return BFLOAT16 if ir.DataType.BFLOAT16 in types else FLOAT16 if ir.DataType.FLOAT16 in types else otherwise


def compare(expected: Datum, actual: Datum, tolerance: Tolerance) -> Difference:
    if isinstance(expected, list | dict) or isinstance(actual, list | dict):
        return _compare_parts(expected, actual, tolerance)
    if expected is None or actual is None:
        return EQUAL if expected is actual else Difference(False, np.inf, "one of the two is absent")
    a, b = np.asarray(expected), np.asarray(actual)
    if a.shape != b.shape:
        return Difference(False, np.inf, f"the shape was {list(a.shape)} and is {list(b.shape)}")
    if np.array_equal(a, b):
        return EQUAL
    is_numeric = a.dtype.kind not in "OUSc" and b.dtype.kind not in "OUSc"
    if is_numeric and (a.dtype.kind not in "iub" or tolerance.stated is not None or tolerance.step):
        with np.errstate(all="ignore"):
            return _compare_numbers(a, b, tolerance)
    wrong = a != b
    number = int(np.count_nonzero(wrong))
    same = number <= tolerance.rare * a.size
    return Difference(same, 0 if same else np.inf, f"{number:,} of {a.size:,} values differ", _position(wrong))


def _compare_numbers(old: Array, new: Array, tolerance: Tolerance) -> Difference:
    is_whole, is_half = old.dtype.kind in "iub", np.float16 in (old.dtype, new.dtype)
    allowed = tolerance.stated
    if allowed is None:
        allowed = 0 if is_whole else max(tolerance.usual, FLOAT16 if is_half else 0)
    wide = np.float64 if is_whole or np.float64 in (old.dtype, new.dtype) else np.float32
    a: Array = np.atleast_1d(old).astype(wide, copy=False)
    b: Array = np.atleast_1d(new).astype(wide, copy=False)
    gaps, sizes = np.abs(a - b), np.abs(a)
    if not np.isfinite(gaps.max()):
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf))
    if not sizes.max() < MASK:
        masks_too = np.nan_to_num(sizes, posinf=0)
        sizes = _without_masks(masks_too)
    else:
        masks_too = sizes
    # The typical size is at least 1, since a small value is often what is left of larger ones. Under the usual
    # tolerance it is never more than the largest value, so that a tensor of tiny values is judged too.
    peak = max(float(masks_too.max()), tolerance.known_size)
    floor = 1.0 if tolerance.stated is not None or not peak else min(max(peak, _SMALLEST_SCALE), 1)
    largest = float(gaps.max())
    text = f"largest difference {largest:.3g} (tolerance {allowed:g})"
    if largest > allowed * floor:
        beyond = (
            gaps
            - allowed * (masks_too + np.maximum(tolerance.typical * _channel_peaks(sizes), floor))
            - tolerance.slack
        )
        wrong = (beyond > 0) | np.isinf(gaps)
        if number := int(np.count_nonzero(wrong)):
            if number <= max(1, _STEP_SHARE * a.size) and beyond.max() <= 1.001 * tolerance.step:
                return Difference(True, largest, f"{number:,} of {a.size:,} values are one quantization step off")
            at = _position(np.where(wrong, gaps, 0))[: old.ndim]
            return Difference(False, largest, f"{text}, in {number:,} of {a.size:,} values", at)
    if tolerance.stated is None and not is_whole and tolerance.divides:
        far = (gaps - tolerance.slack - tolerance.step > _FAR * masks_too) & (masks_too > np.finfo(old.dtype).tiny)
        if far.any():
            text = f"{far.sum():,} of {a.size:,} values are far off for their size, which a later division or Log shows"
            return Difference(False, largest, text, _position(far)[: old.ndim])
    if tolerance.stated is None and not is_whole and largest > _SMALLEST_SCALE:
        share = min(max(4 * allowed, _FAR), 0.5)
        lost = _lost_channels(a, gaps - tolerance.slack - tolerance.step, share, largest)
        return next(lost, Difference(True, largest, text))
    return Difference(True, largest, text) if largest else EQUAL


def _without_masks(finite: Array) -> Array:
    """Masks come in a few sizes. Where most values are huge, and of many sizes, they are ordinary results."""
    huge = finite[finite >= MASK]
    _, exponents = np.frexp(huge)
    if 2 * huge.size > np.count_nonzero(finite) and len(np.unique(exponents)) > _MASK_SIZES:
        return finite
    return np.where(finite < MASK, finite, 0)


def _channel_axes(array: Array) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each axis that could be that of the channels, with all the others."""
    for axis, size in enumerate(array.shape):
        if size > 1 and array.size // size >= _CHANNEL:
            yield axis, tuple(each for each in range(array.ndim) if each != axis)


def _channel_peaks(sizes: Array) -> Array:
    """The largest value in each value's channel, so that boxes do not hide scores.

    Any axis may be that of the channels, and the strictest counts. A channel that is much smaller than most, such as a
    dead one, holds their rounding noise, so it counts as a tenth of the median.
    """
    typical = np.asarray(sizes.max())
    for _, others in _channel_axes(sizes):
        peaks = sizes.max(others, keepdims=True)
        typical = np.minimum(typical, np.maximum(peaks, np.median(peaks) / 10))
    return np.asarray(typical)


def _lost_channels(a: Array, gaps: Array, share: float, largest: float) -> Iterator[Difference]:
    """Small values of one sign, such as scores, are no rounding noise. Most of them must not be off by that share."""
    far = gaps > np.maximum(np.abs(a) * share, _SMALLEST_SCALE)
    for axis, others in _channel_axes(a) if far.any() else ():
        one_signed = (a.min(others) > 0) | (a.max(others) < 0)
        if (lost := one_signed & (far.mean(others) > 0.5)).any():
            text = f"{lost.sum():,} of {lost.size:,} channels along axis {axis} are far off, for their size"
            yield Difference(False, largest, text, _position(np.where(np.expand_dims(lost, others), gaps, 0)))


def _position(weights: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(weights), weights.shape)))


def _compare_parts(expected: Datum, actual: Datum, tolerance: Tolerance) -> Difference:
    """Sequences and maps."""
    if (
        type(expected) is not type(actual)
        or len(expected) != len(actual)
        or (isinstance(expected, dict) and expected.keys() != actual.keys())
    ):
        return Difference(False, np.inf, "the two have different entries")
    keys = expected if isinstance(expected, dict) else range(len(expected))
    found = worst(compare(expected[key], actual[key], tolerance) for key in keys)
    return Difference(found.same, found.largest, found.text)


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda each: (not each.same, each.largest), default=EQUAL)


def widest(stated: Iterable[float | None]) -> float | None:
    """Of the tolerances that some steps have stated; None if none has."""
    return max((each for each in stated if each is not None), default=None)
