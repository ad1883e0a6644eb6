"""The ops that ONNX defines by other ops."""

from __future__ import annotations

from typing import Any, TypeAlias

import onnx
import onnx_ir as ir

from onnxrecipe.errors import FitError, gist
from onnxrecipe.spec.ops import RANDOM, Op
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.copying import Copier
from onnxrecipe.transforms.opset import callers

_Schema: TypeAlias = Any  # onnx's type stubs lack all that a schema has for functions


def has_definition(op: Op | None) -> bool:
    """That of Bernoulli draws a 1 with the chance of a 0, and no check could tell. So random ops have none."""
    return op is not None and op.schema is not None and op.name not in RANDOM and bool(_opsets(op.schema))


def _opsets(schema: _Schema) -> list[int]:
    """It may be written out for several."""
    return sorted({*schema.function_opset_versions, *schema.context_dependent_function_opset_versions})


def spell_out(builder: Builder, node: ir.Node) -> dict[ir.Value, ir.Value]:
    """Build a tensor for each output of a node. Nodes of another opset than the model's wait to be converted."""
    model, op = builder.model, builder.model.op_of(node)
    assert op is not None and op.schema is not None
    written = _opsets(op.schema)
    opset = max((each for each in written if each <= (model.opset(op.domain) or 0)), default=written[0])
    proto = onnx.FunctionProto.FromString(_written_for(builder, node, op.schema, opset))
    made = {name for each in proto.node for name in each.output}
    defined = {value: name for value, name in zip(node.outputs, proto.output, strict=False) if name in made}
    if not made or any(model.is_used(value) for value in node.outputs if value not in defined):
        raise FitError(f"ONNX does not define {op.name} for these inputs and attributes")
    proto.output[:] = defined.values()  # it lists all that the op can have
    _stabilize_variance(proto)
    function = ir.serde.deserialize_function(proto)
    defaults = (each.default_value for each in op.schema.attributes.values() if each.default_value.type)
    attributes = {each.name: each for each in map(ir.serde.deserialize_attribute, defaults)} | node.attributes.data
    copier = Copier(attributes, function.opset_imports.get("", opset), folds=True)
    return dict(zip(defined, copier.copy(builder, function.graph, node.inputs), strict=True))


def _stabilize_variance(function: onnx.FunctionProto) -> None:
    """The norms are defined with E[x^2] - E[x]^2, which has no digit left for values of 5000 +- 1."""
    makers = {node.output[0]: node for node in function.node}
    if not makers.keys() >= {"Square", "MeanOfSquare", "Var", "Deviation"}:
        return
    makers["Square"].input[:] = ["Deviation", "Deviation"]
    makers["Var"].CopyFrom(onnx.helper.make_node("Identity", ["MeanOfSquare"], ["Var"]))
    nodes = [node for node in function.node if node.output[0] not in ("Deviation", "SquareOfMean")]
    nodes.insert(nodes.index(makers["Square"]), makers["Deviation"])
    del function.node[:]
    function.node.extend(nodes)


def _written_for(builder: Builder, node: ir.Node, schema: _Schema, opset: int) -> bytes:
    if opset not in schema.context_dependent_function_opset_versions:
        return bytes(schema.get_function_with_opset_version(opset))
    if any(attribute.is_ref() for attribute in node.attributes.values()):
        raise FitError(
            f"the definition of {node.op_type} depends on what the function's caller sets; `inline` that first"
        )
    types = []
    for value in node.inputs:
        fact = value and callers.common_fact(builder.model, builder.graph, value)
        if value and fact and fact.dtype is None and fact.container is None:
            raise FitError(f"the definition of {node.op_type} depends on the type of an input, which is not known")
        types.append(fact.to_proto().SerializeToString() if fact else b"")
    try:
        call = ir.serde.serialize_node(node).SerializeToString()
        return bytes(schema.get_context_dependent_function_with_opset_version(opset, call, types))
    except (RuntimeError, ValueError, IndexError) as error:
        raise FitError(f"ONNX does not define {node.op_type} for these inputs and attributes: {gist(error)}") from None
