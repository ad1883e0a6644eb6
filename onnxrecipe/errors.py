"""The errors that users see. Each knows its place in the recipe and the next thing to try."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, order=True)
class Place:
    """A position in a recipe. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    uses: tuple[str, ...] = field(default=(), compare=False)  # in a definition: who used it, from the inside out

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def moved(self, lines: int, columns: int) -> Place:
        return Place(self.file, self.line + lines, self.column + columns, self.uses)

    def within(self, definition: str, use: Place) -> Place:
        """This place in a definition, as it is reached from one use of that."""
        return replace(self, uses=(*self.uses, f"in {definition}, used at {use}", *use.uses))


class Error(Exception):
    """The base of every error that onnxrecipe raises on purpose."""

    exit_status = 2

    def __init__(
        self, message: str, place: Place | None = None, *, details: Sequence[str] = (), hint: str = ""
    ) -> None:
        super().__init__(message)
        self.message = message
        self.place = place
        self.details = list(details)
        self.hint = hint
        self.others: list[Error] = []  # further mistakes that the same run found

    def __str__(self) -> str:
        return "\n".join(self.lines())

    @property
    def title(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message

    @property
    def all_details(self) -> list[str]:
        return [*(self.place.uses if self.place else ()), *self.details]

    @property
    def body(self) -> list[str]:
        return [f"  {line}" for line in (*self.all_details, self.hint) if line]

    def lines(self) -> list[str]:
        """The error as it is printed."""
        return [line for each in (self, *self.others) for line in (each.title, *each.body)]


class InputError(Error):
    """A bad call, recipe or file."""


class FitError(Error):
    """The recipe does not fit the model, or a check failed."""

    exit_status = 1


class NodeError(FitError):
    """Its message names the node, so there is no need to add that."""


class UndecidedError(FitError):
    """The answer needs something that the model does not fix, such as a dynamic dim.

    To a rule this is a reason for no match. Anywhere else it ends the run.
    """


@contextmanager
def at(place: Place | None) -> Iterator[None]:
    """Give `place` to an error that comes from below, where nothing is known of recipes."""
    try:
        yield
    except Error as error:
        error.place = error.place or place
        raise


@contextmanager
def guarded(subject: object) -> Iterator[None]:
    """The last resort, for a model so odd that no check foresaw it. ONNXRECIPE_DEBUG=1 shows the traceback."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        if os.environ.get("ONNXRECIPE_DEBUG"):
            raise
        raise InputError(
            f"cannot handle {subject}: {type(error).__name__}: {gist(error)}",
            hint="It may be damaged. If it is sound, this is a bug in onnxrecipe; ONNXRECIPE_DEBUG=1 shows where.",
        ) from error


class Mistakes:
    """Collects errors, so that one run reports them all."""

    def __init__(self) -> None:
        self.found: list[Error] = []

    def add(self, error: Error) -> None:
        self.found += [error, *error.others]
        error.others = []

    @contextmanager
    def catch(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(error)

    def raise_all(self) -> None:
        distinct = {(error.place or Place("", 0, 0), error.message): error for error in self.found}
        if distinct:
            first, *others = (distinct[key] for key in sorted(distinct))
            first.others = others
            raise first


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` may be a misspelling of."""
    known = {choice.lower(): choice for choice in sorted(choices)}
    close = difflib.get_close_matches(word[:100].lower(), known, n=1)
    return known[close[0]] if close else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint that names the closest choice, or nothing if none is close."""
    choice = closest(word, choices)
    return "" if choice is None else f'Did you mean "{choice}"?'


def one_of(word: str, choices: Iterable[str]) -> str:
    """A hint that names the closest choice, or else the choices."""
    known = list(choices)
    return did_you_mean(word, known) or (f"Choose from: {some(known, 40)}." if known else "")


def in_bytes(length: int) -> str:
    return f"{length / 1e6:,.1f} MB" if length >= 1e6 else f"{length / 1e3:.1f} kB"


def limited(lines: Sequence[str], most: int) -> list[str]:
    return [*lines] if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more"]


def some(items: Sequence[str], most: int = 5) -> str:
    """The first few items, and a count of the rest."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def count(number: int, noun: str) -> str:
    """`1 match`, `3 matches`."""
    plural = "" if number == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{plural}"


def gist(error: BaseException | str) -> str:
    """Another library's message as one line of readable length."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 400 else text[:400] + "..."
