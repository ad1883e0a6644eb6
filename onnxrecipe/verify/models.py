"""Runs two whole models on the same inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import value_info
from onnxrecipe.graph.model import Model
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verify import feeds, runnable
from onnxrecipe.verify.compare import FLOAT16, MODEL, Difference, compare, worst
from onnxrecipe.verify.runnable import Probe
from onnxrecipe.verify.runtime import RunError, Runtime
from onnxrecipe.verify.samples import ChangedError

Feed = dict[str, Any]
_STYLES = ("mixed", "positive")
_ONE_FEED_FROM = 1 << 18  # elements; a second run of a large input costs much and shows little


@dataclass(frozen=True)
class Snapshot:
    """A model as it was at one moment, with all that is needed to feed it."""

    title: str  # what messages call it
    runnable: runnable.Runnable
    inputs: dict[str, Fact]
    ranges: dict[str, tuple[int, int]]
    outputs: list[str]
    random: bool
    usual: float  # the tolerance that its types call for
    weight_bytes: int

    def feed(self, feed: Feed) -> Feed:
        """`feed` in this model's own types."""
        return {
            name: np.asarray(feed[name], fact.dtype.numpy()) if fact.dtype else feed[name]
            for name, fact in self.inputs.items()
        }

    def makers(self) -> dict[str, str]:
        """Each tensor that the main graph computes, with its node as a message names it."""
        return {
            name: f"{node.name} ({node.op_type})" if node.name else f'{node.op_type} -> "{name}"'
            for node in self.runnable.proto.graph.node
            for name in node.output
            if name
        }

    def exposing(self, tensors: Iterable[str]) -> Snapshot:
        names = [name for name in dict.fromkeys(tensors) if name not in self.outputs]
        return replace(self, runnable=self.runnable.exposing(names), outputs=self.outputs + names)

    def probing(self, tensors: Iterable[str], probe: Probe) -> tuple[Snapshot, dict[str, str]]:
        """With a summary of each tensor as a further output, whose names it returns too."""
        summaries = {name: f"onnxrecipe probe {index}" for index, name in enumerate(tensors)}
        probed = self.runnable.probing(summaries, probe)
        return replace(self, runnable=probed, outputs=[*self.outputs, *summaries.values()]), summaries

    def run(self, runtime: Runtime, used: Sequence[Feed]) -> list[dict[str, Any]]:
        results = self.runnable.run(runtime, [self.feed(feed) for feed in used])
        return [dict(zip(self.outputs, result, strict=True)) for result in results]


def snapshot(model: Model, title: str = "the changed model") -> Snapshot:
    inputs = {str(value.name): value for value in model.inputs}
    weights = constants.all_stored(model)
    casts = (node.attributes["to"].value for node in model.nodes_of([("", "Cast")]) if "to" in node.attributes)
    types = {*(weight.dtype for weight in weights), *casts, *(value.dtype for value in inputs.values())}
    return Snapshot(
        title,
        runnable.whole(model),
        {name: value_info.declared(value) for name, value in inputs.items()},
        feeds.integer_ranges(model, inputs, (0, 2)),
        [str(value.name) for value in model.graph.outputs],
        any(map(constants.is_random, model.nodes())),
        FLOAT16 if ir.DataType.FLOAT16 in types else MODEL,
        sum(weight.nbytes for weight in weights if weight.dtype != ir.DataType.STRING),
    )


def first_run(
    model: Snapshot, runtime: Runtime, inputs: Mapping[str, Fact] | None = None
) -> tuple[list[Feed], list[dict[str, Any]]]:
    """Seeded feeds on which the model runs, and its results. RunError or UndecidedError if there are none."""
    inputs = model.inputs if inputs is None else inputs
    failure: Exception | None = None
    for sizes in feeds.size_choices(inputs.values()):
        try:
            used = [feeds.make(inputs, sizes, style, model.ranges) for style in _STYLES[:1]]
            if sum(array.size for array in used[0].values()) < _ONE_FEED_FROM:
                used += [feeds.make(inputs, sizes, style, model.ranges) for style in _STYLES[1:]]
            return used, model.run(runtime, used)
        except (RunError, UndecidedError) as error:
            failure = failure or error
            if isinstance(error, RunError) and error.loading:
                break
    assert failure is not None
    raise failure


def common_inputs(before: Snapshot, after: Snapshot, renamed: Mapping[str, str]) -> dict[str, Fact]:
    """Inputs that suit both models, by their names in the first."""
    if sorted(renamed.get(name, name) for name in before.inputs) != sorted(after.inputs):
        raise UndecidedError("the two models have different inputs")
    common: dict[str, Fact] = {}
    pinned: dict[Any, int] = {}
    for name, fact in before.inputs.items():
        other = after.inputs[renamed.get(name, name)]
        if fact._replace(dtype=None).contradicts(other._replace(dtype=None)):
            raise UndecidedError(f'the input "{name}" is {fact} in one model and {other} in the other')
        pinned |= {
            a: b
            for a, b in zip(fact.shape or (), other.shape or (), strict=False)
            if isinstance(b, int) and not isinstance(a, int)
        }
        common[name] = fact if fact.shape is not None else other
    return {name: fact.substitute(pinned) for name, fact in common.items()}


def compare_outputs(
    before: Snapshot,
    after: Snapshot,
    runtime: Runtime,
    *,
    renamed: Mapping[str, str],
    tolerance: float | None = None,
    given: Feed | None = None,
) -> tuple[list[Feed], dict[str, Difference]]:
    """The feeds that were used, and the difference at each output that both models have."""
    try:
        if given is None:
            used, expected = first_run(before, runtime, common_inputs(before, after, renamed))
        else:
            used, expected = [given], before.run(runtime, [given])
    except RunError as error:
        raise UndecidedError(f"onnxruntime cannot run {before.title}: {error}") from None
    try:
        actual = after.run(runtime, [{renamed.get(name, name): array for name, array in feed.items()} for feed in used])
    except RunError as error:
        if error.unsupported:
            raise UndecidedError(f"onnxruntime cannot run {after.title}: {error}") from None
        raise ChangedError(f"{after.title} does not run: {error}", broken=True) from None
    usual = max(before.usual, after.usual)
    return used, {
        name: worst(
            [
                compare(old[name], new[renamed.get(name, name)], tolerance, usual=usual)
                for old, new in zip(expected, actual, strict=True)
            ]
        )
        for name in before.outputs
        if renamed.get(name, name) in after.outputs
    }


def require_loads(before: Snapshot, after: Snapshot, runtime: Runtime) -> str:
    """The least that can be asked, and it needs no input."""
    try:
        after.run(runtime, [])
    except RunError as error:
        with suppress(RunError):
            before.run(runtime, [])
            if not error.unsupported:
                raise ChangedError(f"the changed model does not load: {error}", broken=True) from None
        raise UndecidedError(f"onnxruntime cannot load it: {error}") from None
    return "loads"


def require_same(
    before: Snapshot, after: Snapshot, runtime: Runtime, renamed: Mapping[str, str], tolerance: float | None
) -> str:
    """Say how close the two are, or raise ChangedError."""
    _, differences = compare_outputs(before, after, runtime, renamed=renamed, tolerance=tolerance)
    if not differences:
        raise UndecidedError("the two models have no output in common")
    for name, difference in differences.items():
        if not difference.same:
            raise ChangedError(f'output "{name}": {difference.text}')
    text = f"same results, largest difference {max(each.largest for each in differences.values()):.2g}"
    return text + (" (the model is random; both ran with one seed)" if before.random else "")
