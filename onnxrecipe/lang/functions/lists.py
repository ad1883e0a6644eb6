"""Functions on numbers, lists and text."""

from __future__ import annotations

import ast
import fnmatch
from collections.abc import Callable, Iterable
from functools import cmp_to_key, reduce

import numpy as np
import onnx_ir as ir

from onnxrecipe.errors import FitError
from onnxrecipe.lang.env import AbsentError, Env
from onnxrecipe.lang.functions.arrays import number, whole_numbers
from onnxrecipe.lang.functions.table import FUNCTIONS, function
from onnxrecipe.lang.functions.tensors import same, shape
from onnxrecipe.lang.operators import binary, compare, integer, items, truth
from onnxrecipe.lang.values import Value, show
from onnxrecipe.spec.kinds import is_tensor


@function
def _default(env: Env, x: Value, fallback: Value) -> Value:
    return fallback if x is None else x


@function
def _len(env: Env, x: Value) -> Value:
    return shape(env, x)[0] if isinstance(x, ir.Value | np.ndarray) else len(x if isinstance(x, str) else items(env, x))


def _quantifier(name: str, listed: Callable[[Iterable[bool]], bool], numeric: Callable[..., object]) -> None:
    def body(env: Env, x: Value) -> bool:
        if isinstance(x, bool | np.ndarray | ir.Value):
            return bool(numeric(env.array(x)))
        return listed(_quantified(env, body, item) for item in items(env, x))

    FUNCTIONS[name] = body


def _quantified(env: Env, body: Callable[[Env, Value], bool], item: Value) -> bool:
    return body(env, item) if isinstance(item, np.ndarray) else truth(env, item)


_quantifier("all", all, np.all)
_quantifier("any", any, np.any)


def _reduction(
    name: str, numeric: Callable[..., Value], pair: Callable[[Env, Value, Value], Value], empty: Value
) -> None:
    def body(env: Env, x: Value, *more: Value, axis: Value = None) -> Value:
        if not more and (isinstance(x, np.ndarray | ir.Value) or axis is not None):
            return numeric(env.array(x), axis=None if axis is None else whole_numbers(env, axis))
        members = [x, *more] if more else items(env, x)
        if not members and empty is None:
            raise AbsentError(f"{name} of an empty list")
        env.budget.spend(len(members))
        return reduce(lambda a, b: pair(env, a, b), members) if members else empty

    FUNCTIONS[name] = body


_reduction("sum", np.sum, lambda env, a, b: binary(env, ast.Add, a, b), 0)
_reduction("prod", np.prod, lambda env, a, b: binary(env, ast.Mult, a, b), 1)
_reduction("min", np.min, lambda env, a, b: a if truth(env, compare(env, ast.LtE, a, b)) else b, None)
_reduction("max", np.max, lambda env, a, b: a if truth(env, compare(env, ast.GtE, a, b)) else b, None)


@function
def _range(env: Env, start: Value, stop: Value = None, step: Value = 1) -> list[int]:
    bounds = (0, start) if stop is None else (start, stop)
    numbers = range(*(integer(env, bound) for bound in (*bounds, step)))
    if numbers[env.budget.steps :]:
        env.budget.spend(env.budget.steps + 1)
    return list(numbers)


@function
def _zip(env: Env, *lists: Value) -> list[list[Value]]:
    columns = [items(env, each) for each in lists]
    env.budget.spend(sum(map(len, columns)))
    return [list(row) for row in zip(*columns, strict=False)]


@function
def _enumerate(env: Env, x: Value) -> list[list[Value]]:
    return [list(pair) for pair in enumerate(items(env, x))]


@function
def _sorted(env: Env, x: Value) -> list[Value]:
    members = items(env, x)
    env.budget.spend(len(members) * len(members).bit_length())
    return sorted(members, key=cmp_to_key(lambda a, b: -truth(env, compare(env, ast.Lt, a, b))))


@function
def _reversed(env: Env, x: Value) -> list[Value]:
    return items(env, x)[::-1]


@function
def _list(env: Env, x: Value) -> list[Value]:
    return list(x) if isinstance(x, str) else items(env, x)


@function
def _index(env: Env, x: Value, item: Value) -> int:
    members = items(env, x)
    env.budget.spend(len(members))
    for position, member in enumerate(members):
        if member is item if is_tensor(item) else same(env, member, item):
            return position
    raise AbsentError(f"{show(members)} does not hold {show(item)}")


FUNCTIONS["int"] = lambda env, x: int(x if isinstance(x, str) else number(env, x))
FUNCTIONS["float"] = lambda env, x: float(x if isinstance(x, str) else number(env, x))
FUNCTIONS["bool"] = truth
FUNCTIONS["lower"] = lambda env, text: str.lower(text)
FUNCTIONS["upper"] = lambda env, text: str.upper(text)
FUNCTIONS["split"] = lambda env, text, separator: str.split(text, separator)
FUNCTIONS["like"] = lambda env, text, pattern: fnmatch.fnmatchcase(text, pattern)


@function
def _str(env: Env, x: Value) -> str:
    return x if isinstance(x, str) else str(x.name) if is_tensor(x) else show(x)


@function
def join(env: Env, x: Value, separator: Value = ", ") -> str:
    if not isinstance(separator, str):
        raise FitError(f"text is needed, not {show(separator)}")
    parts = [_str(env, item) for item in items(env, x)]
    env.budget.spend(len(parts) * len(separator))
    return separator.join(parts)
