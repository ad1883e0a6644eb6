"""A pattern that a target's result must not hold. The node that a match ends in is the one that does not fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.errors import Place, UndecidedError, at
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import operators
from onnxrecipe.lang.env import AbsentError, Budget, Env
from onnxrecipe.lang.evaluation import UnmetError, evaluate
from onnxrecipe.lang.tree import Guard, Symbol
from onnxrecipe.lang.values import NodeView
from onnxrecipe.rewrite.matcher import Match, Matcher
from onnxrecipe.rewrite.rule import Query
from onnxrecipe.spec import ops

NODE, ATTR = Symbol("node"), Symbol("attr")


class Avoided(Struct, frozen=True):
    place: Place
    query: Query
    because: str

    def nodes_at(self, model: Model, node: ir.Node) -> Sequence[ir.Node]:
        """Those of a match that ends in the node; none if there is no such match."""
        for match, env in self.matches(model, node):
            if all(may_hold(guard, env) for guard in self.query.where):
                return match.nodes
        return ()

    def matches(self, model: Model, node: ir.Node) -> Iterator[tuple[Match, Env]]:
        """Of the pattern alone, each with what its conditions see."""
        pattern = self.query.pattern
        if pattern.last_ops and ops.key_of(node) not in pattern.last_ops:
            return
        matcher, view = Matcher(model, pattern, Budget()), NodeView(model, node)
        for match in matcher.attempts(node) if not matcher.is_hopeless(node) else ():
            if isinstance(match, Match):
                yield match, Env(model, {NODE: view, ATTR: view.field("attr"), **match.bindings}, Budget())


def may_hold(guard: Guard, env: Env) -> bool:
    """What the model does not fix may turn out either way, so the node is not known to be safe."""
    try:
        with at(guard.test.place):
            return operators.truth(env, evaluate(guard.test, env))
    except (UnmetError, AbsentError):
        return False
    except UndecidedError:
        return True
