"""Replaces each Loop and Scan of a known length by that many copies of its body."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.analysis import constants, control_flow, shapes
from onnxrecipe.errors import NodeError, UndecidedError, count, some
from onnxrecipe.graph import editor, value_info, walk
from onnxrecipe.graph.effects import KeptResults
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.opsets import FIRST_SCAN_WITHOUT_BATCH
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.copying import Copier

_LOOPS = [("", "Loop"), ("", "Scan")]


def unroll(model: Model, max_length: int | None, wanted: Callable[[ir.Node], object] = lambda _: True) -> KeptResults:
    """From the outside in, since the length of an inner one may follow from the round of an outer one."""
    tried: set[ir.Node] = set()
    left: dict[str, list[str]] = defaultdict(list)
    done, room = 0, limits.EXPANDED_NODES
    while waiting := [node for node in model.nodes_of(_LOOPS) if node not in tried and wanted(node)]:
        inner = set(waiting)
        for node in (each for each in waiting if each.graph is not None and inner.isdisjoint(model.around(each))):
            tried.add(node)
            builder = Builder(model, walk.home(node))
            try:
                results = _Unroller(builder, node, max_length, room).run()
            except UndecidedError as error:
                builder.discard()
                left[error.message].append(walk.title(node))
                continue
            takeover = builder.standing_for(zip(node.outputs, results, strict=False), model.is_used)
            if takeover:
                editor.replace(model, Replacement([node], builder, takeover, KeptResults()))
            editor.remove_dead(model, node.outputs)
            done, room = done + 1, room - len(builder.nodes)
    notes = [f"unrolled {count(done, 'loop')}"] if done else []
    return KeptResults(notes=notes + [f"left {some(nodes, 3)}: {why}" for why, nodes in left.items()])


def _number(model: Model, value: ir.Value | None) -> int | None:
    fact = shapes.fact(model, value) if value is not None else None
    return int(fact.data[0]) if fact and fact.is_concrete and fact.data and len(fact.data) == 1 else None


def _stated_length(model: Model, node: ir.Node) -> int | None:
    """Of a Scan, or of a Loop that cannot end early; None if it takes a run to tell."""
    if node.op_type == "Scan":
        first = node.inputs[control_flow.states(node)]
        shape = shapes.fact(model, first).shape if first is not None else None
        length = shape[control_flow.scan_setting(node, "scan_input_axes", 0)] if shape else None
        return length if isinstance(length, int) else None
    [body], (limit, go) = walk.bodies(node), [*node.inputs, None, None][:2]
    goes_on = walk.past_copies(body.outputs[0]) is body.inputs[1] or _number(model, body.outputs[0])
    return _number(model, limit) if goes_on and (go is None or _number(model, go)) else None


class _Unroller:
    def __init__(self, builder: Builder, node: ir.Node, max_length: int | None, room: int) -> None:
        self.builder, self.model, self.node, self.max_length, self.room = builder, builder.model, node, max_length, room
        [self.body], self.copier = walk.bodies(node), Copier()

    def run(self) -> list[ir.Value]:
        """The tensors for its outputs. UndecidedError says why it stays."""
        if any(map(constants.is_random, walk.with_inner_nodes(self.node))):
            raise UndecidedError("it draws random numbers")
        length = _stated_length(self.model, self.node)
        if length is not None:
            self._require_room(length, length * self._size(self.body))
        return self._loop() if self.node.op_type == "Loop" else self._scan(length)

    def _size(self, graph: ir.Graph) -> int:
        """In nodes, with the inner loops unrolled."""
        total = 0
        for node in graph:
            rounds = _stated_length(self.model, node) if (node.domain, node.op_type) in _LOOPS else None
            stays = rounds is None or (self.max_length is not None and rounds > self.max_length)
            total += 1 + sum(map(self._size, walk.bodies(node))) * (1 if stays else max(rounds or 0, 0))
        return total

    def _require_room(self, rounds: int, nodes: int) -> None:
        if self.max_length is not None and rounds > self.max_length:
            raise UndecidedError(f"it has over {count(self.max_length, 'round')}")
        if rounds > limits.UNROLLED_ROUNDS or nodes > self.room:
            raise NodeError(
                f"node {walk.title(self.node)} is too long to unroll, with {count(rounds, 'round')} or more",
                details=[
                    f"the limits are {limits.UNROLLED_ROUNDS:,} rounds, and {limits.EXPANDED_NODES:,} nodes in all"
                ],
                hint="With `max_length`, longer loops stay as they are.",
            )

    def _loop(self) -> list[ir.Value]:
        builder, (limit, go, *carried) = self.builder, [*self.node.inputs, None, None][: max(len(self.node.inputs), 2)]
        most, is_asked = _number(self.model, limit), go is not None
        if limit is not None and most is None:
            raise UndecidedError("its count is not known")
        goes, stacks = _number(self.model, go) if is_asked else 1, []
        true = self._like(self.body.inputs[1], np.array(True))
        for index in itertools.count() if most is None else range(most):
            if goes is None or not (goes or is_asked):  # runtimes differ on a condition that was not asked for
                raise UndecidedError("its condition is not known")
            if not goes:
                break
            self._require_room(index + 1, len(builder.nodes))
            counter = self._like(self.body.inputs[0], np.array(index, np.int64))
            go, *results = self.copier.copy(builder, self.body, [counter, true, *carried])
            goes, carried = _number(self.model, go), list(results[: len(carried)])
            stacks.append(results[len(carried) :])
        return [*filter(None, carried), *self._stacked(stacks, len(carried))]

    def _like(self, formal: ir.Value, scalar: np.ndarray) -> ir.Value:
        """Some bodies take their counter and their condition as lists of one."""
        return self.builder.constant(scalar.reshape([1] * len(value_info.declared(formal).shape or ())), "round")

    def _scan(self, length: int | None) -> list[ir.Value]:
        node, kept = self.node, control_flow.states(self.node)
        if (self.model.opset() or 0) < FIRST_SCAN_WITHOUT_BATCH:
            raise UndecidedError(f"a Scan has a batch before opset {FIRST_SCAN_WITHOUT_BATCH}")
        if length is None:
            raise UndecidedError("its length is not known")
        states, stacks = list(node.inputs[:kept]), []
        for index in range(length):
            slices = [
                self.builder.op(
                    "Gather",
                    value,
                    length - 1 - index if control_flow.scan_setting(node, "scan_input_directions", position) else index,
                    axis=control_flow.scan_setting(node, "scan_input_axes", position),
                )
                for position, value in enumerate(node.inputs[kept:])
            ]
            results = self.copier.copy(self.builder, self.body, [*states, *slices])
            states = list(results[:kept])
            stacks.append(results[kept:])
        return [*filter(None, states), *self._stacked(stacks, kept)]

    def _stacked(self, rounds: Sequence[Sequence[ir.Value]], first: int) -> list[ir.Value]:
        """The outputs from `first` on, which hold one slice for each round."""
        builder, node, stacked = self.builder, self.node, []
        for position, output in enumerate(node.outputs[first:]):
            axis = control_flow.scan_setting(node, "scan_output_axes", position)
            order = -1 if control_flow.scan_setting(node, "scan_output_directions", position) else 1
            slices = [builder.op("Unsqueeze", results[position], axes=[axis]) for results in rounds[::order]]
            stacked.append(builder.op("Concat", *slices, axis=axis) if slices else self._empty(output, axis))
        return stacked

    def _empty(self, output: ir.Value, axis: int) -> ir.Value:
        fact = shapes.fact(self.model, output)
        shape = [0 if index == axis % len(fact.shape or ()) else dim for index, dim in enumerate(fact.shape or ())]
        if fact.dtype is None or not shape or any(map(dims.is_symbolic, shape)):
            raise UndecidedError("it has no round, and the shape of its empty result is not known")
        return self.builder.constant(np.zeros(shape, fact.dtype.numpy()))
