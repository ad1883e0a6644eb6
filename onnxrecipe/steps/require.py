"""`require`: stops with the author's message unless the model fits."""

from __future__ import annotations

from dataclasses import dataclass

from onnxrecipe.errors import FitError, count, some
from onnxrecipe.graph import ops, walk
from onnxrecipe.lang.blocks import Guard, first_objection
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session


@dataclass(frozen=True)
class Require:
    where: tuple[Guard, ...]
    allowed: frozenset[ops.OpKey] | None
    message: str

    @classmethod
    def load(cls, item: Item, context: Context) -> Require:
        conditions = item.listed("where") if isinstance(item.value, dict) else [item]
        allowed = frozenset(context.scope.op(each.text, each.place) for each in item.listed("ops"))
        if not conditions and not allowed:
            raise item.error("`require` needs `where` or `ops`")
        message = item.name("message") or "the model does not meet a requirement of the recipe"
        return cls(parts.guards(conditions, context.scope), allowed or None, " ".join(message.split()))

    def run(self, session: Session) -> None:
        model = session.model
        with session.reporting(self):
            if objection := first_objection(self.where, session.env()):
                raise FitError(self.message, objection[0].test.place, details=[objection[1]])
            if self.allowed is None:
                return
            functions = {key[:2] for key in model.ir.functions}
            details = []
            for key in map(ops.parse_name, model.op_counts()):
                if key not in {*self.allowed, *functions, ("", "Constant")}:
                    nodes = [walk.label(node) for node in model.nodes_of([key])]
                    details.append(
                        f"{ops.full_name(key)} is not allowed ({count(len(nodes), 'node')}: {some(nodes, 3)})"
                    )
            if details:
                raise FitError(self.message, details=details)
