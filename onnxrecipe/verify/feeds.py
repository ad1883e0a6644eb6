"""Seeded inputs for a model: sizes for its dynamic dims, and values that suit each tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.analysis import shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import Fact

# Sizes to try until a model runs: of a leading dim, of the other dims, and the step that keeps those apart.
_SIZES = [(2, 32, 32), (2, 8, 0), (1, 64, 0), (1, 224, 0), (1, 512, 0), (1, 1, 0)]
# A fault may show only on negative values (zero padding under a MaxPool), on large ones (a lost
# Clip), on halves (rounding), or on positive ones (where a Sqrt or a Log turns the rest into NaN).
_STYLES: dict[str, Callable[[Any], Any]] = {
    "mixed": lambda x: x,
    "negative": lambda x: -abs(x),
    "large": lambda x: np.where(x > 0, np.round(16 * x) / 2, 8 * x),
    "positive": abs,
}
STYLES = tuple(_STYLES)
_PASSES_INDICES_ON = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}


def size_choices(facts: Iterable[Fact]) -> Iterator[dict[Any, int]]:
    """Values for the symbols of `facts`, the most telling first."""
    listed = list(facts)
    listed_shapes = [fact.shape for fact in listed if fact.shape]
    leading = {shape[0] for shape in listed_shapes if len(shape) > 1} - {
        dim for shape in listed_shapes for dim in shape[2:]
    }
    symbolic = [dim for fact in listed for dim in (*(fact.shape or ()), *(fact.data or ()))]
    symbols = list(dict.fromkeys(each for dim in symbolic for each in sorted(dims.symbols(dim), key=str)))
    choices = [
        {symbol: first if symbol in leading else other + step * (index % 2) for index, symbol in enumerate(symbols)}
        for first, other, step in _SIZES
    ]
    # Audio: one long last axis, beside states whose dims are all the batch.
    batch = listed_shapes[0][0] if listed_shapes and isinstance(listed_shapes[0][0], int) else 1
    choices.append(
        {symbol: 512 if any(shape[-1] == symbol for shape in listed_shapes) else batch for symbol in symbols}
    )
    variants = (variant for sizes in choices for variant in (sizes, _with_past(sizes)))
    return iter({tuple(variant.values()): variant for variant in variants}.values())


def _with_past(sizes: dict[Any, int]) -> dict[Any, int]:
    """A decoder's total length is its past length plus its new tokens."""
    return {symbol: 2 * size if "total" in str(symbol) else size for symbol, size in sizes.items()}


def make(
    facts: Mapping[str, Fact],
    sizes: Mapping[Any, int],
    style: str = "mixed",
    ranges: Mapping[str, tuple[int, int]] | None = None,
) -> dict[str, Any]:
    """A feed. `ranges` bounds whole numbers, from and below."""
    generator = np.random.default_rng(STYLES.index(style))
    feed = {}
    for name, general in facts.items():
        fact = general.substitute(sizes)
        if fact.dtype is None or not fact.is_static or min(fact.shape or (0,)) < 0:
            raise UndecidedError(f'no input can be made for "{name}", which is {general}')
        if math.prod(fact.shape or ()) > limits.FEED_ELEMENTS:
            raise UndecidedError(f'"{name}" would be too large, at {fact}')
        if fact.is_concrete:
            feed[name] = fact.array()
        else:
            feed[name] = _random(generator, fact.dtype, fact.shape or (), style, (ranges or {}).get(name))
    return feed


def _random(
    generator: np.random.Generator, dtype: ir.DataType, shape: Any, style: str, bounds: tuple[int, int] | None
) -> Any:
    kind = dtype.numpy().kind
    if dtype == ir.DataType.STRING:
        return generator.integers(0, 4, shape).astype(str).astype(object)
    if dtype.numpy().isbuiltin != 1 or kind not in "biuf":
        raise UndecidedError(f"onnxruntime cannot be fed {dtype.name.lower()} from numpy")
    if kind == "f":
        return np.asarray(_STYLES[style](generator.standard_normal(shape, np.float32)), dtype.numpy())
    if kind == "b":
        return np.asarray(generator.integers(0, 2, shape), bool)
    if bounds is None and dtype.bitwidth == 8:
        bounds = (int(dtype.min), int(dtype.max) + 1)
    if bounds and bounds[0] == 0 and style == "negative" and kind == "i":  # an index may count from the end
        bounds = (-bounds[1], 0)
    signed = {"mixed": (-9, 10), "negative": (-9, 0), "large": (-99, 100), "positive": (1, 10)}[style]
    return np.asarray(generator.integers(*(bounds or (signed if kind == "i" else (1, 10))), shape), dtype.numpy())


def integer_ranges(
    model: Model, values: Mapping[str, ir.Value], fallback: tuple[int, int] | None
) -> dict[str, tuple[int, int]]:
    """Ranges that keep whole numbers meaningful: token ids within their table, masks at 1."""
    ranges = {name: _range(model, name, value, fallback) for name, value in values.items()}
    return {name: bounds for name, bounds in ranges.items() if bounds}


def _range(model: Model, name: str, value: ir.Value, fallback: tuple[int, int] | None) -> tuple[int, int] | None:
    fact = shapes.fact(model, value)
    if fact.dtype is None or not fact.dtype.is_integer():
        return None
    if "mask" in name.lower():
        return 1, 2
    if rows := list(_table_sizes(model, value)):
        return 0, min(*rows, int(fact.dtype.max))
    for node in value.consumers() if fact.shape == () else ():  # a setting, such as a sample rate
        known = [shapes.fact(model, each) for each in walk.reads(node) if node.op_type == "Equal" and each is not value]
        if known and known[0].is_concrete and known[0].data:
            return known[0].data[0], known[0].data[0] + 1
    return fallback if fact.dtype.bitwidth > 8 else None


def _table_sizes(model: Model, value: ir.Value) -> Iterator[int]:
    """The lengths of the axes that `value` is used to index."""
    pending = [value]
    while pending:
        for node, index in pending.pop().uses():
            if node.op_type in _PASSES_INDICES_ON and index == 0:
                pending += node.outputs
            elif node.op_type in ("Gather", "GatherElements") and index == 1:
                shape = shapes.fact(model, walk.reads(node)[0]).shape
                axis = node.attributes["axis"].value if "axis" in node.attributes else 0
                size = shape[axis] if shape and isinstance(axis, int) and axis < len(shape) else None
                yield size if isinstance(size, int) and size > 0 else 1
