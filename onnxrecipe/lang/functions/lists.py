"""Functions on numbers, lists and text."""

from __future__ import annotations

import ast
import fnmatch
from collections.abc import Callable
from functools import cmp_to_key, reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxrecipe.lang.env import AbsentError, Env
from onnxrecipe.lang.functions.arrays import number, whole_numbers
from onnxrecipe.lang.functions.table import FUNCTIONS, function
from onnxrecipe.lang.functions.tensors import same, shape
from onnxrecipe.lang.operators import binary, compare, integer, items, truth
from onnxrecipe.lang.views import show


@function
def _default(env: Env, x: Any, fallback: Any) -> Any:
    return fallback if x is None else x


@function
def _len(env: Env, x: Any) -> Any:
    return shape(env, x)[0] if isinstance(x, ir.Value | np.ndarray) else len(x if isinstance(x, str) else items(env, x))


def _quantifier(name: str, listed: Callable[[Any], bool], numeric: Callable[[Any], Any]) -> None:
    def body(env: Env, x: Any) -> bool:
        if isinstance(x, bool | np.ndarray | ir.Value):
            return bool(numeric(env.array(x)))
        return listed(_quantified(env, body, item) for item in items(env, x))

    FUNCTIONS[name] = body


def _quantified(env: Env, body: Callable[[Env, Any], bool], item: Any) -> bool:
    return body(env, item) if isinstance(item, np.ndarray) else truth(env, item)


_quantifier("all", all, np.all)
_quantifier("any", any, np.any)


def _reduction(name: str, numeric: Callable[..., Any], pair: Callable[[Env, Any, Any], Any], empty: Any) -> None:
    def body(env: Env, x: Any, *more: Any, axis: Any = None) -> Any:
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
def _range(env: Env, start: Any, stop: Any = None, step: Any = 1) -> list[int]:
    bounds = (0, start) if stop is None else (start, stop)
    numbers = range(*(integer(env, bound) for bound in (*bounds, step)))
    if numbers[env.budget.steps :]:
        env.budget.spend(env.budget.steps + 1)
    return list(numbers)


@function
def _zip(env: Env, *lists: Any) -> list[list[Any]]:
    columns = [items(env, each) for each in lists]
    env.budget.spend(sum(map(len, columns)))
    return [list(row) for row in zip(*columns, strict=False)]


@function
def _enumerate(env: Env, x: Any) -> list[list[Any]]:
    return [list(pair) for pair in enumerate(items(env, x))]


@function
def _sorted(env: Env, x: Any) -> list[Any]:
    members = items(env, x)
    env.budget.spend(len(members) * len(members).bit_length())
    return sorted(members, key=cmp_to_key(lambda a, b: -truth(env, compare(env, ast.Lt, a, b))))


@function
def _reversed(env: Env, x: Any) -> list[Any]:
    return items(env, x)[::-1]


@function
def _list(env: Env, x: Any) -> list[Any]:
    return items(env, x)


@function
def _index(env: Env, x: Any, item: Any) -> int:
    members = items(env, x)
    env.budget.spend(len(members))
    for position, member in enumerate(members):
        if member is item if isinstance(item, ir.Value) else same(env, member, item):
            return position
    raise AbsentError(f"{show(members)} does not hold {show(item)}")


FUNCTIONS["int"] = lambda env, x: int(number(env, x))
FUNCTIONS["float"] = lambda env, x: float(number(env, x))
FUNCTIONS["bool"] = truth
FUNCTIONS["str"] = lambda env, x: x if isinstance(x, str) else str(x.name) if isinstance(x, ir.Value) else show(x)
FUNCTIONS["lower"] = lambda env, text: str.lower(text)
FUNCTIONS["upper"] = lambda env, text: str.upper(text)
FUNCTIONS["like"] = lambda env, text, pattern: fnmatch.fnmatchcase(text, pattern)


@function
def _join(env: Env, x: Any, separator: Any = ", ") -> str:
    parts = [FUNCTIONS["str"](env, item) for item in items(env, x)]
    env.budget.spend(len(parts) * len(separator))
    return str.join(separator, parts)
