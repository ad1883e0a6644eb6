"""`--report`: JSON for scripts, Markdown for a pull request, and a page for a browser."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from onnxrecipe.checks.evidence import WORDS
from onnxrecipe.commands import records
from onnxrecipe.commands.results import Result
from onnxrecipe.errors import Error, InputError
from onnxrecipe.files import writing
from onnxrecipe.recipe.plan import Recipe
from onnxrecipe.report.applied import part_summary, step_outcome, titled
from onnxrecipe.report.page import page
from onnxrecipe.report.terminal import safe
from onnxrecipe.rewrite.picture import Box, Picture

VERSION = 1
Outcomes = Sequence[tuple[Path, Result | Error]]


def check_destination(path: Path, taken: set[Path]) -> None:
    if path.suffix.lower() not in (".json", ".md", ".html"):
        raise InputError(f"a report is a .json, an .md or an .html file, not {path}")
    if path.resolve() in {each.resolve() for each in taken}:
        raise InputError(f"the report {path} would overwrite an input or an output", hint="Choose another path.")
    writing.check_destination(path, taken)


def write(path: Path, recipe: Recipe, outcomes: Outcomes) -> None:
    if path.suffix.lower() == ".json":
        text = _json(recipe, outcomes)
    else:
        text = "\n".join((page if path.suffix.lower() == ".html" else _markdown)(recipe, outcomes))
    writing.write({path: [text.encode(errors="backslashreplace") + b"\n"]})


def _json(recipe: Recipe, outcomes: Outcomes) -> str:
    def entry(model: Path, outcome: Result | Error) -> dict[str, object]:
        if isinstance(outcome, Error):
            error = {
                "message": outcome.message,
                "place": outcome.place and str(outcome.place),
                "details": outcome.all_details,
                "hint": outcome.hint,
            }
            return {"input": str(model), "exit_status": outcome.exit_status, "output": None, "error": error}
        return {
            "input": str(model),
            "exit_status": 0,
            "output": outcome.output and str(outcome.output),
            "files": list(map(str, outcome.files)),
            "parts": [asdict(part) for part in outcome.parts],
            "changed": outcome.changed,
            "steps": [asdict(step) for step in outcome.steps],
            "checks": [asdict(check) for check in outcome.checks],
            "warnings": outcome.warnings,
        }

    about = {"name": recipe.name, "sha256": recipe.digest, "params": recipe.values}
    return json.dumps({"version": VERSION, "recipe": about, "models": [entry(*each) for each in outcomes]}, indent=2)


def _text(text: object) -> str:
    """Text that Markdown leaves alone, in a table too."""
    return re.sub(
        r"[\\`*\[\]<>|&#~!$@]|(?<!\w)_|_(?!\w)|_(?=_)|:(?=//)|(?<=www)\.",
        lambda found: f"&#{ord(found[0])};",
        safe(str(text)),
    )


def _markdown(recipe: Recipe, outcomes: Outcomes) -> Iterator[str]:
    yield f"# Recipe {_text(recipe.name)}\n"
    yield f"{_text(' '.join(recipe.description.split()))}\n"
    given = records.params(recipe).items()
    settings = "".join(f", {_text(name)} = {_text(json.dumps(value))}" for name, value in given)
    yield f"Content hash `{recipe.digest[:12]}`{settings}."
    for model, outcome in outcomes:
        yield f"\n## {_text(model.name)}\n"
        if isinstance(outcome, Error):
            yield "**Failed; nothing was written.**\n"
            yield from (f"    {safe(line)}" for line in outcome.lines())
            continue
        yield (f"Wrote {_text(outcome.output.name)}.\n" if outcome.output else "A dry run; nothing was written.\n")
        yield "| Step | Result | Nodes | Details |\n|---|---|---|---|"
        for step in outcome.steps:
            details = "<br>".join(map(_text, (*step.interface, *step.notes)))
            yield (
                f"| {_text(titled(step))} | {step_outcome(step)} | "
                f"{step.nodes_before} → {step.nodes_after} | {details} |"
            )
        yield ""
        yield from (f"- **{_text(part.name)}.onnx:** {part_summary(part)}" for part in outcome.parts)
        yield from (
            f"- **{WORDS[check.evidence].capitalize()}:** {_text(check.title)}: {_text(check.text)}"
            for check in outcome.checks
        )
        yield from (f"- **Warning:** {_text(warning)}" for warning in outcome.warnings)
        for rule, picture in outcome._pictures:
            yield f"\n### First match of {_text(rule)}\n\n```mermaid"
            yield from _mermaid(picture)
            yield "```"


def _mermaid(picture: Picture) -> Iterator[str]:
    yield "flowchart LR"
    same = {name: name for name in picture.results}
    for side, boxes, results in (("before", picture.before, same), ("after", picture.after, picture.results)):
        yield f"  subgraph {side}\n    direction TB"
        yield from (f"    {line}" for line in _half(side[0], boxes, results, picture.constants))
        yield "  end"
    yield "  before --> after\n  classDef constant fill:#eee,stroke:#bbb,color:#444"


def _half(prefix: str, boxes: Sequence[Box], results: Mapping[str, str], constants: frozenset[str]) -> Iterator[str]:
    """Ids are made up, so no name from the model ever stands outside a label."""
    ids = {name: f"{prefix}{index}" for index, box in enumerate(boxes) for name in box.outputs}
    for name in (*(name for box in boxes for name in box.inputs), *results.values()):
        if name not in ids:
            ids[name] = f"{prefix}i{len(ids)}"
            yield f'{ids[name]}(["{_label(name)}"])' + (":::constant" if name in constants else "")
    for index, box in enumerate(boxes):
        yield (f'{prefix}{index}["<b>{_label(box.op)}</b>' + (f"<br>{_label(box.name)}" if box.name else "") + '"]')
        yield from (f"{ids[name]} --> {prefix}{index}" for name in box.inputs)
    for index, (name, source) in enumerate(results.items()):
        yield f'{ids[source]} --> {prefix}o{index}(["{_label(name)}"])'


def _label(text: str) -> str:
    short = text if len(text) <= 28 else "…" + text[-27:]
    return re.sub(r"[^A-Za-z0-9/ ]", lambda found: f"#{ord(found[0])};", safe(short)) or " "
