"""Follows changing dims through the graph, and plans a repair wherever a constant fails to follow."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, control_flow, shapes
from onnxrecipe.analysis.inference import Inference, Outcome
from onnxrecipe.analysis.shape_rules import ConflictError
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dims import Dim, Shape, Symbolic
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms.resizing import constraints, lengths, regrowing
from onnxrecipe.transforms.resizing.attributes import BY_OP, AmbiguousError
from onnxrecipe.transforms.resizing.layouts import Layouts
from onnxrecipe.transforms.resizing.planning import Guess, MisfitError, NewAttributes, RepairPlan, Site, Window
from onnxrecipe.transforms.resizing.regrowing import Known, Regrower
from onnxrecipe.transforms.resizing.request import Request
from onnxrecipe.transforms.resizing.variables import Variables

_SIZES_KEYWORD = {"Expand": "shape", "Tile": "repeats", "ConstantOfShape": "input", "Resize": "sizes"}
_NONE = Layouts()
_RETRIES = 40
_NEAREST_CHOICES = 3  # a wrong one mostly shows within its block: at the Reshape back, or the Add of the residual
ANOTHER_SIZE = "Choose another size, or replace that node with a `rewrite` before this step."


class _StuckError(FitError):
    node: ir.Node


def plan(model: Model, new: Mapping[ir.Value, Shape], leave: Collection[str], request: Request) -> RepairPlan:
    """The repairs that the new input shapes need. Nodes named in `leave` get none."""
    variables, given, has_batch = Variables(), {}, request.batch is not None
    for value, shape in new.items():
        old = shapes.fact(model, value)
        given[value] = Fact(old.dtype, tuple(map(variables.stand_in, old.shape or shape, shape)))
    if not variables.old:
        return RepairPlan(variables)
    firsts = (given.get(value, shapes.fact(model, value)).shape for value in model.inputs)
    leading = next(filter(None, firsts), (1,))[0]
    variables.batch = leading if leading in variables.old and (has_batch or variables.old[leading] == 1) else None
    texts = (fact.shape for fact in given.values() if fact.dtype in (ir.DataType.INT32, ir.DataType.INT64))
    variables.tokens = {each[-1] for each in texts if each and variables.is_size(each[-1])}
    known = Known(model)
    best = _Trace(known, variables, given, leave, request.window, {})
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
            other = _Trace(known, variables, given, leave, request.window, choices)
            if other.stuck is None or len(other.plan.order) > len(best.plan.order):
                best = other
                break
        if best.stuck is stuck or (tries > _RETRIES and best.stuck):
            raise FitError(stuck.message, details=stuck.details, hint=stuck.hint)
    return best.plan


class _Trace:
    def __init__(
        self,
        known: Known,
        variables: Variables,
        given: Mapping[ir.Value, Fact],
        leave: Collection[str],
        window: Window,
        choices: dict[ir.Node, int],
    ) -> None:
        self.model = model = known.model
        self.known, self.variables, self.leave, self.choices = known, variables, leave, choices
        self.window = window
        self.facts = Inference(model, {**{value: shapes.fact(model, value) for value in model.inputs}, **given})
        self.plan = RepairPlan(variables, shapes=self.facts.known)
        self.alternatives: dict[ir.Node, int] = {}
        self.stuck: _StuckError | None = None
        self._layouts: dict[ir.Value, Layouts] = {}
        self._earlier: dict[Shape, None] = {}
        self._regrower = Regrower(self.plan, known)
        try:
            self._visit_graph(model.graph)
        except _StuckError as stuck:
            self.stuck = stuck

    def _visit_graph(self, graph: ir.Graph) -> None:
        for value in graph.inputs:
            self._note(value)
        for node in graph:
            self._visit(node)

    def _note(self, value: ir.Value) -> None:
        shape = self.facts[value].shape or ()
        for axis, dim in enumerate(shape):
            if dims.is_symbolic(dim):
                self.plan.sources.setdefault(dim, {}).setdefault(walk.home(value), (value, axis))
        if any(map(self.variables.changes, shape)):
            self._earlier[shape] = None

    def _changes(self, fact: Fact | None) -> bool:
        return fact is not None and not fact.symbols().isdisjoint(self.variables.old)

    def _visit(self, node: ir.Node) -> None:
        inputs, read = list(self.facts.inputs_of(node)), walk.reads(node)
        layouts = reduce(Layouts.__or__, (self._layouts.get(value, _NONE) for value in read), _NONE)
        self._layouts.update(dict.fromkeys(node.outputs, layouts))
        site = Site(self.model, node, self._call(node, inputs), self.variables, layouts, self._earlier, self.window)
        changing, is_left = any(self._changes(self.facts[value]) for value in read), walk.title(node) in self.leave
        if changing and walk.bodies(node):
            self._visit_bodies(node, inputs, layouts)
        self.plan.order[node] = len(self.plan.order)
        if changing and not node.domain and not is_left:
            # Too little may be known to plan anything; the checks that follow still apply.
            with suppress(UndecidedError, ConflictError, IndexError):
                self._repair(site, inputs)
        with suppress(UndecidedError, IndexError):
            for pair in constraints.unlike(site) if changing else ():
                if not self.variables.tie(*pair):
                    self.plan.equalities.setdefault(pair, node)
        if changing and not walk.bodies(node):
            self._require_runs(node, inputs)
        self._record(node, inputs)
        if changing:
            self._check_result(site, is_left)
        self.plan.sites.append(site)

    def _visit_bodies(self, node: ir.Node, inputs: Sequence[Fact | None], layouts: Layouts) -> None:
        """Of an If, only the branches that the new size can take."""
        for body in control_flow.possible_bodies(
            node, [fact and fact.substitute(self.variables.probe) for fact in inputs]
        ):
            self._layouts.update(dict.fromkeys(body.inputs, layouts))
            if node.op_type == "Loop":
                for formal, actual, result in zip(body.inputs[2:], inputs[2:], node.outputs, strict=False):
                    if actual and shapes.fact(self.model, result).shape is not None:  # so its shape never changes
                        self.facts.known[formal] = actual._replace(data=None)
            self._visit_graph(body)

    def _record(self, node: ir.Node, inputs: Sequence[Fact | None]) -> None:
        outcome = self._mended(node, inputs) if node in self.plan.new_attributes else self.facts.infer(node, inputs)
        if node.op_type == "Loop" and walk.bodies(node):
            outcome = outcome._replace(outputs=lengths.loop_outputs(node, self.facts, self.plan, outcome.outputs))
        if outcome.gap and any(map(self._changes, inputs)):
            outcome = outcome._replace(outputs=self._measured(node, inputs, outcome.outputs))
        self.facts.record(node, outcome)
        for value in node.outputs:
            self._note(value)

    def _check_result(self, site: Site, is_left: bool) -> None:
        """Notes the sizes that a Reshape needs, and a node past which they cannot be followed."""
        node, result = site.node, self.facts[site.node.outputs[0]]
        if node.op_type == "Reshape" and result.shape and (source := self.plan.shape_of(node, 0)):
            counts = dims.product(source), dims.product(result.shape)
            if counts[0] != counts[1] and not any(map(dims.is_unknown, counts)):
                self.plan.equalities.setdefault(counts, node)
        has_size = any(
            self.variables.is_size(dim) for value in walk.reads(node) for dim in self.facts[value].shape or ()
        )
        is_lost = result.shape is None and result.container is None and self.model.use_count(node.outputs[0])
        if has_size and is_lost and not is_left and node.graph is self.model.graph:
            text = "the sizes cannot be followed past it, so what comes after may hold old ones"
            self.plan.guesses.append((node, Guess(text)))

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
        mend, positions = self.plan.new_attributes[node], shapes.call_of(self.model, node).op.positions
        if mend.op_type:
            return self.facts.infer(ir.Node("", mend.op_type, []), inputs)
        inputs, attributes = list(inputs), {}
        for keyword, items in mend.settings.items():
            if (index := positions.get(keyword)) is None:
                attributes[keyword] = ir.AttrInt64s(keyword, items)
            else:
                inputs[index] = Fact((inputs[index] or Fact()).dtype, (len(items),), tuple(items))
        mended = ir.Node("", node.op_type, [], {**node.attributes, **attributes}, num_outputs=len(node.outputs))
        return self.facts.infer(mended if attributes else node, inputs)

    def _require_runs(self, node: ir.Node, inputs: Sequence[Fact | None]) -> None:
        if node in self.plan.new_attributes:
            return
        conflict = self._at(node, inputs, self.variables.probe).conflict
        if conflict and not self._at(node, inputs, self.variables.old).conflict:
            raise self._stuck(node, inputs, conflict, ANOTHER_SIZE)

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

    def _repair(self, site: Site, inputs: list[Fact | None]) -> None:
        node, output = site.node, site.node.outputs[0]
        try:
            if options := BY_OP[node.op_type](site) if node.op_type in BY_OP else []:
                self.alternatives[node] = len(options)
                mend = options[min(self.choices.get(node, 0), len(options) - 1)]
                self._layouts.update(dict.fromkeys(node.outputs, self._layouts[output] | mend.layouts))
                if mend.settings or mend.op_type:
                    self.plan.new_attributes[node] = mend
            if isinstance(found := lengths.new_operand(site, self.plan, self.known), Guess):
                self.plan.guesses.append((node, found))
            elif found:
                index = found.position
                self.plan.growths[node, index], self.plan.resized[node, index] = found.growth, found.axes
                inputs[index] = _with_axes(inputs[index], found.axes) if found.axes else inputs[index]
            self._follow(site, inputs)
        except AmbiguousError as error:
            if node.graph is self.model.graph:
                raise self._stuck(node, inputs, *error.args) from None
            self.plan.guesses.append((node, Guess(error.args[0], error.remedy, can_leave=True)))  # it may never run
        except MisfitError as error:
            raise self._stuck(node, inputs, *error.args) from None

    def _follow(self, site: Site, inputs: list[Fact | None]) -> None:
        """RepairPlan new operands for those that lag behind a changing dim, and enter their shapes in `inputs`."""
        node, variables = site.node, self.variables
        lagging: dict[int, dict[int, Dim]] = {}
        stretched: dict[int, dict[int, Dim]] = {}
        for index, axis, dim in list(constraints.lagging(site, self.known)):
            if self._stretch(site, index, axis, dim):
                inputs[index] = _with_axes(inputs[index], {axis: dim})
                stretched.setdefault(index, {})[axis] = dim
            elif site.is_moved(dim):
                lagging.setdefault(index, {})[axis] = dim
        for index, axes in lagging.items():
            value, wanted = node.inputs[index], stretched.get(index, {}) | axes
            assert value is not None
            try:
                self.plan.growths[node, index] = self._regrower.grow(site, value, wanted)
            except MisfitError as error:
                if value in self.known.from_values and all(map(variables.stays, axes.values())):
                    continue  # the caller feeds it, for the new size
                why, hint = error.args
                is_hidden = any(variables.becomes(dim) == 1 for dim in axes.values())
                raise MisfitError(
                    f"the new size 1 would be broadcast to the old one; {why}" if is_hidden else why, hint
                ) from None
            self.plan.resized[node, index] = wanted
            self.plan.tiled.discard((node, index))
            inputs[index] = _with_axes(inputs[index], axes)
        for dim, other in constraints.summed_over(site.call):
            is_disguised = variables.changes(dim) and variables.stays(dim) and site.is_moved(dim)
            if is_disguised and constants.is_const(self.model, walk.reads(node)[other]):
                raise MisfitError(
                    "its weight is for the old layout, and as many values now stand for other places",
                    regrowing.EXPORT_AGAIN,
                )

    def _stretch(self, site: Site, index: int, axis: int, dim: Dim) -> bool:
        """RepairPlan to give an input the size `dim` along an axis, if it is the same all along that axis."""
        node, value = site.node, site.node.inputs[index]
        assert value is not None
        shape, maker = self.facts[value].shape or (), value.producer()
        if maker and maker.op_type in _SIZES_KEYWORD and not maker.domain and self.model.use_count(value) == 1:
            inputs, keyword = self.facts.inputs_of(maker), _SIZES_KEYWORD[maker.op_type]
            call, back = self._call(maker, inputs), axis - len(shape)
            items = list(
                self.plan.new_attributes[maker].settings[keyword]
                if maker in self.plan.new_attributes
                else call.get(keyword) or ()
            )
            source = () if maker.op_type == "ConstantOfShape" else call.shape()
            if len(items) == len(shape) and (len(source) < -back or source[back] == 1 or keyword == "sizes"):
                items[axis] = dim
                self.plan.new_attributes[maker] = NewAttributes({keyword: items})
                self._record(maker, inputs)
                return True
        outer, *inner = site.layouts.products.get(dim, [0])
        if (
            inner
            and outer == self.variables.batch
            and self.variables.was(outer) == 1
            and not any(map(self.variables.changes, inner))
        ):
            self.plan.tiled.add((node, index))  # it lines up with one sample's part of a merged dim
        elif shape[axis] != 1:
            if not constants.is_const(self.model, value):
                return False
            array = constants.read(self.model, value)
            is_square_mask = array.dtype == bool and array.ndim > 1 and min(array.shape[-2:]) > 1
            if not np.all(array == array.take([0], axis)) or (is_square_mask and axis >= array.ndim - 2):
                return False
            if guess := regrowing.old_size_in(site, array, [dim]):
                self.plan.guesses.append((node, guess))
        self.plan.resized.setdefault((node, index), {})[axis] = dim
        return True


def _with_axes(fact: Fact | None, axes: Mapping[int, Dim]) -> Fact | None:
    return fact and Fact(fact.dtype, tuple(axes.get(axis, dim) for axis, dim in enumerate(fact.shape or ())))
