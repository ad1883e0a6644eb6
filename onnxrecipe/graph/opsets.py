"""Respells a node for another opset, or says why that cannot be done.

onnx's own converter works on whole models and stops at the first obstacle. Going node by node
finds every obstacle, reaches bodies and functions, and lets each change be verified by itself.
Most changes between opsets only move a setting between attribute and input, or add one, and
`Fragment` knows those. The few ops that changed their meaning are dealt with here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir

from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import facts, keywords, ops, walk
from onnxrecipe.graph.fragment import FIRST_WITH_NEGATIVE_AXES, Fragment
from onnxrecipe.graph.keywords import Call
from onnxrecipe.graph.ops import Op
from onnxrecipe.graph.shape_rules import RULES

OLDEST = 7
# Once-experimental ops. They have no schema, and runtimes accept them in older opsets only.
RETIRED = (
    "Affine",
    "ConstantFill",
    "Crop",
    "DynamicSlice",
    "GRUUnit",
    "ImageScaler",
    "ParametricSoftplus",
    "Scale",
    "ScaledTanh",
)
RETIRED_IN = 10
_SUCCESSORS = {"Upsample": ("Resize", 10), "Scatter": ("ScatterElements", 11)}
_SOFTMAXES, _SOFTMAX_BY_AXIS = ("Softmax", "LogSoftmax", "Hardmax"), 13
_INCOMPATIBLE = {"Scan": 9, "GroupNormalization": 21}  # no spelling crosses these versions
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # renamed in opset 20
# Values of a setting that exist in some opsets only: from, and up to.
_VALUES = {
    ("Pad", "mode", "wrap"): (19, 999),
    ("Resize", "mode", "cubic"): (11, 999),
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): (19, 999),
    ("Resize", "coordinate_transformation_mode", "tf_half_pixel_for_nn"): (11, 12),
    **{(op, "reduction", mode): (18, 999) for op in ("ScatterND", "ScatterElements") for mode in ("min", "max")},
}


def ir_version_for(opset: int) -> int:
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)], ignore_unknown=True)


def respell(fragment: Fragment, node: ir.Node, call: Call, target: int) -> Sequence[ir.Value] | None:
    """Build `node` anew for the model's new opset, `target`. None if it can stay as it is.

    `call` reads the node as its old opset does. FitError says why it cannot be converted.
    """
    old = call.op
    name = old.name
    if name in _SUCCESSORS and target >= _SUCCESSORS[name][1]:
        name = _SUCCESSORS[name][0]
    new = ops.standard(("", name), target)
    if new is None:
        raise FitError(f"{name} exists from opset {ops.history(('', name))[0].version} on")
    if _crosses(old, new, _INCOMPATIBLE.get(name, 0)):
        raise FitError(f"{name} changed its meaning in opset {_INCOMPATIBLE[name]}")
    if name == "Constant" and new.version < old.version:  # older ones hold only a tensor, and at first only of floats
        return [fragment.constant(fragment.model.constants.read(node.outputs[0]))]
    if new.version < old.version:
        _check_types(node, call, new)
    given = keywords.stated(node, old)
    edited = _settings(node, call, given, new, target)
    if name in _SOFTMAXES and _crosses(old, new, _SOFTMAX_BY_AXIS):
        return [_softmax(fragment, node, call, new)]
    same_form = [(s.name, s.optional) for s in old.inputs] == [
        (s.name, s.optional) for s in new.inputs[: len(old.inputs)]
    ]
    lacks_count = name == "Split" and "num_outputs" in new.attributes and len(node.inputs) < 2
    if walk.bodies(node) or (
        name == old.name
        and same_form
        and not lacks_count
        and not (new.version < FIRST_WITH_NEGATIVE_AXES <= old.version and given.keys() & {"axis", "axes"})
        and edited == given
        and node.attributes.keys() <= new.attributes.keys()
    ):
        return None
    data = [edited.pop(slot.name, None) for slot in old.inputs[:1] if not slot.variadic]
    outputs = max(index for index, value in enumerate(node.outputs) if index == 0 or value.name) + 1
    if new.output_at(outputs - 1) is None:
        raise FitError(f"{name} has fewer outputs at opset {target}")
    return fragment.add(("", name), data, edited, outputs)


def _crosses(old: Op, new: Op, version: int) -> bool:
    return (old.version < version) != (new.version < version)


def _check_types(node: ir.Node, call: Call, new: Op) -> None:
    for index in range(len(node.inputs)):
        fact, slot = call.input(index), call.op.input_at(index)
        there = new.inputs[new.positions[slot.name]] if slot and slot.name in new.positions else None
        if fact and fact.dtype and there and there.dtypes and fact.dtype not in there.dtypes:
            raise FitError(f"{new.name} does not take {facts.dtype_name(fact.dtype)} there")


def _settings(node: ir.Node, call: Call, given: dict[str, Any], new: Op, target: int) -> dict[str, Any]:
    """`given`, changed so that it means at the new opset what it meant at the old one."""
    old = call.op
    edited = {name: item for name, item in given.items() if new.spelling(name) or not call.has_no_effect(name)}
    for name, attribute in node.attributes.items():
        first, last = _VALUES.get(
            (old.name, name, attribute.value if isinstance(attribute.value, str) else ""), (0, 999)
        )
        if not first <= target <= last:
            raise FitError(f'{old.name} has no {name}="{attribute.value}" at opset {target}')
    if old.version < OLDEST:
        edited.pop("consumed_inputs", None)
        edited.pop("is_test", None)
        if "axis" not in edited:
            edited.pop("broadcast", None)
    if new.name in ("Resize", "RoiAlign", "DFT") and (old.name, old.version) != (new.name, new.version):
        # Defaults that differ between the two versions are spelled out.
        meaning = (
            Call(ops.standard(("", "Resize"), 10) or old, {}, call.input, 0, 1) if old.name == "Upsample" else call
        )
        blank = Call(new, {}, call.input, 0, 1)
        for name in {"DFT": ["axis"]}.get(new.name, ["coordinate_transformation_mode", "nearest_mode"]):
            relevant = name != "nearest_mode" or call.get("mode") == "nearest"
            if not relevant:
                edited.pop(name, None)
            elif name not in edited and meaning.default(name) != blank.default(name):
                edited[name] = meaning.default(name)
        if new.name == "Resize" and (old.version < 11) != (new.version < 11) and call.get("mode") == "nearest":
            _nearest_across_11(call, edited, new)
    if new.name == "GridSample" and _crosses(old, new, 20):
        renames = _GRID_MODES if old.version < new.version else {b: a for a, b in _GRID_MODES.items()}
        edited["mode"] = renames.get(call.get("mode"), call.get("mode"))
    if new.name == "Dropout" and new.version < 12:
        edited.pop("seed", None)
    if new.name == "Split" and new.version < 18 <= old.version and "split" not in edited:  # parts had to be equal
        size = call.shape()[call.get("axis")]
        if not isinstance(size, int):
            raise FitError("a Split of a dynamic dim may be uneven, which needs opset 18")
        edited["split"] = [shape[call.get("axis")] for shape in RULES["Split"](call)]
    if (
        new.name in ("Max", "Min", "Sum", "Mean")
        and new.version < 8
        and len({*map(call.shape, range(call.inputs))}) > 1
    ):
        raise FitError(f"{new.name} broadcasts only from opset 8 on")
    return edited


def _nearest_across_11(call: Call, edited: dict[str, Any], new: Op) -> None:
    """Before opset 11, onnxruntime rounds down when it enlarges, and up when it shrinks."""
    try:
        scales = call.get("scales") or []
    except UndecidedError:
        return
    if any(isinstance(scale, float) and scale < 1 for scale in scales):
        if new.version < 11 or any(scale > 1 for scale in scales):
            raise FitError("a nearest Resize that shrinks rounds differently before opset 11")
        edited["nearest_mode"] = "ceil"


def _softmax(fragment: Fragment, node: ir.Node, call: Call, new: Op) -> ir.Value:
    """Before opset 13 it runs over all axes from `axis` on; since then, over `axis` alone."""
    source, axis, fact = node.inputs[0], call.get("axis"), call.input(0)
    shape = fact.shape if fact else None
    if axis == -1 or (shape is not None and all(size == 1 for size in shape[axis % len(shape) + 1 :])):
        return fragment.op(new.name, source, axis=axis)
    if new.version >= _SOFTMAX_BY_AXIS:
        flat = fragment.op(new.name, fragment.op("Flatten", source, axis=axis), axis=-1)
        return fragment.op("Reshape", flat, fragment.op("Shape", source))
    swap = list(range(len(call.shape())))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    moved = fragment.op(new.name, fragment.op("Transpose", source, perm=swap), axis=len(swap) - 1)
    return fragment.op("Transpose", moved, perm=swap)
