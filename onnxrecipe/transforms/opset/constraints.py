"""Holds a node against the type constraints of an op's version. Newer versions add types, but also drop or tie some."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

import onnx
import onnx_ir as ir

from onnxrecipe.errors import FitError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dtypes
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.ops import Op
from onnxrecipe.transforms.opset import callers

_Formal = onnx.defs.OpSchema.FormalParameter


@cache
def only_widen(old: Op, new: Op) -> bool:
    """Whether `new` allows all types that `old` does. Then there is no need to infer any."""
    assert old.schema is not None and new.schema is not None
    pairs = [
        *zip(old.schema.inputs, new.schema.inputs, strict=False),
        *zip(old.schema.outputs, new.schema.outputs, strict=False),
    ]
    ties = {(after.type_str, before.type_str) for before, after in pairs}
    is_newly_tied = len(ties) > len(dict(ties))
    return not is_newly_tied and all(set(before.types) <= set(after.types) for before, after in pairs)


def check(model: Model, graph: ir.Graph, node: ir.Node, op: Op, outputs: Sequence[ir.Value]) -> None:
    """Raise FitError if `op` cannot have the inputs of `node` and outputs like these. An unknown type passes."""
    assert op.schema is not None
    # An output that nothing reads may change its type, as the mask of a Dropout does.
    results = [value if index == 0 or model.is_used(value) else None for index, value in enumerate(outputs)]
    tensors = [
        *_with_formals("take", op.schema.inputs, node.inputs),
        *_with_formals("give", op.schema.outputs, results),
    ]
    for branch in walk.bodies(node) if op.name == "If" else ():
        tensors += _with_formals("give", op.schema.outputs, list(branch.outputs))
    for facts in zip(*(callers.facts(model, graph, value) for _, _, value in tensors), strict=True):  # in each call
        tied: dict[str, tuple[str, ir.DataType]] = {}
        for (verb, formal, _), fact in zip(tensors, facts, strict=True):
            spelled = _spelled(fact.to_proto()) if fact.container else _spelled_tensor(fact.dtype)
            if spelled and spelled not in formal.types:
                raise FitError(f"{op.name} does not {verb} {_shown(fact)} there")
            if fact.dtype and formal.is_homogeneous and verb == "take":
                first, dtype = tied.setdefault(formal.type_str, (formal.name, fact.dtype))
                if dtype != fact.dtype:
                    raise FitError(f"{op.name} takes {first} and {formal.name} only of one type there")


def _with_formals(
    verb: str, formals: Sequence[_Formal], values: Sequence[ir.Value | None]
) -> Iterator[tuple[str, _Formal, ir.Value]]:
    for index, value in enumerate(values):
        if value is not None and formals:
            yield verb, formals[min(index, len(formals) - 1)], value


def _shown(fact: Fact) -> str:
    return str(fact) if fact.container else dtypes.name(fact.dtype)


def _spelled_tensor(dtype: ir.DataType | None) -> str:
    return f"tensor({dtype.name.lower()})" if dtype else ""


def _spelled(type_: onnx.TypeProto) -> str:
    """A type as schemas spell it. Empty if it is not known in full, or holds a map."""
    for field, word in (("sequence_type", "seq"), ("optional_type", "optional")):
        if type_.HasField(field):
            inner = _spelled(getattr(type_, field).elem_type)
            return inner and f"{word}({inner})"
    return _spelled_tensor(ir.DataType(type_.tensor_type.elem_type))
