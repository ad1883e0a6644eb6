"""What a graph does not say: a node runs at the new size, yet the source of the model may have done something else."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, normal_form
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.spec import dims, ops
from onnxrecipe.spec.dims import Dim
from onnxrecipe.transforms.resizing import forms, ties, windows
from onnxrecipe.transforms.resizing.planning import LEAVE, Guess, Plan, Site
from onnxrecipe.transforms.resizing.regrowing import Known

_SUMS = ("ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceMean")
_SEARCHES = {"ArgMax": 0, "ArgMin": 0, "TopK": 1}  # each with the output that holds indices
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Clip", "Min", "Max", "Mod", "Less", "Greater")
_LEAST_INPUT_SIZE = 32  # a smaller number is too often something else
_LEAST_FACTOR = 16  # so is a divisor up to this, as attention has, and a multiple of a smaller count
_MOST_NUMBERS = 8  # in one constant; more are weights
_LEAST_BOUND = 4  # a smaller one is a border, even if it is a quarter of the old size
_REWRITE = f"If it did, have a `rewrite` before this step take it from a Shape; if not, {LEAVE}"
_CACHE, _POSITIONS = re.compile("past|cache", re.IGNORECASE), re.compile("pos", re.IGNORECASE)


class Doubter:
    """It sees each node once, in order."""

    def __init__(self, plan: Plan, known: Known) -> None:
        self.plan, self.known, self.variables = plan, known, plan.variables
        self._counts: dict[ir.Value, frozenset[Dim]] = {}  # how many elements were summed on the way to a tensor
        self._searched: dict[ir.Value, frozenset[Dim]] = {}  # for indices into a flattened map: its sides, and itself
        self._features: set[ir.Value] = set()  # tensors after a layer with weights, as opposed to the raw input
        self._windows = windows.Windows()
        self._counts_positions = False  # the graph works positions out from a mask or a shape

    def visit(self, site: Site, is_left: bool) -> None:
        node, read = site.node, walk.reads(site.node)
        if node.op_type in ops.WEIGHTED or not self._features.isdisjoint(read):
            self._features.update(node.outputs)
        counts = frozenset(each for value in read for each in self._counts.get(value, ()))
        with suppress(UndecidedError, IndexError):
            counts = self._summed(site) or (frozenset() if node.op_type in (*ops.WEIGHTED, "Shape", "Size") else counts)
        self._counts |= dict.fromkeys(node.outputs if counts else (), counts)
        with suppress(UndecidedError, IndexError):
            self._note_indices(site)
        self._counts_positions |= node.op_type in ("CumSum", "Range") and not constants.is_const(
            site.model, node.outputs[0]
        )
        if not is_left and not node.domain and not constants.is_const(site.model, node.outputs[0]):
            with suppress(UndecidedError, IndexError):
                self._windows.visit(site, self.plan)
                for guess in self._guesses(site):
                    self.plan.guesses.append((node, guess))

    def finish(self, inputs: Sequence[ir.Value], leave: Sequence[ir.Node]) -> None:
        self.plan.guesses += self._windows.guesses()
        caches = [value for value in inputs if _CACHE.search(str(value.name)) and self._has_size(value)]
        joins = [node for value in caches for node in value.consumers() if node.op_type == "Concat"]
        has_positions = self._counts_positions or any(_POSITIONS.search(str(value.name)) for value in inputs)
        if joins and joins[0] not in leave and not has_positions:
            text = (
                "the cache changes its length, and no input gives the positions: they may be constants for the old one"
            )
            self.plan.guesses.append(
                (joins[0], Guess(text, f"Export the model with positions as an input, or {LEAVE}"))
            )

    def _has_size(self, value: ir.Value) -> bool:
        return any(map(self.variables.is_size, self.plan.shapes[value].shape or ()))

    def _summed(self, site: Site) -> frozenset[Dim]:
        if site.node.op_type in _SUMS:
            axes = normal_form.value_of(site.model, site.node, "axes") or ()
            count = dims.product(site.call.shape()[axis] for axis in axes)
        else:
            count = next((dim for dim, _ in ties.summed_over(site.call)), 1)
        return frozenset([count] if self.variables.is_size(count) and site.is_moved(count) else [])

    def _note_indices(self, site: Site) -> None:
        node, read = site.node, walk.reads(site.node)
        if node.op_type in _SEARCHES:
            dim = site.call.shape()[site.call.get("axis")]
            if self._is_moved_size(site, dim) and not site.layouts.is_line(self.variables, dim):
                sides = site.layouts.leaves(self.variables, dim)
                self._searched[node.outputs[_SEARCHES[node.op_type]]] = frozenset([dim, *sides])
        elif node.op_type in (*_ARITHMETIC, *ops.REARRANGING, "Cast", "Floor"):
            sources = read[:1] if node.op_type in ties.LOOKUPS else read
            if found := frozenset(each for value in sources for each in self._searched.get(value, ())):
                self._searched |= dict.fromkeys(node.outputs, found)

    def _guesses(self, site: Site) -> Iterator[Guess]:
        op = site.node.op_type
        if op in _ARITHMETIC:
            yield from self._numbers(site)
            yield from self._divisors(site)
        elif op == "QuantizeLinear":
            yield from self._calibrations(site)
        elif op in ("Softmax", "Attention"):
            yield from self._queries(site)
        elif op == "Slice" and site.node not in self.plan.mends:
            yield from self._bounds(site)
        elif op in (*ties.LOOKUPS, "ScatterND", "ScatterElements"):
            yield from self._indices(site)
        elif op == "TopK":
            size, count = site.call.shape()[site.call.get("axis")], np.ravel(site.call.get("K"))[0]
            if self._is_moved_size(site, size) and count == self.variables.was(size):
                yield Guess(f"it takes the best {count}, which were all, and may have come from the old size", _REWRITE)

    def _is_moved_size(self, site: Site, dim: Dim) -> bool:
        return self.variables.is_size(dim) and site.is_moved(dim)

    def _numbers(self, site: Site) -> Iterator[Guess]:
        """A sum that is divided by its old count; an index that is taken apart by the old width; or coordinates that
        are scaled or clipped by the old input's size."""
        variables, read = self.variables, walk.reads(site.node)
        fixed = [value for value in read if constants.is_const(site.model, value) and self._is_short(value)]
        numbers = {abs(float(each)) for value in fixed for each in constants.read(site.model, value).ravel()}
        meant: dict[float, int] = {}
        if site.node.op_type in ("Mul", "Div"):
            for old in (variables.number(dim) for value in read for dim in self._counts.get(value, ())):
                meant |= dict.fromkeys([old, old - 1, old / (old - 1), math.sqrt(old)] if old > 2 else [], old)
                multiples = (round(max(each, 1 / each) / old) * old for each in numbers if 0 < each < math.inf)
                meant |= dict.fromkeys(filter(None, multiples) if old >= _LEAST_FACTOR else [], old)
        if site.node.op_type in ("Mul", "Div", "Mod"):
            sides = [variables.number(dim) for value in read for dim in self._searched.get(value, ())]
            meant |= {old: old for old in sides}
        if not self._features.isdisjoint(read):
            for old in (variables.number(each) for each in variables.old if variables.is_size(each)):
                meant |= dict.fromkeys([old, old - 1] if old >= _LEAST_INPUT_SIZE else [], old)
        meant |= self._own_divisors(site, numbers)
        for number, (form, old) in ((a, b) for a in sorted(numbers - {0, 1}) for b in meant.items()):
            if any(math.isclose(each, form, rel_tol=1e-6) for each in (number, 1 / number)):
                yield Guess(f"the number {number:g} stays, and may have come from the old size {old}", _REWRITE)
                return

    def _is_short(self, value: ir.Value) -> bool:
        fact = self.plan.shapes[value]
        return fact.is_static and math.prod(fact.shape or ()) <= _MOST_NUMBERS

    def _own_divisors(self, site: Site, numbers: set[float]) -> dict[float, int]:
        """The old sizes of a tensor that it is divided by, as coordinates and affinities are. Strides multiply."""
        op, first = site.node.op_type, walk.reads(site.node)[0]
        if op not in ("Mul", "Div") or first not in self._features:
            return {}
        divisors = {each if op == "Div" else 1 / each for each in numbers - {0}}
        sizes = {
            self.variables.number(part)
            for dim in site.call.shape()
            for part in (dim, *site.layouts.leaves(self.variables, dim))
            if self._is_moved_size(site, part)
        }
        return {
            form: old
            for old in sorted(sizes)
            for form in (old, old - 1, old / 2, (old - 1) / 2)
            if form > _LEAST_FACTOR and any(math.isclose(form, each, rel_tol=1e-6) for each in divisors)
        }

    def _divisors(self, site: Site) -> Iterator[Guess]:
        """At the edge of a pool with strides, they depend on what the strides leave over."""
        growth, pool = self.plan.growths.get((site.node, 1)), walk.reads(site.node)[0].producer()
        if growth and forms.BORDERED in growth.kinds and pool and max(pool.attributes.get_ints("strides") or [1]) > 1:
            yield Guess("a table keeps its old edges, though the strides before it may leave others")

    def _calibrations(self, site: Site) -> Iterator[Guess]:
        """Coordinates grow with the image, and the range that they are quantized to does not."""
        maker, variables = walk.reads(site.node)[0].producer(), self.variables
        growths = [self.plan.growths.get((maker, index)) for index in range(len(maker.inputs))] if maker else []
        if not any(each and {forms.RANGE, forms.GRID} & set(each.kinds) for each in growths):
            return
        sizes = [each for each in variables.old if variables.is_size(each)]
        longest = max(map(variables.number, sizes), default=0)
        if any(not isinstance(new := variables.new[each], int) or new > longest for each in sizes):
            text = "positions are quantized to a range that was calibrated at the old size"
            yield Guess(text, f"Change the size first and quantize then; if the range is wide enough, {LEAVE}")

    def _queries(self, site: Site) -> Iterator[Guess]:
        shape = site.call.shape()
        queries = shape[-2] if len(shape) > 2 else 1
        is_tokens = self.variables.is_size(queries) or (self.variables.changes(queries) and shape.count(queries) > 1)
        if not is_tokens or self.variables.was(queries) != 1:
            return
        if (
            not site.call.get("is_causal")
            if site.node.op_type == "Attention"
            else site.call.get("axis") in (-1, len(shape) - 1)
        ):
            text = "one token grows to several, and the export has no causal mask, since one token needs none"
            yield Guess(text, f"Start from an export with several tokens; if they may all see each other, {LEAVE}")

    def _bounds(self, site: Site) -> Iterator[Guess]:
        call = site.call
        for axis, *bounds in zip(call.get("axes"), call.get("starts"), call.get("ends"), strict=True):
            size = call.shape()[axis]
            old = self.variables.number(size)
            for bound in bounds if self._is_moved_size(site, size) else ():
                if isinstance(bound, int) and _may_be_part(bound, old):
                    yield Guess(f"the bound {bound} stays, and may have come from the old size {old}", _REWRITE)
                    return

    def _indices(self, site: Site) -> Iterator[Guess]:
        indices = walk.reads(site.node)[1]
        if indices in self.known.from_values or not self.plan.shapes[indices].symbols().isdisjoint(self.variables.old):
            return
        for picks, dim in ties.picked(site, self.known.read(indices)):
            old = self.variables.number(dim)
            if not picks.size or ((site.node, 1) in self.plan.resized and picks.min() == 0):
                continue  # they count up from the start, and go on to do so
            if self.variables.is_size(dim) and picks.max() >= max(old / 2, 2):
                yield Guess(f"its indices stay, and may have come from the old size {old}", _REWRITE)
                return


def _may_be_part(bound: int, size: int) -> bool:
    """Whether a bound lies past the middle, or at a quarter, a third or a half from either end."""
    is_share = abs(bound) >= _LEAST_BOUND and size in (2 * abs(bound), 3 * abs(bound), 4 * abs(bound))
    return is_share or max(size / 2, 2) <= bound < size
