"""Where a model's weights are kept, and whether they are listed as inputs."""

from __future__ import annotations

import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.errors import FitError, count
from onnxrecipe.files import writing
from onnxrecipe.files.store import Storage, may_be_setting
from onnxrecipe.graph import editor, stash
from onnxrecipe.graph.model import Model

_OUTSIDE_FROM = 1024  # bytes, as in onnx's own `save`


def store(model: Model, storage: Storage) -> list[str]:
    """Returns lines for the report."""
    if storage == "inline" and constants.total_bytes(model) > writing.PROTOBUF_LIMIT:
        raise FitError(writing.TOO_LARGE_FOR_ONE_FILE)
    before = _outside(model, model.store.storage)
    for weight in (each for graph in model.graphs() for each in graph.initializers.values()):
        if storage == "external" and weight.const_value is not None and _can_be_set_aside(model, weight.const_value):
            editor.set_aside(model, weight)
    after = _outside(model, storage)
    editor.set_storage(model, storage, is_change=after != before)
    if storage == "external" and not after:
        return [f"no weight has {_OUTSIDE_FROM:,} bytes, so there is no data file"]
    return (
        [f"{count(max(before, after), 'tensor')} in {'a data file' if after else 'the one file'}"]
        if after != before
        else []
    )


def _outside(model: Model, storage: Storage | None) -> int:
    return sum(blob.goes_outside(storage) for blob in map(model.store.blob, constants.all_stored(model)) if blob)


def _can_be_set_aside(model: Model, tensor: ir.TensorProtocol) -> bool:
    is_plain = tensor.dtype != ir.DataType.STRING and not stash.is_sparse(tensor) and model.store.blob(tensor) is None
    return (
        is_plain
        and tensor.nbytes >= _OUTSIDE_FROM
        and not may_be_setting(tensor.dtype, len(tensor.shape), tensor.nbytes)
    )


def list_as_inputs(model: Model, listed: bool) -> list[str]:
    """Returns lines for the report."""
    defaults = len(model.graph.inputs) - len(model.inputs)
    others = len(model.graph.initializers) - defaults if editor.list_weights(model, listed) else 0
    if listed:
        return [f"listed {count(others, 'weight')} as inputs"] if others else []
    editor.set_interface(model, inputs=model.inputs)
    return [f"took {count(defaults + others, 'weight')} out of the inputs"] if defaults + others else []
