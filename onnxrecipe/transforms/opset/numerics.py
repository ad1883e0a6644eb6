"""Ops whose changes concern element types: casts, quantization, bounds, and operands that had to be of one type."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.errors import FitError
from onnxrecipe.spec import dims, dtypes
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.transforms.opset.draft import Adapter, Draft, Results

_Type = ir.DataType
_HALVES = (_Type.FLOAT16, _Type.BFLOAT16)
_CLIP_WITH_FLOAT32_DEFAULTS = 6


def _retype(draft: Draft, name: str, dtype: ir.DataType | None) -> None:
    """Give an input another type, if no value changes by that. Otherwise the check of types refuses the node."""
    value = draft.input(name)
    have = draft.fact(value).dtype
    if value is None or have is None or dtype is None or have == dtype:
        return
    if constants.is_const(draft.model, value):
        array = constants.read(draft.model, value)
        with np.errstate(all="ignore"):
            converted = array.astype(dtype.numpy())
        if converted.tolist() == array.tolist():  # Python compares an integer with a float exactly
            draft.settings[name] = draft.builder.constant(converted, name)
    elif have.bitwidth < dtype.bitwidth and np.can_cast(have.numpy(), dtype.numpy()):
        draft.settings[name] = draft.builder.op("Cast", value, to=int(dtype))


def _pow(draft: Draft) -> None:
    exponent = draft.fact(draft.input("Y")).dtype
    if draft.falls_below(12) or (draft.falls_below(15) and exponent == _Type.BFLOAT16):
        _retype(draft, "Y", draft.dtype if draft.target < 12 else _Type.FLOAT)


def _int64_indices(draft: Draft) -> None:
    if draft.falls_below(29):
        _retype(draft, "indices", _Type.INT64)


def _modulo(draft: Draft) -> None:
    if draft.falls_below(28) and draft.dtype and draft.dtype.is_floating_point() and not all(draft.each("fmod")):
        raise FitError("Mod of floats needs fmod=1 there")


def _clip(draft: Draft) -> None:
    """An absent bound is the largest value of the input's type. From opset 6 to 10, it is the largest float32."""
    had_float32_bounds = draft.old.version == _CLIP_WITH_FLOAT32_DEFAULTS
    if had_float32_bounds == (draft.new.version == _CLIP_WITH_FLOAT32_DEFAULTS):
        return
    dtype = draft.dtype
    if dtype not in (_Type.FLOAT16, _Type.DOUBLE):
        return
    largest = np.finfo(np.float32 if had_float32_bounds else dtype.numpy()).max
    for name, bound in (("min", -largest), ("max", largest)):
        if draft.is_stated(name) or draft.call.given(name) is not None:
            continue
        if name in draft.new.positions:
            draft.settings[name] = draft.like_data(bound)
        else:
            with np.errstate(over="ignore"):
                draft.settings[name] = np.float32(bound)


def _cast(draft: Draft) -> None:
    """`saturate` and `round_mode` concern only the 8-bit floats that came with them, which older versions lack."""
    draft.drop(*(name for name in ("saturate", "round_mode") if name not in draft.new.attributes))


def _cast_like(draft: Draft) -> None:
    _cast(draft)
    if draft.new.name == "Cast":
        dtype = draft.fact(draft.input("target_type")).dtype
        if dtype is None:
            raise FitError("CastLike exists from opset 15 on, and the type that it casts to is not known")
        draft.drop("target_type")
        draft.settings["to"] = int(dtype)


def _per_tensor(draft: Draft) -> None:
    if draft.falls_below(13):
        if dims.product(draft.call.shape(1)) != 1:
            raise FitError(f"{draft.old.name} takes one scale for the whole tensor before opset 13")
        draft.drop("axis")


def _dequantize(draft: Draft) -> None:
    _per_tensor(draft)
    scale = draft.fact(draft.input("x_scale")).dtype
    if draft.falls_below(23) and all(each in (0, scale) for each in draft.each("output_dtype")):
        draft.drop("output_dtype")


def _quantize(draft: Draft) -> None:
    _per_tensor(draft)
    _cast(draft)
    scale = draft.fact(draft.input("y_scale")).dtype
    if draft.falls_below(23) and all(each in (0, scale) for each in draft.each("precision")):
        draft.drop("precision")
    if draft.crosses(19) or draft.falls_below(23):
        has_one_type = draft.new.inputs[0].type_name == draft.new.inputs[1].type_name
        if has_one_type or (draft.dtype in _HALVES and draft.falls_below(19)):
            _retype(draft, "x", scale)  # the division is done in the type of the scale
    if draft.falls_below(21) and "output_dtype" in draft.settings:
        if "y_zero_point" not in draft.settings and draft.get("output_dtype") not in (0, _Type.UINT8):
            draft.settings["y_zero_point"] = _zeros_like_scale(draft, _Type(draft.get("output_dtype")))
        draft.drop("output_dtype")


def _zeros_like_scale(draft: Draft, dtype: ir.DataType) -> ir.Value:
    shape = draft.call.shape(1)
    if any(map(dims.is_symbolic, shape)):
        raise FitError(f"QuantizeLinear to {dtypes.name(dtype)} needs a zero point there, and its shape is not known")
    zeros: Array = np.zeros(shape, dtype.numpy())
    return draft.builder.constant(zeros, "y_zero_point")


def _mean_variance_normalization(draft: Draft) -> Results | None:
    """Opset 29 lets an empty list stand for all axes, and computes narrow floats in float32."""
    if draft.new.version == 13 and not draft.is_stated("axes"):
        draft.settings["axes"] = draft.get("axes")  # onnx's checker cannot apply the default to this version's body
    if not draft.falls_below(29):
        return None
    if [] in draft.each("axes"):
        draft.settings["axes"] = draft.get("axes") or list(range(draft.rank))
    if draft.dtype not in _HALVES:
        return None
    draft.settings["X"] = draft.builder.op("Cast", draft.settings["X"], to=int(_Type.FLOAT))
    return [draft.builder.op("Cast", draft.build()[0], to=int(draft.dtype))]


ADAPTERS: dict[str, Adapter] = {
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "DequantizeLinear": _dequantize,
    "GatherND": _int64_indices,
    "MeanVarianceNormalization": _mean_variance_normalization,
    "Mod": _modulo,
    "Pow": _pow,
    "QuantizeLinear": _quantize,
    "ScatterND": _int64_indices,
}
