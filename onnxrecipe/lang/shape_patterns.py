"""Patterns for shapes, such as `[N, boxes, 5 + classes] | [N, 4 + classes, boxes]`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from onnxrecipe.lang.alternatives import options
from onnxrecipe.lang.syntax import Source
from onnxrecipe.lang.tree import Binary, DimPattern, Expr, Literal
from onnxrecipe.lang.values import Value
from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Dim

_FORM = "A dim is a value, a new name, `_`, `*name`, or a new name with + and *, as in `5 + 3 * points`."


def is_one(node: ast.expr) -> bool:
    return all(isinstance(each, ast.List) for each in options(node))


def resolve(
    node: ast.expr, source: Source, is_free: Callable[[str], bool], value_of: Callable[[ast.expr], Expr]
) -> list[list[DimPattern]]:
    """A name that `is_free` captures a dim. Anything else is a value, which the dim has to be."""

    def captures(part: ast.expr) -> bool:
        if isinstance(part, ast.BinOp):
            return captures(part.left) or captures(part.right)
        return isinstance(part, ast.Name) and (part.id == "_" or is_free(part.id))

    def dim(part: ast.expr) -> DimPattern:
        match part:
            case ast.Constant(value=size) if not isinstance(size, int | str):
                raise source.error(part, "this is no dim. `_` stands for any one, and `*_` for any number", _FORM)
            case ast.Starred(value=ast.Name(id=name)) if captures(part.value):
                return DimPattern(name, is_starred=True)
            case ast.Starred():
                return DimPattern(None, value_of(part.value), is_starred=True)
            case ast.Name(id=name) if captures(part):
                return DimPattern(name)
            case ast.BinOp(left, ast.Add() | ast.Mult() as operator, right) if captures(left) != captures(right):
                inner, known = (dim(left), value_of(right)) if captures(left) else (dim(right), value_of(left))
                factor = Binary(ast.Mult, inner.factor, known if isinstance(operator, ast.Mult) else Literal(1))
                return DimPattern(inner.name, Binary(type(operator), inner.offset, known), factor)
        if captures(part):
            raise source.error(part, "this dim cannot be solved for its new name", _FORM)
        return DimPattern(None, value_of(part))

    if not is_one(node):
        raise source.error(node, "a list of dims is needed here, as in `x: [N, 3, H, W]`", _FORM)
    shapes = [[dim(part) for part in each.elts] for each in options(node) if isinstance(each, ast.List)]
    if any(sum(each.is_starred for each in shape) > 1 for shape in shapes):
        raise source.error(node, "a shape takes one `*`")
    return shapes


def fit(shape: Sequence[Dim], pattern: Sequence[DimPattern], value: Callable[[Expr], Value]) -> dict[str, Value] | None:
    """What each name stands for; None unless the shape is known to fit."""
    parts: list[Value] = list(shape)
    star = next((index for index, each in enumerate(pattern) if each.is_starred), None)
    if star is not None and len(shape) >= len(pattern) - 1:
        end = len(shape) - (len(pattern) - star - 1)
        parts[star:end] = [list(shape[star:end])]
    if len(parts) != len(pattern):
        return None
    found: dict[str, Value] = {}
    for part, wanted in zip(parts, pattern, strict=True):
        if wanted.name is None:
            if part != value(wanted.offset):
                return None
            continue
        solved = part if wanted.is_starred else _solved(part, value(wanted.offset), value(wanted.factor))
        if solved is None or (wanted.name != "_" and found.setdefault(wanted.name, solved) != solved):
            return None
    return found


def _solved(size: Dim, offset: Dim, factor: Dim) -> Dim | None:
    if (offset, factor) == (0, 1):
        return size
    rest = dims.tidy(size - offset)
    share = dims.floor_div(rest, factor)
    return share if dims.tidy(share * factor) == rest and dims.is_nonnegative(share) else None
