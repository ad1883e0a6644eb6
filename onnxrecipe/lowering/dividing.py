"""`otherwise: split`: cuts a model around the nodes that cannot be made to fit.

Those are found by trial, on copies. The cuts are then made in the model as it came, so a part that does not fit keeps
its nodes and its opset, and each other one is lowered and checked like any model.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.graph.model import Model
from onnxrecipe.lowering.driver import Lowering
from onnxrecipe.lowering.target import Target
from onnxrecipe.transforms.splitting import cuts, parts
from onnxrecipe.transforms.splitting.outline import Outline


class Division(NamedTuple):
    parts: list[tuple[Model, bool]]  # each with whether it can be made to fit
    causes: dict[str, str]  # by op


def divide(model: Model, target: Target) -> Division:
    """A cut may cost a node its way, or lie where no part can end. So this goes on until none does."""
    apart: set[ir.Node] = set()
    causes: dict[str, str] = {}
    fitting: set[tuple[frozenset[ir.Value], ...]] = set()  # parts that have passed, by their ends
    varying = constants.depending_on_values(model)
    while True:
        outline = Outline(model, repeats_sizes=not any(varying.isdisjoint(node.outputs) for node in apart))
        planned = parts.plan(outline, cuts.around(outline, apart))
        crossing = (value for part in planned for value in part.inputs if cuts.is_vague(model, value))
        found = {node for value in crossing for node in (value.producer(), *value.consumers()) if node}
        for part in (each for each in planned if apart.isdisjoint(each.nodes)) if found <= apart else ():
            if _ends(part) not in fitting:
                lowering = Lowering(trial := part.build(model), target)
                left = set(_originals(model, trial, lowering.trial()))
                groups = (each for each in lowering.fit_report.found if each.is_root and not each.is_lowered)
                causes = {each.subject: each.cause for each in groups if left and each.noun == "node"} | causes
                found |= left
                fitting.update([] if left else [_ends(part)])
        if found <= apart:
            fits = (apart.isdisjoint(part.nodes) and _ends(part) in fitting for part in planned)
            return Division([(part.build(model), each) for part, each in zip(planned, fits, strict=True)], causes)
        apart |= found


def _ends(part: parts.Part) -> tuple[frozenset[ir.Value], ...]:
    return frozenset(part.inputs), frozenset(part.outputs)


def _originals(model: Model, lowered: Model, nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """The nodes of `model` that those of its lowered part stand for. A new one stands for the next with an old name."""
    ring = [lowered.outermost(node) for node in nodes]
    seen = set(ring)
    for node in ring:  # grows
        olds = (model.find(str(value.name)) for value in node.outputs if node.graph is lowered.graph)
        makers = [maker for old in olds if old and (maker := old.producer())]
        yield from makers
        if not makers:
            users = lowered.callers(node.graph) if node.graph and node.graph is not lowered.graph else node.successors()
            ring += [each for each in map(lowered.outermost, users) if each not in seen]
            seen.update(ring)
