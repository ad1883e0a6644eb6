"""Name resolution of whole blocks: assignments (`let`, `replace`, `nodes`) and conditions."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnxrecipe.errors import InputError
from onnxrecipe.lang import tree
from onnxrecipe.lang.functions import FUNCTIONS
from onnxrecipe.lang.resolver import Resolver, is_node_call
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.syntax import Source, dotted
from onnxrecipe.lang.tree import Assignment, Block, Expression, Guard, Let, Symbol


def block(source: Source, scope: Scope) -> Block:
    """Assignments that build nodes."""
    return Block(_assignments(source, replace(scope, builds=True), {}))


def let(source: Source, scope: Scope, into: Let) -> None:
    """Add assignments to a `let`. A name that it has already is the same variable."""
    own = {symbol.name: symbol for symbol in into.needs}
    for line in _assignments(source, replace(scope.plus(own.values()), builds=False), own):
        into.add(line)


def with_recipe_let(source: Source, scope: Scope) -> Scope:
    """Each line is a `let` of its own, since it may make sense for some models only."""
    resolver = Resolver(source)
    for line in source.parse():
        if not isinstance(line, ast.Assign) or len(line.targets) != 1 or not isinstance(line.targets[0], ast.Name):
            raise source.error(line, "each line here gives one name to an expression, as in `image = inputs[0]`")
        symbol, single = Symbol(line.targets[0].id), Let()
        single.add(Assignment(symbol, [symbol], resolver.expression(line.value, scope)))
        scope = replace(scope, recipe_lets={**scope.recipe_lets, symbol.name: tree.Name(symbol, single)})
    resolver.mistakes.raise_all()
    return scope


def _assignments(source: Source, scope: Scope, own: dict[str, Symbol]) -> list[Assignment]:
    resolver, lines = Resolver(source), []
    for statement in source.parse():
        with resolver.mistakes.catch():
            if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
                raise source.error(statement, "each line here is an assignment, as in `y = Relu(x)`")
            [target], outer = statement.targets, scope
            symbols = [own.setdefault(name, Symbol(name)) for name in _assigned(target)]
            scope = scope.plus(symbols)  # even if the line has a mistake, or those after it would be blamed too
            outputs = _outputs(target, outer) if is_node_call(statement.value) else None
            bound = resolver.target(target, own)
            lines.append(Assignment(bound, symbols, resolver.expression(statement.value, outer, outputs)))
    resolver.mistakes.raise_all()
    return lines


def _assigned(target: ast.expr) -> Iterator[str]:
    return (node.id for node in ast.walk(target) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


def _outputs(target: ast.expr, scope: Scope) -> tree.Outputs | None:
    if not isinstance(target, ast.Tuple | ast.List):
        return None
    starred = [str(dotted(part.value)) for part in target.elts if isinstance(part, ast.Starred)][:1]
    matched = next((scope.variables[name].reference for name in starred if name in scope.variables), None)
    return tree.Outputs(len(target.elts) - len(starred), bool(starred), matched)


def stand_ins(source: Source) -> list[Symbol]:
    """Every name in a block that has a mistake, so that the next block is not blamed for using them."""
    return [Symbol(word) for word in re.findall(r"\w+", source.text) if word not in FUNCTIONS]


def require_assigned(code: Block, names: Sequence[str], source: Source) -> None:
    for name in names:
        if name not in code.assigns:
            raise InputError(f'this block has to assign "{name}"', source.place)


def expression(source: Source, scope: Scope) -> Expression:
    found = _conditions(source, scope)
    if len(found) != 1:
        raise InputError(f"one expression is needed here, not {len(found)}", source.place)
    return found[0][1]


def guards(source: Source, scope: Scope) -> list[Guard]:
    """One for each line."""
    resolver = Resolver(source)
    return [
        Guard(test, [resolver.expression(part, scope) for part in _telling_parts(syntax)])
        for syntax, test in _conditions(source, scope)
    ]


def _conditions(source: Source, scope: Scope) -> list[tuple[ast.expr, Expression]]:
    resolver, found = Resolver(source), []
    for statement in source.parse():
        if isinstance(statement, ast.Expr):
            found.append((statement.value, resolver.expression(statement.value, scope)))
        else:
            hint = "To compare, write ==." if isinstance(statement, ast.Assign) else ""
            resolver.mistakes.add(source.error(statement, "an expression is needed here", hint))
    resolver.mistakes.raise_all()
    return found


def _telling_parts(node: ast.expr) -> list[ast.expr]:
    """The parts of a condition whose values show why it is false."""
    if isinstance(node, ast.BoolOp):
        return [part for value in node.values for part in _telling_parts(value)]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return _telling_parts(node.operand)
    if isinstance(node, ast.Compare):
        sides = (node.left, *node.comparators)
        return [side for side in sides if any(isinstance(each, ast.Name) for each in ast.walk(side))]
    if isinstance(node, ast.Call) and dotted(node.func) == "is_const" and len(node.args) > 1:
        return [ast.copy_location(ast.Call(node.func, [argument], []), node) for argument in node.args]
    if isinstance(node, ast.Call) and dotted(node.func) in ("all", "any"):
        return [part for argument in node.args for part in _telling_parts(argument)]
    if isinstance(node, ast.Call) and dotted(node.func) in ("same", "isclose", "is_static"):
        return [argument for argument in node.args if not isinstance(argument, ast.Constant | ast.Starred)]
    return []
