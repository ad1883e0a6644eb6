"""Puts off imports that a library makes at once, and that most runs never need.

onnx-ir imports sympy, which takes longer than all the rest of a small edit. Only models with dynamic
dims use it. importlib's LazyLoader is no help: in Python 3.11, an `import` statement sets it off.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        real = importlib.import_module(self.__name__)
        vars(self).update(vars(real))
        return getattr(real, name)


def postpone(*names: str) -> None:
    """Each module is imported when something in it is first used."""
    for name in names:
        sys.modules.setdefault(name, _StandIn(name))
