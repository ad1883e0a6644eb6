"""Plans to make an operand again for a new size.

Its nodes are copied as far back as their axes can be followed, which keeps what the exporter left of the computation:
the whole position table behind a Gather, say. What is there then has to be a function of position.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe import remedies
from onnxrecipe.analysis import constants, evaluation, settings, shapes
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import axes as axis_maps
from onnxrecipe.spec import classes, dims, dtypes
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms.resizing import tables
from onnxrecipe.transforms.resizing.planning import Axes, Growth, Guess, MisfitError, RepairPlan, Site, Workshop

_MOST_DEPTH = 100
EXPORT_AGAIN = "Export the model at the new size."


class Known:
    """The values of tensors that depend on shapes at most, as they are at the old size."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def from_values(self) -> set[ir.Value]:
        return constants.depending_on_values(self.model)

    def read(self, value: ir.Value) -> Array:
        model = self.model
        computed: dict[ir.Value, object] = {}

        def is_there(each: ir.Value) -> bool:
            return constants.is_const(model, each) or shapes.fact(model, each).is_concrete

        def get(each: ir.Value) -> object:
            if each in computed:
                return computed[each]
            fact = shapes.fact(model, each)
            return fact.array() if fact.is_concrete else constants.read(model, each)

        if value in self.from_values:
            raise UndecidedError(f'"{value.name}" depends on the values of the inputs')
        for node in walk.upstream([value], is_there):
            inputs = [None if each is None else get(each) for each in node.inputs]
            computed.update(zip(node.outputs, evaluation.evaluate(model, node, inputs), strict=False))
        return np.asarray(get(value))


