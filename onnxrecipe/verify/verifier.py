"""Decides what is verified in each mode, and keeps the list of what was."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Literal

from onnxrecipe.errors import FitError, Place, UndecidedError
from onnxrecipe.graph.model import Model
from onnxrecipe.verify import batches, models
from onnxrecipe.verify.models import Snapshot
from onnxrecipe.verify.runtime import MISSING, Runtime
from onnxrecipe.verify.samples import ChangedError, Check, Sampler

Mode = Literal["rules", "full", "off"]
Comparison = Callable[[Snapshot, Snapshot, Runtime], str]

ON_PURPOSE = "is meant to change the results or the interface"
_MOST_WEIGHT_BYTES = 256 << 20  # for running a whole model under `rules`


class Verifier:
    """Under `full`, each stretch of steps that should keep the results is compared as a whole."""

    def __init__(self, model: Model, mode: Mode, runtime: Runtime) -> None:
        self.model, self.mode, self.runtime = model, mode, runtime
        self.renamed: dict[str, str] = {}  # since the stretch began
        self.tolerance: float | None = None  # the largest that a step of the stretch was granted
        self._checks: list[Check | tuple[str, Sampler]] = []
        self._samplers: dict[int, Sampler] = {}
        self._start: tuple[Snapshot, int] | None = None  # of the stretch, with the model's revision then
        self._unproven: Place | None = None  # the last step that changed the results on purpose

    @property
    def checks(self) -> list[Check]:
        return [
            check for each in self._checks for check in ([each] if isinstance(each, Check) else each[1].checks(each[0]))
        ]

    def sampler(self, owner: object, subject: str, tolerance: float | None = None) -> Sampler | None:
        if self.mode == "off":
            return None
        if id(owner) not in self._samplers:
            self._samplers[id(owner)] = Sampler(self.model, self.runtime, tolerance)
            self._checks.append((subject, self._samplers[id(owner)]))
        return self._samplers[id(owner)]

    def skip(self, subject: str, why: str) -> None:
        if self.mode != "off" and Check(subject, False, why) not in self._checks:
            self._checks.append(Check(subject, False, why))

    def allow(self, tolerance: float | None) -> None:
        if tolerance is not None:
            self.tolerance = max(tolerance, self.tolerance or 0)

    def rename(self, old: str, new: str) -> None:
        first = next((name for name, now in self.renamed.items() if now == old), old)
        self.renamed[first] = new

    def snapshot(self) -> Snapshot | None:
        """The model as it is now, for `step` to compare with."""
        return models.snapshot(self.model) if self.mode != "off" and self.runtime.available else None

    def step(self, subject: str, before: Snapshot | None, comparison: Comparison, hint: str = "") -> None:
        """Check a step that cannot be cut into matches, by running the whole model."""
        if before is None:
            self.skip(subject, MISSING)
        elif self.mode == "rules" and before.weight_bytes > _MOST_WEIGHT_BYTES:
            self.skip(subject, "this needs a run of the whole model, which is large; use --verify full")
        else:
            after = models.snapshot(self.model)
            try:
                try:
                    self._checks.append(Check(subject, True, comparison(before, after, self.runtime)))
                except UndecidedError as error:
                    with suppress(UndecidedError):
                        models.require_loads(before, after, self.runtime)
                    self.skip(subject, error.message)
            except ChangedError as error:
                raise FitError(
                    f"the check of {subject} failed", details=[str(error)], hint="" if error.broken else hint
                ) from None

    def step_keeps_results(
        self,
        subject: str,
        before: Snapshot | None,
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        for old, new in (renamed or {}).items():
            self.rename(old, new)
        self.step(subject, before, lambda a, b, runtime: models.require_same(a, b, runtime, renamed or {}, None))

    def before_step(self) -> None:
        if self.mode == "full" and self._start is None and self.runtime.available:
            self._start, self.renamed, self.tolerance = ((models.snapshot(self.model), self.model.revision), {}, None)

    def results_change(self, place: Place | None) -> None:
        """Call this before changing the results on purpose. With a `place`, the final model has to run."""
        self._end_stretch()
        self._unproven = place or self._unproven

    def _end_stretch(self) -> None:
        start, self._start = self._start, None
        if start is not None and start[1] != self.model.revision:
            hint = (
                "No single match shows it. `--verify off` and then `onnxrecipe "
                "verify` name the first tensor that differs."
            )
            self.step(
                "the whole model",
                start[0],
                lambda a, b, runtime: models.require_same(a, b, runtime, self.renamed, self.tolerance),
                hint,
            )

    def finish(self) -> None:
        self._end_stretch()
        if self._unproven is not None and self.mode != "off":
            try:
                self.step(
                    "the final model",
                    models.snapshot(self.model.as_it_was()) if self.runtime.available else None,
                    batches.require_runs,
                )
            except FitError as error:
                error.place = self._unproven
                raise
        elif self.mode == "rules" and self.model.owners and self.model.revision and self.runtime.available:
            # A runtime judges bodies more strictly than the checker does.
            self.step("the final model", models.snapshot(self.model.as_it_was()), models.require_loads)
        if self.mode == "full" and not self.runtime.available:
            self.skip("the whole model", MISSING)
        elif self.mode == "full" and self._unproven is not None:
            self.skip("the whole model", f"the step at {self._unproven} {ON_PURPOSE}")
