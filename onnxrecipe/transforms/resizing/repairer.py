"""Carries out a plan. It builds every repair while the shapes are still the old ones, and then connects them all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims, facts
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.kinds import is_tensor
from onnxrecipe.transforms.builder import Builder, NewerOpsetError
from onnxrecipe.transforms.measuring import Yardstick
from onnxrecipe.transforms.resizing.attributes import TO_THE_END
from onnxrecipe.transforms.resizing.planning import Growth, NewAttributes, RepairPlan, Use, Workshop

_FIRST_WITH_EXPAND = 8


class Repairer:
    def __init__(self, model: Model, plan: RepairPlan) -> None:
        self.model, self.plan = model, plan
        self._inputs: dict[Use, ir.Value] = {}
        self._grown: dict[tuple[Growth, ir.Graph], ir.Value] = {}
        self._attributes: list[tuple[ir.Node, ir.Attr]] = []

    def repair(self) -> list[str]:
        model, plan = self.model, self.plan
        notes = [self._mend(node, mend) for node, mend in plan.new_attributes.items()]
        for (node, index), sizes in plan.resized.items():
            notes.append((self._regrow if (node, index) in plan.growths else self._spread)(node, index, sizes))
        for (node, index), value in self._inputs.items():
            if node.graph is None:  # a copy has taken its place
                editor.remove_dead(model, [value])
            else:
                editor.set_input(model, node, index, value)
        for node, attribute in (each for each in self._attributes if each[0].graph is not None):
            editor.set_attribute(model, node, attribute)
        for node, mend in plan.new_attributes.items():
            if mend.op_type and node.graph is not None:
                builder = self._builder(node)
                result = builder.op(mend.op_type, *node.inputs)
                editor.inherit(model, builder.nodes[-1], node, documentation=True)
                editor.splice(model, builder, {node.outputs[0]: result})
        return list(dict.fromkeys(filter(None, notes)))

    def _mend(self, node: ir.Node, mend: NewAttributes) -> str:
        if mend.op_type:
            return f"{walk.title(node)}: its window was the whole input, so it is a {mend.op_type} now"
        changes = [self._relist(node, keyword, items) for keyword, items in mend.settings.items()]
        note = f"{walk.title(node)}: {node.op_type} {', '.join(changes)}"
        if not mend.swap:
            return note
        builder = self._builder(node)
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
        builder, wanted = self._builder(node), list(items)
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
            dtype, vector = (call.input(index) or facts.UNKNOWN).dtype, self._yardstick(node).vector(builder, wanted)
            if is_tensor(vector) and dtype == ir.DataType.INT32:
                vector = builder.op("Cast", vector, to="int32")
            self._feed(builder, node, index, builder.tensor(vector, dtype), keyword)
        return f"{keyword} {old} -> {new}"

    def _spread(self, node: ir.Node, index: int, sizes: Mapping[int, Dim]) -> str:
        model, plan, value = self.model, self.plan, node.inputs[index]
        assert value is not None
        builder, shape = self._builder(node), plan.shapes[value].shape or ()
        source: object = value
        is_tiled = (node, index) in plan.tiled
        if not is_tiled and any(shape[axis] != 1 for axis in sizes):
            first = tuple(slice(1 if axis in sizes else None) for axis in range(len(shape)))
            source = constants.read(model, value)[first]
        op = "Tile" if is_tiled or (model.opset() or 0) < _FIRST_WITH_EXPAND else "Expand"
        times = {axis: dims.floor_div(size, shape[axis]) if is_tiled else size for axis, size in sizes.items()}
        repeats = self._yardstick(node).vector(builder, [times.get(axis, 1) for axis in range(len(shape))])
        self._feed(builder, node, index, builder.op(op, source, repeats), "repeated")
        new = dims.show(plan.variables.becomes(sizes.get(axis, dim)) for axis, dim in enumerate(shape))
        return f'{walk.title(node)}: "{value.name}" is repeated from {dims.show(shape)} to {new}'

    def _regrow(self, node: ir.Node, index: int, sizes: Mapping[int, Dim]) -> str:
        """There is no note for a tensor that was made for an earlier reader."""
        plan, builder, value = self.plan, self._builder(node), node.inputs[index]
        assert value is not None
        growth, graph = plan.growths[node, index], walk.home(node)
        is_new = (growth, graph) not in self._grown

        def made(each: Growth) -> ir.Value:
            if (each, graph) not in self._grown:
                self._grown[each, graph] = each.build(shop)
            return self._grown[each, graph]

        shop = Workshop(
            builder, self._yardstick(node), made, lambda each, at: self._inputs.get((each, at), each.inputs[at])
        )
        try:
            new = made(growth)
        except NewerOpsetError as error:
            error.message = f"the new size needs nodes before {walk.title(node)}, and {error.message}"
            raise
        builder.keep_only([self._grown[key] for key in self._grown if key[1] is graph])
        self._feed(builder, node, index, new, "regrown")
        old, shape = plan.shapes[value].shape or (), plan.shape_of(node, index) or ()
        change = f"from {dims.show(map(plan.variables.was, old))} to {dims.show(map(plan.variables.becomes, shape))}"
        kinds = f", as {' and '.join(growth.kinds)}" if growth.kinds else ""
        return f'{walk.title(node)}: "{value.name}" is made again {change}{kinds}' if is_new else ""

    def _builder(self, node: ir.Node) -> Builder:
        return Builder(self.model, walk.home(node))

    def _yardstick(self, node: ir.Node) -> Yardstick:
        return Yardstick(partial(self._source, node), self.plan.variables.becomes)

    def _source(self, node: ir.Node, dim: Dim) -> tuple[ir.Value, int] | None:
        """A tensor with that dim which is there before `node` runs."""
        plan = self.plan
        for each in (node, *self.model.around(node)):
            if source := plan.sources.get(dim, {}).get(walk.home(each)):
                maker = source[0].producer()
                if maker is None or plan.order[maker] < plan.order[node]:
                    return source
        return None

    def _feed(self, builder: Builder, node: ir.Node, index: int, new: ir.Value, hint: str) -> None:
        """This node alone is to get a new input; the old one may have other readers."""
        builder.hints[new] = hint
        editor.insert(self.model, builder, str(node.outputs[0].name), node)
        self._inputs[node, index] = new
