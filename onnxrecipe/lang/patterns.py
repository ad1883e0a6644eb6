"""Compiles a `match` block into a list of node patterns, linked by names, in the order to try them."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from functools import cached_property

from onnxrecipe import limits
from onnxrecipe.errors import InputError, Mistakes, Place
from onnxrecipe.graph.ops import OpKey, full_name
from onnxrecipe.lang.expressions import Compiler, Expression, is_node_call
from onnxrecipe.lang.functions import CONSTANTS
from onnxrecipe.lang.source import Scope, Source, dotted

ANYTHING = "_"
DEFAULT_TOLERANCE = 1e-3
_FORM = "each line of a pattern is like `y = Relu(x)`"


@dataclass(frozen=True)
class Operand:
    """An input, an output or a keyword: a name to bind, or a constant to test."""

    name: str = ANYTHING
    constant: Expression | None = None
    tolerance: float | None = None  # of `approx`
    optional: bool = False
    starred: bool = False


@dataclass(frozen=True, eq=False)
class NodePattern:
    ops: tuple[OpKey, ...]  # empty for any op
    op_name: str | None  # the name that captures the op
    inputs: tuple[Operand, ...]
    keywords: dict[str, Operand]
    rest: str | None  # the name after **
    outputs: tuple[Operand, ...]
    place: Place

    @cached_property
    def star(self) -> int | None:
        return next((index for index, each in enumerate(self.inputs) if each.starred), None)

    @cached_property
    def op_names(self) -> str:
        return " or ".join(map(full_name, self.ops)) or "node"

    @cached_property
    def reads(self) -> list[str]:
        return [each.name for each in (*self.inputs, *self.keywords.values()) if each.name != ANYTHING]

    @cached_property
    def assigns(self) -> list[str]:
        return [each.name for each in self.outputs if each.name != ANYTHING]


Plan = tuple[NodePattern, ...]  # the last line first; each after it is linked to one before


@dataclass(frozen=True)
class Pattern:
    plans: tuple[Plan, ...]  # one for each choice among the alternatives
    results: tuple[str, ...]  # the names that the block assigns
    tensors: frozenset[str]  # the names that stand for tensors of the graph
    names: tuple[str, ...]  # all that a match binds
    roots: int  # nodes whose results no other node of the pattern reads

    @cached_property
    def last_ops(self) -> frozenset[OpKey]:
        """The ops that a match can end in; none if any will do."""
        ends = [plan[0].ops for plan in self.plans]
        return frozenset(key for keys in ends for key in keys) if all(ends) else frozenset()


def pattern(source: Source, scope: Scope) -> Pattern:
    lines = []
    for statement in source.parse():
        if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
            raise source.error(statement, _FORM)
        lines.append([(statement.targets[0], value) for value in _alternatives(statement.value, source)])
    _require_few(lines, source)
    mistakes, parts = Mistakes(), []
    for choice in itertools.product(*lines):
        with mistakes.catch():
            parts.append(_PatternCompiler(source, scope, choice).compile())
    mistakes.raise_all()
    return Pattern(
        tuple(part.plans[0] for part in parts),
        parts[0].results,
        frozenset(name for part in parts for name in part.tensors),
        tuple(dict.fromkeys(name for part in parts for name in part.names)),
        max(part.roots for part in parts),
    )


def _alternatives(node: ast.expr, source: Source) -> list[ast.expr]:
    """Each way to read `node` without a `|` between operands."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return _alternatives(node.left, source) + _alternatives(node.right, source)
    if not isinstance(node, ast.Call):
        return [node]
    options = [_alternatives(each, source) for each in (*node.args, *(keyword.value for keyword in node.keywords))]
    _require_few(options, source)
    calls: list[ast.expr] = []
    for choice in itertools.product(*options):
        pairs = zip(node.keywords, choice[len(node.args) :], strict=True)
        keywords = [ast.copy_location(ast.keyword(old.arg, value), old) for old, value in pairs]
        calls.append(ast.copy_location(ast.Call(node.func, list(choice[: len(node.args)]), keywords), node))
    return calls


def _require_few(options: Sequence[Sized], source: Source) -> None:
    if math.prod(map(len, options)) > limits.PATTERN_ALTERNATIVES:
        raise InputError(f"the alternatives combine in over {limits.PATTERN_ALTERNATIVES} ways", source.place)


