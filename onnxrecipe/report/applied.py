"""What `apply` prints: what has changed, one line for all that was verified, and the rest in full."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

from onnxrecipe import bundle
from onnxrecipe.errors import count, in_bytes, limited
from onnxrecipe.report.terminal import COLOURS, say, table

if TYPE_CHECKING:
    from onnxrecipe.checks.evidence import Check
    from onnxrecipe.commands.results import Part, Result
    from onnxrecipe.commands.session import StepResult

_FEW_STEPS = 4  # of which each gets its line
_NAMED_RULES = 3
_CHANGED_ENDS = 6  # inputs and outputs that are shown for one step


def step_title(step: StepResult) -> str:
    return f"{step.step} {step.rule}" if step.rule else step.step


def titled(step: StepResult) -> str:
    """Among the steps of all variants."""
    return f"{step.part}: {step_title(step)}" if step.part else step_title(step)


def step_outcome(step: StepResult) -> str:
    if step.skipped:
        return "skipped"
    if step.matches is not None:
        return count(step.matches, "match")
    return "done" if step.changed else "holds" if step.step == "require" and not step.notes else "no change"


def part_summary(part: Part) -> str:
    fits = {None: "", True: "; fits the target", False: "; does not fit"}[part.fits]
    return f"{count(part.nodes, 'node')}, {in_bytes(part.weight_bytes)}{fits}"


def show(title: str, result: Result, verbose: bool) -> None:
    say(title, "bold")
    fitting = {part.name for part in result.parts if part.fits}
    for name in dict.fromkeys(step.part for step in result.steps if verbose or step.part not in fitting):
        if name:
            say(name, "bold")
        _steps([step for step in result.steps if step.part == name], verbose)
    for line in table([(f"{part.name}.onnx", part_summary(part), _ends(part)) for part in result.parts]):
        say(line)
    verified = [check for check in result.checks if check.verified]
    is_brief = not verbose and len(verified) > 1
    for line in _summary(verified) if is_brief else ():
        say(line, COLOURS["same"])
    for check in result.checks:
        if not (is_brief and check.verified):
            say(check.line, COLOURS[check.evidence])
    for warning in result.warnings:
        say(f"warning: {warning}", "yellow")


def _ends(part: Part) -> str:
    return f"{count(len(part.inputs), 'input')}, {count(len(part.outputs), 'output')}"


def _steps(steps: Sequence[StepResult], verbose: bool) -> None:
    done = [step for step in steps if step.step not in ("require", "metadata") or step.changed]
    shown = [step for step in done if verbose or _is_news(step, len(done) <= _FEW_STEPS)]
    sources = [PurePath(_file_of(step)).stem if step.step != "target" else "" for step in shown]
    is_chain = len(set(filter(None, sources))) > 1
    rows = [
        (
            step_title(step),
            step_outcome(step),
            f"{before:,} -> {after:,} nodes"
            if step.changed and step.step not in ("export", "split", "variants")
            else "",
            source if is_chain else "",
        )
        for step, source, (before, after) in zip(shown, sources, _node_counts(shown), strict=True)
    ]
    for step, line in zip(shown, table(rows), strict=True):
        say(line)
        notes = [note for note in step.notes if verbose or not note.startswith("skipped: ")]
        for note in (*(step.interface if verbose else limited(step.interface, _CHANGED_ENDS)), *notes):
            say(f"    {note}")
    if len(shown) < len(done):
        say(f"  {count(len(done) - len(shown), 'other step' if shown else 'step')} changed nothing")


def _is_news(step: StepResult, is_one_of_few: bool) -> bool:
    """That a step of the user's own has done nothing is."""
    is_own = not (_file_of(step).startswith("recipes/") and (bundle.RECIPES.parent / _file_of(step)).is_file())
    return is_own or step.changed or (not step.skipped and (is_one_of_few or bool(step.notes)))


def _file_of(step: StepResult) -> str:
    return step.place.rsplit(":", 2)[0]


def _node_counts(steps: Sequence[StepResult]) -> Iterator[tuple[int, int]]:
    """Steps that repeat take turns. So that the counts join up, each is shown as if it had run at once."""
    total = steps[0].nodes_before if steps else 0
    for step in steps:
        if step.step == "target" and step.rule:  # the target's own row has counted it
            yield step.nodes_before, step.nodes_after
        else:
            before, total = total, total + step.nodes_after - step.nodes_before
            yield before, total


def _summary(checks: Sequence[Check]) -> Iterator[str]:
    """A check that says more than that the results are the same gets a line of its own."""
    yield f"verified: {_subjects(checks)}"
    for check in checks:
        if not check.text.startswith("same results") and check.subject != "inferred shapes":
            yield f"  {check.title}: {check.text}"
    for assumption in dict.fromkeys(check.assumption for check in checks if check.assumption):
        yield f"  {_subjects([each for each in checks if each.assumption == assumption])}: assuming that {assumption}"


def _subjects(checks: Sequence[Check]) -> str:
    subjects = list(dict.fromkeys(check.subject for check in checks if not check.subject.startswith("merging ")))
    rules = [each for each in subjects if each.startswith("rule ")]
    if len(rules) > _NAMED_RULES:
        subjects = [count(len(rules), "rule"), *(each for each in subjects if each not in rules)]
    on_inputs = ", also on your inputs" if any("your inputs" in check.text for check in checks) else ""
    return "; ".join(subjects or [checks[0].subject]) + on_inputs
