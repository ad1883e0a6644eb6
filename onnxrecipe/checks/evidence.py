"""What a check has shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Evidence = Literal["same", "ran", "doubt", "none"]
WORDS: dict[Evidence, str] = {"same": "verified", "ran": "ran", "doubt": "doubt", "none": "not checked"}
PADDING = "results at tokens of padding do not count"  # an assumption


@dataclass(frozen=True)
class Check:
    subject: str
    verified: bool  # whether results were compared, and agree
    text: str
    evidence: Evidence
    guess: str = ""  # of a doubt, without its remedy and without any figure that another machine may not reproduce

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
    guess: str = ""
    on_users_inputs: bool = False

    def about(self, subject: str) -> Check:
        return Check(subject, self.evidence == "same", self.text, self.evidence, self.guess)


def doubt(guess: str, remedy: str, measured: str = "") -> Finding:
    sentences = [measured, f"The guess is that {guess}", remedy] if measured else [guess, remedy]
    return Finding("doubt", ". ".join(filter(None, sentences)), guess)


class ChangedError(Exception):
    """The results differ; or the changed model is `broken`, and does not run at all."""

    def __init__(self, message: str, example: Sequence[str] = (), *, broken: bool = False) -> None:
        super().__init__(message)
        self.lines = [message, *example]
        self.broken = broken


def assuming(assumed: Sequence[str]) -> str:
    """The end of a finding's text."""
    return f", assuming that {' and '.join(assumed)}" if assumed else ""
