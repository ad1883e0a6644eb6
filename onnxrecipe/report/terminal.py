"""Writing to a terminal: colour only where it is wanted, and text from a model or a recipe stays text."""

from __future__ import annotations

import errno
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer

from onnxrecipe.errors import Error

# Control characters, and those that reverse or break a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_QUIET_SECONDS = 20
COLOURS = {"same": "green", "ran": None, "doubt": "yellow", "none": "yellow"}  # by evidence


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "", colour: str | None = None, *, err: bool = False) -> None:
    """One line. typer drops the colour when the output is piped."""
    line = safe(text)
    if colour and not os.environ.get("NO_COLOR"):
        line = typer.style(line, bold=True) if colour == "bold" else typer.style(line, fg=colour)
    write(line, err=err)


def write(text: str, *, err: bool = False) -> None:
    """A stream that is full or closed does not stop the work."""
    try:
        if sys.stdout is None and not err:
            raise OSError(errno.EBADF, "it is closed")
        typer.echo(text, err=err)
    except OSError as problem:
        give_up(problem, err=err)


def give_up(problem: OSError, *, err: bool = False) -> None:
    """Send the rest of a stream nowhere, and say so; but a reader that has seen enough, as `head`, is no fault."""
    nowhere = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
    if old := sys.stderr if err else sys.stdout:
        os.dup2(nowhere.fileno(), old.fileno())  # what it still holds is flushed at the exit
    setattr(sys, "stderr" if err else "stdout", nowhere)
    if not err and not isinstance(problem, BrokenPipeError):
        say(f"cannot write to standard output: {problem.strerror}", "red", err=True)


def lost_output() -> bool:
    return getattr(sys.stdout, "name", None) == os.devnull


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Rows as aligned lines. A very long cell overflows, and does not widen its column."""
    cells = [[safe(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def error(problem: Error, closing: str = "") -> None:
    for each in (problem, *problem.others):
        say(each.title, "red", err=True)
        for line in each.body:
            say(line, err=True)
    if closing:
        say(f"  {closing}", err=True)


@contextmanager
def progress(title: str) -> Iterator[Callable[[str, float | None], None]]:
    """A line that shows what is going on, and vanishes afterwards. Only a terminal gets it."""
    if not sys.stderr.isatty():
        yield lambda what, share: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(safe(title), total=None)
        yield lambda what, share: bar.update(
            task, description=safe(f"{title}: {what}"), total=None if share is None else 1, completed=share
        )


def counting(show: Callable[[str, float | None], None]) -> Callable[[str], None]:
    """For the calls of a runtime, which may be slow. A log, which has no such line, gets one now and then."""
    last = time.monotonic()

    def on_call(text: str) -> None:
        nonlocal last
        show(text, None)
        if not sys.stderr.isatty() and time.monotonic() - last > _QUIET_SECONDS:
            say(f"the runtime is at {text}", err=True)
            last = time.monotonic()

    return on_call
