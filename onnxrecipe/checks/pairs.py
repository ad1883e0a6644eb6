"""A whole model before and after a change, and the checks that most changes share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis import constants, quantization
from onnxrecipe.checks import comparison, evidence, tolerance
from onnxrecipe.checks.comparison import Comparison, Outcome
from onnxrecipe.checks.evidence import ChangedError, Finding
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.execution.engines import Feed, Results, RunError, TimeLimitError, UnsupportedError
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.inputs import domains, for_models
from onnxrecipe.inputs.for_models import Seeded
from onnxrecipe.inputs.search import Runs
from onnxrecipe.inputs.values import Case
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import Fact

_NOT_THE_MODELS_FAULT = (UnsupportedError, TimeLimitError)


class Pair(Struct, frozen=True, dict=True):
    before: Subject
    after: Subject
    renamed: Mapping[str, str] = {}  # inputs and outputs
    users: Sequence[Case] = ()  # the user's inputs, for the model before

    def forcing(self) -> Iterator[Pair]:
        """The same two, with their Ifs forced each way. Only for a change that leaves the Ifs as they are."""
        for forced in self.before.branchings():
            yield replace(self, before=replace(self.before, forced=forced), after=replace(self.after, forced=forced))

    def common_inputs(self) -> dict[str, Fact]:
        """Inputs that suit both models, by their names in the first. A dim that is pinned in one is so in all."""
        before, after, renamed = self.before, self.after, self.renamed
        if not after.inputs.keys() <= {renamed.get(name, name) for name in before.inputs}:
            raise UndecidedError("the two models have different inputs")
        others = {name: after.inputs.get(renamed.get(name, name), fact) for name, fact in before.inputs.items()}
        others |= {name: Fact(shape=array.shape) for name, array in before.frozen.items() if array.ndim}
        for name, fact in before.inputs.items():
            if Fact(shape=fact.shape).contradicts(Fact(shape=others[name].shape)):
                raise UndecidedError(f'the input "{name}" is {fact} in one model and {others[name]} in the other')
        common = {name: fact if fact.shape is not None else others[name] for name, fact in before.inputs.items()}
        return _pinned(common, before.inputs, others)

    def original_runs(self, seeded: Seeded) -> Runs:
        return for_models.runs(self.before, seeded, self.users, self.common_inputs())

    @cached_property
    def usual(self) -> float:
        """The tolerance that their types call for."""
        low, high = sorted(map(usual_tolerance, (self.before, self.after)))
        return high if low == high else high * tolerance.ACROSS_TYPES

    @cached_property
    def is_quantized(self) -> bool:
        return quantization.has_quantized_activations(self.before.model)

    def comparison(self, stated: float | None, usual: float = 0) -> Comparison:
        """Of each output that both models have, by the name that it had."""
        before, usual = self.before, max(usual, self.usual)
        tolerances = {
            name: comparison.tolerance_for(before.model, value, usual, stated)
            for name, value in before.outputs.items()
            if self.renamed.get(name, name) in self.after.outputs
        }
        if not tolerances:
            raise UndecidedError("the two models have no output in common")
        return Comparison(before.run, self._run_after, self.after.title, tolerances, self.is_quantized)

    def renamed_feed(self, feed: Feed) -> Feed:
        renamed = {self.renamed.get(name, name): datum for name, datum in feed.items()}
        return {name: renamed[name] for name in self.after.inputs}

    def _run_after(self, feeds: Sequence[Feed]) -> list[Results | RunError]:
        old_names = {new: old for old, new in self.renamed.items()}
        return [
            each if isinstance(each, RunError) else {old_names.get(name, name): datum for name, datum in each.items()}
            for each in self.after.run(list(map(self.renamed_feed, feeds)))
        ]


def usual_tolerance(subject: Subject) -> float:
    return tolerance.usual(constants.dtypes_in(subject.model), tolerance.MODEL)


def _pinned(facts: Mapping[str, Fact], olds: Mapping[str, Fact], news: Mapping[str, Fact]) -> dict[str, Fact]:
    """`facts`, with a number for each dynamic dim of the old inputs that is one in the new."""
    shapes = [(olds[name].shape or (), news[name].shape or ()) for name in olds if name in news]
    pairs = (pair for old, new in shapes if len(old) == len(new) for pair in zip(old, new, strict=True))
    pinned = {old: new for old, new in pairs if dims.is_symbolic(old) and isinstance(new, int)}
    return {name: fact.substitute(pinned) for name, fact in facts.items()}


PairCheck = Callable[[Pair], Finding]  # raises ChangedError, or UndecidedError if it cannot be made


@contextmanager
def checking(subject: str, hint: str = "") -> Iterator[None]:
    try:
        yield
    except ChangedError as error:
        message = f"the check of {subject} failed"
        raise FitError(message, details=error.lines, hint="" if error.broken else hint) from None


def attempt(check: PairCheck, pair: Pair) -> Finding:
    """Where the check cannot be made, the changed model still has to load."""
    try:
        return check(pair)
    except UndecidedError as error:
        with suppress(UndecidedError):
            require_loads(pair)
        return Finding("none", error.message)


def in_each_branch(check: PairCheck, pair: Pair) -> Finding:
    """A branch that the original cannot run when it is forced shows nothing."""
    findings = [check(pair)]
    for forced in pair.forcing():
        try:
            with suppress(UndecidedError):
                findings.append(check(forced))
        except ChangedError as error:
            error.lines.append("This is in a branch of an If that the inputs did not take by themselves.")
            raise
    return next((each for each in findings if each.evidence == "doubt"), findings[0])


@contextmanager
def _if_the_original_does(verb: str, same_of_original: Callable[[], object]) -> Iterator[None]:
    """A failure of the changed model counts against it only if the original has none."""
    try:
        yield
    except RunError as error:
        if isinstance(error, _NOT_THE_MODELS_FAULT):
            raise
        same_of_original()
        raise ChangedError(f"the changed model does not {verb}: {error.cause}", broken=True) from None


def require_loads(pair: Pair) -> Finding:
    """The least that can be asked, and it needs no input."""
    with _if_the_original_does("load", lambda: pair.before.run([])):
        pair.after.run([])
    return Finding("ran", "loads")


def changed_runs(pair: Pair, facts: Mapping[str, Fact], users: Sequence[Case] = ()) -> Runs:
    with _if_the_original_does("run", lambda: for_models.runs(pair.before, Seeded.ORDINARY)):
        return for_models.runs(pair.after, Seeded.ORDINARY, facts=facts) + for_models.runs(
            pair.after, Seeded.NONE, users
        )


def require_runs(pair: Pair) -> Finding:
    [(case, _), *_] = changed_runs(pair, _pinned(pair.after.inputs, pair.before.inputs, pair.after.inputs))
    shown = [dims.show(np.shape(array)) for array in list(case.feed.values())[:3]]
    return Finding("ran", f"runs on {', '.join(shown)}" if shown else "runs")


def require_same(pair: Pair, stated: float | None, seeded: Seeded = Seeded.VARIED) -> Finding:
    return agreement(pair, pair.comparison(stated).require(pair.original_runs(seeded)))


def agreement(pair: Pair, outcomes: Sequence[Outcome]) -> Finding:
    if blank := comparison.blank_output(outcomes):
        return Finding("ran", f"no difference shows, but {blank}")
    model, is_seeded = pair.before.model, not all(each.case.is_users for each in outcomes)
    text = (
        f"same results{' on your inputs' if pair.users else ''}, largest difference {comparison.largest(outcomes):.2g}"
    )
    text += ", within the noise of its quantization" if pair.is_quantized and comparison.largest(outcomes) else ""
    assumed = domains.assumed(model, model.inputs) if is_seeded else []
    assumed += [evidence.PADDING] if any(each.differs_at_padding for each in outcomes) else []
    text += evidence.assuming(assumed)
    text += " (the model is random; both ran with one seed)" if pair.before.is_random else ""
    return Finding("same", text, on_users_inputs=bool(pair.users))
