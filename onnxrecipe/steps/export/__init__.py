"""`export`: writes the graph through a mapping table, or reports all that the table cannot take."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.errors import count
from onnxrecipe.files.writing import Pieces
from onnxrecipe.graph import editor
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.lowering.target import Offer, Target
from onnxrecipe.recipe.document import Item, Json
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Exported, Log, Part, Step
from onnxrecipe.steps import tables, target
from onnxrecipe.steps.export import filling, formats, records, table


def load(item: Item, context: Context) -> Sequence[Part]:
    earlier, base = tables.extended(item, context, "export", Export)
    using = base.using if base else None
    if "lower" in item.entries():
        using = target.using(item, context) if item.option("lower") else None
    return [*earlier, Export(table.load(item, context.scope, base.table if base else None), using)]


class Export(Step, frozen=True):
    table: table.Table
    using: Sequence[Sequence[Offer]] | None  # the rules that may lower the model to the table; None for no lowering

    @property
    def endings(self) -> Sequence[str]:
        return list(self.table.files or dict.fromkeys([self.table.format, *formats.WRITERS]))

    def run(self, model: Model, log: Log) -> Effect:
        effect: Effect = KeptResults()
        if self.using is not None:
            view, table = partial(records.Prospect, self.table), self.table
            lowering = Target(table.ops, tensors=table.tensors, using=self.using, view=view, only_records=True)
            effect = target.Lower(lowering).run(model, log)
            editor.tidy(model)
        filled = filling.filled(model, self.table)
        log.export = _Exported(self, filled)
        if inner := model.node_count() - len(model.graph):
            log.warnings.append(f"the {count(inner, 'node')} inside bodies and functions got no records")
        return replace(effect, notes=[*effect.notes, count(len(filled.records), "record")])


class _Exported(Struct, frozen=True):
    step: Export
    filled: filling.Filled

    @property
    def document(self) -> Json:
        return self.filled.document

    @property
    def is_a_model(self) -> bool:
        return bool(self.step.table.files)

    def files(self, path: Path) -> dict[Path, Pieces]:
        ending = path.suffix.lower()[1:]
        if not self.is_a_model:
            return {path: [_encoded(formats.WRITERS[ending or self.step.table.format](self.document))]}
        return {
            path.with_suffix(f".{own}") if own != ending else path: [
                _encoded(f"{each}\n") if isinstance(each, str) else each for each in content
            ]
            for own, content in reversed(list(self.filled.files.items()))
        }

    def of(self, model: Model) -> Exported:
        log = Log(explain=False)
        with np.errstate(all="ignore"):
            self.step.run(model, log)
        assert log.export is not None
        return log.export

    def title_of(self, result: str) -> str | None:
        found = (each for each in self.filled.records if any(value.name == result for value in each.outputs))
        return next((f"record {each.index} ({each.field('op')})" for each in found), None)


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
