"""Fits lines and waves to the values of a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxrecipe.spec.dtypes import Array

_INTERVALS = (1, 2, math.pi, 2 * math.pi)  # that normalised coordinates span
_FAR_OFF = 0.5  # a value that is so far from its wave is of another one


class Term(NamedTuple):
    """At position i of n along an axis, it is `step * (i + offset - back * n)`, and perhaps that over `n - fewer`."""

    axis: int
    step: Array
    offset: float = 0
    back: float = 0
    fewer: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.fewer is None and self.offset % 1 == 0


def fit_linear(array: Array, axes: Sequence[int], noise: float) -> tuple[Array, list[Term]] | None:
    """What is left at the origin, and a term for each axis."""
    corner = tuple(slice(1) if axis in axes else slice(None) for axis in range(array.ndim))
    first, steps = array[corner], {}
    for axis in axes:
        last = np.moveaxis(np.moveaxis(array, axis, 0)[-1:], 0, axis)[corner]
        steps[axis] = (last - first) / (array.shape[axis] - 1)
    rounded = _halves(first), {axis: _halves(step) for axis, step in steps.items()}
    if _gives(array, *rounded, noise):
        first, steps = rounded
    elif min(array.shape[axis] for axis in axes) < 3 or not _gives(array, first, steps, 2 * noise):
        return None  # any two values lie on a line
    terms = [_term(axis, array.shape[axis], first, step, noise) for axis, step in steps.items()]
    at_zero = (each.step * (each.offset - each.back * array.shape[each.axis]) / _divisor(each, array) for each in terms)
    return first - sum(at_zero), terms


def _divisor(term: Term, array: Array) -> int:
    return 1 if term.fewer is None else int(array.shape[term.axis]) - term.fewer


def _halves(array: Array) -> Array:
    return np.asarray(np.round(2 * array) / 2)


def _gives(array: Array, first: Array, steps: dict[int, Array], noise: float) -> bool:
    places = np.indices(array.shape, sparse=True)
    return bool(np.all(np.abs(first + sum(step * places[axis] for axis, step in steps.items()) - array) <= noise))


def _term(axis: int, size: int, first: Array, step: Array, noise: float) -> Term:
    """What stays as the size changes: the interval, the last value, the middle, or else the first value."""
    moving = np.abs(step) > noise / size
    start, stride = first[moving], step[moving]

    def is_near(values: Array, *choices: float) -> bool:
        return any(np.allclose(values, each, 1e-4, 2 * noise) for each in choices)

    if np.any(stride % 1):
        if is_near(np.abs(stride) * (size - 1), *_INTERVALS):
            return Term(axis, step * (size - 1), fewer=1)
        if is_near(np.abs(stride) * size, *_INTERVALS):
            offset = next((each for each in (0.5, 1) if is_near(start - each * stride, 0, -1)), 0)
            return Term(axis, step * size, offset, fewer=0)
    end = start + stride * (size - 1)
    if is_near(end, 0):
        return Term(axis, step, offset=1, back=1)
    return Term(axis, step, offset=0.5, back=0.5) if is_near(start + end, 0) else Term(axis, step)


class Waves(NamedTuple):
    rates: Array
    is_cosine: Array
    doubts: Array  # how far off each rate may be

    def error_at(self, length: int) -> float:
        slopes = np.where(self.is_cosine, np.minimum((np.abs(self.rates) + self.doubts) * length, 1), 1)
        return float(np.max(self.doubts * length * slopes))


def fit_waves(array: Array, axis: int, noise: float) -> Waves | None:
    """Each column has to be a sine or a cosine that begins at the angle 0."""
    size, first = array.shape[axis], array.take([0], axis)
    is_cosine = first == 1
    if size < 4 or not np.all(is_cosine | (first == 0)) or np.abs(array).max() > 1:
        return None
    rates, doubts = np.zeros_like(first), np.ones_like(first)
    for position in sorted({*(1 << power for power in range((size - 1).bit_length())), size - 1}):
        # The furthest row tells a rate best, as long as the wave has not turned by then.
        value = array.take([position], axis)
        angle = np.where(is_cosine, np.arccos(value), np.arcsin(value))
        doubt = noise / np.sqrt(np.maximum(1 - value**2, noise)) / position
        is_better = (np.abs(rates) * position < np.where(is_cosine, 3, 1.4)) & (doubt <= doubts)
        rates, doubts = np.where(is_better, angle / position, rates), np.where(is_better, doubt, doubts)
    places: Array = np.indices(array.shape, sparse=True)[axis]
    rates, doubts = _refined(array, axis, Waves(rates, is_cosine, doubts), noise)
    errors = np.abs(np.where(is_cosine, np.cos(rates * places), np.sin(rates * places)) - array)
    if not np.all(errors <= min(4 * size * noise, _FAR_OFF)):
        return None
    unexplained = (errors - 2 * noise) / np.maximum(places, 1)  # as where the angles were rounded too
    return Waves(rates, is_cosine, np.maximum(doubts, unexplained.max(axis, keepdims=True)))


def _refined(array: Array, axis: int, waves: Waves, noise: float) -> tuple[Array, Array]:
    """A quick wave turns within a few rows. So ever more rows correct its rate, by least squares."""
    rates, is_cosine, doubts = waves
    for power in range(2, (array.shape[axis] - 1).bit_length() + 1):
        rows = array.take(range(min(1 << power, array.shape[axis])), axis)
        places: Array = np.indices(rows.shape, sparse=True)[axis]
        sines, cosines = np.sin(rates * places), np.cos(rates * places)
        slopes, errors = places * np.where(is_cosine, -sines, cosines), rows - np.where(is_cosine, cosines, sines)
        steepest = np.abs(slopes).max(axis, keepdims=True)
        step = (slopes * errors).sum(axis, keepdims=True) / (slopes**2).sum(axis, keepdims=True)
        doubt = noise / steepest + np.abs(rates) * 2.0**-23  # the angles were worked out in float32
        is_better = (np.abs(rates) * places.max() > 1) & (doubt < doubts)
        rates, doubts = np.where(is_better, rates + step, rates), np.where(is_better, doubt, doubts)
    return rates, doubts
