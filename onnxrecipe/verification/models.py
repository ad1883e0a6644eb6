"""Runs whole models."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verification import judging, runnable, tracing
from onnxrecipe.verification.compare import ACROSS_TYPES, MODEL, Difference, Tolerance
from onnxrecipe.verification.evidence import ChangedError, Finding
from onnxrecipe.verification.judging import Case, Judge, Results
from onnxrecipe.verification.runtime import MISSING, Feed, RunError, Runtime
from onnxrecipe.verification.seeds import Runs, Seeds


class Subject(Struct, frozen=True, dict=True):
    """A model to run. It is good until the model's next edit."""

    model: Model
    runtime: Runtime
    title: str = "the changed model"  # what messages call it
    forced: Sequence[bool] = ()  # conditions for the Ifs that depend on data, by their depth
    frozen: Mapping[str, Array] = {}  # values that some inputs get, whatever a feed says

    @cached_property
    def inputs(self) -> dict[str, Fact]:
        return {str(value.name): shapes.fact(self.model, value) for value in self.model.inputs}

    @cached_property
    def outputs(self) -> dict[str, ir.Value]:
        return {str(value.name): value for value in self.model.graph.outputs}

    @cached_property
    def is_random(self) -> bool:
        return any(map(constants.is_random, self.model.nodes()))

    @cached_property
    def usual(self) -> float:
        """The tolerance that its types call for."""
        return judging.usual_tolerance(constants.dtypes_in(self.model), MODEL)

    @cached_property
    def weight_bytes(self) -> int:
        return constants.total_bytes(self.model)

    @cached_property
    def _deciding(self) -> dict[ir.Node, int]:
        """Each If whose branch the values of the inputs decide, with the number of those around it."""
        ifs = self.model.nodes_of([("", "If")])
        data = constants.depending_on_values(self.model) if ifs else set()
        depths: dict[ir.Node, int] = {}
        for node in ifs:
            if node.inputs[0] in data:
                depths[node] = sum(each in depths for each in self.model.around(node))
        return depths

    def branchings(self) -> Iterator[Sequence[bool]]:
        """Values for `forced` that reach each branch. Seeded inputs may never take one."""
        if self._deciding:
            yield from itertools.product([True, False], repeat=min(max(self._deciding.values()) + 1, 3))

    @cached_property
    def _branches(self) -> dict[ir.Node, bool]:
        forced = self.forced
        return {node: forced[depth % len(forced)] for node, depth in self._deciding.items()} if forced else {}

    @cached_property
    def _whole(self) -> runnable.Runnable:
        return runnable.whole(self.model, self._branches)

    def tracer(self, given: Sequence[Feed]) -> tracing.Tracer:
        return tracing.Tracer(self.model, self.runtime, [self._typed(feed) for feed in given], self._branches)

    def run(self, given: Sequence[Feed]) -> list[Results | RunError]:
        """For each feed, the outputs by name. Raises RunError if the model does not load."""
        if self.weight_bytes > tracing.PIECE_WEIGHTS and given:
            traced = self.tracer(given).get(self.outputs.values())
            return [each if isinstance(each, RunError) else {str(v.name): each[v] for v in each} for each in traced]
        names = [str(value.name) for value in self.model.graph.outputs]
        results = self._whole.run(self.runtime, [self._typed(feed) for feed in given])
        return [each if isinstance(each, RunError) else dict(zip(names, each, strict=True)) for each in results]

    def run_all(self, given: Sequence[Feed]) -> list[Results]:
        """Raises RunError if any feed fails."""
        results = self.run(given)
        for failure in (each for each in results if isinstance(each, RunError)):
            raise failure
        return [each for each in results if not isinstance(each, RunError)]

    def _typed(self, feed: Feed) -> Feed:
        types = {name: fact.dtype.numpy() for name, fact in self.inputs.items() if fact.dtype}
        typed = {name: np.asarray(datum, types[name]) if name in types else datum for name, datum in feed.items()}
        for name, array in self.frozen.items():
            shape = np.shape(feed[name]) if name in feed else shapes.fact(self.model, self.model.tensor(name)).shape
            typed[name] = array if array.ndim else np.full(shape or (), array)
        return typed

    def tolerance(self, name: str, stated: float | None, usual: float = 0) -> Tolerance:
        step = judging.quantization_step(self.model, self.outputs[name])
        return Tolerance(max(usual, self.usual), stated, step=step)

    def seeds(self, facts: Mapping[str, Fact] | None = None, many: bool = True, empty_caches: bool = False) -> Seeds:
        is_heavy = self.weight_bytes > tracing.PIECE_WEIGHTS
        return Seeds(self.model, self.inputs if facts is None else facts, is_heavy, many, empty_caches)

    def seeded(self, facts: Mapping[str, Fact] | None = None, many: bool = True, empty_caches: bool = False) -> Runs:
        """Seeded cases on which the model runs, with its results. RunError or UndecidedError if there are none."""
        key = tuple((self.inputs if facts is None else facts).items()), many, empty_caches
        if key not in self._seeded:
            self._seeded[key] = self.seeds(facts, many, empty_caches).runs(self.run)
        return list(self._seeded[key])

    @cached_property
    def _seeded(self) -> dict[Hashable, Runs]:
        return {}


