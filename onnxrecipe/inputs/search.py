"""Finds inputs on which some nodes run. Further cases are then variations of those."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import input_dims
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.errors import UndecidedError
from onnxrecipe.execution.engines import FinalError, LoadError, Results, Run, RunError, UnsupportedError
from onnxrecipe.inputs import domains, values
from onnxrecipe.inputs.sizes import Relation, Sizer, Sizes
from onnxrecipe.inputs.values import Case, Input, Style
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import Fact

Runs = list[tuple[Case, Results]]

_MOST_ELEMENTS_TRIED = 1 << 22  # once the first sizes have failed, unless those were as large


class Start(Struct, frozen=True):
    """Inputs that may run."""

    inputs: Mapping[str, Input]
    sizer: Sizer
    relation: Relation
    sizes: Sizes
    style: Style
    made: Sequence[Fact]  # of the tensors that the nodes make

    def case(self, style: Style | None = None, sizes: Sizes | None = None) -> Case:
        sizes = sizes or self.sizes
        return values.make(self.inputs, sizes, style or self.style, self.sizer.cache_lengths(sizes))

    def other_sizes(self, boundaries: Sequence[int] = ()) -> list[Sizes]:
        return self.sizer.aimed(self.relation, self.sizes, boundaries, self.made) if self.sizes else []


class Search(Struct, frozen=True):
    inference: Inference
    nodes: Iterable[ir.Node]
    facts: Mapping[ir.Value, Fact]  # of the inputs
    styles: Sequence[Style]  # to start with, the most telling first
    lengths: Sequence[int]  # likewise
    assuming: bool = True
    channels: Sequence[int] = ()  # sizes for a dim that inference has lost
    empty_caches: bool = False

    def runs(self, run: Run, further: Callable[[Start], Iterable[Case]], most_elements: float) -> Iterator[Runs]:
        """The cases that run, with their results, in groups of about so many elements.

        Raises UndecidedError if there is no start. The first one goes to the engine together with its further cases,
        since it mostly runs, and a large model takes longer to load than to run.
        """
        failure: UndecidedError | None = None
        for start in self._starts():
            try:
                cases = itertools.chain([start.case()], further(start))
                groups = _grouped(cases, most_elements, first_alone=failure is not None)
                first = _runs(run, next(groups), must_start=True)
            except UndecidedError as error:
                failure = failure or error
                if isinstance(error, FinalError):
                    break
            else:
                yield first
                yield from (_runs(run, group, must_start=False) for group in groups)
                return
        assert failure is not None
        raise failure

    def _starts(self) -> Iterator[Start]:
        model, most = self.inference.model, 0
        assumed = {name: model.assumptions.of_dim(name) for name in input_dims.names(model) if self.assuming}
        for facts in _with_ranks(self.facts):
            inputs = {
                str(value.name): Input(fact, domains.of(value, self.inference, self.assuming))
                for value, fact in facts.items()
            }
            sizer = Sizer(facts.values(), input_dims.cache_names(model), input_dims.fixed_caches(model), assumed)
            made = [self.inference[value] for node in self.nodes for value in node.outputs] if sizer.symbols else []
            for relation, sizes in _roomy_first(
                sizer.starts(self.lengths, self.channels, self.empty_caches), sizer, made
            ):
                if not most or (sizer.elements(sizes) <= most and self._may_run(facts, sizes)):
                    most = most or max(_MOST_ELEMENTS_TRIED, 2 * sizer.elements(sizes))
                    yield from (Start(inputs, sizer, relation, sizes, style, made) for style in self.styles)

    def _may_run(self, facts: Mapping[ir.Value, Fact], sizes: Sizes) -> bool:
        """Inference rules out most sizes far sooner than a run does."""
        sized = Inference(self.inference.model, {value: fact.at(sizes) for value, fact in facts.items()})
        return not any(
            sized.outcome(node).conflict and not self.inference.outcome(node).conflict for node in self.nodes
        )


def _roomy_first(
    starts: Iterable[tuple[Relation, Sizes]], sizer: Sizer, made: Sequence[Fact]
) -> Iterator[tuple[Relation, Sizes]]:
    """Those come last that leave nothing of some tensor. Runtimes differ there, as for a window that overhangs."""
    inner, too_small = sizer.inner_dims(made), []
    for relation, sizes in starts:
        if all(size is None or size > 0 for size in (dims.evaluate(dim, sizes) for dim in inner)):
            yield relation, sizes
        else:
            too_small.append((relation, sizes))
    yield from too_small


def _with_ranks(facts: Mapping[ir.Value, Fact]) -> Iterator[dict[ir.Value, Fact]]:
    """A rule that matched without knowing a rank has to hold for any, so some are tried."""
    unranked = [value for value, fact in facts.items() if fact.shape is None and fact.container is None]
    for rank in (2, 3, 4, 1) if unranked else (0,):
        shape = tuple(dims.unknown() for _ in range(rank))
        yield {**facts, **{value: facts[value]._replace(shape=shape) for value in unranked}}


def _grouped(cases: Iterable[Case], most_elements: float, first_alone: bool) -> Iterator[list[Case]]:
    group: list[Case] = []
    for case in cases:
        group.append(case)
        if first_alone or sum(array.size for each in group for array in each.feed.values()) >= most_elements:
            yield group
            group, first_alone = [], False
    if group:
        yield group


def _runs(run: Run, cases: Sequence[Case], must_start: bool) -> Runs:
    """A case on which the nodes fail shows nothing, and is left out. With `must_start`, the first has to run."""
    try:
        results = run([case.feed for case in cases])
    except RunError as error:
        if not must_start:
            return []
        if len(cases) == 1 or isinstance(error, LoadError | UnsupportedError):
            raise
        with suppress(RunError):  # it may be a further one that has crashed the engine, or never ends
            return _runs(run, cases[:1], must_start)
        raise
    if must_start and isinstance(results[0], RunError):
        raise results[0]
    runs = [(case, each) for case, each in zip(cases, results, strict=True) if not isinstance(each, RunError)]
    return [each for index, each in enumerate(runs) if (must_start and not index) or not _is_degenerate(*each)]


def _is_degenerate(case: Case, results: Results) -> bool:
    """Whether there is no result at a size that was chosen for being small, as when a window does not fit."""
    sizes = [[getattr(each, "size", 1) for each in side.values()] for side in (results, case.feed)]
    return 0 in sizes[0] and 0 not in sizes[1]