class Regrower:
    def __init__(self, plan: RepairPlan, known: Known) -> None:
        self.model, self.plan, self.known = known.model, plan, known
        self._found: dict[object, Growth | MisfitError] = {}

    def grow(self, site: Site, value: ir.Value, axes: Axes, depth: int = 0) -> Growth:
        """Raises MisfitError if there is no way."""
        key = value, tuple(sorted(axes.items()))
        if key not in self._found:
            try:
                self._found[key] = self._either_way(site, value, axes, depth)
            except MisfitError as error:
                self._found[key] = error
        if isinstance(found := self._found[key], MisfitError):
            raise found
        return found

    def _either_way(self, site: Site, value: ir.Value, axes: Axes, depth: int) -> Growth:
        are_sums = all(site.variables.stays(dim) and site.layouts.is_sum(site.variables, dim) for dim in axes.values())
        if are_sums and value in self.known.from_values:
            return Growth(lambda shop: value)  # a mask over as many keys, of which more or fewer are in the cache
        node, copied, failure = value.producer(), None, None
        if node is not None and not node.domain and depth < _MOST_DEPTH:
            try:
                with suppress(UndecidedError):
                    copied = self._copy(site, node, axes, depth)
            except MisfitError as error:
                failure = error
        if copied and (
            not copied.guesses or tables.NORMALISED in copied.guesses
        ):  # a multiple of those would hide that
            return copied
        try:
            return self._recognise(site, value, axes)
        except MisfitError:
            if copied:
                return copied
            if failure and value in self.known.from_values:
                raise failure from None
            raise

    def _recognise(self, site: Site, value: ir.Value, axes: Axes) -> Growth:
        try:
            array = self.known.read(value)
        except UndecidedError:
            hint = "Give that input the new size too." if value.is_graph_input() else EXPORT_AGAIN
            raise MisfitError(f'"{value.name}" keeps the old size', hint) from None
        table = tables.Table(site, value, array, axes, _quantization_noise(self.model, value))
        found = tables.recognise(table) if array.size and array.dtype != object else None
        if found is None:
            raise _learned(table)
        guesses = [*found.guesses, *filter(None, [old_size_in(site, array, list(axes.values()))])]
        return Growth(lambda shop: shop.folded(found.build(shop)), found.kinds, guesses)

    # Copying a node

    def _copy(self, site: Site, node: ir.Node, axes: Axes, depth: int) -> Growth | None:
        wanted = self._operands(site, node, axes)
        if wanted is None or any((node, index) in self.plan.tiled for index in wanted):
            return None
        if node.op_type in classes.BROADCASTING and self._sums_up_a_grown_operand(node, wanted):
            return None
        growths = {
            index: self.grow(site, value, {**self.plan.resized.get((node, index), {}), **inner}, depth + 1)
            for index, inner in wanted.items()
            if inner and (value := node.inputs[index]) is not None
        }
        if node.op_type in classes.QUANTIZER and {tables.RANGE, tables.GRID} & set(growths[0].kinds):
            return None  # it would leave the range of the narrow type
        shape = [axes.get(axis, dim) for axis, dim in enumerate(self.plan.shapes[node.outputs[0]].shape or ())]
        sizes = self._new_settings(node, axes, shape)
        stays = (value for index, value in enumerate(node.inputs) if value and index not in growths)
        numbers = (self._scalar(value) for value in stays if node.op_type in (*classes.BROADCASTING, "Clip", "Trilu"))
        guesses = (old_size_in(site, each, list(axes.values())) for each in numbers if each is not None)

        def build(shop: Workshop) -> ir.Value:
            inputs = [
                shop.made(growths[i]) if i in growths else shop.input_of(node, i) for i in range(len(node.inputs))
            ]
            _require_rows(shop, node, inputs, shape)
            if not sizes:
                return shop.builder.add_like(node, inputs, list(node.attributes.values()))[0]
            return sizes(shop, inputs)

        return tables.together(list(growths.values()), build, *filter(None, guesses))

    def _sums_up_a_grown_operand(self, node: ir.Node, wanted: Mapping[int, Axes]) -> bool:
        """As in `positions / positions[-1]`, where the divisor would stay that of the old size."""
        stop = self.known.from_values.__contains__
        grown = [value for index, value in enumerate(node.inputs) if value and wanted.get(index)]
        olds = {self.plan.variables.number(dim) for axes in wanted.values() for dim in axes.values()}
        for maker in walk.upstream(filter(None, node.inputs), stop):
            if maker.op_type.startswith(("Slice", "Gather", "Reduce", "Arg")) and (whole := maker.inputs[0]):
                before, after = (shapes.fact(self.model, each).shape or () for each in (whole, maker.outputs[0]))
                others = (value for value in grown if maker not in walk.upstream([value], stop))
                if any(before.count(old) > after.count(old) for old in olds) and any(
                    whole is value or any(whole in each.inputs for each in walk.upstream([value], stop))
                    for value in others
                ):
                    return True
        return False

    def _scalar(self, value: ir.Value) -> Array | None:
        fact = self.plan.shapes[value]
        return fact.array() if fact.is_concrete and len(fact.data or ()) == 1 else None

    def _operands(self, site: Site, node: ir.Node, axes: Axes) -> Mapping[int, Axes] | None:
        """What each operand has to become, for the result to have these axes. None if that cannot be told."""
        op, result = node.op_type, self.plan.shapes[node.outputs[0]].shape
        inputs = [self.plan.shape_of(node, index) for index in range(len(node.inputs))]
        if result is None or len(node.outputs) != 1 or not inputs or (source := inputs[0]) is None:
            return None
        call = shapes.call_of(self.model, node)
        if op in ("Gather", "GatherElements") and not self._may_look_up(site, node, axes):
            return None
        if (mapped := _through_axes(self._call(node), axes)) is not None:
            return mapped
        if op == "Concat":
            along = call.get("axis") % len(result)
            parts = _parts(site, axes[along], [(shape or ())[along] for shape in inputs])
            if parts is None:
                return None
            others = {axis: dim for axis, dim in axes.items() if axis != along}
            grown = ({along: part} if site.variables.changes(part) else {} for part in parts)
            return {index: others | each for index, each in enumerate(grown)}
        if op == "ConstantOfShape":
            return {}
        if op == "Expand":
            moved = {axis - len(result) + len(source): dim for axis, dim in axes.items()}
            return {0: {axis: dim for axis, dim in moved.items() if axis >= 0 and source[axis] != 1}}
        if op == "Tile":
            kept = {axis: dim for axis, dim in axes.items() if source[axis] != 1}
            return {0: kept} if all(source[axis] == result[axis] for axis in kept) else None
        if op == "Resize":
            return {} if call.get("sizes") and not call.get("axes") else None
        if op in classes.RESHAPING:
            found = [_source_axes(site, source, result, axis, dim) for axis, dim in axes.items()]
            return {0: {axis: dim for each in found for axis, dim in each.items()}} if all(found) else None
        if op == "Slice":
            cuts = {
                axis % len(source): cut for axis, *cut in zip(*map(call.get, ("axes", "starts", "steps")), strict=True)
            }
            cut_axes = axes.keys() & cuts.keys()
            if all(cuts[axis] == [0, 1] and site.layouts.is_line(site.variables, axes[axis]) for axis in cut_axes):
                return {0: {axis: dim for axis, dim in axes.items() if axis not in cuts}}
        return None

    def _call(self, node: ir.Node) -> Call:
        """With the shapes that its operands are going to have."""

        def operand(index: int) -> Fact | None:
            value = node.inputs[index] if index < len(node.inputs) else None
            return None if value is None else self.plan.shapes[value]._replace(shape=self.plan.shape_of(node, index))

        return replace(shapes.call_of(self.model, node), input=operand)

    def _may_look_up(self, site: Site, node: ir.Node, axes: Axes) -> bool:
        """Other rows of a table do for a longer text. For a flattened map, they would be those of other places."""
        call = self._call(node)
        indices = (_through_axes(call, axes) or {}).get(1, {})
        is_table = not site.variables.changes(call.shape()[call.get("axis")])
        return not is_table or all(site.layouts.is_line(site.variables, dim) for dim in indices.values())

    def _new_settings(
        self, node: ir.Node, axes: Axes, shape: Sequence[Dim]
    ) -> Callable[[Workshop, Sequence[ir.Value | None]], ir.Value] | None:
        """For an op that is told the size of its result: how to build it for `shape`."""
        op, source = node.op_type, self.plan.shape_of(node, 0) or ()
        others = settings.stated(node, self.model.op_of(node), 1)
        if op in ("Reshape", "Expand"):
            return lambda shop, inputs: shop.builder.op(op, inputs[0], shop.vector(shape))
        if op == "ConstantOfShape":
            return lambda shop, inputs: shop.builder.op(op, shop.vector(shape), **others)
        if op == "Tile":
            pairs = enumerate(zip(source, shape, strict=True))
            times = [1 if axis in axes and old != 1 else dims.floor_div(new, old) for axis, (old, new) in pairs]
            return lambda shop, inputs: shop.builder.op(op, inputs[0], shop.vector(times))
        if op == "Resize":
            return lambda shop, inputs: shop.builder.op(op, inputs[0], **{**others, "sizes": shop.vector(shape)})
        if op == "Slice":
            call = shapes.call_of(self.model, node)
            ends = [
                axes.get(axis % len(source), end) for axis, end in zip(call.get("axes"), call.get("ends"), strict=True)
            ]
            kept = {name: call.get(name) for name in ("starts", "axes", "steps")}
            return lambda shop, inputs: shop.builder.op(op, inputs[0], ends=shop.vector(ends), **kept)
        return None


