"""Convolutions and pools whose settings an exporter may have worked out from the old size."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import onnx_ir as ir

from onnxrecipe import remedies
from onnxrecipe.analysis import normal_form, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.spec import classes
from onnxrecipe.spec.dims import Dim
from onnxrecipe.transforms.resizing.planning import Guess, Guesses, RepairPlan, Site

_WINDOWED = ("Conv", *classes.POOL)
_ENDS_OF_A_BRANCH = ("Resize", "Upsample", "Flatten", "Reshape", "Gemm", "MatMul")
_GLOBAL_POOLS = (*classes.GLOBAL_POOL, "ReduceMean", "ReduceMax")


def guesses(sites: Sequence[Site], plan: RepairPlan) -> Guesses:
    """Padding that is the same on both sides is plain, unless other padding in the model is as only SAME gives it."""
    paddings, adaptive = {}, []
    for site in (each for each in sites if each.node.op_type in _WINDOWED and each.node not in plan.new_attributes):
        with suppress(UndecidedError, IndexError):
            if not str(site.call.get("auto_pad")).startswith("SAME") and (found := _like_same(site, plan)):
                paddings[site.node] = found
            if site.node.op_type in classes.POOL and _may_be_adaptive(site):
                adaptive.append(site.node)
    if any(before != after for old, _ in paddings.values() for before, after in old):
        text = "the padding looks like TensorFlow's SAME, which would differ at the new size"
        guess = Guess(text, f"If it is that, {remedies.recipe_first('tensorflow-padding')}", can_leave=True)
        yield from ((node, guess) for node, (old, new) in paddings.items() if old != new)
    if adaptive:
        remedy = remedies.recipe_first("adaptive-pool", [walk.label(node) for node in adaptive])
        guess = Guess("the pool tiles its input, and may have been adaptive", f"If so, {remedy}", can_leave=True)
        yield from ((node, guess) for node in adaptive)


def _like_same(site: Site, plan: RepairPlan) -> tuple[list[tuple[int, int]], list[tuple[int, int] | None]] | None:
    """If its padding is what SAME gives at the old size: that, and what SAME gives at the new one."""
    call, variables = site.call, site.variables
    sizes, pads, frame = list(call.shape()[2:]), list(call.get("pads")), walk.reads(site.node)[0].producer()
    if frame is not None and frame.op_type == "Pad" and not any(pads):
        added, rank = normal_form.value_of(site.model, frame, "pads"), len(call.shape())
        sizes, pads = list((plan.shape_of(frame, 0) or ())[2:]), [*added[2:rank], *added[rank + 2 :]]
    windows = list(zip(sizes, call.extents(), call.get("strides"), strict=False))
    pairs = list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=False))
    old, new = ([_same(at(size), *rest) for size, *rest in windows] for at in (variables.was, variables.becomes))
    return (pairs, new) if max(call.get("strides")) > 1 and any(pads) and pairs == old else None


def _same(size: Dim, extent: int, stride: int) -> tuple[int, int] | None:
    if not isinstance(size, int) and stride > 1:
        return None
    total = max(extent - 1 - ((size - 1) % stride if stride > 1 else 0), 0)
    return total // 2, total - total // 2


def _may_be_adaptive(site: Site) -> bool:
    """An adaptive pool is exported as windows that tile the input. So is a plain one between two stages."""
    call, variables = site.call, site.variables
    kernel, sizes = call.get("kernel_shape"), call.shape()[2:]
    tiles = kernel == call.get("strides") and not any(call.get("pads")) and not call.get("ceil_mode")
    divides = all(variables.number(size) % extent == 0 for size, extent in zip(sizes, kernel, strict=True))
    if not tiles or not divides or not any(variables.is_size(size) and site.is_moved(size) for size in sizes):
        return False
    return max(kernel) == 1 or (_ends_a_branch(site) and (max(kernel) > 2 or call.op.name == "AveragePool"))


def _ends_a_branch(site: Site) -> bool:
    """Whether no further window looks at its result before that is enlarged again, flattened or given out."""
    readers, seen = list(site.node.outputs[0].consumers()), set()
    for node in readers:  # grows
        if node in seen or node.op_type in (*_ENDS_OF_A_BRANCH, "Shape"):
            continue
        seen.add(node)
        if node.op_type in _WINDOWED and max(shapes.call_of(site.model, node).get("kernel_shape")) > 1:
            return False
        if node.op_type in _GLOBAL_POOLS and _is_one_cell(site, node):
            return False
        readers += node.successors()
    return True


def _is_one_cell(site: Site, node: ir.Node) -> bool:
    before, after = (shapes.fact(site.model, value).shape or () for value in (walk.reads(node)[0], node.outputs[0]))
    return set(after[2:]) <= {1} and after[:2] == before[:2] and not set(before[2:]) <= {1}
