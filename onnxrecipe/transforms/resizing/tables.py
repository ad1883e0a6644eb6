"""Recognises a table as a function of position, by its values, so that it can be made for any size.

An axis is first taken as a whole. If that shows nothing, it is taken apart as its layout says: the grids of three
scales, flattened and joined, are three tables of two axes each.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.spec import dims, dtypes
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.transforms.resizing import coordinates, masks
from onnxrecipe.transforms.resizing.planning import Axes, Growth, Guess, Site, Workshop

RANGE, GRID, BORDERED = "a range", "a grid", "a fill with a border"
_LEAST_SHARE = 4  # fewer places are a border, even if they are a quarter of the old size
_FLOAT, _INT = ir.DataType.FLOAT, ir.DataType.INT64


class Table(Struct, frozen=True):
    site: Site
    value: ir.Value  # that it is, or is a part of
    array: Array
    axes: Axes
    noise: float = 0  # how far rounding may have moved a value

    @property
    def shape(self) -> list[Dim]:
        return [self.axes.get(axis, size) for axis, size in enumerate(self.array.shape)]

    def is_line(self, axis: int) -> bool:
        return self.site.layouts.is_line(self.site.variables, self.axes[axis])

    def new_size(self, axis: int) -> Dim:
        return self.site.variables.becomes(self.shape[axis])


def recognise(table: Table) -> Growth | None:
    table = replace(table, axes={axis: dim for axis, dim in table.axes.items() if table.site.is_moved(dim)})
    whole = _whole(table)
    if whole and not whole.guesses:
        return whole
    for axis, dim in table.axes.items():
        if parts := table.site.layouts.parts(dim):
            split = _joined if dim in table.site.layouts.sums else _merged
            return split(table, axis, parts) or whole
    return whole


def _whole(table: Table) -> Growth | None:
    array, varying = table.array, {}
    if array.dtype == bool and np.all(array == array.flat[0]) and _are_tokens_by_tokens(table):
        return _diagonal(table)  # a condition on two positions, which has held for all so far
    for axis, dim in table.axes.items():
        if np.array_equal(array, np.broadcast_to(first := array.take([0], axis), array.shape)):
            array = first
        else:
            varying[axis] = dim
    core = replace(table, array=array, axes=varying)
    if not varying:
        found: Growth | None = Growth(lambda shop: shop.builder.constant(array), ["a fill"] if table.axes else [])
    else:
        found = next(filter(None, (recognise_as(core) for recognise_as in _KINDS)), None)
    if found is None or len(varying) == len(table.axes):
        return found
    build, repeats = found.build, [1 if axis in varying else table.axes.get(axis, 1) for axis in range(array.ndim)]
    singles = [
        dim for dim in table.axes.values() if table.site.variables.was(dim) == 1 and table.site.variables.is_size(dim)
    ]
    guesses = [*found.guesses, _SINGLE] if varying and singles else found.guesses
    return Growth(lambda shop: shop.builder.op("Expand", build(shop), shop.vector(repeats)), found.kinds, guesses)


def _are_tokens_by_tokens(table: Table) -> bool:
    """Whether its last two axes are what changes, and the keys hold the queries. A map's two sides are apart."""
    rows, columns = (table.axes.get(table.array.ndim - back, 1) for back in (2, 1))
    is_square = len(table.axes) == 2 and dims.symbols(rows) and dims.symbols(rows) <= dims.symbols(columns)
    return bool(is_square) and min(table.array.shape[-2:]) > 1 and all(map(table.is_line, table.axes))


_SINGLE = Guess(
    "a table is repeated along an axis that was 1, and may have been meant to vary along it",
    "If so, start from an export at a larger size",
)


def _joined(table: Table, axis: int, parts: Sequence[Dim]) -> Growth | None:
    ends = list(itertools.accumulate(map(table.site.variables.number, parts)))
    if ends[-1] != table.array.shape[axis]:
        return None
    pieces = zip(np.split(table.array, ends[:-1], axis), parts, strict=True)
    found = [recognise(replace(table, array=piece, axes={**table.axes, axis: part})) for piece, part in pieces]
    growths = list(filter(None, found))
    if len(growths) < len(found):
        return None
    return together(growths, lambda shop: shop.builder.op("Concat", *(each.build(shop) for each in growths), axis=axis))


def _merged(table: Table, axis: int, factors: Sequence[Dim]) -> Growth | None:
    sizes, shape = list(map(table.site.variables.number, factors)), table.array.shape
    if math.prod(sizes) != shape[axis]:
        return None
    axes = {other + (len(factors) - 1) * (other > axis): dim for other, dim in table.axes.items() if other != axis}
    array = table.array.reshape([*shape[:axis], *sizes, *shape[axis + 1 :]])
    found = recognise(replace(table, array=array, axes=axes | dict(enumerate(factors, axis))))
    if found is None:
        return None
    target = [-1 if each == axis else dim for each, dim in enumerate(table.shape)]
    return together([found], lambda shop: shop.builder.op("Reshape", found.build(shop), shop.vector(target)))


