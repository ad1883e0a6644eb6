"""Chooses the checks for each step from its effect, and keeps the list of what they have shown."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.errors import NodeError, Place, UndecidedError, at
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
from onnxrecipe.verification import audit, batches, given, losses, models, rounding
from onnxrecipe.verification.evidence import ChangedError, Check, Finding, doubt
from onnxrecipe.verification.given import UserData
from onnxrecipe.verification.models import Comparison, Pair, Subject
from onnxrecipe.verification.runtime import Runtime
from onnxrecipe.verification.samples import Sampler
from onnxrecipe.verification.sections import Policy, Section
from onnxrecipe.verification.stretches import Moment, Stretch
from onnxrecipe.verification.tracing import Tracer

Mode = Literal["rules", "full", "off"]


class Options(Struct, frozen=True):
    mode: Mode = "rules"
    policy: Policy = Policy()
    data: UserData = UserData()


class _Step(Struct):
    name: str
    section: Section
    edits: int  # the length of the journal when it began
    inputs: dict[object, str]  # the model's, with their names then
    before: Moment | None = None  # just before its first edit that could not be checked by itself
    tracer: Tracer | None = None
    peaks: Mapping[str, float] | UndecidedError | None = None


class Verifier:
    """The editor tells it of each replacement, which is checked by itself. Any other edit calls for the whole model."""

    def __init__(self, model: Model, runtime: Runtime, options: Options) -> None:
        self.model, self.runtime, self.options = model, runtime, options
        self._real = options.data.cases(Subject(model, runtime)) if options.data.inputs else []
        self._sections: dict[Hashable, Section] = {}  # by step
        self.auditor = audit.Auditor(model, runtime)
        self._step = _Step("", Section(None, options.policy), 0, {})
        self._stretch: Stretch | None = None
        self._unproven: Place | None = None  # the last step that changed the results on purpose
        self._changed = self._compared_real = False
        self._overall = Section(None, options.policy)  # of the final model
        self._tolerance: float | None = None  # the largest that any step was granted
        if options.mode != "off":
            model.journal.observer = self

    @property
    def checks(self) -> list[Check]:
        sections = (*self._sections.values(), self._overall)
        return list(dict.fromkeys(check for section in sections for check in section.checks()))

    @property
    def warnings(self) -> list[str]:
        samplers = (each for section in self._sections.values() for each in _samplers(section))
        is_used = self._compared_real or any(each.on_real for each in samplers)
        if is_used or not self._changed or not self.options.data.inputs or self.options.data.lends_inputs:
            return []
        why = "--verify is off" if self.options.mode == "off" else "--expect gives results to hold it against"
        return [f"nothing was compared on your inputs; {why}"]

    # What the session and the editor call, in this order

    def begin(self, key: Hashable, name: str, policy: Policy) -> None:
        inputs: dict[object, str] = {value: str(value.name) for value in self.model.inputs} if self._real else {}
        section = self._sections.setdefault(key, Section(self.model.journal.place, policy | self.options.policy))
        self._step = _Step(name, section, len(self.model.journal), inputs)

    def peaks(self) -> Mapping[str, float]:
        """How large the float tensors of the main graph get; empty if the model cannot be run, or is not to be."""
        if self.options.mode == "off":
            return {}
        try:
            self._step.peaks = rounding.peaks(Subject(self.model, self.runtime), self._real)
        except UndecidedError as error:
            self._step.peaks = error
            return {}
        return self._step.peaks

    def before_other_edit(self) -> None:
        if self._step.before is None:
            self._step.before = self._now()
            self._stretch = self._stretch or Stretch(self._step.before)

    def before_replacement(self, replacement: Replacement) -> None:
        step, effect = self._step, replacement.effect
        subject = effect.subject or step.name
        if isinstance(effect, MovedResults):
            self.before_other_edit()  # only the outputs tell what the moves add up to
        elif isinstance(effect, KeptResults):
            self._check_replacement(replacement, subject)
        else:
            self._end_stretch(None)
            self._unproven = self.model.journal.place
            why = "it adds an input" if isinstance(effect, ChangedInterface) else "it says `changes_results: true`"
            step.section.add(Finding("ran", f"{why}, so only the final model is run").about(subject))

    def end(self, effect: Effect) -> None:
        step = self._step
        is_change = bool(self.model.journal.since(step.edits))
        if is_change and step.before is not None:
            self._check_whole(effect, step.before)
        is_tested = isinstance(effect, ChangedSizes) and self.options.data.expects_another_size(effect.old_shapes)
        for each in effect.doubts:
            if not (each.is_testable and is_tested):
                guess = f"at node {each.node}, {each.guess}" if each.node else each.guess
                step.section.add(doubt(guess, each.remedy).about(step.name))
        step.section.require(step.section.settled)
        if not is_change:
            return
        step.section.states_tolerance |= effect.tolerance is not None
        self._changed, self._tolerance = True, _larger(self._tolerance, effect.tolerance)
        self._overall.policy |= Policy(strict=step.section.policy.strict)
        if self._stretch:
            self._stretch.policy |= step.section.policy
            self._stretch.tolerance = _larger(self._stretch.tolerance, effect.tolerance)
            self._stretch.follow(_renamed(effect))
        self._follow_inputs(effect)

    def finish(self) -> None:
        if self.options.mode != "off":
            self._check_final_model()
        elif self._changed and self._overall.policy.strict:
            self._overall.add(Finding("none", "--verify is off").about("the results"))
        if self.options.data.expected:
            self._overall.settled += self.options.data.check_expected(
                Subject(self.model, self.runtime), self._tolerance
            )
        for section in (*self._sections.values(), self._overall):
            section.require_all()

    # The checks

    def _check_replacement(self, replacement: Replacement, subject: str) -> None:
        step = self._step
        stretch = self._stretch = self._stretch or Stretch(self._now())
        stretch.is_compared = False
        if audit.reads_shapes(self.model) and step.before is None and replacement.basis is not Basis.IDENTITY:
            self._audit(replacement)
        if replacement.nodes:
            stretch.note(replacement, subject, self.model.journal.place)
        if replacement.basis is not Basis.CLAIM:
            return
        sampler = next((each for each in _samplers(step.section) if each.subject == subject), None)
        if sampler is None:
            step.section.pending.append(sampler := Sampler(self.model, self.runtime, subject))
        if sampler not in stretch.samplers:
            stretch.samplers.append(sampler)
        if self._real and step.tracer is None and step.before is None:
            step.tracer = Subject(self.model, self.runtime).tracer([case.feed for case in self._real])
        stretch.tolerance = _larger(stretch.tolerance, replacement.effect.tolerance)
        try:
            sampler.consider(replacement, stretch, self._real, step.tracer)
        except ChangedError as error:
            what = "breaks the model" if error.broken else "changed the result"
            message = f"{subject} {what} at node {walk.title(replacement.nodes[0])}"
            raise NodeError(
                message, details=error.lines, hint="" if error.broken else replacement.effect.hint
            ) from None

    def _audit(self, replacement: Replacement) -> None:
        """Running a replacement by itself takes the inferred shapes on trust, so those that it folds are run apart."""
        model = self.model
        read = (value for node in replacement.nodes for value in node.inputs if value is not None)
        relied_on = [*replacement.takeover, *read] if replacement.basis is Basis.INFERENCE else read
        inferred = [value for value in relied_on if audit.may_be_inferred(value) and audit.is_inferred(model, value)]
        if any(value.graph is not model.graph for value in inferred):
            self.before_other_edit()  # a tensor in a body cannot be looked at, so the outputs have to tell
        elif inferred:
            if self.auditor not in self._step.section.pending:
                self._step.section.pending.append(self.auditor)
            self.auditor.consider(inferred, self._real)

    def _check_whole(self, effect: Effect, before: Moment) -> None:
        step = self._step
        original = replace(before.subject, frozen=effect.values) if isinstance(effect, FrozeInputs) else before.subject
        pair = Pair(original, Subject(self.model, self.runtime), _renamed(effect), before.real)
        if isinstance(effect, KeptResults):
            self._check_same(effect, before, pair)
            return
        self.auditor.forget()
        if self._stretch and isinstance(effect, ChangedSizes) and effect.only_pinned:
            self._stretch.is_compared = False
        else:
            for sampler in _samplers(step.section):
                sampler.settle(Finding("none", "the step goes on to change the results"))
            self._end_stretch(before)

        def check(subject: str, comparison: Comparison) -> None:
            with models.checking(subject, effect.hint):
                self._record(step.section, subject, models.attempt(comparison, pair), pair)

        match effect:
            case FrozeInputs():
                check(step.name, partial(models.require_same, tolerance=None))
            case ChangedSizes(batch_axes=axes) if axes:
                by_sample = partial(batches.require_same_samples, axes=axes, tolerance=effect.tolerance)
                check("the new batch", partial(models.in_each_branch, by_sample))
            case ChangedSizes():
                check("the new shapes", models.require_runs)
            case ChangedPrecision():
                if step.peaks is not None:
                    check(f"the range of {effect.subject}", partial(_range, effect=effect, peaks=step.peaks))
                check(effect.subject, partial(models.in_each_branch, partial(rounding.require_close, effect=effect)))
            case MovedResults():
                check(effect.subject or step.name, partial(losses.measure, effect=effect))
                self._compared_real |= bool(before.real)
            case _:
                self._unproven = self.model.journal.place

    def _check_same(self, effect: KeptResults, before: Moment, pair: Pair) -> None:
        step, subject = self._step, effect.subject or self._step.name
        stretch = self._stretch = self._stretch or Stretch(before)
        with stretch.blaming(subject, effect.hint, pair):
            finding = models.attempt(partial(models.require_same, tolerance=effect.tolerance), pair)
        self._record(step.section, subject, finding, pair)
        stretch.is_compared = stretch.start is before
        for sampler in _samplers(step.section) if stretch.is_compared else ():
            sampler.settle(finding)

    def _end_stretch(self, end: Moment | None) -> None:
        """It ends at that earlier moment, or now."""
        stretch, self._stretch = self._stretch, None
        if stretch is None or stretch.is_compared or stretch.start is end:
            return
        is_asked_for = self.options.mode == "full" or bool(stretch.real)
        seeded = self.options.mode == "full" or stretch.is_small or stretch.has_open_matches
        if not seeded and not is_asked_for:
            return
        after = replace(end.subject, title="the changed model") if end else Subject(self.model, self.runtime)
        finding = stretch.compare(after, seeded)
        self._compared_real |= bool(stretch.real) and finding.evidence == "same"
        if is_asked_for or finding.evidence != "none":  # or else the lines of its matches say what is left open
            place = None if self._step.section is self._overall else self.model.journal.place
            text = f"{finding.text}, up to the step at {place}" if place else finding.text
            checks = [Finding(finding.evidence, text).about("the whole model")]
            self._sections[stretch] = Section(place, stretch.policy, settled=checks)

    def _check_final_model(self) -> None:
        self._step = _Step("", self._overall, len(self.model.journal), {})
        self._end_stretch(None)
        has_bodies = bool(self.model.owners) and self._changed and self.runtime.available
        if self._unproven is None and not has_bodies:
            return
        original = Moment(self.model, self.runtime, self.model.original, ())
        pair = Pair(original.subject, Subject(self.model, self.runtime))
        comparison = models.require_runs if self._unproven else models.require_loads  # it judges bodies more strictly
        with at(self._unproven), models.checking("the final model"):
            self._record(self._overall, "the final model", models.attempt(comparison, pair), pair)

    # Bookkeeping

    def _now(self) -> Moment:
        skeleton = serialization.skeleton(self.model) if len(self.model.journal) else self.model.original
        return Moment(self.model, self.runtime, skeleton, self._real)

    def _record(self, section: Section, subject: str, finding: Finding, pair: Pair) -> None:
        self._compared_real |= bool(pair.real) and finding.evidence in ("same", "doubt")
        section.add(finding.about(subject))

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


def _samplers(section: Section) -> list[Sampler]:
    return [each for each in section.pending if isinstance(each, Sampler)]


def _renamed(effect: Effect) -> Mapping[str, str]:
    return effect.renamed if isinstance(effect, KeptResults) else {}


def _larger(first: float | None, second: float | None) -> float | None:
    return max((each for each in (first, second) if each is not None), default=None)


def _range(pair: Pair, effect: ChangedPrecision, peaks: Mapping[str, float] | UndecidedError) -> Finding:
    if isinstance(peaks, UndecidedError):
        raise peaks
    return rounding.require_range(pair, effect, peaks)
