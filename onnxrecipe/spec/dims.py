"""A dim is a number, an expression over named symbols, or unknown.

An unknown dim is a symbol without a name. So it equals itself wherever it flows, and never another.
A named symbol stands for a size of at least 1, unless `analysis.input_dims` finds that it may be 0.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias, TypeGuard

import onnx_ir as ir
import sympy

from onnxrecipe.errors import FitError, count

Symbolic: TypeAlias = "sympy.Expr"  # in quotes, so that a static model never has to import sympy
Dim: TypeAlias = "int | Symbolic"
Shape: TypeAlias = "tuple[Dim, ...]"
DimSpec = int | str | None  # as a recipe writes it: a size, a word for a dynamic dim, or None to keep the old one
ShapeSpec = Sequence[DimSpec]

HUGE = 2**31 - 1  # exporters write "to the end" as this or more
_PLACEHOLDERS = {"", "?", "None", "-1"}  # what exporters call a dim that has no name
_ARITHMETIC = re.compile(r"[\w ()]+((\+|-|\*|//?)[\w ()]+){1,8}")  # as in "past_sequence_length + 1"
_COPY = "\0"
_serial = itertools.count()
_cached = lru_cache(maxsize=1 << 16, typed=True)


def symbol(name: str, *, may_be_empty: bool = False, copy: int = 0) -> Dim:
    """Copies of a symbol are written alike, and are not known to be equal."""
    sign = {"nonnegative" if may_be_empty else "positive": True}
    return sympy.Symbol(f"{name}{_COPY}{copy}{_COPY}" if copy else name, integer=True, **sign)


def unknown() -> Dim:
    # It may be 0: think of NonZero.
    return sympy.Dummy(f"unknown{next(_serial)}", integer=True, nonnegative=True)


def any_integer() -> Dim:
    """An element of a shape tensor that nothing is known of. It may be a 0 or a -1."""
    return sympy.Dummy(integer=True)


def parse(declared: int | str | None) -> Dim:
    """The dim that a model's annotation stands for."""
    if isinstance(declared, int):
        return declared if declared >= 0 else unknown()
    return unknown() if declared is None or declared in _PLACEHOLDERS else symbol(declared)


def with_sizes(name: str, sizes: Mapping[str, int]) -> int | str:
    """A dim that is named as a formula of others, with the sizes of some put in. Any other name stays as it is."""
    if len(name) > 200 or not _ARITHMETIC.fullmatch(name) or sizes.keys().isdisjoint(re.findall(r"\w+", name)):
        return name
    try:
        size = ir.SymbolicDim(name).evaluate(sizes)
    except (ValueError, TypeError, ArithmeticError):
        return name
    return (size if size > 0 else name) if isinstance(size, int) else size.value or name


def resolve(spec: ShapeSpec, old: Shape | None, name: str) -> Shape:
    """The shape that `spec` gives to the tensor `name`."""
    if None in spec and (old is None or len(old) != len(spec)):
        raise FitError(f'null keeps a dim, but "{name}" is {show(old)} and the new shape has {count(len(spec), "dim")}')
    return tuple((old or ())[axis] if each is None else parse(each) for axis, each in enumerate(spec))


def is_symbolic(value: object) -> TypeGuard[Symbolic]:
    return hasattr(value, "is_Symbol")  # every expression says whether it is one


def is_dim(value: object) -> bool:
    return type(value) is int or is_symbolic(value)


def symbols(dim: Dim) -> frozenset[Symbolic]:
    return _symbols(dim) if is_symbolic(dim) else frozenset()


@_cached
def _symbols(dim: Symbolic) -> frozenset[Symbolic]:
    return frozenset(dim.free_symbols)


def is_unknown(dim: Dim) -> bool:
    return any(isinstance(each, sympy.Dummy) for each in symbols(dim))


@_cached
def plain(dim: Dim) -> int | str | None:
    """The dim as ONNX and JSON hold it."""
    return dim if isinstance(dim, int) else None if is_unknown(dim) else re.sub(rf"{_COPY}\d+{_COPY}", "", str(dim))


def show(shape: Iterable[Dim] | None) -> str:
    if shape is None:
        return "[...]"
    return "[" + ", ".join("?" if plain(dim) is None else str(plain(dim)) for dim in shape) + "]"


@_cached
def tidy(dim: Dim) -> Dim:
    """The one form of an expression, so that equal sizes compare equal."""
    if not is_symbolic(dim):
        return dim
    if sympy.count_ops(dim) > 60:  # past reading, and slow to work with
        return unknown()
    dim = sympy.expand(dim, deep=False, power_base=False, power_exp=False, log=False)
    return int(dim) if dim.is_Integer else dim


