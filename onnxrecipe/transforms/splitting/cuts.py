"""Three ways to choose the parts: by weight, at some tensors, or around some nodes."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Sequence

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import FitError, count
from onnxrecipe.graph import value_info, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.transforms.splitting.outline import LIGHT, Assignment, Outline

# A part costs the square of the share by which its weight is off. So a cut with one tensor more, or with twice the
# bytes, has to save as much as two parts that are each a sixth off.
_PER_TENSOR = _PER_DOUBLING = 0.055
_PER_BROKEN_LAYER = 1_000  # for a cut before a QuantizeLinear, which leaves its layer in floats
_DYNAMIC_SIZE = 16  # what such a dim counts as
_MOST_PLACES = 2_000  # that are weighed against each other


def by_weight(outline: Outline, parts: int) -> Assignment:
    """Parts of about equal weight, cut at narrow places."""
    nodes = _in_line(outline)
    widths = _widths(outline, nodes)
    step = math.ceil(len(widths) / _MOST_PLACES)
    narrowest = (start + int(widths[start : start + step].argmin()) for start in range(1, len(widths) - 1, step))
    places = np.array([0, *(place for place in narrowest if place < len(nodes)), len(nodes)])
    weights = np.cumsum([0, *(outline.weights[node] + 1 for node in nodes)])[places]  # so that every node counts

    shares = (weights[None, :] - weights[:, None]) / (weights[-1] / parts)  # of a part from one place to another
    costs = np.where(shares > 0, (shares - 1) ** 2 + widths[places], np.inf)
    least, choices = costs[0], []
    for _ in range(min(parts, len(places)) - 1):
        totals = least[:, None] + costs
        least = totals.min(axis=0)
        choices.append(totals.argmin(axis=0))
    if not np.isfinite(least[-1]):
        possible = count(int(np.isfinite(widths[places[1:-1]]).sum()), "place")
        hint = "No cut goes through an If or a Loop, or through a tensor of unknown rank, which `annotate` can state."
        raise FitError(f"the model cannot be cut into {parts:,} parts: it has {possible} for a cut", hint=hint)
    ends = [len(places) - 1]
    for choice in reversed(choices):
        ends.insert(0, int(choice[ends[0]]))
    numbers = np.searchsorted(places[ends], np.arange(len(nodes)), side="right")
    return dict(zip(nodes, numbers.tolist(), strict=True))


def _in_line(outline: Outline) -> list[ir.Node]:
    """The order of the graph, but for the nodes that only adapt an input or an output. They go with their layer."""
    position = {node: number for number, node in enumerate(outline.needs)}
    layers: set[ir.Node] = set()  # and all behind them
    for node, needs in outline.needs.items():
        if outline.weights[node] >= LIGHT or not layers.isdisjoint(needs):
            layers.add(node)
    needed = set[ir.Node]().union(*outline.needs.values())
    first_use: dict[ir.Node, int] = {}
    for node in reversed(outline.needs):
        if node not in layers:
            position[node] = first_use.get(node, position[node])
        elif (
            (_quantizes(node) or (node not in needed and outline.weights[node] < LIGHT))
            and outline.needs[node]
            and layers.issuperset(outline.needs[node])
        ):
            position[node] = max(position[each] for each in outline.needs[node])
        for each in outline.needs[node]:
            first_use[each] = min(first_use.get(each, position[node]), position[node])
    return sorted(outline.needs, key=position.__getitem__)


def _widths(outline: Outline, nodes: Sequence[ir.Node]) -> Array:
    """The cost of a cut before each node, and behind the last. An input that both sides read crosses it too."""
    model, spans = outline.model, dict[ir.Value, list[int]]()
    for place, node in enumerate(nodes):
        for value in (*walk.reads(node), *node.outputs):
            if value.producer() in outline.needs or (value.is_graph_input() and not value.is_initializer()):
                spans.setdefault(value, [place, place])[1] = place
    changes = np.zeros([4, len(nodes) + 1])
    for value, (first, last) in spans.items():
        fact = shapes.fact(model, value)
        sizes = [dim if isinstance(dim, int) else _DYNAMIC_SIZE for dim in fact.shape or ()]
        bits = fact.dtype.bitwidth if fact.dtype and fact.dtype != ir.DataType.STRING else 64
        is_unquantized = value.producer() is not None and any(map(_quantizes, value.consumers()))
        changes[:, first + 1] += (crossing := [1, math.prod(sizes) * bits, is_vague(model, value), is_unquantized])
        changes[:, last + 1] -= crossing
    tensors, bits_, vague, unquantized = np.cumsum(changes, axis=1)
    costs = _PER_TENSOR * tensors + _PER_DOUBLING * np.log2(np.maximum(bits_, 1)) + _PER_BROKEN_LAYER * unquantized
    return np.where(vague, np.inf, costs)


def is_vague(model: Model, value: ir.Value) -> bool:
    """Whether it is an inner tensor of which too little is known to make it an output."""
    fact = shapes.fact(model, value).filled_from(value_info.declared(value))
    return value.producer() is not None and fact.is_vague


def _quantizes(node: ir.Node) -> bool:
    return node.op_type == "QuantizeLinear"


def at_tensors(outline: Outline, tensors: Collection[ir.Value]) -> Assignment:
    """A part ends in each of them. Those that do not depend on each other end the same part."""
    for value in tensors:
        if value.producer() not in outline.needs:
            kind = "a constant" if constants.is_const(outline.model, value) else "not computed from an input's values"
            raise FitError(f'no part can end in "{value.name}": it is {"an input" if value.is_graph_input() else kind}')
    ends = {value.producer() for value in tensors}
    earliest: dict[ir.Node, int] = {}
    for node, needs in outline.needs.items():
        earliest[node] = max((earliest[each] + (each in ends) for each in needs), default=0)
    latest: dict[ir.Node, int] = {}
    for node in reversed(outline.needs):
        if node in ends or node not in latest:
            latest[node] = earliest[node]
        for each in outline.needs[node]:
            latest[each] = min(latest.get(each, latest[node]), latest[node])
    if not any(latest.values()):
        raise FitError("nothing follows those tensors, so there would be only one part")
    return latest


def around(outline: Outline, apart: Container[ir.Node]) -> Assignment:
    """As few parts as there can be, if those nodes share a part with no others."""

    def assignment(first_is_apart: bool) -> Assignment:
        found: dict[ir.Node, int] = {}
        for node, needs in outline.needs.items():
            earliest = max(map(found.__getitem__, needs), default=0)
            found[node] = earliest + (earliest + first_is_apart + (node in apart)) % 2
        return found

    return min(map(assignment, [False, True]), key=lambda found: len(set(found.values())))
