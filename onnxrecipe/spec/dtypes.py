"""Element types, by the names that recipes use."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

Array = NDArray[Any]

_ALIASES = {"float32": ir.DataType.FLOAT, "float64": ir.DataType.DOUBLE}
_NAMES = {dtype: dtype.name.lower() for dtype in ir.DataType if dtype} | {v: k for k, v in _ALIASES.items()}
BY_NAME = {dtype.name.lower(): dtype for dtype in _NAMES} | _ALIASES
HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
IN_NUMPY = {dtype for dtype in _NAMES if dtype.numpy().isbuiltin == 1}  # the others come from ml_dtypes


def name(dtype: ir.DataType | None) -> str:
    return _NAMES.get(dtype, "?") if dtype else "?"


def of(array: Array) -> ir.DataType:
    return ir.DataType.STRING if array.dtype.kind in "OUS" else ir.DataType.from_numpy(array.dtype)
