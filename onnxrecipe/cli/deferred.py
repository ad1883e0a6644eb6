"""Puts off the import of sympy, which most runs never need.

onnx-ir imports sympy, which takes longer than all the rest of a small edit. Only models with dynamic
dims use it. importlib's LazyLoader is no help: in Python 3.11, an `import` statement sets it off.
"""

from __future__ import annotations

import importlib
import sys
from functools import partial
from types import ModuleType

# onnx-ir puts these into a table as it is imported, to call them later. Any other name imports sympy at once.
_ONLY_CALLED = ("Max", "Min", "Mod", "floor", "sqrt")


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> object:
        return partial(self._call, name) if name in _ONLY_CALLED else getattr(self._import(), name)

    def _call(self, name: str, *arguments: object, **keywords: object) -> object:
        return getattr(self._import(), name)(*arguments, **keywords)

    def _import(self) -> ModuleType:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        real = importlib.import_module(self.__name__)
        vars(self).update(vars(real))
        return real


def postpone_sympy() -> None:
    sys.modules.setdefault("sympy", _StandIn("sympy"))
