"""The ops of shape arithmetic, in numpy. They work on numbers and on symbolic dims alike.

An array of objects holds dims. A kernel that cannot be sure of a symbolic result raises
UndecidedError, and so does `run` for an op that is not here.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NoReturn, TypeAlias, cast

import numpy as np
import onnx_ir as ir
import sympy
from numpy.typing import ArrayLike

from onnxrecipe.errors import UndecidedError
from onnxrecipe.spec import dims
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.kinds import is_attribute

Element: TypeAlias = "float | Dim"
Kernel = Callable[..., ArrayLike]  # the call, what is known of the result, then the input arrays
_SHORT_BITS = 12  # half of the 24 that float32 has; the dim has the rest
_WIDE = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.FLOAT, ir.DataType.DOUBLE)  # can hold any dim


def run(call: Call, result: Fact, arrays: Sequence[object]) -> Array:
    """The first output of `call`, whose type and static shape `result` gives."""
    if call.op.base not in KERNELS or call.op.schema is None or not result.is_static or "broadcast" in call.attributes:
        raise UndecidedError(f"there is no kernel for {call.op.name}")
    assert result.dtype is not None
    try:
        with np.errstate(all="ignore"):
            array = np.asarray(KERNELS[call.op.base](call, result, *arrays))
            if array.dtype == object and any(item is None or dims.is_symbolic(item) for item in array.flat):
                return array.reshape(result.shape or ())
            return array.astype(result.dtype.numpy(), copy=False).reshape(result.shape or ())
    except (ValueError, IndexError, TypeError, ArithmeticError) as error:
        raise UndecidedError(f"{call.op.name} fails on its constant inputs: {error}") from None


def _undecided() -> NoReturn:
    raise UndecidedError("the result depends on a dynamic dim")


def _exact(item: Element) -> Dim:
    """A float of few binary digits, such as 0.75. Its product with a dim needs no rounding; that of 0.1 does."""
    if not isinstance(item, float):
        return item if dims.unrounded(item) is None else _undecided()
    is_short = (item * 1024).is_integer() and item.as_integer_ratio()[0].bit_length() <= _SHORT_BITS
    return sympy.Rational(item) if is_short else _undecided()


def _rounding(numeric: Callable[..., ArrayLike], symbolic: Callable[[Dim], Dim]) -> Kernel:
    def kernel(call: Call, result: Fact, array: Array) -> ArrayLike:
        return _elementwise(numeric, symbolic)(call, result, _before_rounding(array))

    return kernel


def _before_rounding(array: Array) -> Array:
    """A quotient of whole numbers never rounds across a whole number, so it may be taken exactly here."""
    if array.dtype != object:
        return array
    return np.asarray(np.frompyfunc(lambda item: dims.unrounded(item) or item, 1, 1)(array), object)


def _elementwise(numeric: Callable[..., ArrayLike], symbolic: Callable[..., Element] | None = None) -> Kernel:
    def kernel(call: Call, result: Fact, *arrays: Array) -> ArrayLike:
        if all(array.dtype != object for array in arrays):
            return numeric(*arrays)

        def one(*items: Element) -> Element:
            value = dims.tidy(cast("Dim", (symbolic or numeric)(*map(_exact, items))))
            return float(value) if getattr(value, "is_Rational", False) else value

        return np.asarray(np.frompyfunc(one, len(arrays), 1)(*(array.astype(object) for array in arrays)))

    return kernel


def _truncate(a: Array, b: Array) -> ArrayLike:
    if a.dtype.kind not in "iu":
        return a / b
    return np.asarray((a - np.fmod(a, b)) // b) if b.all() else _undecided()


def _divide(call: Call, result: Fact, a: Array, b: Array) -> ArrayLike:
    def symbolic(top: Dim, bottom: Dim) -> Dim:
        if bottom == 0:
            _undecided()
        if result.dtype and result.dtype.is_floating_point():
            quotient = sympy.sympify(top) / bottom
            is_exact = not dims.symbols(bottom) and abs(sympy.Rational(bottom).p).bit_count() == 1  # a power of 2
            return quotient if is_exact or quotient.is_integer else dims.rounded(quotient)
        exact = dims.tidy(sympy.sympify(top) / bottom)
        if isinstance(exact, int) or exact.is_integer:
            return exact
        return dims.floor_div(top, bottom) if dims.is_nonnegative(top) and dims.is_nonnegative(bottom) else _undecided()

    return _elementwise(_truncate, symbolic)(call, result, a, b)


def _modulo(call: Call, result: Fact, a: Array, b: Array) -> ArrayLike:
    if call.get("fmod"):
        return _elementwise(np.fmod, lambda *_: _undecided())(call, result, a, b)
    return _elementwise(operator.mod)(call, result, a, b)


def _at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` for certain. A model may test a dim to catch an empty tensor, so here a dim may be 0."""
    difference = dims.tidy(a - b)
    lowered = {each: each - 1 for each in dims.symbols(difference) if each.is_positive}
    return dims.is_nonnegative(dims.substitute(difference, lowered))


def _less(a: Dim, b: Dim) -> bool:
    return not _at_least(a, b) and (_at_least(b, a + 1) or bool(_undecided()))


