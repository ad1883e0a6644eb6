"""The numpy that weights need. Whatever can grow is held against the budget before it is made."""

from __future__ import annotations

import ast
import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxrecipe.errors import FitError, one_of
from onnxrecipe.graph import dims, facts, literals
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.functions.table import FUNCTIONS, function
from onnxrecipe.lang.operators import binary, integer, items
from onnxrecipe.lang.views import show


def number(env: Env, x: Any) -> Any:
    return x if isinstance(x, int | float | str) else env.array(x).item()


def whole_numbers(env: Env, x: Any) -> Any:
    return (
        integer(env, x)
        if isinstance(x, int) or dims.is_symbolic(x)
        else tuple(integer(env, item) for item in items(env, x))
    )


def _sizes(env: Env, shape: Any) -> Any:
    sizes = whole_numbers(env, shape)
    env.afford(math.prod(sizes) if isinstance(sizes, tuple) else sizes)
    return sizes


def _numpy_type(name: Any) -> ir.DataType:
    if name not in facts.DTYPES:
        raise FitError(f"{show(name)} is not a type", hint=one_of(str(name), facts.DTYPES))
    return facts.DTYPES[name]


def _unary(name: str, numeric: Callable[[Any], Any], scalar: Callable[[Any], Any] | None = None) -> None:
    def body(env: Env, x: Any) -> Any:
        if isinstance(x, int | float):
            return scalar(x) if scalar else float(numeric(float(x)))
        return numeric(env.array(x))

    FUNCTIONS[name] = body


for _each in ("sqrt", "exp", "log", "sin", "cos", "tanh"):
    _unary(_each, getattr(np, _each))
_unary("abs", np.abs, builtins.abs)
_unary("floor", np.floor, math.floor)
_unary("ceil", np.ceil, math.ceil)
_unary("round", np.round, builtins.round)
_unary("isfinite", np.isfinite, math.isfinite)


def _broadcasting(numeric: Callable[..., Any], env: Env, *operands: Any) -> Any:
    arrays = [env.array(operand) for operand in operands]
    env.afford(math.prod(np.broadcast_shapes(*(array.shape for array in arrays))))
    return numeric(*(x if type(x) in (int, float) else array for x, array in zip(operands, arrays, strict=True)))


FUNCTIONS["minimum"] = lambda env, a, b: _broadcasting(np.minimum, env, a, b)
FUNCTIONS["maximum"] = lambda env, a, b: _broadcasting(np.maximum, env, a, b)
FUNCTIONS["clip"] = lambda env, x, low, high: _broadcasting(np.clip, env, x, low, high)
FUNCTIONS["where"] = lambda env, condition, a, b: _broadcasting(np.where, env, condition, a, b)
FUNCTIONS["matmul"] = lambda env, a, b: binary(env, ast.MatMult, a, b)
FUNCTIONS["reshape"] = lambda env, x, shape: env.array(x).reshape(whole_numbers(env, shape))
FUNCTIONS["flatten"] = lambda env, x: env.array(x).ravel()
FUNCTIONS["transpose"] = lambda env, x, perm=None: env.array(x).transpose(
    None if perm is None else whole_numbers(env, perm)
)
FUNCTIONS["squeeze"] = lambda env, x, axes=None: env.array(x).squeeze(
    None if axes is None else whole_numbers(env, axes)
)
FUNCTIONS["unsqueeze"] = lambda env, x, axes: np.expand_dims(env.array(x), whole_numbers(env, axes))
FUNCTIONS["flip"] = lambda env, x, axes=None: np.flip(env.array(x), None if axes is None else whole_numbers(env, axes))
FUNCTIONS["mean"] = lambda env, x, axis=None: env.array(x).mean(None if axis is None else whole_numbers(env, axis))
FUNCTIONS["argsort"] = lambda env, x: np.argsort(env.array(x), kind="stable")
FUNCTIONS["broadcast_to"] = lambda env, x, shape: np.broadcast_to(env.array(x), _sizes(env, shape))
FUNCTIONS["zeros"] = lambda env, shape, dtype="float32": _full(env, shape, 0, dtype)
FUNCTIONS["ones"] = lambda env, shape, dtype="float32": _full(env, shape, 1, dtype)


@function
def _isclose(env: Env, a: Any, b: Any, tolerance: Any = 1e-3) -> bool:
    return bool(np.all(_broadcasting(lambda x, y: np.isclose(x, y, float(tolerance), 0), env, a, b)))


@function
def _array(env: Env, x: Any, dtype: Any = None) -> Any:
    array = literals.as_array(x) if dtype == "string" else env.array(x)
    return array.astype((literals.natural_dtype(env.plain(x), array) if dtype is None else _numpy_type(dtype)).numpy())


FUNCTIONS["cast"] = lambda env, x, dtype: _array(env, x, dtype)


@function
def _full(env: Env, shape: Any, value: Any, dtype: Any = None) -> Any:
    return np.full(_sizes(env, shape), _array(env, value, dtype))


@function
def _eye(env: Env, n: Any, m: Any = None, dtype: Any = "float32") -> Any:
    return np.eye(*_sizes(env, [n, n if m is None else m])).astype(_numpy_type(dtype).numpy())


@function
def _arange(env: Env, start: Any, stop: Any = None, step: Any = 1) -> Any:
    start, stop, step = (number(env, x) for x in ((0, start, step) if stop is None else (start, stop, step)))
    env.afford((stop - start) / step)
    return np.arange(start, stop, step)


def _joined(numeric: Callable[..., Any], env: Env, parts: Any, axis: Any) -> Any:
    arrays = [env.array(part) for part in items(env, parts)]
    env.afford(sum(array.size for array in arrays))
    return numeric(arrays, integer(env, axis))


FUNCTIONS["concat"] = lambda env, parts, axis=0: _joined(np.concatenate, env, parts, axis)
FUNCTIONS["stack"] = lambda env, parts, axis=0: _joined(np.stack, env, parts, axis)


@function
def _tile(env: Env, x: Any, repeats: Any) -> Any:
    array, times = env.array(x), whole_numbers(env, repeats)
    env.afford(array.size * (math.prod(times) if isinstance(times, tuple) else times))
    return np.tile(array, times)


@function
def _repeat(env: Env, x: Any, times: Any, axis: Any = 0) -> Any:
    array = env.array(x)
    env.afford(array.size * integer(env, times))
    return np.repeat(array, integer(env, times), integer(env, axis))


@function
def _take(env: Env, x: Any, indices: Any, axis: Any = 0) -> Any:
    array, picks, along = env.array(x), env.array(indices), integer(env, axis)
    env.afford(array.size / max(array.shape[along], 1) * picks.size)
    return np.take(array, picks, along)


@function
def _pad(env: Env, x: Any, pads: Any, value: Any = 0) -> Any:
    array, amounts = env.array(x), whole_numbers(env, pads)
    widths = list(zip(amounts[: array.ndim], amounts[array.ndim :], strict=True))
    env.afford(math.prod(size + sum(width) for size, width in zip(array.shape, widths, strict=True)))
    return np.pad(array, widths, constant_values=number(env, value))
