"""Ops that work along the axes of an image: Resize, Pad, GridSample and the pools."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Dim
from onnxrecipe.transforms.builder import NewerOpsetError
from onnxrecipe.transforms.opset.draft import Adapter, Draft, Results

_GRID = "coordinate_transformation_mode"
_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_GRID_SAMPLE_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # renamed in opset 20


def _pad(draft: Draft) -> None:
    if draft.falls_below(18) and "axes" in draft.settings:
        draft.settings["pads"] = _for_all_axes(draft, "pads", [0] * (2 * draft.rank))
        draft.drop("axes")


def _for_all_axes(draft: Draft, name: str, neutral: Sequence[Dim | float]) -> object:
    """An input that is given for `axes` only, with `neutral` at the other axes. Pads and a roi list each axis twice."""
    rank = draft.rank
    axes = [axis % rank for axis in draft.get("axes")]
    places = [start + axis for start in range(0, len(neutral), rank) for axis in axes]
    # Where each item of the result is found in `neutral` with the given items behind it.
    order = [len(neutral) + places.index(place) if place in places else place for place in range(len(neutral))]
    given = _numbers(draft, name)
    if given is not None:
        items = [[*neutral, *given][index] for index in order]
        if not any(map(dims.is_symbolic, items)):
            return items
    builder = draft.builder
    if any(map(dims.is_symbolic, neutral)):
        rest = builder.op("Shape", draft.node.inputs[0])
    else:
        rest = builder.tensor(neutral, draft.fact(draft.input(name)).dtype)
    return builder.op("Gather", builder.op("Concat", rest, draft.input(name), axis=0), builder.tensor(order))


def _numbers(draft: Draft, name: str) -> list[float] | None:
    """The items of an input, if they are known and none is a dynamic dim."""
    try:
        items = draft.get(name)
    except UndecidedError:
        return None
    return None if items is None or any(map(dims.is_symbolic, items)) else list(items)


def _is_given(draft: Draft, name: str) -> bool:
    """Resize takes an empty tensor for an absent input."""
    return draft.input(name) is not None and draft.fact(draft.input(name)).shape != (0,)


def _resize(draft: Draft) -> Results | None:
    if draft.falls_below(18) and "axes" in draft.settings:
        _resize_all_axes(draft)
    if draft.falls_below(11) or draft.new.name == "Upsample":
        _resize_before_11(draft)
        return None
    if "nearest" not in draft.each("mode"):
        draft.drop("nearest_mode")
    elif draft.rises_to(11):
        return _nearest_from_10(draft)
    return None


def _resize_all_axes(draft: Draft) -> None:
    if draft.get("axes"):
        if _is_given(draft, "sizes"):
            draft.settings["sizes"] = _for_all_axes(draft, "sizes", draft.call.shape())
        else:
            draft.settings["scales"] = _for_all_axes(draft, "scales", [1.0] * draft.rank)
        if _is_given(draft, "roi") and "tf_crop_and_resize" in draft.each(_GRID):
            roi = _for_all_axes(draft, "roi", [0.0] * draft.rank + [1.0] * draft.rank)
            draft.settings["roi"] = draft.builder.tensor(roi, draft.fact(draft.input("roi")).dtype)
        else:
            draft.drop("roi")
    draft.drop("axes")


def _nearest_from_10(draft: Draft) -> Results | None:
    """At opset 10, onnxruntime rounds down along an axis that grows, and up along one that shrinks."""
    scales = _numbers(draft, "scales")
    if scales is not None and min(scales) >= 1:
        return None
    if scales is not None and max(scales) <= 1:
        draft.settings["nearest_mode"] = "ceil"
        return None
    # A later Resize has one way to round, so one node shrinks and another enlarges. onnxruntime skips a Resize that
    # keeps the shape, as 1.1 times 4 pixels does. So the second also doubles what has shrunk, and a third undoes that.
    builder, given = draft.builder, draft.settings["scales"]
    shrinks = builder.op("Less", given, 1.0) if scales is None else np.less(scales, 1)
    factors = given if scales is None else scales
    for rounding, if_shrinks, otherwise in (("ceil", factors, 1.0), ("floor", 2.0, factors), ("floor", 0.5, 1.0)):
        if isinstance(shrinks, np.ndarray):
            draft.settings["scales"] = np.where(shrinks, np.array(if_shrinks), np.array(otherwise))
        else:
            draft.settings["scales"] = builder.op("Where", shrinks, *map(builder.tensor, (if_shrinks, otherwise)))
        draft.settings["nearest_mode"] = rounding
        [result] = draft.build()
        draft.settings["X"] = result
    return [result]


def _resize_before_11(draft: Draft) -> None:
    """The first Resize, and Upsample before it, have only a mode and scales."""
    mode, grid = draft.get("mode"), draft.get(_GRID)
    if mode != "nearest" and draft.get("antialias"):
        raise NewerOpsetError("Resize with antialias=1", 18, draft.target)
    if _is_given(draft, "sizes"):
        draft.settings["scales"] = _scales_for_sizes(draft)
    given = draft.settings["scales"]
    scales = given if isinstance(given, list) else _numbers(draft, "scales")
    if mode == "nearest" and draft.falls_below(11):
        if scales is None:
            raise FitError("before opset 11, how a nearest Resize rounds depends on its scales, which are not known")
        if not all(_picks_as_before_11(grid, draft.get("nearest_mode"), scale) for scale in scales):
            rounding = draft.get("nearest_mode")
            raise NewerOpsetError(
                f"Resize with {_GRID}={grid!r} and nearest_mode={rounding!r} at these scales", 11, draft.target
            )
    elif grid != "asymmetric":
        raise NewerOpsetError(f"Resize with {_GRID}={grid!r}", 11, draft.target)
    if draft.new.name == "Upsample":
        if scales is None or min(scales) < 1:
            raise NewerOpsetError("a Resize that may shrink", 10, draft.target)
        draft.settings["scales"] = scales
    draft.drop(*(name for name in draft.settings if name not in ("X", "scales", "mode")))


def _picks_as_before_11(grid: str, rounding: str, scale: float) -> bool:
    """Whether a nearest Resize takes the same pixels along an axis as that of opset 10."""
    if grid == "asymmetric" and (scale == 1 or rounding == ("floor" if scale > 1 else "ceil")):
        return True
    if not float(scale).is_integer():
        return False
    # With a whole scale, each of these makes a block out of each pixel.
    if grid in _CENTRED:
        return rounding.startswith("round")
    if grid == "asymmetric":
        return (rounding, scale) == ("round_prefer_floor", 2)
    return (grid, rounding) == ("tf_half_pixel_for_nn", "floor")


def _scales_for_sizes(draft: Draft) -> list[float]:
    """Only ratios that float32 holds exactly are sure to give the same sizes and the same samples."""
    if draft.get("keep_aspect_ratio_policy") != "stretch":
        raise NewerOpsetError("Resize with keep_aspect_ratio_policy", 18, draft.target)
    shape, scales = draft.call.shape(), [1.0] * draft.rank
    for axis, size in zip(draft.get("axes") or range(draft.rank), draft.get("sizes"), strict=True):
        ratio: Fraction | None = None
        if isinstance(size, int) and isinstance(shape[axis], int):
            ratio = Fraction(size, shape[axis]) if shape[axis] else None
        elif isinstance(multiple := dims.tidy(size / shape[axis]), int):
            ratio = Fraction(multiple)
        if ratio is None or Fraction(float(np.float32(float(ratio)))) != ratio:
            raise NewerOpsetError("Resize with sizes that no scales give exactly", 11, draft.target)
        scales[axis] = float(ratio)
    return scales


def _upsample(draft: Draft) -> None:
    if "nearest" not in draft.each("mode"):
        draft.drop("nearest_mode")


def _grid_sample(draft: Draft) -> None:
    if draft.falls_below(20) and draft.rank != 4:
        raise FitError("GridSample takes only images before opset 20")
    if draft.crosses(20):
        modes = _GRID_SAMPLE_MODES
        renames = modes if draft.rises_to(20) else {later: earlier for earlier, later in modes.items()}
        draft.settings["mode"] = renames.get(draft.get("mode"), draft.get("mode"))


def _pool(draft: Draft) -> None:
    if draft.falls_below(8):
        draft.drop("storage_order")  # of the indices, which are refused if anything reads them
    if draft.falls_below(22) and "ceil_mode" in draft.settings:
        _ceil_mode_before_22(draft)


def _ceil_mode_before_22(draft: Draft) -> None:
    """Since opset 22, `ceil_mode` adds no window that would start in the padding.

    Runtimes never added one, but onnx's inference counts it in older opsets, and so gives a wrong size. Such a pool
    rounds down instead, with more padding along the axes where rounding up did add a window.
    """
    shape = draft.fact(draft.node.inputs[0]).shape
    if shape is None or all(map(dims.is_symbolic, shape[2:])):
        return
    if not draft.get("ceil_mode"):
        return
    if draft.get("auto_pad").startswith("SAME"):  # the size does not depend on the rounding
        if any(stride > extent for stride, extent in zip(draft.get("strides"), draft.call.extents(), strict=True)):
            draft.drop("ceil_mode")
        return
    kernel, pads = draft.get("kernel_shape"), draft.get("pads")
    befores, afters, drops_a_window = pads[: len(kernel)], pads[len(kernel) :], False
    for axis, (size, extent, stride) in enumerate(
        zip(shape[2:], draft.call.extents(), draft.get("strides"), strict=True)
    ):
        if isinstance(size, int):
            whole, rest = divmod(size + befores[axis] + afters[axis] - extent, stride)
            if not rest:
                continue
            if (whole + 1) * stride >= size + befores[axis]:
                drops_a_window = True
                continue
        afters[axis] = min(afters[axis] + stride - 1, extent - 1)
    if not drops_a_window:
        return
    if befores + afters != pads:
        # The new padding would count in the mean, or be more than runtimes accept.
        if draft.get("count_include_pad") or any(pad >= size for pad, size in zip(afters, kernel, strict=True)):
            raise FitError(
                f"before opset 22, ceil_mode gives this {draft.old.name} a window that starts in the padding"
            )
        draft.settings["pads"] = befores + afters
    draft.drop("ceil_mode")


ADAPTERS: dict[str, Adapter] = {
    "GridSample": _grid_sample,
    "Pad": _pad,
    "Resize": _resize,
    "Upsample": _upsample,
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
}
