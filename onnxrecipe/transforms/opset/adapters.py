"""Ops whose ranks, axes, outputs or modes changed."""

from __future__ import annotations

import numpy as np

from onnxrecipe import remedies
from onnxrecipe.analysis import constants
from onnxrecipe.analysis.shape_rules import RULES
from onnxrecipe.errors import FitError
from onnxrecipe.graph import walk
from onnxrecipe.spec import dims, literals, ops
from onnxrecipe.spec.opsets import FIRST_WITH_NEGATIVE_AXES
from onnxrecipe.transforms.opset.draft import CONSTANT_FROM_ATTRIBUTE, Adapter, Draft, Results

_TO_THE_END = 2**63 - 1


def _attention(draft: Draft) -> None:
    """Since opset 24, a mask that is shorter than the keys is padded. Before, one of length 1 was broadcast."""
    mask, keys, past = (draft.fact(draft.input(name)).shape for name in ("attn_mask", "K", "past_key"))
    if draft.crosses(24) and mask and keys and (past or draft.input("past_key") is None):
        total = dims.tidy(keys[-2] + (past[-2] if past else 0))
        if mask[-1] != total and (mask[-1] == 1 or dims.is_nonnegative(dims.tidy(total - mask[-1] - 1))):
            raise FitError("a mask of Attention that is shorter than the keys changed its meaning in opset 24")


def _batch_normalization(draft: Draft) -> None:
    if draft.crosses(14) and (draft.outputs > 1 or any(draft.each("training_mode"))):
        raise FitError("a BatchNormalization that trains changed its outputs in opset 14")
    if draft.falls_below(9) and len(draft.fact(draft.input("X")).shape or ()) == 1:
        raise FitError("BatchNormalization needs an axis for the channels before opset 9")
    if draft.rises_to(9) and draft.outputs == 1 and len(draft.fact(draft.input("scale")).shape or ()) == 1:
        draft.drop("spatial")  # there is one value for each channel, whatever it says


def _dropout(draft: Draft) -> None:
    has_mask = draft.outputs > 1
    if has_mask and draft.crosses(12) and draft.model.is_used(draft.node.outputs[1]):
        raise FitError("the mask of a Dropout at inference is defined only from opset 12 on")
    if has_mask and draft.crosses(10) and (draft.model.is_used(mask := draft.node.outputs[1]) or mask.type):
        draft.keep_outputs(1, "the mask of a Dropout changed its type in opset 10")
    if draft.falls_below(12):
        draft.drop("seed")
        ratio = draft.input("ratio")
        if ratio is not None and not constants.is_const(draft.model, ratio):
            draft.drop("ratio")  # it counts only in training, for which `training_mode` is refused
        elif ratio is not None:
            draft.settings["ratio"] = draft.get("ratio")


def _gemm(draft: Draft) -> Results | None:
    """Since opset 29, A may have any rank. That is a MatMul."""
    shape = draft.fact(draft.input("A")).shape
    if not draft.falls_below(29) or (shape is not None and len(shape) == 2):
        return None
    builder, a, b, c = draft.builder, draft.input("A"), draft.input("B"), draft.input("C")
    if draft.get("transA") and (rank := draft.rank) > 1:
        a = builder.op("Transpose", a, perm=[*range(rank - 2), rank - 1, rank - 2])
    result = builder.op("MatMul", a, builder.op("Transpose", b, perm=[1, 0]) if draft.get("transB") else b)
    alpha, beta = np.float32(draft.get("alpha")), np.float32(draft.get("beta"))
    if alpha != 1:
        result = builder.op("Mul", result, alpha)
    if c is not None and beta != 0:
        result = builder.op("Add", result, c if beta == 1 else builder.op("Mul", c, beta))
    return [result]


