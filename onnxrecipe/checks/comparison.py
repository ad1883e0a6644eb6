"""The one comparison of two models, or of two parts of models: the same cases, and then each output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.checks.evidence import ChangedError
from onnxrecipe.checks.tolerance import FLOAT16, Difference, Tolerance, compare
from onnxrecipe.errors import UndecidedError
from onnxrecipe.execution.engines import Datum, LoadError, Results, Run, RunError, UnsupportedError, run_all
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs import values
from onnxrecipe.inputs.search import Runs
from onnxrecipe.inputs.values import USUAL_REACH, Case
from onnxrecipe.spec import classes, dtypes
from onnxrecipe.spec.dtypes import Array

# To see how sensitive the original is, its inputs are nudged by 256 units in the last place. An eighth of what that
# does is allowed: enough for rounding that is amplified, and too little for a jump, as at a tie.
_NUDGE, _NUDGE_OF_HALVES, _NUDGE_SHARE, _NUDGES = 2.0**-15, 2.0**-5, 1 / 8, 4
# In a deep quantized model, one value that rounds the other way sets off others. This nudge moves about a tenth of the
# input's values by one step. As much noise as that makes is allowed there, in the root mean square.
_NUDGE_OF_QUANTIZED = 2.0**-10
_LARGE_FEED = 1 << 21  # elements; a model of so large an input takes seconds for each run
_NEAR_TIES = 0.005  # the share of indices and truth values that rounding may flip on tiny or huge noise
_SHOWN = 8
_POLES = {("Div", 1), ("Reciprocal", 0), ("Log", 0)}  # ops, each with the input that it cannot take at 0
_KEEPING_ZERO = {*classes.RESHAPING, "Transpose", "Expand", "Tile", "Cast", "Sqrt", "Pow"}


class Outcome(Struct, frozen=True):
    """One output, in one case."""

    case: Case
    name: str
    old: Datum
    new: Datum
    difference: Difference
    differs_at_padding: bool = False

    def example(self) -> list[str]:
        """Lines that show the inputs, and the value at which the two results part."""
        at = self.difference.at
        lines = list(_shown_inputs(self.case, at, np.shape(self.old) if at else None))
        if at is not None:
            old, new = np.asarray(self.old)[at], np.asarray(self.new)[at]
            lines.append(f"  {self.name}{list(at) if at else ''} was {old!s}, and is {new!s}")
        return _headed(self.case, lines)


class WrongOutputError(ChangedError):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__(f'output "{outcome.name}": {outcome.difference.text}', outcome.example())
        self.outcome = outcome


class Comparison(Struct):
    """The first case should be an ordinary one: it sets the scale at which those with tiny values are judged."""

    original: Run | None  # to tell a difference from rounding, by a second look
    changed: Run
    title: str  # of the changed one
    tolerances: Mapping[str, Tolerance]  # of the outputs to compare
    is_quantized: bool = False
    _known_sizes: dict[str, float] = {}

    def require(self, runs: Runs) -> list[Outcome]:
        """Raises ChangedError at the first difference."""
        outcomes = []
        for outcome in self.outcomes(runs):
            if not outcome.difference.same:
                raise WrongOutputError(outcome)
            outcomes.append(outcome)
        return outcomes

    def outcomes(self, runs: Runs) -> Iterator[Outcome]:
        """For the original's `runs`. Raises ChangedError if the changed one fails on some case, and UnsupportedError if
        no engine has its ops."""
        try:
            results = self.changed([case.feed for case, _ in runs]) if runs else []
        except RunError as error:
            results = [error] * len(runs)
        unsupported = [each for each in results if isinstance(each, UnsupportedError)]
        if unsupported and len(unsupported) == len(results):
            raise unsupported[0]
        for (case, old), new in zip(runs, results, strict=True):
            if not isinstance(new, RunError):
                yield from self._judged(case, old, new)
            elif not isinstance(new, UnsupportedError):
                example = [] if isinstance(new, LoadError) else _headed(case, list(_shown_inputs(case)))
                raise ChangedError(f"{self.title} does not run: {new.cause}", example, broken=True)

    def _judged(self, case: Case, expected: Results, actual: Results) -> Iterator[Outcome]:
        slack = None
        for name, tolerance in self.tolerances.items():
            old, new = expected[name], _where_it_counts(expected[name], actual[name])
            if name not in self._known_sizes and _is_float(old):
                self._known_sizes[name] = float(np.abs(old).max(initial=0, where=np.isfinite(old)))
            tolerance = replace(tolerance, known_size=self._known_sizes.get(name, 0))
            found = compare(old, new, tolerance)
            if at_padding := bool(case.padded) and not found.same:
                new = _where_it_counts(old, new, case.padded)
                found = compare(old, new, tolerance)
            if not found.same and found.at is not None and self.original:
                if slack is None:
                    nudge = _NUDGE_OF_HALVES if tolerance.usual >= FLOAT16 else _NUDGE
                    slack = _moves(self.original, case, expected, nudge)
                is_huge = case.reach > USUAL_REACH
                lenient = replace(
                    tolerance,
                    slack=_NUDGE_SHARE * slack.get(name, 0)
                    + (case.reach * _NUDGE / 128 if is_huge and _is_float(old) else 0),
                    rare=0 if case.reach == USUAL_REACH else _NEAR_TIES,
                )
                if (second_look := compare(old, new, lenient)).same:
                    found = replace(second_look, largest=0 if is_huge else second_look.largest)
                elif self._within_noise(case, expected, name, new):
                    found = replace(found, same=True, at=None)
            yield Outcome(case, name, old, actual[name], found, at_padding)

    def _within_noise(self, case: Case, expected: Results, name: str, new: Datum) -> bool:
        if not (self.is_quantized and self.original and _is_float(new)):
            return False
        moves = _moves(self.original, case, expected, _NUDGE_OF_QUANTIZED).get(name, 0)
        return bool(np.mean(np.square(expected[name] - new, dtype=np.float64)) <= np.mean(np.square(moves)))


def _where_it_counts(old: Datum, new: Datum, padding: Sequence[Array] = ()) -> Datum:
    """`new`, with the old values where any will do: where those are NaN; and any number at a token of padding."""
    if not (_is_numeric(old) and _is_numeric(new)) or old.shape != new.shape or not (padding or _has_nan(old)):
        return new
    padded = np.zeros(old.shape, bool)
    for places in padding:
        axes = [axis for axis, size in enumerate(old.shape) if size == len(places)]
        rows = old.ndim - 2  # of an attention's scores, the columns of padding count
        for axis in [rows] if rows in axes and rows > 0 else axes:
            padded |= places.reshape([-1] + [1] * (old.ndim - axis - 1))
    return np.where(np.isnan(old) | (padded & np.isfinite(new)), old, new)


def _moves(original: Run, case: Case, expected: Results, nudge: float) -> dict[str, Array]:
    """How far each value of the results goes if the inputs are nudged."""
    slack: dict[str, Array] = {}
    is_large = sum(np.size(each) for each in case.feed.values() if isinstance(each, np.ndarray)) > _LARGE_FEED
    for seed in range(1 if is_large else _NUDGES):
        with suppress(RunError), np.errstate(all="ignore"):
            [moved] = run_all(original, [values.nudged(case.feed, nudge, seed)])
            for name, old in expected.items():
                if _is_float(old) and name in moved and old.shape == np.shape(moved[name]):
                    gaps = np.nan_to_num(np.abs(old.astype(np.float64) - moved[name]), posinf=0)
                    slack[name] = np.maximum(slack.get(name, 0), gaps)
    return slack


def _is_numeric(datum: Datum) -> bool:
    return isinstance(datum, np.ndarray) and datum.dtype.kind in "fiub"


def _is_float(datum: Datum) -> bool:
    return isinstance(datum, np.ndarray) and datum.dtype.kind == "f"


def _has_nan(array: Array) -> bool:
    return _is_float(array) and bool(np.isnan(array).any())


def is_blank(datum: Datum) -> bool:
    return _is_float(datum) and not (np.abs(datum) > 0).any()


def blank_output(outcomes: Sequence[Outcome]) -> str | None:
    """Why a comparison shows too little: a detector finds nothing in noise, and then any two of them agree."""
    for name in dict.fromkeys(each.name for each in outcomes):
        if all(is_blank(each.old) for each in outcomes if each.name == name):
            return f'the original\'s "{name}" is empty, 0 or NaN on these inputs; pass --inputs on which it is not'
    return None


def largest(outcomes: Sequence[Outcome]) -> float:
    """Difference, on inputs of ordinary size."""
    return max((each.difference.largest for each in outcomes if each.case.reach <= USUAL_REACH), default=0)


def tolerance_for(model: Model, value: ir.Value, usual: float, stated: float | None) -> Tolerance:
    """With the step between the values of a tensor that is quantized, or has just been dequantized."""
    node, step = value.producer(), 0.0
    while node is not None and node.op_type in (*classes.REARRANGING, "Cast") and node.inputs[0] is not None:
        node = node.inputs[0].producer()
    if node is not None and node.op_type == "DequantizeLinear":
        with suppress(UndecidedError):
            step = float(np.abs(constants.read(model, walk.reads(node)[1]).astype(np.float32)).max(initial=0))
    elif node is not None and node.op_type.startswith(("Quantize", "QLinear")):
        dtype = shapes.fact(model, node.outputs[0]).dtype
        step = 1 if dtype and dtype.is_integer() else 0
    return Tolerance(usual, stated, step=step, divides=_divides(value))


def _divides(value: ir.Value) -> bool:
    ring = [value]
    for each in ring:  # grows
        for node, index in each.uses():
            if (node.op_type, index) in _POLES:
                return True
            if node.op_type in _KEEPING_ZERO and not index:
                ring += node.outputs
    return False


def _headed(case: Case, lines: Sequence[str]) -> list[str]:
    return [f"counterexample, with {case.text}:" if case.feed else "counterexample:", *lines] if lines else []


def _shown_inputs(case: Case, at: tuple[int, ...] | None = None, shape: object = None) -> Iterator[str]:
    arrays = [(name, datum) for name, datum in case.feed.items() if isinstance(datum, np.ndarray)]
    for name, array in arrays[:_SHOWN]:
        line = f"  {name}: {dtypes.name(dtypes.of(array))}{list(array.shape)}"
        if 0 < array.size <= _SHOWN:
            yield f"{line} = {', '.join(map(str, array.ravel()))}"
        elif at and array.shape == shape:
            yield f"{line}, with {array[at]!s} at {list(at)}"
        else:
            yield line
