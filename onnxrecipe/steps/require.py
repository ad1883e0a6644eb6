"""`require`: stops with the author's message unless the model fits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from onnxrecipe.errors import FitError, count, some
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import (
    Doubt,
    Effect,
    KeptResults,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.evaluation import evaluate
from onnxrecipe.lang.guards import first_objection
from onnxrecipe.lang.tree import Expression, Guard
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.spec import ops


def load(item: Item, context: Context) -> Step:
    conditions = item.listed("where") if isinstance(item.value, dict) else [item]
    allowed = frozenset(key for each in item.listed("ops") for key in context.scope.ops(each.text, each.place))
    if not conditions and not allowed:
        raise item.error("`require` needs `where` or `ops`")
    message = item.load("message", parts.text, context.scope) or "the model does not meet a requirement of the recipe"
    return Require(parts.guards(conditions, context.scope), allowed, message, item.option("otherwise", "refuse"))


class Require(Step, frozen=True):
    where: Sequence[Guard]
    allowed: frozenset[ops.OpKey]  # empty for any op
    message: str | Expression
    otherwise: Literal["refuse", "doubt", "warn"]

    def run(self, model: Model, log: Log) -> Effect:
        objection = first_objection(self.where, Env.for_step(model))
        details = [objection.reason] if objection else list(self._other_ops(model))
        if not details:
            return KeptResults()
        text = self.message if isinstance(self.message, str) else evaluate(self.message, Env.for_step(model))
        message = " ".join(str(text).split())
        if self.otherwise == "refuse":
            raise FitError(message, objection.place if objection else None, details=details)
        warning = message if objection else f"{message}: {'; '.join(details)}"
        if self.otherwise == "doubt":
            guess, _, remedy = warning.partition(". ")
            return KeptResults(doubts=[Doubt("", guess, remedy)])
        log.warnings += [] if warning in log.warnings else [warning]
        return KeptResults()

    def _other_ops(self, model: Model) -> Iterator[str]:
        allowed = {*self.allowed, *(key[:2] for key in model.ir.functions), ("", "Constant")}
        for key in map(ops.parse_name, model.op_counts() if self.allowed else ()):
            if key not in allowed:
                nodes = [walk.title(node) for node in model.nodes_of([key])]
                yield f"{ops.full_name(key)} is not allowed ({count(len(nodes), 'node')}: {some(nodes, 3)})"
