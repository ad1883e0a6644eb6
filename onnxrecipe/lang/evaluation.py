"""Runs resolved code. Nothing reaches `eval`, or an attribute of a Python object."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

import onnx_ir as ir

from onnxrecipe.errors import Error, FitError, at, gist
from onnxrecipe.lang import operators, tree
from onnxrecipe.lang.env import AbsentError, Env
from onnxrecipe.lang.functions import FUNCTIONS, lists
from onnxrecipe.lang.tree import Assignment, Block, Expr, Expression, Let, Symbol
from onnxrecipe.lang.values import Value, show
from onnxrecipe.spec import ops

# What Python and numpy raise when code gives an operator or a function the wrong thing.
_MISUSE = (TypeError, ValueError, ArithmeticError, LookupError, AttributeError, RecursionError, MemoryError)
_STEPS_PER_NODE, _STEPS_PER_OUTPUT = 100, 10  # building one takes about as long as that many rounds of a loop


def evaluate(expression: Expression, env: Env) -> Value:
    try:
        return _value(expression.root, env)
    except Error as error:
        error.place = error.place or expression.place
        raise
    except _MISUSE as error:
        raise FitError(f"cannot compute `{expression.text}`: {gist(error)}", expression.place) from None


def run(block: Block, env: Env) -> None:
    for line in block.lines:
        _run_line(line, env)


def run_let(let: Let, env: Env, lines: int | None = None) -> None:
    """Run the lines that have not run yet: the first so many, or all."""
    for index in range(env.lines_run.get(let, 0), len(let.lines) if lines is None else lines):
        _run_line(let.lines[index], env)
        env.lines_run[let] = index + 1


def _run_line(line: Assignment, env: Env) -> None:
    result = evaluate(line.value, env)
    if isinstance(line.target, Symbol):
        env.variables[line.target] = result
    else:
        with at(line.value.place):
            _assign(line.target, result, env)
    if env.builder is not None and isinstance(result, ir.Value) and result.name is None and line.symbols:
        env.builder.hints[result] = line.symbols[0].name


def _assign(target: tree.Target, value: Value, env: Env) -> None:
    if isinstance(target, Symbol):
        env.variables[target] = value
        return
    members, parts, star = operators.items(env, value), target.parts, target.star
    if star is not None and len(members) >= len(parts) - 1:
        end = len(members) - (len(parts) - star - 1)
        members = [*members[:star], members[star:end], *members[end:]]
    if len(members) != len(parts):
        raise AbsentError(f"{len(members)} values cannot be given to {len(parts)} names")
    for part, member in zip(parts, members, strict=True):
        _assign(part, member, env)


def _value(node: Expr, env: Env) -> Value:
    match node:  # the commonest first
        case tree.Name():
            if node.let is not None:
                run_let(node.let, env, node.let.needs[node.symbol])
            return env.variables[node.symbol]
        case tree.Literal():
            return node.value
        case tree.FunctionCall():
            arguments, keywords = _members(node.arguments, env), _keywords(node.keywords, env)
            return env.made(FUNCTIONS[node.name](env, *arguments, **keywords))
        case tree.NodeCall():
            return _build(node, env)
        case tree.Comparison():
            return _comparison(node, env)
        case tree.Subscript():
            container, key = _value(node.container, env), node.key
            index = tuple(_key(part, env) for part in key) if isinstance(key, tuple) else _key(key, env)
            return operators.index(env, container, index)
        case tree.Binary():
            return operators.binary(env, node.operator, _value(node.left, env), _value(node.right, env))
        case tree.Logical():
            return _logical(node, env)
        case tree.ListOf():
            return env.made(_members(node, env))
        case tree.Not():
            return not operators.truth(env, _value(node.operand, env))
        case tree.Negation():
            return operators.negate(env, _value(node.operand, env))
        case tree.Conditional():
            return _value(node.then if operators.truth(env, _value(node.test, env)) else node.otherwise, env)
        case tree.Field():
            return operators.field(_value(node.owner, env), node.name)
        case tree.Comprehension(key=None):
            return env.made([_value(node.member, env) for _ in _rounds(node.loops, node.cost, env)])
        case tree.Comprehension():
            return env.made(_entries(((node.key, node.member) for _ in _rounds(node.loops, node.cost, env)), env))
        case tree.MapOf():
            return env.made(_entries(node.entries, env))
        case tree.Text():
            return lists.join(env, env.made([_value(part, env) for part in node.parts]), "")
        case tree.LoadedArray():
            env.budget.read(node, node.array.size)  # it raises the budget as a weight of the model does
            return node.array
        case _:
            assert_never(node)


def _members(node: tree.ListOf, env: Env) -> list[Value]:
    members: list[Value] = []
    for member in node.members:
        if isinstance(member, tree.Spread):
            spread = operators.items(env, _value(member.items, env))
            env.made(spread)
            members += spread
        else:
            members.append(_value(member, env))
    return members


def _entries(pairs: Iterable[tuple[Expr | None, Expr]], env: Env) -> dict[object, Value]:
    entries: dict[object, Value] = {}
    for key, member in pairs:
        if key is not None:
            entries[_value(key, env)] = _value(member, env)
        elif isinstance(merged := _value(member, env), dict):
            entries |= merged
        else:
            raise FitError(f"** needs a map, not {show(merged)}")
    return entries


def _keywords(node: tree.MapOf, env: Env) -> dict[str, Value]:
    return {str(key): value for key, value in _entries(node.entries, env).items()} if node.entries else {}


def _key(node: Expr | tree.Span, env: Env) -> Value | slice:
    if isinstance(node, tree.Span):
        return slice(*(part and operators.integer(env, _value(part, env)) for part in node.parts))
    return _value(node, env)


def _comparison(node: tree.Comparison, env: Env) -> Value:
    left = _value(node.first, env)
    result: Value = True
    for operator, following in node.links:
        if result is not True and not operators.truth(env, result):
            return False
        right = _value(following, env)
        left, result = right, operators.compare(env, operator, left, right)
    return result


def _logical(node: tree.Logical, env: Env) -> Value:
    for operand in node.operands[:-1]:
        if operators.truth(env, value := _value(operand, env)) == node.is_or:
            return value
    return _value(node.operands[-1], env)


def _rounds(loops: Sequence[tree.Loop], cost: int, env: Env) -> Iterator[None]:
    """Stops at each round of nested loops, with their variables set."""
    for member in operators.items(env, _value(loops[0].source, env)):
        env.budget.spend(cost)
        _assign(loops[0].target, member, env)
        if all(operators.truth(env, _value(test, env)) for test in loops[0].tests):
            yield from _rounds(loops[1:], cost, env) if len(loops) > 1 else [None]


def _build(node: tree.NodeCall, env: Env) -> Value:
    assert env.builder is not None
    env.budget.spend(_STEPS_PER_NODE)
    key = ops.parse_name(str(_value(node.op, env))) if isinstance(node.op, tree.Name) else node.op
    operands = [_as_one_array(env, item) for item in _members(node.arguments, env)]
    keywords, op = _keywords(node.keywords, env), env.model.op(key)
    required = sum(not slot.optional for slot in op.outputs) if op else 1
    outputs = max(_outputs_taken(node.outputs, env) or _parts(keywords, env), required, 1)
    env.budget.spend(_STEPS_PER_OUTPUT * outputs)
    try:
        results = env.builder.add(key, operands, keywords, outputs)
    except Error as error:
        error.place = error.place or node.place
        raise
    return results[0] if node.outputs is None else list(results)


def _outputs_taken(outputs: tree.Outputs | None, env: Env) -> int:
    """0 if the assignment does not say."""
    if outputs is None or not outputs.has_star:
        return outputs.single if outputs else 0
    matched = outputs.matched and _value(outputs.matched, env)
    return outputs.single + len(matched) if isinstance(matched, list) else 0


def _parts(keywords: dict[str, Value], env: Env) -> int:
    """How many outputs the keywords of a Split ask for."""
    sizes = keywords.get("split")
    return operators.integer(env, keywords.get("num_outputs") or (len(sizes) if isinstance(sizes, list) else 0))


def _as_one_array(env: Env, item: Value) -> Value:
    """A flat list that holds arrays or constants, as one array."""
    if not isinstance(item, list) or any(isinstance(each, list) for each in item):
        return item
    return item if all(isinstance(each, int | float | str) for each in item) else env.array(item)
