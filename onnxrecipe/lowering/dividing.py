"""`otherwise: split`: cuts a model around the nodes that cannot be made to fit.

Those are found by trial, on copies. The cuts are then made in the model as it came, so a part that does not fit keeps
its nodes and its opset, and each other one is lowered and checked like any model.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.graph.model import Model
from onnxrecipe.lowering.driver import Lowering
from onnxrecipe.lowering.target import Target
from onnxrecipe.transforms.splitting import cuts, parts
from onnxrecipe.transforms.splitting.outline import Outline


def divide(model: Model, target: Target) -> list[tuple[Model, bool]]:
    """Each part, and whether it can be made to fit. A cut may cost a node its way, so this goes on until none does."""
    apart: set[ir.Node] = set()
    fitting: set[tuple[frozenset[ir.Value], ...]] = set()  # parts that have passed, by their ends
    varying = constants.depending_on_values(model)
    while True:
        outline = Outline(model, repeats_sizes=not any(varying.isdisjoint(node.outputs) for node in apart))
        planned = parts.plan(outline, cuts.around(outline, apart))
        found: set[ir.Node] = set()
        for part in (each for each in planned if apart.isdisjoint(each.nodes)):
            if (ends := (frozenset(part.inputs), frozenset(part.outputs))) not in fitting:
                trial = part.build(model)
                left = set(_originals(model, trial, Lowering(trial, target).trial()))
                found |= left
                fitting.update([] if left else [ends])
        if found <= apart:
            return [(part.build(model), apart.isdisjoint(part.nodes)) for part in planned]
        apart |= found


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