def product(sizes: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for size in sizes:
        result = tidy(result * size)
    return result


@_cached
def floor_div(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if b == 1 and is_symbolic(a) and a.is_integer:  # as for a step or a stride of 1
        return tidy(a)
    offset, rest = sympy.sympify(a).as_coeff_Add()
    if isinstance(b, int) and b > 0 and offset.is_Integer and isinstance(rest, sympy.floor):
        a = rest.args[0] + offset  # rounding down twice is rounding down once
    quotient = sympy.sympify(a) / b
    if is_symbolic(b) and quotient.as_numer_denom()[1] != 1:
        quotient = sympy.cancel(quotient)
    return tidy(sympy.floor(quotient))


@_cached
def ratio(a: Dim, b: Dim) -> Fraction | None:
    """`a / b`, if that is one number at every size."""
    if a == b or b == 0:
        return Fraction(1) if a == b else None
    if isinstance(a, int) and isinstance(b, int):
        return Fraction(a, b)
    quotient = sympy.cancel(sympy.sympify(a) / b)
    return Fraction(quotient.p, quotient.q) if quotient.is_Rational else None


def ceil_div(a: Dim, b: Dim) -> Dim:
    return floor_div(tidy(a + b - 1), b)


@_cached
def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim >= 0` whatever its symbols are."""
    if not is_symbolic(dim):
        return bool(dim >= 0)
    expression: Symbolic = dim
    free = list(symbols(dim))
    least = {each: 1 if each.is_positive else 0 if each.is_nonnegative else -HUGE for each in free}
    if any((evaluate(dim, sizes) or 0) < 0 for sizes in (least, dict.fromkeys(free, HUGE))):
        return False  # sympy takes a hundred times as long to give up
    if expression.is_nonnegative is not None:
        return bool(expression.is_nonnegative)
    # sympy cannot see through floor. An expression that names each symbol once is monotonic in
    # each, so its extremes lie at the corners.
    if len(free) > 4 or expression.has(sympy.Mod) or any(expression.count(each) > 1 for each in free):
        return False
    corners = itertools.product(*((least[each], HUGE) for each in free))
    sizes = (substitute(dim, dict(zip(free, corner, strict=True))) for corner in corners)
    return all(isinstance(size, int) and size >= 0 for size in sizes)


@_cached
def is_less(a: Dim, b: Dim) -> bool:
    """Whether `a < b` whatever their symbols are."""
    return is_nonnegative(tidy(b - a - 1))


@_cached
def minimum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(tidy(b - a)) or (isinstance(b, int) and b >= HUGE and is_symbolic(a)):
        return a
    if is_nonnegative(tidy(a - b)) or (isinstance(a, int) and a >= HUGE):
        return b
    return tidy(sympy.Min(a, b, evaluate=False))


@_cached
def maximum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(tidy(a - b)) or (isinstance(b, int) and b <= -HUGE and is_symbolic(a)):
        return a
    return b if is_nonnegative(tidy(b - a)) else tidy(sympy.Max(a, b, evaluate=False))


def broadcast(a: Dim, b: Dim) -> Dim | None:
    """The size that two dims broadcast to, given that they do; None if either could be the 1."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    for whole, clamped in ((a, b), (b, a)):
        # Min(T, 512) is 1 only where T is.
        limits = set(clamped.args) - {whole} if isinstance(clamped, sympy.Min) and whole in clamped.args else None
        if limits and all(limit.is_Integer and limit > 1 for limit in limits):
            return whole
    return None


def substitute(dim: Dim, values: Mapping[Symbolic, Dim]) -> Dim:
    used = tuple((each, values[each]) for each in symbols(dim) if each in values)
    return _substitute(dim, used) if used else dim


@_cached
def _substitute(dim: Symbolic, used: tuple[tuple[Symbolic, Dim], ...]) -> Dim:
    try:
        return tidy(dim.xreplace({each: sympy.sympify(value) for each, value in used}))
    except (ZeroDivisionError, ValueError):
        return unknown()


def rounded(quotient: Dim) -> Dim:
    """A quotient of dims, as a float holds it. It is good for rounding to a whole number, and for nothing else."""
    return sympy.Function("rounded")(quotient)


def unrounded(dim: Dim) -> Dim | None:
    """The reverse of `rounded`; None for any other dim."""
    return dim.args[0] if is_symbolic(dim) and type(dim).__name__ == "rounded" else None


_FUNCTIONS: dict[str, Callable[..., Fraction | int]] = {
    "Add": lambda *parts: sum(parts),
    "Mul": lambda *parts: math.prod(parts),
    "Pow": lambda base, exponent: Fraction(base) ** int(exponent),
    "Mod": lambda a, b: a % b,
    "Min": min,
    "Max": max,
    "floor": math.floor,
    "ceiling": math.ceil,
    "rounded": lambda quotient: quotient,
}


def evaluate(dim: Dim, sizes: Mapping[Symbolic, int]) -> Dim | None:
    """The number that a dim is at these sizes; None if they do not tell."""
    if not is_symbolic(dim):
        return dim
    try:
        result = _number(dim, sizes)
    except (KeyError, ZeroDivisionError):
        return None
    return int(result) if result == int(result) else float(result)


def _number(part: Symbolic, sizes: Mapping[Symbolic, int]) -> Fraction | int:
    if part.is_Symbol:
        return sizes[part]
    if part.is_Rational:
        return Fraction(part.p, part.q) if part.q != 1 else int(part.p)
    return _FUNCTIONS[type(part).__name__](*[_number(each, sizes) for each in part.args])
