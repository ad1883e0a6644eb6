"""Checks a new batch: each sample has to get what the original gives it alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis import constants
from onnxrecipe.checks import comparison, pairs
from onnxrecipe.checks.evidence import ChangedError, Finding
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.checks.tolerance import Tolerance, compare
from onnxrecipe.errors import UndecidedError
from onnxrecipe.execution.engines import Datum, Feed, Results, RunError, run_all
from onnxrecipe.graph import walk
from onnxrecipe.inputs.values import Case
from onnxrecipe.spec import dims
from onnxrecipe.spec.dtypes import Array

_DYNAMIC_BATCH = 3


class _Batching(Struct, frozen=True):
    axes: Mapping[str, int]  # of the batch, in each input that has one
    size: int
    group: int  # the samples that the old model takes at once

    def parts(self, feed: Feed) -> list[Feed]:
        picks = [np.arange(start, start + self.group) % self.size for start in range(0, self.size, self.group)]
        return [self._taken(feed, pick) for pick in picks]

    def filled(self, feed: Feed) -> Feed:
        """A batch of the samples in `feed`, repeated as often as it takes."""
        return self._taken(feed, np.arange(self.size))

    def _taken(self, feed: Feed, pick: Array) -> Feed:
        axes = self.axes
        return {name: each.take(pick, axes[name], mode="wrap") if name in axes else each for name, each in feed.items()}

    def joined(self, parts: Sequence[Datum], whole: Datum) -> list[Datum]:
        """What the parts could add up to. The batch may lie along any axis, be a new first one, or not get there."""
        if not isinstance(whole, np.ndarray):
            return [[item for part in parts for item in part][: self.size]]
        options = []
        if self.group == 1 and all(part.shape == whole.shape[1:] for part in parts):
            options.append(np.stack(parts))
        for axis in range(whole.ndim if all(part.ndim == whole.ndim for part in parts) else 0):
            if len({part.shape[:axis] + part.shape[axis + 1 :] for part in (*parts, whole)}) == 1:
                joined = np.concatenate(parts, axis)
                options.append(joined.take(range(joined.shape[axis] * self.size // (len(parts) * self.group)), axis))
        if all(part.shape == whole.shape for part in parts):
            options.append(max(parts, key=lambda part: compare(part, whole, Tolerance()).largest))
        return options


def require_same_samples(pair: Pair, axes: Mapping[str, int], stated: float | None) -> Finding:
    before, after = pair.before, pair.after
    name, axis = next(iter(axes.items()))
    old, new = ((model.inputs[name].shape or ())[axis] for model in (before, after))
    size = new if isinstance(new, int) else _DYNAMIC_BATCH if old != _DYNAMIC_BATCH else 2
    batching, facts = _Batching(axes, size, old if isinstance(old, int) else 1), dict(after.inputs)
    for name, axis in axes.items():
        shape = facts[name].shape or ()
        facts[name] = facts[name]._replace(shape=(*shape[:axis], size, *shape[axis + 1 :]))
    runs = pairs.changed_runs(pair, facts, [replace(case, feed=batching.filled(case.feed)) for case in pair.users])
    if before.is_random:
        return Finding("ran", f"runs on a batch of {size}; the model is random, so its samples were not compared")
    try:
        largest = max(_largest_difference(pair, batching, case, results, stated) for case, results in runs)
    except ChangedError as error:
        if dims.is_symbolic(old):  # nothing was repaired, so the original does the same
            raise UndecidedError(f"it runs, but the original itself mixes its samples: {error}") from None
        raise
    text = f"a batch of {size} gives what the original gives sample by sample, largest difference {largest:.2g}"
    return Finding("same", text, on_users_inputs=bool(pair.users))


def _largest_difference(pair: Pair, batching: _Batching, case: Case, actual: Results, stated: float | None) -> float:
    tolerances = pair.comparison(stated).tolerances

    def nearest(name: str, parts: Sequence[Datum]) -> Datum:
        options = batching.joined(parts, actual[name]) or parts[:1]
        differences = [compare(each, actual[name], tolerances[name]) for each in options]
        return options[min(range(len(options)), key=lambda at: (not differences[at].same, differences[at].largest))]

    def sample_by_sample(feeds: Sequence[Feed]) -> list[Results]:
        each_feed = (run_all(pair.before.run, batching.parts(feed)) for feed in feeds)
        return [{name: nearest(name, [part[name] for part in parts]) for name in tolerances} for parts in each_feed]

    judge = comparison.Comparison(sample_by_sample, lambda _: [actual], pair.after.title, tolerances)
    try:
        return comparison.largest(judge.require([(case, sample_by_sample([case.feed])[0])]))
    except comparison.WrongOutputError as error:
        wrong = error.outcome
        culprit = _first_mixer(pair, batching, case.feed) if batching.size % batching.group == 0 else None
        message = f'output "{wrong.name}" for a batch of {batching.size} is not what the samples give one by one'
        beginning = f"; it begins at {culprit}" if culprit else ""
        raise ChangedError(f"{message}: {wrong.difference.text}{beginning}", wrong.example()) from None


def _first_mixer(pair: Pair, batching: _Batching, feed: Feed) -> str | None:
    """The first node whose values for the batch, in whatever order, are not those for its samples."""
    before, after = pair.before.model, pair.after.model
    made = (value for node in after.graph for value in node.outputs if not constants.is_const(after, value))
    olds = {value: old for value in made if (old := before.find(str(value.name)))}
    old_tracer, new_tracer = pair.before.tracer(batching.parts(feed)), pair.after.tracer([feed])
    for group in new_tracer.groups(olds):
        try:
            parts, [batch] = old_tracer.get([olds[value] for value in group]), new_tracer.get(group)
        except RunError:
            return None
        if old_tracer.errors or isinstance(batch, RunError):
            return None
        for value in group:
            whole, each = (
                batch[str(value.name)],
                [part[str(value.name)] for part in parts if not isinstance(part, RunError)],
            )
            if isinstance(whole, np.ndarray) and whole.dtype.kind == "f" and (node := value.producer()):
                wanted = [np.concatenate(each, None)] if whole.size != each[0].size else each
                tolerance = comparison.tolerance_for(after, value, pair.usual, None)
                if not all(compare(np.sort(x, None), np.sort(whole, None), tolerance).same for x in wanted):
                    gives = f"which gave {list(each[0].shape)} and gives {list(whole.shape)}"
                    gives = "which gives one result for all samples" if whole.size == each[0].size else gives
                    return f"node {walk.title_with_op(node)}, {gives}"
    return None