def _through_axes(call: Call, wanted: Axes) -> Mapping[int, Axes] | None:
    """What each operand has to become, if the op hands on all those axes from its operands."""
    sources = {axis.result: axis.inputs for axis in axis_maps.of(call) if axis.inputs}
    if not sources.keys() >= wanted.keys():
        return None
    return {
        index: {sources[axis][index]: dim for axis, dim in wanted.items() if index in sources[axis]}
        for index in range(call.inputs)
    }


def _source_axes(site: Site, source: Sequence[Dim], result: Sequence[Dim], axis: int, dim: Dim) -> Axes:
    """What a reshaping makes that axis of: one that it leaves as it is, or those that `dim` is merged from."""
    olds, news = (list(map(site.variables.number, shape)) for shape in (source, result))
    for factors in ([dim], site.layouts.products.get(dim, [dim])):
        sizes = list(map(site.variables.number, factors))
        for start in range(len(olds)):
            is_there = math.prod(olds[:start]) == math.prod(news[:axis]) and math.prod(sizes) == news[axis]
            if is_there and olds[start : start + len(sizes)] == sizes:
                return {at: each for at, each in enumerate(factors, start) if site.variables.changes(each)}
    return {}


def _parts(site: Site, dim: Dim, sizes: Sequence[Dim]) -> list[Dim] | None:
    """What the operands of a Concat become, if they meet where the parts of `dim` do."""
    ends = map(dims.tidy, itertools.accumulate(site.layouts.sums.get(dim, [dim])))
    joints = {0: 0} | {site.variables.number(end): end for end in ends}
    cuts = [0, *itertools.accumulate(map(site.variables.number, sizes))]
    if not joints.keys() >= set(cuts):
        return None
    return [dims.tidy(joints[end] - joints[start]) for start, end in itertools.pairwise(cuts)]


