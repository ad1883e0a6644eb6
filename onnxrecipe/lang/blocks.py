"""Blocks of assignments (`let`, `replace`, `nodes`), and guards."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import onnx_ir as ir

from onnxrecipe.errors import Error, InputError, UndecidedError
from onnxrecipe.lang import operators
from onnxrecipe.lang.env import AbsentError, Env
from onnxrecipe.lang.expressions import Compiler, Expression, Run, conditions, is_node_call
from onnxrecipe.lang.functions import FUNCTIONS
from onnxrecipe.lang.source import Scope, Source, dotted
from onnxrecipe.lang.views import show


@dataclass(frozen=True)
class Assignment:
    names: tuple[str, ...]
    run: Expression


@dataclass(frozen=True)
class Block:
    lines: tuple[Assignment, ...] = ()

    @property
    def assigns(self) -> list[str]:
        return list(dict.fromkeys(name for line in self.lines for name in line.names))

    @property
    def reads(self) -> set[str]:
        """The names that it takes from outside."""
        found: set[str] = set()
        for line in reversed(self.lines):
            found = (found - set(line.names)) | line.run.reads
        return found

    def __call__(self, env: Env) -> None:
        for line in self.lines:
            line.run(env)


def block(source: Source, scope: Scope) -> Block:
    compiler, lines = Compiler(source), []
    for statement in source.parse():
        with compiler.mistakes.catch():
            if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
                raise source.error(statement, "each line here is an assignment, as in `y = Relu(x)`")
            try:
                lines.append(_assignment(compiler, statement, scope))
            finally:
                scope = scope.plus(assigned_by(statement))
    compiler.mistakes.raise_all()
    return Block(tuple(lines))


def with_shorthands(source: Source, scope: Scope) -> Scope:
    """`scope` with a name for each line. It is worked out anew at each use, so no edit can make it stale."""
    compiler = Compiler(source)
    for line in source.parse():
        if not isinstance(line, ast.Assign) or len(line.targets) != 1 or not isinstance(line.targets[0], ast.Name):
            raise source.error(line, "each line here gives one name to an expression, as in `image = inputs[0]`")
        shorthand = partial(_expand, compiler.expression(line.value, scope))
        scope = replace(scope, shorthands={**scope.shorthands, line.targets[0].id: shorthand})
    compiler.mistakes.raise_all()
    return scope


def _expand(expression: Expression, env: Env) -> Any:
    env.budget.spend(len(expression.text))
    return expression(env)


def assigned_by(tree: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def names_in(source: Source) -> list[str]:
    """Every name in a block that has a mistake, so that the next block is not blamed for using them."""
    return [
        word
        for word in "".join(c if c.isalnum() or c == "_" else " " for c in source.text).split()
        if word not in FUNCTIONS
    ]


def _assignment(compiler: Compiler, statement: ast.Assign, scope: Scope) -> Assignment:
    target, value = statement.targets[0], statement.value
    names, assign = compiler.target(target)

    if isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Call) and is_node_call(value):
        computed = compiler.finish(value, _several_outputs(compiler, target, value, scope))
    else:
        computed = compiler.expression(value, scope)

    def run(env: Env) -> None:
        result = computed.run(env)
        assign(env, result)
        if env.fragment is not None and isinstance(result, ir.Value) and result.name is None:
            env.fragment.hints[result] = names[0]

    return Assignment(tuple(names), Expression(computed.text, computed.place, computed.reads, run))


def _several_outputs(compiler: Compiler, target: ast.Tuple | ast.List, call: ast.Call, scope: Scope) -> Run:
    build = compiler.node_call(call, scope)
    starred = [dotted(part.value) for part in target.elts if isinstance(part, ast.Starred)]

    def run(env: Env) -> object:
        if not starred:
            return list(build(env, len(target.elts)))
        matched = env.variables.get(str(starred[0]))  # as many as the match found, if it found any
        return list(build(env, len(matched) + len(target.elts) - 1 if isinstance(matched, list) else None))

    return run


@dataclass(frozen=True)
class Guard:
    """A condition, with the parts whose values explain a "no"."""

    test: Expression
    parts: tuple[Expression, ...]

    def objection(self, env: Env, explain: bool = True) -> str | None:
        """None if the condition holds, or else why not."""
        try:
            if self._holds(env):
                return None
        except (UndecidedError, AbsentError) as error:
            return f"`{self.test.text}` cannot be decided: {error.message}"
        values = []
        for part in self.parts if explain else ():
            try:
                is_long = len(part.text) > 30 and len(self.parts) == 1
                values.append(f"{'it got' if is_long else part.text + ' is'} {show(part(env))}")
            except Error:
                continue  # a part that the condition itself never reached
        return f"`{self.test.text}` is false" + (f": {', '.join(dict.fromkeys(values))}" if values else "")

    def _holds(self, env: Env) -> bool:
        result = self.test(env)
        try:
            return operators.truth(env, result)
        except Error as error:
            error.place = self.test.place
            raise


def guards(source: Source, scope: Scope) -> list[Guard]:
    found = []
    for test, statement in zip(conditions(source, scope), source.parse(), strict=True):
        assert isinstance(statement, ast.Expr)
        found.append(Guard(test, tuple(Compiler(source).expression(part, scope) for part in _parts(statement.value))))
    return found


def _parts(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp):
        return [part for value in node.values for part in _parts(value)]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return _parts(node.operand)
    if isinstance(node, ast.Compare):
        return [
            side
            for side in (node.left, *node.comparators)
            if any(isinstance(each, ast.Name) for each in ast.walk(side))
        ]
    if isinstance(node, ast.Call) and dotted(node.func) == "is_const" and len(node.args) > 1:
        return [ast.copy_location(ast.Call(node.func, [argument], []), node) for argument in node.args]
    if isinstance(node, ast.Call) and dotted(node.func) in ("all", "any"):
        return [part for argument in node.args for part in _parts(argument)]
    if isinstance(node, ast.Call) and dotted(node.func) in ("same", "isclose", "is_static"):
        return [argument for argument in node.args if not isinstance(argument, ast.Constant | ast.Starred)]
    return []


def first_objection(all_guards: Sequence[Guard], env: Env) -> tuple[Guard, str] | None:
    for guard in all_guards:
        if (objection := guard.objection(env)) is not None:
            return guard, objection
    return None


def require_assigned(code: Block, names: Sequence[str], source: Source) -> None:
    for name in names:
        if name not in code.assigns:
            raise InputError(f'this block has to assign "{name}"', source.place)
