"""What a graph does not say: a node runs at the new size, yet the source of the model may have done something else."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.spec import classes
from onnxrecipe.transforms.resizing import forms, masks, numbers, ties, windows
from onnxrecipe.transforms.resizing.planning import REWRITE, Guess, Plan, Site, Window
from onnxrecipe.transforms.resizing.regrowing import Known

_LEAST_BOUND = 4  # a smaller one is a border, even if it is a quarter of the old size
_CACHE, _POSITIONS = re.compile("past|cache", re.IGNORECASE), re.compile("pos", re.IGNORECASE)


class Doubter:
    """It sees each node once, in order."""

    def __init__(self, plan: Plan, known: Known) -> None:
        self.plan, self.known, self.variables = plan, known, plan.variables
        self._numbers = numbers.Numbers(plan)
        self._windows = windows.Windows()
        self._counts_positions = False  # the graph works positions out from a mask or a shape

    def visit(self, site: Site, is_left: bool) -> None:
        node = site.node
        self._numbers.note(site)
        self._counts_positions |= node.op_type in ("CumSum", "Range") and not constants.is_const(
            site.model, node.outputs[0]
        )
        if not is_left and not node.domain and not constants.is_const(site.model, node.outputs[0]):
            with suppress(UndecidedError, IndexError):
                self._windows.visit(site, self.plan)
                for guess in self._guesses(site):
                    self.plan.guesses.append((node, guess))

    def finish(self, inputs: Sequence[ir.Value], leave: Sequence[ir.Node], window: Window) -> None:
        self.plan.guesses += self._windows.guesses()
        if window is None:
            self.plan.guesses += masks.guesses(self.plan)
        caches = [value for value in inputs if _CACHE.search(str(value.name)) and self._has_size(value)]
        joins = [node for value in caches for node in value.consumers() if node.op_type == "Concat"]
        has_positions = self._counts_positions or any(_POSITIONS.search(str(value.name)) for value in inputs)
        if joins and joins[0] not in leave and not has_positions:
            text = (
                "the cache changes its length, and no input gives the positions: they may be constants for the old one"
            )
            self.plan.guesses.append(
                (joins[0], Guess(text, "If so, export the model with positions as an input", can_leave=True))
            )

    def _has_size(self, value: ir.Value) -> bool:
        return any(map(self.variables.is_size, self.plan.shapes[value].shape or ()))

    def _guesses(self, site: Site) -> Iterator[Guess]:
        op = site.node.op_type
        if op in numbers.ARITHMETIC:
            yield from self._numbers.guesses(site)
            yield from self._divisors(site)
        elif op == "QuantizeLinear":
            yield from self._calibrations(site)
        elif op in ("Softmax", "Attention"):
            yield from self._queries(site)
        elif op == "Slice" and site.node not in self.plan.mends:
            yield from self._bounds(site)
        elif op in (*classes.LOOKUP, "ScatterND", "ScatterElements"):
            yield from self._indices(site)
        elif op == "TopK":
            size, count = site.call.shape()[site.call.get("axis")], np.ravel(site.call.get("K"))[0]
            if site.is_moved_size(size) and count == self.variables.was(size):
                yield Guess(
                    f"it takes the best {count}, which were all, and may have come from the old size",
                    REWRITE,
                    can_leave=True,
                )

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
            yield Guess(text, "Change the size first, and quantize then", can_leave=True, is_testable=False)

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
            yield Guess(text, "Unless they may all see each other, start from an export with several", can_leave=True)

    def _bounds(self, site: Site) -> Iterator[Guess]:
        call = site.call
        for axis, *bounds in zip(call.get("axes"), call.get("starts"), call.get("ends"), strict=True):
            size = call.shape()[axis]
            old = self.variables.number(size)
            for bound in bounds if site.is_moved_size(size) else ():
                if isinstance(bound, int) and _may_be_part(bound, old):
                    yield Guess(
                        f"the bound {bound} stays, and may have come from the old size {old}", REWRITE, can_leave=True
                    )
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
                yield Guess(f"its indices stay, and may have come from the old size {old}", REWRITE, can_leave=True)
                return


def _may_be_part(bound: int, size: int) -> bool:
    """Whether a bound lies past the middle, or at a quarter, a third or a half from either end."""
    is_share = abs(bound) >= _LEAST_BOUND and size in (2 * abs(bound), 3 * abs(bound), 4 * abs(bound))
    return is_share or max(size / 2, 2) <= bound < size
