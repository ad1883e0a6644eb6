"""The values that a graph guarantees for a tensor, as its origin and its readers show."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis.inference import Inference
from onnxrecipe.graph import value_info, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes

_PASSES_VALUES_ON = {"Cast", *classes.REARRANGING}
# Inputs that tell how much work there is, by their positions. A large value there would take for ever.
_AMOUNTS = {"Loop": (0,), "Range": (0, 1, 2), "ConstantOfShape": (0,), "Expand": (1,), "Tile": (1,), "OneHot": (1,)}
_MOST_ROUNDS = 1 << 10  # of a Loop whose count is not known
_MOST_READERS = 1000


class Domain(Struct, frozen=True):
    bounds: tuple[int, int] | None = None  # from, and up to
    from_the_end: bool = False  # it is an index, so the negative ones are as good
    is_mask: bool = False  # 1 for each token, and 0 for the padding behind them
    is_divisor: bool = False
    preferred: int | None = None  # a setting, such as a sample rate, that the graph compares with this


def of(model: Model, value: ir.Value, inference: Inference, floats_too: bool) -> Domain:
    """With `floats_too`, a float input that is named as a mask is taken for one."""
    fact, is_input = inference[value], value.is_graph_input() and value.graph is model.graph
    is_whole = fact.dtype is not None and fact.dtype.is_integer()
    if is_input and fact.shape and value_info.is_named_as_mask(value) and (is_whole or floats_too):
        return Domain((0, 1), is_mask=True)
    if not is_whole or fact.dtype is None:
        return Domain()
    domain, upper = Domain(_counter(model, value, inference)), []
    for node, index in _uses(value):
        operands = [inference[each] for each in walk.reads(node)] if not walk.bodies(node) else []
        if node.op_type in ("Gather", "GatherElements", "ScatterElements") and index == 1:
            shape, axis = operands[0].shape, node.attributes.get_int("axis", 0)
            size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
            upper.append(size - 1 if isinstance(size, int) and size > 0 else 1)
            domain = replace(domain, from_the_end=domain.bounds is None and fact.dtype.is_signed())
        elif node.op_type in ("Div", "Mod") and index == 1:
            domain = replace(domain, is_divisor=True)
        elif node.op_type == "Equal" and fact.shape == () and (known := operands[1 - index]).is_concrete and known.data:
            domain = replace(domain, preferred=int(known.data[0]))
        elif index in _AMOUNTS.get(node.op_type, ()):
            upper.append(4)
        elif not model.has_schema(node) and node.op_identifier() not in model.ir.functions and fact.dtype.bitwidth > 8:
            upper.append(1)  # a position or a length, for all we know; and such ops seldom check their bounds
    if not upper:
        return domain
    low, high = domain.bounds or (0, int(fact.dtype.max))
    return replace(domain, bounds=(low, max(low, min(high, *upper))))


def _uses(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Those behind ops that only pass the values on, too."""
    pending = [value]
    for each in pending:  # grows
        for node, index in itertools.islice(each.uses(), _MOST_READERS):
            if node.op_type in _PASSES_VALUES_ON and index == 0 and len(pending) < _MOST_READERS:
                pending += node.outputs
            else:
                yield node, index


def _counter(model: Model, value: ir.Value, inference: Inference) -> tuple[int, int] | None:
    """The bounds of a Loop's own counter, or of a carried value that starts at a constant and is only added to."""
    loop = model.owners.get(value.graph) if value.graph is not None and value.is_graph_input() else None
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
