"""`define`: a recipe's definitions, and the mistakes in them that need no use to show."""

from __future__ import annotations

import ast
import graphlib
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from onnxrecipe import limits
from onnxrecipe.errors import Error, InputError, Mistakes
from onnxrecipe.lang import expansion, statements
from onnxrecipe.lang.scope import Definition, Scope
from onnxrecipe.lang.syntax import Source
from onnxrecipe.spec import ops


def define(source: Source, scope: Scope, later_ops: Iterable[str] = ()) -> tuple[dict[str, Definition], Scope]:
    """The block's definitions, and the scope that has them. They may use each other in any order."""
    own: dict[str, Definition] = {}
    visible = dict(scope.definitions)
    scope, mistakes = replace(scope, definitions=visible), Mistakes()
    for node in scope.parse(source, later_ops):
        with mistakes.catch():
            if not isinstance(node, ast.FunctionDef):
                raise source.error(node, "`define` holds only definitions, each beginning with `def`", _LET)
            if node.name in own:
                raise source.error(node, f"{node.name} is defined twice", f"It is at {own[node.name].place} too.")
            own[node.name] = visible[node.name] = statements.definition(node, source, scope)
            if ops.history(("", node.name)):
                warning = f"this definition hides the op {node.name}, which is now written ai.onnx.{node.name}"
                scope.warnings.append(f"{source.place_of(node)}: {warning}")
    mistakes.raise_all()
    _require_shallow(own)
    return own, scope


_LET = "A name for a value goes under `let`."


def _require_shallow(own: Mapping[str, Definition]) -> None:
    uses = {name: _used_names(each.syntax) & own.keys() for name, each in own.items()}
    try:
        order = list(graphlib.TopologicalSorter({name: sorted(used) for name, used in uses.items()}).static_order())
    except graphlib.CycleError as error:
        first, *others = reversed(error.args[1])
        hint = f"The op is written ai.onnx.{first}." if ops.history(("", first)) else "A `for` can repeat something."
        message = f"there is no recursion, and {first} uses itself: {' -> '.join([first, *others])}"
        raise InputError(message, own[first].place, hint=hint) from None
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = 1 + max((depths[each] for each in uses[name]), default=0)
        if depths[name] > limits.NESTING:
            raise InputError(f"definitions use each other more than {limits.NESTING} deep", own[name].place)


def _used_names(definition: ast.FunctionDef) -> set[str]:
    """What it calls, and the capitalised names that it mentions, which may be bodies or alternatives."""
    inner = list(ast.walk(definition))
    called = {node.func.id for node in inner if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    names = [node for node in inner if isinstance(node, ast.Name) and node.id[0].isupper()]
    variables = {node.arg for node in inner if isinstance(node, ast.arg)}
    variables |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    local = {node.name for node in inner[1:] if isinstance(node, ast.FunctionDef)}
    return (called | ({node.id for node in names} - variables)) - local


def check(definitions: Iterable[Definition]) -> None:
    """A capitalised definition has to be good for `match` or for `replace`. A use finds what is wrong for the other."""
    mistakes = Mistakes()
    for definition in definitions:
        building, matching = Mistakes(), Mistakes()
        with building.catch():
            definition.routine()
        if building.found and definition.has_nodes:
            with matching.catch():
                expansion.try_out(definition)
            shared = {_identity(each) for each in matching.found}
            building.found = [each for each in building.found if _identity(each) in shared] or min(
                building.found, matching.found, key=len
            )
        for error in building.found:
            mistakes.add(error)
    mistakes.raise_all()


def _identity(error: Error) -> object:
    return error.place, error.message
