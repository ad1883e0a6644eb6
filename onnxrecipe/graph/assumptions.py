"""What is taken for granted of a model's inputs, beyond what its graph shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal

import msgspec
import numpy as np
import onnx_ir as ir
import yaml
from msgspec import Struct

from onnxrecipe import bundle
from onnxrecipe.spec.dtypes import Array


class OfInput(Struct, frozen=True):
    types: Literal["any", "whole", "float"] = "any"  # of the inputs that it is about
    range: tuple[float, float] | None = None
    values: tuple[float, ...] = ()
    padding: Literal["any", "left", "right", "none"] | None = None  # it is a mask, and this is where it may have 0
    usual: tuple[float, ...] = ()  # values to try first. They narrow nothing.

    def suits(self, dtype: ir.DataType | None) -> bool:
        return self.types == "any" or (dtype is not None and dtype.is_floating_point() == (self.types == "float"))

    def admits(self, array: Array) -> bool:
        if self.padding or self.values:
            return bool(np.isin(array, np.array(self.values or (0, 1)).astype(array.dtype)).all())
        return not self.range or bool(((array >= self.range[0]) & (array <= self.range[1])).all())

    @property
    def limits(self) -> tuple[float, float] | None:
        return (0, 1) if self.padding else (min(self.values), max(self.values)) if self.values else self.range

    @property
    def text(self) -> str:
        """Empty if it narrows nothing."""
        if self.padding:
            side = {"any": "", "none": " without padding"}.get(self.padding, f", padded on the {self.padding}")
            return f"is a mask of 0 and 1{side}"
        if self.values:
            return f"is {' or '.join(f'{each:g}' for each in self.values)}"
        return f"lies within {self.range[0]:g}..{self.range[1]:g}" if self.range else ""


_NOTHING = OfInput()


class OfDim(Struct, frozen=True):
    min: int | None = None
    max: int | None = None
    shared: bool | None = None  # the name stands for one size, wherever it stands

    @property
    def text(self) -> str:
        """Empty if it rules out no size that would be tried otherwise."""
        parts = [f"at least {self.min}"] if self.min and self.min > 1 else []
        parts += [f"at most {self.max}"] if self.max is not None else []
        return f"is {' and '.join(parts)}" if parts else ""


class Entries(Struct, frozen=True):
    """One `assume`, by name. Of several for one input, the first that suits its type counts."""

    inputs: Mapping[str, OfInput | tuple[OfInput, ...]] = {}
    dims: Mapping[str, OfDim] = {}

    def of_input(self, value: ir.Value) -> OfInput | None:
        found = (self.inputs[pattern] for pattern in patterns_for(str(value.name), list(self.inputs)))
        entries = (each for entry in found for each in (entry if isinstance(entry, tuple) else [entry]))
        return next((each for each in entries if each.suits(value.dtype)), None)

    def of_dim(self, name: str) -> OfDim | None:
        return next((self.dims[pattern] for pattern in patterns_for(name, list(self.dims))), None)


class Assumptions(Struct, frozen=True):
    """Those that a recipe has stated so far. Where it is silent, the bundled habits count."""

    inputs: Mapping[ir.Value, OfInput] = {}  # not by name, which a later step may give to another tensor
    stated: Sequence[Entries] = ()  # the latest first

    def plus(self, entries: Entries, inputs: Sequence[ir.Value]) -> Assumptions:
        found = {value: each for value in inputs if (each := entries.of_input(value))}
        for value, each in found.items():
            if each.usual and not each.limits:  # it adds to what is known
                found[value] = msgspec.structs.replace(self.of_input(value), usual=each.usual)
        return Assumptions({**self.inputs, **found}, (entries, *self.stated))

    def of_input(self, value: ir.Value) -> OfInput:
        known = self.inputs.get(value, _NOTHING)
        return known if known is not _NOTHING else habits().of_input(value) or _NOTHING

    def of_dim(self, name: str) -> OfDim:
        """What is stated of it. Each key comes from the latest entry that has it."""
        found = [msgspec.structs.astuple(each) for entries in self.stated if (each := entries.of_dim(name))]
        return OfDim(*(next((each for each in key if each is not None), None) for key in zip(*found, strict=True)))


@cache
def habits() -> Entries:
    [step] = yaml.safe_load(bundle.HABITS.read_bytes())["steps"]
    return msgspec.convert(step["assume"], Entries)


def patterns_for(name: str, patterns: Sequence[str]) -> list[str]:
    """The name itself comes first. Only `*` is special."""
    found = (each for each in patterns if fnmatchcase(name, each.replace("[", "[[]").replace("?", "[?]")))
    return sorted(found, key=lambda each: each != name)
