"""A whole model to run: at once, or in pieces if it is heavy."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.execution import cutouts, pieces
from onnxrecipe.execution.engines import Engine, Feed, Results, Run, RunError
from onnxrecipe.graph.model import Model
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact

_FORCED_DEPTH = 3  # Ifs that lie deeper get the conditions of the outer ones again


class Subject(Struct, frozen=True, dict=True):
    """It is good until the model's next edit."""

    model: Model
    engines: Sequence[Engine]
    title: str = "the changed model"  # what messages call it
    forced: Sequence[bool] = ()  # conditions for the Ifs that depend on data, by their depth
    frozen: Mapping[str, Array] = {}  # values that some inputs get, whatever a feed says

    @cached_property
    def inputs(self) -> dict[str, Fact]:
        return {str(value.name): shapes.fact(self.model, value) for value in self.model.inputs}

    @cached_property
    def outputs(self) -> dict[str, ir.Value]:
        return {str(value.name): value for value in self.model.graph.outputs}

    @cached_property
    def is_random(self) -> bool:
        return any(map(constants.is_random, self.model.nodes()))

    @cached_property
    def is_heavy(self) -> bool:
        return constants.total_bytes(self.model) > pieces.PIECE_WEIGHTS

    def branchings(self) -> Iterator[Sequence[bool]]:
        """Values for `forced` that reach each branch. Seeded inputs may never take one."""
        if self._deciding:
            yield from itertools.product([True, False], repeat=min(max(self._deciding.values()) + 1, _FORCED_DEPTH))

    def run(self, feeds: Sequence[Feed]) -> Sequence[Results | RunError]:
        """Without feeds, it only loads the model."""
        if self.is_heavy and feeds:
            return self.tracer(feeds).get(self.outputs.values())
        return self._whole(list(map(self._typed, feeds)))

    def tracer(self, feeds: Sequence[Feed]) -> pieces.Tracer:
        return pieces.Tracer(self.model, self.engines, self.title, self._branches, list(map(self._typed, feeds)))

    @cached_property
    def _deciding(self) -> dict[ir.Node, int]:
        """Each If whose branch the values of the inputs decide, with the number of those around it."""
        ifs = self.model.nodes_of([("", "If")])
        data = constants.depending_on_values(self.model) if ifs else set()
        depths: dict[ir.Node, int] = {}
        for node in ifs:
            if node.inputs[0] in data:
                depths[node] = sum(each in depths for each in self.model.around(node))
        return depths

    @cached_property
    def _branches(self) -> dict[ir.Node, bool]:
        forced = self.forced
        return {node: forced[depth % len(forced)] for node, depth in self._deciding.items()} if forced else {}

    @cached_property
    def _whole(self) -> Run:
        return cutouts.whole(self.model, self.engines, self.title, self._branches)

    def _typed(self, feed: Feed) -> Feed:
        types = {name: fact.dtype.numpy() for name, fact in self.inputs.items() if fact.dtype}
        typed = {name: np.asarray(datum, types[name]) if name in types else datum for name, datum in feed.items()}
        for name, array in self.frozen.items():
            shape = np.shape(feed[name]) if name in feed else shapes.fact(self.model, self.model.tensor(name)).shape
            typed[name] = array if array.ndim else np.full(shape or (), array)
        return typed
