"""`matches(x, PATTERN)`: a pattern as a condition in code."""

from __future__ import annotations

import ast

from onnxrecipe.lang import expansion, tree
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.syntax import Source
from onnxrecipe.lang.tree import Expr, Symbol
from onnxrecipe.lang.values import Value
from onnxrecipe.rewrite.matcher import Matcher

_STEPS = 20


def matches(subject: Expr, syntax: ast.expr, source: Source, scope: Scope) -> tree.Matches:
    """A variable of the code around stands for its value in the pattern. Any other name is the pattern's own."""
    pattern, tensor = expansion.condition(syntax, source, scope)
    known = {
        symbol: scope.variables[name].reference for name, symbol in pattern.symbols.items() if name in scope.variables
    }

    def test(env: Env, given: dict[Symbol, Value]) -> bool:
        env.budget.spend(_STEPS + len(env.variables) // _STEPS)
        nodes = (
            Matcher(env.model, pattern, env.budget).fit(env.variables | given) if given[tensor] is not None else None
        )
        if nodes and env.consulted is not None:
            env.consulted += nodes
        return nodes is not None

    return tree.Matches({tensor: subject, **known}, test)
