"""Name resolution of whole blocks: statements (`let`, `replace`, `nodes`) and conditions."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from msgspec.structs import replace

from onnxrecipe.errors import InputError
from onnxrecipe.lang import tree
from onnxrecipe.lang.functions import FUNCTIONS
from onnxrecipe.lang.resolver import Resolver
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.statements import Statements
from onnxrecipe.lang.syntax import Source
from onnxrecipe.lang.tree import Block, Expression, Guard, Let, Symbol


def block(source: Source, scope: Scope) -> Block:
    """Statements that build nodes."""
    statements = Statements(source, replace(scope, builds=True), {})
    lines = statements.resolve(scope.parse(source))
    return Block(lines, statements.own, frozenset(statements.resolver.reads), frozenset(statements.resolver.calls))


def let(source: Source, scope: Scope, into: Let) -> None:
    """Add statements to a `let`. A name that it has already is the same variable."""
    own = {symbol.name: symbol for symbol in into.needs}
    for line in Statements(source, replace(scope, builds=False), own).resolve(scope.parse(source)):
        into.add(line)


def add_recipe_let(source: Source, scope: Scope) -> None:
    """Each line is a `let` of its own, since it may make sense for some models only."""
    resolver = Resolver(source)
    for line in scope.parse(source):
        if not isinstance(line, ast.Assign) or len(line.targets) != 1 or not isinstance(line.targets[0], ast.Name):
            raise source.error(line, "each line here gives one name to an expression, as in `image = inputs[0]`")
        name = line.targets[0].id
        scope.recipe_lets[name] = tree.deferred(name, resolver.expression(line.value, scope))
    resolver.mistakes.raise_all()


def stand_ins(source: Source) -> list[Symbol]:
    """Every name in a block that has a mistake, so that the next block is not blamed for using them."""
    return [Symbol(word) for word in re.findall(r"\w+", source.text) if word not in FUNCTIONS]


def require_assigned(code: Block, names: Sequence[str], source: Source) -> None:
    for name in names:
        if name not in code.assigns:
            raise InputError(f'this block has to assign "{name}"', source.place)


def expression(source: Source, scope: Scope) -> Expression:
    resolver = Resolver(source)
    found = [resolver.expression(each, scope) for each in _expressions(resolver, scope)]
    resolver.mistakes.raise_all()
    if len(found) != 1:
        raise InputError(f"one expression is needed here, not {len(found)}", source.place)
    return found[0]


def guards(source: Source, scope: Scope) -> list[Guard]:
    """One for each line."""
    resolver = Resolver(source)
    found = [resolver.guard(each, scope) for each in _expressions(resolver, scope)]
    resolver.mistakes.raise_all()
    return found


def _expressions(resolver: Resolver, scope: Scope) -> list[ast.expr]:
    found = []
    for statement in scope.parse(resolver.source):
        if isinstance(statement, ast.Expr):
            found.append(statement.value)
        else:
            hint = "To compare, write ==." if isinstance(statement, ast.Assign) else ""
            resolver.mistakes.add(resolver.source.error(statement, "an expression is needed here", hint))
    return found
