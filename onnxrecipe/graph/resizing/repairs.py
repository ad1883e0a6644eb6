"""Gives the inputs their new shapes, and carries out the plan that goes with them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any

import onnx_ir as ir
import sympy

from onnxrecipe.errors import FitError, Place, UndecidedError
from onnxrecipe.graph import dims, edit, facts, keywords, walk
from onnxrecipe.graph.dims import Dim, Shape
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.model import Model
from onnxrecipe.graph.resizing import trace
from onnxrecipe.graph.resizing.menders import TO_THE_END, Mend

_FIRST_WITH_EXPAND = 8
NOMINAL = (
    "If the model is dynamic in name only, pin it to the size that it was exported at first; "
    "a second `shapes` step then repairs it."
)


def only_pins(model: Model, shapes: Mapping[ir.Value, Shape]) -> bool:
    """Whether every dim that changes was dynamic, so that the model's own sizes still hold."""
    pairs = (
        pair for value, shape in shapes.items() for pair in zip(model.facts[value].shape or (), shape, strict=False)
    )
    return all(old == new or dims.is_symbolic(old) for old, new in pairs)


def resize(model: Model, shapes: Mapping[ir.Value, Shape], leave: Collection[str], origin: Place | None) -> list[str]:
    """Returns a line for each repair."""
    before = model.facts
    faulty = {node for node in model.graph if before.outcome(node).conflict}
    resized = not only_pins(model, shapes)
    if resized:
        edit.forget_stated_sizes(model)
    plan = trace.plan(model, shapes, leave)
    notes = [_mend(model, plan, node, mend, origin) for node, mend in plan.mends.items()]
    notes += [_spread(model, plan, node, index, sizes, origin) for (node, index), sizes in plan.spreads.items()]
    override(model, shapes)
    if notes:
        model.sort()
    edit.refresh_annotations(model, resized=resized)
    for node in model.graph:
        if node not in faulty and (conflict := model.facts.outcome(node).conflict):
            old, new = (
                " and ".join(dims.show(known[v].shape) for v in node.inputs if v in known)
                for known in (before.known, model.facts.known)
            )
            raise FitError(
                f"the new input shape does not fit node {walk.label(node)} ({node.op_type})",
                details=[f"it had {old}, and would get {new}", conflict],
                hint=NOMINAL if node.op_type == "Reshape" and not resized else trace.ANOTHER_SIZE,
            )
    return notes


def override(model: Model, shapes: Mapping[ir.Value, Shape]) -> None:
    """Declare the new shapes, and repair nothing."""
    pairs = {
        pair for value, shape in shapes.items() for pair in zip(model.facts[value].shape or (), shape, strict=False)
    }
    olds = [old for old, _ in pairs]
    named = {old: new for old, new in pairs if dims.is_symbolic(old) and olds.count(old) == 1}
    for value in (value for node in model.nodes() for value in node.outputs if named and value.shape is not None):
        facts.declare(value, facts.declared(value).substitute(named))
    for value, shape in shapes.items():
        facts.declare(value, facts.declared(value)._replace(shape=shape))
    model.forget()


def _mend(model: Model, plan: trace.Plan, node: ir.Node, mend: Mend, origin: Place | None) -> str:
    if mend.op_type:
        node.op_type = mend.op_type
        node.attributes.clear()
        return f"{walk.label(node)}: its window was the whole input, so it is a {mend.op_type} now"
    note = _relist(model, plan, node, mend.keyword, mend.items, origin)
    if mend.swap:
        fragment = Fragment(model, model.graph)
        swapped = fragment.op("Transpose", fragment.op("Reshape", node.inputs[0], list(mend.swap)), perm=[0, 2, 1, 3])
        _rewire(fragment, node, 0, swapped, "swapped", origin)
    return note + ", after a Transpose" * bool(mend.swap)


