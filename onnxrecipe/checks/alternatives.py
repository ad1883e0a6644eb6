"""Two models under one If: each branch has to give what its model does."""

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


def require_same(pair: Pair, effect: GainedAlternative, condition: bool) -> Finding:
    """The inputs that only the other branch reads get zeros."""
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