def _require_rows(shop: Workshop, node: ir.Node, inputs: Sequence[ir.Value | None], shape: Sequence[Dim]) -> None:
    model, table = shop.builder.model, inputs[0]
    if (
        node.op_type not in ("Gather", "GatherElements", "Slice")
        or table is None
        or not constants.is_const(model, table)
    ):
        return
    rows = shapes.fact(model, table).shape or ()
    if node.op_type == "Slice":
        pairs = list(zip(rows, map(shop.yardstick.size, shape), strict=False))
    elif inputs[1] is not None and constants.is_const(model, inputs[1]):
        pairs = [(rows[node.attributes.get_int("axis", 0)], int(constants.read(model, inputs[1]).max(initial=0)) + 1)]
    else:
        return
    for has, needs in pairs:
        if isinstance(has, int) and isinstance(needs, int) and needs > has:
            details = [
                f"the table that it reads has {has:,} rows, and the new size needs {needs:,}: that is impossible"
            ]
            raise FitError(f"the new input shape does not fit node {walk.title_with_op(node)}", details=details)


def _quantization_noise(model: Model, value: ir.Value) -> float:
    node = value.producer()
    scale = shapes.fact(model, walk.reads(node)[1]) if node and node.op_type == "DequantizeLinear" else None
    return 0.51 * float(max(scale.data)) if scale and scale.is_concrete and scale.data else 0


def _learned(table: tables.Table) -> MisfitError:
    why = f'"{table.value.name}" varies along an axis that changes, and is no function of position'
    (axis, dim), *others = table.axes.items()
    if dim in table.site.variables.tokens:
        rows = table.array.shape[axis]
        return MisfitError(
            f"{why}; the export has kept {rows} rows of it, so a longer text is impossible", EXPORT_AGAIN
        )
    is_map = bool(others) or not table.is_line(axis) or bool(table.site.layouts.parts(dim))
    if not is_map or table.site.node.op_type != "Add":
        return MisfitError(why, EXPORT_AGAIN)
    remedy = remedies.recipe_first("learned-positions")
    hint = (
        f"If it is a learned table of positions that the source resamples, {remedy}. That is wrong for a table that is "
        "computed from the size, or was resampled for this export: then export the model at the new size."
    )
    return MisfitError(why, hint)


def old_size_in(site: Site, array: Array, sizes: Sequence[Dim]) -> Guess | None:
    """A constant of one value, which may have been worked out from one of these dims."""
    if not array.size or array.dtype in (object, bool) or not np.all(array == array.flat[0]):
        return None
    number = abs(float(array.flat[0]))
    for dim in filter(site.variables.is_size, sizes):
        old = site.variables.number(dim)
        # A whole number that fills a map is mostly its stride, which may well equal its size.
        forms_of_it = [
            1 / old,
            1 / max(old - 1, 1),
            *([old, old - 1] if array.size == 1 or dtypes.of(array).is_integer() else []),
        ]
        if old > 3 and any(math.isclose(number, each, rel_tol=1e-3) for each in forms_of_it):
            return Guess(f"{array.flat[0]:g} may have come from the old size {old}, and stays")
    return None
