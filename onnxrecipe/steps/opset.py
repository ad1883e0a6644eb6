"""`opset`: converts the model, or lists every node that stands in the way."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from onnxrecipe.errors import FitError, Place, count, some
from onnxrecipe.graph import edit, keywords, ops, opsets, walk
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.model import Model, home
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session


@dataclass(frozen=True)
class Opset:
    version: int
    only_if_older: bool
    place: Place

    @classmethod
    def load(cls, item: Item, context: Context) -> Opset:
        version = item.get("min") or item
        if not (1 if item.get("min") else opsets.OLDEST) <= version.value <= ops.latest_opset():
            raise version.error(
                f"cannot convert to opset {version.value}", f"Choose from {opsets.OLDEST} to {ops.latest_opset()}."
            )
        return cls(version.value, item.get("min") is not None, item.place)

    def is_needed(self, model: Model) -> bool:
        current = model.opset() or 0
        return current < self.version if self.only_if_older else current != self.version

    def run(self, session: Session) -> None:
        with session.reporting(self) as result:
            if self.is_needed(session.model):
                result.notes.append(self.convert(session))

    def convert(self, session: Session) -> str:
        note, before = f"opset {session.model.opset()} -> {self.version}", session.verifier.snapshot()
        convert(session.model, self.version, self.place)
        session.verifier.step_keeps_results(note, before)
        return note


def convert(model: Model, target: int, place: Place) -> None:
    current = model.opset() or target
    changing = []
    blocked = defaultdict(list)
    for node in list(model.nodes()):
        call = keywords.call_of(model, node)
        if not node.domain and call.op.schema is not None and call.op is not ops.standard(ops.key_of(node), target):
            changing.append((node, call))
        elif (
            node.op_type in opsets.RETIRED
            and not node.domain
            and current < opsets.RETIRED_IN <= target
            and ops.key_of(node) not in model.declared
        ):
            blocked[f"{node.op_type} was retired in opset {opsets.RETIRED_IN}"].append(walk.label(node))
    for node, _ in changing:
        model.facts.inputs_of(node)  # now, while every node still suits the model's opset
    for graph in model.roots():
        graph.opset_imports[""] = target
    for node, call in changing:
        fragment = Fragment(model, home(node))
        try:
            results = opsets.respell(fragment, node, call, target)
        except FitError as error:
            fragment.discard()
            blocked[error.message.replace(f", and the model has opset {target}", "")].append(walk.label(node))
            continue
        if results is not None:
            takeover = edit.settle(
                fragment, {old: new for old, new in zip(node.outputs, results, strict=False) if old.name}
            )
            for heir in [each for each in fragment.nodes if each.op_type == node.op_type][:1] or fragment.nodes[-1:]:
                heir.name, heir.doc_string = node.name, node.doc_string
                heir.metadata_props.update(node.metadata_props)
            fragment.christen(str(node.outputs[0].name))
            edit.splice(fragment, takeover, node, place)
    if blocked:
        raise FitError(
            f"cannot convert the model from opset {current} to {target}",
            place,
            details=[f"{why} ({count(len(nodes), 'node')}: {some(nodes, 20)})" for why, nodes in blocked.items()],
            hint="A `rewrite` before this step can replace those nodes.",
        )
    model.ir.ir_version = max(model.ir.ir_version, opsets.ir_version_for(target))
    model.forget()
