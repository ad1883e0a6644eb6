"""`strip`: removes what a model says about its graph, and does not need to run."""

from __future__ import annotations

from collections.abc import Sequence

from onnxrecipe.errors import count
from onnxrecipe.graph import editor
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.transforms import annotating


def load(item: Item, context: Context) -> Step:
    return Strip(item.option("doc_strings", False), item.names("props"), item.option("shapes", False))


class Strip(Step, frozen=True):
    doc_strings: bool
    props: Sequence[str]
    shapes: bool

    def run(self, model: Model, log: Log) -> Effect:
        removed = {
            "doc string": editor.remove_doc_strings(model) if self.doc_strings else 0,
            "metadata key": editor.remove_inner_properties(model, self.props),
            "shape": annotating.remove_inferred(model) if self.shapes else 0,
        }
        return KeptResults(notes=[f"removed {count(number, what)}" for what, number in removed.items() if number])
