"""Measures how far a model's outputs have moved, after a change that is meant to move them a little."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.analysis import input_dims, shapes
from onnxrecipe.errors import UndecidedError, count
from onnxrecipe.graph.effects import MovedResults
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.verification import layers, models, rounding
from onnxrecipe.verification.compare import Tolerance, compare, worst
from onnxrecipe.verification.evidence import ChangedError, Finding, doubt
from onnxrecipe.verification.models import Outcome, Pair

_HOPELESS = 0.5  # an error of this share of the output itself is more than "a little"


class _Loss(NamedTuple):
    share: float
    text: str


def measure(pair: Pair, effect: MovedResults) -> Finding:
    """Only a stated tolerance makes it a test. The user's inputs decide if there are any, as in `rounding`."""
    outputs = pair.before.outputs
    names = [name for name, value in outputs.items() if not _hands_on_cache(pair.before.model, value)] or list(outputs)
    trials = [_outcomes(pair, names)]
    for forced in pair.forcing():
        with suppress(UndecidedError):  # a branch that the original cannot run when it is forced shows nothing
            trials.append(_outcomes(forced, names))
    with suppress(UndecidedError), pair.after.runtime.optimizing():  # fused kernels may round the activations too
        trials.append(_outcomes(replace(pair, before=replace(pair.before), after=replace(pair.after)), names))
    if blank := models.blank_output([each for trial in trials for each in trial]):
        raise UndecidedError(blank)
    first, *others = (max(_loss(name, trial) for trial in trials) for name in names)
    furthest = max([first, *others], key=lambda loss: loss.share)
    text = f"on {'your' if pair.real else 'seeded'} inputs, {first.text}"
    if furthest is not first:
        text += f"; {furthest.text}" + (f", the most of {count(len(names), 'output')}" if len(others) > 1 else "")
    if len(names) < len(outputs):
        text += f"; the cache, in {count(len(outputs) - len(names), 'output')}, is left out"
    if effect.tolerance is not None:
        if not furthest.share <= effect.tolerance:
            raise ChangedError(f"{text}, and the tolerance is {effect.tolerance:g}")
        return Finding("same", f"within the tolerance of {effect.tolerance:g}: {text}")
    if furthest.share < _HOPELESS:
        return Finding("ran", text)
    remedy = "a `tolerance`" if pair.real else "--inputs FILE.npz, or a `tolerance`"
    return doubt("the model is still of use", f"Settle it with {remedy}", text)


def _hands_on_cache(model: Model, output: ir.Value) -> bool:
    """Whether it is a cache of the inputs with more joined on. Its errors matter only as they show in other outputs."""
    node = output.producer()
    if node is None or not (node.op_type == "Concat" or ("Attention" in node.op_type and output.index())):
        return False
    caches = input_dims.cache_names(model)
    for value in filter(None, node.inputs):
        if (copy := value.producer()) and copy.op_type in ("Concat", "Identity") and len(copy.inputs) == 1:
            value = copy.inputs[0] or value
        if value.is_graph_input() and not caches.isdisjoint(map(dims.plain, shapes.fact(model, value).shape or ())):
            return True
    return False


def _outcomes(pair: Pair, names: Sequence[str]) -> list[Outcome]:
    runs = pair.original_runs(seeded=not pair.real, lifelike=True)
    outcomes = [
        Outcome(case, name, old[name], new[name], compare(old[name], new[name], Tolerance(pair.usual)))
        for (case, old), new in zip(runs, pair.changed_results([case for case, _ in runs]), strict=True)
        for name in names
    ]
    rounding.require_none_lost(pair, outcomes)
    return outcomes


def _loss(name: str, trial: Sequence[Outcome]) -> _Loss:
    outcomes = [each for each in trial if each.name == name]
    if not all(layers.are_alike(each.old, each.new) for each in outcomes):
        found = worst(each.difference for each in outcomes)
        return _Loss(0, f'"{name}" is the same') if found.same else _Loss(1, f'"{name}" differs: {found.text}')
    olds, news = [np.asarray(each.old) for each in outcomes], [np.asarray(each.new) for each in outcomes]
    if olds[0].dtype.kind != "f":
        changed = sum(np.count_nonzero(old != new) for old, new in zip(olds, news, strict=True))
        share = changed / max(sum(old.size for old in olds), 1)
        return _Loss(share, f'{share:.1%} of "{name}" differs')
    signal, _, noise = layers.energies(olds, news)
    if not signal:  # there are only huge values, so those are the results
        signal, _, noise = layers.energies(olds, news, mask=math.inf)
    share = math.sqrt(noise / signal) if signal else float(noise > 0)
    largest = max(each.difference.largest for each in outcomes)
    return _Loss(share, f'"{name}" is {share:.2%} off (root mean square; largest difference {largest:.2g})')
