"""Has each step checked, and then the final model. No step chooses its checks: they follow from its edits."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.checks import effects, expected, inferred_shapes, pairs, precision, stretches
from onnxrecipe.checks.evidence import ChangedError, Check, Finding, doubt
from onnxrecipe.checks.matches import Matches
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.checks.report import Policy, Section
from onnxrecipe.checks.stretches import Moment, Stretch
from onnxrecipe.checks.tolerance import widest
from onnxrecipe.errors import NodeError, UndecidedError, at
from onnxrecipe.execution.pieces import Tracer
from onnxrecipe.execution.process import Worker
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.graph import serialization, walk
from onnxrecipe.graph.effects import ChangedInterface, ChangedSizes, Effect, FrozeInputs, KeptResults, MovedResults
from onnxrecipe.graph.fragment import Basis, Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs import user_data
from onnxrecipe.inputs.array_files import Arrays
from onnxrecipe.inputs.user_data import UserData

Mode = Literal["rules", "full", "off"]


class Options(Struct, frozen=True):
    mode: Mode = "rules"
    policy: Policy = Policy()
    data: UserData = UserData()


class Verifier:
    """What lasts over a run: the report, the open stretch, and the user's inputs as the model takes them now."""

    def __init__(self, model: Model, worker: Worker, options: Options) -> None:
        self.model, self.worker, self.options = model, worker, options
        self.sections: dict[Hashable, Section] = {}
        self.stretch: Stretch | None = None
        self.users = options.data.cases(self.subject().inputs) if options.data.inputs else []
        self.audit = inferred_shapes.Audit()

    def subject(self, title: str = "the changed model") -> Subject:
        return Subject(self.model, self.worker.engines, title)

    @property
    def checks(self) -> list[Check]:
        return list(dict.fromkeys(check for section in self.sections.values() for check in section.checks()))

    @property
    def has_used_inputs(self) -> bool:
        """The user's."""
        return any(finding.on_users_inputs for section in self.sections.values() for _, finding in section.findings())

    @property
    def stated(self) -> float | None:
        """The largest tolerance that a step has been granted."""
        return widest(effect.tolerance for section in self.sections.values() for effect in section.effects)

    def begin(self, key: Hashable, name: str, policy: Policy) -> StepCheck:
        """The rounds of a repeating step have one `key`."""
        if self.stretch and self.stretch.start.assumptions is not self.model.assumptions:
            self.end_stretch()  # the steps before an `assume` have to be right without it
        section = self.sections.setdefault(key, Section(self.model.journal.place, policy | self.options.policy))
        step = StepCheck(self, section, name)
        self.model.journal.observer = None if self.options.mode == "off" else step
        return step

    def unchecked(self, subject: str, why: str) -> list[Check]:
        """Something after the steps. Raises FitError if the run is strict."""
        is_strict = any(section.policy.strict for section in self.sections.values())
        section = Section(None, Policy(is_strict), settled=[(subject, Finding("none", why))])
        section.require_all()
        return section.checks()

    def now(self) -> Moment:
        return Moment(self.model, self.worker.engines, self.users)

    def end_stretch(self, end: Moment | None = None, is_final: bool = False) -> None:
        """It ends at that earlier moment, or now."""
        stretch, self.stretch = self.stretch, None
        if stretch is None or stretch.start is end or stretch.is_compared:
            return
        after = replace(end.subject, title="the changed model") if end else self.subject()
        if finding := stretch.end(after, always=self.options.mode == "full"):
            place = None if is_final else self.model.journal.place
            finding = finding._replace(text=f"{finding.text}, up to the step at {place}") if place else finding
            subject = "the whole model" if is_final and self._has_kept_results() else "the exact steps together"
            self.sections[stretch] = Section(place, stretch.policy, settled=[(subject, finding)])

    def _has_kept_results(self) -> bool:
        done = (effect for section in self.sections.values() for effect in section.effects)
        return all(
            isinstance(each, KeptResults) or (isinstance(each, ChangedSizes) and each.only_pinned) for each in done
        )

    def finish(self) -> None:
        self.end_stretch(is_final=True)
        changing = [section for section in self.sections.values() if section.effects]
        is_strict = any(section.policy.strict for section in changing)
        final = self.sections[None] = Section(None, self.options.policy | Policy(is_strict))
        if self.options.mode != "off":
            self._check_final_model(final, changing)
        elif is_strict:
            final.add("the results", Finding("none", "--verify is off"))
        for section in self.sections.values():
            section.require_all()

    def require_expected(self, arrays: Arrays, stated_earlier: float | None) -> None:
        """After `finish`."""
        stated = widest([self.stated, stated_earlier])
        self.sections[None].add(arrays.title, expected.require(self.subject("the result"), arrays, stated))

    def _check_final_model(self, final: Section, changing: list[Section]) -> None:
        """It has to run, if a step left nothing to compare with. An engine judges bodies more strictly than onnx."""
        unproven = [section.place for section in changing if section.is_unproven]
        if unproven or (changing and self.model.owners and self.worker.engines):
            original = Subject(
                serialization.reopen(self.model, self.model.original), self.worker.engines, "the original"
            )
            with at(unproven[-1] if unproven else None), pairs.checking("the final model"):
                check = pairs.require_runs if unproven else pairs.require_loads
                final.add("the final model", pairs.attempt(check, Pair(original, self.subject())))


