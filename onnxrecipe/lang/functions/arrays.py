"""The numpy that weights need. Whatever can grow is held against the budget before it is made."""

from __future__ import annotations

import ast
import builtins
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, settings
from onnxrecipe.errors import FitError, one_of
from onnxrecipe.files.store import Store
from onnxrecipe.graph import walk
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.functions.table import FUNCTIONS, function
from onnxrecipe.lang.operators import binary, integer, items, operand
from onnxrecipe.lang.values import Value, show
from onnxrecipe.spec import dims, dtypes, literals, ops
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.kinds import is_tensor


def number(env: Env, x: Value) -> float:
    return x if isinstance(x, int | float) else env.array(x).item()


def whole_numbers(env: Env, x: Value) -> tuple[int, ...]:
    """A single number counts as a list of one."""
    return tuple(integer(env, item) for item in ([x] if isinstance(x, int) or dims.is_symbolic(x) else items(env, x)))


def _sizes(env: Env, shape: Value) -> tuple[int, ...]:
    sizes = whole_numbers(env, shape)
    env.afford(math.prod(sizes))
    return sizes


def shape_given(env: Env, shape: Value) -> dims.Shape:
    """Each dim is a size, a dynamic dim, a name for one, or None for one that is not known."""

    def dim(size: Value) -> dims.Dim:
        if dims.is_symbolic(size):
            return size
        return dims.parse(size if size is None or isinstance(size, str) else integer(env, size))

    return tuple(map(dim, items(env, shape)))


def dtype_named(name: Value) -> ir.DataType:
    if not isinstance(name, str) or name not in dtypes.BY_NAME:
        raise FitError(f"{show(name)} is not a type", hint=one_of(str(name), dtypes.BY_NAME))
    return dtypes.BY_NAME[name]


def _unary(name: str, numeric: Callable[..., Array], scalar: Callable[[float], float] | None = None) -> None:
    def body(env: Env, x: Value) -> Value:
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


def _broadcasting(numeric: Callable[..., object], env: Env, *operands: Value) -> Array:
    arrays = [operand(env, each) for each in operands]
    env.afford(math.prod(np.broadcast_shapes(*map(np.shape, arrays))))
    return np.asarray(numeric(*arrays))


FUNCTIONS["minimum"] = lambda env, a, b: _broadcasting(np.minimum, env, a, b)
FUNCTIONS["maximum"] = lambda env, a, b: _broadcasting(np.maximum, env, a, b)
FUNCTIONS["clip"] = lambda env, x, low, high: _broadcasting(np.clip, env, x, low, high)
FUNCTIONS["where"] = lambda env, condition, a, b: _broadcasting(np.where, env, condition, a, b)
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
def _isclose(env: Env, a: Value, b: Value, tolerance: Value = 1e-3) -> bool:
    return bool(np.all(_broadcasting(partial(np.isclose, rtol=number(env, tolerance), atol=0), env, a, b)))


@function
def _array(env: Env, x: Value, dtype: Value = None) -> Array:
    array = literals.as_array(x) if dtype == "string" else env.array(x)
    return array.astype((literals.natural_dtype(env.plain(x), array) if dtype is None else dtype_named(dtype)).numpy())


FUNCTIONS["cast"] = lambda env, x, dtype: _array(env, x, dtype)


@function
def _full(env: Env, shape: Value, value: Value, dtype: Value = None) -> Array:
    return np.full(_sizes(env, shape), _array(env, value, dtype))


@function
def _eye(env: Env, n: Value, m: Value = None, dtype: Value = "float32") -> Array:
    rows, columns = _sizes(env, [n, n if m is None else m])
    return np.eye(rows, columns).astype(dtype_named(dtype).numpy())


@function
def _arange(env: Env, start: Value, stop: Value = None, step: Value = 1) -> Array:
    first, end, stride = (number(env, x) for x in ((0, start, step) if stop is None else (start, stop, step)))
    env.afford((end - first) / stride)
    return np.arange(first, end, stride)


