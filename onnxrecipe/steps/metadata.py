"""`metadata`: sets the model's header fields and properties. A null property is removed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnxrecipe.errors import FitError
from onnxrecipe.graph import editor
from onnxrecipe.graph.effects import (
    Effect,
    KeptResults,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.spec import opsets


def load(item: Item, context: Context) -> Step:
    fields = {
        key: each.value if key in ("model_version", "ir_version") else each.text
        for key, each in item.entries().items()
        if key != "props"
    }
    props = {key: None if each.value is None else each.text for key, each in item.entries("props").items()}
    return Metadata(fields, props)


@dataclass(frozen=True)
class Metadata(Step):
    fields: Mapping[str, int | str]
    props: Mapping[str, str | None]

    def run(self, model: Model, log: Log) -> Effect:
        needed = opsets.ir_version_for(model.opset() or 1)
        if model.ir.functions:
            needed = max(needed, opsets.FIRST_IR_WITH_FUNCTIONS)
        if int(self.fields.get("ir_version", needed)) < min(needed, model.ir.ir_version):
            hint = "Convert it to an older `opset` first."
            raise FitError(f"this model needs IR version {needed} or later", hint=hint)
        notes = [f"{key} is set" for key, value in self.fields.items() if editor.set_field(model, key, value)]
        for key, text in self.props.items():
            if editor.set_property(model, key, text):
                notes.append(f"{key} is {'removed' if text is None else 'set'}")
        return KeptResults(notes=notes)
