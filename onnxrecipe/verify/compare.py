"""Are two results the same, within a tolerance?"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

# The usual tolerances. Rounding adds up from layer to layer.
MATCH, MODEL, FLOAT16 = 1e-4, 1e-3, 1e-2
_MASK = 1e9  # from here on, a value stands for infinity and says nothing of the others
_SMALLEST_SCALE = 1e-6  # below this, values are rounding noise around zero


@dataclass(frozen=True)
class Difference:
    same: bool
    largest: float
    text: str


def compare(expected: Any, actual: Any, tolerance: float | None = None, *, usual: float = MATCH) -> Difference:
    """Each value may be off by the tolerance times its own size plus the tensor's typical size.

    A small value is often what is left of large ones, so the typical size is a tenth of the largest
    value, and at least 1. With the `usual` tolerance it is never more than the largest value, so that
    a tensor of tiny values is judged too.
    """
    if isinstance(expected, list | dict) or isinstance(actual, list | dict):
        return _compare_parts(expected, actual, tolerance, usual)
    if expected is None or actual is None:
        return Difference(expected is actual, 0, "one of the two is absent")
    a, b = np.asarray(expected), np.asarray(actual)
    if a.shape != b.shape:
        return Difference(False, np.inf, f"the shape was {list(a.shape)} and is {list(b.shape)}")
    if a.dtype.kind not in "fiub" or b.dtype.kind not in "fiub" or (a.dtype.kind != "f" and tolerance is None):
        wrong = int(np.count_nonzero(a != b))
        return Difference(
            not wrong, np.inf if wrong else 0, f"{wrong:,} of {a.size:,} values differ" if wrong else "equal"
        )
    allowed = tolerance if tolerance is not None else FLOAT16 if np.float16 in (a.dtype, b.dtype) else usual
    with np.errstate(all="ignore"):
        unequal = (a != b) & ~((a != a) & (b != b))
        if not unequal.any():
            return Difference(True, 0, "equal")
        sizes = np.abs(a[np.isfinite(a) & (a != 0)]).astype(np.float64)
        floor = 1.0 if tolerance is not None or not sizes.size else np.clip(sizes.max(), _SMALLEST_SCALE, 1)
        typical = max(floor, sizes.max(initial=0, where=sizes < _MASK) / 10)
        old = a[unequal].astype(np.float64)
        gaps = np.nan_to_num(np.abs(old - b[unequal]), nan=np.inf, posinf=np.inf)
        wrong = int(np.count_nonzero(~(gaps <= allowed * (np.abs(old) + typical)) | np.isinf(gaps)))
    text = f"largest difference {gaps.max():.3g} (tolerance {allowed:g})"
    return Difference(not wrong, float(gaps.max()), f"{text}, in {wrong:,} of {a.size:,} values" if wrong else text)


def _compare_parts(expected: Any, actual: Any, tolerance: float | None, usual: float) -> Difference:
    """Sequences and maps."""
    if (
        type(expected) is not type(actual)
        or len(expected) != len(actual)
        or (isinstance(expected, dict) and expected.keys() != actual.keys())
    ):
        return Difference(False, np.inf, "the two have different entries")
    keys = expected if isinstance(expected, dict) else range(len(expected))
    return worst([compare(expected[key], actual[key], tolerance, usual=usual) for key in keys])


def worst(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda each: (not each.same, each.largest), default=Difference(True, 0, "equal"))
