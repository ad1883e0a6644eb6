"""Respells a node for another opset, or says why that cannot be done.

Most changes between opsets only move a setting between attribute and input, add a setting, or add a type. The schemas
tell all of those. What they do not tell is in the tables here, and in an adapter for each op that needs one.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxrecipe.analysis import constants, settings
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import Doubt
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import calls, literals, ops
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.opsets import FIRST_WITH_NEGATIVE_AXES, OLDEST
from onnxrecipe.transforms.builder import Builder, NewerOpsetError
from onnxrecipe.transforms.opset import adapters, constraints, legacy, numerics, sampling
from onnxrecipe.transforms.opset.draft import Adapter, Draft, Results

# Ops that go by another name from an opset on, or before it.
_SUCCESSORS = {"Upsample": ("Resize", 10), "Scatter": ("ScatterElements", 11)}
_PREDECESSORS = {"Resize": ("Upsample", 10), "ScatterElements": ("Scatter", 11), "CastLike": ("Cast", 15)}
_INCOMPATIBLE = {"Scan": 9, "Tile": 6}  # no spelling crosses these versions
# Settings whose default is not the same in all versions.
_CHANGED_DEFAULTS = {
    "DFT": ("axis",),
    "HammingWindow": ("alpha", "beta"),
    "Resize": ("coordinate_transformation_mode", "nearest_mode"),
    "RoiAlign": ("coordinate_transformation_mode",),
    "Selu": ("alpha", "gamma"),
}
# Values of a setting that exist in some opsets only: from, and up to.
_SCATTERS = ("ScatterND", "ScatterElements")
_VALUES = {
    ("Pad", "mode", "wrap"): (19, 999),
    ("Resize", "mode", "cubic"): (11, 999),
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): (19, 999),
    ("Resize", "coordinate_transformation_mode", "tf_half_pixel_for_nn"): (11, 12),
    **{(op, "reduction", mode): (18, 999) for op in _SCATTERS for mode in ("min", "max")},
    **{(op, "reduction", "mean"): (29, 999) for op in _SCATTERS},
}


def respell(builder: Builder, node: ir.Node, target: int, doubted: list[Doubt]) -> Results | None:
    """Build `node` anew for the model's new opset, `target`. None if it can stay as it is.

    FitError says why it cannot be converted. What had to be guessed is added to `doubted`.
    """
    model, old = builder.model, builder.model.op_of(node)
    assert old is not None
    name = _name_at(old.name, target)
    new = ops.standard(("", name), target)
    if new is None:
        raise FitError(f"{old.name} exists from opset {ops.history(('', old.name))[0].version} on")
    if _is_handed_on(model, node):
        return None  # it is removed with its last reader
    draft = Draft(builder, node, old, new, target, doubted)
    if draft.crosses(_INCOMPATIBLE.get(name, 0)):
        raise FitError(f"{name} changed its meaning in opset {_INCOMPATIBLE[name]}")
    try:
        results = _adapt(draft)
    except UndecidedError as error:
        raise FitError(f"{old.name} differs at opset {target}, and {error.message}") from None
    if results is None and not walk.bodies(node) and not _can_stay(draft):
        results = draft.build()
    if results is None:
        if not constraints.only_widen(old, new):
            constraints.check(model, builder.graph, node, new, node.outputs)
        return None
    # Inference tells nothing of a node that breaks its constraints, so the old outputs stand in for the new ones.
    originals = dict(zip(results, node.outputs, strict=False))
    for each in builder.nodes:
        op = model.op_of(each)
        assert op is not None
        constraints.check(model, builder.graph, each, op, [originals.get(value, value) for value in each.outputs])
    return results


def exists_at(name: str, target: int) -> bool:
    op = ops.standard(("", _name_at(name, target)), target)
    return op is not None and not (op.schema and op.schema.deprecated)


def _name_at(name: str, target: int) -> str:
    if name in _SUCCESSORS and target >= _SUCCESSORS[name][1]:
        return _SUCCESSORS[name][0]
    if name in _PREDECESSORS and target < _PREDECESSORS[name][1]:
        return _PREDECESSORS[name][0]
    return name


def _adapt(draft: Draft) -> Results | None:
    old, new = draft.old, draft.new
    for (op, name, value), (first, last) in _VALUES.items():
        is_lost = op == old.name and first <= old.version <= last and not first <= draft.target <= last
        if is_lost and value in draft.each(name):
            raise FitError(f'{op} has no {name}="{value}" at opset {draft.target}')
    draft.drop(*(name for name in draft.settings if not new.spelling(name) and draft.call.has_no_effect(name)))
    blank = Call(new, {}, draft.call.input, 0, 1)
    for name in _CHANGED_DEFAULTS.get(new.name, ()):
        if not draft.is_stated(name) and not calls.same_setting(draft.call.default(name), blank.default(name)):
            draft.settings[name] = draft.get(name)
    if old.version < OLDEST:
        legacy.adapt(draft)
    return _ADAPTERS[old.name](draft) if old.name in _ADAPTERS else None


def _can_stay(draft: Draft) -> bool:
    """Whether the node, as it is written, is a node of the new version too, and what the draft asks for."""
    node, old, new = draft.node, draft.old, draft.new
    stated = settings.stated(node, old)
    if old.name != new.name or stated.keys() != draft.settings.keys():
        return False
    if any(item is not stated[name] and not isinstance(stated[name], list) for name, item in draft.settings.items()):
        return False
    written = len(node.inputs)
    if [slot.name for slot in old.inputs[:written]] != [slot.name for slot in new.inputs[:written]]:
        return False
    required = [slot.name for slot in new.inputs if not slot.optional and not slot.variadic]
    required += [name for name, spec in new.attributes.items() if spec.required]
    if not stated.keys() >= set(required):
        return False
    if any(name not in new.attributes or draft.changes_type(name) for name in node.attributes):
        return False
    if any(value.name for value in node.outputs[draft.outputs :]) or new.output_at(len(node.outputs) - 1) is None:
        return False
    if draft.falls_below(FIRST_WITH_NEGATIVE_AXES) and node.attributes.keys() & {"axis", "axes"}:
        return False
    return new.name != "Split" or "num_outputs" not in new.attributes


def _constant(draft: Draft) -> Results | None:
    """Older ones hold only a tensor, and at first only of floats. An initializer has no such limits."""
    model, [value] = draft.model, draft.node.outputs
    if draft.new.version > draft.old.version:
        return None
    if "sparse_value" in draft.settings:
        if "sparse_value" not in draft.new.attributes:
            raise NewerOpsetError("a sparse Constant", 11, draft.target)
        return None
    if constants.is_const(model, value):
        return [draft.builder.constant(constants.read(model, value))]
    # Its value comes from the caller of a function.
    if draft.settings.keys() <= draft.new.attributes.keys():
        return None
    if not draft.call.attributes or any(each.is_ref() for each in draft.call.attributes.values()):
        raise NewerOpsetError("a Constant with a number or a list from the caller of the function", 12, draft.target)
    return [draft.builder.constant(literals.as_array(literals.of_constant_node(draft.call.attributes)))]


def _is_handed_on(model: Model, node: ir.Node) -> bool:
    """Whether a Constant refers to the caller's attribute, and all its readers will do that themselves in its place."""
    if node.op_type != "Constant" or not any(each.is_ref() for each in node.attributes.values()):
        return False
    [value] = node.outputs
    for reader, index in value.uses():
        old, new = model.op_of(reader), model.op(ops.key_of(reader))
        slot = old.input_at(index) if old else None
        if slot is None or new is None or new.spelling(slot.name) not in new.attributes:
            return False
    return bool(value.uses()) and not value.is_graph_output()


_ADAPTERS: dict[str, Adapter] = {**adapters.ADAPTERS, **numerics.ADAPTERS, **sampling.ADAPTERS, "Constant": _constant}
