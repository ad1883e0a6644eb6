"""Name resolution of statements: assignments, `for`, `if`, `assert`, `def` and `return`."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from onnxrecipe.errors import InputError
from onnxrecipe.lang import syntax, tree
from onnxrecipe.lang.resolver import Resolver
from onnxrecipe.lang.scope import Definition, Scope
from onnxrecipe.lang.syntax import Source, dotted
from onnxrecipe.lang.tree import Assignment, Routine, Statement, Symbol

_STEPS_PER_CALL = 4


def definition(node: ast.FunctionDef, source: Source, scope: Scope) -> Definition:
    """Its routine is resolved when that is first needed, since a definition that only matches has none."""
    if node.decorator_list:
        raise source.error(node.decorator_list[0], "decorators are not part of the recipe language")
    signature = source.signature(node.args)

    @cache
    def outcome() -> Routine | InputError:
        own = {name: Symbol(name) for name in signature.parameters}
        parameters, place = dict(own), source.place_of(node)
        inner = replace(scope, builds=made.has_nodes, spells_patterns=made.has_nodes)
        statements = Statements(source, inner, own, may_return=True)
        resolved = statements.resolver.with_defaults(signature, inner)
        try:
            lines = statements.resolve(syntax.without_docstring(node))
        except InputError as error:
            return error
        reads, cost = frozenset(statements.resolver.reads), _STEPS_PER_CALL + syntax.cost(node)
        calls = frozenset(statements.resolver.calls)
        return Routine(node.name, place, resolved, parameters, list(own.values()), lines, reads, cost, calls)

    def routine() -> Routine:
        found = outcome()
        if isinstance(found, Routine):
            return found
        first, *others = (InputError(each.message, each.place, hint=each.hint) for each in (found, *found.others))
        first.others += others  # copies, to which each use adds its own place
        raise first

    if not any(isinstance(each, ast.Return) for each in _own_statements(node.body)):
        raise source.error(node, f"{node.name} has no `return`")
    made = Definition(node, source, scope, signature, routine)
    return made


class Statements:
    """Resolves the statements of one block or definition. `own` holds its variables, and gets the new ones."""

    def __init__(self, source: Source, scope: Scope, own: dict[str, Symbol], may_return: bool = False) -> None:
        self.source, self.own, self.resolver = source, own, Resolver(source)
        self._scope, self._may_return = scope.plus(own.values()), may_return

    def resolve(self, body: Sequence[ast.stmt]) -> list[Statement]:
        lines = self._lines(body)
        self.resolver.mistakes.raise_all()
        return lines

    def _lines(self, body: Sequence[ast.stmt]) -> list[Statement]:
        lines: list[Statement] = []
        for statement in body:
            with self.resolver.mistakes.catch():
                lines += self._statement(statement)
        return lines

    def _statement(self, node: ast.stmt) -> Iterator[Statement]:
        resolver = self.resolver
        match node:
            case ast.Assign(targets=[target]):
                yield self._assignment(target, node.value)
            case ast.AugAssign(target=ast.Name()):
                old = copy.copy(node.target)
                old.ctx = ast.Load()
                yield self._assignment(node.target, ast.copy_location(ast.BinOp(old, node.op, node.value), node))
            case ast.AnnAssign(value=None):
                yield self._shape(node)
            case ast.For(orelse=[]):
                source = resolver.expression(node.iter, self._scope)
                yield from self._take_in(node)
                bound = resolver.target(node.target, self.own)
                yield tree.For(bound, source, self._lines(node.body), syntax.cost(node))
            case ast.If():
                test = resolver.expression(node.test, self._scope)
                yield from self._take_in(node)
                outer, then = self._scope, self._lines(node.body)
                named, self._scope = self._scope.variables, replace(self._scope, variables=outer.variables)
                yield tree.Branch(test, then, self._lines(node.orelse))  # a shape there takes the same names for new
                self._scope = replace(self._scope, variables={**named, **self._scope.variables})
            case ast.Assert():
                yield tree.Assertion(resolver.guard(node.test, self._scope, syntax.message_of(node, self.source)))
            case ast.Return(value=ast.expr() as value) if self._may_return:
                yield tree.Return(resolver.guard(value, self._scope))
            case ast.FunctionDef():
                local = definition(node, self.source, self._scope)
                self._scope = replace(self._scope, definitions={**self._scope.definitions, node.name: local})
                local.routine()
            case ast.Expr(value=ast.Call(func=ast.Name(id="new_output"))):
                yield Assignment(Symbol("_"), [], resolver.expression(node.value, self._scope))
            case _:
                raise self.source.error(node, "each line here is an assignment, as in `y = Relu(x)`", _hint(node))

    def _assignment(self, target: ast.expr, value: ast.expr) -> Assignment:
        outer = self._scope
        symbols = [self.own.setdefault(name, Symbol(name)) for name in _assigned(target)]
        self._scope = outer.plus(symbols)  # even if the line has a mistake, or those after it would be blamed too
        bound = self.resolver.target(target, self.own)
        return Assignment(bound, symbols, self.resolver.expression(value, outer, _outputs(target, outer)))

    def _shape(self, node: ast.AnnAssign) -> Assignment:
        """`x: [N, C, H, W]` asserts the shape, and assigns the names in it that are new."""
        fitting = self.resolver.fitting(node.target, node.annotation, self._scope, is_required=True)
        symbols = [self.own.setdefault(name, Symbol(name)) for name in fitting.names]
        self._scope = self._scope.plus(symbols)
        value = tree.Expression(fitting.text, self.source.place_of(node), frozenset(self.resolver.reads), fitting)
        return Assignment(tree.Unpacking(symbols, None), symbols, value)

    def _take_in(self, compound: ast.For | ast.If) -> Iterator[Assignment]:
        """What a loop or a branch assigns is the block's own from its start, with the value that it has outside."""
        scope, inner = self._scope, list(_own_statements([compound]))
        targets = [each for node in inner for each in getattr(node, "targets", [getattr(node, "target", None)]) if each]
        read = {node.id for node in ast.walk(compound) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        read.update(str(dotted(node.target)) for node in inner if isinstance(node, ast.AugAssign))
        for name in dict.fromkeys(name for target in targets for name in _assigned(target)):
            if name in self.own:
                continue
            symbol = self.own[name] = Symbol(name)
            self._scope = self._scope.plus([symbol])
            if name in scope.variables or name in scope.recipe_lets or name in scope.params:
                resolver = self.resolver if name in read else Resolver(self.source)  # a mere default is no reading
                outside = ast.copy_location(ast.Name(name, ast.Load()), compound)
                yield Assignment(symbol, [symbol], resolver.expression(outside, scope))


def _own_statements(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """At any depth, but not those of an inner definition."""
    for statement in body:
        yield statement
        if isinstance(statement, ast.For | ast.If):
            yield from _own_statements([*statement.body, *statement.orelse])


def _assigned(target: ast.expr) -> Iterator[str]:
    return (node.id for node in ast.walk(target) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


def _outputs(target: ast.expr, scope: Scope) -> tree.Outputs | None:
    if not isinstance(target, ast.Tuple | ast.List):
        return None
    starred = [str(dotted(part.value)) for part in target.elts if isinstance(part, ast.Starred)][:1]
    matched = next((scope.variables[name].reference for name in starred if name in scope.variables), None)
    return tree.Outputs(len(target.elts) - len(starred), bool(starred), matched)


def _hint(node: ast.stmt) -> str:
    match node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="append", value=ast.Name(id=name)))):
            return f"Lists never change: write `{name} += [...]`."
        case ast.While() | ast.Break() | ast.Continue():
            return "The only loop is a `for` over a whole list."
        case ast.Return():
            return "Only a definition returns, and always a value."
    return ""
