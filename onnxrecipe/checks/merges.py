"""Two models that were made one: each has to give what it did."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from onnxrecipe.checks import pairs
from onnxrecipe.checks.evidence import Finding
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.graph import serialization
from onnxrecipe.graph.effects import GainedAlternative
from onnxrecipe.inputs import for_models
from onnxrecipe.inputs.for_models import Seeded


def require_same_after_conversion(pair: Pair, skeletons: tuple[bytes, bytes]) -> Finding:
    """Of the one whose opset was raised, by itself: a chain has nothing to be compared with."""
    merged = pair.after
    before, after = (
        Subject(serialization.reopen(merged.model, skeleton), merged.engines, title)
        for skeleton, title in zip(skeletons, ("the model at its own opset", "the converted model"), strict=True)
    )
    return pairs.require_same(Pair(before, after), stated=None)


def require_same_in_branch(pair: Pair, effect: GainedAlternative, condition: bool) -> Finding:
    """Of two under an If. The inputs that only the other branch reads get zeros."""
    merged = pair.after
    if condition:
        other = Subject(serialization.reopen(merged.model, effect.other), merged.engines, "the second model")
        pair = Pair(other, merged)
    unread = {
        name: np.zeros([dim if isinstance(dim, int) else 1 for dim in fact.shape or ()])
        for name, fact in merged.inputs.items()
    }
    unread[effect.condition] = np.array([condition])
    comparison = replace(
        pair.comparison(None), changed=lambda feeds: merged.run([{**unread, **each} for each in feeds])
    )
    return pairs.agreement(pair, comparison.require(for_models.runs(pair.before, Seeded.VARIED, pair.users)))
