"""Looks for inputs on which a replacement gives other results than the nodes that it replaces."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.analysis import constants, input_dims
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import value_info, walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dims, dtypes
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verification import domains, feeds, judging, marks, runnable
from onnxrecipe.verification.compare import FLOAT16, MATCH, MODEL, Tolerance, compare
from onnxrecipe.verification.coverage import Coverage
from onnxrecipe.verification.distinct import Effort
from onnxrecipe.verification.evidence import ChangedError, NoEngineError, NoInputError
from onnxrecipe.verification.feeds import Input, Style
from onnxrecipe.verification.judging import Case, Judge, Results
from onnxrecipe.verification.runtime import Feed, RunError, Runtime
from onnxrecipe.verification.sizes import Relation, Sizer, Sizes

_FIRST_LENGTHS = (8, 12, 16)
_GROUP_ELEMENTS = 1 << 20  # of the feeds that go to the engine in one request
_MOST_ELEMENTS_TRIED = 1 << 22  # once the first sizes have failed
_ROUGH = ("DFT", "STFT")  # onnxruntime's are off by about 1e-4, unless the length is a power of 2
_SCALES = (1e-3, 1e2, 1e4)
_SMALL_INPUT, _REPEATS = 16, 4  # an input of fewer values gets each ordinary style several times


class Trial:
    """A replacement, cut out of the graph with some nodes around it. Constants come with what computes them."""

    def __init__(
        self,
        model: Model,
        runtime: Runtime,
        replacement: Replacement,
        inference: Inference,
        around: Collection[ir.Node] = (),
    ) -> None:
        self.model, self.runtime, self.replacement, self.inference = model, runtime, replacement, inference
        self.timed_out = False
        inside = {*replacement.nodes, *replacement.context, *replacement.fragment.nodes, *around}
        is_converted = any(node.version for node in (*replacement.nodes, *replacement.fragment.nodes))

        def is_input(value: ir.Value) -> bool:
            if value.producer() in inside:
                return False
            # In mid-conversion, the nodes that compute a constant may be of the other opset. It is fed instead.
            return not constants.is_const(model, value) or (is_converted and value.producer() is not None)

        results = list(replacement.takeover), list(replacement.takeover.values())
        self.nodes = [list(walk.upstream(side, is_input)) for side in results]
        reads = [
            [*ends, *(each for node in nodes for each in walk.reads(node))]
            for ends, nodes in zip(results, self.nodes, strict=True)
        ]
        self.inputs = {value: self._fact(value) for side in reads for value in side if is_input(value)}
        self.strangers = self.inputs.keys() - set(reads[0])
        self._fixed = {
            str(each.name): constants.read(model, each) for each in self.inputs if constants.is_const(model, each)
        }
        self.before, self.after = (
            runnable.cut_out(model, nodes, self.inputs, side, inference)
            for nodes, side in zip(self.nodes, results, strict=True)
        )
        names = [str(value.name) for value in results[0]]
        weights = [value for value in reads[0] if value.const_value is not None]
        types = {fact.dtype for fact in self.inputs.values()} | constants.dtypes_of(self.nodes[0], weights)
        is_rough = any(node.op_type in _ROUGH for nodes in self.nodes for node in nodes)
        self._usual = judging.usual_tolerance(types, MODEL if is_rough else MATCH)
        tolerance = Tolerance(self._usual, replacement.effect.tolerance)
        steps = (judging.quantization_step(model, value) for value in results[0])
        tolerances = {name: replace(tolerance, step=step) for name, step in zip(names, steps, strict=True)}
        # No closure here may hold `self`: a cycle would keep the new weights in memory until the next collection.
        self._run_before, self._run_after = (
            side.runner(runtime, names, self._fixed) for side in (self.before, self.after)
        )
        if all(_is_fed_as_it_is(self.inputs.get(value)) for value in results[1]):
            sources = {name: str(value.name) for name, value in zip(names, results[1], strict=True)}
            self._run_after = partial(_passed_through, sources, self._fixed)
        self._judge = Judge(self._run_before, tolerances)
        self.largest = 0.0  # difference, on inputs of ordinary size
        with_trap = partial(runnable.cut_out, model, self.nodes[1], self.inputs, results[1], inference, None)
        self.coverage = Coverage(replacement.fragment.ifs, inference, with_trap)

    @property
    def has_masks(self) -> bool:
        return any(value.is_graph_input() and value_info.is_named_as_mask(value) for value in self.inputs)

    def _fact(self, value: ir.Value) -> Fact:
        """An unknown type is taken for float32, the likeliest."""
        fact = self.inference[value]
        if fact.shape is None and fact.container is None and not fact.contradicts(value_info.declared(value)):
            fact = fact.filled_from(value_info.declared(value))
        return fact if fact.dtype or fact.container else fact._replace(dtype=ir.DataType.FLOAT)

    def search(self, effort: Effort, respect_masks: bool = False) -> None:
        """Raises ChangedError with a counterexample, or UndecidedError if nothing can be run."""
        inputs, sizer, relation, sizes, first = self._start(respect_masks)
        styles = self._styles(inputs, sizes, effort, first)
        plans = [(sizes, style) for style in styles] if any(each.fact.data is None for each in inputs.values()) else []
        made = (self.inference[value] for node in self.nodes[0] for value in node.outputs)
        aimed = sizer.aimed(relation, sizes, self._marks.sizes, made) if sizer.symbols else []
        turns = itertools.cycle([first, feeds.NEGATIVE if first is feeds.MIXED else first])
        plans += list(zip(aimed, turns, strict=False))[: None if effort is Effort.FULL else 3]
        ties = (feeds.equal_to(table, feeds.make(inputs, sizes, first), inputs) for table in self._marks.tables)
        tied = (Case(feed, "the values of a constant") for feed in ties)
        for group in _grouped(itertools.chain(self._cases(inputs, plans), tied)):
            self.compare(group, must_run=False)

    def _start(self, respect_masks: bool) -> tuple[Mapping[str, Input], Sizer, Relation, Sizes, Style]:
        """Finds inputs on which the old nodes run, and compares the results for those."""
        free = {value: fact for value, fact in self.inputs.items() if str(value.name) not in self._fixed}
        known = {value: domains.of(self.model, value, self.inference, respect_masks) for value in free}
        has_integers = any(fact.dtype and fact.dtype.is_integer() and fact.data is None for fact in free.values())
        styles = [feeds.MIXED, feeds.CAUTIOUS_POSITIVE, feeds.CAUTIOUS][: 3 if has_integers else 2]
        failure = None
        for facts in _with_ranks(free):
            inputs = {str(value.name): Input(fact, known[value]) for value, fact in facts.items()}
            sizer = Sizer(facts.values(), input_dims.cache_names(self.model))
            starts = sizer.starts(_FIRST_LENGTHS, self._marks.channels)
            for (relation, sizes), style in itertools.product(starts, styles):
                if failure and not self._may_run(facts, sizer, sizes):
                    continue
                try:
                    self.compare([Case(feeds.make(inputs, sizes, style), style.text)], must_run=True)
                except _NoRunError as error:
                    failure = failure or error
                    if error.cause.is_final:
                        raise failure.undecided() from None
                else:
                    return inputs, sizer, relation, sizes, style
        assert failure is not None
        raise failure.undecided()

    def _may_run(self, facts: Mapping[ir.Value, Fact], sizer: Sizer, sizes: Sizes) -> bool:
        """Inference rules out most sizes far sooner than a run does."""
        inference = Inference(self.model, {value: fact.at(sizes) for value, fact in facts.items()})
        is_small = sizer.elements(sizes) <= _MOST_ELEMENTS_TRIED
        return is_small and not any(inference.outcome(node).conflict for node in self.nodes[0])

    @cached_property
    def _marks(self) -> marks.Marks:
        return marks.of(self.model, dict.fromkeys(node for nodes in self.nodes for node in nodes))

    def _only_rearranges(self, inputs: Mapping[str, Input]) -> bool:
        """Whether both sides just move floats about. Mixed values then show all that any others would."""
        computing = (node for nodes in self.nodes for node in nodes if node.op_type not in classes.REARRANGING)
        types = (each.fact.dtype for each in inputs.values() if each.fact.data is None)
        are_floats = all(dtype and dtype.is_floating_point() for dtype in types)
        return are_floats and all(node.op_type == "Constant" for node in computing)

    def _styles(self, inputs: Mapping[str, Input], sizes: Sizes, effort: Effort, first: Style) -> Iterator[Style]:
        if self._only_rearranges(inputs):
            return
        found, in_halves = self._marks, self._usual >= FLOAT16
        values = [each for each in found.values if not in_halves or abs(each) < 1000]
        free = (each.fact.at(sizes) for each in inputs.values() if each.fact.data is None)
        smallest = min((math.prod(fact.shape or ()) for fact in free), default=1)
        ordinary = [feeds.NEGATIVE, feeds.LARGE, feeds.POSITIVE, feeds.TIES]
        if effort is Effort.SHORT:
            styles = [feeds.NEGATIVE, *itertools.islice(feeds.around(values, smallest), _REPEATS)]
        else:
            # An approximation is meant for values of ordinary size, and so is a mask. Those are all that halves hold.
            is_limited = found.has_mask or in_halves or self.replacement.effect.tolerance is not None
            again = range(1, _REPEATS if smallest < _SMALL_INPUT else 1)
            styles = [*ordinary, feeds.ZEROS, *feeds.around(values, smallest)]
            styles += [replace(style, seed=style.seed + 16 * turn) for turn in again for style in (first, *ordinary)]
            styles += feeds.scaled(values, _SCALES[:1] if is_limited else _SCALES)
        yield from styles
        if first is not feeds.MIXED:  # the whole numbers have to be tame, and the floats need not
            yield from (replace(style, integers=first.integers) for style in styles)

    def _cases(self, inputs: Mapping[str, Input], plans: Iterable[tuple[Sizes, Style]]) -> Iterator[Case]:
        for sizes, style in plans:
            with suppress(UndecidedError):
                yield Case(feeds.make(inputs, sizes, style), style.text, style.reach)

    def compare(self, cases: Sequence[Case], must_run: bool) -> None:
        """A case on which the old nodes fail shows nothing, and is left out."""
        try:
            expected = self._run_before([case.feed for case in cases])
        except RunError as error:
            expected = [error] * len(cases)
        failures = [each for each in expected if isinstance(each, RunError)]
        if failures and (must_run or failures[0].timed_out):
            self.timed_out = failures[0].timed_out
            raise _NoRunError(failures[0])
        running = [
            (case, old)
            for case, old in zip(cases, expected, strict=True)
            if not isinstance(old, RunError) and (must_run or not _is_degenerate(case, old))
        ]
        try:
            actual = self._run_after([case.feed for case, _ in running]) if running else []
        except RunError as error:
            actual = [error] * len(running)
        for (case, old), new in zip(running, actual, strict=True):
            if not isinstance(new, RunError):
                self._require_same(case, old, new)
            elif not new.unsupported:
                example = [] if new.loading else judging.shown_inputs(case)
                raise ChangedError(f"the replacement does not run: {new}", example, broken=True)
            elif must_run:
                raise NoEngineError(f"onnxruntime cannot run the replacement: {new}")
        compared = (case for (case, _), new in zip(running, actual, strict=True) if not isinstance(new, RunError))
        self.coverage.note(self.runtime, [{**case.feed, **self._fixed} for case in compared])

    def _require_same(self, case: Case, expected: Results, actual: Results) -> None:
        for name, difference in self._judge.differences(case, expected, actual).items():
            old, new = expected[name], actual[name]
            if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.dtype != new.dtype:
                raise ChangedError(f"the type was {old.dtype} and is {new.dtype}")
            if not difference.same:
                self._require_engines_agree(case, expected if self.before.engine == "onnxruntime" else actual)
                raise ChangedError(difference.text, judging.counterexample(case, name, old, new, difference))
            if case.reach <= feeds.USUAL_REACH:
                self.largest = max(self.largest, difference.largest)

    def _require_engines_agree(self, case: Case, from_onnxruntime: Results) -> None:
        """If the two sides ran in different engines, the difference may be one between those."""
        if self.after.engine not in (None, self.before.engine):
            side = self.before if self.before.engine == "onnxruntime" else self.after
            again = side.in_reference(self.runtime, {**case.feed, **self._fixed})
            if not isinstance(again, RunError) and not compare([*from_onnxruntime.values()], again, Tolerance()).same:
                raise UndecidedError("onnxruntime lacks an op of it, and disagrees with onnx's reference on the rest")


class _NoRunError(UndecidedError):
    def __init__(self, error: RunError) -> None:
        super().__init__(f"onnxruntime cannot run the match as it was: {error}")
        self.cause = error

    def undecided(self) -> UndecidedError:
        return (UndecidedError if self.cause.loading or self.cause.unsupported else NoInputError)(self.message)


def _is_degenerate(case: Case, results: Results) -> bool:
    """Whether the old nodes give nothing at a size that was chosen for being small, as when a window does not fit."""
    return any(_is_empty(each) for each in results.values()) and not any(map(_is_empty, case.feed.values()))


def _is_empty(datum: object) -> bool:
    return isinstance(datum, np.ndarray) and not datum.size


def _with_ranks(facts: Mapping[ir.Value, Fact]) -> Iterator[dict[ir.Value, Fact]]:
    """A rule that matched without knowing a rank has to hold for any, so some are tried."""
    unranked = [value for value, fact in facts.items() if fact.shape is None and fact.container is None]
    for rank in (2, 3, 4, 1) if unranked else (0,):
        shape = tuple(dims.unknown() for _ in range(rank))
        yield {**facts, **{value: facts[value]._replace(shape=shape) for value in unranked}}


def _is_fed_as_it_is(fact: Fact | None) -> bool:
    return fact is not None and fact.container is None and fact.dtype in dtypes.IN_NUMPY


def _passed_through(sources: Mapping[str, str], fixed: Feed, given: Sequence[Feed]) -> list[Results | RunError]:
    """The results of a replacement that only hands on its inputs, as `y = x` does. That needs no engine."""
    return [{name: {**feed, **fixed}[source] for name, source in sources.items()} for feed in given]


def _grouped(cases: Iterable[Case]) -> Iterator[list[Case]]:
    group: list[Case] = []
    elements = 0
    for case in cases:
        group.append(case)
        elements += sum(array.size for array in case.feed.values())
        if elements >= _GROUP_ELEMENTS:
            yield group
            group, elements = [], 0
    if group:
        yield group