class StepCheck:
    """The editor tells it of each replacement, which is checked by itself. Any other edit calls for the whole model."""

    def __init__(self, run: Verifier, section: Section, name: str) -> None:
        self.run, self.section, self.name, self.model = run, section, name, run.model
        self._first_edit = len(run.model.journal)
        self._names = {value: str(value.name) for value in run.model.inputs} if run.users else {}
        self._before: Moment | None = None  # just before its first edit that could not be checked by itself
        self._tracer: Tracer | None = None
        self._peaks: effects.Peaks = None
        self._assumptions = run.model.assumptions

    def peaks(self) -> Mapping[str, float]:
        """How large the float tensors of the main graph get; empty if the model cannot be run, or is not to be."""
        try:
            if self.run.options.mode != "off":
                self._peaks = precision.peaks(self.run.subject("the original"), self.run.users)
        except UndecidedError as error:
            self._peaks = error
        return self._peaks if isinstance(self._peaks, Mapping) else {}

    def before_other_edit(self) -> None:
        if self._before is None:
            self._before = self.run.now()
            self.run.stretch = self.run.stretch or Stretch(self._before)

    def before_replacement(self, replacement: Replacement) -> None:
        effect = replacement.effect
        if isinstance(effect, MovedResults):
            self.before_other_edit()  # only the outputs tell what the moves add up to
        elif isinstance(effect, KeptResults):
            self._check_replacement(replacement, effect.subject or self.name)
        else:
            self.run.end_stretch()
            self.section.is_unproven = True
            why = "it adds an input" if isinstance(effect, ChangedInterface) else "it says `changes_results: true`"
            self.section.add(effect.subject or self.name, Finding("ran", f"{why}, so only the final model is run"))

    def end(self, effect: Effect) -> None:
        run, is_change = self.run, bool(self.model.journal.since(self._first_edit))
        self.model.journal.observer = None
        for value in self.model.inputs if self.model.assumptions is not self._assumptions else ():
            if (assumed := self.model.assumptions.of_input(value)) != self._assumptions.of_input(value):
                user_data.require_assumed(run.users, str(value.name), assumed)
        if is_change and self._before is not None:
            self._check_whole(effect, self._before)
        is_tested = isinstance(effect, ChangedSizes) and run.options.data.expects_another_size(effect.old_shapes)
        for each in effect.doubts:
            if not (each.is_testable and is_tested):
                self.section.add(
                    self.name, doubt(f"at node {each.node}, {each.guess}" if each.node else each.guess, each.remedy)
                )
        self.section.require_settled()
        if is_change:
            self.section.effects.append(effect)
        if is_change and run.stretch:
            run.stretch.follow(effect, self.section.policy)
        if is_change and run.users:
            run.users = user_data.fitting(run.users, run.subject().inputs, self._old_names(effect))

    def _old_names(self, effect: Effect) -> dict[str, str]:
        """Of the inputs that mean what they did. If the results stay, so does a new one that has taken a name over."""
        if isinstance(effect, KeptResults):
            return {name: name for name in self._names.values()} | {new: old for old, new in effect.renamed.items()}
        return {str(value.name): self._names[value] for value in self.model.inputs if value in self._names}

    def _check_replacement(self, replacement: Replacement, subject: str) -> None:
        run, model = self.run, self.model
        stretch = run.stretch = run.stretch or Stretch(run.now())
        stretch.is_compared = False
        inferred = inferred_shapes.relied_on(model, replacement) if self._before is None else []
        if any(value.graph is not model.graph for value in inferred):
            self.before_other_edit()  # a tensor in a body cannot be looked at, so the outputs have to tell
        elif inferred:
            self.section.tallies["inferred shapes"] = run.audit
            run.audit.consider(inferred, run.subject("the model"), run.users)
        if replacement.nodes:
            stretch.note(replacement, subject, model.journal.place)
        if replacement.basis is not Basis.CLAIM:
            return
        matches = self.section.tallies.get(subject) or Matches(model, run.worker.engines)
        assert isinstance(matches, Matches)
        self.section.tallies[subject] = matches
        stretch.matches.add(matches)
        if run.users and self._tracer is None and self._before is None:
            self._tracer = run.subject().tracer([case.feed for case in run.users])
        try:
            matches.consider(replacement, stretch, run.users, self._tracer)
        except ChangedError as error:
            what, hint = ("breaks the model", "") if error.broken else ("changed the result", replacement.effect.hint)
            message = f"{subject} {what} at node {walk.title(replacement.nodes[0])}"
            raise NodeError(message, details=error.lines, hint=hint) from None

    def _check_whole(self, effect: Effect, before: Moment) -> None:
        run, own = self.run, [each for each in self.section.tallies.values() if isinstance(each, Matches)]
        original = replace(before.subject, frozen=effect.values) if isinstance(effect, FrozeInputs) else before.subject
        pair = Pair(original, run.subject(), stretches.renamed(effect), before.users)
        if isinstance(effect, KeptResults):
            stretch = run.stretch = run.stretch or Stretch(before)
            with stretch.blaming(effect.subject or self.name, effect.hint, pair):
                finding = pairs.attempt(partial(pairs.require_same, stated=effect.tolerance), pair)
            self.section.add(effect.subject or self.name, finding)
            stretch.is_compared = stretch.start is before
            for each in own if stretch.is_compared else ():
                each.settle(finding)
            return
        run.audit.audited.clear()  # the inputs have changed
        if run.stretch and isinstance(effect, ChangedSizes) and effect.only_pinned:
            run.stretch.is_compared = False
        else:
            for each in own:
                each.settle(Finding("none", "the step goes on to change the results"))
            run.end_stretch(before)
        checks = effects.checks_for(effect, self.name, self._peaks, run.worker.optimizing)
        self.section.is_unproven |= not checks
        for subject, check in checks.items():
            with pairs.checking(subject, effect.hint):
                self.section.add(subject, pairs.attempt(check, pair))