def _group_normalization(draft: Draft) -> None:
    """Before opset 21, the scale and the bias have a value for each group, and the input's type sets the precision."""
    channels, groups = draft.call.shape()[1], draft.get("num_groups")
    if not isinstance(channels, int):
        raise FitError("GroupNormalization has a scale for each channel from opset 21 on, and they are dynamic")
    group_of_channel = draft.builder.tensor(np.arange(channels) // (channels // groups))
    for name in ("scale", "bias"):
        draft.settings[name] = draft.builder.op("Gather", draft.settings[name], group_of_channel)
    if draft.dtype and draft.dtype.bitwidth > 32:
        draft.settings["stash_type"] = int(draft.dtype)


def _if(draft: Draft) -> None:
    if draft.falls_below(11):
        for first, second in zip(*(branch.outputs for branch in walk.bodies(draft.node)), strict=False):
            if draft.fact(first).contradicts(draft.fact(second)):
                raise FitError("the branches of an If have to give the same shapes before opset 11")


def _loop(draft: Draft) -> None:
    if draft.falls_below(11) and len(draft.node.inputs) < 3:
        raise FitError("a Loop has to carry a value before opset 11")


def _axes_from_the_front(draft: Draft) -> None:
    """Before opset 11, onnx's inference misreads a negative axis of these ops, and runtimes trust its shapes."""
    name = "axis" if draft.old.name == "Flatten" else "axes"
    if not draft.falls_below(FIRST_WITH_NEGATIVE_AXES) or name not in draft.settings:
        return
    if any(np.min(each or 0) < 0 for each in draft.each(name)):
        axes = literals.as_array(draft.get(name))
        if draft.fact(draft.node.inputs[0]).shape is None:
            raise FitError(f"{draft.old.name} has no negative axes before opset 11, and the rank is not known")
        rank = draft.rank + (axes.size if draft.old.name == "Unsqueeze" else 0)
        draft.settings[name] = np.where(axes < 0, axes + rank, axes)


def _one_hot(draft: Draft) -> None:
    """By its text, a negative index counts from the end only since opset 11. Runtimes let it do so before."""
    indices = draft.input("indices")
    if draft.falls_below(11) and indices is not None and constants.is_const(draft.model, indices):
        given = constants.read(draft.model, indices).astype(np.int64)
        if given.min(initial=0) < 0:
            depth = int(np.ravel(draft.get("depth"))[0])
            draft.settings["indices"] = np.where((-depth <= given) & (given < 0), given + depth, given)


def _reduce(draft: Draft) -> Results | None:
    """With `noop_with_empty_axes` and no axes, these reductions hand their input on."""
    name = "noop_with_empty_axes"
    if name not in draft.settings or name in draft.new.attributes:
        return None
    has_axes = "axes" in draft.settings and draft.fact(draft.input("axes")).shape != (0,)
    return None if has_axes or not draft.get(name) else [draft.builder.op("Identity", draft.input("data"))]


def _reshape(draft: Draft) -> None:
    """Without `allowzero`, a 0 in the target copies the input's dim. That matters where a dim may be 0, as a cache."""
    if not draft.falls_below(14) or "allowzero" not in draft.settings or not draft.get("allowzero"):
        return
    target, shape = draft.fact(draft.input("shape")).data, draft.fact(draft.input("data")).shape or ()
    if target is None or 0 in target or not all(size == -1 or dims.is_nonnegative(size) for size in target):
        return
    draft.drop("allowzero")
    open_axes = [axis for axis, size in enumerate(target) if size != -1 and not dims.is_nonnegative(size - 1)]
    if -1 in target or all(shape[axis : axis + 1] == (target[axis],) for axis in open_axes):
        return  # ONNX allows no 0 beside a -1; or the dim that is copied is 0 too
    if len(open_axes) == 1:
        is_open = np.arange(len(target)) == open_axes[0]
        kept = draft.builder.op("Mul", draft.settings["shape"], (~is_open).astype(np.int64))
        draft.settings["shape"] = draft.builder.op("Sub", kept, is_open.astype(np.int64))  # -1 works it out
    else:
        guess = f"{target[open_axes[0]]} is taken never to be 0, which Reshape cannot say before opset 14"
        draft.doubt(guess, f"Keep opset 14; or pin that dim: {remedies.recipe_first('dynamic-dim')}")


def _scatter_elements(draft: Draft) -> None:
    if draft.new.name == "Scatter":
        if set(draft.each("reduction")) != {"none"}:
            raise FitError("ScatterElements with a reduction needs opset 16")
        draft.drop("reduction")


def _shape(draft: Draft) -> Results | None:
    """`start` and `end` are clamped just as a Slice clamps them."""
    if not draft.falls_below(15):
        return None
    if draft.call.attributes.keys() <= {"start"} and set(draft.each("start")) == {0}:
        return None
    bounds: dict[str, object] = {}
    for name, absent in (("start", 0), ("end", _TO_THE_END)):
        if draft.is_reference(name) and draft.is_stated(name) and draft.target >= CONSTANT_FROM_ATTRIBUTE:
            bounds[f"{name}s"] = draft.settings[name]
        else:
            bounds[f"{name}s"] = [absent if draft.get(name) is None else draft.get(name)]
    draft.drop("start", "end")
    slicing = ops.standard(("", "Slice"), draft.target)
    assert slicing is not None
    return draft.add(slicing, draft.build(), bounds)


def _softmax(draft: Draft) -> Results | None:
    """Before opset 13 it runs over all axes from `axis` on; since then, over `axis` alone."""
    if not draft.crosses(13):
        return None
    builder, name, source = draft.builder, draft.new.name, draft.node.inputs[0]
    axes, shape = set(draft.each("axis")), draft.fact(source).shape
    if all(axis == -1 or (shape and all(size == 1 for size in shape[axis % len(shape) + 1 :])) for axis in axes):
        return [builder.op(name, source, axis=axes.pop() if len(axes) == 1 else -1)]
    if draft.rises_to(13):
        axis = axes.pop() if len(axes) == 1 else draft.settings["axis"]  # Flatten has the same default
        flat = builder.op(name, builder.op("Flatten", source, axis=axis), axis=-1)
        return [builder.op("Reshape", flat, builder.op("Shape", source))]
    axis, swap = draft.get("axis"), list(range(draft.rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    moved = builder.op(name, builder.op("Transpose", source, perm=swap), axis=len(swap) - 1)
    return [builder.op("Transpose", moved, perm=swap)]


def _split(draft: Draft) -> None:
    draft.outputs = len(draft.node.outputs)  # even one without a name takes its part
    if draft.falls_below(18) and "split" not in draft.settings:  # the parts had to be equal, or stated
        axis = draft.get("axis")
        if not isinstance(draft.call.shape()[axis], int):
            raise FitError("a Split of a dynamic dim may be uneven, which needs opset 18")
        draft.settings["split"] = [shape[axis] for shape in RULES["Split"](draft.call)]


def _variadic(draft: Draft) -> None:
    inputs = draft.call.inputs
    if draft.falls_below(8) and inputs > 1 and len({draft.call.shape(index) for index in range(inputs)}) > 1:
        raise FitError(f"{draft.new.name} broadcasts only from opset 8 on")


ADAPTERS: dict[str, Adapter] = {
    "Attention": _attention,
    "BatchNormalization": _batch_normalization,
    "Dropout": _dropout,
    "Gemm": _gemm,
    "GroupNormalization": _group_normalization,
    "If": _if,
    "Loop": _loop,
    "OneHot": _one_hot,
    "Reshape": _reshape,
    "ScatterElements": _scatter_elements,
    "Shape": _shape,
    "Split": _split,
    **dict.fromkeys(("Flatten", "Squeeze", "Unsqueeze"), _axes_from_the_front),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(("Max", "Mean", "Min", "Sum"), _variadic),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"), _reduce),
}
