"""The values that a tensor can have, as its origin, its readers and the assumptions show."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis import finiteness, input_dims
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.graph import walk
from onnxrecipe.graph.assumptions import OfInput
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dims, ops
from onnxrecipe.spec.dims import Dim

MASKING = 1e4  # a constant of this size or more, below 0, stands for minus infinity
_PASSES_VALUES_ON = {"Cast", *classes.REARRANGING}
# Inputs that tell how much work there is, by their positions. A large value there would take for ever.
_AMOUNTS = {"Loop": (0,), "Range": (0, 1, 2), "ConstantOfShape": (0,), "Expand": (1,), "Tile": (1,), "OneHot": (1,)}
_GROUPED_ATTENTION, _LAST_TOKENS, _TOTAL_LENGTH = (ops.CONTRIB_DOMAIN, "GroupQueryAttention"), 5, 6
_MOST_ROUNDS = 1 << 10  # of a Loop whose count is not known
_MOST_READERS = 1000


class Domain(Struct, frozen=True):
    bounds: tuple[Dim, Dim] | None = None  # of a whole number: from, and up to
    from_the_end: bool = False  # it is an index, so the negative ones are as good
    is_divisor: bool = False
    usual: tuple[Dim, ...] = ()  # values to try first, such as a sample rate that the graph compares with
    extremes: tuple[float, ...] = ()  # the masks, infinities and NaN that it can hold
    assumed: OfInput = OfInput()

    def extreme(self, turn: int) -> float:
        return self.extremes[turn % len(self.extremes)]


def of(value: ir.Value, inference: Inference, assuming: bool = False) -> Domain:
    model, dtype = inference.model, inference[value].dtype
    if dtype is not None and dtype.is_integer():
        domain = _of_whole_numbers(value, dtype, inference)
    else:
        domain = Domain(extremes=_extremes(value, dtype, inference) if dtype and dtype.is_floating_point() else ())
    if value.graph is not model.graph or not value.is_graph_input():
        return domain
    assumed = model.assumptions.of_input(value)
    domain = replace(domain, usual=assumed.usual or domain.usual)
    return replace(domain, assumed=assumed, extremes=()) if assuming and assumed.limits else domain


def _extremes(value: ir.Value, dtype: ir.DataType, inference: Inference) -> tuple[float, ...]:
    model = inference.model
    extent = finiteness.extent(model, value)
    huge: tuple[float, ...]
    huge = () if extent.peak < MASKING else (-extent.peak,) if extent.peak < math.inf else (-math.inf, math.inf)
    if value.graph is model.graph and value.is_graph_input() and finiteness.may_be_mask(model, value):
        huge = -math.inf, float(dtype.min), *(huge[1:] if extent.may_be_nan else ())
    return (*huge, math.nan) if extent.may_be_nan else huge


def _of_whole_numbers(value: ir.Value, dtype: ir.DataType, inference: Inference) -> Domain:
    model, upper = inference.model, []
    counted = _counter(value, inference)
    domain = Domain(counted)
    for node, index in _uses(value):
        operands = inference.inputs_of(node) if not walk.bodies(node) else []
        shapes = [fact.shape or () if fact else () for fact in operands]
        if node.op_type in ("Gather", "GatherElements", "ScatterElements") and index == 1:
            axis = node.attributes.get_int("axis", 0)
            size = shapes[0][axis] if -len(shapes[0]) <= axis < len(shapes[0]) else None
            upper.append(size - 1 if isinstance(size, int) and size > 0 else 1)
            domain = replace(domain, from_the_end=counted is None and dtype.is_signed())
        elif node.op_type in ("Div", "Mod") and index == 1:
            domain = replace(domain, is_divisor=True)
        elif node.op_type == "Equal" and inference[value].shape == () and (other := operands[1 - index]):
            domain = replace(domain, usual=other.data[:1]) if other.is_concrete and other.data else domain
        elif index in _AMOUNTS.get(node.op_type, ()):
            upper.append(4)
        elif ops.key_of(node) == _GROUPED_ATTENTION and index in (_LAST_TOKENS, _TOTAL_LENGTH) and shapes[0][1:]:
            total = dims.tidy(shapes[0][1] + sum(shapes[3][2:3]))  # the new tokens, and those in the cache
            most = total - 1 if index == _LAST_TOKENS else total
            return Domain((dims.maximum(most - 1, 0) if index == _LAST_TOKENS else most, most), usual=(most,))
        elif not model.has_schema(node) and model.function_of(node) is None and dtype.bitwidth > 8:
            upper.append(1)  # a position or a length, for all we know; and such ops seldom check their bounds
    low, high = counted or (0, int(dtype.max))
    return replace(domain, bounds=(low, max(low, min(high, *upper)))) if upper else domain


def _uses(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Those behind ops that only pass the values on, too."""
    pending = [value]
    for each in pending:  # grows
        for node, index in itertools.islice(each.uses(), _MOST_READERS):
            if node.op_type in _PASSES_VALUES_ON and index == 0 and len(pending) < _MOST_READERS:
                pending += node.outputs
            else:
                yield node, index


def _counter(value: ir.Value, inference: Inference) -> tuple[int, int] | None:
    """The bounds of a Loop's own counter, or of a carried value that starts at a constant and is only added to."""
    loop = inference.model.owners.get(value.graph) if value.graph is not None and value.is_graph_input() else None
    if loop is None or loop.op_type != "Loop":
        return None

    def number(each: ir.Value | None) -> int | None:
        fact = inference[each] if each is not None else None
        return int(fact.data[0]) if fact and fact.is_concrete and fact.data and len(fact.data) == 1 else None

    body = walk.home(value)
    index, rounds = list(body.inputs).index(value), number(loop.inputs[0])
    last = max((_MOST_ROUNDS if rounds is None else min(rounds, 1 << 30)) - 1, 0)
    if index == 0:
        return 0, last
    update = walk.past_copies(body.outputs[index - 1]).producer()
    if update is None or update.op_type != "Add" or value not in update.inputs:
        return None
    start, step = number(loop.inputs[index]), number(update.inputs[update.inputs[0] is value])
    if start is None or step is None:
        return None
    return min(start, start + step * last), max(start, start + step * last)


def assumed(model: Model, inputs: Sequence[ir.Value], dims: Collection[object] | None = None) -> list[str]:
    """In words, what narrows the cases for these inputs and the names of these dims; by default, of all."""
    texts = [(f'"{value.name}"', model.assumptions.of_input(value).text) for value in inputs]
    names = (name for name in input_dims.names(model) if dims is None or name in dims)
    for name in names:
        is_reused = len(input_dims.positions(model, name)) > 1 and input_dims.is_shared(model, name)
        texts += [(name, model.assumptions.of_dim(name).text), (name, "is one size throughout" if is_reused else "")]
    return [f"{name} {text}" for name, text in texts if text]
