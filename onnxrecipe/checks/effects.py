"""What has to hold between the whole model before a step and after it, if the step does not keep the results."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from onnxrecipe.checks import batches, generation, losses, merges, pairs, precision
from onnxrecipe.checks.pairs import PairCheck
from onnxrecipe.errors import UndecidedError
from onnxrecipe.execution.engines import Engine
from onnxrecipe.graph.effects import (
    Chained,
    ChangedPrecision,
    ChangedSizes,
    Effect,
    FixedCaches,
    FrozeInputs,
    GainedAlternative,
    MovedResults,
)

Peaks = Mapping[str, float] | UndecidedError | None  # that the step has asked for, or why there are none


def checks_for(effect: Effect, step: str, peaks: Peaks, optimizing: Engine) -> dict[str, PairCheck]:
    """By their subjects. None if there is nothing to compare with; the final model then has to run."""
    match effect:
        case FrozeInputs():
            return {step: partial(pairs.require_same, stated=None)}
        case ChangedSizes(batch_axes=axes) if axes:
            by_sample = partial(batches.require_same_samples, axes=axes, stated=effect.tolerance)
            return {"the new batch": partial(pairs.in_each_branch, by_sample)}
        case ChangedSizes():
            return {"the new shapes": pairs.require_runs}
        case ChangedPrecision():
            found: dict[str, PairCheck] = {}
            if peaks is not None:
                found[f"the range of {effect.subject}"] = partial(
                    precision.require_range, effect=effect, observed=peaks
                )
            return found | {
                effect.subject: partial(pairs.in_each_branch, partial(precision.require_close, effect=effect))
            }
        case FixedCaches():
            return {"generation": partial(generation.require_same, effect=effect)}
        case GainedAlternative(condition=name):
            check = partial(merges.require_same_in_branch, effect=effect)
            return {f"where {name} is {str(each).lower()}": partial(check, condition=each) for each in (False, True)}
        case Chained(converted=skeletons) if skeletons:
            check = partial(merges.require_same_after_conversion, skeletons=skeletons)
            return {"the conversion to the newer opset": check, "the merged model": pairs.require_runs}
        case MovedResults():
            return {effect.subject or step: partial(losses.measure, effect=effect, optimizing=optimizing)}
    return {}
