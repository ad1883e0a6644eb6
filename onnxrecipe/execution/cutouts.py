"""Makes something to run of a model: of the whole, or of some nodes that are cut out of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import onnx
import onnx_ir as ir
from msgspec import Struct
from onnx.helper import make_node

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.execution import instrumentation
from onnxrecipe.execution.engines import Engine
from onnxrecipe.execution.instrumentation import Instruments
from onnxrecipe.execution.programs import Program
from onnxrecipe.execution.runnable import AS_FLOAT, Runnable
from onnxrecipe.files import protos
from onnxrecipe.graph import serialization, stash, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dtypes, opsets
from onnxrecipe.spec.facts import Fact

_WIDELY_RUN = 21  # an opset. A later one is declared only where an op needs it, since onnxruntime lags behind onnx.


def whole(model: Model, engines: Sequence[Engine], title: str, branches: Mapping[ir.Node, bool]) -> Runnable:
    skeleton, rounds = serialization.skeleton(model), bool(constants.dtypes_in(model) & set(dtypes.HALVES))
    declared = [declaration for key, declaration in model.declared.items() if model.nodes_of([key])]
    draws = model.nodes_of([("", name) for name in (*classes.RANDOM, "Dropout")])
    sums_exactly = _are_judges(engines) and bool(model.nodes_of(instrumentation.INTEGER_PRODUCTS))

    def build(spell_out: bool) -> Program:
        proto = onnx.ModelProto.FromString(skeleton)
        if rounds or sums_exactly or spell_out or branches or draws:
            instruments = Instruments(model, shapes.inference(model), rounds, sums_exactly, spell_out, branches)
            instruments.scope(model.graph, proto.graph)
            for function, function_proto in zip(model.ir.functions.values(), proto.functions, strict=True):
                instruments.scope(function.graph, function_proto)
        _widen_ends(proto.graph)
        return Program(proto, model.store)

    outputs = [str(value.name) for value in model.graph.outputs]
    return Runnable(build, engines, declared, outputs, title, any(map(constants.is_random, draws)))


class Cutout(Struct, frozen=True):
    """Some nodes, in order. What they read and is not among `inputs` has to be a weight."""

    inference: Inference
    nodes: Sequence[ir.Node]
    inputs: Mapping[ir.Value, Fact]
    outputs: Mapping[str, ir.Value]  # by the names that its results get. Their types are left open, so a change shows.
    branches: Mapping[ir.Node, bool] = {}  # these two are those of `Instruments`
    trap: tuple[ir.Node, bool] | None = None

    def runnable(self, engines: Sequence[Engine], title: str) -> Runnable:
        model = self.inference.model
        inner = [each for node in self.nodes for each in walk.with_inner_nodes(node)]
        declared = list(filter(None, map(model.declaration_of, inner))) if model.declared else []
        build = partial(self._program, _are_judges(engines))
        return Runnable(build, engines, declared, list(self.outputs), title, any(map(constants.is_random, inner)))

    def _program(self, sums_exactly: bool, spell_out: bool) -> Program:
        inference, nodes, inputs, outputs = self.inference, self.nodes, self.inputs, self.outputs.values()
        model, read = inference.model, dict.fromkeys([*outputs, *(each for node in nodes for each in walk.reads(node))])
        weights = [value for value in read if value.const_value is not None and value not in inputs]
        inner = [each for node in nodes for each in walk.with_inner_nodes(node)]
        calls = model.ir.functions and any(node.op_identifier() in model.ir.functions for node in inner)
        types = {fact.dtype for fact in inputs.values()} | constants.dtypes_of(inner, weights)
        rounds, proto = not types.isdisjoint(dtypes.HALVES), _empty_model(model, inner)
        instruments = Instruments(model, inference, rounds, sums_exactly, spell_out, self.branches, self.trap)
        proto.graph.node.extend(instruments.nodes(nodes, (_serialised(node, inference) for node in nodes)))
        for value, fact in inputs.items():
            type_ = fact.to_proto(lambda dim: dim if isinstance(dim, int) else None)
            proto.graph.input.add(name=str(value.name), type=type_)
        proto.graph.initializer.extend(map(instrumentation.tensor, weights))
        made = {value for node in nodes if node.op_type != "Constant" for value in node.outputs}
        for index, value in enumerate(outputs):
            name, dtype = f"onnxrecipe result {index}", inference[value].dtype if types - dtypes.IN_NUMPY else None
            if dtype is not None and dtype not in dtypes.IN_NUMPY:
                proto.graph.node.append(make_node("Cast", [str(value.name)], [name], to=onnx.TensorProto.FLOAT))
            elif value in made:
                made.remove(value)  # it can be an output only once
                name = str(value.name)
            else:
                proto.graph.node.add(op_type="Identity", input=[str(value.name)], output=[name])
            proto.graph.output.add(name=name)
        for function in model.ir.functions.values() if calls else ():
            proto.functions.append(ir.serde.serialize_function(function))
            instruments.scope(function.graph, proto.functions[-1])
        stash.restore(protos.parts(proto))
        _widen_ends(proto.graph)
        return Program(proto, model.store)


def _are_judges(engines: Sequence[Engine]) -> bool:
    return all(engine.is_judge for engine in engines)


def _empty_model(model: Model, nodes: Sequence[ir.Node]) -> onnx.ModelProto:
    opset = next((node.version for node in nodes if node.version), None) or model.opset() or _WIDELY_RUN
    if opset > _WIDELY_RUN and all(map(model.has_schema, nodes)):
        opset = max([_WIDELY_RUN, *(op.version for node in nodes if not node.domain and (op := model.op_of(node)))])
    imports = {node.domain: model.opset(node.domain) or 1 for node in nodes} | {**model.graph.opset_imports, "": opset}
    ir_version = min(model.ir.ir_version, opsets.ir_version_for(max(opset, _WIDELY_RUN)))
    proto = onnx.ModelProto(ir_version=max(ir_version, opsets.FIRST_IR_WITHOUT_LISTED_WEIGHTS))
    proto.opset_import.extend(onnx.helper.make_opsetid(*item) for item in imports.items())
    proto.graph.name = "part"
    return proto


def _serialised(node: ir.Node, inference: Inference) -> onnx.NodeProto:
    """In a function, with the attributes that its caller gives."""
    proto = ir.serde.serialize_node(node)
    if any(attribute.is_ref() for attribute in node.attributes.data.values()):
        proto.ClearField("attribute")
        proto.attribute.extend(map(ir.serde.serialize_attribute, inference.attributes_of(node).values()))
    return proto


def _widen_ends(proto: onnx.GraphProto) -> None:
    """Inputs and outputs of a type that numpy lacks, such as bfloat16, go in and out as float32."""
    weights = {weight.name for weight in proto.initializer}
    for is_input, infos in ((True, proto.input), (False, proto.output)):
        for info_proto in infos:
            name, dtype = info_proto.name, info_proto.type.tensor_type.elem_type
            if dtype and dtype not in dtypes.IN_NUMPY and name not in weights:
                info_proto.name, info_proto.type.tensor_type.elem_type = name + AS_FLOAT, onnx.TensorProto.FLOAT
                if is_input:
                    proto.node.insert(0, make_node("Cast", [info_proto.name], [name], to=dtype))
                else:
                    proto.node.append(make_node("Cast", [name], [info_proto.name], to=onnx.TensorProto.FLOAT))
