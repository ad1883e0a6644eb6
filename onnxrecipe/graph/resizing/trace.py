"""Follows changing dims through the graph, and plans a repair wherever a constant fails to follow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import dims, keywords, walk
from onnxrecipe.graph.dims import Dim, Shape
from onnxrecipe.graph.facts import Fact
from onnxrecipe.graph.inference import Inference, Outcome
from onnxrecipe.graph.model import Model
from onnxrecipe.graph.resizing import reshapes
from onnxrecipe.graph.resizing.variables import Variables
from onnxrecipe.graph.shape_rules import BROADCASTING, ConflictError, resolve_target

TO_THE_END = 2**63 - 1
_SIZES_KEYWORD = {"Expand": "shape", "Tile": "repeats", "ConstantOfShape": "input", "Resize": "sizes"}
_RETRIES = 40
_HINT = (
    "A constant such as a position table or an anchor grid fits the old size only. Export the model at the new "
    "size, or replace the constant with a `rewrite` before this step."
)


@dataclass
class Plan:
    variables: Variables
    lists: dict[ir.Node, tuple[str, list[Dim]]] = field(default_factory=dict)  # a keyword, and its new value
    spreads: dict[tuple[ir.Node, int], dict[int, Dim]] = field(default_factory=dict)  # inputs to repeat along axes
    swaps: dict[ir.Node, Sequence[int]] = field(default_factory=dict)  # Reshapes that need a Transpose first
    sources: dict[Dim, tuple[ir.Value, int]] = field(default_factory=dict)  # where each dynamic dim can be read
    shapes: dict[ir.Value, Fact] = field(default_factory=dict)
    tiled: set[tuple[ir.Node, int]] = field(default_factory=set)  # spreads that repeat a whole block, not one slice


class _StuckError(FitError):
    node: ir.Node


def plan(model: Model, shapes: Mapping[ir.Value, Shape], leave: Collection[str]) -> Plan:
    """The repairs that the new input shapes need. Nodes named in `leave` get none."""
    variables, given = Variables(), {}
    for value, shape in shapes.items():
        old = model.facts[value]
        given[value] = Fact(old.dtype, tuple(map(variables.stand_in, old.shape or shape, shape)))
    if not variables.old:
        return Plan(variables)
    order = {node: index for index, node in enumerate(model.graph)}
    best = _Trace(model, variables, given, leave, {})
    tries = 0
    while (stuck := best.stuck) is not None:
        # Perhaps an earlier choice was wrong. Take another, if the trace then gets further.
        doubts = [node for node in walk.upstream(stuck.node.outputs, lambda _: False) if node in best.alternatives]
        others = [
            {**best.choices, node: index} for node in doubts[:-4:-1] for index in range(1, best.alternatives[node])
        ]
        for choices in others:
            tries += 1
            other = _Trace(model, variables, given, leave, choices)
            if other.stuck is None or order[other.stuck.node] > order[stuck.node]:
                best = other
                break
        if best.stuck is stuck or (tries > _RETRIES and best.stuck):
            raise FitError(stuck.message, details=stuck.details, hint=stuck.hint)
    return best.plan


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
        self._earlier: dict[tuple[int, int, Dim], list[Dim]] = {}  # by rank, axis and old size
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
            if self.variables.changes(dim):
                self._earlier.setdefault((len(shape), axis, self.variables.was(dim)), []).append(dim)

    def _changes(self, fact: Fact | None) -> bool:
        return fact is not None and not fact.symbols().isdisjoint(self.variables.old)

    def _visit(self, node: ir.Node) -> None:
        inputs = list(self.facts.inputs_of(node))
        layouts = {dim: each for value in walk.reads(node) for dim, each in self._layouts.get(value, {}).items()}
        self._layouts.update(dict.fromkeys(node.outputs, layouts))
        changing = any(map(self._changes, inputs))
        if changing and not node.domain and walk.label(node) not in self.leave:
            # Too little may be known to plan anything; the checks that follow still apply.
            with suppress(UndecidedError, ConflictError, IndexError):
                self._repair(node, inputs)
        if changing:
            self._require_runs(node, inputs)
        self._record(node, inputs)

    def _record(self, node: ir.Node, inputs: Sequence[Fact | None]) -> None:
        outcome = self._with_list(node, inputs) if node in self.plan.lists else self.facts.infer(node, inputs)
        if outcome.gap and any(map(self._changes, inputs)):
            outcome = outcome._replace(outputs=self._measured(node, inputs, outcome.outputs))
        self.facts.record(node, outcome)
        for value in node.outputs:
            self._note(value)

    def _at(self, node: ir.Node, inputs: Sequence[Fact | None], values: Mapping[Any, Dim]) -> Outcome:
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

    def _with_list(self, node: ir.Node, inputs: Sequence[Fact | None]) -> Outcome:
        """Infer a node as its repair will leave it."""
        keyword, items = self.plan.lists[node]
        index = keywords.call_of(self.model, node).op.positions.get(keyword)
        if index is not None:
            listed = Fact((inputs[index] or Fact()).dtype, (len(items),), tuple(items))
            return self.facts.infer(node, [*inputs[:index], listed, *inputs[index + 1 :]])
        attributes = {**node.attributes, keyword: ir.AttrInt64s(keyword, items)}
        return self.facts.infer(ir.Node("", node.op_type, [], attributes, num_outputs=len(node.outputs)), inputs)

    def _require_runs(self, node: ir.Node, inputs: Sequence[Fact | None]) -> None:
        if node in self.plan.lists:
            return
        conflict = self._at(node, inputs, self.variables.probe).conflict
        if conflict and not self._at(node, inputs, self.variables.old).conflict:
            has_table = any(
                value and self.model.constants.is_const(value) and self.facts[value].data is None
                for value in node.inputs
            )
            hint = (
                _HINT if has_table else "Choose another size, or replace this node with a `rewrite` before this step."
            )
            raise self._stuck(node, inputs, conflict, hint)

    def _stuck(self, node: ir.Node, inputs: Sequence[Fact | None], why: str, hint: str) -> _StuckError:
        def shown(values: Mapping[Any, Dim]) -> str:
            return " and ".join(
                dims.show(fact.substitute(values).shape)
                for fact in inputs
                if fact and not (fact.is_concrete and fact.dtype == ir.DataType.INT64)
            )

        details = [f"it had {shown(self.variables.old)}, and would get {shown(self.variables.new)}", why]
        error = _StuckError(
            f"the new input shape does not fit node {walk.label(node)} ({node.op_type})", details=details, hint=hint
        )
        error.node = node
        return error

    def _choose(self, node: ir.Node, options: Sequence[Any]) -> Any:
        if len(options) > 1:
            self.alternatives[node] = len(options)
        return options[min(self.choices.get(node, 0), len(options) - 1)]

    def _call(self, node: ir.Node, inputs: Sequence[Fact | None]) -> keywords.Call:
        call = keywords.call_of(self.model, node)
        call.input = lambda index: inputs[index] if index < len(inputs) else None
        return call

    def _repair(self, node: ir.Node, inputs: list[Fact | None]) -> None:
        call = self._call(node, inputs)
        menders: dict[str, tuple[str, Callable[[ir.Node, keywords.Call], list[Dim]]]] = {
            "Reshape": ("shape", self._reshape),
            "Resize": ("sizes", self._resize),
            "Expand": ("shape", self._expand),
            "Slice": ("ends", self._slice),
        }
        if node.op_type in menders:
            keyword, mend = menders[node.op_type]
            if call.get(keyword) and (items := mend(node, call)) != call.get(keyword):
                self.plan.lists[node] = (keyword, items)
        for index, axis, dim in list(self._ties(node, call)):
            fact = inputs[index]
            if fact and fact.shape and self._stretch(node, index, axis, dim):
                inputs[index] = Fact(fact.dtype, (*fact.shape[:axis], dim, *fact.shape[axis + 1 :]))

    def _reshape(self, node: ir.Node, call: keywords.Call) -> list[Dim]:
        source, target, allow_zero = call.shape(), call.get("shape"), bool(call.get("allowzero"))
        was = self.variables.was
        old = resolve_target(tuple(map(was, source)), [was(item) for item in target], allow_zero)
        if None in old:
            return list(target)
        inferred = target.index(-1) if -1 in target else None
        options = reshapes.placements(self.variables, source, self._layouts[node.outputs[0]], tuple(old), inferred)
        stated = [source[axis] if item == 0 and not allow_zero else item for axis, item in enumerate(target)]
        changing = {each for dim in source for each in dims.symbols(dim) if each in self.variables.old}
        if changing <= {each for item in stated for each in dims.symbols(item)} and inferred is not None:
            options = [each for each in options if list(each.shape) == resolve_target(source, target, allow_zero)]
        current = self.facts.infer(node, self.facts.inputs_of(node)).outputs[0].shape
        if current is not None and dims.product(current) == dims.product(source) and inferred is None:
            options = [each for each in options if each.shape == current]  # the target follows by itself
        if not options:
            if inferred is None and not any(map(self.variables.changes, stated)):
                why = (
                    f"its target {dims.show(target)} splits a dim that changes, and nothing says which part should grow"
                )
                raise self._stuck(
                    node, [call.input(0)], why, "Give the target a -1, with a `rewrite` before this step."
                )
            return list(target)
        placement = self._choose(node, options)
        if placement.swap:
            self.plan.swaps[node] = placement.swap
        self._layouts[node.outputs[0]] = {**self._layouts[node.outputs[0]], **placement.layouts}
        return list(target if placement.shape == current else placement.shape)

    def _resize(self, node: ir.Node, call: keywords.Call) -> list[Dim]:
        shape, sizes = call.shape(), list(call.get("sizes"))
        fixed = list(sizes)
        for index, axis in enumerate(call.get("axes") or range(len(shape))):
            size, old = sizes[index], self.variables.was(shape[axis])
            if not isinstance(size, int) or not isinstance(old, int) or not self.variables.changes(shape[axis]):
                continue
            # A Resize mostly meets a tensor from earlier on: a lateral branch, or the input image.
            earlier = self._earlier.get((len(shape), axis % len(shape), size), [])
            if size == old:
                sizes[index] = fixed[index] = shape[axis]
            elif len({dims.substitute(dim, self.variables.probe) for dim in earlier}) == 1:
                sizes[index] = earlier[0]
            elif size % old == 0 or (old % size == 0 and size > 1):
                sizes[index] = dims.floor_div(shape[axis] * max(size // old, 1), max(old // size, 1))
            elif size > 1:
                why = f"it resizes {old} to {size}, which may be a fixed size or a ratio"
                hint = (
                    f"List {walk.label(node)} under `leave` to keep the size, "
                    "or give it scales with a `rewrite` before this step."
                )
                raise self._stuck(node, [call.input(0)], why, hint)
        return list(self._choose(node, [sizes, fixed] if sizes != fixed else [sizes]))

    def _expand(self, node: ir.Node, call: keywords.Call) -> list[Dim]:
        """A 1 in the target lets the input's own dim through."""
        target = list(call.get("shape"))
        for back, dim in enumerate(call.shape()[: -len(target) - 1 : -1], 1):
            if self.variables.changes(dim) and target[-back] == self.variables.was(dim):
                target[-back] = 1
        return target

    def _slice(self, node: ir.Node, call: keywords.Call) -> list[Dim]:
        """An end that is the old size meant "to the end"."""
        sizes = [call.shape()[axis] for axis in call.get("axes")]
        last = TO_THE_END if (call.input(2) or Fact()).dtype != ir.DataType.INT32 else dims.HUGE
        return [
            last if self.variables.changes(size) and end == self.variables.was(size) and step != -1 else end
            for size, end, step in zip(sizes, call.get("ends"), call.get("steps"), strict=True)
        ]

    def _ties(self, node: ir.Node, call: keywords.Call) -> Iterator[tuple[int, int, Dim]]:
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
        if maker and maker.op_type in _SIZES_KEYWORD and not maker.domain and walk.use_count(value) == 1:
            inputs, keyword = self.facts.inputs_of(maker), _SIZES_KEYWORD[maker.op_type]
            call, back = self._call(maker, inputs), axis - len(shape)
            items = list(self.plan.lists[maker][1] if maker in self.plan.lists else call.get(keyword) or ())
            source = () if maker.op_type == "ConstantOfShape" else call.shape()
            if len(items) == len(shape) and (len(source) < -back or source[back] == 1):
                items[axis] = dim
                self.plan.lists[maker] = (keyword, items)
                self._record(maker, inputs)
                return True
        outer, *inner = self._layouts[node.outputs[0]].get(dim, [0])
        if inner and self.variables.was(outer) == 1 and not any(map(self.variables.changes, inner)):
            self.plan.tiled.add((node, index))  # it lines up with one sample's part of a merged dim
        elif shape[axis] != 1:
            if not self.model.constants.is_const(value):
                return False
            array = self.model.constants.read(value)
            if not np.all(array == array.take([0], axis)):
                return False
        self.plan.spreads.setdefault((node, index), {})[axis] = dim
        return True
