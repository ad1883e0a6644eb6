"""Checks a model whose inputs changed size: that it runs and, for a new batch, that each sample is as before."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from onnxrecipe.errors import UndecidedError
from onnxrecipe.spec import dims
from onnxrecipe.verify.compare import Difference, compare, worst
from onnxrecipe.verify.models import Feed, Snapshot, first_run
from onnxrecipe.verify.runtime import RunError, Runtime
from onnxrecipe.verify.samples import ChangedError

_DYNAMIC_BATCH = 3


def require_runs(before: Snapshot, after: Snapshot, runtime: Runtime) -> str:
    try:
        used, _ = first_run(after, runtime)
    except RunError as error:
        if error.unsupported:
            raise UndecidedError(f"onnxruntime cannot run it: {error}") from None
        try:
            first_run(before, runtime)
        except RunError as earlier:
            raise UndecidedError(f"onnxruntime cannot run the original: {earlier}") from None
        raise ChangedError(f"the changed model does not run: {error}", broken=True) from None
    return "runs on " + ", ".join(dims.show(array.shape) for array in list(used[0].values())[:3])


def require_same_samples(
    before: Snapshot, after: Snapshot, runtime: Runtime, axes: Mapping[str, int], tolerance: float | None
) -> str:
    """`axes` gives the batch axis of each input that has one."""
    name, axis = next(iter(axes.items()))
    old, new = ((model.inputs[name].shape or ())[axis] for model in (before, after))
    batch = new if isinstance(new, int) else _DYNAMIC_BATCH if old != _DYNAMIC_BATCH else 2
    group = old if isinstance(old, int) else 1  # the samples that the old model takes at once
    inputs = {}
    for name, fact in after.inputs.items():
        shape = [batch if index == axes.get(name) else dim for index, dim in enumerate(fact.shape or ())]
        inputs[name] = fact._replace(shape=tuple(shape)) if name in axes else fact
    try:
        used, results = first_run(after, runtime, inputs)
    except RunError as error:
        require_runs(before, replace(after, inputs=inputs), runtime)
        raise ChangedError(f"the changed model does not run: {error}", broken=True) from None
    if before.random:
        return f"runs on a batch of {batch}; the model is random, so its samples were not compared"
    picks = [np.arange(start, start + group) % batch for start in range(0, batch, group)]
    parts = [
        {name: array.take(pick, axes[name]) if name in axes else array for name, array in used[0].items()}
        for pick in picks
    ]
    try:
        expected = before.run(runtime, parts)
    except RunError as error:
        raise UndecidedError(f"onnxruntime cannot run the original: {error}") from None
    largest = 0.0
    for name in before.outputs:
        difference = _closest(
            [each[name] for each in expected],
            results[0][name],
            batch,
            group,
            partial(compare, tolerance=tolerance, usual=before.usual),
        )
        if not difference.same and dims.is_symbolic(old):  # nothing was repaired, so the original does the same
            raise UndecidedError(
                f'it runs, but the original itself gives another "{name}" in '
                f"a batch than sample by sample: {difference.text}"
            )
        if not difference.same:
            culprit = _first_mixer(before, after, runtime, parts, used[0]) if batch % group == 0 else None
            raise ChangedError(
                f'output "{name}" for a batch of {batch} is not what the samples give one by one: {difference.text}'
                + (f"; it begins at {culprit}" if culprit else "")
            )
        largest = max(largest, difference.largest)
    return f"a batch of {batch} gives what the original gives sample by sample, largest difference {largest:.2g}"


def _first_mixer(before: Snapshot, after: Snapshot, runtime: Runtime, parts: list[Feed], batch: Feed) -> str | None:
    """The first node whose values for the batch, in whatever order, are not those for its samples."""
    earlier = before.makers()
    makers = {name: node for name, node in after.makers().items() if name in earlier}
    try:
        old, [new] = before.exposing(makers).run(runtime, parts), after.exposing(makers).run(runtime, [batch])
    except RunError:
        return None
    for name, node in makers.items():
        whole, each = new[name], [result[name] for result in old]
        if isinstance(whole, np.ndarray) and whole.dtype.kind == "f":
            wanted = [np.concatenate(each, None)] if whole.size != each[0].size else each
            if not all(compare(np.sort(x, None), np.sort(whole, None), usual=before.usual).same for x in wanted):
                return f"node {node}, which gave {list(each[0].shape)} and gives {list(whole.shape)}"
    return None


def _closest(
    parts: list[Any], whole: Any, batch: int, group: int, compare: Callable[[Any, Any], Difference]
) -> Difference:
    """The batch may lie along any axis of an output, or be a new first one, or not reach it at all."""
    if not isinstance(whole, np.ndarray):
        return compare([item for part in parts for item in part][:batch], whole)
    tries = []
    if group == 1 and all(part.shape == whole.shape[1:] for part in parts):
        tries.append(compare(np.stack(parts), whole))
    for axis in range(whole.ndim if all(part.ndim == whole.ndim for part in parts) else 0):
        if len({part.shape[:axis] + part.shape[axis + 1 :] for part in (*parts, whole)}) == 1:
            joined = np.concatenate(parts, axis)
            wanted = joined.shape[axis] * batch // (len(parts) * group)
            tries.append(compare(joined.take(range(wanted), axis), whole))
    if all(part.shape == whole.shape for part in parts):
        tries.append(worst([compare(part, whole) for part in parts]))
    unfit = Difference(False, np.inf, f"one run gives {list(parts[0].shape)}, and the batch gives {list(whole.shape)}")
    return min([*tries, unfit], key=lambda each: (not each.same, each.largest))
