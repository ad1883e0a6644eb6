"""`metadata`: sets the model's header fields and properties. A null property is removed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onnxrecipe.errors import FitError
from onnxrecipe.graph import opsets
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session


@dataclass(frozen=True)
class Metadata:
    fields: dict[str, Any]
    props: dict[str, str | None]

    @classmethod
    def load(cls, item: Item, context: Context) -> Metadata:
        fields = {
            key: each.value if key in ("model_version", "ir_version") else each.text
            for key, each in item.entries().items()
            if key != "props"
        }
        return cls(
            fields, {key: None if each.value is None else each.text for key, each in item.entries("props").items()}
        )

    def run(self, session: Session) -> None:
        model = session.model
        with session.reporting(self) as result:
            needed = max(opsets.ir_version_for(model.opset() or 1), 8 if model.ir.functions else 3)
            if self.fields.get("ir_version", needed) < min(needed, model.ir.ir_version):
                raise FitError(
                    f"this model needs IR version {needed} or later", hint="Convert it to an older `opset` first."
                )
            for key, value in self.fields.items():
                holder, name = (model.graph, "name") if key == "graph_name" else (model.ir, key)
                if getattr(holder, name) != value:
                    setattr(holder, name, value)
                    result.notes.append(f"{key} is set")
            for key, text in self.props.items():
                if model.ir.metadata_props.get(key) != text:
                    if text is None:
                        del model.ir.metadata_props[key]
                    else:
                        model.ir.metadata_props[key] = text
                    result.notes.append(f"{key} is {'removed' if text is None else 'set'}")
            model.revision += len(result.notes) if not result.changed else 0