class Pair(Struct, frozen=True):
    """A model before and after a change."""

    before: Subject
    after: Subject
    renamed: Mapping[str, str] = {}  # inputs and outputs
    real: Sequence[Case] = ()  # the user's inputs, for the model before

    def forcing(self) -> Iterator[Pair]:
        """The same two, with their Ifs forced each way. Only for a change that leaves the Ifs as they are."""
        for forced in self.before.branchings():
            yield replace(self, before=replace(self.before, forced=forced), after=replace(self.after, forced=forced))

    def common_inputs(self) -> dict[str, Fact]:
        """Inputs that suit both models, by their names in the first."""
        before, after, renamed = self.before, self.after, self.renamed
        if not after.inputs.keys() <= {renamed.get(name, name) for name in before.inputs}:
            raise UndecidedError("the two models have different inputs")
        common: dict[str, Fact] = {}
        pinned: dict[dims.Symbolic, int] = {}
        for name, fact in before.inputs.items():
            other = after.inputs.get(renamed.get(name, name), fact)
            if np.ndim(before.frozen.get(name, 0)):
                other = Fact(fact.dtype, before.frozen[name].shape)
            if fact._replace(dtype=None).contradicts(other._replace(dtype=None)):
                raise UndecidedError(f'the input "{name}" is {fact} in one model and {other} in the other')
            pairs = zip(fact.shape or (), other.shape or (), strict=False)
            pinned |= {old: new for old, new in pairs if isinstance(new, int) and not isinstance(old, int)}
            common[name] = fact if fact.shape is not None else other
        return {name: fact.substitute(pinned) for name, fact in common.items()}

    def inputs_after(self) -> dict[str, Fact]:
        """A dim that was pinned in one input has that size in the others too, though they do not say so."""
        olds = {name: fact.shape or () for name, fact in self.before.inputs.items()}
        news = {name: fact.shape or () for name, fact in self.after.inputs.items()}
        alike = (name for name in olds if name in news and len(olds[name]) == len(news[name]))
        pairs = (pair for name in alike for pair in zip(olds[name], news[name], strict=True))
        pinned = {old: new for old, new in pairs if dims.is_symbolic(old) and isinstance(new, int)}
        return {name: fact.substitute(pinned) for name, fact in self.after.inputs.items()}

    def original_runs(self, seeded: bool = True, lifelike: bool = False) -> Runs:
        """On the user's inputs, and on seeded ones.

        Those are `lifelike` at one ordinary size and with empty caches, since noise is no state that a decoder reaches.
        """
        try:
            results = self.before.run_all([case.feed for case in self.real]) if self.real else []
            runs = list(zip(self.real, results, strict=True))
            try:
                if seeded:
                    runs += self.before.seeded(self.common_inputs(), many=not lifelike, empty_caches=lifelike)
                return runs
            except (RunError, UndecidedError):
                if runs:
                    return runs
                raise
        except RunError as error:
            raise UndecidedError(f"onnxruntime cannot run {self.before.title}: {error}") from None

    def changed_results(self, cases: Sequence[Case]) -> list[Results]:
        """By the names that the outputs had before."""
        after, old_names = self.after, {new: old for old, new in self.renamed.items()}
        fed = [{self.renamed.get(name, name): datum for name, datum in case.feed.items()} for case in cases]
        try:
            results = after.run([{name: feed[name] for name in after.inputs} for feed in fed])
        except RunError as error:
            results = [error] * len(cases)
        for case, each in zip(cases, results, strict=True):
            if isinstance(each, RunError) and each.unsupported:
                raise UndecidedError(f"onnxruntime cannot run {after.title}: {each}")
            if isinstance(each, RunError):
                example = [] if each.loading else judging.shown_inputs(case)
                raise ChangedError(f"{after.title} does not run: {each}", example, broken=True)
        return [{old_names.get(k, k): v for k, v in each.items()} for each in results if not isinstance(each, RunError)]

    @property
    def usual(self) -> float:
        low, high = sorted((self.before.usual, self.after.usual))
        return high if low == high else high * ACROSS_TYPES

    def compare(self, runs: Runs, stated: float | None, usual: float = 0) -> Iterator[Outcome]:
        """Each output that both models have, in each case."""
        before, usual = self.before, max(usual, self.usual)
        shared = [name for name in before.outputs if self.renamed.get(name, name) in self.after.outputs]
        judge = Judge(before.run, {name: before.tolerance(name, stated, usual) for name in shared})
        for (case, old), new in zip(runs, self.changed_results([case for case, _ in runs]), strict=True):
            for name, difference in judge.differences(case, old, new).items():
                yield Outcome(case, name, old[name], new[name], difference)


