"""A decoder with fixed caches has to generate what the original does. Each is fed its own caches, step after step.

The places that are not filled yet hold noise, and the first step is padded in front if it has room for that.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.checks import comparison
from onnxrecipe.checks.comparison import Outcome
from onnxrecipe.checks.evidence import ChangedError, Finding, doubt
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.errors import UndecidedError, count
from onnxrecipe.execution.engines import Feed, Results, RunError, UnsupportedError, run_all
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.graph.effects import FixedCaches
from onnxrecipe.inputs import for_models
from onnxrecipe.inputs.for_models import Seeded
from onnxrecipe.inputs.values import Case
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.dtypes import Array

_STEPS = 3
_PROMPT = 3  # tokens, in a step that is padded
_MOST_RUNS = 8  # of an original that takes fewer tokens at a time, for one step


def require_same(pair: Pair, effect: FixedCaches) -> Finding:
    generation = _Generation(pair, effect)
    past = generation.size(pair.before, effect.caches[0].input, effect.caches[0].axis)
    for filled in [past] if isinstance(past, int) else [0, 1]:  # some exports take no empty cache
        try:
            steps = list(generation.steps(filled))
        except UnsupportedError:
            raise
        except UndecidedError as error:
            why = error.message
        else:
            largest = comparison.largest([outcome for step in steps for outcome in step])
            return Finding("same", f"same results in {count(len(steps), 'step')}, largest difference {largest:.2g}")
    return doubt(
        "the new model generates what the old one does",
        "Use an export with dynamic dims that onnxruntime runs",
        measured=why,
    )


class _Generation(Struct):
    pair: Pair
    effect: FixedCaches

    def size(self, subject: Subject, name: str, axis: int) -> Dim:
        return (subject.inputs[name].shape or ())[axis]

    def steps(self, filled: int) -> Iterator[list[Outcome]]:
        """`filled` places of the caches are so from the start."""
        before, after, effect = self.pair.before, self.pair.after, self.effect
        cache, of_tokens = effect.caches[0], next(iter(effect.token_axes.items()))
        length, tokens = self.size(after, cache.input, cache.axis), self.size(after, *of_tokens)
        at_once, can_grow = (
            self.size(before, *of_tokens),
            not isinstance(self.size(before, cache.input, cache.axis), int),
        )
        if filled > length or (isinstance(at_once, int) and at_once > tokens):
            raise UndecidedError("the original is static, and takes more than the new sizes hold")
        seeded = self._seeded(tokens)
        new_caches = {each.input: seeded[each.input] for each in effect.caches}
        old_caches = {each.input: _last(seeded[each.input], each.axis, filled) for each in effect.caches}
        for step in range(_STEPS):
            chunk = at_once if isinstance(at_once, int) else tokens if filled else min(max(tokens - 1, 1), _PROMPT)
            padding = 0 if filled else tokens - chunk * max(min(tokens - 1, _PROMPT) // chunk, 1)
            starts = range(padding, tokens - chunk + 1, chunk)[: _MOST_RUNS if can_grow else 1]
            mask = np.concatenate([np.arange(length) >= length - filled, np.arange(tokens) >= padding])
            positions = np.maximum(np.arange(tokens) + filled - padding, 0)
            feed = self._feed(
                after, {**seeded, **self._text(seeded, step * tokens, tokens), **new_caches}, mask, positions
            )
            for start in starts:
                filled += chunk
                arrays = {**seeded, **self._text(seeded, step * tokens + start, chunk), **old_caches}
                [old] = run_all(before.run, [self._feed(before, arrays, np.ones(filled), positions[start:][:chunk])])
                old_caches = {each.input: old[each.output] for each in effect.caches}
            new, unmatched = self._run_new(feed), tokens - starts[-1] - chunk
            new_caches = {each.input: new[each.output] for each in effect.caches}
            yield self._compare(Case(feed, f"seeded tokens, at step {step + 1}"), old, new, unmatched)
            if unmatched or filled > length or not can_grow:
                return

    def _text(self, seeded: Feed, start: int, number: int) -> Feed:
        return {
            name: seeded[name].take(range(start, start + number), axis) for name, axis in self.effect.token_axes.items()
        }

    def _seeded(self, tokens: int) -> Feed:
        """With the tokens of all steps."""
        facts = dict(self.pair.after.inputs)
        for name, axis in self.effect.token_axes.items():
            shape = facts[name].shape or ()
            facts[name] = facts[name]._replace(shape=(*shape[:axis], _STEPS * tokens, *shape[axis + 1 :]))
        runs = for_models.runs(self.pair.after, Seeded.ORDINARY, facts=facts, run=lambda feeds: [{}] * len(feeds))
        return runs[0][0].feed

    def _feed(self, subject: Subject, arrays: Feed, mask: Array, positions: Array) -> Feed:
        effect, batch = self.effect, len(arrays[next(iter(self.effect.token_axes))])
        rows = {effect.mask: np.tile(mask, [batch, 1]), effect.positions: np.tile(positions, [batch, 1])}
        feed = {}
        for name, fact in subject.inputs.items():
            is_row = name in rows and (name == effect.mask or len(fact.shape or ()) == 2)
            feed[name] = rows[name] if is_row else positions if name in rows else arrays[name]
        return feed

    def _run_new(self, feed: Feed) -> Results:
        try:
            return run_all(self.pair.after.run, [feed])[0]
        except UnsupportedError:
            raise
        except RunError as error:
            raise ChangedError(f"the changed model does not run: {error.cause}", broken=True) from None

    def _compare(self, case: Case, old: Results, new: Results, unmatched: int) -> list[Outcome]:
        """The newest places and tokens that both have. The original has not seen the `unmatched` last ones."""
        axes = {each.output: each.axis for each in self.effect.caches}
        olds, news = dict(old), dict(new)
        for name in old:
            differing = [axis for axis, size in enumerate(old[name].shape) if size != new[name].shape[axis]]
            for axis in [axes[name]] if name in axes else differing:
                seen = new[name].take(range(new[name].shape[axis] - unmatched), axis)
                common = min(old[name].shape[axis], seen.shape[axis])
                olds[name], news[name] = _last(old[name], axis, common), _last(seen, axis, common)
        return replace(self.pair.comparison(None), original=None, changed=lambda _: [news]).require([(case, olds)])


def _last(array: Array, axis: int, number: int) -> Array:
    return array.take(range(array.shape[axis] - number, array.shape[axis]), axis)
