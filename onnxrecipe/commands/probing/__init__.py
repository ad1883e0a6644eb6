"""`probe`: writes the target that makes some models right in a runtime."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnxrecipe import bundle
from onnxrecipe.commands import applying
from onnxrecipe.commands.probing.prober import Prober, Source
from onnxrecipe.commands.probing.workbench import Workbench
from onnxrecipe.diagnosis.examiner import Examiner
from onnxrecipe.errors import InputError
from onnxrecipe.execution.process import Worker
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.files import writing
from onnxrecipe.graph import serialization
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs.user_data import UserData
from onnxrecipe.probing.tables import Table


@dataclass(frozen=True)
class Probe:
    """What `probe` found. It counts as true if the recipe makes every model right."""

    output: Path
    limits: int  # that the recipe has
    left: Mapping[str, Sequence[str]]  # by model: why it is not right yet
    checks: Mapping[str, str]  # for each of the others: what the runtime has shown
    calls: int
    warnings: Sequence[str]

    def __bool__(self) -> bool:
        return not self.left


def probe(
    sources: Sequence[Source],
    output: Path,
    extends: str | None,
    data: UserData,
    examiner: Examiner,
    worker: Worker,
    *,
    force: bool = False,
    tell: Callable[[str], None] = lambda line: None,
) -> Probe:
    titles = [str(each) if isinstance(each, Path) else f"model {number}" for number, each in enumerate(sources, 1)]
    models = [serialization.load(source) for source in sources]
    inputs = {*data.files, *(file for model in models for file in model.store.files)}
    if extends is not None:
        inputs |= applying.load_recipe(extends, {}).files
    writing.check_destination(output, inputs)
    _require_some_fit(data, models)
    prober = Prober(_first_table(output, extends, examiner, force), output, data, Workbench(examiner, worker), tell)
    journal = output.with_name(f".{output.name}.answers")
    if force:
        journal.unlink(missing_ok=True)
    examiner.keep_answers_in(journal)
    by_size = sorted(zip(titles, sources, models, strict=True), key=lambda each: each[2].node_count())
    try:
        left = prober.run({title: source for title, source, _ in by_size})
    except InputError:  # a broken command's answers are worth nothing
        journal.unlink(missing_ok=True)
        raise
    journal.unlink(missing_ok=True)
    checks = {
        title: examiner.ask(each, is_whole=True).text for title, each in prober.lowered.items() if title not in left
    }
    return Probe(output, len(prober.table().avoid), left, checks, examiner.calls, examiner.warnings)


def _require_some_fit(data: UserData, models: Sequence[Model]) -> None:
    for model in models[1:]:
        with suppress(InputError):
            data.cases(Subject(model, ()).inputs)
            return
    data.cases(Subject(models[0], ()).inputs)


def _first_table(output: Path, extends: str | None, examiner: Examiner, force: bool) -> Table:
    """An earlier probe's, if nobody has edited that."""
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"probe writes a recipe, so the output is a .yaml file, not {output}")
    if extends is not None and extends not in bundle.names():
        extends = f"./{Path(os.path.relpath(extends, output.parent)).as_posix()}".replace("./../", "../", 1)
    table = Table(f"What `onnxrecipe probe` has found of {examiner.runtime.name}.", extends)
    if force or not output.exists():
        return table
    earlier = Table.read(output.read_text(encoding="utf-8-sig", errors="replace"))
    if earlier is None or (earlier.description, earlier.extends) != (table.description, table.extends):
        hint = f"To add to it, pass --extends {output} and another output. To replace it, pass --force."
        raise InputError(f"{output} was edited, or is not from a probe of this runtime", hint=hint)
    return earlier
