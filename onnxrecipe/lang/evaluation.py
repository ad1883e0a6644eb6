"""Runs resolved code. Nothing reaches `eval`, or an attribute of a Python object."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import assert_never

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.errors import Error, FitError, Place, UndecidedError, at, count, gist
from onnxrecipe.lang import building, operators, shape_patterns, tree
from onnxrecipe.lang.env import AbsentError, Env
from onnxrecipe.lang.functions import FUNCTIONS, lists, tensors
from onnxrecipe.lang.tree import Block, Expr, Expression, Guard, Let, Routine, Statement, Symbol
from onnxrecipe.lang.values import Value, show
from onnxrecipe.spec import dims, ops
from onnxrecipe.spec.kinds import is_tensor
from onnxrecipe.transforms.bodies import Body
from onnxrecipe.transforms.builder import Builder

# What Python and numpy raise when code gives an operator or a function the wrong thing.
_MISUSE = (TypeError, ValueError, ArithmeticError, LookupError, AttributeError, RecursionError, MemoryError)
_CHOICES = (tree.Conditional, tree.Logical)
_LONG = 30  # characters of code that a message does not repeat


class UnmetError(UndecidedError):
    """An `assert` does not hold. To a rule, this too is a reason for no match."""


def evaluate(expression: Expression, env: Env) -> Value:
    try:
        return _value(expression.root, env)
    except Error as error:
        error.place = error.place or expression.place
        raise
    except _MISUSE as error:
        raise FitError(f"cannot compute `{expression.text}`: {gist(error)}", expression.place) from None


def why_false(guard: Guard, env: Env) -> tuple[Place, str]:
    """For a condition that is false: the place that decided so, in a definition if it calls one, and the reason."""
    test, values = guard.test, []
    if isinstance(call := test.root, tree.RoutineCall) and not guard.message:
        ending = _enter(call.routine, _members(call.arguments, env), _keywords(call.keywords, env), env)
        if not isinstance(ending.test.root, tree.Literal):
            place, reason = why_false(ending, env)
            return place.within(call.routine.name, call.place), reason
    for part in guard.parts:
        try:
            is_long = len(part.text) > _LONG and len(guard.parts) == 1
            values.append(f"{'it got' if is_long else part.text + ' is'} {show(evaluate(part, env))}")
        except Error:
            continue  # a part that the condition itself never reached
    with suppress(Error):
        values += [f"it fails for {show(evaluate(guard.offenders, env))}"] if guard.offenders else []
    reason = f"`{test.text}` is false" + (f": {', '.join(dict.fromkeys(values))}" if values else "")
    return test.place, f"{guard.message} ({reason})" if guard.message else reason


def run(block: Block, env: Env) -> None:
    _run(block.lines, env)


def run_let(let: Let, env: Env, lines: int | None = None) -> None:
    """Run the lines that have not run yet: the first so many, or all."""
    for index in range(env.lines_run.get(let, 0), len(let.lines) if lines is None else lines):
        _run([let.lines[index]], env)
        env.lines_run[let] = index + 1


def _run(lines: Sequence[Statement], env: Env) -> Guard | None:
    """Stops at a `return`, and gives that."""
    for line in lines:
        ending = None
        match line:
            case tree.Assignment():
                _run_assignment(line, env)
            case tree.Return():
                ending = line.result
            case tree.Branch():
                ending = _run(line.then if _holds(line.test, env) else line.otherwise, env)
            case tree.For():
                ending = _run_for(line, env)
            case tree.Assertion(guard) if not _holds(guard.test, env):
                place, reason = why_false(guard, env)
                raise UnmetError(reason, place)
        if ending:
            return ending
    return None


def _holds(test: Expression, env: Env) -> bool:
    answer = evaluate(test, env)
    if isinstance(answer, bool):
        return answer
    with at(test.place):
        return operators.truth(env, answer)


def _run_for(loop: tree.For, env: Env) -> Guard | None:
    with at(loop.source.place):
        for member in operators.items(env, evaluate(loop.source, env)):
            env.budget.spend(loop.cost)
            _assign(loop.target, member, env)
            if ending := _run(loop.lines, env):
                return ending
    return None


def _run_assignment(line: tree.Assignment, env: Env) -> None:
    result = evaluate(line.value, env)
    if isinstance(line.target, Symbol):
        env.variables[line.target] = result
    else:
        with at(line.value.place):
            _assign(line.target, result, env)
    if env.builder is not None and is_tensor(result) and result.name is None and line.symbols:
        env.builder.hints[result] = line.symbols[0].name
        if isinstance(line.value.root, _CHOICES):
            env.chosen.add(result)


def _enter(routine: Routine, arguments: Sequence[Value], keywords: Mapping[str, Value], env: Env) -> Guard:
    """Run a routine up to its `return`."""
    env.budget.spend(routine.cost)
    if keywords or len(arguments) != len(routine.parameters):
        given = routine.signature.bind(*arguments, **keywords).arguments
    else:
        given = dict(zip(routine.parameters, arguments, strict=True))
    for symbol in routine.variables:
        env.variables.pop(symbol, None)
    for name, symbol in routine.parameters.items():
        default = routine.signature.parameters[name].default
        env.variables[symbol] = given[name] if name in given else evaluate(default, env)
    if (ending := _run(routine.lines, env)) is None:
        raise FitError(f"{routine.name} has ended without a `return`", routine.place)
    return ending


def _note_use(error: Error, routine: Routine, place: Place) -> None:
    if error.place and routine.name:
        error.place = error.place.within(routine.name, place)


def _call(call: tree.RoutineCall, env: Env) -> Value:
    arguments, keywords = _members(call.arguments, env), _keywords(call.keywords, env)
    try:
        result = _enter(call.routine, arguments, keywords, env).test
        if call.outputs and isinstance(result.root, tree.NodeCall | tree.RoutineCall):
            result = replace(result, root=replace(result.root, outputs=call.outputs))
        return evaluate(result, env)
    except Error as error:
        _note_use(error, call.routine, call.place)
        raise


def _run_body(routine: Routine, place: Place, env: Env, builder: Builder, inputs: Sequence[ir.Value]) -> list[Value]:
    """Its results, with its nodes in `builder`."""
    outer, env.builder = env.builder, builder
    try:
        result = evaluate(_enter(routine, inputs, {}, env).test, env)
    except Error as error:
        _note_use(error, routine, place)
        raise
    finally:
        env.builder = outer
    return result if isinstance(result, list) else [result]


def _assign(target: tree.Target, value: Value, env: Env) -> None:
    if isinstance(target, Symbol):
        env.variables[target] = value
        return
    members, parts, star = operators.items(env, value), target.parts, target.star
    if star is not None and len(members) >= len(parts) - 1:
        end = len(members) - (len(parts) - star - 1)
        members = [*members[:star], members[star:end], *members[end:]]
    if len(members) != len(parts):
        raise AbsentError(f"{count(len(members), 'value')} cannot be given to {count(len(parts), 'name')}")
    for part, member in zip(parts, members, strict=True):
        _assign(part, member, env)


def _value(node: Expr, env: Env) -> Value:
    match node:  # the commonest first
        case tree.Name():
            if node.let is not None:
                run_let(node.let, env, node.let.needs[node.symbol])
            return env.value_of(node.symbol)
        case tree.Literal():
            return node.value
        case tree.FunctionCall():
            arguments, keywords = _members(node.arguments, env), _keywords(node.keywords, env)
            return env.made(FUNCTIONS[node.name](env, *arguments, **keywords))
        case tree.NodeCall():
            return _build(node, env)
        case tree.Comparison():
            return _comparison(node, env)
        case tree.Not():
            return not operators.truth(env, _value(node.operand, env))
        case tree.Logical():
            return _logical(node, env)
        case tree.RoutineCall():
            return _call(node, env)
        case tree.Comprehension(key=None):
            return env.made([_value(node.member, env) for _ in _rounds(node.loops, node.cost, env)])
        case tree.Comprehension():
            return env.made(_entries(((node.key, node.member) for _ in _rounds(node.loops, node.cost, env)), env))
        case tree.Matches():
            return node.test(env, {symbol: _value(each, env) for symbol, each in node.given.items()})
        case tree.Fitting():
            return _fitting(node, env)
        case tree.ListOf():
            return env.made(_members(node, env))
        case tree.Subscript():
            container, key = _value(node.container, env), node.key
            index = tuple(_key(part, env) for part in key) if isinstance(key, tuple) else _key(key, env)
            return operators.index(env, container, index)
        case tree.Binary():
            return operators.binary(env, node.operator, _value(node.left, env), _value(node.right, env))
        case tree.Negation():
            return operators.negate(env, _value(node.operand, env))
        case tree.Conditional():
            return _value(node.then if operators.truth(env, _value(node.test, env)) else node.otherwise, env)
        case tree.Field():
            return operators.field(_value(node.owner, env), node.name)
        case tree.MapOf(entries=[(None, _) as first, *others]):
            old, added = _entries([first], env), _entries(others, env)
            return env.grown(old | added, added)
        case tree.MapOf():
            return env.made(_entries(node.entries, env))
        case tree.Text():
            return lists.join(env, env.made([_value(part, env) for part in node.parts]), "")
        case tree.Loaded():
            if isinstance(node.content, np.ndarray):
                env.budget.read(node, node.content.size)  # it raises the budget as a weight of the model does
            return node.content
        case _:
            assert_never(node)


def _fitting(node: tree.Fitting, env: Env) -> Value:
    subject = _value(node.subject, env)
    shape = subject if isinstance(subject, list) else tensors.shape(env, subject)
    fits = (shape_patterns.fit(shape, each, lambda part: _value(part, env)) for each in node.shapes)
    found = next((each for each in fits if each is not None), None)
    if not node.is_required:
        return found is not None
    if found is None:
        raise UnmetError(f"the shape {dims.show(shape)} is not {node.text}")
    return [found.get(name) for name in node.names]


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
    key = ops.parse_name(str(_value(node.op, env))) if isinstance(node.op, tree.Name) else node.op
    arguments, keywords = _members(node.arguments, env), _keywords(node.keywords, env)
    bodies = {}
    for name, routine in node.bodies.items():
        bodies[name] = Body(list(routine.parameters), partial(_run_body, routine, node.place, env))
    try:
        results = building.add(env, key, arguments, keywords, bodies, _outputs_taken(node.outputs, env))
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
