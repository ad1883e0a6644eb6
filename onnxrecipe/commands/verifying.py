"""`verify`: compares two models by their numbers, and finds where they part."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.checks import layers
from onnxrecipe.checks.comparison import blank_output
from onnxrecipe.checks.evidence import ChangedError
from onnxrecipe.checks.layers import Counterparts, Layer
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.checks.tolerance import Difference, worst
from onnxrecipe.diffing import pairing
from onnxrecipe.errors import FitError, InputError, UndecidedError, some
from onnxrecipe.execution.engines import MISSING, Feed, run_all
from onnxrecipe.execution.process import Worker
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.graph import serialization
from onnxrecipe.inputs import for_models
from onnxrecipe.inputs.for_models import Seeded
from onnxrecipe.inputs.user_data import UserData
from onnxrecipe.inputs.values import Case
from onnxrecipe.spec import dims

Source = Path | onnx.ModelProto

_WORST_LAYERS = 10  # that are shown unasked, if the results differ


@dataclass(frozen=True)
class Compared:
    """One tensor of the first model, against its counterpart."""

    name: str
    same: bool
    largest: float  # difference
    text: str
    node: str = ""  # the last three are known for a layer
    cosine: float | None = None
    decibels: float | None = None  # the signal-to-noise ratio


@dataclass
class Comparison:
    """What `verify` found. It counts as true if the results are the same."""

    inputs: list[str]
    outputs: dict[str, Compared]
    notes: list[str] = field(default_factory=list)
    layers: list[Compared] | None = None
    divergence: str | None = None

    @property
    def same(self) -> bool:
        return all(each.same for each in self.outputs.values())

    def __bool__(self) -> bool:
        return self.same


def _compared(name: str, difference: Difference) -> Compared:
    return Compared(name, difference.same, difference.largest, difference.text)


def _of_layer(layer: Layer) -> Compared:
    plain = _compared(str(layer.value.name), layer.difference)
    return replace(plain, node=layer.node, cosine=layer.cosine, decibels=layer.decibels)


def verify(first: Source, second: Source, data: UserData, tolerance: float | None, all_layers: bool) -> Comparison:
    with Worker() as worker:
        if not worker.engines:
            raise InputError(f"nothing was checked: {MISSING}")
        worker.start()
        a, b = (
            Subject(serialization.load(source), worker.engines, str(source) if isinstance(source, Path) else title)
            for source, title in ((first, "the first model"), (second, "the second model"))
        )
        if _is_part_of(a, b) and not _is_part_of(b, a):
            a, b = b, a
        is_cut = _is_part_of(b, a) and (a.inputs.keys(), a.outputs.keys()) != (b.inputs.keys(), b.outputs.keys())
        renamed = {} if is_cut else _by_position(a.inputs, b.inputs) | _by_position(a.outputs, b.outputs)
        pair = Pair(a, b, renamed, data.cases(a.inputs))
        try:
            return (_compare_cut if is_cut else _compare_whole)(pair, tolerance, all_layers)
        except (UndecidedError, ChangedError) as error:
            hint = "" if data.inputs else "--inputs FILE.npz gives inputs of your own."
            raise FitError(f"cannot compare the two: {error}", hint=hint) from None


def _is_part_of(part: Subject, whole: Subject) -> bool:
    """Whether all the inputs and outputs of one model are tensors of the other."""
    return all(whole.model.find(name) for name in (*part.inputs, *part.outputs))


def _by_position(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    gone, come = [name for name in old if name not in new], [name for name in new if name not in old]
    return dict(zip(gone, come, strict=True)) if len(gone) == len(come) else {}


def _compare_whole(pair: Pair, tolerance: float | None, all_layers: bool) -> Comparison:
    a, b = pair.before, pair.after
    runs = pair.original_runs(Seeded.NONE if pair.users else Seeded.VARIED)
    outcomes = list(pair.comparison(tolerance).outcomes(runs))
    outputs = {
        name: _compared(name, worst(each.difference for each in outcomes if each.name == name)) for name in a.outputs
    }
    cases = [case for case, _ in runs]
    result = Comparison(_shown(cases if pair.users else cases[:1]), outputs)
    wrong = [a.outputs[name] for name, difference in outputs.items() if not difference.same]
    if wrong or all_layers:
        renamed = [pair.renamed_feed(case.feed) for case in cases]
        _add_layers(result, pair, _layers(pair, cases, renamed, tolerance), wrong, all_layers)
    result.notes += [
        f'"{old}" is compared with "{new}", which stands in its place' for old, new in pair.renamed.items()
    ]
    ours = {pair.renamed.get(name, name): name for name in a.outputs}
    outputs |= {old: _only_in(a, old) for new, old in ours.items() if new not in b.outputs}
    outputs |= {name: _only_in(b, name) for name in b.outputs if name not in ours}
    if result.same and (blank := blank_output(outcomes)):
        result.notes.append(f"this shows little, since {blank}")
    if a.is_random or b.is_random:
        result.notes.append("the model is random; both ran with one seed")
    return result


def _compare_cut(pair: Pair, tolerance: float | None, all_layers: bool) -> Comparison:
    """The second model is fed what the first computes at its inputs, and has to give what that computes further on."""
    whole, part = pair.before, pair.after
    cases = list(pair.users) or [case for case, _ in for_models.runs(whole, Seeded.VARIED)]
    cuts = [whole.model.tensor(name) for name in part.inputs]
    fed = run_all(lambda feeds: whole.tracer(feeds).get(cuts), [case.feed for case in cases])
    ends = {whole.model.tensor(name): [value] for name, value in part.outputs.items()}
    found = list(layers.layers(pair, ends, [case.feed for case in cases], fed, tolerance))
    if len(found) < len(ends):
        run_all(part.run, fed)  # to say why
        raise UndecidedError(f"{whole.title} does not run")
    result = Comparison(
        _shown(cases if pair.users else cases[:1]), {str(each.value.name): _of_layer(each) for each in found}
    )
    result.notes.append(
        f"{part.title} is taken for a part of {whole.title}, and compared by the tensors that they share"
    )
    if lacking := [name for name in whole.outputs if name not in part.outputs]:
        result.notes.append(f"only {whole.title} gives {some(lacking)}")
    wrong = [each.value for each in found if not each.difference.same]
    if wrong or all_layers:
        _add_layers(result, pair, _layers(pair, cases, fed, tolerance), wrong, all_layers)
    return result


def _only_in(subject: Subject, name: str) -> Compared:
    return Compared(name, False, np.inf, f"only {subject.title} has it")


def _shown(cases: Sequence[Case]) -> list[str]:
    shapes = [", ".join(f"{name} {dims.show(np.shape(datum))}" for name, datum in case.feed.items()) for case in cases]
    return [f"{case.text if case.is_users else 'seeded'}: {text}" for case, text in zip(cases, shapes, strict=True)]


def _layers(pair: Pair, cases: Sequence[Case], fed: Sequence[Feed], tolerance: float | None) -> list[Layer]:
    return list(layers.layers(pair, _counterparts(pair), [case.feed for case in cases], fed, tolerance))


def _counterparts(pair: Pair) -> Counterparts:
    """Tensors correspond by name, or by structure."""
    a, b = pair.before.model, pair.after.model
    table: dict[Hashable, int] = {}
    nodes = pairing.pair(pairing.Fingerprints(a, table), pairing.Fingerprints(b, table), a.graph, b.graph)
    named, found = layers.by_name(pair), {}
    for node in a.graph:
        for index, value in enumerate(node.outputs):
            alike = nodes[node].outputs[index : index + 1] if node in nodes else ()
            # A counterpart that bears another tensor's name has taken over from that one.
            others = [each for each in alike if each.name and (b.find(str(value.name)) or not a.find(each.name))]
            if value.name and not constants.is_const(a, value) and (others or value in named):
                found[value] = list(dict.fromkeys([*others, *named.get(value, ())]))
    return found


def _add_layers(result: Comparison, pair: Pair, found: list[Layer], wrong: Sequence[ir.Value], every: bool) -> None:
    if first := layers.first_divergence(found, wrong):
        result.divergence = f'"{first.value.name}", from node {first.node}: {first.difference.text}'
    result.layers = list(map(_of_layer, found if every else layers.largest_losses(found, _WORST_LAYERS)))
    if len(result.layers) < len(found):
        result.notes.append(f"the table has the layers that lose most accuracy; --layers shows all {len(found):,}")
