"""Asks onnx about one node at a time.

It gets a scratch node with safe dim names, so that it cannot misread a name like `batch-size`. Dims that it cannot
tell come back as None.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import onnx
import onnx_ir as ir

from onnxrecipe.analysis.shape_rules import ConflictError
from onnxrecipe.errors import gist
from onnxrecipe.files import protos
from onnxrecipe.spec import ops
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.facts import UNKNOWN, Fact

# What onnx's C++ raises for a node or a model that it rejects.
ONNX_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError, IndexError)
# The bytes of the largest node whose answer is kept. The cache outlives a model, and a tree ensemble is one node.
_LARGEST_KEPT = 1024


def scratch_node(call: Call, inputs: Sequence[object], present: Sequence[bool]) -> onnx.NodeProto:
    """The call by itself, with made-up names. An input that is None, or an output that is not present, has none."""
    return onnx.NodeProto(
        op_type=call.op.name,
        domain=call.op.domain,
        input=["" if item is None else f"input {index}" for index, item in enumerate(inputs)],
        output=[f"output {index}" if wanted else "" for index, wanted in enumerate(present)],
        attribute=[ir.serde.serialize_attribute(attribute) for attribute in call.attributes.values()],
    )


class _Names:
    """Safe names for symbolic dims, and the way back."""

    def __init__(self) -> None:
        self._names: dict[Dim, str] = {}
        self.dims: dict[str, Dim] = {}

    def __call__(self, dim: Dim) -> int | str:
        if isinstance(dim, int):
            return dim
        name = self._names.setdefault(dim, f"dim{len(self._names)}")
        self.dims[name] = dim
        return name

    def put_into(self, fact: Fact) -> Fact:
        """The fact as onnx gets it: without symbols, and with its values only if all are numbers."""
        shape = fact.shape and tuple(map(self, fact.shape))
        return Fact(fact.dtype, shape, fact.data if fact.is_concrete else None, fact.container)


def ask_onnx(
    call: Call, inputs: Sequence[Fact | None], present: Sequence[bool], opsets: Mapping[str, int]
) -> list[Fact]:
    """`present` tells which outputs the node has. ConflictError says that it cannot run."""
    try:
        return _ask_onnx(call, inputs, present, opsets)
    except ConflictError as conflict:
        # onnx also fails on some nodes that do run: on settings in int32, and where a dynamic dim has to be 1.
        if "ParseData" in str(conflict):
            return _ask_onnx(call, [fact and fact._replace(data=None) for fact in inputs], present, opsets)
        ones = {symbol: 1 for fact in inputs if fact for symbol in fact.symbols()}
        if not ones:
            raise
        try:
            results = _ask_onnx(call, [fact and fact.substitute(ones) for fact in inputs], present, opsets)
        except ConflictError:
            raise conflict from None
        return [Fact(fact.dtype) for fact in results]


def _ask_onnx(
    call: Call, inputs: Sequence[Fact | None], present: Sequence[bool], opsets: Mapping[str, int]
) -> list[Fact]:
    names = _Names()
    node = scratch_node(call, inputs, present).SerializeToString()
    given = tuple([fact and names.put_into(fact) for fact in inputs])
    ask = _output_types if len(node) <= _LARGEST_KEPT else _output_types.__wrapped__
    return [_from_proto(type_, names) for type_ in ask(call.op, node, given, tuple(opsets.items()))]


@lru_cache(1024)
def _output_types(
    op: ops.Op, node_bytes: bytes, inputs: tuple[Fact | None, ...], opsets: tuple[tuple[str, int], ...]
) -> list[onnx.TypeProto]:
    """Most questions recur, with other symbols under the same safe names."""
    assert op.schema is not None
    node = onnx.NodeProto.FromString(node_bytes)
    given = {name: fact for name, fact in zip(node.input, inputs, strict=True) if fact is not None}
    try:
        types = onnx.shape_inference.infer_node_outputs(
            op.schema,
            node,
            {name: fact.to_proto(lambda dim: dim) for name, fact in given.items()},
            {name: protos.from_array(fact.array()) for name, fact in given.items() if fact.data is not None},
            opset_imports=[onnx.helper.make_opsetid(*item) for item in opsets],
        )
    except ONNX_ERRORS as error:
        raise ConflictError(re.sub(r"\[\w+Error\] ", "", gist(error))) from None
    return [types.get(name, onnx.TypeProto()) for name in node.output]


def _from_proto(type_: onnx.TypeProto, names: _Names) -> Fact:
    if type_.WhichOneof("value") is None:
        return UNKNOWN
    if not type_.HasField("tensor_type"):
        _forget_names(type_)
        return Fact(container=type_.SerializeToString())
    tensor = type_.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else names.dims.get(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return Fact(ir.DataType(tensor.elem_type) or None, shape if tensor.HasField("shape") else None)


def _forget_names(type_: onnx.TypeProto) -> None:
    """A safe name means nothing at the next node."""
    for dim in type_.tensor_type.shape.dim:
        dim.ClearField("dim_param")
    for kind in ("sequence_type", "optional_type"):
        if type_.HasField(kind):
            _forget_names(getattr(type_, kind).elem_type)