def together(parts: Sequence[Growth], build: Callable[[Workshop], ir.Value], *guesses: Guess) -> Growth:
    kinds = dict.fromkeys(kind for each in parts for kind in each.kinds)
    return Growth(
        build, list(kinds), list(dict.fromkeys([*(guess for each in parts for guess in each.guesses), *guesses]))
    )


# The forms. Each gets a table that varies along all its axes.


def _linear(table: Table) -> Growth | None:
    """Ranges and grids: a start, and a step along each axis."""
    array, dtype = table.array, dtypes.of(table.array)
    if not (dtype.is_integer() or dtype.is_floating_point()) or not np.isfinite(array.astype(np.float64)).all():
        return None
    fitted = coordinates.fit_linear(array.astype(np.float64), list(table.axes), table.noise or _rounding(array))
    if fitted is None:
        return None
    start, terms = fitted
    working = (
        _INT
        if dtype.is_integer() and all(each.is_whole for each in terms)
        else ir.DataType.DOUBLE
        if dtype.bitwidth > 32
        else _FLOAT
    )

    def build(shop: Workshop) -> ir.Value:
        builder = shop.builder
        total = builder.constant(start.astype(working.numpy()), "start")
        for term in terms:
            dim = table.axes[term.axis]
            place = shop.positions(dim, array.ndim - 1 - term.axis, working)
            place = builder.op("Add", place, term.offset) if term.offset else place
            if term.back:
                place = builder.op("Sub", place, builder.op("Mul", shop.number(dim, working), term.back))
            if term.fewer is not None:
                place = builder.op("Div", place, shop.number(dim - term.fewer, working))
            total = builder.op("Add", total, builder.op("Mul", place, term.step.astype(working.numpy())))
        return total if dtype == working else builder.op("Cast", total, to=int(dtype))

    guesses = [NORMALISED] if any(each.fewer is not None for each in terms) else []
    olds = {array.shape[axis] for axis in table.axes} if dtype.is_integer() and len(terms) > 1 else set()
    guesses += [_STRIDE] if any(olds & set(np.abs(each.step).ravel()) for each in terms) else []
    return Growth(build, [GRID if len(terms) > 1 else RANGE], guesses)


NORMALISED = Guess("coordinates were taken to span a fixed interval, and may have a fixed step")
_STRIDE = Guess("a table of indices steps by an old size, and still does")


def _rounding(array: Array) -> float:
    if dtypes.of(array).is_integer():
        return 0
    return float(np.abs(array.astype(np.float64)).max()) * (2.0**-10 if array.itemsize < 4 else 2.0**-21)


def _diagonal(table: Table) -> Growth | None:
    """A causal mask, a window or a relative bias: it depends on how far apart two positions are.

    The last query stays with the last key, as it does behind a cache.
    """
    array = table.array
    pairs = [pair for pair in itertools.combinations(range(array.ndim), 2) if table.axes.keys() <= set(pair)]
    for rows, columns in reversed(pairs):
        last = np.moveaxis(array, (rows, columns), (-2, -1))
        if min(last.shape[-2:]) < 2 or not np.array_equal(last[..., 1:, 1:], last[..., :-1, :-1]):
            continue
        line = np.concatenate([last[..., :0:-1, 0], last[..., 0, :]], -1)
        shrinks = all(
            isinstance(size := table.new_size(axis), int) and size <= array.shape[axis] for axis in table.axes
        )
        keys, window = array.shape[columns], table.site.window
        if not shrinks and len(np.unique(line)) > 2:
            continue
        kind = "a band of diagonals"
        if not shrinks and masks.reaches_attention(table.value):
            kind = masks.OPEN if masks.is_open(line, keys) else masks.WINDOWED
        if kind == masks.OPEN and isinstance(window, int):
            line, added = masks.with_window(line, keys, window)
            kind, keys = masks.WINDOWED, keys + added
        return Growth(_along_diagonals(table, line, rows, columns, keys), [kind])
    return None


def _along_diagonals(table: Table, line: Array, rows: int, columns: int, keys: int) -> Callable[[Workshop], ir.Value]:
    """The first `keys` diagonals of the line lead up to where the last query meets the last key."""

    def build(shop: Workshop) -> ir.Value:
        builder, (height, width) = shop.builder, (table.shape[rows], table.shape[columns])
        apart = builder.op("Sub", shop.positions(width, 0, _FLOAT), shop.positions(height, 1, _FLOAT))
        place = builder.op("Add", apart, shop.number(height - width + keys - 1, _FLOAT))
        index = builder.op("Cast", builder.op("Clip", place, min=0.0, max=line.shape[-1] - 1.0), to=int(_INT))
        result = builder.op("Gather", builder.constant(line, "diagonals"), index, axis=line.ndim - 1)
        order = [*(axis for axis in range(table.array.ndim) if axis not in (rows, columns)), rows, columns]
        return result if order == sorted(order) else builder.op("Transpose", result, perm=np.argsort(order).tolist())

    return build


