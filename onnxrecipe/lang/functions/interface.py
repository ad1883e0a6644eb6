"""Functions that give the model a further input or output."""

from __future__ import annotations

import onnx_ir as ir

from onnxrecipe.errors import FitError
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.functions.arrays import dtype_named, shape_given
from onnxrecipe.lang.functions.table import function
from onnxrecipe.lang.values import Value, show
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms import interface

NAMES = ("new_input", "new_output")


def _text(name: Value) -> str:
    if not isinstance(name, str) or not name:
        raise FitError(f"a name in quotes is needed, not {show(name)}")
    return name


@function
def _new_input(env: Env, name: Value, shape: Value, dtype: Value = "float32") -> ir.Value:
    assert env.builder is not None
    return interface.new_input(env.builder, _text(name), Fact(dtype_named(dtype), shape_given(env, shape)))


@function
def _new_output(env: Env, name: Value, x: Value) -> ir.Value:
    assert env.builder is not None
    return interface.new_output(env.builder, _text(name), env.builder.tensor(x))