class Outcome(Struct, frozen=True):
    case: Case
    name: str
    old: object
    new: object
    difference: Difference

    def error(self) -> ChangedError:
        return WrongOutputError(self)


class WrongOutputError(ChangedError):
    def __init__(self, outcome: Outcome) -> None:
        example = judging.counterexample(outcome.case, outcome.name, outcome.old, outcome.new, outcome.difference)
        super().__init__(f'output "{outcome.name}": {outcome.difference.text}', example)
        self.outcome = outcome


Comparison = Callable[[Pair], Finding]


@contextmanager
def checking(subject: str, hint: str = "") -> Iterator[None]:
    try:
        yield
    except ChangedError as error:
        message = f"the check of {subject} failed"
        raise FitError(message, details=error.lines, hint="" if error.broken else hint) from None


def attempt(comparison: Comparison, pair: Pair) -> Finding:
    """Where the comparison cannot be made, the changed model still has to load."""
    if not pair.after.runtime.available:
        return Finding("none", MISSING)
    try:
        return comparison(pair)
    except UndecidedError as error:
        with suppress(UndecidedError):
            require_loads(pair)
        return Finding("none", error.message)


def in_each_branch(comparison: Comparison, pair: Pair) -> Finding:
    """A branch that the original cannot run when it is forced shows nothing."""
    findings = [comparison(pair)]
    for forced in pair.forcing():
        try:
            with suppress(UndecidedError):
                findings.append(comparison(forced))
        except ChangedError as error:
            error.lines.append("This is in a branch of an If that the inputs did not take by themselves.")
            raise
    return next((each for each in findings if each.evidence == "doubt"), findings[0])


def require_loads(pair: Pair) -> Finding:
    """The least that can be asked, and it needs no input."""
    try:
        pair.after.run([])
    except RunError as error:
        if not error.unsupported and not error.timed_out:
            with suppress(RunError):
                pair.before.run([])
                raise ChangedError(f"the changed model does not load: {error}", broken=True) from None
        raise UndecidedError(f"onnxruntime cannot load it: {error}") from None
    return Finding("ran", "loads")


def require_runs(pair: Pair, facts: Mapping[str, Fact] | None = None) -> Finding:
    """The changed model has to run, if the original does."""
    try:
        [(case, _), *_] = pair.after.seeded(facts or pair.inputs_after(), many=False)
    except RunError as error:
        if error.unsupported or error.timed_out:
            raise UndecidedError(f"onnxruntime cannot run it: {error}") from None
        try:
            pair.before.seeded(many=False)
        except RunError as earlier:
            raise UndecidedError(f"onnxruntime cannot run the original: {earlier}") from None
        raise ChangedError(f"the changed model does not run: {error}", broken=True) from None
    shown = [dims.show(np.shape(array)) for array in list(case.feed.values())[:3]]
    return Finding("ran", f"runs on {', '.join(shown)}" if shown else "runs")


def require_same(pair: Pair, tolerance: float | None, seeded: bool = True) -> Finding:
    """Say how close the two are, or raise ChangedError."""
    outcomes = list(pair.compare(pair.original_runs(seeded), tolerance))
    if not outcomes:
        raise UndecidedError("the two models have no output in common")
    for outcome in outcomes:
        if not outcome.difference.same:
            raise outcome.error()
    return agreement(pair, outcomes)


def agreement(pair: Pair, outcomes: Sequence[Outcome]) -> Finding:
    if blank := blank_output(outcomes):
        return Finding("ran", f"no difference shows, but {blank}")
    real = " on your inputs" if pair.real else ""
    text = f"same results{real}, largest difference {max(each.difference.largest for each in outcomes):.2g}"
    return Finding("same", text + (" (the model is random; both ran with one seed)" if pair.before.is_random else ""))


def blank_output(outcomes: Sequence[Outcome]) -> str | None:
    """Why a comparison shows too little: a detector finds nothing in noise, and then any two of them agree."""
    for name in dict.fromkeys(each.name for each in outcomes):
        olds = [each.old for each in outcomes if each.name == name]
        if all(map(is_blank, olds)):
            return f'the original\'s "{name}" is empty, 0 or NaN on these inputs; pass --inputs on which it is not'
    return None


def is_blank(datum: object) -> bool:
    return isinstance(datum, np.ndarray) and datum.dtype.kind == "f" and not (np.abs(datum) > 0).any()
