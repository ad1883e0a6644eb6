"""Keeps the part of the graph between some tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import FitError, count, some
from onnxrecipe.graph import editor, value_info, walk
from onnxrecipe.graph.effects import ChangedInterface, Effect
from onnxrecipe.graph.model import Model
from onnxrecipe.transforms import annotating, interface
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.measuring import Yardstick


def extract(
    model: Model,
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    names: Mapping[ir.Value, str],
    optional: Collection[ir.Value] = (),
) -> Effect:
    """The model's own inputs stay, as far as they are still needed. So do the `optional` ones among `inputs`."""
    graph, cut = model.graph, _Cut(model, inputs, outputs)
    cut.require_complete()
    sources = {*outputs, *(value for node in cut.kept for value in walk.reads(node))}
    measured = [value for value in cut.measured if value in sources]
    for builder, _, _ in _measurements(model, measured, cut.yardstick):
        sources.update(value for node in builder.nodes for value in walk.reads(node))
        builder.discard()
    for value in inputs:
        if value not in sources and value not in optional:
            raise FitError(f'no output depends on the new input "{value.name}"')
    remaining = [value for value in dict.fromkeys([*inputs, *graph.inputs]) if value in sources]
    if list(outputs) == list(graph.outputs) and remaining == list(graph.inputs):
        return interface.rename_ends(model, names)
    notes = cut.notes()
    notes += ["dropped `training_info`, which was for the whole model"] if editor.drop_training(model) else []
    ends = keep(model, remaining, outputs, measured, cut.yardstick)
    interface.rename_ends(model, {ends.get(value, value): name for value, name in names.items() if value in sources})
    return ChangedInterface(notes=notes)


def keep(
    model: Model,
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    measured: Sequence[ir.Value],
    yardstick: Yardstick,
) -> dict[ir.Value, ir.Value]:
    """The outputs have to follow from the inputs and the `measured` shapes. Returns what each end has become."""
    measurements = _measurements(model, measured, yardstick)
    for value in (*inputs, *outputs):
        annotating.for_interface(model, value)
    editor.set_interface(model, outputs=outputs)
    ends = {each: each if each.is_graph_input() else _cut(model, each) for each in inputs}
    editor.set_interface(model, inputs=list(ends.values()))
    for builder, old, new in measurements:
        editor.splice(model, builder, builder.with_copies({old: new}))
    ends |= zip(outputs, model.graph.outputs, strict=True)
    editor.drop_training(model)
    editor.remove_all_dead(model)
    return ends


def _measurements(
    model: Model, measured: Sequence[ir.Value], yardstick: Yardstick
) -> list[tuple[Builder, ir.Value, ir.Value]]:
    """For each shape: new nodes, the old result and the new one."""
    builders = {old: Builder(model) for old in measured}
    return [(each, old, yardstick.measure(each, shapes.fact(model, old).data or ())) for old, each in builders.items()]


def _cut(model: Model, value: ir.Value) -> ir.Value:
    new = editor.new_input(model, str(value.name), value_info.declared(value))
    editor.redirect(model, value, new)
    editor.rename(model, {value: model.index.fresh_name("cut")})  # its node stays, if it has other outputs
    return new


class _Cut:
    """What the kept part needs of the part before its new inputs.

    The model's inputs that lead to the cut are lost, unless they are listed too. What does not depend on a lost one
    can be computed again; and so can a shape whose dims the remaining inputs have.
    """

    def __init__(self, model: Model, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> None:
        self.model, self.outputs, given = model, outputs, set(inputs)
        self.before = set(walk.upstream(inputs))
        read = {value for node in self.before for value in walk.reads(node)}
        lost = [value for value in model.inputs if value in read and value not in given]
        self.yardstick = Yardstick.of(model, [*inputs, *(value for value in model.inputs if value not in lost)])
        # For each tensor that cannot be had, the lost inputs, or the random tensors, that it depends on.
        self.needs: dict[ir.Value, dict[ir.Value, None]] = {value: {value: None} for value in lost}
        self.measured: list[ir.Value] = []
        for node in walk.upstream(outputs, given.__contains__) if self.before else ():
            needs = {each: None for value in walk.reads(node) for each in self.needs.get(value, ())}
            if needs and node.op_type == "Shape" and self._can_measure(node.outputs[0]):
                self.measured.append(node.outputs[0])
            elif node in self.before and (needs or constants.is_random(node)):
                self.needs |= {value: needs or {value: None} for value in node.outputs if value not in given}
        self.kept = list(walk.upstream(outputs, {*given, *self.measured}.__contains__))

    def _can_measure(self, value: ir.Value) -> bool:
        sizes = shapes.fact(self.model, value).data
        return sizes is not None and self.yardstick.can_measure(sizes)

    def require_complete(self) -> None:
        crossing = {
            value: f'an output is "{value.name}"' for value in self.outputs if value in self.needs and value.producer()
        }
        for node in self.kept:
            for value in walk.reads(node) if node not in self.before else ():
                if value in self.needs:
                    crossing.setdefault(value, f'node {walk.title(node)} still reads "{value.name}"')
        if not crossing:
            return
        details = []
        for value, why in crossing.items():
            sources = some([f'"{each.name}"' for each in self.needs[value] if each is not value])
            details.append(f"{why}: {shapes.fact(self.model, value)}" + (f", from {sources}" if sources else ""))
        raise FitError(
            f"the cut is not complete: it is crossed by {count(len(crossing), 'tensor')}",
            details=details,
            hint="Add each to `inputs`. Or add the inputs of the model that it comes from, and it is computed again.",
        )

    def notes(self) -> list[str]:
        again = sum(node in self.before and not constants.is_const(self.model, node.outputs[0]) for node in self.kept)
        return [f"kept {count(again, 'node')} that the part before the cut needs too"] if again else []
