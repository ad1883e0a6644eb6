"""`--report FILE.html`: one page that has no script and loads nothing. All text is escaped by `_tag`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from onnxrecipe.checks.evidence import WORDS
from onnxrecipe.commands import records
from onnxrecipe.commands.results import Result
from onnxrecipe.errors import Error, count, limited
from onnxrecipe.lowering.report import FitReport, Group, MisfitError
from onnxrecipe.recipe.plan import Recipe
from onnxrecipe.report import drawing
from onnxrecipe.report.applied import part_summary, step_outcome, titled
from onnxrecipe.report.terminal import safe
from onnxrecipe.rewrite.picture import Picture

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MOST_NAMES = 500  # of one group


def page(recipe: Recipe, outcomes: Sequence[tuple[Path, Result | Error]]) -> Iterator[str]:
    yield '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
    yield _tag("title", f"Recipe {recipe.name}")
    yield f"<style>\n{Path(__file__).with_name('page.css').read_text(encoding='utf-8')}</style></head><body>"
    yield _tag("h1", f"Recipe {recipe.name}")
    yield _tag("p", " ".join(recipe.description.split()))
    given = {name: value for name, value in records.params(recipe).items() if value is not None}
    settings = "".join(f", {name} = {json.dumps(value, ensure_ascii=False)}" for name, value in given.items())
    yield _tag("p", f"Content hash {recipe.digest[:12]}{settings}", "faint")
    for model, outcome in outcomes:
        yield _tag("h2", model.name)
        yield from _failure(outcome) if isinstance(outcome, Error) else _result(outcome)
    yield "</body></html>"


def _tag(name: str, text: object, style: str = "") -> str:
    opening = f'{name} class="{style}"' if style else name
    return f"<{opening}>{escape(safe(str(text)))}</{name}>"


def _lines(texts: Iterable[str], style: str = "") -> str:
    return "".join(_tag("div", text, style) for text in texts)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """The cells are HTML."""
    yield f"<table><tr>{''.join(_tag('th', each) for each in headings)}</tr>"
    yield from (f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    yield "</table>"


def _failure(error: Error) -> Iterator[str]:
    yield _tag("p", "Failed; nothing was written.", "bad")
    if isinstance(error, MisfitError):
        yield _lines([error.title, error.hint])
        yield from _account(error.fit_report)
    else:
        yield f"<pre>{_lines(error.lines())}</pre>"


def _result(result: Result) -> Iterator[str]:
    yield _tag("p", f"Wrote {result.output.name}." if result.output else "A dry run; nothing was written.")
    yield _lines((f"Warning: {warning}" for warning in result.warnings), "doubt")
    if result.parts:
        yield _tag("h3", "The models")
        parts = (
            [_lines([f"{each.name}.onnx"]), _lines([part_summary(each)]), _lines(each.inputs), _lines(each.outputs)]
            for each in result.parts
        )
        yield from _table(["File", "Holds", "Inputs", "Outputs"], parts)
    for fit_report in result._fit_reports:
        yield from _account(fit_report)
    yield _tag("h3", "Steps")
    rows = (
        (
            _lines([titled(step)]) + _lines([step.place], "faint"),
            _lines([step_outcome(step)]),
            _lines([f"{step.nodes_before:,} → {step.nodes_after:,}"] if step.changed else []),
            _lines([*step.interface, *step.notes]),
        )
        for step in result.steps
    )
    yield from _table(["Step", "Result", "Nodes", "Details"], rows)
    yield _tag("h3", "Evidence")
    if result.checks:
        checks = (
            (_lines([WORDS[each.evidence]], each.evidence), _lines([each.title]), _lines([each.text]))
            for each in result.checks
        )
        yield from _table(["Verdict", "Of", "What was seen"], checks)
    else:
        yield _tag("p", "No results were compared.", "faint")
    if result._pictures:
        yield _tag("h3", "The first match of each rule")
    for rule, picture in result._pictures:
        yield f'<details class="rule" open>{_tag("summary", rule)}<div class="sides">{_sides(picture)}</div></details>'


def _sides(picture: Picture) -> str:
    sides = {
        "before": drawing.svg(picture, picture.before, {name: name for name in picture.results}),
        "after": drawing.svg(picture, picture.after, picture.results),
    }
    return "".join(f"<figure>{_tag('figcaption', title)}{image}</figure>" for title, image in sides.items())


def _account(fit_report: FitReport) -> Iterator[str]:
    if fit_report.left:
        yield _tag("h3", "What cannot be made to fit")
        rows = ((_members(each), _lines([each.cause]), _lines(each.nearest)) for each in fit_report.left)
        yield from _table(["What", "Why", "What came nearest"], rows)
    yield _tag("h3", "What did not fit")
    yield _tag("p", f"{fit_report.summary.capitalize()}.")
    if fit_report.found:
        rows = (
            (_members(each), _lines([each.cause]), _lines([each.outcome], "good" if each.is_lowered else "bad"))
            for each in fit_report.found
        )
        yield from _table(["What", "Why", "What became of it"], rows)


def _members(group: Group) -> str:
    title = _tag("summary", f"{group.subject}, {count(len(group.names), group.noun)}")
    return f"<details>{title}{_lines(limited(group.names, _MOST_NAMES), 'faint')}</details>"
