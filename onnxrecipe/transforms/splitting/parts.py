"""Makes a model of each part."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.graph import editor, serialization, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.transforms import extraction
from onnxrecipe.transforms.measuring import Yardstick
from onnxrecipe.transforms.splitting.outline import Assignment, Outline


class Part(Struct):
    """In terms of the whole."""

    nodes: set[ir.Node]
    outputs: list[ir.Value] = []
    inputs: list[ir.Value] = []
    measured: list[ir.Value] = []  # shapes of tensors in other parts, which its own inputs tell too

    def build(self, whole: Model) -> Model:
        model = serialization.copy(whole)
        inputs, outputs, measured = (
            [model.tensor(str(value.name)) for value in values] for values in (self.inputs, self.outputs, self.measured)
        )
        extraction.keep(model, inputs, outputs, measured, Yardstick.of(model, inputs))
        editor.drop_imports(model, editor.unused_domains(model))
        return model


def plan(outline: Outline, assignment: Assignment) -> list[Part]:
    """A tensor goes straight from the part that makes it to each that reads it, however far behind that is."""
    model = outline.model
    by_number = {number: Part(set()) for number in sorted(set(assignment.values())) or [0]}
    for node, number in assignment.items():
        by_number[number].nodes.add(node)
    parts = list(by_number.values())
    homes: dict[ir.Node | None, Part] = {node: by_number[number] for node, number in assignment.items()}
    for value in model.graph.outputs:
        homes.get(value.producer(), parts[-1]).outputs += [value]
    order = {value: number for number, value in enumerate(walk.tensors(model.graph).values())}
    for part in reversed(parts):
        inputs, part.measured = _sources(outline, part.nodes, part.outputs)
        part.inputs = sorted(inputs, key=order.__getitem__)
        for value in part.inputs:
            if maker := value.producer():
                home = homes.get(maker) or homes[walk.reads(maker)[0].producer()]  # a shape goes with its tensor
                home.outputs += [] if value in home.outputs else [value]
    return parts


def _sources(
    outline: Outline, own: Collection[ir.Node], outputs: Sequence[ir.Value]
) -> tuple[set[ir.Value], list[ir.Value]]:
    """What a part has to be given, and the shapes that it can measure on that."""
    model, inputs, measured = outline.model, set[ir.Value](), []
    seen: set[ir.Value] = set()
    values = [*outputs, *(value for node in outline.needs if node in own for value in walk.reads(node))]
    asked: list[ir.Node] = []  # Shape nodes, which wait until it is known what else comes in
    while values or asked:
        if not values:
            node = asked.pop()
            (tensor,), (result,) = node.inputs, node.outputs
            assert tensor is not None
            if tensor in seen or tensor.producer() in own:
                continue
            sizes = shapes.fact(model, result).data
            if sizes is not None and Yardstick.of(model, inputs).can_measure(sizes):
                measured.append(result)
            elif tensor.producer() in outline.needs:
                inputs.add(result)
            else:
                values.append(tensor)
        elif (value := values.pop()) not in seen:
            seen.add(value)
            if (maker := value.producer()) in own or constants.is_const(model, value):
                continue
            if maker is None or maker in outline.needs:
                inputs.add(value)
            elif maker.op_type == "Shape":
                asked.append(maker)
            else:
                values += walk.reads(maker)
    return inputs, measured
