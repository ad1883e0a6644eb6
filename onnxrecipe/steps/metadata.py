"""`metadata`: sets the model's header fields and properties. A null property is removed."""

from __future__ import annotations

from collections.abc import Mapping

from onnxrecipe.errors import FitError, gist
from onnxrecipe.graph import editor, history
from onnxrecipe.graph.effects import (
    Effect,
    KeptResults,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import blocks
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.evaluation import evaluate
from onnxrecipe.lang.tree import Expression
from onnxrecipe.lang.values import show
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.spec import opsets, stars


def load(item: Item, context: Context) -> Step:
    fields = {
        key: each.value if key in ("model_version", "ir_version") else each.text
        for key, each in item.entries().items()
        if key != "props"
    }
    if (code := item.get("props")) and isinstance(code.value, str):
        return Metadata(fields, blocks.expression(code.source, context.scope))
    props = {key: None if each.value is None else each.text for key, each in item.entries("props").items()}
    return Metadata(fields, props)


class Metadata(Step, frozen=True):
    fields: Mapping[str, int | str]
    props: Mapping[str, str | None] | Expression

    def run(self, model: Model, log: Log) -> Effect:
        needed = opsets.ir_version_for(model.opset() or 1)
        if model.ir.functions:
            needed = max(needed, opsets.FIRST_IR_WITH_FUNCTIONS)
        if int(self.fields.get("ir_version", needed)) < min(needed, model.ir.ir_version):
            hint = "Convert it to an older `opset` first."
            raise FitError(f"this model needs IR version {needed} or later", hint=hint)
        notes = [f"{key} is set" for key, value in self.fields.items() if editor.set_field(model, key, value)]
        for key, text in _with_stars(model, self._props(model)).items():
            if key == history.KEY and text is None:
                history.stop(model)
                notes.append("the model will hold no record of its recipes")
                editor.set_property(model, key, None)
            elif editor.set_property(model, key, text):
                shown = gist(text) if text and isinstance(self.props, Expression) else "set"
                notes.append(f"{key} is {'removed' if text is None else shown}")
        return KeptResults(notes=notes)

    def _props(self, model: Model) -> Mapping[str, str | None]:
        if not isinstance(self.props, Expression):
            return self.props
        props = evaluate(self.props, Env.for_step(model))
        if not isinstance(props, dict):
            raise FitError(f"`props` has to give a map, not {show(props)}", self.props.place)
        texts = {}
        for key, each in props.items():
            if not isinstance(each, str | int | float | None):
                hint = "Use str, join, int or float."
                raise FitError(f"a property is text or a number, not {show(each)}", self.props.place, hint=hint)
            texts[str(key)] = None if each is None else str(each)
        return texts


def _with_stars(model: Model, props: Mapping[str, str | None]) -> dict[str, str | None]:
    """A pattern that is null removes each property that fits, and has no entry of its own."""
    patterns = [key for key, text in props.items() if text is None and "*" in key]
    present = [*model.ir.metadata_props, history.KEY]
    return {key: None for key in present if stars.fits_any(patterns, key)} | dict(props)
