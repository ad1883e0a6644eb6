"""The checks of one step, and whether they allow the result to be written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from onnxrecipe.checks.evidence import Check, Finding
from onnxrecipe.errors import FitError, Place, count
from onnxrecipe.graph.effects import Effect


class Policy(Struct, frozen=True):
    strict: bool = False  # refuse what was not checked, and each doubt, even an accepted one
    accept_doubts: bool = False

    def __or__(self, other: Policy) -> Policy:
        return Policy(self.strict or other.strict, self.accept_doubts or other.accept_doubts)


class Tally(Protocol):
    """Of checks that later steps may still add to."""

    def findings(self) -> Iterable[Finding]: ...


class Section(Struct):
    place: Place | None
    policy: Policy
    effects: list[Effect] = []  # of the rounds in which the step has changed the model
    is_unproven: bool = False  # it has changed the results on purpose
    tallies: dict[str, Tally] = {}  # by subject
    settled: list[tuple[str, Finding]] = []

    def add(self, subject: str, finding: Finding) -> None:
        self.settled.append((subject, finding))

    def findings(self) -> Iterator[tuple[str, Finding]]:
        yield from ((subject, each) for subject, tally in self.tallies.items() for each in tally.findings())
        yield from self.settled

    def checks(self) -> list[Check]:
        return list(dict.fromkeys(finding.about(subject) for subject, finding in self.findings()))

    def require_settled(self) -> None:
        self._require([finding.about(subject) for subject, finding in dict.fromkeys(self.settled)])

    def _require(self, checks: Sequence[Check]) -> None:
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
        states_tolerance = any(effect.tolerance is not None for effect in self.effects)
        if states_tolerance and checks and all(check.evidence == "none" for check in checks):
            hint = "Without `tolerance`, or with --verify off, the step would pass unchecked."
            raise FitError(
                "the stated `tolerance` could not be tested", self.place, details=[checks[-1].line], hint=hint
            )
        self._require(checks)
