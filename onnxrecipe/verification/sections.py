"""The checks of one step, and whether they allow the result to be written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from onnxrecipe.errors import FitError, Place, count
from onnxrecipe.verification.evidence import Check


class Policy(Struct, frozen=True):
    strict: bool = False  # refuse what was not checked, and each doubt, even an accepted one
    accept_doubts: bool = False

    def __or__(self, other: Policy) -> Policy:
        return Policy(self.strict or other.strict, self.accept_doubts or other.accept_doubts)


class Pending(Protocol):
    """Checks that later steps may still add to."""

    def checks(self) -> list[Check]: ...


class Section(Struct):
    place: Place | None
    policy: Policy
    states_tolerance: bool = False
    settled: list[Check] = []
    pending: list[Pending] = []

    def add(self, check: Check) -> None:
        if check not in self.settled:
            self.settled.append(check)

    def checks(self) -> list[Check]:
        return [*(check for each in self.pending for check in each.checks()), *self.settled]

    def require(self, checks: Sequence[Check]) -> None:
        """Raises FitError if the policy does not let some of its checks pass."""
        if self.policy.strict and (weak := [check.line for check in checks if check.is_weak]):
            hint = "Settle this, or run without --strict and without `strict: true`."
            raise FitError("the run is strict, and not all was shown to be right", self.place, details=weak, hint=hint)
        if not self.policy.accept_doubts and (doubts := [check.line for check in checks if check.evidence == "doubt"]):
            hint = (
                "To write the model all the same, pass --accept-doubts, or put `accept_doubts: true` beside the step."
            )
            message = f"the result would rest on {count(len(doubts), 'guess')}"
            raise FitError(message, self.place, details=doubts, hint=hint)

    def require_all(self) -> None:
        checks = self.checks()
        if self.states_tolerance and checks and all(check.evidence == "none" for check in checks):
            hint = "Without `tolerance`, or with --verify off, the step would pass unchecked."
            raise FitError(
                "the stated `tolerance` could not be tested", self.place, details=[checks[-1].line], hint=hint
            )
        self.require(checks)
