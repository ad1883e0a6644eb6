"""Checks a model whose precision changed. Each of its nodes rounds as on a device; see `execution.instrumentation`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.checks import comparison, layers, pairs
from onnxrecipe.checks.comparison import Outcome, WrongOutputError
from onnxrecipe.checks.evidence import ChangedError, Finding, doubt
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.checks.tolerance import ACROSS_TYPES, BFLOAT16, FLOAT16
from onnxrecipe.errors import UndecidedError
from onnxrecipe.execution.engines import Feed, Results, RunError
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import ChangedPrecision
from onnxrecipe.inputs import for_models
from onnxrecipe.inputs.for_models import Seeded
from onnxrecipe.inputs.values import Case
from onnxrecipe.spec import dtypes

_USUAL = {ir.DataType.FLOAT16: FLOAT16, ir.DataType.BFLOAT16: BFLOAT16}
_NOISY = 30  # decibels: from here down, a tensor has lost more than rounding once explains


def peaks(subject: Subject, users: Sequence[Case]) -> dict[str, float]:
    """The largest finite magnitude of each float tensor of the main graph, on seeded inputs and the user's."""
    model = subject.model
    made = (value for node in model.graph for value in node.outputs if not constants.is_const(model, value))
    floats = [value for value in (*model.inputs, *made) if shapes.fact(model, value).dtype == ir.DataType.FLOAT]

    def run(given: Sequence[Feed]) -> list[Results | RunError]:
        tracer = subject.tracer(given)
        found: list[dict[str, float]] = [{} for _ in given]
        for group in tracer.groups(floats):
            for mine, results in zip(found, tracer.get(group), strict=True):
                sizes = {} if isinstance(results, RunError) else {name: np.abs(each) for name, each in results.items()}
                mine |= {name: float(each.max(initial=0, where=np.isfinite(each))) for name, each in sizes.items()}
        return [tracer.errors.get(index, each) for index, each in enumerate(found)]

    results = [each for _, each in for_models.runs(subject, Seeded.ORDINARY, users, run=run)]
    return {name: max(each[name] for each in results) for name in results[0]}


def require_range(pair: Pair, effect: ChangedPrecision, observed: Mapping[str, float] | UndecidedError) -> Finding:
    if isinstance(observed, UndecidedError):
        raise observed
    for name in effect.narrowed:
        if observed.get(name, 0) > effect.dtype.max:
            node = pair.before.model.tensor(name).producer()
            what = f"the result of node {walk.title_with_op(node)}" if node else f'the input "{name}"'
            raise ChangedError(f"{what} reaches {observed[name]:.3g}, too large for {dtypes.name(effect.dtype)}")
    return Finding("ran", f"no tensor overflows on {'your inputs and ' if pair.users else ''}seeded inputs")


def require_close(pair: Pair, effect: ChangedPrecision) -> Finding:
    """Lost outputs refuse. Outputs that merely move do so only under a stated tolerance, and are a doubt otherwise.

    Noise can sway a model far more than its real data does, so the user's inputs decide if there are any.
    """
    judge = pair.comparison(effect.tolerance, ACROSS_TYPES * _USUAL.get(effect.dtype, 0))
    outcomes = list(judge.outcomes(pair.original_runs(Seeded.VARIED)))
    require_none_lost(pair, outcomes)
    judged = [each for each in outcomes if not pair.users or each.case.is_users]
    moved = next((each for each in judged if not each.difference.same), None)
    if moved is None:
        if blank := comparison.blank_output(judged):
            raise UndecidedError(blank)
        return pairs.agreement(pair, judged)
    text = f"{WrongOutputError(moved)}{_where_it_begins(pair, moved)}"
    if effect.tolerance is not None:
        raise ChangedError(text, moved.example())
    guess = "this loss is acceptable" if pair.users else "real data fares better than noise"
    return doubted_loss(pair, guess, f"on {moved.case.text}, {text}")


def doubted_loss(pair: Pair, guess: str, measured: str) -> Finding:
    remedy = "a `tolerance`" if pair.users else "--inputs FILE.npz, or a `tolerance`"
    return doubt(guess, f"Settle it with {remedy}", measured)._replace(on_users_inputs=bool(pair.users))


def require_none_lost(pair: Pair, outcomes: Sequence[Outcome]) -> None:
    for outcome in outcomes:
        if loss := _loss(outcome):
            raise ChangedError(f'output "{outcome.name}" {loss}{_where_it_begins(pair, outcome)}', outcome.example())


def _loss(outcome: Outcome) -> str | None:
    old, new = outcome.old, outcome.new
    if not isinstance(old, np.ndarray) or not isinstance(new, np.ndarray) or old.dtype.kind != "f":
        return None
    finite = np.isfinite(old) if old.shape == new.shape else np.isfinite(old).all()
    if number := np.count_nonzero(finite & ~np.isfinite(new)):
        return f"is infinite or no number in {number:,} of {new.size:,} values"
    return "is all 0" if old.size > 1 and not outcome.difference.same and old.any() and not new.any() else None


def _where_it_begins(pair: Pair, outcome: Outcome) -> str:
    feeds = [outcome.case.feed]
    for layer in layers.layers(pair, layers.by_name(pair), feeds, feeds, None):
        if layer.decibels is not None and not layer.decibels > _NOISY and not layer.difference.same:
            return f"; the loss begins at node {layer.node}"
    node = pair.before.outputs[outcome.name].producer()
    return f"; it comes from node {walk.title_with_op(node)}" if node else ""
