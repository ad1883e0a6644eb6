"""Chooses the checks for each step from its effect, and keeps the list of what was checked."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import Literal

from onnxrecipe.errors import FitError, NodeError, Place, UndecidedError
from onnxrecipe.graph import serialization, walk
from onnxrecipe.graph.effects import ChangedPrecision, ChangedSizes, Effect, KeptResults
from onnxrecipe.graph.fragment import Basis, Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.verify import batches, models, rounding
from onnxrecipe.verify.models import Snapshot
from onnxrecipe.verify.runtime import MISSING, Runtime
from onnxrecipe.verify.samples import ChangedError, Check, Sampler

Mode = Literal["rules", "full", "off"]
Comparison = Callable[[Snapshot, Snapshot, Runtime], str]

_MOST_WEIGHT_BYTES = 256 << 20  # for running a whole model under `rules`
_NO_MATCH_SHOWS_IT = (
    "No single match shows it. `--verify off` and then `onnxrecipe verify` name the first tensor that differs."
)


class Verifier:
    """The editor tells it of each replacement, which is checked by itself. Any other edit calls for the whole model.

    Under `full`, each stretch of steps that should keep the results is compared as a whole too.
    """

    def __init__(self, model: Model, mode: Mode, runtime: Runtime) -> None:
        self.model, self.mode, self.runtime = model, mode, runtime
        self.by_design: set[Check] = set()  # not checked, since there is nothing to compare with
        self._checks: list[Check | Sampler] = []
        self._samplers: dict[Hashable, Sampler] = {}
        self._step: tuple[Hashable, str] = (None, "")
        self._before: bytes | None = None  # the model before the step's first edit that was no replacement
        self._stretch: bytes | None = None  # the model when the stretch began
        self._renamed: dict[str, str] = {}  # since then
        self._tolerance: float | None = None  # the largest that a step of the stretch was granted
        self._unproven: Place | None = None  # the last step that changed the results on purpose
        self._edits = self._stretch_edits = self._position = 0  # counts of steps that edited, and the journal's length
        if mode != "off":
            model.journal.observer = self

    @property
    def checks(self) -> list[Check]:
        return [check for each in self._checks for check in ([each] if isinstance(each, Check) else each.checks())]

    def begin(self, step: Hashable, name: str) -> None:
        self._step, self._before, self._position = (step, name), None, len(self.model.journal)
        if self.mode == "full" and self._stretch is None:
            self._stretch, self._renamed, self._tolerance = serialization.skeleton(self.model), {}, None
            self._stretch_edits = self._edits

    def before_other_edit(self) -> None:
        self._before = self._before or serialization.skeleton(self.model)

    def before_replacement(self, replacement: Replacement) -> None:
        (step, name), effect = self._step, replacement.effect
        subject = effect.subject or name
        if not isinstance(effect, KeptResults):
            if self._stretch:
                self._end_stretch(serialization.skeleton(self.model))
            self._unproven = self.model.journal.place
            self._skip(subject, "it says `changes_results: true`")
        elif replacement.basis is Basis.CLAIM:
            if step not in self._samplers:
                self._samplers[step] = Sampler(self.model, self.runtime, subject, effect.tolerance)
                self._checks.append(self._samplers[step])
            if effect.tolerance is not None:
                self._tolerance = max(effect.tolerance, self._tolerance or 0)
            try:
                self._samplers[step].consider(replacement)
            except ChangedError as error:
                what = "breaks the model" if error.broken else "changed the result"
                message = f"{subject} {what} at node {walk.title(replacement.nodes[0])}"
                raise NodeError(message, details=[str(error)], hint="" if error.broken else effect.hint) from None

    def end(self, effect: Effect) -> None:
        if isinstance(effect, KeptResults):
            now = {new: old for old, new in self._renamed.items()}
            self._renamed |= {now.get(old, old): new for old, new in effect.renamed.items()}
        if (before := self._before) is not None:
            self._check_whole(effect, before)
        self._edits += bool(self.model.journal.since(self._position))

    def _check_whole(self, effect: Effect, before: bytes) -> None:
        if not isinstance(effect, KeptResults) and not (isinstance(effect, ChangedSizes) and effect.only_pinned):
            self._end_stretch(before)
        check = partial(self._compare, before=before, hint=effect.hint)
        match effect:
            case KeptResults():
                check(effect.subject or self._step[1], _same(effect.renamed, effect.tolerance))
            case ChangedSizes(batch_axes=axes) if axes:
                check("the new batch", partial(batches.require_same_samples, axes=axes, tolerance=effect.tolerance))
            case ChangedSizes():
                check("the new shapes", batches.require_runs)
            case ChangedPrecision():
                check(f"the range of {effect.subject}", partial(rounding.require_range, tensors=effect.narrowed))
                check(effect.subject, partial(rounding.require_close, tolerance=effect.tolerance))
            case _:
                self._unproven = self.model.journal.place

    def finish(self) -> None:
        if self.mode == "off":
            return
        self._end_stretch(serialization.skeleton(self.model))
        if self._unproven is not None:
            try:
                self._compare("the final model", batches.require_runs, self.model.original)
            except FitError as error:
                error.place = self._unproven
                raise
        elif self.mode == "rules" and self.model.owners and self._edits and self.runtime.available:
            # A runtime judges bodies more strictly than the checker does.
            self._compare("the final model", models.require_loads, self.model.original)
        if self.mode == "full" and not self.runtime.available:
            self._skip("the whole model", MISSING)
        elif self.mode == "full" and self._unproven is not None:
            why = f"the step at {self._unproven} is meant to change the results or the interface"
            self.by_design.add(self._skip("the whole model", why))

    def _end_stretch(self, end: bytes) -> None:
        start, self._stretch = self._stretch, None
        if start is not None and self._edits > self._stretch_edits and self.runtime.available:
            self._compare("the whole model", _same(self._renamed, self._tolerance), start, end, _NO_MATCH_SHOWS_IT)

    def _skip(self, subject: str, why: str) -> Check:
        check = Check(subject, False, why)
        if check not in self._checks:
            self._checks.append(check)
        return check

    def _compare(
        self, subject: str, comparison: Comparison, before: bytes, after: bytes | None = None, hint: str = ""
    ) -> None:
        """Run the whole model as it was, and as it is."""
        if not self.runtime.available:
            self._skip(subject, MISSING)
            return
        old = models.snapshot(serialization.reopen(self.model, before), "the original")
        if self.mode == "rules" and old.weight_bytes > _MOST_WEIGHT_BYTES:
            self._skip(subject, "this needs a run of the whole model, which is large; use --verify full")
            return
        new = models.snapshot(self.model if after is None else serialization.reopen(self.model, after))
        try:
            try:
                self._checks.append(Check(subject, True, comparison(old, new, self.runtime)))
            except UndecidedError as error:
                with suppress(UndecidedError):
                    models.require_loads(old, new, self.runtime)
                self._skip(subject, error.message)
        except ChangedError as error:
            message = f"the check of {subject} failed"
            raise FitError(message, details=[str(error)], hint="" if error.broken else hint) from None


def _same(renamed: Mapping[str, str], tolerance: float | None) -> Comparison:
    return partial(models.require_same, renamed=renamed, tolerance=tolerance)
