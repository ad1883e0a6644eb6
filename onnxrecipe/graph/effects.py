"""What a change did to a model. The checks follow from this alone; see `checks/verifier.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.spec.dims import Shape
from onnxrecipe.spec.dtypes import Array


class Doubt(NamedTuple):
    """Something that a change had to guess, and no check of ours can settle. It refuses, unless it is accepted."""

    node: str  # none if a recipe has raised it
    guess: str
    remedy: str  # how the user can settle it
    is_testable: bool = False  # results that the user expects at a new size settle it


class Effect(Struct, frozen=True, kw_only=True):
    subject: str = ""  # what a check calls the change; by default, the step's key
    notes: Sequence[str] = ()  # for the report
    doubts: Sequence[Doubt] = ()
    tolerance: float | None = None  # how far the recipe lets results move
    hint: str = ""  # what to try if a check finds other results


class KeptResults(Effect, frozen=True, kw_only=True):
    """The same inputs give the same outputs."""

    renamed: Mapping[str, str] = {}  # inputs and outputs


class FrozeInputs(Effect, frozen=True, kw_only=True):
    """The results are those that the old model gives for certain values of inputs that are gone now."""

    values: Mapping[str, Array]  # one without axes fills an input of any shape


class ChangedSizes(Effect, frozen=True, kw_only=True):
    """The inputs have other shapes."""

    only_pinned: bool  # every dim that changed was dynamic, so the results are still those of the original
    batch_axes: Mapping[str, int]  # by input, if the batch is all that changed and its samples are independent
    old_shapes: Mapping[str, Shape]  # of the inputs that changed
    remarks: Sequence[str] = ()  # for the report, beside the notes, which are repairs


class DecoderCache(NamedTuple):
    input: str
    output: str
    axis: int  # along which it grows


class FixedCaches(Effect, frozen=True, kw_only=True):
    """A decoder generates what it did, if each cache is filled from its end, and the mask says how far."""

    caches: Sequence[DecoderCache]
    token_axes: Mapping[str, int]  # by input
    mask: str  # inputs that the old model may lack; the new one may lack the second
    positions: str


class GainedAlternative(Effect, frozen=True, kw_only=True):
    """The results are another model's where a new input is true, and stay where it is false."""

    condition: str
    other: bytes  # a skeleton, with its weights in the same store


class ChangedPrecision(Effect, frozen=True, kw_only=True):
    """The results are rounded otherwise."""

    dtype: ir.DataType
    narrowed: Sequence[str]  # the tensors that now have a smaller range


class MovedResults(Effect, frozen=True, kw_only=True):
    """The results differ a little, on purpose, as they do when weights are quantized."""


class ChangedInterface(Effect, frozen=True, kw_only=True):
    """The inputs or the outputs stand for something else, so there is nothing to compare with."""


class Chained(ChangedInterface, frozen=True, kw_only=True):
    """A second model was joined on. Before that, one of the two may have been converted to the other's opset."""

    converted: tuple[bytes, bytes] | None  # its skeleton before and after, with the weights in the same store


class ChangedResults(Effect, frozen=True, kw_only=True):
    """The results differ, on purpose."""
