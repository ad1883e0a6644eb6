"""Edit ONNX models with YAML recipes. This file is the whole public API."""

from typing import TYPE_CHECKING

from onnxrecipe.errors import Error, FitError, InputError

if TYPE_CHECKING:
    from onnxrecipe.runner.applying import Result, apply

__all__ = ["Error", "FitError", "InputError", "Result", "apply"]


def __getattr__(name: str) -> object:
    """Import onnx only when it is needed, so that `--help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'onnxrecipe' has no attribute {name!r}")
    from onnxrecipe.runner import applying

    return getattr(applying, name)
