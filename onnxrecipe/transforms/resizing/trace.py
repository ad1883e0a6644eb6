"""Follows changing dims through the graph, and plans a repair wherever a constant fails to follow."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.analysis.inference import Inference, Outcome
from onnxrecipe.analysis.shape_rules import BROADCASTING, ConflictError
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dims import Dim, Shape, Symbolic
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms.resizing import reshapes
from onnxrecipe.transforms.resizing.menders import MENDERS, AmbiguousError, Mend, Site
from onnxrecipe.transforms.resizing.variables import Variables

_SIZES_KEYWORD = {"Expand": "shape", "Tile": "repeats", "ConstantOfShape": "input", "Resize": "sizes"}
_RETRIES = 40
_NEAREST_CHOICES = 3  # a wrong one mostly shows within its block: at the Reshape back, or the Add of the residual
ANOTHER_SIZE = "Choose another size, or replace that node with a `rewrite` before this step."
_HINT = (
    "A constant such as a position table or an anchor grid fits the old size only. Export the model at the new "
    "size, or replace the constant with a `rewrite` before this step."
)


@dataclass
class Plan:
    variables: Variables
    order: dict[ir.Node | None, int] = field(default_factory=dict)
    mends: dict[ir.Node, Mend] = field(default_factory=dict)
    spreads: dict[tuple[ir.Node, int], dict[int, Dim]] = field(default_factory=dict)  # inputs to repeat along axes
    sources: dict[Dim, tuple[ir.Value, int]] = field(default_factory=dict)  # where each dynamic dim can be read
    shapes: dict[ir.Value, Fact] = field(default_factory=dict)
    tiled: set[tuple[ir.Node, int]] = field(default_factory=set)  # spreads that repeat a whole block, not one slice


class _StuckError(FitError):
    node: ir.Node


def plan(model: Model, new: Mapping[ir.Value, Shape], leave: Collection[str]) -> Plan:
    """The repairs that the new input shapes need. Nodes named in `leave` get none."""
    variables, given = Variables(), {}
    for value, shape in new.items():
        old = shapes.fact(model, value)
        given[value] = Fact(old.dtype, tuple(map(variables.stand_in, old.shape or shape, shape)))
    if not variables.old:
        return Plan(variables)
    order: dict[ir.Node | None, int] = {node: index for index, node in enumerate(model.graph)}
    best = _Trace(model, variables, given, leave, {})
    tries = 0
    while (stuck := best.stuck) is not None:
        # Perhaps an earlier choice was wrong. Take another, if the trace then gets further.
        choosing = [node for node in walk.upstream(stuck.node.outputs) if best.alternatives.get(node, 0) > 1]
        others = [
            {**best.choices, node: index}
            for node in choosing[::-1][:_NEAREST_CHOICES]
            for index in range(1, best.alternatives[node])
        ]
        for choices in others:
            tries += 1
            other = _Trace(model, variables, given, leave, choices)
            if other.stuck is None or order[other.stuck.node] > order[stuck.node]:
                best = other
                break
        if best.stuck is stuck or (tries > _RETRIES and best.stuck):
            raise FitError(stuck.message, details=stuck.details, hint=stuck.hint)
    return replace(best.plan, order=order)


class _Trace:
    def __init__(
        self,
        model: Model,
        variables: Variables,
        given: Mapping[ir.Value, Fact],
        leave: Collection[str],
        choices: dict[ir.Node, int],
    ) -> None:
        self.model, self.variables, self.leave, self.choices = model, variables, leave, choices
        self.facts = Inference(model, given)
        self.plan = Plan(variables, shapes=self.facts.known)
        self.alternatives: dict[ir.Node, int] = {}
        self.stuck: _StuckError | None = None
        self._layouts: dict[ir.Value, reshapes.Layouts] = {}
        self._earlier: dict[Shape, None] = {}
        try:
            for value in model.graph.inputs:
                self._note(value)
            for node in model.graph:
                self._visit(node)
        except _StuckError as stuck:
            self.stuck = stuck

    def _note(self, value: ir.Value) -> None:
        shape = self.facts[value].shape or ()
        for axis, dim in enumerate(shape):
            if dims.is_symbolic(dim):
                self.plan.sources.setdefault(dim, (value, axis))
        if any(map(self.variables.changes, shape)):
            self._earlier[shape] = None

    def _changes(self, fact: Fact | None) -> bool:
        return fact is not None and not fact.symbols().isdisjoint(self.variables.old)

    def _visit(self, node: ir.Node) -> None:
        inputs = list(self.facts.inputs_of(node))
        layouts = {dim: each for value in walk.reads(node) for dim, each in self._layouts.get(value, {}).items()}
        self._layouts.update(dict.fromkeys(node.outputs, layouts))
        changing = any(map(self._changes, inputs))
        if changing and not node.domain and walk.title(node) not in self.leave:
            # Too little may be known to plan anything; the checks that follow still apply.
            with suppress(UndecidedError, ConflictError, IndexError):
                self._repair(node, inputs)
        if changing:
            self._require_runs(node, inputs)
        self._record(node, inputs)

    def _record(self, node: ir.Node, inputs: Sequence[Fact | None]) -> None:
        outcome = self._mended(node, inputs) if node in self.plan.mends else self.facts.infer(node, inputs)
        if outcome.gap and any(map(self._changes, inputs)):
            outcome = outcome._replace(outputs=self._measured(node, inputs, outcome.outputs))
        self.facts.record(node, outcome)
        for value in node.outputs:
            self._note(value)

    def _at(self, node: ir.Node, inputs: Sequence[Fact | None], values: Mapping[Symbolic, Dim]) -> Outcome:
        return self.facts.infer(node, [fact and fact.substitute(values) for fact in inputs])

    def _measured(self, node: ir.Node, inputs: Sequence[Fact | None], outputs: Sequence[Fact]) -> list[Fact]:
        """Where inference has no formula for a dim, see what it is at the old size and at another."""
        variables = self.variables
        known = {
            (variables.was(dim), dims.substitute(dim, variables.probe)): dim
            for fact in inputs
            if fact
            for dim in fact.shape or ()
        }
        is_static = not any(map(dims.is_symbolic, variables.new.values()))
        filled = []
        for fact, old, new in zip(
            outputs,
            *(self._at(node, inputs, values).outputs for values in (variables.old, variables.probe)),
            strict=True,
        ):
            if old.is_static and new.is_static and len(old.shape or ()) == len(new.shape or ()):
                pairs = zip(old.shape or (), new.shape or (), strict=True)
                shape = (
                    a if a == b else known.get((a, b)) or (variables.stand_in(a, b) if is_static else dims.unknown())
                    for a, b in pairs
                )
                fact = fact.filled_from(Fact(fact.dtype, tuple(shape)))
            filled.append(fact)
        return filled

    def _mended(self, node: ir.Node, inputs: Sequence[Fact | None]) -> Outcome:
        """Infer a node as its repair will leave it."""
        mend = self.plan.mends[node]
        index = shapes.call_of(self.model, node).op.positions.get(mend.keyword)
        if index is not None:
            listed = Fact((inputs[index] or Fact()).dtype, (len(mend.items),), tuple(mend.items))
            return self.facts.infer(node, [*inputs[:index], listed, *inputs[index + 1 :]])
        attributes = {} if mend.op_type else {**node.attributes, mend.keyword: ir.AttrInt64s(mend.keyword, mend.items)}
        return self.facts.infer(ir.Node("", mend.op_type or node.op_type, [], attributes), inputs)

    def _require_runs(self, node: ir.Node, inputs: Sequence[Fact | None]) -> None:
        if node in self.plan.mends:
            return
        conflict = self._at(node, inputs, self.variables.probe).conflict
        if conflict and not self._at(node, inputs, self.variables.old).conflict:
            has_table = node.op_type in (*BROADCASTING, "Concat") and any(
                constants.is_const(self.model, value) for value in walk.reads(node)
            )
            hint = _HINT if has_table else ANOTHER_SIZE
            raise self._stuck(node, inputs, conflict, hint)

    def _stuck(self, node: ir.Node, inputs: Sequence[Fact | None], why: str, hint: str) -> _StuckError:
        def shown(values: Mapping[Symbolic, Dim]) -> str:
            return " and ".join(
                dims.show(fact.substitute(values).shape)
                for fact in inputs
                if fact and not (fact.is_concrete and fact.dtype == ir.DataType.INT64)
            )

        details = [f"it had {shown(self.variables.old)}, and would get {shown(self.variables.new)}", why]
        error = _StuckError(
            f"the new input shape does not fit node {walk.title(node)} ({node.op_type})", details=details, hint=hint
        )
        error.node = node
        return error

    def _call(self, node: ir.Node, inputs: Sequence[Fact | None]) -> Call:
        call = shapes.call_of(self.model, node)
        call.input = lambda index: inputs[index] if index < len(inputs) else None
        return call

    def _repair(self, node: ir.Node, inputs: list[Fact | None]) -> None:
        call, output = self._call(node, inputs), node.outputs[0]
        try:
            mender = MENDERS.get(node.op_type)
            options = mender(Site(call, self.variables, self._layouts[output], self._earlier)) if mender else []
        except AmbiguousError as error:
            why, remedy = error.args
            hint = (
                f"With a `rewrite` before this step, {remedy}; or list the node under `leave` if it is right as it is."
            )
            raise self._stuck(node, inputs, why, hint) from None
        if options:
            self.alternatives[node] = len(options)
            mend = options[min(self.choices.get(node, 0), len(options) - 1)]
            self._layouts[output] = {**self._layouts[output], **mend.layouts}
            if mend.keyword or mend.op_type:
                self.plan.mends[node] = mend
        for index, axis, dim in list(self._ties(node, call)):
            fact = inputs[index]
            if fact and fact.shape and self._stretch(node, index, axis, dim):
                inputs[index] = Fact(fact.dtype, (*fact.shape[:axis], dim, *fact.shape[axis + 1 :]))
            elif self.variables.becomes(dim) == 1:
                raise self._stuck(node, inputs, "the new size 1 would be broadcast to the old one", _HINT)

    def _ties(self, node: ir.Node, call: Call) -> Iterator[tuple[int, int, Dim]]:
        """Each input and axis that is fixed at the old size of a changing dim which it has to equal."""
        present = [index for index in range(call.inputs) if call.input(index) is not None]
        groups: list[list[tuple[int, int]]] = []
        if node.op_type == "Concat":
            rank = len(call.shape())
            groups = [[(index, axis) for index in present] for axis in range(rank) if axis != call.get("axis") % rank]
        elif node.op_type in BROADCASTING:
            ranks = {index: len(call.shape(index)) for index in present}
            lined_up = (
                [(index, rank - back) for index, rank in ranks.items() if rank >= back]
                for back in range(1, max(ranks.values()) + 1)
            )
            groups = [[(index, axis) for index, axis in group if call.shape(index)[axis] != 1] for group in lined_up]
        elif node.op_type in ("LSTM", "GRU", "RNN"):
            batch = 0 if call.get("layout") else 1
            groups = [
                [(index, axis) for index, axis in ((0, batch), (4, 0), (5, batch), (6, batch)) if index in present]
            ]
        for group in groups:
            dim = next((size for index, axis in group if self.variables.changes(size := call.shape(index)[axis])), None)
            for index, axis in group if dim is not None else ():
                if call.shape(index)[axis] == self.variables.was(dim):
                    yield index, axis, dim

    def _stretch(self, node: ir.Node, index: int, axis: int, dim: Dim) -> bool:
        """Plan to give an input the size `dim` along an axis, if it is the same all along that axis."""
        value = node.inputs[index]
        assert value is not None
        shape, maker = self.facts[value].shape or (), value.producer()
        if maker and maker.op_type in _SIZES_KEYWORD and not maker.domain and self.model.use_count(value) == 1:
            inputs, keyword = self.facts.inputs_of(maker), _SIZES_KEYWORD[maker.op_type]
            call, back = self._call(maker, inputs), axis - len(shape)
            items = list(self.plan.mends[maker].items if maker in self.plan.mends else call.get(keyword) or ())
            source = () if maker.op_type == "ConstantOfShape" else call.shape()
            if len(items) == len(shape) and (len(source) < -back or source[back] == 1):
                items[axis] = dim
                self.plan.mends[maker] = Mend(keyword, items)
                self._record(maker, inputs)
                return True
        outer, *inner = self._layouts[node.outputs[0]].get(dim, [0])
        if inner and self.variables.was(outer) == 1 and not any(map(self.variables.changes, inner)):
            self.plan.tiled.add((node, index))  # it lines up with one sample's part of a merged dim
        elif shape[axis] != 1:
            if not constants.is_const(self.model, value):
                return False
            array = constants.read(self.model, value)
            if not np.all(array == array.take([0], axis)):
                return False
        self.plan.spreads.setdefault((node, index), {})[axis] = dim
        return True
