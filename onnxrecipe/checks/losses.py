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
from onnxrecipe.checks import comparison, layers, precision
from onnxrecipe.checks.comparison import Outcome
from onnxrecipe.checks.evidence import ChangedError, Finding
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.checks.tolerance import worst
from onnxrecipe.errors import UndecidedError, count
from onnxrecipe.execution.engines import Engine
from onnxrecipe.graph.effects import MovedResults
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs.for_models import Seeded
from onnxrecipe.spec import dims

_HOPELESS = 0.5  # an error of this share of the output itself is more than "a little"


class _Loss(NamedTuple):
    share: float
    text: str


def measure(pair: Pair, effect: MovedResults, optimizing: Engine) -> Finding:
    """Only a stated tolerance makes it a test. The user's inputs decide if there are any, as in `precision`."""
    outputs = pair.before.outputs
    names = [name for name, value in outputs.items() if not _hands_on_cache(pair.before.model, value)] or list(outputs)
    trials = [_outcomes(pair, names)]
    before, after = (replace(each, engines=[optimizing]) for each in (pair.before, pair.after))
    for other in (*pair.forcing(), replace(pair, before=before, after=after)):  # fused kernels may round more
        with suppress(UndecidedError):  # a branch that the original cannot run when it is forced shows nothing
            trials.append(_outcomes(other, names))
    if blank := comparison.blank_output([each for trial in trials for each in trial]):
        raise UndecidedError(blank)
    first, *others = (max(_loss(name, trial) for trial in trials) for name in names)
    furthest = max([first, *others], key=lambda loss: loss.share)
    text = f"on {'your' if pair.users else 'seeded'} inputs, {first.text}"
    if furthest is not first:
        text += f"; {furthest.text}" + (f", the most of {count(len(names), 'output')}" if len(others) > 1 else "")
    if len(names) < len(outputs):
        text += f"; the cache, in {count(len(outputs) - len(names), 'output')}, is left out"
    if effect.tolerance is not None:
        if not furthest.share <= effect.tolerance:
            raise ChangedError(f"{text}, and the tolerance is {effect.tolerance:g}")
        text = f"within the tolerance of {effect.tolerance:g}: {text}"
    elif not furthest.share < _HOPELESS:
        return precision.doubted_loss(pair, "the model is still of use", text)
    return Finding("ran" if effect.tolerance is None else "same", text, on_users_inputs=bool(pair.users))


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
    runs = pair.original_runs(Seeded.NONE if pair.users else Seeded.LIFELIKE)
    outcomes = [each for each in replace(pair.comparison(None), original=None).outcomes(runs) if each.name in names]
    precision.require_none_lost(pair, outcomes)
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
