"""The parts of a model, run in order and joined by the names of tensors, have to give what the whole gives."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from onnxrecipe.checks import pairs
from onnxrecipe.checks.evidence import Finding
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.execution.engines import Feed, Results, RunError
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.inputs.for_models import Seeded


def run(parts: Sequence[Subject], feeds: Sequence[Feed]) -> list[Results | RunError]:
    """For each feed, all that was fed or handed on."""
    known: list[Results | RunError] = list(feeds)
    for part in parts:
        alive = {number: each for number, each in enumerate(known) if not isinstance(each, RunError)}
        results = part.run([{name: each[name] for name in part.inputs} for each in alive.values()])
        for (number, earlier), new in zip(alive.items(), results, strict=True):
            known[number] = new if isinstance(new, RunError) else {**earlier, **new}
    return known


def require_same(pair: Pair, parts: Sequence[Subject], stated: float | None) -> Finding:
    """`pair` has the whole on both sides."""
    comparison = replace(pair.comparison(stated), changed=lambda feeds: run(parts, feeds), title="the chain of parts")
    if pair.before.is_random:  # a node's numbers depend on its place in the file
        list(comparison.outcomes(pair.original_runs(Seeded.ORDINARY)))
        return Finding("ran", "they run; the model is random, so there is nothing to compare with")
    seeded = Seeded.ORDINARY if pair.before.is_heavy else Seeded.VARIED  # the results of each case stay in memory
    return pairs.agreement(pair, comparison.require(pair.original_runs(seeded)))
