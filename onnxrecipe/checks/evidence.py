"""What a check has shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Evidence = Literal["same", "ran", "doubt", "none"]
WORDS: dict[Evidence, str] = {"same": "verified", "ran": "ran", "doubt": "doubt", "none": "not checked"}
PADDING = "results at tokens of padding do not count"  # an assumption
_ASSUMING = ", assuming that "


@dataclass(frozen=True)
class Check:
    subject: str
    verified: bool  # whether results were compared, and agree
    text: str
    evidence: Evidence
    guess: str = ""  # of a doubt, without its remedy and without any figure that another machine may not reproduce
    part: str | None = None  # the variant or the part that it is about

    @property
    def title(self) -> str:
        return f"{self.subject}, in {self.part}" if self.part else self.subject

    @property
    def line(self) -> str:
        return f"{WORDS[self.evidence]}: {self.title}: {self.text}"

    @property
    def assumption(self) -> str:
        """Under which it holds, if any."""
        return self.text.partition(_ASSUMING)[2]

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
    return _ASSUMING + " and ".join(assumed) if assumed else ""
