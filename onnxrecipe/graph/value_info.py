"""What a model says of its own tensors. That may be stale; `analysis.shapes` works out what holds."""

from __future__ import annotations

import onnx_ir as ir

from onnxrecipe.graph import stash
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import UNKNOWN, Fact

TRUSTED = "onnxrecipe.trusted"  # in a value's `meta`


def declared(value: ir.Value) -> Fact:
    if isinstance(value.type, ir.TensorType):
        shape = None
        if value.shape is not None:
            shape = tuple(dims.parse(dim if isinstance(dim, int) else dim.value) for dim in value.shape)
        return Fact(value.type.dtype or None, shape)
    if value.type is not None:
        return Fact(container=ir.serde.serialize_value(value, name="_").type.SerializeToString())
    stashed = value.metadata_props.get(stash.TYPE_KEY)
    return Fact(container=bytes.fromhex(stashed)) if stashed else UNKNOWN


def is_trusted(value: ir.Value) -> bool:
    """Whether a recipe vouches for the annotation, so that inference may build on it."""
    return value.type is not None and bool(value.meta.get(TRUSTED))