def _bordered(table: Table) -> Growth | None:
    """The same everywhere but near the edges, as the divisors of a pool are."""
    array, borders = table.array, {}
    for axis in table.axes:
        size = array.shape[axis]
        middle = array.take([size // 2], axis)
        same = np.flatnonzero([np.array_equal(array.take([index], axis), middle) for index in range(size)])
        before, after, new = int(same[0]), size - 1 - int(same[-1]), table.new_size(axis)
        is_inside = len(same) == size - before - after and 2 * len(same) >= size and len(same) > 1
        if not is_inside or not table.is_line(axis) or (isinstance(new, int) and new < before + after):
            return None
        array, borders[axis] = array.take([*range(before + 1), *range(size - after, size)], axis), (before, after)

    def build(shop: Workshop) -> ir.Value:
        builder = shop.builder
        result = builder.constant(array, "borders")
        for axis, (before, after) in borders.items():
            place = shop.positions(table.axes[axis], 0, _FLOAT)
            past = builder.op("Relu", builder.op("Sub", place, shop.number(table.axes[axis] - after - 1, _FLOAT)))
            index = builder.op("Add", builder.op("Clip", place, max=float(before)), past)
            result = builder.op("Gather", result, builder.op("Cast", index, to=int(_INT)), axis=axis)
        return result

    may_grow = any(is_share(width, table.array.shape[axis]) for axis, widths in borders.items() for width in widths)
    return Growth(build, [BORDERED], [_SHARE] if may_grow else [])


_SHARE = Guess("a table's border keeps its width, and may have been a share of the old size")


def is_share(part: Dim, size: Dim) -> bool:
    """Whether so many places are a quarter, a third or a half of them all."""
    return not dims.is_symbolic(part) and part >= _LEAST_SHARE and size in (2 * part, 3 * part, 4 * part)


_LONG = 2048  # positions, for which a dynamic table of waves has to be accurate


def _waves(table: Table) -> Growth | None:
    """Sines and cosines of the position, as in rotary and sinusoidal encodings."""
    array, dtype, (axis, *others) = table.array, dtypes.of(table.array), table.axes
    if others or not dtype.is_floating_point() or not table.is_line(axis):
        return None
    noise = table.noise or _stored_rounding(array)
    waves = coordinates.fit_waves(array.astype(np.float64), axis, noise)
    if waves is None:
        return None
    if isinstance(size := table.new_size(axis), int) and size <= array.shape[axis]:
        return Growth(lambda shop: shop.builder.constant(array.take(range(size), axis), "rows"), ["waves"])

    def build(shop: Workshop) -> ir.Value:
        builder = shop.builder
        place = shop.positions(table.axes[axis], array.ndim - 1 - axis, _FLOAT)
        angle = builder.op("Mul", place, waves.rates.astype(np.float32))
        result = builder.op("Where", waves.is_cosine, builder.op("Cos", angle), builder.op("Sin", angle))
        return result if dtype == _FLOAT else builder.op("Cast", result, to=int(dtype))

    length = size if isinstance(size, int) else max(_LONG, array.shape[axis])
    error = waves.error_at(length)
    text = f"some waves were read from {array.shape[axis]} rows, and may be off by {error:.1g} at row {length:,}"
    guess = Guess(text, "If that is too much, start from a longer export")
    return Growth(build, ["waves"], [guess] if error > max(1e-3, 8 * noise) else [])


def _stored_rounding(array: Array) -> float:
    """How far off values up to 1 may be. A checkpoint in halves has rounded them, whatever type they have now."""
    for dtype, rounding in ((ir.DataType.BFLOAT16, 2.0**-9), (ir.DataType.FLOAT16, 2.0**-12)):
        if np.array_equal(array.astype(dtype.numpy()).astype(array.dtype), array):
            return rounding
    return 2.0**-23


def _first_rows(table: Table) -> Growth | None:
    """Whatever a table holds for the positions of a text, a shorter text has the first of them."""
    (axis, dim), *others = table.axes.items()
    rows, new = table.array.shape[axis], table.new_size(axis)
    if others or dim not in table.site.variables.tokens or (isinstance(new, int) and new > rows):
        return None

    def build(shop: Workshop) -> ir.Value:
        return shop.builder.op(
            "Gather", shop.builder.constant(table.array, "rows"), shop.positions(dim, 0, _INT), axis=axis
        )

    guess = Guess(
        f"the export has kept {rows} rows of a table, so no longer text can run",
        "If one has to, start from a longer export",
    )
    guesses = [guess] * dims.is_symbolic(new)
    if table.array.size == rows:  # a learned one has features; a decay, say, has none
        guesses.append(Guess("a table keeps its first values, and may have counted from the end"))
    return Growth(build, ["its first rows"], guesses)


_KINDS = (_linear, _diagonal, _bordered, _waves, _first_rows)
