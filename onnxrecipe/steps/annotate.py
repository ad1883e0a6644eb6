"""`annotate`: states a shape or a type that inference cannot find, or writes down all that it does find."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.errors import Place, at, count
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import (
    Effect,
    KeptResults,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.spec import dims, dtypes
from onnxrecipe.steps import wildcards
from onnxrecipe.transforms import annotating


def load(item: Item, context: Context) -> Step:
    if item.value == "all":
        return AnnotateAll()
    return Annotate(
        [
            _Statement(
                name,
                dtypes.BY_NAME.get(each.option("dtype")),
                each.load("shape", parts.shape, context.scope),
                each.key_place or each.place,
            )
            for name, each in item.entries().items()
        ]
    )


class _Statement(Struct, frozen=True):
    name: str
    dtype: ir.DataType | None
    shape: dims.ShapeSpec | None
    place: Place


class Annotate(Step, frozen=True):
    statements: Sequence[_Statement]

    def run(self, model: Model, log: Log) -> Effect:
        notes, statements = [], {each.name: each for each in self.statements}
        for name, hit in wildcards.expand(statements, walk.tensors(model.graph), "tensor").items():
            each = statements[hit.pattern]
            with at(each.place):
                notes.append(annotating.state(model, model.tensor(name), each.dtype, each.shape))
        return KeptResults(notes=notes)


class AnnotateAll(Step, frozen=True):
    def run(self, model: Model, log: Log) -> Effect:
        written = annotating.write_inferred(model)
        return KeptResults(notes=[f"wrote {count(written, 'shape')}"] if written else [])