def _relist(
    model: Model, plan: trace.Plan, node: ir.Node, keyword: str, items: Sequence[Dim], origin: Place | None
) -> str:
    call = keywords.call_of(model, node)
    try:
        old = dims.show(call.get(keyword))
    except UndecidedError:
        old = "computed"
    new = dims.show(map(plan.variables.becomes, items)).replace(str(TO_THE_END), "end")
    fragment, wanted = Fragment(model, model.graph), list(items)
    if node.op_type == "Reshape":  # it can name dynamic dims without any further node
        source = () if call.get("allowzero") else plan.shapes[walk.reads(node)[0]].shape or ()
        dynamic = [axis for axis, item in enumerate(items) if dims.is_symbolic(plan.variables.becomes(item))]
        copied = [axis for axis in dynamic if source[axis : axis + 1] == (items[axis],)] if len(dynamic) > 1 else []
        free = [axis for axis in dynamic if axis not in copied][-1:]
        wanted = [0 if axis in copied else -1 if axis in free else item for axis, item in enumerate(items)]
    if keyword in call.op.attributes:
        node.attributes[keyword] = ir.AttrInt64s(keyword, wanted)
    else:
        index = call.op.positions[keyword]
        dtype, vector = (call.input(index) or facts.UNKNOWN).dtype, _vector(fragment, plan, node, wanted)
        if isinstance(vector, ir.Value) and dtype == ir.DataType.INT32:
            vector = fragment.op("Cast", vector, to="int32")
        _rewire(fragment, node, index, fragment.tensor(vector, dtype), keyword, origin)
    return f"{walk.label(node)}: {node.op_type} {keyword} {old} -> {new}"


def _spread(
    model: Model, plan: trace.Plan, node: ir.Node, index: int, sizes: Mapping[int, Dim], origin: Place | None
) -> str:
    value = node.inputs[index]
    assert value is not None
    fragment, shape = Fragment(model, model.graph), plan.shapes[value].shape or ()
    source: Any = value
    is_tiled = (node, index) in plan.tiled
    if not is_tiled and any(shape[axis] != 1 for axis in sizes):
        source = model.constants.read(value)[tuple(slice(1 if axis in sizes else None) for axis in range(len(shape)))]
    op = "Tile" if is_tiled or (model.opset() or 0) < _FIRST_WITH_EXPAND else "Expand"
    times = {axis: dims.floor_div(size, shape[axis]) if is_tiled else size for axis, size in sizes.items()}
    repeats = _vector(fragment, plan, node, [times.get(axis, 1) for axis in range(len(shape))])
    note = f'{walk.label(node)}: "{value.name}" is repeated from {dims.show(shape)} to '
    _rewire(fragment, node, index, fragment.op(op, source, repeats), "repeated", origin)
    return note + dims.show(plan.variables.becomes(sizes.get(axis, dim)) for axis, dim in enumerate(shape))


def _rewire(fragment: Fragment, node: ir.Node, index: int, new: ir.Value, hint: str, origin: Place | None) -> None:
    """Give this node alone a new input; the old one may have other readers."""
    old = node.inputs[index]
    fragment.hints[new] = hint
    fragment.christen(str(node.outputs[0].name))
    edit.insert(fragment, node, origin)
    node.replace_input_with(index, new)
    edit.remove_dead(fragment.model, [old] if old else [])


def _vector(fragment: Fragment, plan: trace.Plan, node: ir.Node, items: Sequence[Dim]) -> Any:
    parts = [_scalar(fragment, plan, node, item) for item in items]
    if all(isinstance(part, list) for part in parts):
        return [part[0] for part in parts]
    return fragment.op("Concat", *parts, axis=0)


def _scalar(fragment: Fragment, plan: trace.Plan, node: ir.Node, dim: Any) -> Any:
    """A dim as a list of one number, or as nodes that read it from a tensor before `node`."""
    size = plan.variables.becomes(dims.tidy(dim))
    if isinstance(size, int):
        return [size]
    if dim in plan.sources and plan.order.get(plan.sources[dim][0].producer(), -1) < plan.order[node]:
        value, axis = plan.sources[dim]
        return fragment.op("Gather", fragment.op("Shape", value), [axis], axis=0)
    if isinstance(dim, sympy.floor):
        return fragment.op("Div", *(_scalar(fragment, plan, node, part) for part in dim.args[0].as_numer_denom()))
    if dim.is_Pow and dim.exp.is_Integer and dim.exp > 0:
        op, operands = "Mul", [dim.base] * int(dim.exp)
    elif dim.is_Add or dim.is_Mul:
        op, operands = "Add" if dim.is_Add else "Mul", dim.args
    else:
        raise FitError(f"no tensor of the model tells the size {dims.show([size])}", hint="Give that dim a fixed size.")
    return reduce(lambda a, b: fragment.op(op, a, b), [_scalar(fragment, plan, node, each) for each in operands])
