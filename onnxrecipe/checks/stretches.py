"""Steps in a row that should keep the results. The model after them is compared with the one before, as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from onnxrecipe.analysis import constants
from onnxrecipe.checks import comparison, layers, pairs
from onnxrecipe.checks.comparison import Outcome, WrongOutputError
from onnxrecipe.checks.evidence import Finding
from onnxrecipe.checks.matches import Matches
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.checks.report import Policy
from onnxrecipe.checks.tolerance import widest
from onnxrecipe.errors import NodeError, Place, UndecidedError
from onnxrecipe.execution.engines import Engine
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.graph import serialization, walk
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs import for_models, user_data
from onnxrecipe.inputs.for_models import Seeded
from onnxrecipe.inputs.values import Case

# A smaller model is always compared as a whole, which costs about as much as the checks of its matches do.
_LARGE_WEIGHTS, _MANY_NODES = 256 << 20, 20_000
_NO_MATCH_SHOWS_IT = (
    "No single match shows it. `--verify off` and then `onnxrecipe verify` name the first tensor that differs."
)


class Moment:
    """A model as it is now, with what is assumed of it and the user's inputs as it takes them."""

    def __init__(self, model: Model, engines: Sequence[Engine], users: Sequence[Case]) -> None:
        self.model, self.engines, self.users, self.assumptions = model, engines, users, model.assumptions
        self._skeleton = serialization.skeleton(model) if len(model.journal) else model.original
        self._assumed = {str(value.name): model.assumptions.of_input(value) for value in model.inputs}

    @cached_property
    def subject(self) -> Subject:
        model = serialization.reopen(self.model, self._skeleton)
        model.assume(
            replace(self.assumptions, inputs={model.tensor(name): each for name, each in self._assumed.items()})
        )
        return Subject(model, self.engines, "the original")


class _Edit(NamedTuple):
    subject: str
    place: Place | None
    node: str
    hint: str


class Stretch:
    def __init__(self, start: Moment) -> None:
        self.start, model = start, start.model
        self.is_small = model.node_count() < _MANY_NODES and constants.total_bytes(model) < _LARGE_WEIGHTS
        self.is_compared = True  # as far as the model has changed since the start
        self.policy = Policy()
        self.tolerances: set[float | None] = set()  # that its steps were granted
        self.matches: set[Matches] = set()
        self._renamed: dict[str, str] = {}  # inputs and outputs
        self._edits: dict[str, _Edit] = {}  # by the name of each tensor that was replaced
        self._can_cover: bool | None = None

    def can_cover(self) -> bool:
        """A wrong match may not show in a label, or in a list of boxes that is empty."""
        if self._can_cover is None:
            try:
                runs = for_models.runs(self.start.subject, Seeded.ORDINARY)
                outputs = [[results[name] for _, results in runs] for name in self.start.subject.outputs]
                self._can_cover = all(map(_is_telling, outputs))
            except UndecidedError:
                self._can_cover = False
        return self._can_cover

    def before_unrunnable(self) -> None:
        model = self.start.model
        if self._can_cover and not any(node.version for node in model.nodes()):  # none waits for another opset
            self._compare(self._pair(Subject(model, self.start.engines)), Seeded.VARIED)
        self._can_cover = False

    def end(self, after: Subject, always: bool) -> Finding | None:
        """Raises FitError if the results differ. None if the checks of its matches say all that there is to say."""
        is_needed = always or self.is_small or any(each.left for each in self.matches)
        if self.is_compared or not (is_needed or self.start.users):
            return None
        pair = self._pair(after)
        if not is_needed and not pair.users:
            return None
        finding = self._compare(pair, Seeded.VARIED if is_needed else Seeded.NONE)
        return finding if always or pair.users or finding.evidence != "none" else None

    def _pair(self, after: Subject) -> Pair:
        """With those of the user's inputs that both take."""
        old_names = {name: name for name in after.inputs} | {new: old for old, new in self._renamed.items()}
        users = [case for case in self.start.users if user_data.fitting([case], after.inputs, old_names)]
        return Pair(self.start.subject, after, self._renamed, users)

    def _compare(self, pair: Pair, seeded: Seeded) -> Finding:
        with self.blaming("the whole model", _NO_MATCH_SHOWS_IT, pair):
            finding = pairs.attempt(partial(pairs.require_same, stated=self._tolerance, seeded=seeded), pair)
        for each in self.matches:
            each.settle(finding)
        return finding

    @property
    def _tolerance(self) -> float | None:
        return widest(self.tolerances)

    def note(self, replacement: Replacement, subject: str, place: Place | None) -> None:
        edit = _Edit(
            subject, replacement.fragment.origin or place, walk.title(replacement.nodes[0]), replacement.effect.hint
        )
        self._edits |= {str(value.name): edit for value in replacement.takeover}
        self.tolerances.add(replacement.effect.tolerance)

    def follow(self, effect: Effect, policy: Policy) -> None:
        """After each of its steps."""
        self.policy |= policy
        self.tolerances.add(effect.tolerance)
        then = {new: old for old, new in self._renamed.items()}
        self._renamed |= {then.get(old, old): new for old, new in renamed(effect).items()}

    @contextmanager
    def blaming(self, subject: str, hint: str, pair: Pair) -> Iterator[None]:
        """A failed comparison names the replacement at which the two models part, if there is one."""
        with pairs.checking(subject, hint):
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
        found = list(layers.layers(pair, layers.by_name(pair), [feed], [pair.renamed_feed(feed)], self._tolerance))
        output = pair.before.outputs[wrong.name]
        first = layers.first_divergence(found, [output])
        equal = {layer.value for layer in found if layer.difference.largest == 0}
        suspects = reversed(list(walk.upstream([first.value if first else output], equal.__contains__)))
        edits = (self._edits.get(str(value.name)) for node in suspects for value in node.outputs)
        return next(filter(None, edits), None)


def renamed(effect: Effect) -> Mapping[str, str]:
    return effect.renamed if isinstance(effect, KeptResults) else {}


def _is_telling(results: Sequence[object]) -> bool:
    are_floats = all(isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in results)
    return are_floats and not all(map(comparison.is_blank, results))
