"""Gives the inputs their new shapes, and carries out the plan that goes with them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce

import onnx_ir as ir
import sympy

from onnxrecipe.analysis import constants, control_flow, shapes
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import editor, value_info, walk
from onnxrecipe.graph.effects import Assumption, ChangedSizes, Effect, KeptResults
from onnxrecipe.graph.fragment import Basis
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims, facts
from onnxrecipe.spec.dims import Dim, Shape
from onnxrecipe.transforms import annotating
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.resizing import sample_indices, trace
from onnxrecipe.transforms.resizing.menders import TO_THE_END, Mend
from onnxrecipe.transforms.resizing.request import Request

_FIRST_WITH_EXPAND, _FIRST_WITH_UNEQUAL_BRANCHES = 8, 11
NOMINAL = (
    "If the model is dynamic in name only, pin it to the size that it was exported at first; "
    "a second `shapes` step then repairs it."
)


def resize(model: Model, request: Request, leave: Collection[str] = ()) -> Effect:
    """The effect has a note for each repair. Nodes named in `leave` get none."""
    new = request.new_shapes(model)
    if not new:
        return KeptResults()
    batch_axes = request.changed_batch(model, new)
    only_pinned = all(old == dim or dims.is_symbolic(old) for old, dim in _dim_pairs(model, new))
    faulty = {node for node in model.graph if shapes.outcome(model, node).conflict}
    doomed = _conflicts_in_branches(model) if not only_pinned else {}
    had = {node: shapes.inputs_of(model, node) for node in model.graph}
    if not only_pinned:
        annotating.forget_trusted_sizes(model)
    plan = trace.plan(model, new, leave)
    if notes := sample_indices.release(model, plan, leave):
        plan = trace.plan(model, new, leave)
    assumptions = [Assumption(walk.title(node), *mend.guess) for node, mend in plan.mends.items() if mend.guess]
    notes += _Repairer(model, plan).repair()
    override(model, new)
    notes += _take_lone_branches(model)
    editor.sort(model)
    annotating.refresh(model, resized=not only_pinned)
    for node in model.graph:
        if node not in faulty and (conflict := shapes.outcome(model, node).conflict):
            raise FitError(
                f"the new input shape does not fit node {walk.title(node)} ({node.op_type})",
                details=[
                    f"it had {_shown(had.get(node, ()))}, and would get {_shown(shapes.inputs_of(model, node))}",
                    conflict,
                ],
                hint=NOMINAL if node.op_type == "Reshape" and only_pinned else trace.ANOTHER_SIZE,
            )
    for node, conflict in _conflicts_in_branches(model).items() if not only_pinned else ():
        if node not in doomed:
            raise FitError(
                f"the new input shape does not fit node {walk.title_with_op(node)}, in a branch of an If",
                details=[f"it would get {_shown(shapes.inputs_of(model, node))}", conflict],
                hint=trace.ANOTHER_SIZE,
            )
    return ChangedSizes(notes=notes, assumptions=assumptions, only_pinned=only_pinned, batch_axes=batch_axes)


def override(model: Model, new: Mapping[ir.Value, Shape]) -> None:
    """Declare the new shapes, and repair nothing."""
    pairs = {(dims.plain(old), dims.plain(dim)) for old, dim in _dim_pairs(model, new)}
    olds = [old for old, _ in pairs]
    named = {dims.parse(old): dims.parse(dim) for old, dim in pairs if isinstance(old, str) and olds.count(old) == 1}
    for value, shape in new.items():
        editor.annotate(model, value, value_info.declared(value)._replace(shape=shape))
    for node in model.nodes() if named else ():
        for value in node.outputs:
            if isinstance(value.type, ir.TensorType) and value.shape is not None:
                editor.annotate(model, value, value_info.declared(value).substitute(named))


def _take_lone_branches(model: Model) -> Iterator[str]:
    """Before opset 11, both branches of an If have to give the same shapes, even if one can no longer be taken."""
    for node in model.nodes_of([("", "If")]) if (model.opset() or 0) < _FIRST_WITH_UNEQUAL_BRANCHES else ():
        if node.graph is None:
            continue
        first, second = ([shapes.fact(model, value) for value in body.outputs] for body in walk.bodies(node))
        branch, *others = control_flow.possible_bodies(node, shapes.inputs_of(model, node))
        if not others and any(map(facts.Fact.contradicts, first, second)):
            yield f"{walk.title(node)}: the branch that is taken at this size replaces the If"
            editor.inline_branch(model, node, branch, KeptResults(), Basis.INFERENCE)


def _conflicts_in_branches(model: Model) -> dict[ir.Node, str]:
    """The nodes that cannot run, in the branches that the values of the inputs can lead to."""
    ifs = model.nodes_of([("", "If")])
    data = constants.depending_on_values(model) if ifs else set()
    reachable = {model.graph}
    found: dict[ir.Node, str] = {}
    for graph, owner in model.owners.items():  # the outer ones come first
        inputs = shapes.inputs_of(model, owner)
        is_decided = owner.op_type != "If" or owner.inputs[0] in data or (inputs[0] and inputs[0].is_concrete)
        if owner.graph in reachable and is_decided and graph in control_flow.possible_bodies(owner, inputs):
            reachable.add(graph)
            found |= {node: conflict for node in graph if ifs and (conflict := shapes.outcome(model, node).conflict)}
    return found


def _dim_pairs(model: Model, new: Mapping[ir.Value, Shape]) -> set[tuple[Dim, Dim]]:
    """Each dim of the changing inputs, before and after."""
    olds = {value: shapes.fact(model, value).shape or () for value in new}
    return {pair for value, shape in new.items() for pair in zip(olds[value], shape, strict=False)}


def _shown(inputs: Sequence[facts.Fact | None]) -> str:
    return " and ".join(dims.show(fact.shape) for fact in inputs if fact is not None)


class _Repairer:
    """It builds every repair first, while the model's shapes are still the old ones, and then connects them all."""

    def __init__(self, model: Model, plan: trace.Plan) -> None:
        self.model, self.plan = model, plan
        self._inputs: dict[tuple[ir.Node, int], ir.Value] = {}
        self._attributes: list[tuple[ir.Node, ir.Attr]] = []

    def repair(self) -> list[str]:
        model, plan = self.model, self.plan
        notes = [self._mend(node, mend) for node, mend in plan.mends.items()]
        notes += [self._spread(node, index, sizes) for (node, index), sizes in plan.spreads.items()]
        for (node, index), value in self._inputs.items():
            editor.set_input(model, node, index, value)
        for node, attribute in self._attributes:
            editor.set_attribute(model, node, attribute)
        for node, mend in plan.mends.items():
            if mend.op_type:
                builder = Builder(model)
                result = builder.op(mend.op_type, *node.inputs)
                editor.inherit(model, builder.nodes[-1], node, documentation=True)
                editor.splice(model, builder, {node.outputs[0]: result})
        return notes

    def _mend(self, node: ir.Node, mend: Mend) -> str:
        if mend.op_type:
            return f"{walk.title(node)}: its window was the whole input, so it is a {mend.op_type} now"
        note = self._relist(node, mend.keyword, mend.items)
        if not mend.swap:
            return note
        builder = Builder(self.model)
        swapped = builder.op("Transpose", builder.op("Reshape", node.inputs[0], list(mend.swap)), perm=[0, 2, 1, 3])
        self._feed(builder, node, 0, swapped, "swapped")
        return f"{note}, after a Transpose"

    def _relist(self, node: ir.Node, keyword: str, items: Sequence[Dim]) -> str:
        plan, call = self.plan, shapes.call_of(self.model, node)
        try:
            old = dims.show(call.get(keyword))
        except UndecidedError:
            old = "computed"
        new = dims.show(map(plan.variables.becomes, items)).replace(str(TO_THE_END), "end")
        builder, wanted = Builder(self.model), list(items)
        if node.op_type == "Reshape":  # it can name dynamic dims without any further node
            source = () if call.get("allowzero") else plan.shapes[walk.reads(node)[0]].shape or ()
            dynamic = [axis for axis, item in enumerate(items) if dims.is_symbolic(plan.variables.becomes(item))]
            copied = [axis for axis in dynamic if len(dynamic) > 1 and source[axis : axis + 1] == (items[axis],)]
            free = [axis for axis in dynamic if axis not in copied][-1:]
            wanted = [0 if axis in copied else -1 if axis in free else item for axis, item in enumerate(items)]
        if keyword in call.op.attributes:
            self._attributes.append((node, ir.AttrInt64s(keyword, wanted)))
        else:
            index = call.op.positions[keyword]
            dtype, vector = (call.input(index) or facts.UNKNOWN).dtype, self._vector(builder, node, wanted)
            if isinstance(vector, ir.Value) and dtype == ir.DataType.INT32:
                vector = builder.op("Cast", vector, to="int32")
            self._feed(builder, node, index, builder.tensor(vector, dtype), keyword)
        return f"{walk.title(node)}: {node.op_type} {keyword} {old} -> {new}"

    def _spread(self, node: ir.Node, index: int, sizes: Mapping[int, Dim]) -> str:
        model, plan, value = self.model, self.plan, node.inputs[index]
        assert value is not None
        builder, shape = Builder(model), plan.shapes[value].shape or ()
        source: object = value
        is_tiled = (node, index) in plan.tiled
        if not is_tiled and any(shape[axis] != 1 for axis in sizes):
            first = tuple(slice(1 if axis in sizes else None) for axis in range(len(shape)))
            source = constants.read(model, value)[first]
        op = "Tile" if is_tiled or (model.opset() or 0) < _FIRST_WITH_EXPAND else "Expand"
        times = {axis: dims.floor_div(size, shape[axis]) if is_tiled else size for axis, size in sizes.items()}
        repeats = self._vector(builder, node, [times.get(axis, 1) for axis in range(len(shape))])
        self._feed(builder, node, index, builder.op(op, source, repeats), "repeated")
        new = dims.show(plan.variables.becomes(sizes.get(axis, dim)) for axis, dim in enumerate(shape))
        return f'{walk.title(node)}: "{value.name}" is repeated from {dims.show(shape)} to {new}'

    def _feed(self, builder: Builder, node: ir.Node, index: int, new: ir.Value, hint: str) -> None:
        """This node alone is to get a new input; the old one may have other readers."""
        builder.hints[new] = hint
        editor.insert(self.model, builder, str(node.outputs[0].name), node)
        self._inputs[node, index] = new

    def _vector(self, builder: Builder, node: ir.Node, items: Sequence[Dim]) -> list[int] | ir.Value:
        parts = [self._scalar(builder, node, item) for item in items]
        numbers = [part[0] for part in parts if isinstance(part, list)]
        return numbers if len(numbers) == len(parts) else builder.op("Concat", *parts, axis=0)

    def _scalar(self, builder: Builder, node: ir.Node, dim: dims.Symbolic) -> list[int] | ir.Value:
        """A dim as a list of one number, or as nodes that read it from a tensor before `node`."""
        plan = self.plan
        size = plan.variables.becomes(dims.tidy(dim))
        if isinstance(size, int):
            return [size]
        if dim in plan.sources and plan.order.get(plan.sources[dim][0].producer(), -1) < plan.order[node]:
            value, axis = plan.sources[dim]
            return builder.op("Gather", builder.op("Shape", value), [axis], axis=0)
        if isinstance(dim, sympy.floor):
            return builder.op("Div", *(self._scalar(builder, node, part) for part in dim.args[0].as_numer_denom()))
        if dim.is_Pow and dim.exp.is_Integer and dim.exp > 0:
            op, operands = "Mul", [dim.base] * int(dim.exp)
        elif dim.is_Add or dim.is_Mul:
            op, operands = "Add" if dim.is_Add else "Mul", dim.args
        else:
            hint = "Give that dim a fixed size."
            raise FitError(f"no tensor of the model tells the size {dims.show([size])}", hint=hint)
        return reduce(lambda a, b: builder.op(op, a, b), [self._scalar(builder, node, each) for each in operands])
