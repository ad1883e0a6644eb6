"""`expose`: makes inner tensors outputs too."""

from __future__ import annotations

from dataclasses import dataclass

from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session
from onnxrecipe.steps._tensors import Selection, declare_interface


@dataclass(frozen=True)
class Expose:
    tensors: Selection

    @classmethod
    def load(cls, item: Item, context: Context) -> Expose:
        return cls(Selection.load(item, context.scope))

    def run(self, session: Session) -> None:
        model = session.model
        with session.reporting(self):
            for value in self.tensors.find(model):
                if not value.is_graph_output():
                    declare_interface(model, value)
                    model.graph.outputs.append(value)
                    model.revision += 1