def _joined(numeric: Callable[..., Array], env: Env, parts: Value, axis: Value) -> Array:
    arrays = [env.array(part) for part in items(env, parts)]
    env.afford(sum(array.size for array in arrays))
    return numeric(arrays, integer(env, axis))


FUNCTIONS["concat"] = lambda env, parts, axis=0: _joined(np.concatenate, env, parts, axis)
FUNCTIONS["stack"] = lambda env, parts, axis=0: _joined(np.stack, env, parts, axis)


@function
def _tile(env: Env, x: Value, repeats: Value) -> Array:
    array, times = env.array(x), whole_numbers(env, repeats)
    env.afford(array.size * math.prod(times))
    return np.tile(array, times)


@function
def _repeat(env: Env, x: Value, times: Value, axis: Value = 0) -> Array:
    array = env.array(x)
    env.afford(array.size * integer(env, times))
    return np.repeat(array, integer(env, times), integer(env, axis))


PART = 1 << 21  # elements


class _OnDisk(NamedTuple):
    """A large weight, perhaps behind a Transpose, which can be read a part at a time."""

    store: Store
    tensor: ir.TensorProtocol
    perm: Sequence[int]

    @property
    def shape(self) -> list[int]:
        return [self.tensor.shape.numpy()[axis] for axis in self.perm]

    def part(self, axis: int, start: int, stop: int) -> Array:
        return self.store.part(self.tensor, self.perm[axis], start, stop).transpose(self.perm)


def on_disk(env: Env, x: Value) -> _OnDisk | None:
    if not is_tensor(x):
        return None
    model, source, perm = env.model, walk.past_copies(x), None
    if (node := source.producer()) and ops.key_of(node) == ("", "Transpose") and constants.is_const(model, source):
        source, perm = walk.past_copies(walk.reads(node)[0]), settings.value_of(model, node, "perm")
    tensor = constants.stored(model, source)
    if tensor is None or not model.store.blob(tensor):
        return None
    env.budget.allow_for(x, tensor.size)
    return _OnDisk(model.store, tensor, perm or range(len(tensor.shape)))


@function
def _matmul(env: Env, a: Value, b: Value, plus: Value = None) -> Value:
    """A large weight as `plus` is read in parts, so the result is all that is held."""
    weight = on_disk(env, plus)
    left, right = env.array(a), env.array(b)
    if weight is None or (left.ndim, right.ndim) != (2, 2) or weight.shape != [len(left), right.shape[1]]:
        product = binary(env, ast.MatMult, a, b)
        return product if plus is None else binary(env, ast.Add, product, plus)
    env.afford(weight.tensor.size)
    result, axis = np.empty(weight.shape, weight.tensor.dtype.numpy()), weight.perm[0]
    step = PART // weight.shape[1 - axis] + 1
    for start in range(0, weight.shape[axis], step):
        span = slice(start, min(start + step, weight.shape[axis]))
        product = binary(env, ast.MatMult, *((left, right[:, span]) if axis else (left[span], right)))
        total = env.array(binary(env, ast.Add, product, weight.part(axis, span.start, span.stop)))
        result[np.s_[:, span] if axis else span] = literals.convert(total, weight.tensor.dtype)
    return result


@function
def _take(env: Env, x: Value, indices: Value, axis: Value = 0) -> Array:
    picks, along = env.array(indices), integer(env, axis)
    weight = on_disk(env, x)
    if weight and picks.size and picks.dtype.kind in "iu":
        first, last = int(picks.min()), int(picks.max())
        if 0 <= first <= last < weight.shape[along]:
            x, picks = env.made(weight.part(along, first, last + 1)), picks - first
    array = env.array(x)
    env.afford(array.size / max(array.shape[along], 1) * picks.size)
    return np.take(array, picks, along)


@function
def _pad(env: Env, x: Value, pads: Value, value: Value = 0) -> Array:
    array, amounts = env.array(x), whole_numbers(env, pads)
    widths = list(zip(amounts[: array.ndim], amounts[array.ndim :], strict=True))
    env.afford(math.prod(size + sum(width) for size, width in zip(array.shape, widths, strict=True)))
    return np.pad(array, widths, constant_values=number(env, value))
