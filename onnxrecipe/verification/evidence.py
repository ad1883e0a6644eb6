"""What a check has shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Evidence = Literal["same", "ran", "doubt", "none"]
WORDS: dict[Evidence, str] = {"same": "verified", "ran": "ran", "doubt": "doubt", "none": "not checked"}


@dataclass(frozen=True)
class Check:
    subject: str
    verified: bool  # whether the check that the step calls for was made, and passed
    text: str
    evidence: Evidence

    @property
    def line(self) -> str:
        return f"{WORDS[self.evidence]}: {self.subject}: {self.text}"

    @property
    def is_weak(self) -> bool:
        """Whether a strict run refuses it."""
        return self.evidence in ("doubt", "none")


class Finding(NamedTuple):
    evidence: Evidence
    text: str

    def about(self, subject: str) -> Check:
        return Check(subject, self.evidence in ("same", "ran"), self.text, self.evidence)


class ChangedError(Exception):
    """The results differ; or the changed model is `broken`, and does not run at all."""

    def __init__(self, message: str, example: Sequence[str] = (), *, broken: bool = False) -> None:
        super().__init__(message)
        self.lines = [message, *example]
        self.broken = broken
