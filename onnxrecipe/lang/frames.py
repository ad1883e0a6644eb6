"""What the names of a pattern stand for: those of the block itself, or those of one use of a definition."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.errors import Mistakes
from onnxrecipe.lang import tree
from onnxrecipe.lang.alternatives import options
from onnxrecipe.lang.patterns import Operand
from onnxrecipe.lang.resolver import Resolver
from onnxrecipe.lang.scope import CONSTANTS, Scope, Variable
from onnxrecipe.lang.syntax import Source, dotted, is_node_pattern
from onnxrecipe.lang.tree import Symbol

ANYTHING = "_"
_WRAPPERS = ("optional", "through", "normal", "named", "each")


class Frame(Struct):
    source: Source
    scope: Scope  # of its constants and conditions
    mistakes: Mistakes
    operands: dict[str, Operand] = {}
    op_names: frozenset[str] = frozenset()  # that capture an op
    listed: frozenset[str] = frozenset()  # by `each`, inside the pattern for one operand

    @property
    def resolver(self) -> Resolver:
        resolver = Resolver(self.source)
        resolver.mistakes = self.mistakes
        return resolver

    def bind(self, name: str, operand: Operand) -> None:
        self.operands[name] = operand
        if operand.constant:
            reference = tree.deferred(name, operand.constant)
        else:
            assert operand.symbol is not None
            reference = tree.Name(operand.symbol)
        self.scope = replace(self.scope, variables={**self.scope.variables, name: Variable(reference, None)})

    def symbol(self, node: ast.expr) -> Symbol | None:
        """For a name where no constant can stand. None for `_`."""
        name = str(dotted(node))
        if name != ANYTHING and (name not in self.operands or self.operands[name].symbol is None):
            raise self.source.error(node, f'"{name}" is a constant, and a name to capture is needed here')
        return None if name == ANYTHING else self.operands[name].symbol

    def wrapper(self, node: ast.expr) -> str | None:
        """Which of the words that only patterns have it calls, if any."""
        name = dotted(node.func) if isinstance(node, ast.Call) else None
        if name in self.scope.definitions or name not in (*_WRAPPERS, "approx") or not isinstance(node, ast.Call):
            return None
        has_node = any(is_node_pattern(each) or self.wrapper(each) == "named" for each in node.args)
        return None if name == "normal" and not has_node else name

    def captures(self, nodes: Iterable[ast.AST], results: Iterable[str] = ()) -> list[str]:
        """The names that some code binds: not those that are constants there."""
        nodes = list(nodes)
        inner = [each for node in nodes for each in ast.walk(node)]
        self.op_names = frozenset(node.target.id for node in inner if isinstance(node, ast.NamedExpr))
        fixed = {*self.scope.params, *CONSTANTS.keys() - set(results), ANYTHING}
        names = [name for node in nodes for name in bare_names(node) if name not in fixed]
        return [name for name in dict.fromkeys([*names, *results, *sorted(self.op_names)]) if name != ANYTHING]


def bare_names(node: ast.AST) -> Iterator[str]:
    """The names that stand as an operand or a result by themselves. Any others are parts of a constant."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Starred):
        yield from bare_names(node.value)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        yield from (name for each in options(node) for name in bare_names(each))
    elif isinstance(node, ast.Tuple | ast.List) and isinstance(node.ctx, ast.Store):
        yield from (name for part in node.elts for name in bare_names(part))
    elif isinstance(node, ast.Call) and dotted(node.func) in _WRAPPERS:
        yield from (name for part in node.args[:1] for name in bare_names(part))
    elif is_node_pattern(node):
        for part in (*node.args, *(keyword.value for keyword in node.keywords)):
            yield from bare_names(part)
