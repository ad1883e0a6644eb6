"""Finds seeded inputs on which a whole model runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from onnxrecipe.analysis import input_dims, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verification import domains, feeds
from onnxrecipe.verification.feeds import Input, Style
from onnxrecipe.verification.judging import Case, Results, Run
from onnxrecipe.verification.runtime import RunError
from onnxrecipe.verification.sizes import Relation, Sizer, Sizes

Runs = list[tuple[Case, Results]]

_FIRST_LENGTHS = (32, 64)
_ONE_FEED_FROM = 1 << 18  # elements; a second run of a large input costs much and shows little
_MOST_SIZES = 3  # beyond the first


class Seeds:
    """It keeps what it needs of the model, so it outlasts an edit.

    With `many`, some cases have other sizes for the dynamic dims, such as 1, or 0 for a cache.
    """

    def __init__(self, model: Model, facts: Mapping[str, Fact], is_heavy: bool, many: bool, empty_caches: bool) -> None:
        inference = shapes.inference(model)
        self._inputs = {
            name: Input(fact, domains.of(model, model.tensor(name), inference, floats_too=True))
            for name, fact in facts.items()
        }
        self._sizer = Sizer(facts.values(), input_dims.cache_names(model), empty_caches, input_dims.fixed_caches(model))
        self._is_heavy, self._many = is_heavy, many and bool(self._sizer.symbols)
        self._style = feeds.SETTINGS_NEAR_1 if is_heavy else feeds.CAUTIOUS
        self._made = [inference[value] for node in model.graph for value in node.outputs] if self._sizer.symbols else []

    def runs(self, run: Run) -> Runs:
        """The cases that run, with their results. RunError or UndecidedError if there are none."""
        failure: Exception | None = None
        for relation, sizes in self._starts():
            try:
                needed = [self._case(sizes, self._style)]
                if self._inputs and not self._is_heavy and self._sizer.elements(sizes) < _ONE_FEED_FROM:
                    needed.append(self._case(sizes, feeds.CAUTIOUS_POSITIVE))
                if failure and self._many:  # these sizes may not run either, and then no others are worth choosing
                    _runs(needed, [], run)
                return _runs(needed, self._others(relation, sizes), run)
            except (RunError, UndecidedError) as error:
                failure = failure or error
                if isinstance(error, RunError) and error.is_final:
                    break
        assert failure is not None
        raise failure

    def _starts(self) -> Iterator[tuple[Relation, Sizes]]:
        """Those come last that leave nothing of some tensor. Runtimes differ there, as for a window that overhangs."""
        inner, too_small = self._sizer.inner_dims(self._made), []
        for relation, sizes in self._sizer.starts(_FIRST_LENGTHS):
            if all(size is None or size > 0 for size in (dims.evaluate(dim, sizes) for dim in inner)):
                yield relation, sizes
            else:
                too_small.append((relation, sizes))
        yield from too_small

    def _others(self, relation: Relation, start: Sizes) -> list[Case]:
        aimed = self._sizer.aimed(relation, start, (), self._made) if self._many else []
        try:
            return [self._case(sizes, self._style) for sizes in aimed[:_MOST_SIZES]]
        except UndecidedError:
            return []

    def _case(self, sizes: Sizes, style: Style) -> Case:
        return Case(feeds.make(self._inputs, sizes, style), "seeded inputs")


def _runs(needed: Sequence[Case], others: Sequence[Case], run: Run) -> Runs:
    """The cases that run. Raises RunError if none of the needed ones does.

    All go at once, since a large model takes longer to load than to run.
    """
    cases = [*needed, *others]
    try:
        results = run([case.feed for case in cases])
    except RunError as error:
        if others and not error.loading:  # it may be one of those that has crashed the engine, or never ends
            with suppress(RunError):
                return _runs(needed, [], run)
        raise
    failures = [each for each in results[: len(needed)] if isinstance(each, RunError)]
    if len(failures) == len(needed):
        raise failures[0]
    return [(case, each) for case, each in zip(cases, results, strict=True) if not isinstance(each, RunError)]
