"""How each op maps axes: which axes of its inputs and of its result are one and the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from onnxrecipe.spec import classes, dims
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dims import Shape


class Axis(NamedTuple):
    """All that have it are of one size along it. An input that is broadcast along it does not have it."""

    result: int | None  # of the first output; None if that lacks it
    inputs: Mapping[int, int]  # the position of each input that has it, and which of its axes it is
    is_summed: bool = False


def of(call: Call) -> list[Axis]:
    """Axes that the op cuts, joins or reshapes are left out. Raises UndecidedError if a rank is not known."""
    rule = _RULES.get(call.op.base)
    return rule(call) if rule else []


def of_reshaping(source: Shape, result: Shape) -> list[Axis]:
    """Those that are neither merged nor split. Axes of size 1 cannot be told apart."""
    starts = {(dims.product(source[:axis]), dim): axis for axis, dim in enumerate(source) if dim != 1}
    found = ((axis, starts.get((dims.product(result[:axis]), dim))) for axis, dim in enumerate(result))
    return [Axis(axis, {0: own}) for axis, own in found if own is not None]


def _present(call: Call) -> list[int]:
    return [index for index in range(call.inputs) if call.input(index) is not None]


def _kept(call: Call) -> list[Axis]:
    return [Axis(axis, {0: axis}) for axis in range(len(call.shape()))]


def _lined_up(shapes: Mapping[int, Sequence[object]]) -> list[Axis]:
    rank = max(map(len, shapes.values()))
    found = []
    for back in range(rank, 0, -1):
        owners = {index: shape for index, shape in shapes.items() if len(shape) >= back and shape[-back] != 1}
        found.append(Axis(rank - back, {index: len(shape) - back for index, shape in owners.items()}))
    return found


def _broadcast(call: Call) -> list[Axis]:
    return _lined_up({index: call.shape(index) for index in _present(call)})


def _beside_the_axis(call: Call) -> list[Axis]:
    rank = len(call.shape())
    others = (axis for axis in range(rank) if axis != call.get("axis") % rank)
    return [Axis(axis, dict.fromkeys(_present(call), axis)) for axis in others]


def _kept_but(call: Call, cut: Sequence[int]) -> list[Axis]:
    rank = len(call.shape())
    return [each for each in _kept(call) if each.result not in {axis % rank for axis in cut}]


def _reduction(call: Call) -> list[Axis]:
    rank = len(call.shape())
    reduced = {axis % rank for axis in call.get("axes") or (() if call.get("noop_with_empty_axes") else range(rank))}
    left = [axis for axis in range(rank) if axis not in reduced]
    return [Axis(axis if call.get("keepdims") else place, {0: axis}) for place, axis in enumerate(left)]


def _window(call: Call) -> list[Axis]:
    """The batch; and the map, if each window is one cell."""
    is_pointwise = set(call.get("kernel_shape")) == set(call.get("strides")) == {1} and not any(call.get("pads"))
    return [each for axis, each in enumerate(_kept(call)) if axis == 0 or (axis > 1 and is_pointwise)]


def _matmul(call: Call) -> list[Axis]:
    left, right = call.shape(0), call.shape(1)
    summed = Axis(None, {0: len(left) - 1, 1: max(len(right) - 2, 0)}, is_summed=True)
    if min(len(left), len(right)) < 2:
        return [summed]
    batch = _lined_up({0: left[:-2], 1: right[:-2]})
    return [*batch, Axis(len(batch), {0: len(left) - 2}), Axis(len(batch) + 1, {1: len(right) - 1}), summed]


def _gemm(call: Call) -> list[Axis]:
    rows, columns = int(bool(call.get("transA"))), int(not call.get("transB"))
    return [Axis(0, {0: rows}), Axis(1, {1: columns}), Axis(None, {0: 1 - rows, 1: 1 - columns}, is_summed=True)]


def _gather(call: Call) -> list[Axis]:
    rank, picks = len(call.shape(0)), len(call.shape(1))
    along = call.get("axis") % rank
    before, after = ({0: axis} for axis in range(along)), ({0: axis} for axis in range(along + 1, rank))
    inputs = [*before, *({1: axis} for axis in range(picks)), *after]
    return [Axis(axis, each) for axis, each in enumerate(inputs)]


def _gather_elements(call: Call) -> list[Axis]:
    along = call.get("axis") % len(call.shape())
    return [*_beside_the_axis(call), Axis(along, {1: along})]


def _scatter(call: Call) -> list[Axis]:
    """Its indices and its updates."""
    count = len(call.shape(1)) - 1 if call.op.base == "ScatterND" else len(call.shape(1))
    return [Axis(None, {1: axis, 2: axis}) for axis in range(count)]


def _recurrent(call: Call) -> list[Axis]:
    """The batch of the input, of the lengths and of the states."""
    batch = 0 if call.get("layout") else 1
    places = {0: batch, 4: 0, 5: batch, 6: batch}
    return [Axis(2 * batch, {index: axis for index, axis in places.items() if index in _present(call)})]


def _attention(call: Call) -> list[Axis]:
    """The batch, the queries and the keys of its mask. With a cache, the mask has more keys than the input."""
    mask, queries = call.shape(3) if call.input(3) else (), len(call.shape()) - 2
    found = {4: Axis(0, {0: 0}), 2: Axis(queries, {0: queries})}
    if not call.input(4):
        found[1] = Axis(None, {1: len(call.shape(1)) - 2})
    in_mask = [back for back in found if len(mask) >= back and mask[-back] != 1]
    return [found[back]._replace(inputs={**found[back].inputs, 3: len(mask) - back}) for back in in_mask]


def _rotary(call: Call) -> list[Axis]:
    """The batch and the tokens of its positions, or else of its tables."""
    tables, tokens = [3] if call.input(3) else [1, 2], len(call.shape()) - 2
    return [Axis(axis, {0: axis, **dict.fromkeys(tables, place)}) for place, axis in enumerate((0, tokens))]


_RULES: dict[str, Callable[[Call], list[Axis]]] = {
    **dict.fromkeys((*classes.UNARY, "CastLike", "Dropout", "Softmax", "LogSoftmax", "CumSum", "Trilu"), _kept),
    **dict.fromkeys((*classes.BROADCASTING, "LayerNormalization", "RMSNormalization"), _broadcast),
    **dict.fromkeys(classes.QUANTIZER, lambda call: _kept_but(call, [call.get("axis")] if call.shape(1) else [])),
    **dict.fromkeys(classes.REDUCTION, _reduction),
    **dict.fromkeys(classes.RECURRENT, _recurrent),
    **dict.fromkeys(("Conv", *classes.POOL), _window),
    **dict.fromkeys(("ScatterND", "ScatterElements"), _scatter),
    "Attention": _attention,
    "Concat": _beside_the_axis,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "RotaryEmbedding": _rotary,
    "Slice": lambda call: _kept_but(call, call.get("axes")),
    "Split": lambda call: _kept_but(call, [call.get("axis")]),
    "Transpose": lambda call: [Axis(axis, {0: source}) for axis, source in enumerate(call.get("perm"))],
}
