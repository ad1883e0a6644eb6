"""Compares two models tensor by tensor, to show where they part."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import constants
from onnxrecipe.checks import comparison
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.checks.tolerance import MASK, Difference, Tolerance, compare, worst
from onnxrecipe.execution.engines import Datum, Feed, RunError
from onnxrecipe.graph import walk
from onnxrecipe.spec.dtypes import Array

Counterparts = Mapping[ir.Value, Sequence[ir.Value]]  # for a tensor of the first model, those that may stand for it
_SLICE = 1 << 18  # elements that are widened to float64 at a time
_EXACT = 140.0  # decibels: float32 cannot tell more


class Layer(Struct, frozen=True):
    value: ir.Value  # of the first model
    difference: Difference
    cosine: float | None  # None where the two are not arrays of numbers of one shape
    decibels: float | None  # the signal-to-noise ratio

    @property
    def node(self) -> str:
        node = self.value.producer()
        return walk.title_with_op(node) if node else ""


def by_name(pair: Pair) -> Counterparts:
    first, second = pair.before.model, pair.after.model
    made = (value for node in first.graph for value in node.outputs if not constants.is_const(first, value))
    found = {value: second.find(pair.renamed.get(str(value.name), str(value.name))) for value in made if value.name}
    return {value: [other] for value, other in found.items() if other is not None and other.producer()}


def layers(
    pair: Pair, counterparts: Counterparts, before: Sequence[Feed], after: Sequence[Feed], stated: float | None
) -> Iterator[Layer]:
    """In the order of `counterparts`. It ends early where either model cannot run."""
    old_tracer, new_tracer = pair.before.tracer(before), pair.after.tracer(after)
    for group in old_tracer.groups(counterparts):
        try:
            results = old_tracer.get(group), new_tracer.get([each for value in group for each in counterparts[value]])
        except RunError:
            return
        olds, news = ([each for each in side if not isinstance(each, RunError)] for side in results)
        if old_tracer.errors or new_tracer.errors:
            return
        for value in group:
            tolerance = comparison.tolerance_for(pair.before.model, value, pair.usual, stated)
            options = [
                _layer(
                    value, [each[str(value.name)] for each in olds], [each[str(other.name)] for each in news], tolerance
                )
                for other in counterparts[value]
            ]
            yield min(options, key=lambda layer: (not layer.difference.same, layer.difference.largest))


def first_divergence(found: Sequence[Layer], wrong: Sequence[ir.Value]) -> Layer | None:
    """The first that differs, of those from which the difference leads on to the `wrong` tensors."""
    agreeing = {layer.value for layer in found if layer.difference.same}
    suspects = set(walk.upstream(wrong, agreeing.__contains__))
    return next((each for each in found if each.value not in agreeing and each.value.producer() in suspects), None)


def largest_losses(found: Sequence[Layer], most: int) -> list[Layer]:
    """The layers whose signal-to-noise ratio is furthest below that of what they read, in their order."""
    ratios: dict[ir.Value, float] = {}
    losses = {}
    for index, layer in enumerate(found):
        sources = list(walk.upstream([layer.value], ratios.__contains__))
        ratio = -_EXACT if layer.decibels is None or math.isnan(layer.decibels) else max(layer.decibels, -_EXACT)
        ratios[layer.value] = _EXACT if layer.difference.largest == 0 else min(ratio, _EXACT)
        before = min((ratios[each] for node in sources for each in walk.reads(node) if each in ratios), default=_EXACT)
        losses[index] = before - ratios[layer.value]
    worst_first = sorted((index for index in losses if losses[index] > 0), key=lambda index: -losses[index])
    return [found[index] for index in sorted(worst_first[:most])]


def _layer(value: ir.Value, olds: Sequence[Datum], news: Sequence[Datum], tolerance: Tolerance) -> Layer:
    difference = worst(compare(old, new, tolerance) for old, new in zip(olds, news, strict=True))
    if not all(map(are_alike, olds, news)):
        return Layer(value, difference, None, None)
    signal, other, noise = energies(olds, news)
    with np.errstate(all="ignore"):
        product = (signal + other - noise) / 2
        cosine = product / math.sqrt(signal * other) if signal * other else float(signal == other)
        return Layer(value, difference, cosine, float(10 * np.log10(np.divide(signal, noise))) if noise else math.inf)


def are_alike(old: Datum, new: Datum) -> bool:
    are_arrays = isinstance(old, np.ndarray) and isinstance(new, np.ndarray)
    return are_arrays and old.shape == new.shape and old.dtype.kind in "fiub" and new.dtype.kind in "fiub"


def energies(olds: Sequence[Array], news: Sequence[Array], mask: float = MASK) -> tuple[float, float, float]:
    """The sums of squares of each side and of their difference, without where the first is a mask or no number."""
    sums = np.zeros(3)
    for old, new in zip(map(np.ravel, olds), map(np.ravel, news), strict=True):
        for start in range(0, old.size, _SLICE):
            a, b = (each[start : start + _SLICE].astype(np.float64) for each in (old, new))
            counts = np.abs(a) < mask
            with np.errstate(all="ignore"):
                sums += [np.square(each[counts]).sum() for each in (a, b, a - b)]
    return float(sums[0]), float(sums[1]), float(sums[2])
