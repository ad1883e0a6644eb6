"""What a change did to a model. The checks follow from this alone; see `verify/verifier.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Effect:
    subject: str = ""  # what a check calls the change; by default, the step's key
    notes: Sequence[str] = ()  # for the report
    tolerance: float | None = None  # how far the recipe lets results move
    hint: str = ""  # what to try if a check finds other results


@dataclass(frozen=True, kw_only=True)
class KeptResults(Effect):
    """The same inputs give the same outputs."""

    renamed: Mapping[str, str] = field(default_factory=dict)  # inputs and outputs


@dataclass(frozen=True, kw_only=True)
class ChangedSizes(Effect):
    """The inputs have other shapes."""

    only_pinned: bool  # every dim that changed was dynamic, so the results are still those of the original
    batch_axes: Mapping[str, int]  # by input, if the batch is all that changed and its samples are independent


@dataclass(frozen=True, kw_only=True)
class ChangedPrecision(Effect):
    """The results are rounded otherwise."""

    narrowed: Sequence[str]  # the tensors that now have a smaller range


@dataclass(frozen=True, kw_only=True)
class ChangedInterface(Effect):
    """The inputs or the outputs stand for something else, so there is nothing to compare with."""


@dataclass(frozen=True, kw_only=True)
class ChangedResults(Effect):
    """The results differ, on purpose."""
