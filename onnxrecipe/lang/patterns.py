"""Name resolution of a `match` block: to node patterns that share symbols, in the order to try them."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeGuard

from onnxrecipe import limits
from onnxrecipe.errors import InputError, Mistakes, Place
from onnxrecipe.lang.resolver import Resolver, is_node_call
from onnxrecipe.lang.scope import CONSTANTS, Scope
from onnxrecipe.lang.syntax import Source, dotted
from onnxrecipe.lang.tree import Expression, Symbol
from onnxrecipe.spec.ops import OpKey, full_name

_ANYTHING = "_"
IGNORED = Symbol(_ANYTHING)  # what `**_` binds
DEFAULT_TOLERANCE = 1e-3
_FORM = "each line of a pattern is like `y = Relu(x)`"


@dataclass(frozen=True)
class Operand:
    """An input, an output or a keyword: a symbol to bind, a constant to test, or neither for `_`."""

    symbol: Symbol | None = None  # one without a name links a nested call to the one around it
    constant: Expression | None = None
    tolerance: float | None = None  # of `approx`
    optional: bool = False
    starred: bool = False


@dataclass(frozen=True, eq=False)
class NodePattern:
    ops: tuple[OpKey, ...]  # empty for any op
    op_symbol: Symbol | None  # that captures the op
    inputs: tuple[Operand, ...]
    keywords: dict[str, Operand]
    rest: Symbol | None  # after **
    outputs: tuple[Operand, ...]
    place: Place

    @cached_property
    def star(self) -> int | None:
        return next((index for index, each in enumerate(self.inputs) if each.starred), None)

    @cached_property
    def op_names(self) -> str:
        return " or ".join(map(full_name, self.ops)) or "node"

    @cached_property
    def reads(self) -> list[Symbol]:
        return [each.symbol for each in (*self.inputs, *self.keywords.values()) if each.symbol]

    @cached_property
    def assigns(self) -> list[Symbol]:
        return [each.symbol for each in self.outputs if each.symbol]


Plan = tuple[NodePattern, ...]  # the last line first; each after it is linked to one before


@dataclass(frozen=True)
class Pattern:
    plans: tuple[Plan, ...]  # one for each choice among the alternatives
    symbols: Mapping[str, Symbol]  # all that a match binds, by name

    @cached_property
    def results(self) -> dict[str, Symbol]:
        """What the block assigns."""
        return {symbol.name: symbol for node in self._written for symbol in node.assigns if symbol.name}

    @cached_property
    def _written(self) -> list[NodePattern]:
        return sorted(self.plans[0], key=lambda node: node.place)

    @cached_property
    def tensors(self) -> frozenset[Symbol]:
        """The symbols that stand for tensors of the graph, and not for settings."""
        operands = (each for plan in self.plans for node in plan for each in (*node.inputs, *node.outputs))
        return frozenset(each.symbol for each in operands if each.symbol)

    @cached_property
    def roots(self) -> int:
        """How many nodes have results that no other node of the pattern reads."""
        reads = [{symbol for node in plan for symbol in node.reads} for plan in self.plans]
        return max(
            sum(read.isdisjoint(node.assigns) for node in plan) for plan, read in zip(self.plans, reads, strict=True)
        )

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
    mistakes, plans = Mistakes(), []
    symbols: dict[str, Symbol] = {}
    for choice in itertools.product(*lines):
        with mistakes.catch():
            plans.append(_PlanResolver(source, scope, choice, symbols).resolve())
    mistakes.raise_all()
    return Pattern(tuple(plans), symbols)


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


def _is_node(node: ast.expr) -> TypeGuard[ast.Call]:
    if not isinstance(node, ast.Call):
        return False
    return is_node_call(node) or isinstance(node.func, ast.BinOp | ast.NamedExpr) or dotted(node.func) == _ANYTHING


def _bare_names(node: ast.expr) -> Iterator[str]:
    """The names that stand as an operand or a result by themselves. Any others are parts of a constant."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Starred):
        yield from _bare_names(node.value)
    elif isinstance(node, ast.Tuple | ast.List) and isinstance(node.ctx, ast.Store):
        yield from (name for part in node.elts for name in _bare_names(part))
    elif isinstance(node, ast.Call) and (_is_node(node) or dotted(node.func) == "optional"):
        for part in (*node.args, *(keyword.value for keyword in node.keywords)):
            yield from _bare_names(part)


