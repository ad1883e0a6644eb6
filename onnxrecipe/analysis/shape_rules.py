"""Output shapes where onnx's inference gives up on a symbolic dim, or differs from what runs.

A rule returns the shape of each output, with None for a dim that it cannot tell. It raises
UndecidedError to leave the node to onnx, and ConflictError for a node that cannot run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from onnxrecipe.errors import UndecidedError
from onnxrecipe.spec import axes, classes, dims
from onnxrecipe.spec.calls import WINDOWED, Call
from onnxrecipe.spec.dims import Dim, Shape

Shapes = Sequence[Sequence["Dim | None"]]


class ConflictError(Exception):
    """The node cannot run on inputs of these shapes."""


def _size(item: Dim) -> Dim | None:
    """An element of a shape tensor as a dim. One that came from nowhere known might be a 0 or a -1."""
    return None if any(each.is_nonnegative is None for each in dims.symbols(item)) else item


def broadcast(shapes: Sequence[Sequence[Dim | None]]) -> list[Dim | None]:
    rank = max(map(len, shapes))
    result: list[Dim | None] = [1] * rank
    for shape in shapes:
        for axis, dim in enumerate(shape, rank - len(shape)):
            have = result[axis]
            if have is None or dim is None:
                result[axis] = next((d for d in (have, dim) if isinstance(d, int) and d != 1), None)
            elif isinstance(have, int) and isinstance(dim, int) and have != dim and 1 not in (have, dim):
                raise ConflictError(f"the sizes {have} and {dim} do not broadcast")
            else:
                result[axis] = dims.broadcast(have, dim)
    return result


def _elementwise(call: Call) -> Shapes:
    if "broadcast" in call.attributes:  # before opset 7
        return [call.shape()]
    return [broadcast([call.shape(index) for index in range(call.inputs)])]


def resolve_target(shape: Shape | None, target: Sequence[Dim], allow_zero: bool) -> list[Dim | None]:
    """The result of a Reshape."""
    copied = [axis for axis, size in enumerate(target) if size == 0 and not allow_zero]
    if shape is not None and copied and copied[-1] >= len(shape):
        raise ConflictError(f"the target {dims.show(target)} copies a dim that {dims.show(shape)} lacks")
    result = [(shape[axis] if shape else None) if axis in copied else _size(size) for axis, size in enumerate(target)]
    if shape is None or any(size is None for size in result):
        return [None if size == -1 else size for size in result]
    total, rest = dims.product(shape), dims.product(size for size in result if size != -1)
    if (
        isinstance(total, int)
        and isinstance(rest, int)
        and ((not rest or total % rest) if -1 in result else total != rest)
    ):
        raise ConflictError(f"{dims.show(shape)} cannot be reshaped to {dims.show(target)}")
    return [(dims.floor_div(total, rest) if rest != 0 else None) if size == -1 else size for size in result]


def _reshape(call: Call) -> Shapes:
    source = call.input(0)
    return [resolve_target(source.shape if source else None, call.get("shape"), bool(call.get("allowzero")))]


def _window(call: Call) -> Shapes:
    shape, weight = call.shape(), WINDOWED[call.op.base]
    channels = shape[1]
    if weight:
        channels, per_group = call.shape(weight)[:2]
        wanted = per_group * call.get("group")
        if isinstance(shape[1], int) and isinstance(wanted, int) and shape[1] != wanted:
            raise ConflictError(f"its weight is for {wanted} channels, and its input has {shape[1]}")
    sizes, vague = [], [[shape[0], channels, *[None] * len(shape[2:])]] * call.outputs
    automatic = str(call.get("auto_pad")).startswith("SAME")
    pads = [] if automatic else call.get("pads")
    for axis, (size, extent, stride) in enumerate(zip(shape[2:], call.extents(), call.get("strides"), strict=True)):
        if automatic:
            if not weight and any(gap != 1 for gap in call.get("dilations")):
                return vague  # runtimes differ on dilated pools with auto_pad
            sizes.append(dims.ceil_div(size, stride))
            continue
        before, after = pads[axis], pads[axis + len(pads) // 2]
        # With ceil_mode, a last window that would start in the padding is dropped.
        reach = stride - 1 + min(0, after - extent + stride) if call.get("ceil_mode") else after - extent + stride
        sizes.append(dims.floor_div(dims.tidy(size + before + reach), stride))
        if isinstance(sizes[-1], int) and sizes[-1] < 1:
            if not weight:  # onnxruntime lets a pool's window overhang
                return vague
            raise ConflictError(f"its window of {extent} does not fit into {dims.show(shape)}")
    return [[shape[0], channels, *sizes]] * call.outputs


def _conv_transpose(call: Call) -> Shapes:
    shape = call.shape()
    channels = call.shape(1)[1] * call.get("group")
    if sizes := call.given("output_shape"):  # `pads` is then ignored
        return [[shape[0], channels, *sizes[2 - len(shape) :]]]
    pads = call.get("pads")
    settings = zip(shape[2:], call.extents(), call.get("strides"), call.get("output_padding"), strict=True)
    sizes = [
        dims.tidy(stride * (size - 1) + extra + extent - pads[axis] - pads[axis + len(pads) // 2])
        for axis, (size, extent, stride, extra) in enumerate(settings)
    ]
    return [[shape[0], channels, *sizes]]


def _slice_length(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim | None:
    if dims.is_symbolic(step) or step == 0:
        return None
    if step < 0:
        if not any(map(dims.is_symbolic, (size, start, end))) and end < dims.HUGE:
            return len(range(*slice(max(start, -size), end, step).indices(size)))
        whole = start == -1 and isinstance(end, int) and end <= -dims.HUGE
        return dims.ceil_div(size, -step) if whole else None

    def clamp(index: Dim) -> Dim | None:
        if index == 0 or index == size:
            return index
        if dims.is_nonnegative(index):
            return dims.minimum(size, index)
        if isinstance(index, int) and index <= -dims.HUGE and dims.is_symbolic(size):
            return 0
        return dims.maximum(dims.tidy(size + index), 0) if dims.is_nonnegative(dims.tidy(-index - 1)) else None

    low, high = clamp(start), clamp(end)
    if low is None or high is None:
        return None
    span = dims.tidy(high - low)
    return dims.ceil_div(span if low == 0 or high == size else dims.maximum(span, 0), step)


def _slice(call: Call) -> Shapes:
    shape: list[Dim | None] = list(call.shape())
    for index, axis in enumerate(call.get("axes")):
        try:
            settings = [call.get(name)[index] for name in ("starts", "ends", "steps")]
            shape[axis] = _slice_length(call.shape()[axis], *settings)
        except UndecidedError:
            shape[axis] = None
    return [shape]


def _resize(call: Call) -> Shapes:
    source = call.shape()
    shape: list[Dim | None] = list(source)
    if call.get("keep_aspect_ratio_policy") not in ("stretch", None):
        raise UndecidedError("left to onnx")
    resized, sizes = call.get("axes") or range(len(shape)), call.get("sizes")
    for axis, item in zip(resized, sizes or call.get("scales"), strict=True):
        if sizes:
            shape[axis] = _size(item)
        elif dims.is_symbolic(item):
            shape[axis] = None
        elif isinstance(source[axis], int):
            shape[axis] = int(np.float32(source[axis]) * np.float32(item))
        else:
            scale = Fraction(item)  # any other scale is rounded in ways that no formula follows
            exact = scale.denominator <= 1024
            shape[axis] = dims.floor_div(source[axis] * scale.numerator, scale.denominator) if exact else None
    return [shape]


def _concat(call: Call) -> Shapes:
    shape = [dims.tidy(sum(call.shape(index)[call.get("axis")] for index in range(call.inputs)))] * len(call.shape())
    for axis in axes.of(call):
        sizes = (call.shape(index)[own] for index, own in axis.inputs.items())
        shape[axis.result or 0] = min(sizes, key=lambda dim: (dims.is_symbolic(dim), dims.is_unknown(dim)))
    return [shape]


def _split(call: Call) -> Shapes:
    shape = call.shape()
    axis = call.get("axis") % len(shape)
    sizes = call.get("split")
    if not sizes:
        each = dims.ceil_div(shape[axis], call.outputs)
        sizes = [each] * (call.outputs - 1) + [dims.tidy(shape[axis] - each * (call.outputs - 1))]
    return [[*shape[:axis], _size(size), *shape[axis + 1 :]] for size in sizes]


def _pad(call: Call) -> Shapes:
    shape, pads = list(call.shape()), call.get("pads")
    for index, axis in enumerate(call.get("axes") or range(len(shape))):
        shape[axis] = dims.tidy(shape[axis] + pads[index] + pads[index + len(pads) // 2])
    return [shape]


def _flatten(call: Call) -> Shapes:
    shape, axis = call.shape(), call.get("axis")
    return [[dims.product(shape[:axis]), dims.product(shape[axis:])]]


def _range(call: Call) -> Shapes:
    start, limit, delta = (call.get(name) for name in ("start", "limit", "delta"))
    if all(isinstance(item, float) for item in (start, limit, delta)):
        with np.errstate(all="ignore"):
            span = np.float32(limit) - np.float32(start)
            counts = {np.ceil(each / delta) for each in (span, np.float64(span), np.float64(limit) - start)}
        if len(counts) > 1:  # as from 0.1 to 3 by 0.1: the count depends on the type that it is worked out in
            return [[None]]
    if not isinstance(delta, int) or delta < 1 or any(isinstance(item, float | list) for item in (start, limit)):
        raise UndecidedError("left to onnx")
    return [[dims.ceil_div(dims.maximum(dims.tidy(limit - start), 0), delta)]]


def _squeeze(call: Call) -> Shapes:
    if call.get("axes") is None and any(map(dims.is_symbolic, call.shape())):
        return []  # a dynamic dim may be 1, so not even the rank is known
    raise UndecidedError("left to onnx")


def _col2im(call: Call) -> Shapes:
    batch, columns, _ = call.shape()
    return [
        [batch, dims.floor_div(columns, dims.product(call.get("block_shape"))), *map(_size, call.get("image_shape"))]
    ]


def _gather(call: Call) -> Shapes:
    size, indices = call.shape()[call.get("axis")], call.get("indices")
    for index in indices if isinstance(indices, list) else [indices]:
        if isinstance(size, int) and isinstance(index, int) and not -size <= index < size:
            raise ConflictError(f"there is no element {index} among {size}")
    raise UndecidedError("left to onnx")


def _top_k(call: Call) -> Shapes:
    shape: list[Dim | None] = list(call.shape())
    k = call.get("K")
    shape[call.get("axis")] = _size(k[0] if isinstance(k, list) else k)
    return [shape, shape]


def _blocks(call: Call) -> Shapes:
    batch, channels, *sizes = call.shape()
    block = call.get("blocksize")
    if call.op.base == "DepthToSpace":
        return [[batch, dims.floor_div(channels, block**2), *(dims.tidy(size * block) for size in sizes)]]
    return [[batch, dims.tidy(channels * block**2), *(dims.floor_div(size, block) for size in sizes)]]


RULES: dict[str, Callable[[Call], Shapes]] = {
    **dict.fromkeys(classes.BROADCASTING - {"PRelu"}, _elementwise),  # whose slope may be lined up otherwise
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv", *classes.POOL), _window),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _blocks),
    **dict.fromkeys(("ai.onnx.ml.Normalizer", "ai.onnx.ml.Scaler"), lambda call: [call.shape()]),
    "Col2Im": _col2im,
    "Concat": _concat,
    "ConstantOfShape": lambda call: [[_size(item) for item in call.get("input")]],
    "ConvTranspose": _conv_transpose,
    "Expand": lambda call: [broadcast([call.shape(), [_size(item) for item in call.get("shape")]])],
    "Flatten": _flatten,
    "Gather": _gather,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "Tile": lambda call: [[dims.tidy(a * b) for a, b in zip(call.shape(), call.get("repeats"), strict=True)]],
}
