"""`export`: writes the graph through a mapping table, or reports all that the table cannot take."""

from __future__ import annotations

from dataclasses import dataclass

from onnxrecipe.errors import count
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context, Entry
from onnxrecipe.steps._session import Session
from onnxrecipe.steps.export import records, table


@dataclass(frozen=True)
class Export:
    before: tuple[Entry, ...]  # the steps of the recipe that it extends
    table: table.Table

    @classmethod
    def load(cls, item: Item, context: Context) -> Export:
        parent = item.get("extends")
        if parent is None:
            return cls((), table.load(item, context.scope, None))
        recipe = context.use(parent)
        base = recipe.entries[-1].step if recipe.entries else None
        if not isinstance(base, Export):
            raise parent.error(f"{recipe.name} does not end in an `export` step of its own")
        return cls(recipe.entries[:-1] + base.before, table.load(item, context.scope, base.table))

    def run(self, session: Session) -> None:
        place = session.place
        session.run(self.before)
        with session.reporting(self, place=place) as result:
            session.document, number = records.document(session.model, self.table)
            if inner := session.model.node_count() - len(session.model.graph):
                session.warnings.append(f"the {count(inner, 'node')} inside bodies and functions got no records")
            session.exported = result.changed = True
            result.notes.append(count(number, "record"))
