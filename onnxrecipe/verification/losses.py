"""Measures how far a model's outputs have moved, after a change that is meant to move them a little."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import input_dims, shapes
from onnxrecipe.errors import UndecidedError, count
from onnxrecipe.graph.effects import MovedResults
from onnxrecipe.spec import dims
from onnxrecipe.verification import layers, rounding
from onnxrecipe.verification.compare import Tolerance, compare, worst
from onnxrecipe.verification.evidence import ChangedError, Finding
from onnxrecipe.verification.models import Outcome, Pair

_HOPELESS = 0.5  # an error of this share of the output itself is more than "a little"


class _Loss(NamedTuple):
    share: float
    text: str


def measure(pair: Pair, effect: MovedResults) -> Finding:
    """Only a stated tolerance makes it a test. The user's inputs decide if there are any, as in `rounding`."""
    outcomes = list(_outcomes(pair))
    if not outcomes:
        raise UndecidedError("the two models have no output in common")
    rounding.require_none_lost(pair, outcomes)
    names = dict.fromkeys(each.name for each in outcomes)
    first, *others = (_loss(name, [each for each in outcomes if each.name == name]) for name in names)
    furthest = max([first, *others])
    text = f"on {'your' if pair.real else 'seeded'} inputs, {first.text}"
    if furthest is not first:
        text += f"; {furthest.text}" + (f", the most of {count(len(names), 'output')}" if len(others) > 1 else "")
    if effect.tolerance is not None:
        if furthest.share > effect.tolerance:
            raise ChangedError(f"{text}, and the tolerance is {effect.tolerance:g}")
        return Finding("same", f"within the tolerance of {effect.tolerance:g}: {text}")
    if furthest.share < _HOPELESS:
        return Finding("ran", text)
    remedy = "a `tolerance`" if pair.real else "--inputs FILE.npz, or a `tolerance`"
    return Finding("doubt", f"{text}. The guess is that the model is still of use; settle it with {remedy}")


def _outcomes(pair: Pair) -> Iterator[Outcome]:
    """Without the outputs that hand on a cache, whose errors matter only as far as they show in the others."""
    model, caches = pair.before.model, input_dims.cache_names(pair.before.model)

    def is_cache(value: ir.Value) -> bool:
        shape = shapes.fact(model, value).shape or ()
        return any(dims.plain(symbol) in caches for dim in shape for symbol in dims.symbols(dim))

    outputs = pair.before.outputs
    names = [name for name, value in outputs.items() if not is_cache(value)] or list(outputs)
    runs = pair.original_runs(seeded=not pair.real, lifelike=True)
    for (case, old), new in zip(runs, pair.changed_results([case for case, _ in runs]), strict=True):
        for name in filter(new.__contains__, names):
            yield Outcome(case, name, old[name], new[name], compare(old[name], new[name], Tolerance(pair.usual)))


def _loss(name: str, outcomes: Sequence[Outcome]) -> _Loss:
    if not all(layers.are_alike(each.old, each.new) for each in outcomes):
        found = worst(each.difference for each in outcomes)
        return _Loss(0, f'"{name}" is the same') if found.same else _Loss(1, f'"{name}" differs: {found.text}')
    olds, news = ([np.asarray(getattr(each, side)) for each in outcomes] for side in ("old", "new"))
    if olds[0].dtype.kind != "f":
        changed = sum(np.count_nonzero(old != new) for old, new in zip(olds, news, strict=True))
        share = changed / max(sum(old.size for old in olds), 1)
        return _Loss(share, f'{share:.1%} of "{name}" differs')
    signal, _, noise = layers.energies(olds, news)
    share = math.sqrt(noise / signal) if signal else float(noise > 0)
    largest = max(each.difference.largest for each in outcomes)
    return _Loss(share, f'"{name}" is {share:.2%} off (root mean square; largest difference {largest:.2g})')
