"""`verify`: compares two models by their numbers, and finds where they part."""

from __future__ import annotations

import zipfile
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.diff import pairing
from onnxrecipe.errors import FitError, InputError, UndecidedError, gist, some
from onnxrecipe.graph import serialization, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.verify import models
from onnxrecipe.verify.compare import Difference, compare, worst
from onnxrecipe.verify.models import Feed, Snapshot
from onnxrecipe.verify.runtime import MISSING, RunError, Runtime
from onnxrecipe.verify.samples import ChangedError


@dataclass
class Comparison:
    inputs: str
    outputs: dict[str, Difference]
    notes: list[str] = field(default_factory=list)
    divergence: str | None = None

    @property
    def same(self) -> bool:
        return all(difference.same for difference in self.outputs.values())


def verify(first: Path, second: Path, inputs: Path | None, tolerance: float | None) -> Comparison:
    a, b = serialization.load(first), serialization.load(second)
    before, after = models.snapshot(a, str(first)), models.snapshot(b, str(second))
    renamed = _by_position(list(before.inputs), list(after.inputs)) | _by_position(before.outputs, after.outputs)
    given = None if inputs is None else _read_feed(inputs, before)
    with Runtime() as runtime:
        if not runtime.available:
            raise InputError(f"nothing was checked: {MISSING}")
        try:
            models.common_inputs(before, after, renamed)
            used, outputs = models.compare_outputs(
                before, after, runtime, renamed=renamed, tolerance=tolerance, given=given
            )
        except (UndecidedError, ChangedError) as error:
            raise FitError(
                f"cannot compare the two: {error}", hint="" if inputs else "--inputs FILE.npz gives inputs of your own."
            ) from None
        shapes = ", ".join(f"{name} {dims.show(np.shape(array))}" for name, array in used[0].items())
        result = Comparison(f"{inputs or 'seeded'}: {shapes}", outputs)
        wrong = [name for name, difference in outputs.items() if not difference.same]
        if wrong:
            result.divergence = _divergence((a, b), (before, after), renamed, wrong, used, runtime, tolerance)
    result.notes += [f'"{old}" is compared with "{new}", which stands in its place' for old, new in renamed.items()]
    result.notes += ["the model is random; both ran with one seed"] * (before.random or after.random)
    ours = {renamed.get(name, name): name for name in before.outputs}
    result.outputs |= {
        name: Difference(False, np.inf, f"only {first} has it")
        for new, name in ours.items()
        if new not in after.outputs
    }
    result.outputs |= {
        name: Difference(False, np.inf, f"only {second} has it") for name in after.outputs if name not in ours
    }
    return result


def _by_position(old: Sequence[str], new: Sequence[str]) -> dict[str, str]:
    gone, come = [name for name in old if name not in new], [name for name in new if name not in old]
    return dict(zip(gone, come, strict=True)) if len(gone) == len(come) else {}


def _read_feed(path: Path, model: Snapshot) -> Feed:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            feed = dict(archive)
        if feed.keys() == {"arr_0"} and len(model.inputs) == 1:
            feed = dict.fromkeys(model.inputs, feed["arr_0"])
        if missing := [name for name in model.inputs if name not in feed]:
            raise InputError(
                f"{path} has no array for {some(list(map(repr, missing)))}; it has {some(list(map(repr, feed)))}"
            )
        return model.feed(feed)
    except (OSError, ValueError, zipfile.BadZipFile, MemoryError) as error:
        raise InputError(f"cannot read {path} as an .npz file: {gist(error)}") from None


def _divergence(
    pair: tuple[Model, Model],
    snapshots: tuple[Snapshot, Snapshot],
    renamed: Mapping[str, str],
    wrong: Sequence[str],
    used: Sequence[Feed],
    runtime: Runtime,
    tolerance: float | None,
) -> str | None:
    """The first tensor that differs and leads to a wrong output. Tensors correspond by name or by structure."""
    a, b = pair
    table: dict[Hashable, int] = {}
    nodes = pairing.pair(pairing.Fingerprints(a, table), pairing.Fingerprints(b, table), a.graph, b.graph)
    ours, theirs = walk.tensors(a.graph), walk.tensors(b.graph)
    candidates: dict[ir.Value, list[ir.Value]] = {}
    for node in a.graph:
        for index, value in enumerate(node.outputs):
            alike = nodes[node].outputs[index : index + 1] if node in nodes else ()
            # A counterpart that bears another tensor's name has taken over from that one.
            found = [each for each in alike if value.name in theirs or each.name not in ours]
            found += [theirs[name]] if (name := renamed.get(str(value.name), str(value.name))) in theirs else []
            if (
                value.name
                and not constants.is_const(a, value)
                and (found := [each for each in found if each.name and each.producer()])
            ):
                candidates[value] = found
    others = [str(each.name) for found in candidates.values() for each in found]
    renamed_feeds = [{renamed.get(name, name): array for name, array in feed.items()} for feed in used]
    try:
        old = snapshots[0].exposing(str(value.name) for value in candidates).run(runtime, used)
        new = snapshots[1].exposing(others).run(runtime, renamed_feeds)
    except RunError:
        return None
    usual = max(each.usual for each in snapshots)
    differences = {
        value: min(
            (
                worst(
                    [
                        compare(x[str(value.name)], y[str(other.name)], tolerance, usual=usual)
                        for x, y in zip(old, new, strict=True)
                    ]
                )
                for other in found
            ),
            key=lambda each: (not each.same, each.largest),
        )
        for value, found in candidates.items()
    }
    suspects = set(
        walk.upstream([ours[name] for name in wrong], lambda value: value in differences and differences[value].same)
    )
    for value, difference in differences.items():
        if not difference.same and (maker := value.producer()) in suspects and maker is not None:
            return f'"{value.name}", from node {walk.title(maker)} ({maker.op_type}): {difference.text}'
    return None
