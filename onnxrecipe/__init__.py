"""Edit ONNX models with YAML recipes. This file is the whole public API."""

from typing import TYPE_CHECKING

from onnxrecipe.errors import Error, FitError, InputError

if TYPE_CHECKING:
    from onnxrecipe.runner.api import apply, diff, inspect, test, verify
    from onnxrecipe.runner.applying import Result
    from onnxrecipe.runner.diffing import Diff
    from onnxrecipe.runner.inspecting import Inspection
    from onnxrecipe.runner.testing import TestRun
    from onnxrecipe.runner.verifying import Comparison

__all__ = [
    "Comparison",
    "Diff",
    "Error",
    "FitError",
    "InputError",
    "Inspection",
    "Result",
    "TestRun",
    "apply",
    "diff",
    "inspect",
    "test",
    "verify",
]


def __getattr__(name: str) -> object:
    """Import onnx only when it is needed, so that `--help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'onnxrecipe' has no attribute {name!r}")
    from onnxrecipe.runner import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
