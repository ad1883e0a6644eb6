"""Edit ONNX models with YAML recipes. This file is the whole public API."""

from typing import TYPE_CHECKING

from onnxrecipe.errors import Error, FitError, InputError

if TYPE_CHECKING:
    from onnxrecipe.commands.api import apply, diff, inspect, probe, test, verify
    from onnxrecipe.commands.diffing import Diff
    from onnxrecipe.commands.examining import Examination
    from onnxrecipe.commands.inspecting import Inspection
    from onnxrecipe.commands.probing import Probe
    from onnxrecipe.commands.results import Result
    from onnxrecipe.commands.testing import TestRun
    from onnxrecipe.commands.verifying import Comparison

__all__ = [
    "Comparison",
    "Diff",
    "Error",
    "Examination",
    "FitError",
    "InputError",
    "Inspection",
    "Probe",
    "Result",
    "TestRun",
    "apply",
    "diff",
    "inspect",
    "probe",
    "test",
    "verify",
]


def __getattr__(name: str) -> object:
    """Import onnx only when it is needed, so that `--help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'onnxrecipe' has no attribute {name!r}")
    from onnxrecipe.commands import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
