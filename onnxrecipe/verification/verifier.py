"""Chooses the checks for each step from its effect, and keeps the list of what they have shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis import constants
from onnxrecipe.errors import FitError, InputError, NodeError, Place, UndecidedError
from onnxrecipe.graph import serialization, walk
from onnxrecipe.graph.effects import (
    ChangedInterface,
    ChangedPrecision,
    ChangedSizes,
    Effect,
    FrozeInputs,
    KeptResults,
    MovedResults,
)
from onnxrecipe.graph.fragment import Basis, Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.verification import audit, batches, given, losses, models, rounding
from onnxrecipe.verification.evidence import ChangedError, Check, Finding
from onnxrecipe.verification.given import Arrays
from onnxrecipe.verification.judging import Case
from onnxrecipe.verification.models import Pair, Subject
from onnxrecipe.verification.runtime import MISSING, Runtime
from onnxrecipe.verification.samples import Sampler
from onnxrecipe.verification.tracing import Tracer

Mode = Literal["rules", "full", "off"]
Comparison = Callable[[Pair], Finding]

_TESTED_BY_RUNNING = (Basis.CLAIM, Basis.DEFINITION)
_MOST_WEIGHT_BYTES = 2 << 30  # for running a whole model under `rules`
_TOO_LARGE = "this needs a run of the whole model, which is large; use --verify full"
_NO_MATCH_SHOWS_IT = (
    "No single match shows it. `--verify off` and then `onnxrecipe verify` name the first tensor that differs."
)


class Options(Struct, frozen=True):
    mode: Mode = "rules"
    strict: bool = False
    inputs: Sequence[Arrays] = ()
    expected: Sequence[Arrays] = ()

    @property
    def files(self) -> list[Path]:
        return [each.path for each in (*self.inputs, *self.expected) if each.path]


class _Moment(Struct):
    """The model as it was, with the user's inputs as it took them, and what has happened to it since."""

    skeleton: bytes
    real: Sequence[Case]
    renamed: dict[str, str] = {}
    tolerance: float | None = None  # the largest that a step was granted
    changed: bool = False
    frozen: Mapping[str, Array] = {}


class _Step(Struct):
    key: Hashable
    name: str
    strict: bool
    edits: int  # the length of the journal when it began
    inputs: dict[object, str]  # the model's, with their names then
    before: _Moment | None = None  # just before its first edit that could not be checked by itself
    tracer: Tracer | None = None
    peaks: Mapping[str, float] | UndecidedError | None = None


