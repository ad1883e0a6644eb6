"""`rename`: gives tensors new names, all at once, so that two can swap."""

from __future__ import annotations

from dataclasses import dataclass

from onnxrecipe.errors import FitError, at
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session


@dataclass(frozen=True)
class Rename:
    names: dict[str, Item]

    @classmethod
    def load(cls, item: Item, context: Context) -> Rename:
        seen = set()
        for new in item.entries().values():
            if new.text in seen:
                raise new.error(f'two tensors cannot both be called "{new.text}"')
            seen.add(new.text)
        return cls(item.entries())

    def run(self, session: Session) -> None:
        model = session.model
        with session.reporting(self) as result:
            taken = {name for graph in model.graphs() if not model.in_function(graph) for name in model.tensors(graph)}
            changes = {}
            for old, new in self.names.items():
                with at(new.key_place):
                    value = model.tensor(old)
                if new.text in taken and new.text not in self.names:
                    raise FitError(f'cannot rename "{old}": the model already has a tensor "{new.text}"', new.place)
                if new.text != old:
                    changes[value] = (old, new.text)
            for value, (old, _) in changes.items():
                value.name = model.fresh_name("renamed")
                session.verifier.rename(old, value.name)
            for value, (old, name) in changes.items():
                session.verifier.rename(str(value.name), name)
                value.name = name
                model.names.add(name)
                model.revision += 1
                if not value.is_graph_input() and not value.is_graph_output():
                    result.notes.append(f"{old} -> {name}")
