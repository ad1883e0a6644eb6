"""Respells a node for another opset, or says why that cannot be done.

Most changes between opsets only move a setting between attribute and input, or add one, and the
builder knows those. The few ops that changed their meaning are dealt with here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.analysis.shape_rules import RULES
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.spec import dtypes, ops
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.ops import Op
from onnxrecipe.spec.opsets import FIRST_WITH_NEGATIVE_AXES, OLDEST
from onnxrecipe.transforms.builder import Builder

Settings = dict[str, object]  # attributes and inputs by name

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


def respell(builder: Builder, node: ir.Node, target: int) -> Sequence[ir.Value] | None:
    """Build `node` anew for the model's new opset, `target`. None if it can stay as it is.

    FitError says why it cannot be converted.
    """
    call = shapes.call_of(builder.model, node)
    old = call.op
    name = old.name
    if name in _SUCCESSORS and target >= _SUCCESSORS[name][1]:
        name = _SUCCESSORS[name][0]
    new = ops.standard(("", name), target)
    if new is None:
        raise FitError(f"{name} exists from opset {ops.history(('', name))[0].version} on")
    if _crosses(old, new, _INCOMPATIBLE.get(name, 0)):
        raise FitError(f"{name} changed its meaning in opset {_INCOMPATIBLE[name]}")
    if name == "Dropout" and _crosses(old, new, 12) and any(map(builder.model.is_used, node.outputs[1:])):
        raise FitError("the mask of a Dropout at inference is defined only from opset 12 on")
    if name == "Constant" and new.version < old.version:  # older ones hold only a tensor, and at first only of floats
        return [builder.constant(constants.read(builder.model, node.outputs[0]))]
    if new.version < old.version:
        _check_types(node, call, new)
    if name in _SOFTMAXES and _crosses(old, new, _SOFTMAX_BY_AXIS):
        return [_softmax(builder, node, call, new)]
    given: Settings = {**settings.stated(node, old)}
    edited = _settings(call, given, new, target)
    if walk.bodies(node) or (edited == given and _reads_the_same(node, old, new)):
        return None
    data = [edited.pop(slot.name, None) for slot in old.inputs[:1] if not slot.variadic]
    outputs = max(index for index, value in enumerate(node.outputs) if index == 0 or value.name) + 1
    if new.output_at(outputs - 1) is None:
        raise FitError(f"{name} has fewer outputs at opset {target}")
    return builder.add(("", name), data, edited, outputs)


def _crosses(old: Op, new: Op, version: int) -> bool:
    return (old.version < version) != (new.version < version)


def _check_types(node: ir.Node, call: Call, new: Op) -> None:
    for index in range(len(node.inputs)):
        fact, slot = call.input(index), call.op.input_at(index)
        there = new.inputs[new.positions[slot.name]] if slot and slot.name in new.positions else None
        if fact and fact.dtype and there and there.dtypes and fact.dtype not in there.dtypes:
            raise FitError(f"{new.name} does not take {dtypes.name(fact.dtype)} there")


def _reads_the_same(node: ir.Node, old: Op, new: Op) -> bool:
    """Whether the node, as it is written, is a node of the new version too."""
    forms = [[(slot.name, slot.optional) for slot in op.inputs[: len(old.inputs)]] for op in (old, new)]
    if old.name != new.name or forms[0] != forms[1] or not node.attributes.keys() <= new.attributes.keys():
        return False
    if new.version < FIRST_WITH_NEGATIVE_AXES <= old.version and node.attributes.keys() & {"axis", "axes"}:
        return False
    return new.name != "Split" or "num_outputs" not in new.attributes


def _settings(call: Call, given: Settings, new: Op, target: int) -> Settings:
    """`given`, changed so that it means at the new opset what it meant at the old one."""
    edited = {name: item for name, item in given.items() if new.spelling(name) or not call.has_no_effect(name)}
    for (op, name, value), (first, last) in _VALUES.items():
        if op == call.op.name and not first <= target <= last and call.get(name) == value:
            raise FitError(f'{op} has no {name}="{value}" at opset {target}')
    if call.op.version < OLDEST:
        obsolete = {"consumed_inputs", "is_test"} | (set() if "axis" in edited else {"broadcast"})
        edited = {name: item for name, item in edited.items() if name not in obsolete}
    if new.name in _ADAPTERS:
        _ADAPTERS[new.name](call, edited, new)
    return edited


def _keep_defaults(call: Call, edited: Settings, new: Op, *names: str) -> None:
    """Spell out the defaults that differ between the two versions."""
    blank = Call(new, {}, call.input, 0, 1)
    edited |= {
        name: call.default(name) for name in names if name not in edited and call.default(name) != blank.default(name)
    }


def _resize(call: Call, edited: Settings, new: Op) -> None:
    _keep_defaults(call, edited, new, "coordinate_transformation_mode", "nearest_mode")
    if call.get("mode") != "nearest":
        edited.pop("nearest_mode", None)
    elif _crosses(call.op, new, 11):
        _nearest_across_11(call, edited, new)


def _grid_sample(call: Call, edited: Settings, new: Op) -> None:
    if _crosses(call.op, new, 20):
        renames = _GRID_MODES if new.version >= 20 else {later: earlier for earlier, later in _GRID_MODES.items()}
        edited["mode"] = renames.get(call.get("mode"), call.get("mode"))
        if new.version < 20 and len(call.shape()) != 4:
            raise FitError("GridSample takes only images before opset 20")


def _dropout(call: Call, edited: Settings, new: Op) -> None:
    if new.version < 12:
        edited.pop("seed", None)


def _split(call: Call, edited: Settings, new: Op) -> None:
    if new.version < 18 <= call.op.version and "split" not in edited:  # the parts had to be equal, or stated
        if not isinstance(call.shape()[call.get("axis")], int):
            raise FitError("a Split of a dynamic dim may be uneven, which needs opset 18")
        edited["split"] = [shape[call.get("axis")] for shape in RULES["Split"](call)]


def _modulo(call: Call, edited: Settings, new: Op) -> None:
    fact = call.input(0)
    if (
        new.version <= 13 < call.op.version
        and not call.get("fmod")
        and fact
        and fact.dtype
        and fact.dtype.is_floating_point()
    ):
        raise FitError("Mod of floats needs fmod=1 there")


def _variadic(call: Call, edited: Settings, new: Op) -> None:
    if new.version < 8 and len({call.shape(index) for index in range(call.inputs)}) > 1:
        raise FitError(f"{new.name} broadcasts only from opset 8 on")


_ADAPTERS: dict[str, Callable[[Call, Settings, Op], None]] = {
    "DFT": lambda *arguments: _keep_defaults(*arguments, "axis"),
    "Dropout": _dropout,
    "GridSample": _grid_sample,
    "Mod": _modulo,
    "Resize": _resize,
    "RoiAlign": lambda *arguments: _keep_defaults(*arguments, "coordinate_transformation_mode"),
    "Split": _split,
    **dict.fromkeys(("Max", "Min", "Sum", "Mean"), _variadic),
}


def _nearest_across_11(call: Call, edited: Settings, new: Op) -> None:
    """Before opset 11, onnxruntime rounds down when it enlarges, and up when it shrinks."""
    try:
        scales = call.get("scales") or []
    except UndecidedError:
        return
    if any(isinstance(scale, float) and scale < 1 for scale in scales):
        if new.version < 11 or any(scale > 1 for scale in scales):
            raise FitError("a nearest Resize that shrinks rounds differently before opset 11")
        edited["nearest_mode"] = "ceil"


def _softmax(builder: Builder, node: ir.Node, call: Call, new: Op) -> ir.Value:
    """Before opset 13 it runs over all axes from `axis` on; since then, over `axis` alone."""
    source, axis, fact = node.inputs[0], call.get("axis"), call.input(0)
    shape = fact.shape if fact else None
    if axis == -1 or (shape is not None and all(size == 1 for size in shape[axis % len(shape) + 1 :])):
        return builder.op(new.name, source, axis=axis)
    if new.version >= _SOFTMAX_BY_AXIS:
        flat = builder.op(new.name, builder.op("Flatten", source, axis=axis), axis=-1)
        return builder.op("Reshape", flat, builder.op("Shape", source))
    swap = list(range(len(call.shape())))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    moved = builder.op(new.name, builder.op("Transpose", source, perm=swap), axis=len(swap) - 1)
    return builder.op("Transpose", moved, perm=swap)
