"""Runs two models on the same inputs, and tells a real difference from rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dtypes
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.verification import feeds
from onnxrecipe.verification.compare import BFLOAT16, FLOAT16, Difference, Tolerance, compare
from onnxrecipe.verification.runtime import Datum, Feed, RunError

Results = Mapping[str, Datum]
Run = Callable[[Sequence[Feed]], Sequence[Results | RunError]]

# To see how sensitive the original is, its inputs are nudged by 256 units in the last place. An eighth of what that
# does is allowed: enough for rounding that is amplified, and too little for a jump, as at a tie.
_NUDGE, _NUDGE_OF_HALVES, _NUDGE_SHARE, _NUDGES = 2.0**-15, 2.0**-5, 1 / 8, 4
_LARGE_FEED = 1 << 21  # elements; a model of so large an input takes seconds for each run
_NEAR_TIES = 0.005  # the share of indices and truth values that rounding may flip on tiny or huge noise
_SHOWN = 8


class Case(Struct, frozen=True):
    feed: Feed
    text: str  # how its values were chosen
    reach: float = feeds.USUAL_REACH
    source: str = ""  # its file, if it is the user's


class Judge(Struct):
    original: Run
    tolerances: Mapping[str, Tolerance]  # by output
    _known_sizes: dict[str, float] = {}

    def differences(self, case: Case, expected: Results, actual: Results) -> dict[str, Difference]:
        """The first case should be an ordinary one: it sets the scale at which those with tiny values are judged."""
        found, slack = {}, None
        for name, tolerance in self.tolerances.items():
            old, new = expected[name], actual[name]
            if name not in self._known_sizes and _is_float(old):
                self._known_sizes[name] = float(np.abs(old).max(initial=0, where=np.isfinite(old)))
            tolerance = replace(tolerance, known_size=self._known_sizes.get(name, 0))
            found[name] = compare(old, new, tolerance)
            if found[name].same or found[name].at is None:
                continue
            if slack is None:
                slack = self._sensitivity(case, expected, tolerance.usual >= FLOAT16)
            lenient = replace(tolerance, slack=slack.get(name, 0))
            if case.reach > feeds.USUAL_REACH and _is_float(old):  # where the original overflows, anything goes
                new = np.where(np.isfinite(old), new, old)
                lenient = replace(lenient, slack=lenient.slack + case.reach * _NUDGE / 128)
            if case.reach != feeds.USUAL_REACH:
                lenient = replace(lenient, rare=_NEAR_TIES)
            if (second_look := compare(old, new, lenient)).same:
                found[name] = replace(second_look, largest=0 if case.reach > feeds.USUAL_REACH else second_look.largest)
        return found

    def _sensitivity(self, case: Case, expected: Results, in_halves: bool) -> dict[str, Array]:
        nudge = _NUDGE_OF_HALVES if in_halves else _NUDGE
        slack: dict[str, Array] = {}
        is_large = sum(np.size(each) for each in case.feed.values() if isinstance(each, np.ndarray)) > _LARGE_FEED
        for seed in range(1 if is_large else _NUDGES):
            try:
                [moved] = self.original([feeds.nudged(case.feed, nudge, seed)])
            except RunError:
                break
            if isinstance(moved, RunError):
                continue
            for name, old in expected.items():
                if _is_float(old) and name in moved and old.shape == np.shape(moved[name]):
                    with np.errstate(all="ignore"):
                        gaps = np.nan_to_num(np.abs(old.astype(np.float64) - moved[name]), posinf=0)
                    slack[name] = np.maximum(slack.get(name, 0), gaps * _NUDGE_SHARE)
        return slack


def _is_float(datum: Datum) -> bool:
    return isinstance(datum, np.ndarray) and datum.dtype.kind == "f"


def usual_tolerance(types: set[ir.DataType | None], otherwise: float) -> float:
    return BFLOAT16 if ir.DataType.BFLOAT16 in types else FLOAT16 if ir.DataType.FLOAT16 in types else otherwise


def quantization_step(model: Model, value: ir.Value) -> float:
    """How far apart the values of a tensor lie that is quantized, or has just been dequantized; or else 0."""
    node = value.producer()
    while node is not None and node.op_type in (*classes.REARRANGING, "Cast") and node.inputs[0] is not None:
        node = node.inputs[0].producer()
    if node is None or not node.outputs:
        return 0
    if node.op_type == "DequantizeLinear":
        try:
            return float(np.abs(constants.read(model, walk.reads(node)[1]).astype(np.float32)).max(initial=0))
        except UndecidedError:
            return 0
    dtype = shapes.fact(model, node.outputs[0]).dtype if node.op_type.startswith(("Quantize", "QLinear")) else None
    return 1 if dtype and dtype.is_integer() else 0


def counterexample(case: Case, name: str, old: Datum, new: Datum, difference: Difference) -> list[str]:
    """Lines that show the inputs and the value at which two results part."""
    arrays = {each: datum for each, datum in case.feed.items() if isinstance(datum, np.ndarray)}
    lines = [f"counterexample, with {case.text}:" if arrays else "counterexample:"]
    lines += [f"  {line}" for line in _shown_inputs(arrays, difference.at, np.shape(old) if difference.at else None)]
    if difference.at is not None:
        at = list(difference.at) if difference.at else ""
        lines.append(f"  {name}{at} was {np.asarray(old)[difference.at]!s}, and is {np.asarray(new)[difference.at]!s}")
    return lines if len(lines) > 1 else []


def shown_inputs(case: Case) -> list[str]:
    return counterexample(case, "", None, None, Difference(False, 0, ""))


def _shown_inputs(arrays: Mapping[str, Array], at: tuple[int, ...] | None, shape: object) -> Iterator[str]:
    for name, array in list(arrays.items())[:_SHOWN]:
        line = f"{name}: {dtypes.name(dtypes.of(array))}{list(array.shape)}"
        if 0 < array.size <= _SHOWN:
            yield f"{line} = {', '.join(map(str, array.ravel()))}"
        elif at and array.shape == shape:
            yield f"{line}, with {array[at]!s} at {list(at)}"
        else:
            yield line