class _PatternCompiler:
    """Compiles lines that have no alternatives left."""

    def __init__(self, source: Source, scope: Scope, lines: Sequence[tuple[ast.expr, ast.expr]]) -> None:
        self.source, self.scope, self.lines = source, scope, lines
        self.compiler = Compiler(source)
        self.nodes: list[NodePattern] = []
        syntax = [node for line in lines for side in line for node in ast.walk(side)]
        self.words = {node.id for node in syntax if isinstance(node, ast.Name)}
        self.op_names = {node.target.id for node in syntax if isinstance(node, ast.NamedExpr)}
        self.constants: list[tuple[ast.expr, Expression]] = []

    def compile(self) -> Pattern:
        for target, value in self.lines:
            with self.compiler.mistakes.catch():
                if not self._is_node(value):
                    raise self.source.error(value, _FORM, "Ops are capitalised." * isinstance(value, ast.Call))
                self._node(value, self._outputs(target))
        self.compiler.mistakes.raise_all()
        if not 0 < len(self.nodes) <= limits.PATTERN_NODES:
            raise InputError(f"a pattern has from 1 to {limits.PATTERN_NODES} nodes", self.source.place)
        assigned = [name for node in self.nodes for name in node.assigns]
        for node in self.nodes:
            for name in node.assigns:
                if assigned.count(name) > 1 or name in node.reads:
                    hint = "In a pattern, each result has a name of its own."
                    raise InputError(f'"{name}" stands for two tensors', node.place, hint=hint)
        tensors = {*assigned, *(each.name for node in self.nodes for each in node.inputs)} - {ANYTHING}
        names = [name for node in self.nodes for name in (*node.reads, *node.assigns, node.rest, node.op_name) if name]
        for syntax, constant in self.constants:
            for name in sorted(constant.reads - set(names)):
                raise self.source.error(syntax, f'unknown name "{name}"')
        read = {name for node in self.nodes for name in node.reads}
        return Pattern(
            (self._plan(),),
            tuple(name for name in assigned if name.isidentifier()),
            frozenset(tensors),
            tuple(name for name in dict.fromkeys(names) if name.isidentifier() and name != ANYTHING),
            sum(read.isdisjoint(node.assigns) for node in self.nodes),
        )

    def _plan(self) -> Plan:
        """Go up to producers while that is possible, since it leaves no choice; then down to consumers."""
        waiting, order = self.nodes[:-1], self.nodes[-1:]
        while waiting:
            bound = {name for node in order for name in (*node.reads, *node.assigns)}
            linked = [node for node in waiting if not bound.isdisjoint(node.assigns)]
            linked = linked or [node for node in waiting if not bound.isdisjoint(node.reads)]
            if not linked:
                raise InputError("this node shares no tensor with the rest of the pattern", waiting[-1].place)
            order.append(linked[-1])
            waiting.remove(linked[-1])
        return tuple(order)

    def _is_node(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Call):
            return False
        return is_node_call(node) or isinstance(node.func, ast.BinOp | ast.NamedExpr) or dotted(node.func) == ANYTHING

    def _outputs(self, target: ast.expr) -> tuple[Operand, ...]:
        found = []
        for part in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
            inner = part.value if isinstance(part, ast.Starred) else part
            if not isinstance(inner, ast.Name) or inner.id in self.scope.params:
                raise self.source.error(part, "a result needs a name, and not that of a parameter")
            found.append(Operand(inner.id, starred=inner is not part))
        return tuple(found)

    def _node(self, call: ast.expr, outputs: tuple[Operand, ...]) -> None:
        assert isinstance(call, ast.Call)
        inputs = tuple(self._operand(argument) for argument in call.args)
        keywords = {each.arg: self._operand(each.value) for each in call.keywords if each.arg}
        rests = [each.value for each in call.keywords if not each.arg]
        if len(rests) > 1 or not all(isinstance(rest, ast.Name) for rest in rests):
            raise self.source.error(rests[-1], "a call takes one `**name` or `**_`")
        if sum(each.starred for each in inputs) > 1 or sum(each.starred for each in outputs) > 1:
            raise self.source.error(call, "a list of inputs or outputs takes one `*name`")
        func, op_name = call.func, None
        if isinstance(func, ast.NamedExpr):
            op_name, func = func.target.id, func.value
            if not op_name[0].isupper():
                raise self.source.error(call, "the name of a captured op is capitalised, like an op")
        elif dotted(func) in self.op_names:
            func, op_name = ast.Name(ANYTHING), dotted(func)
        keys = tuple(dict.fromkeys(self._ops(func)))
        if keys:
            self.scope.check_call(keys, call, self.source)
        rest = dotted(rests[0]) if rests else None
        self.nodes.append(NodePattern(keys, op_name, inputs, keywords, rest, outputs, self.source.place_of(call)))

    def _ops(self, func: ast.expr) -> list[OpKey]:
        if isinstance(func, ast.BinOp) and isinstance(func.op, ast.BitOr):
            return self._ops(func.left) + self._ops(func.right)
        name = dotted(func)
        if name is None:
            raise self.source.error(func, "an op is needed here, or several joined by |")
        return [] if name == ANYTHING else [self.scope.op(name, self.source.place_of(func))]

    def _operand(self, node: ast.expr) -> Operand:
        with self.compiler.mistakes.catch():
            called = dotted(node.func) if isinstance(node, ast.Call) else None
            if isinstance(node, ast.Starred):
                if not isinstance(node.value, ast.Name):
                    raise self.source.error(node, "a name is needed after *")
                return Operand(node.value.id, starred=True)
            if isinstance(node, ast.Name) and node.id not in self.scope.params and node.id not in CONSTANTS:
                return Operand(node.id)
            if self._is_node(node):
                link = Operand(f"#{node.lineno}:{node.col_offset}")
                self._node(node, (link,))
                return link
            if isinstance(node, ast.Call) and called == "optional":
                if len(node.args) != 1 or node.keywords or self._is_node(node.args[0]):
                    raise self.source.error(node, "optional takes one name or constant")
                inner = self._operand(node.args[0])
                return Operand(inner.name, inner.constant, inner.tolerance, optional=True)
            if isinstance(node, ast.Call) and called == "approx":
                extra = [getattr(each, "value", None) for each in node.args[1:]]
                if (
                    not node.args
                    or node.keywords
                    or len(extra) > 1
                    or not all(isinstance(each, float) for each in extra)
                ):
                    raise self.source.error(node, "approx takes a value, and perhaps a relative tolerance such as 1e-5")
                return Operand(constant=self._constant(node.args[0]), tolerance=(*extra, DEFAULT_TOLERANCE)[0])
            return Operand(constant=self._constant(node))
        return Operand()

    def _constant(self, node: ast.expr) -> Expression:
        scope = self.scope.plus(self.words - {*self.scope.params, *CONSTANTS})
        compiled = self.compiler.expression(node, scope)
        self.constants.append((node, compiled))
        return compiled
