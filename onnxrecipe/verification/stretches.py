"""Steps in a row that should keep the results. The model after them is compared with the one before, as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from onnxrecipe.analysis import constants
from onnxrecipe.errors import NodeError, Place, UndecidedError
from onnxrecipe.graph import serialization, walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.verification import layers, models
from onnxrecipe.verification.evidence import Finding
from onnxrecipe.verification.judging import Case
from onnxrecipe.verification.models import Outcome, Pair, Subject, WrongOutputError
from onnxrecipe.verification.runtime import RunError, Runtime
from onnxrecipe.verification.samples import Sampler
from onnxrecipe.verification.sections import Policy

# A smaller model is always compared as a whole, which costs about as much as the checks of its matches do.
_LARGE_WEIGHTS, _MANY_NODES = 256 << 20, 20_000
_NO_MATCH_SHOWS_IT = (
    "No single match shows it. `--verify off` and then `onnxrecipe verify` name the first tensor that differs."
)


class Moment(Struct, dict=True):
    """A model as it was, with the user's inputs as it took them."""

    model: Model
    runtime: Runtime
    skeleton: bytes
    real: Sequence[Case]

    @cached_property
    def subject(self) -> Subject:
        return Subject(serialization.reopen(self.model, self.skeleton), self.runtime, "the original")


class _Edit(NamedTuple):
    subject: str
    place: Place | None
    node: str
    hint: str


class Stretch:
    def __init__(self, start: Moment) -> None:
        self.start, self.real = start, start.real
        model = start.model
        self.is_small = model.node_count() < _MANY_NODES and constants.total_bytes(model) < _LARGE_WEIGHTS
        self.is_compared = True  # as far as the model has changed since the start
        self.policy = Policy()
        self.tolerance: float | None = None  # the largest that a step was granted
        self.renamed: dict[str, str] = {}  # inputs and outputs
        self.samplers: list[Sampler] = []
        self._edits: dict[str, _Edit] = {}  # by the name of each tensor that was replaced
        self._can_cover: bool | None = None

    def can_cover(self) -> bool:
        """A wrong match may not show in a label, or in a list of boxes that is empty."""
        if self._can_cover is None:
            try:
                runs = self.start.subject.seeded()
                outputs = [[results[name] for _, results in runs] for name in self.start.subject.outputs]
                self._can_cover = all(map(_is_telling, outputs))
            except (RunError, UndecidedError):
                self._can_cover = False
        return self._can_cover

    def before_unrunnable(self) -> None:
        model = self.start.model
        if self._can_cover and not any(node.version for node in model.nodes()):  # none waits for another opset
            self.compare(Subject(model, self.start.runtime), seeded=True)
        self._can_cover = False

    def compare(self, after: Subject, seeded: bool) -> Finding:
        """Raises FitError if the results differ."""
        pair = Pair(self.start.subject, after, self.renamed, self.real)
        with self.blaming("the whole model", _NO_MATCH_SHOWS_IT, pair):
            finding = models.attempt(partial(models.require_same, tolerance=self.tolerance, seeded=seeded), pair)
        for sampler in self.samplers:
            sampler.settle(finding)
        return finding

    @property
    def has_open_matches(self) -> bool:
        return any(sampler.left for sampler in self.samplers)

    def note(self, replacement: Replacement, subject: str, place: Place | None) -> None:
        edit = _Edit(
            subject, replacement.fragment.origin or place, walk.title(replacement.nodes[0]), replacement.effect.hint
        )
        self._edits |= {str(value.name): edit for value in replacement.takeover}

    def follow(self, renamed: Mapping[str, str]) -> None:
        then = {new: old for old, new in self.renamed.items()}
        self.renamed |= {then.get(old, old): new for old, new in renamed.items()}

    @contextmanager
    def blaming(self, subject: str, hint: str, pair: Pair) -> Iterator[None]:
        """A failed comparison names the replacement at which the two models part, if there is one."""
        with models.checking(subject, hint):
            try:
                yield
            except WrongOutputError as error:
                if (edit := self._culprit(pair, error.outcome)) is None:
                    raise
                message, details = f"{edit.subject} changed the result at node {edit.node}", error.lines
                raise NodeError(
                    message, edit.place, details=["in the whole model,", *details], hint=edit.hint
                ) from None

    def _culprit(self, pair: Pair, wrong: Outcome) -> _Edit | None:
        feed = wrong.case.feed
        renamed = {pair.renamed.get(name, name): datum for name, datum in feed.items()}
        found = list(layers.layers(pair, layers.by_name(pair), [feed], [renamed], self.tolerance))
        output = pair.before.outputs[wrong.name]
        first = layers.first_divergence(found, [output])
        equal = {layer.value for layer in found if layer.difference.largest == 0}
        suspects = reversed(list(walk.upstream([first.value if first else output], equal.__contains__)))
        edits = (self._edits.get(str(value.name)) for node in suspects for value in node.outputs)
        return next(filter(None, edits), None)


def _is_telling(results: Sequence[object]) -> bool:
    are_floats = all(isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in results)
    return are_floats and not all(map(models.is_blank, results))
