"""What a change did to a model. The checks follow from this alone; see `verification/verifier.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from onnxrecipe.spec.dims import Shape
from onnxrecipe.spec.dtypes import Array


class Assumption(NamedTuple):
    """Something that a change had to guess, and no check of ours can settle. It is reported as a doubt."""

    node: str
    guess: str
    remedy: str  # how the recipe can settle it
    is_testable: bool = False  # results that the user expects at a new size settle it


@dataclass(frozen=True, kw_only=True)
class Effect:
    subject: str = ""  # what a check calls the change; by default, the step's key
    notes: Sequence[str] = ()  # for the report
    assumptions: Sequence[Assumption] = ()
    tolerance: float | None = None  # how far the recipe lets results move
    hint: str = ""  # what to try if a check finds other results


@dataclass(frozen=True, kw_only=True)
class KeptResults(Effect):
    """The same inputs give the same outputs."""

    renamed: Mapping[str, str] = field(default_factory=dict)  # inputs and outputs


@dataclass(frozen=True, kw_only=True)
class FrozeInputs(Effect):
    """The results are those that the old model gives for certain values of inputs that are gone now."""

    values: Mapping[str, Array]  # one without axes fills an input of any shape


@dataclass(frozen=True, kw_only=True)
class ChangedSizes(Effect):
    """The inputs have other shapes."""

    only_pinned: bool  # every dim that changed was dynamic, so the results are still those of the original
    batch_axes: Mapping[str, int]  # by input, if the batch is all that changed and its samples are independent
    old_shapes: Mapping[str, Shape]  # of the inputs that changed
    remarks: Sequence[str] = ()  # for the report, beside the notes, which are repairs


@dataclass(frozen=True, kw_only=True)
class ChangedPrecision(Effect):
    """The results are rounded otherwise."""

    dtype: ir.DataType
    narrowed: Sequence[str]  # the tensors that now have a smaller range


@dataclass(frozen=True, kw_only=True)
class MovedResults(Effect):
    """The results differ a little, on purpose, as they do when weights are quantized."""


@dataclass(frozen=True, kw_only=True)
class ChangedInterface(Effect):
    """The inputs or the outputs stand for something else, so there is nothing to compare with."""


@dataclass(frozen=True, kw_only=True)
class ChangedResults(Effect):
    """The results differ, on purpose."""