class Verifier:
    """The editor tells it of each replacement, which is checked by itself. Any other edit calls for the whole model.

    Under `full`, or with the user's inputs, each stretch of steps that should keep the results is compared as a whole.
    """

    def __init__(self, model: Model, runtime: Runtime, options: Options) -> None:
        self.model, self.runtime, self.options = model, runtime, options
        inputs = Subject(model, runtime).inputs if options.inputs else {}
        self._real = [each.case(inputs) for each in options.inputs]
        self._found: list[Check | Sampler | audit.Auditor] = []
        self._samplers: dict[Hashable, dict[str, Sampler]] = defaultdict(dict)  # by step, and then by rule
        self.auditor = audit.Auditor(model, runtime)
        self._step = _Step(None, "", options.strict, 0, {})
        self._stretch: _Moment | None = None
        self._unproven: Place | None = None  # the last step that changed the results on purpose
        self._changed = self._compared_real = False
        self._tolerance: float | None = None  # the largest that any step was granted
        self._strict_at_end = options.strict
        if options.mode != "off":
            model.journal.observer = self

    @property
    def checks(self) -> list[Check]:
        return [check for each in self._found for check in ([each] if isinstance(each, Check) else each.checks())]

    @property
    def warnings(self) -> list[str]:
        is_used = self._compared_real or any(each.on_real for each in self._found if isinstance(each, Sampler))
        if is_used or not self.options.inputs or not self._changed:
            return []
        why = "--verify is off" if self.options.mode == "off" else "--expect gives results to hold it against"
        return [f"nothing was compared on your inputs; {why}"]

    # What the session and the editor call, in this order

    def begin(self, key: Hashable, name: str, strict: bool) -> None:
        inputs: dict[object, str] = {value: str(value.name) for value in self.model.inputs} if self._real else {}
        self._step = _Step(key, name, strict or self.options.strict, len(self.model.journal), inputs)
        if self._stretch is None and self.options.mode != "off" and (self.options.mode == "full" or self._real):
            self._stretch = self._now()

    def peaks(self) -> Mapping[str, float]:
        """How large the float tensors of the main graph get; empty if the model cannot be run, or is not to be."""
        if self.options.mode == "off":
            return {}
        try:
            if obstacle := self._obstacle(self.model):
                raise UndecidedError(obstacle)
            self._step.peaks = rounding.peaks(Subject(self.model, self.runtime), self._real)
        except UndecidedError as error:
            self._step.peaks = error
            return {}
        return self._step.peaks

    def before_other_edit(self) -> None:
        self._step.before = self._step.before or self._now()

    def before_replacement(self, replacement: Replacement) -> None:
        step, effect = self._step, replacement.effect
        subject = effect.subject or step.name
        if isinstance(effect, MovedResults):
            self.before_other_edit()  # only the outputs tell what the moves add up to
            return
        if not isinstance(effect, KeptResults):
            if self._stretch:
                self._end_stretch(serialization.skeleton(self.model))
            self._unproven = self.model.journal.place
            why = "it adds an input" if isinstance(effect, ChangedInterface) else "it says `changes_results: true`"
            self._add(Check(subject, False, f"{why}, so only the final model is run", "ran"))
            return
        if audit.reads_shapes(self.model) and step.before is None and replacement.basis is not Basis.IDENTITY:
            self._audit(replacement)
        if replacement.basis in _TESTED_BY_RUNNING:
            samplers = self._samplers[step.key]
            if subject not in samplers:
                samplers[subject] = Sampler(self.model, self.runtime, subject, self.options.mode == "full")
                self._found.append(samplers[subject])
            if self._real and step.tracer is None and step.before is None:
                step.tracer = Subject(self.model, self.runtime).tracer([case.feed for case in self._real])
            try:
                samplers[subject].consider(replacement, self._real, step.tracer)
            except ChangedError as error:
                what = "breaks the model" if error.broken else "changed the result"
                message = f"{subject} {what} at node {walk.title(replacement.nodes[0])}"
                raise NodeError(message, details=error.lines, hint="" if error.broken else effect.hint) from None

    def end(self, effect: Effect) -> None:
        step = self._step
        if not self.model.journal.since(step.edits):
            return
        first_new = len(self._found)
        if step.before is not None:
            self._check_whole(effect, step.before)
        is_tested = isinstance(effect, ChangedSizes) and any(
            each.is_at_another_size(effect.old_shapes) for each in self.options.expected
        )
        for each in (each for each in effect.assumptions if not (each.is_testable and is_tested)):
            self._add(Finding("doubt", f"at node {each.node}, {each.guess}. {each.remedy}").about(step.name))
        own = [each for each in self._found[first_new:] if isinstance(each, Check)]
        own += [check for sampler in self._samplers[step.key].values() for check in sampler.checks()]
        if effect.tolerance is not None and own and all(check.evidence == "none" for check in own):
            hint = "Without `tolerance`, or with --verify off, the step would pass unchecked."
            raise FitError("the stated `tolerance` could not be tested", details=[own[-1].line], hint=hint)
        if step.strict:  # otherwise, the auditor may take its time
            _require_strong([*own, *self.auditor.checks()])
        self._changed, self._strict_at_end = True, self._strict_at_end or step.strict
        self._tolerance = _larger(self._tolerance, effect.tolerance)
        if self._stretch:
            self._stretch.changed = True
            self._stretch.tolerance = _larger(self._stretch.tolerance, effect.tolerance)
            then = {new: old for old, new in self._stretch.renamed.items()}
            self._stretch.renamed |= {then.get(old, old): new for old, new in _renamed(effect).items()}
        self._follow_inputs(effect)

    def finish(self) -> None:
        mode, first_new = self.options.mode, len(self._found)
        if mode == "off" and self._changed and self._strict_at_end:
            self._add(Finding("none", "--verify is off").about("the results"))
        elif mode != "off":
            self._check_final_model()
        for expected in self.options.expected:
            self._check_expected(expected)
        if self._strict_at_end:
            _require_strong([each for each in self._found[first_new:] if isinstance(each, Check)])

    # The checks

    def _audit(self, replacement: Replacement) -> None:
        """Running a replacement by itself takes the inferred shapes on trust, so those that it folds are run apart."""
        model = self.model
        read = (value for node in replacement.nodes for value in node.inputs if value is not None)
        relied_on = [*replacement.takeover, *read] if replacement.basis is Basis.INFERENCE else read
        inferred = [value for value in relied_on if audit.may_be_inferred(value) and audit.is_inferred(model, value)]
        if any(value.graph is not model.graph for value in inferred):
            self.before_other_edit()  # a tensor in a body cannot be looked at, so the outputs have to tell
        elif inferred:
            if self.auditor not in self._found:
                self._found.append(self.auditor)
            self.auditor.consider(inferred, self._real, partial(self._obstacle, model))

    def _check_whole(self, effect: Effect, before: _Moment) -> None:
        if not isinstance(effect, KeptResults):
            self.auditor.forget()
            if not (isinstance(effect, ChangedSizes) and effect.only_pinned):
                self._end_stretch(before.skeleton)
        before.renamed = dict(_renamed(effect))
        check = partial(self._compare, before=before, hint=effect.hint)
        match effect:
            case KeptResults():
                same = partial(models.require_same, tolerance=effect.tolerance)
                if check(effect.subject or self._step.name, same).verified:
                    for sampler in self._samplers[self._step.key].values():
                        sampler.cover_skipped()
            case FrozeInputs():
                before.frozen = effect.values
                check(self._step.name, partial(models.require_same, tolerance=None))
            case ChangedSizes(batch_axes=axes) if axes:
                by_sample = partial(batches.require_same_samples, axes=axes, tolerance=effect.tolerance)
                check("the new batch", by_sample, each_branch=True)
            case ChangedSizes():
                check("the new shapes", models.require_runs)
            case ChangedPrecision():
                if self._step.peaks is not None:
                    check(f"the range of {effect.subject}", partial(_range, effect=effect, peaks=self._step.peaks))
                check(effect.subject, partial(rounding.require_close, effect=effect), each_branch=True)
            case MovedResults():
                check(effect.subject or self._step.name, partial(losses.measure, effect=effect))
                self._compared_real |= bool(before.real)
            case _:
                self._unproven = self.model.journal.place

    def _check_final_model(self) -> None:
        is_full, original = self.options.mode == "full", _Moment(self.model.original, ())
        self._end_stretch(None)
        if self._unproven is not None:
            try:
                ran = self._compare("the final model", models.require_runs, original).evidence == "ran"
            except FitError as error:
                error.place = self._unproven
                raise
            if is_full and self.runtime.available:
                why = f"the step at {self._unproven} is meant to change the results or the interface"
                self._add(Check("the whole model", False, why, "ran" if ran else "none"))
        elif not is_full and self.model.owners and self._changed and self.runtime.available:
            self._compare("the final model", models.require_loads, original)  # it judges bodies more strictly
        if is_full and not self.runtime.available:
            self._add(Finding("none", MISSING).about("the whole model"))

    def _check_expected(self, expected: Arrays) -> None:
        if not self.runtime.available:
            raise InputError(f"cannot hold the result against {expected.title}: {MISSING}")
        try:
            finding = given.require_expected(Subject(self.model, self.runtime), expected, self._tolerance)
        except ChangedError as error:
            raise FitError(f"the result does not reproduce {expected.title}", details=error.lines) from None
        self._add(finding.about(expected.title))

    def _end_stretch(self, end: bytes | None) -> None:
        start, self._stretch = self._stretch, None
        if start is not None and start.changed and self.runtime.available:
            same = partial(models.require_same, tolerance=start.tolerance, seeded=self.options.mode == "full")
            if self.options.mode == "full" or start.real:
                span = "" if end is None else f", up to the step at {self.model.journal.place}"
                self._compare("the whole model", partial(_with_remark, same, span), start, end, _NO_MATCH_SHOWS_IT)

    def _compare(
        self,
        subject: str,
        comparison: Comparison,
        before: _Moment,
        after: bytes | None = None,
        hint: str = "",
        each_branch: bool = False,
    ) -> Check:
        """Run the whole model as it was, and as it is now or was `after`."""
        old = serialization.reopen(self.model, before.skeleton) if self.runtime.available else self.model
        if obstacle := self._obstacle(old):
            return self._add(Finding("none", obstacle).about(subject))
        new = Subject(self.model if after is None else serialization.reopen(self.model, after), self.runtime)
        pair = Pair(Subject(old, self.runtime, "the original", frozen=before.frozen), new, before.renamed, before.real)
        try:
            try:
                finding = comparison(pair)
            except UndecidedError as error:
                with suppress(UndecidedError):
                    models.require_loads(pair)
                return self._add(Finding("none", error.message).about(subject))
            for forced in pair.forcing() if each_branch else ():
                finding = _in_branch(comparison, forced, finding)
        except ChangedError as error:
            message = f"the check of {subject} failed"
            raise FitError(message, details=error.lines, hint="" if error.broken else hint) from None
        self._compared_real |= bool(before.real) and finding.evidence != "ran"
        return self._add(finding.about(subject))

    # Bookkeeping

    def _now(self) -> _Moment:
        return _Moment(serialization.skeleton(self.model), self._real)

    def _obstacle(self, model: Model) -> str | None:
        """Why a model is not to be run as a whole."""
        if not self.runtime.available:
            return MISSING
        is_asked_for = self.options.mode == "full" or self._real
        return None if is_asked_for or constants.total_bytes(model) <= _MOST_WEIGHT_BYTES else _TOO_LARGE

    def _add(self, check: Check) -> Check:
        if check not in self._found:
            self._found.append(check)
        return check

    def _follow_inputs(self, effect: Effect) -> None:
        """The user's inputs go on under new names, as long as the model's inputs mean the same and they fit."""
        if not self._real:
            return
        names = {value: self._step.inputs.get(value) for value in self.model.inputs}
        if isinstance(effect, KeptResults):
            then = {new: old for old, new in effect.renamed.items()}
            names = {value: then.get(str(value.name), value.name) for value in names}
        inputs = Subject(self.model, self.runtime).inputs
        cases = [
            replace(case, feed={str(value.name): case.feed[name] for value, name in names.items() if name})
            for case in self._real
            if all(name in case.feed for name in names.values())
        ]
        self._real = [case for case in cases if all(given.fits(case.feed[name], inputs[name]) for name in inputs)]
        if self._stretch and len(self._real) < len(self._stretch.real):
            self._stretch.real = [
                case for case in self._stretch.real if case.text in {each.text for each in self._real}
            ]