def _equal(a: Dim, b: Dim) -> bool:
    return bool(a == b or (not _at_least(a, b + 1) and not _at_least(b, a + 1) and _undecided()))


def _smaller(a: Dim, b: Dim) -> Dim:
    return b if _at_least(a, b) else a if _at_least(b, a) else sympy.Min(a, b, evaluate=False)


def _larger(a: Dim, b: Dim) -> Dim:
    return a if _at_least(a, b) else b if _at_least(b, a) else sympy.Max(a, b, evaluate=False)


def _cast(call: Call, result: Fact, array: Array, *_: object) -> ArrayLike:
    assert result.dtype is not None
    source = call.input(0)
    if source and source.dtype == result.dtype:
        return array
    if array.dtype != object:  # saturation, and parsing of strings, are left to onnx's reference
        plain = array.dtype.kind in "biuf" and result.dtype.numpy().kind in "biuf" and result.dtype.bitwidth >= 8
        return array if plain and not result.dtype.name.startswith("FLOAT8") else _undecided()
    if result.dtype not in _WIDE or source is None or source.dtype not in _WIDE:
        _undecided()
    if result.dtype.is_floating_point():
        return array

    def whole(item: Element) -> Dim:
        if not dims.is_symbolic(item) or item.is_integer:
            return item if dims.is_symbolic(item) else int(item)
        return dims.tidy(sympy.floor(item)) if item.is_nonnegative else _undecided()

    return np.asarray(np.frompyfunc(whole, 1, 1)(_before_rounding(array)))


def _numbers(items: Sequence[Dim]) -> list[int]:
    return _undecided() if any(map(dims.is_symbolic, items)) else list(items)


def _slice(call: Call, result: Fact, array: Array, *_: object) -> ArrayLike:
    index = [slice(None)] * array.ndim
    settings = (_numbers(call.get(name)) for name in ("axes", "starts", "ends", "steps"))
    for axis, start, end, step in zip(*settings, strict=True):
        index[axis] = slice(max(start, -array.shape[axis]), end, step)
    return array[tuple(index)]


def _reduce_product(call: Call, result: Fact, array: Array, *_: object) -> ArrayLike:
    whole = result.shape in ((), (1,)) and array.ndim == 1
    return dims.product(array.tolist()) if whole and array.dtype.kind in "iO" else _undecided()


def _fill(call: Call, result: Fact, shape: Array) -> ArrayLike:
    value = call.get("value")
    return np.full(result.shape or (), (value.value.numpy() if is_attribute(value) else value).ravel()[0])


def _dequantize(call: Call, result: Fact, x: Array, scale: Array, zero: Array | None = None) -> ArrayLike:
    """onnx's reference has this op only from opset 19 on."""
    if call.given("block_size") or scale.ndim > 1 or object in (x.dtype, scale.dtype):
        _undecided()
    along = [-1 if scale.size > 1 and axis == call.get("axis") % x.ndim else 1 for axis in range(x.ndim)]
    wide = np.int64 if x.dtype.kind in "iu" else np.float32
    shifted: Array = np.subtract(x.astype(wide), 0 if zero is None else zero.astype(wide).reshape(along))
    return shifted.astype(np.float32) * scale.astype(np.float32).reshape(along)


def _variadic(numeric: Callable[..., ArrayLike], symbolic: Callable[..., Element]) -> Kernel:
    return _elementwise(lambda *arrays: reduce(numeric, arrays), lambda *items: reduce(symbolic, items))


KERNELS: dict[str, Kernel] = {
    # `run` gives every result its shape, which is all that these do.
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), lambda call, result, x, *_: x),
    "Add": _elementwise(operator.add),
    "Sub": _elementwise(operator.sub),
    "Mul": _elementwise(operator.mul),
    "Neg": _elementwise(operator.neg),
    "Div": _divide,
    "Mod": _modulo,
    "Min": _variadic(np.minimum, _smaller),
    "Max": _variadic(np.maximum, _larger),
    "Floor": _rounding(np.floor, lambda a: sympy.floor(a)),
    "Ceil": _rounding(np.ceil, lambda a: sympy.ceiling(a)),
    "Sqrt": _elementwise(np.sqrt, lambda _: _undecided()),
    "Abs": _elementwise(np.abs, lambda a: a if dims.is_nonnegative(a) else _undecided()),
    "Equal": _elementwise(np.equal, _equal),
    "Less": _elementwise(np.less, _less),
    "Greater": _elementwise(np.greater, lambda a, b: _less(b, a)),
    "Not": _elementwise(np.logical_not),
    "And": _elementwise(np.logical_and),
    "Or": _elementwise(np.logical_or),
    "Where": lambda call, result, condition, a, b: np.where(condition, a, b),
    "Cast": _cast,
    "CastLike": _cast,
    "Concat": lambda call, result, *arrays: np.concatenate(arrays, call.get("axis")),
    "Gather": lambda call, result, x, indices: np.take(x, indices, call.get("axis")),
    "Slice": _slice,
    "Transpose": lambda call, result, x: x.transpose(call.get("perm")),
    "Expand": lambda call, result, x, shape: np.broadcast_to(x, result.shape),
    "ConstantOfShape": _fill,
    "DequantizeLinear": _dequantize,
    "ReduceProd": _reduce_product,
}
