"""`--expect`: the result has to give the outputs among the user's arrays, for the inputs among them."""

from __future__ import annotations

import numpy as np

from onnxrecipe.checks import comparison, pairs
from onnxrecipe.checks.comparison import Comparison
from onnxrecipe.checks.evidence import ChangedError, Finding
from onnxrecipe.checks.tolerance import ACROSS_TYPES, MODEL
from onnxrecipe.errors import FitError, InputError, some
from onnxrecipe.execution.engines import MISSING, UnsupportedError
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.inputs import user_data
from onnxrecipe.inputs.array_files import Arrays


def require(subject: Subject, expected: Arrays, stated: float | None) -> Finding:
    if not subject.engines:
        raise InputError(f"cannot hold the result against {expected.title}: {MISSING}")
    case, wanted = user_data.case_of(expected, subject.inputs), expected.arrays
    others = [name for name in wanted if name not in subject.inputs and name not in subject.outputs]
    if others or wanted.keys().isdisjoint(subject.outputs):
        what = f'"{others[0]}", which is no input or output of the result' if others else "no output of the result"
        raise FitError(f"{expected.title} holds {what}", hint=f"Its outputs are: {some(list(subject.outputs), 16)}.")
    for name in (name for name in wanted if name in subject.outputs and wanted[name].dtype.kind == "f"):
        if wanted[name].size and np.isnan(wanted[name]).all():  # for which any result would do
            raise InputError(f'{expected.title} has only NaN for "{name}", so there is nothing to compare with')
    usual = pairs.usual_tolerance(subject)
    usual *= ACROSS_TYPES if usual > MODEL else 1  # the arrays may come from float32
    outputs = {name: subject.outputs[name] for name in wanted if name in subject.outputs}
    tolerances = {
        name: comparison.tolerance_for(subject.model, value, usual, stated) for name, value in outputs.items()
    }
    try:
        outcomes = Comparison(subject.run, subject.run, "the result", tolerances).require([(case, wanted)])
    except (ChangedError, UnsupportedError) as error:
        details = error.lines if isinstance(error, ChangedError) else [error.message]
        raise FitError(f"the result does not reproduce {expected.title}", details=details) from None
    largest = comparison.largest(outcomes)
    return Finding("same", f"the result gives {some(list(outputs), 3)}, largest difference {largest:.2g}")
