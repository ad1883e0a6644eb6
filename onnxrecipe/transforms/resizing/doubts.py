"""What a graph does not say: a node runs at the new size, yet the source of the model may have done something else."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes
from onnxrecipe.transforms.resizing import constraints, masks, numbers, tables, windows
from onnxrecipe.transforms.resizing.planning import REWRITE, Guess, Guesses, RepairPlan, Site, Window
from onnxrecipe.transforms.resizing.regrowing import Known

_ATTENDING = ("Softmax", "Attention")


def find(model: Model, plan: RepairPlan, leave: Collection[str], window: Window) -> list[tuple[ir.Node, Guess]]:
    """All that the plan guesses, in the order of the nodes."""
    found = [(node, each.guess) for node, each in plan.new_attributes.items() if each.guess]
    found += [(node, guess) for (node, _), growth in plan.growths.items() for guess in growth.guesses]
    found += [*plan.guesses, *(masks.guesses(plan) if window is None else ())]
    if any(map(plan.variables.is_size, plan.variables.old)):
        standard = (site for site in plan.sites if not site.node.domain and walk.title(site.node) not in leave)
        sites, known = [site for site in standard if not constants.is_const(model, site.node.outputs[0])], Known(model)
        found += [*windows.guesses(sites, plan), *numbers.guesses({site.node for site in sites}, plan)]
        for site in sites:
            with suppress(UndecidedError, IndexError):
                found += [(site.node, guess)] if (guess := _of_node(site, plan, known)) else []
        found += [each for each in _positions(plan.sites) if walk.title(each[0]) not in leave]
    return sorted(found, key=lambda each: plan.order[each[0]])


def _of_node(site: Site, plan: RepairPlan, known: Known) -> Guess | None:
    op = site.node.op_type
    if op in numbers.ARITHMETIC:
        return _divisors(site, plan)
    if op == "QuantizeLinear":
        return _calibration(site, plan)
    if op in _ATTENDING:
        return _queries(site)
    if op == "Slice" and site.node not in plan.new_attributes:
        return _bounds(site)
    if op in (*classes.LOOKUP, "ScatterND", "ScatterElements"):
        return _indices(site, plan, known)
    if op == "TopK":
        return _count(site)
    if op == "DFT":
        return _dft_length(site)
    return None


def _count(site: Site) -> Guess | None:
    size, count = site.call.shape()[site.call.get("axis")], np.ravel(site.call.get("K"))[0]
    old = site.variables.was(size)
    if site.is_moved_size(size) and (count == old or tables.is_share(count, old)):
        text = f"it takes the best {count} of what were {old}, and that may have come from the old size"
        return Guess(text, REWRITE, can_leave=True)
    return None


def _dft_length(site: Site) -> Guess | None:
    """Exporters write it out even where the source has left it to the input. Half a spectrum is of twice its length."""
    size, given = site.call.shape()[site.call.get("axis")], site.call.get("dft_length")
    if given is None or not site.is_moved_size(size):
        return None
    length, old = np.ravel(given)[0], site.variables.number(size)
    if length == old or (site.call.get("inverse") and length in (2 * old - 2, 2 * old - 1)):
        return Guess(f"its length {length} stays, and may have come from the old size {old}", REWRITE, can_leave=True)
    return None


def _positions(sites: Sequence[Site]) -> Guesses:
    """Behind a longer cache, the new tokens have later positions. Those need an input, or nodes that count them."""
    joins = dict.fromkeys(site.node for site in sites if _extends_cache(site))
    for site in sites if joins else ():
        if site.node.op_type in ("CumSum", "Range") and not constants.is_const(site.model, site.node.outputs[0]):
            return

    def is_end(value: ir.Value) -> bool:
        node = value.producer()
        return node is not None and (node in joins or node.op_type in (*_ATTENDING, *classes.MEASURING))

    new = [value for join in joins for value in walk.reads(join)[1:]]
    read = (*new, *(value for node in walk.upstream(new, is_end) for value in walk.reads(node)))
    if joins and len({value for value in read if value.is_graph_input() and value.const_value is None}) < 2:
        text = "the cache changes its length, and no input gives the positions: they may be constants for the old one"
        yield next(iter(joins)), Guess(text, "If so, export the model with positions as an input", can_leave=True)


def _extends_cache(site: Site) -> bool:
    """Whether it joins more to an input that changes its length, to attend to that or to give it out."""
    node = site.node
    if node.op_type != "Concat" or node.domain or len(set(node.inputs)) < 2:
        return False
    shape, source = site.call.input(0), walk.reads(node)[0]
    while (maker := source.producer()) and maker.op_type in classes.REARRANGING - {"Concat"}:
        source = walk.reads(maker)[0]
    dims = (shape.shape or ()) if shape and source.is_graph_input() else ()
    if len(dims) < 3 or not site.variables.is_size(dims[site.call.get("axis")]):
        return False
    results = [node.outputs[0]]
    for value in results:  # grows
        results += (each.outputs[0] for each in value.consumers() if each.op_type in classes.REARRANGING)
    products = (each for value in results for each in value.consumers() if each.op_type in ("MatMul", "Attention"))
    is_attended = any(not constants.is_const(site.model, walk.reads(each)[1]) for each in products)
    return is_attended or any(value.is_graph_output() for value in results)


def _divisors(site: Site, plan: RepairPlan) -> Guess | None:
    """At the edge of a pool with strides, they depend on what the strides leave over."""
    growth, pool = plan.growths.get((site.node, 1)), walk.reads(site.node)[0].producer()
    if growth and tables.BORDERED in growth.kinds and pool and max(pool.attributes.get_ints("strides") or [1]) > 1:
        return Guess("a table keeps its old edges, though the strides before it may leave others")
    return None


def _calibration(site: Site, plan: RepairPlan) -> Guess | None:
    """Coordinates grow with the image, and the range that they are quantized to does not."""
    maker, variables = walk.reads(site.node)[0].producer(), plan.variables
    growths = [plan.growths.get((maker, index)) for index in range(len(maker.inputs))] if maker else []
    if not any(each and {tables.RANGE, tables.GRID} & set(each.kinds) for each in growths):
        return None
    sizes = [each for each in variables.old if variables.is_size(each)]
    longest = max(map(variables.number, sizes), default=0)
    if all(isinstance(new := variables.new[each], int) and new <= longest for each in sizes):
        return None
    text = "positions are quantized to a range that was calibrated at the old size"
    return Guess(text, "Change the size first, and quantize then", can_leave=True, is_testable=False)


def _queries(site: Site) -> Guess | None:
    call, variables, shape = site.call, site.variables, site.call.shape()
    queries = shape[-2] if len(shape) > 2 else 1
    is_tokens = variables.is_size(queries) or (variables.changes(queries) and shape.count(queries) > 1)
    is_open = not call.get("is_causal") if call.op.base == "Attention" else call.get("axis") in (-1, len(shape) - 1)
    if not is_tokens or variables.was(queries) != 1 or not is_open:
        return None
    text = "one token grows to several, and the export has no causal mask, since one token needs none"
    return Guess(text, "Unless they may all see each other, start from an export with several", can_leave=True)


def _bounds(site: Site) -> Guess | None:
    call = site.call
    for axis, *bounds in zip(call.get("axes"), call.get("starts"), call.get("ends"), strict=True):
        size = call.shape()[axis]
        old = site.variables.number(size)
        for bound in bounds if site.is_moved_size(size) else ():
            if isinstance(bound, int) and _may_be_part(bound, old):
                return Guess(
                    f"the bound {bound} stays, and may have come from the old size {old}", REWRITE, can_leave=True
                )
    return None


def _indices(site: Site, plan: RepairPlan, known: Known) -> Guess | None:
    indices, variables = walk.reads(site.node)[1], site.variables
    if indices in known.from_values or not plan.shapes[indices].symbols().isdisjoint(variables.old):
        return None
    for picks, dim in constraints.picked(site, known.read(indices)):
        old = variables.number(dim)
        if not picks.size or ((site.node, 1) in plan.resized and picks.min() == 0):
            continue  # they count up from the start, and go on to do so
        if variables.is_size(dim) and picks.max() >= max(old / 2, 2):
            return Guess(f"its indices stay, and may have come from the old size {old}", REWRITE, can_leave=True)
    return None


def _may_be_part(bound: int, size: int) -> bool:
    """Whether a bound lies past the middle, or at a quarter, a third or a half from either end."""
    return tables.is_share(abs(bound), size) or max(size / 2, 2) <= bound < size
