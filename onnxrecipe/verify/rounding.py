"""Checks a model whose precision changed."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from onnxrecipe.errors import UndecidedError
from onnxrecipe.verify import models
from onnxrecipe.verify.models import Snapshot
from onnxrecipe.verify.runtime import RunError, Runtime
from onnxrecipe.verify.samples import ChangedError

_LARGEST = 65504.0
_STANDS_FOR_INFINITY = 1e9  # attention masks use such numbers, and any huge one does as well
_USUAL_ERROR = 0.05


def require_close(before: Snapshot, after: Snapshot, runtime: Runtime, tolerance: float | None) -> str:
    """Noise can sway a model far more than its real data does, so only a stated tolerance refuses."""
    try:
        return models.require_same(before, after, runtime, {}, tolerance or _USUAL_ERROR)
    except ChangedError as error:
        if error.broken or tolerance is not None:
            raise
        raise UndecidedError(f"on seeded inputs, {error}; try real data with `onnxrecipe verify --inputs`") from None


def require_range(before: Snapshot, after: Snapshot, runtime: Runtime, tensors: Sequence[str]) -> str:
    """On a CPU, onnxruntime computes much of float16 in float32, so an overflow would not show in the outputs."""
    probed, peaks = before.probing(tensors, _peak)
    try:
        _, results = models.first_run(probed, runtime)
    except RunError as error:
        raise UndecidedError(f"onnxruntime cannot run the original: {error}") from None
    for name, peak in peaks.items():
        if any(result[peak] > _LARGEST for result in results):
            raise ChangedError(f"the result of node {before.makers()[name]} is too large for float16")
    return "no tensor overflows"


def _peak(name: str, stem: str) -> list[onnx.NodeProto]:
    """Nodes that find the largest magnitude in a tensor, masks aside."""
    make = onnx.helper.make_node
    limit = onnx.helper.make_tensor("limit", onnx.TensorProto.FLOAT, [], [_STANDS_FOR_INFINITY])
    return [
        make("Constant", [], [f"{stem} limit"], value=limit),
        make("Abs", [name], [f"{stem} size"]),
        make("Less", [f"{stem} size", f"{stem} limit"], [f"{stem} counts"]),
        make("Cast", [f"{stem} counts"], [f"{stem} factor"], to=onnx.TensorProto.FLOAT),
        make("Mul", [f"{stem} size", f"{stem} factor"], [f"{stem} counted"]),
        make("ReduceMax", [f"{stem} counted"], [stem], keepdims=0),
    ]