def _require_strong(checks: Sequence[Check]) -> None:
    if weak := [check.line for check in checks if check.is_weak]:
        hint = "Settle this, or run without --strict and without `strict: true`."
        raise FitError("the run is strict, and not all was shown to be right", details=weak, hint=hint)


def _renamed(effect: Effect) -> Mapping[str, str]:
    return effect.renamed if isinstance(effect, KeptResults) else {}


def _larger(first: float | None, second: float | None) -> float | None:
    return max((each for each in (first, second) if each is not None), default=None)


def _range(pair: Pair, effect: ChangedPrecision, peaks: Mapping[str, float] | UndecidedError) -> Finding:
    if isinstance(peaks, UndecidedError):
        raise peaks
    return rounding.require_range(pair, effect, peaks)


def _with_remark(comparison: Comparison, remark: str, pair: Pair) -> Finding:
    evidence, text = comparison(pair)
    return Finding(evidence, text + remark)


def _in_branch(comparison: Comparison, forced: Pair, so_far: Finding) -> Finding:
    """A branch that the original cannot run when it is forced shows nothing."""
    try:
        finding = comparison(forced)
    except UndecidedError:
        return so_far
    except ChangedError as error:
        error.lines.append("This is in a branch of an If that the inputs did not take by themselves.")
        raise
    return finding if finding.evidence == "doubt" and so_far.evidence != "doubt" else so_far
