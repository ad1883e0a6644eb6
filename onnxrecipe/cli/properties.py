"""Lets the fields of onnx-ir's nodes and tensors be read without a call.

Most are properties that only hand on a slot, as `Node.inputs` does with `_inputs`. A rule reads over a hundred of
them for each match, and on a large graph those calls are a tenth of the command. This changes classes that are not
ours, so only the command line does it.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from types import FunctionType, MemberDescriptorType
from typing import Any

import onnx_ir as ir


def inline_onnx_ir() -> None:
    for cls in (ir.Node, ir.Value, ir.Attr):
        inline(cls)


def inline(cls: type) -> None:
    """Put the slot itself in the place of each property that only hands it on. One whose setter does more keeps that.

    This is told from the property's code, so a getter that does more in another version of onnx-ir stays as it is.
    """
    for name, member in list(vars(cls).items()):
        if isinstance(member, property) and len(read := _names_if_like(member.fget, _reads)) == 1:
            slot, setter = vars(cls).get(read[0]), member.fset
            is_plain = setter is None or _names_if_like(setter, _writes) == read or _names_if_like(setter, _refuses)
            if is_plain and isinstance(slot, MemberDescriptorType):
                setattr(cls, name, slot)
            else:
                setattr(cls, name, member.getter(attrgetter(read[0])))


def _names_if_like(function: object, model: Callable[..., object]) -> tuple[str, ...]:
    """The names that a function uses, if it has the model's instructions. Otherwise none."""
    if isinstance(function, FunctionType) and function.__code__.co_code == model.__code__.co_code:
        return function.__code__.co_names
    return ()


def _reads(self: Any) -> object:
    return self.slot


def _writes(self: Any, value: object) -> None:
    self.slot = value


def _refuses(self: Any, value: object) -> None:
    raise AttributeError("it is read-only")
