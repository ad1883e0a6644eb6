"""Carries out a plan: new weights, new attributes, and the Casts."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import FitError, count
from onnxrecipe.graph import editor, stash, value_info, walk
from onnxrecipe.graph.effects import ChangedPrecision, Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dtypes, ops
from onnxrecipe.transforms import annotating
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.precision import plan as planning
from onnxrecipe.transforms.precision.plan import TypePlan

_FIRST_WITH_BFLOAT16 = 13
_TAKE_ANY_TYPE = ("Cast", "Shape", "Size")


def convert(
    model: Model,
    target: ir.DataType,
    keep_io: bool,
    is_excepted: Callable[[ir.Node], bool],
    measure: Callable[[], Mapping[str, float]],
) -> Effect:
    """`measure` runs the model, and tells how large its tensors get."""
    name = dtypes.name(target)
    if target == ir.DataType.BFLOAT16 and (model.opset() or 0) < _FIRST_WITH_BFLOAT16:
        hint = "Add an `opset` step before this one. Conv and the pools take bfloat16 from opset 22 on."
        raise FitError(
            f"bfloat16 needs opset {_FIRST_WITH_BFLOAT16}, and the model has opset {model.opset()}", hint=hint
        )
    if target == ir.DataType.FLOAT:
        plan = planning.to_float32(model, is_excepted)
    else:
        plan = planning.to_half(model, target, is_excepted, {})
        if plan.nodes and target == ir.DataType.FLOAT16 and (peaks := measure()):
            plan = planning.to_half(model, target, is_excepted, peaks)
    ends = [] if keep_io else [*model.inputs, *model.graph.outputs]
    ends = [value for value in ends if shapes.fact(model, value).dtype in plan.sources]
    old = "as they were" if target == ir.DataType.FLOAT else "in float32"
    notes = [f"{count(number, 'node')} left {old}: {why}" for why, number in sorted(plan.left.items())]
    if not plan.nodes and not ends:
        return KeptResults(notes=notes)
    plan.retyped.update((value, None) for value in ends if value.is_graph_input())
    narrowed = [str(value.name) for value in (*plan.retyped, *ends) if value.graph is model.graph]
    _Converter(model, plan, set(ends)).convert()
    notes.insert(0, f"{count(len(plan.nodes), 'node')} now in {name}")
    return ChangedPrecision(subject=name, notes=notes, dtype=target, narrowed=narrowed)


class _Converter:
    def __init__(self, model: Model, plan: TypePlan, ends: set[ir.Value]) -> None:
        self.model, self.plan, self.ends = model, plan, ends
        self._old = {value: shapes.fact(model, value).dtype or plan.sources[0] for value in plan.retyped}
        self._converted: dict[ir.Value, ir.Value] = {}

    def convert(self) -> None:
        model, plan = self.model, self.plan
        model.journal.announce()  # the first edit may be a mere annotation, after which the types no longer agree
        nodes = list(model.nodes())
        outputs = [
            value for graph in model.graphs() for value in dict.fromkeys(graph.outputs) if self._is_misfit(value)
        ]
        for node in plan.nodes:
            self._retype_attributes(node)
        for node in nodes:
            for index, value in enumerate(node.inputs):
                if value is not None and self._needs_cast(node, index, value):
                    editor.set_input(model, node, index, self._other_form(value))
        for value in outputs:
            editor.take_over_output(model, value, self._cast(value), self._other_type(value), "uncast")
        for value in plan.retyped:
            if isinstance(value.type, ir.TensorType):
                editor.annotate(model, value, value_info.declared(value)._replace(dtype=plan.target))
        annotating.refresh(model, keep_names=True)

    def _is_misfit(self, output: ir.Value) -> bool:
        """Whether an output of a graph is made in another type than it has to have."""
        model, plan, graph = self.model, self.plan, walk.home(output)
        if graph is model.graph:
            takes_target = output in self.ends
        elif plan.target == ir.DataType.FLOAT:
            takes_target = shapes.fact(model, output).dtype in plan.sources
        else:
            takes_target = graph not in model.owners and output in plan.retyped  # the callers of a function follow it
        return takes_target != (output in plan.retyped)

    def _needs_cast(self, node: ir.Node, index: int, value: ir.Value) -> bool:
        is_retyped = value in self.plan.retyped
        if is_retyped and node.op_type in _TAKE_ANY_TYPE and not node.domain:
            return False
        return is_retyped != ((node, index) in self.plan.wanted)

    def _other_type(self, value: ir.Value) -> ir.DataType:
        return self._old.get(value, self.plan.target)

    def _other_form(self, value: ir.Value) -> ir.Value:
        """A weight that is stored as it is used is converted now, and any other tensor by a Cast."""
        stored = constants.stored(self.model, walk.past_copies(value)) if value not in self.plan.retyped else None
        if stored is None or stash.is_sparse(stored):
            return self._cast(value)
        if value not in self._converted:
            builder = Builder(self.model, walk.home(value))
            self._converted[value] = builder.stored(self._tensor(stored), dtypes.name(self.plan.target))
            editor.insert(self.model, builder, str(value.name), value.producer())
        return self._converted[value]

    def _cast(self, value: ir.Value) -> ir.Value:
        made = self._converted.get(value)
        if made is None or made.producer() is None:
            graph, dtype = walk.home(value), self._other_type(value)
            builder = Builder(self.model, graph)
            made = self._converted[value] = builder.op("Cast", value, to=int(dtype))
            builder.hints[made] = dtypes.name(dtype)
            editor.insert(self.model, builder, str(value.name), value.producer() or next(iter(graph), None))
        return made

    def _tensor(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        store, target = self.model.store, self.plan.target
        parts = (part.astype(target.numpy()) for part in store.slices(tensor))
        return store.tensor_of_slices(target, tensor.shape.numpy(), parts)

    def _retype_attributes(self, node: ir.Node) -> None:
        plan = self.plan
        for name, attribute in list(node.attributes.items()) if self.model.has_schema(node) else ():
            is_tensor = attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref()
            if name in ops.TYPE_ATTRIBUTES and attribute.value in plan.sources:
                editor.set_attribute(self.model, node, ir.AttrInt64(name, plan.target))
            elif is_tensor and attribute.as_tensor().dtype in plan.sources:
                editor.set_attribute(self.model, node, ir.AttrTensor(name, self._tensor(attribute.as_tensor())))
