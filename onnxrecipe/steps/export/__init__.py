"""`export`: writes the graph through a mapping table, or reports all that the table cannot take."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from onnxrecipe.errors import count
from onnxrecipe.graph import editor
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.lowering.target import Offer, Target
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Part, Step
from onnxrecipe.steps import tables, target
from onnxrecipe.steps.export import records, table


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
    def output_format(self) -> str:
        return self.table.format

    def run(self, model: Model, log: Log) -> Effect:
        effect: Effect = KeptResults()
        if self.using is not None:
            view = partial(records.Prospect, self.table)
            effect = target.Lower(Target(self.table.ops, using=self.using, view=view, only_records=True)).run(
                model, log
            )
            editor.tidy(model)
        log.document, number = records.document(model, self.table)
        log.exported = True
        if inner := model.node_count() - len(model.graph):
            log.warnings.append(f"the {count(inner, 'node')} inside bodies and functions got no records")
        return replace(effect, notes=[*effect.notes, count(number, "record")])
