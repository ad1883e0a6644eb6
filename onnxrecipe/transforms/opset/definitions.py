"""The ops that ONNX defines by other ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import onnx
import onnx_ir as ir

from onnxrecipe.analysis import settings
from onnxrecipe.errors import FitError, gist
from onnxrecipe.graph import walk
from onnxrecipe.spec.classes import RANDOM
from onnxrecipe.spec.ops import Op
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.copying import Copier
from onnxrecipe.transforms.opset import callers

_Schema: TypeAlias = Any  # onnx's type stubs lack all that a schema has for functions
_HALF = ir.DataType.FLOAT16
# Their sums overflow float16 long before their results do.
_WIDENED = ("Attention", "CausalConvWithState", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


def has_definition(op: Op | None) -> bool:
    """That of Bernoulli draws a 1 with the chance of a 0, and no check could tell. So random ops have none."""
    return op is not None and op.schema is not None and op.name not in RANDOM and bool(_opsets(op.schema))


def _opsets(schema: _Schema) -> list[int]:
    """It may be written out for several."""
    return sorted({*schema.function_opset_versions, *schema.context_dependent_function_opset_versions})


def spell_out(builder: Builder, node: ir.Node) -> dict[ir.Value, ir.Value]:
    """Build a tensor for each output of a node. Nodes of another opset than the model's wait to be converted."""
    op = builder.model.op_of(node)
    assert op is not None and op.schema is not None
    is_widened = op.name in _WIDENED and _float_type(builder, node) == _HALF
    inputs = [_widened(builder, value) if value and is_widened else value for value in node.inputs]
    if op.name in _STEADY and _float_type(builder, node):
        results = {node.outputs[0]: _STEADY[op.name](builder, node, inputs[0])}
    else:
        results = _as_written(builder, node, op, inputs, is_widened)
    return {old: builder.op("Cast", new, to=int(_HALF)) if is_widened else new for old, new in results.items()}


def _as_written(
    builder: Builder, node: ir.Node, op: Op, inputs: Sequence[ir.Value | None], is_widened: bool
) -> dict[ir.Value, ir.Value]:
    model, written = builder.model, _opsets(op.schema)
    assert op.schema is not None
    opset = max((each for each in written if each <= (model.opset(op.domain) or 0)), default=written[0])
    proto = onnx.FunctionProto.FromString(_written_for(builder, node, op.schema, opset, is_widened))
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
    return dict(zip(defined, copier.copy(builder, function.graph, inputs), strict=True))


def _widened(builder: Builder, value: ir.Value) -> ir.Value:
    is_half = callers.common_fact(builder.model, builder.graph, value).dtype == _HALF
    return builder.op("Cast", value, to=int(ir.DataType.FLOAT)) if is_half else value


def _float_type(builder: Builder, node: ir.Node) -> ir.DataType | None:
    dtype = callers.common_fact(builder.model, builder.graph, walk.reads(node)[0]).dtype
    return dtype if dtype is not None and dtype.is_floating_point() else None


def _softplus(builder: Builder, node: ir.Node, x: ir.Value | None) -> ir.Value:
    op = builder.op
    return op("Add", op("Relu", x), op("Log", op("Add", op("Exp", op("Neg", op("Abs", x))), 1)))


def _log_sum_exp(builder: Builder, node: ir.Node, x: ir.Value | None) -> ir.Value:
    """The largest value is taken out first. It is clipped, since a row of infinities would give inf - inf."""
    op, reduced = builder.op, settings.stated(node, builder.model.op_of(node), 1)
    dtype = _float_type(builder, node)
    bound = float((dtype if dtype in (ir.DataType.DOUBLE, ir.DataType.BFLOAT16) else ir.DataType.FLOAT).max)

    def largest(**others: object) -> ir.Value:
        return op("Clip", op("ReduceMax", x, **reduced | others), min=-bound, max=bound)

    shift = largest(keepdims=1)
    rest = op("Log", op("ReduceSum", op("Exp", op("Sub", x, shift)), **reduced))
    return op("Add", rest, largest() if "keepdims" in reduced and not node.attributes["keepdims"].value else shift)


# ONNX's own formulas for these overflow where no runtime does: that of Softplus from 89 on.
_STEADY = {"Softplus": _softplus, "ReduceLogSumExp": _log_sum_exp}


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


def _written_for(builder: Builder, node: ir.Node, schema: _Schema, opset: int, is_widened: bool) -> bytes:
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
        if fact and is_widened and fact.dtype == _HALF:
            fact = fact._replace(dtype=ir.DataType.FLOAT)
        types.append(fact.to_proto().SerializeToString() if fact else b"")
    try:
        call = ir.serde.serialize_node(node).SerializeToString()
        return bytes(schema.get_context_dependent_function_with_opset_version(opset, call, types))
    except (RuntimeError, ValueError, IndexError) as error:
        raise FitError(f"ONNX does not define {node.op_type} for these inputs and attributes: {gist(error)}") from None