class _PlanResolver:
    """Resolves lines that have no alternatives left. `symbols` is shared with the other alternatives."""

    def __init__(
        self, source: Source, scope: Scope, lines: Sequence[tuple[ast.expr, ast.expr]], symbols: dict[str, Symbol]
    ) -> None:
        self.source, self.lines, self.symbols = source, lines, symbols
        self.resolver = Resolver(source)
        self.nodes: list[NodePattern] = []
        syntax = [node for line in lines for side in line for node in ast.walk(side)]
        self.op_names = dict.fromkeys(node.target.id for node in syntax if isinstance(node, ast.NamedExpr))
        results = [name for target, _ in lines for name in _bare_names(target)]
        operands = [name for _, value in lines for name in _bare_names(value)]
        self.fixed = {*scope.params, *CONSTANTS.keys() - set(results)}  # names that are constants here
        bound = [name for name in (*operands, *results, *self.op_names) if name not in self.fixed]
        self.scope = scope.plus(filter(None, map(self._symbol, bound)))

    def _symbol(self, name: str | None) -> Symbol | None:
        return None if name is None or name == _ANYTHING else self.symbols.setdefault(name, Symbol(name))

    def resolve(self) -> Plan:
        for target, value in self.lines:
            with self.resolver.mistakes.catch():
                if not _is_node(value):
                    raise self.source.error(value, _FORM, "Ops are capitalised." if isinstance(value, ast.Call) else "")
                self._node(value, self._outputs(target))
        self.resolver.mistakes.raise_all()
        if not 0 < len(self.nodes) <= limits.PATTERN_NODES:
            raise InputError(f"a pattern has from 1 to {limits.PATTERN_NODES} nodes", self.source.place)
        assigned = [symbol for node in self.nodes for symbol in node.assigns]
        for node in self.nodes:
            for symbol in node.assigns:
                if assigned.count(symbol) > 1 or symbol in node.reads:
                    hint = "In a pattern, each result has a name of its own."
                    raise InputError(f'"{symbol.name}" stands for two tensors', node.place, hint=hint)
        return self._plan()

    def _plan(self) -> Plan:
        """Go up to producers while that is possible, since it leaves no choice; then down to consumers."""
        waiting, order = self.nodes[:-1], self.nodes[-1:]
        while waiting:
            bound = {symbol for node in order for symbol in (*node.reads, *node.assigns)}
            linked = [node for node in waiting if not bound.isdisjoint(node.assigns)]
            linked = linked or [node for node in waiting if not bound.isdisjoint(node.reads)]
            if not linked:
                raise InputError("this node shares no tensor with the rest of the pattern", waiting[-1].place)
            order.append(linked[-1])
            waiting.remove(linked[-1])
        return tuple(order)

    def _outputs(self, target: ast.expr) -> tuple[Operand, ...]:
        found = []
        for part in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
            inner = part.value if isinstance(part, ast.Starred) else part
            if not isinstance(inner, ast.Name) or inner.id in self.scope.params:
                raise self.source.error(part, "a result needs a name, and not that of a parameter")
            found.append(Operand(self._symbol(inner.id), starred=inner is not part))
        return tuple(found)

    def _node(self, call: ast.Call, outputs: tuple[Operand, ...]) -> None:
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
            func, op_name = ast.Name(_ANYTHING), dotted(func)
        keys = tuple(dict.fromkeys(self._ops(func)))
        if keys:
            self.scope.check_call(keys, call, self.source)
        rest = self._symbol(dotted(rests[0])) or IGNORED if rests else None
        place = self.source.place_of(call)
        self.nodes.append(NodePattern(keys, self._symbol(op_name), inputs, keywords, rest, outputs, place))

    def _ops(self, func: ast.expr) -> list[OpKey]:
        if isinstance(func, ast.BinOp) and isinstance(func.op, ast.BitOr):
            return self._ops(func.left) + self._ops(func.right)
        name = dotted(func)
        if name is None:
            raise self.source.error(func, "an op is needed here, or several joined by |")
        return [] if name == _ANYTHING else [self.scope.op(name, self.source.place_of(func))]

    def _operand(self, node: ast.expr) -> Operand:
        with self.resolver.mistakes.catch():
            if isinstance(node, ast.Starred):
                if not isinstance(node.value, ast.Name):
                    raise self.source.error(node, "a name is needed after *")
                return Operand(self._symbol(node.value.id), starred=True)
            if isinstance(node, ast.Name) and node.id not in self.fixed:
                if node.id in self.scope.recipe_lets:
                    self.scope.warnings.append(
                        f'{self.source.place_of(node)}: "{node.id}" captures anything here, and hides the name in '
                        "the recipe's `let`; to test for that value, capture under another name and add a `where`"
                    )
                return Operand(self._symbol(node.id))
            if _is_node(node):
                link = Operand(Symbol(""))
                self._node(node, (link,))
                return link
            if isinstance(node, ast.Call) and dotted(node.func) == "optional":
                if len(node.args) != 1 or node.keywords or _is_node(node.args[0]):
                    raise self.source.error(node, "optional takes one name or constant")
                return replace(self._operand(node.args[0]), optional=True, starred=False)
            if isinstance(node, ast.Call) and dotted(node.func) == "approx":
                return self._approximate(node)
            return Operand(constant=self.resolver.expression(node, self.scope))
        return Operand()

    def _approximate(self, call: ast.Call) -> Operand:
        match call:
            case ast.Call(args=[value], keywords=[]):
                tolerance = DEFAULT_TOLERANCE
            case ast.Call(args=[value, ast.Constant(value=float(tolerance))], keywords=[]):
                pass
            case _:
                raise self.source.error(call, "approx takes a value, and perhaps a relative tolerance such as 1e-5")
        return Operand(constant=self.resolver.expression(value, self.scope), tolerance=tolerance)
