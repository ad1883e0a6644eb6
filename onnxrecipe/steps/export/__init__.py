"""`export`: writes the graph through a mapping table, or reports all that the table cannot take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxrecipe.errors import count
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Entry, Log, Part, Step
from onnxrecipe.steps.export import records, table


def load(item: Item, context: Context) -> Sequence[Part]:
    parent = item.get("extends")
    if parent is None:
        return [Export(table.load(item, context.scope, None))]
    recipe = context.use(parent)
    inherited = recipe.entries[-1].parts if recipe.entries else ()
    if not inherited or not isinstance(base := inherited[-1], Export):
        raise parent.error(f"{recipe.name} does not end in an `export` step of its own")
    earlier = [*recipe.entries[:-1], *inherited[:-1]]
    base_steps = Entry("export", item.key_place or item.place, earlier, recipe=recipe.name, strict=recipe.strict)
    return [base_steps, Export(table.load(item, context.scope, base.table))]


@dataclass(frozen=True)
class Export(Step):
    table: table.Table

    @property
    def output_format(self) -> str:
        return self.table.format

    def run(self, model: Model, log: Log) -> Effect:
        log.document, number = records.document(model, self.table)
        log.exported = True
        if inner := model.node_count() - len(model.graph):
            log.warnings.append(f"the {count(inner, 'node')} inside bodies and functions got no records")
        return KeptResults(notes=[count(number, "record")])
