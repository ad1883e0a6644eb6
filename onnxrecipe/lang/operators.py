"""Arithmetic, comparison and indexing on numbers, dims, lists and arrays."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import cast

import numpy as np
import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import FitError, UndecidedError, one_of
from onnxrecipe.lang.env import AbsentError, Env
from onnxrecipe.lang.values import Archive, AttributeView, NodeView, Value, View, show
from onnxrecipe.spec import calls, dims, ops
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.kinds import is_attribute, is_tensor

BINARY: dict[type, Callable[..., Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
}
_ORDER: dict[type, Callable[..., Value]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_PLAIN = (int, str)


def _is_array(item: Value) -> bool:
    return is_tensor(item) or isinstance(item, np.ndarray)


def _dynamic(*items: Value) -> UndecidedError:
    dim = next(filter(dims.is_symbolic, items))
    return UndecidedError("a dim is not known" if dims.is_unknown(dim) else f"the dim {dims.plain(dim)} is dynamic")


def _as_dims(a: Value, b: Value) -> tuple[Dim, Dim]:
    """Two values of which one is a dynamic dim."""
    if not all(isinstance(item, int | float) or dims.is_symbolic(item) for item in (a, b)):
        raise FitError(f"two numbers are needed, not {show(a)} and {show(b)}")
    return cast("tuple[Dim, Dim]", (a, b))


def operand(env: Env, item: Value) -> Array | float:
    """An array; but a Python number stays one, and so takes on the precision of the array beside it."""
    return item if isinstance(item, int | float) and not isinstance(item, bool) else env.array(item)


def _operands(env: Env, a: Value, b: Value) -> tuple[Array | float, Array | float]:
    return operand(env, a), operand(env, b)


def binary(env: Env, kind: type, a: Value, b: Value) -> Value:
    if a is None or b is None:
        raise AbsentError("a value is absent (None) where a number is needed")
    if _is_array(a) or _is_array(b) or kind is ast.MatMult:
        a, b = _operands(env, a, b)
        if kind is ast.MatMult:
            size = np.size(a) * np.size(b) / max(np.shape(a)[-1], 1) ** 2
            env.afford(size)
            products_per_element = 100 if np.result_type(a, b).kind == "f" else 4  # what takes about as long
            env.budget.spend(elements=int(size * np.shape(a)[-1] / products_per_element))
        else:
            env.afford(math.prod(np.broadcast_shapes(np.shape(a), np.shape(b))))
    elif dims.is_symbolic(a) or dims.is_symbolic(b):
        whole = all(isinstance(item, int) or dims.is_symbolic(item) for item in (a, b))
        if not whole or kind in (ast.Div, ast.Pow):
            raise _dynamic(a, b)
        env.budget.spend(500)  # sympy is that much slower
        return dims.floor_div(*_as_dims(a, b)) if kind is ast.FloorDiv else dims.tidy(cast("Dim", BINARY[kind](a, b)))
    elif isinstance(a, list | str) or isinstance(b, list | str):
        sequence, times = (a, b) if isinstance(a, list | str) else (b, a)
        if kind is ast.Mult and isinstance(sequence, list | str):
            times = integer(env, times)
            env.budget.spend(len(sequence) * max(times, 0))
            return env.made(sequence * times)
        if kind is not ast.Add:
            raise FitError("lists and text only join (+) and repeat (*)", hint="For arithmetic, write array(...).")
        if isinstance(a, list | str) and isinstance(b, list | str):
            return env.grown(BINARY[kind](a, b), a if len(a) < len(b) else b)
    elif kind is ast.Pow and isinstance(a, int) and isinstance(b, int) and abs(a) > 1 and b > limits.INTEGER_BITS:
        raise FitError(f"this number has more than {limits.INTEGER_BITS} bits")
    return env.made(BINARY[kind](a, b))


def negate(env: Env, item: Value) -> Value:
    if isinstance(item, int | float):
        return -item
    return binary(env, ast.Mult, env.array(item) if isinstance(item, list) else item, -1)


def truth(env: Env, item: Value) -> bool:
    """A tensor counts as true, so that `if b` asks whether an optional input is there."""
    if isinstance(item, bool):
        return item
    if isinstance(item, np.ndarray):
        if item.size != 1:
            raise FitError(
                f"an array of {item.size} values is neither true nor false", hint="Wrap it in all() or any()."
            )
        return bool(item.ravel()[0])
    if dims.is_symbolic(item):
        return not equal(env, item, 0)
    if not is_tensor(item):
        return bool(item)
    is_new = env.builder is not None and item.graph is None and item not in env.chosen
    if is_new and shapes.fact(env.model, item).dtype == ir.DataType.BOOL:
        raise FitError(
            "this condition is a tensor that the model computes, so it is neither true nor false now",
            hint="Build a Where or an If. To ask whether a tensor is there, write `is not None`.",
        )
    return True


def integer(env: Env, item: Value) -> int:
    if dims.is_symbolic(item):
        raise _dynamic(item)
    if item is None:
        raise AbsentError("a value is absent (None) where a whole number is needed")
    item = env.plain(item)
    if isinstance(item, np.ndarray) and item.size == 1:
        item = item.item()
    if not isinstance(item, int):
        raise FitError(f"a whole number is needed, not {show(item)}")
    return item


def items(env: Env, item: Value) -> list[Value]:
    """What a loop over `item` sees. The elements of a flat array are plain numbers."""
    if isinstance(item, list):
        return item
    if item is None:
        raise AbsentError("a value is absent (None) where a list is needed")
    item = dict.fromkeys(item.keys) if isinstance(item, Archive) else env.plain(item)
    if not isinstance(item, np.ndarray | dict) or (isinstance(item, np.ndarray) and not item.ndim):
        raise FitError(f"a list is needed, not {show(item)}")
    env.budget.spend(len(item))
    return item.tolist() if isinstance(item, np.ndarray) and item.ndim == 1 else list(item)


def equal(env: Env, a: Value, b: Value) -> bool | Array:
    """True or False; for an array against a number or an array, one answer for each element."""
    if a is None or b is None or (a is b and not isinstance(a, float | np.ndarray)):
        return a is b
    if type(a) is type(b) and isinstance(a, _PLAIN):
        return a == b
    if is_tensor(a) and is_tensor(b) and not all(constants.is_const(env.model, each) for each in (a, b)):
        return False
    if _is_array(a) or _is_array(b):
        return _equal_arrays(env, env.plain(a), env.plain(b))
    if isinstance(a, list) and isinstance(b, list):
        env.budget.spend(len(a))
        if len(a) != len(b) or any(type(x) is type(y) is int and x != y for x, y in zip(a, b, strict=True)):
            return False
        return all(is_same(env, x, y) for x, y in zip(a, b, strict=True))
    if dims.is_symbolic(a) or dims.is_symbolic(b):
        if isinstance(a, str) or isinstance(b, str):
            return show(a).strip('"') == show(b).strip('"')
        if a == b or isinstance(a, list) or isinstance(b, list):
            return bool(a == b)
        if dims.is_less(*_as_dims(a, b)) or dims.is_less(*_as_dims(b, a)):
            return False
        raise _dynamic(a, b)
    return calls.same_setting(a, b)


def is_same(env: Env, a: Value, b: Value) -> bool:
    """Whether they are equal in every element."""
    answer = equal(env, a, b)
    return bool(answer.all() if isinstance(answer, np.ndarray) else answer)


def _equal_arrays(env: Env, a: Value, b: Value) -> bool | Array:
    array, other = (a, b) if isinstance(a, np.ndarray) else (b, a)
    assert isinstance(array, np.ndarray)
    if isinstance(other, list):
        listed = env.array(other)
        return np.array_equal(array, listed.astype(array.dtype) if array.dtype.kind == "f" else listed)
    if dims.is_symbolic(a) or dims.is_symbolic(b):
        raise _dynamic(a, b)
    if isinstance(other, np.ndarray) and array.ndim and other.ndim and array.shape != other.shape:
        return False
    result = np.asarray(array == other)
    env.budget.spend(elements=result.size)
    return result if result.ndim else bool(result)


def _broadcast(env: Env, a: Value, b: Value) -> tuple[Value, Value]:
    """Two arrays in their common shape, if they have one. Anything else stays."""
    if a is b or not all(
        _is_array(each) and (not is_tensor(each) or constants.is_const(env.model, each)) for each in (a, b)
    ):
        return a, b
    a, b = np.asarray(env.plain(a)), np.asarray(env.plain(b))
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        return a, b
    env.afford(math.prod(shape))
    return np.broadcast_to(a, shape), np.broadcast_to(b, shape)


def compare(env: Env, kind: type, a: Value, b: Value) -> Value:
    if kind in (ast.Is, ast.IsNot):
        return (a is b or (isinstance(a, NodeView) and a == b)) == (kind is ast.Is)
    if kind in (ast.Eq, ast.NotEq):
        result = equal(env, *_broadcast(env, a, b))
        return result if kind is ast.Eq else ~result if isinstance(result, np.ndarray) else not result
    if kind in (ast.In, ast.NotIn):
        return _contains(env, b, a) == (kind is ast.In)
    if a is None or b is None:
        raise AbsentError("a value is absent (None) where a number is needed")
    if _is_array(a) or _is_array(b):
        a, b = _operands(env, a, b)
        env.afford(math.prod(np.broadcast_shapes(np.shape(a), np.shape(b))))
    elif dims.is_symbolic(a) or dims.is_symbolic(b):
        low, high = _as_dims(a, b) if kind in (ast.Lt, ast.LtE) else _as_dims(b, a)
        strict = int(kind in (ast.Lt, ast.Gt))
        if dims.is_nonnegative(dims.tidy(high - low - strict)):
            return True
        if dims.is_nonnegative(dims.tidy(low - high - (1 - strict))):
            return False
        raise _dynamic(a, b)
    return env.made(_ORDER[kind](a, b))


def _contains(env: Env, container: Value, item: Value) -> bool:
    if isinstance(container, str | dict):
        return item in container
    if isinstance(container, Archive):
        return item in container.keys
    if isinstance(container, AttributeView):
        return container.states(item)
    members = items(env, container)
    env.budget.spend(len(members))
    if any(member is item or (type(member) is type(item) is int and member == item) for member in members):
        return True
    others = (member for member in members if not (is_tensor(member) and is_tensor(item)))
    return any(is_same(env, member, item) for member in others)


def index(env: Env, container: Value, key: Value | slice | tuple[Value | slice, ...]) -> Value:
    if container is None:
        raise AbsentError("a value is absent (None) where a list is needed")
    if isinstance(container, dict | View):
        return field(container, key)
    if isinstance(container, Archive):
        return _array_of(env, container, key)
    container = env.plain(container)
    try:
        if isinstance(container, np.ndarray):
            parts = [
                part if part is None or part is ... or isinstance(part, slice | int) else env.array(part)
                for part in (key if isinstance(key, tuple) else [key])
            ]
            picks = [part for part in parts if isinstance(part, np.ndarray) and part.dtype != bool]
            if picks:
                rest = container.size / max(math.prod(sorted(container.shape)[: len(picks)]), 1)
                env.afford(math.prod(np.broadcast_shapes(*(pick.shape for pick in picks))) * rest)
            return env.made(container[tuple(parts)])
        if not isinstance(container, list | str):
            raise FitError(f"a list is needed, not {show(container)}")
        return env.made(container[key]) if isinstance(key, slice) else container[integer(env, key)]
    except IndexError:
        raise AbsentError(
            f"{show(container)} has no element {show(list(key) if isinstance(key, tuple) else key)}"
        ) from None


def _array_of(env: Env, archive: Archive, key: object) -> Array:
    if not isinstance(key, str) or key not in archive.keys:
        raise AbsentError(f"{archive.path.name} has no array {show(key)}", hint=one_of(str(key), archive.keys))
    env.afford(archive.unpacked_bytes(key) / 4)
    array = archive.read(key)
    env.budget.read((archive.path, key), array.size)  # it raises the budget as a weight of the model does
    return array


def field(item: Value, name: object) -> Value:
    if item is None:
        raise AbsentError(f'a value is absent (None) where its field "{name}" is needed')
    if isinstance(item, View):
        return item.field(str(name))
    if not isinstance(item, dict):
        raise FitError(f'{show(item)} has no field "{name}"')
    if name not in item:
        raise AbsentError(f"there is no key {show(name)}", hint=one_of(str(name), map(str, item)))
    return ops.plain_attribute(item[name]) if is_attribute(item[name]) else item[name]
