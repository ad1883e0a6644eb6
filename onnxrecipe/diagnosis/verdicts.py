"""What one call of a runtime has shown."""

from __future__ import annotations

import difflib
import re
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.checks import comparison, pairs, tolerance
from onnxrecipe.checks.comparison import Comparison
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.errors import some
from onnxrecipe.execution.engines import CrashError, Results, RunError, TimeLimitError
from onnxrecipe.inputs.values import Case
from onnxrecipe.spec import dims
from onnxrecipe.spec.dtypes import Array

Kind = Literal["right", "ran", "wrong", "rejected", "crashed", "late"]
PHRASES: dict[Kind, str] = {
    "wrong": "is computed wrongly",
    "rejected": "is rejected",
    "crashed": "crashes it",
    "late": "takes too long",
}
TOLERANCE = 2 * tolerance.MODEL  # other kernels sum in another order, and approximate exp and erf
_TIES = 5  # times the tolerance: the share of labels and indices that rounding may flip
_ALIKE = 0.7  # the share of two messages that has to be the same
_TELLING = re.compile(r"error|fail|support|invalid|assert|unknown|not?\b", re.IGNORECASE)


class Verdict(Struct, frozen=True):
    kind: Kind
    text: str  # how the results differ, or the last lines that the runtime has printed

    @property
    def fails(self) -> bool:
        return self.kind in PHRASES

    @property
    def telling_lines(self) -> list[str]:
        """Those that most likely say why."""
        lines = self.text.splitlines() or [""]
        return list(filter(_TELLING.search, lines)) or lines[-1:]

    @property
    def gist(self) -> str:
        return self.telling_lines[-1]

    def is_like(self, other: Verdict) -> bool:
        """Whether the two may have one cause."""
        if self.kind != other.kind or self.kind != "rejected":
            return self.kind == other.kind
        a, b = (re.findall(r"[^\W\d_]+", each.gist) for each in (self, other))
        return difflib.SequenceMatcher(None, a, b).ratio() >= _ALIKE


def of_error(error: RunError) -> Verdict:
    kind: Kind = "late" if isinstance(error, TimeLimitError) else "rejected"
    return Verdict("crashed" if isinstance(error, CrashError) else kind, error.cause)


def of_results(specimen: Specimen, results: Results, allowed: float | None) -> Verdict:
    expected = specimen.expected
    if not results:
        return Verdict("ran", "it compiles there; the runtime gave no outputs to compare")
    if isinstance(expected, RunError):
        return Verdict("ran", f"it runs there, and there is nothing to compare with: {expected.message}")
    if missing := [f'"{name}"' for name in expected if name not in results]:
        given = some([f'"{name}"' for name in results])
        return Verdict("wrong", f"there is no output {some(missing)}; the runtime gave {given}")
    expected = {name: array for name, array in expected.items() if name not in specimen.random_outputs}
    for name, array in expected.items():
        if results[name].dtype.kind in "VMm" and results[name].dtype != array.dtype:
            return Verdict("wrong", f'output "{name}" holds {results[name].dtype}, and no numbers')
        if _without_ones(array) != _without_ones(results[name]):
            shapes = dims.show(results[name].shape), dims.show(array.shape)
            return Verdict("wrong", f'output "{name}" has the shape {shapes[0]}, and not {shapes[1]}')
    shaped = {name: results[name].reshape(array.shape) for name, array in expected.items()}
    usual = max(TOLERANCE, pairs.usual_tolerance(specimen.subject)) if allowed is None else allowed
    tolerances = {
        name: comparison.tolerance_for(specimen.model, specimen.subject.outputs[name], usual, None) for name in expected
    }
    # Winograd's convolution, for one, is as far off for a small value as for a large one.
    tolerances = {name: replace(each, rare=_TIES * usual, typical=1) for name, each in tolerances.items()}
    judge = Comparison(specimen.subject.run, lambda _: [shaped], "the runtime", tolerances)
    outcomes = list(judge.outcomes([(Case(specimen.feed, ""), expected)]))
    if wrong := next((each for each in outcomes if not each.difference.same), None):
        return Verdict("wrong", f'output "{wrong.name}": {wrong.difference.text}')
    if random := [f'"{name}"' for name in specimen.random_outputs]:
        why = f"random numbers go into {some(random)}, so there is nothing to compare with"
        return Verdict("ran", f"it runs there; {why}. `verify --each-node` tests the other nodes")
    if not outcomes or all(comparison.is_blank(each.old) for each in outcomes):
        return Verdict("ran", "no difference shows, but the outputs are empty, 0 or NaN; pass --inputs that give more")
    return Verdict("right", f"same results, largest difference {comparison.largest(outcomes):.2g}")


def _without_ones(array: Array) -> list[int]:
    return [size for size in np.shape(array) if size != 1]
