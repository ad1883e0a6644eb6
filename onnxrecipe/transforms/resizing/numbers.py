"""Numbers in arithmetic that an exporter may have worked out from the old size."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Set
from contextlib import suppress

import onnx_ir as ir

from onnxrecipe.analysis import constants, normal_form
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.spec import classes, dims
from onnxrecipe.spec.dims import Dim
from onnxrecipe.transforms.resizing import constraints, tables
from onnxrecipe.transforms.resizing.planning import REWRITE, Guess, Guesses, RepairPlan, Site

ARITHMETIC = {*classes.ARITHMETIC, *classes.COMPARISON, "Clip"} - {"Pow", "Equal"}
_SEARCHES = {"ArgMax": 0, "ArgMin": 0, "TopK": 1}  # each with the output that holds indices
_LEAST_INPUT_SIZE = 32  # a smaller number is too often something else
_LEAST_FACTOR = 16  # so is a divisor up to this, as attention has, and a multiple of a smaller count
_LEAST_EXTENT = 4  # up to this, a number that meets coordinates is a border or a mere halving
_MOST_CHANNELS = 4096  # that a count may have been multiplied by
_MOST_NUMBERS = 8  # in one constant; more are weights

_Suspects = Iterator[tuple[float, int]]  # each number that would be suspect, with the old size that it comes from


def guesses(nodes: Container[ir.Node], plan: RepairPlan) -> Guesses:
    """For those nodes. It has to see all the others too."""
    numbers = _Numbers(plan)
    for site in plan.sites:
        numbers.note(site)
        with suppress(UndecidedError, IndexError):
            if site.node in nodes and site.node.op_type in ARITHMETIC:
                yield from ((site.node, guess) for guess in numbers.guesses(site))


class _Numbers:
    def __init__(self, plan: RepairPlan) -> None:
        self.plan, self.variables = plan, plan.variables
        self._features: set[ir.Value] = set()  # tensors after a layer with weights, as opposed to the raw input
        self._coordinates: set[ir.Value] = set()  # tensors that a range or a grid of the new size has gone into
        self._fixed: set[int] = set()  # the dims so far that do not change
        self._counts: dict[ir.Value, frozenset[Dim]] = {}  # how many elements were summed on the way to a tensor
        self._searched: dict[ir.Value, frozenset[Dim]] = {}  # for indices into a flattened map: its sides, and itself

    def note(self, site: Site) -> None:
        """It has to see each node, in order."""
        if site.node.op_type in classes.WEIGHTED or not self._features.isdisjoint(walk.reads(site.node)):
            self._features.update(site.node.outputs)
        self._fixed.update(dim for dim in self.plan.shapes[site.node.outputs[0]].shape or () if isinstance(dim, int))
        self._note_coordinates(site.node)
        self._note_counts(site)
        with suppress(UndecidedError, IndexError):
            self._note_indices(site)

    def _note_coordinates(self, node: ir.Node) -> None:
        if node.op_type in (*classes.ARITHMETIC, *classes.REARRANGING, "Clip", "Cast", "Floor", "Round"):
            for index, value in enumerate(node.inputs[:1] if node.op_type in classes.LOOKUP else node.inputs):
                growth = self.plan.growths.get((node, index))
                if value in self._coordinates or (growth and {tables.RANGE, tables.GRID} & set(growth.kinds)):
                    self._coordinates.update(node.outputs)

    def _note_counts(self, site: Site) -> None:
        node = site.node
        counts = frozenset(each for value in walk.reads(node) for each in self._counts.get(value, ()))
        with suppress(UndecidedError, IndexError):
            if node.op_type in classes.SUMMING:
                axes = normal_form.value_of(site.model, node, "axes") or ()
                count = dims.product(site.call.shape()[axis] for axis in axes)
            else:
                count = next((dim for dim, _ in constraints.summed_over(site.call)), 1)
            if site.is_moved_size(count):
                counts = frozenset([count])
            elif node.op_type in (*classes.WEIGHTED, "Shape", "Size"):
                counts = frozenset()
        self._counts |= dict.fromkeys(node.outputs if counts else (), counts)

    def _note_indices(self, site: Site) -> None:
        node, read = site.node, walk.reads(site.node)
        if node.op_type in _SEARCHES:
            dim = site.call.shape()[site.call.get("axis")]
            if site.is_moved_size(dim) and not site.layouts.is_line(self.variables, dim):
                sides = site.layouts.leaves(self.variables, dim)
                self._searched[node.outputs[_SEARCHES[node.op_type]]] = frozenset([dim, *sides])
        elif node.op_type in (*ARITHMETIC, *classes.REARRANGING, "Cast", "Floor"):
            sources = read[:1] if node.op_type in classes.LOOKUP else read
            if found := frozenset(each for value in sources for each in self._searched.get(value, ())):
                self._searched |= dict.fromkeys(node.outputs, found)

    def guesses(self, site: Site) -> Iterator[Guess]:
        """At most one, for a node of arithmetic."""
        fixed = [value for value in walk.reads(site.node) if self._is_short_constant(site, value)]
        numbers = {abs(float(each)) for value in fixed for each in constants.read(site.model, value).ravel()}
        numbers = {each for each in numbers if 0 < each < math.inf and each != 1}
        suspects = [
            *self._of_sums(site, numbers),
            *self._of_indices(site),
            *self._of_the_input(site, numbers),
            *self._of_coordinates(site, numbers),
            *self._of_own_axes(site, numbers),
            *self._of_lengths(site, numbers),
        ]
        for number in sorted(numbers):
            for suspect, old in suspects:
                if _is_close(number, suspect) or _is_close(1 / number, suspect):
                    yield Guess(
                        f"the number {number:g} stays, and may have come from the old size {old}",
                        REWRITE,
                        can_leave=True,
                    )
                    return

    def _is_short_constant(self, site: Site, value: ir.Value) -> bool:
        fact = self.plan.shapes[value]
        is_short = fact.is_static and math.prod(fact.shape or ()) <= _MOST_NUMBERS
        return is_short and constants.is_const(site.model, value)

    def _of_sums(self, site: Site, numbers: Set[float]) -> _Suspects:
        """A sum is divided by its count, by the root of that, or by the count times the channels."""
        if site.node.op_type not in ("Mul", "Div"):
            return
        counts = {self.variables.number(dim) for value in walk.reads(site.node) for dim in self._counts.get(value, ())}
        for old in sorted(counts - {0, 1, 2}):
            yield from ((each, old) for each in (old, old - 1, old / (old - 1), math.sqrt(old)))
            for times in (round(max(each, 1 / each) / old) for each in numbers if old >= _LEAST_FACTOR):
                yield from [(times * old, old)] if 0 < times <= _MOST_CHANNELS else ()

    def _of_indices(self, site: Site) -> _Suspects:
        """An index into a flattened map is taken apart by its width."""
        if site.node.op_type in ("Mul", "Div", "Mod"):
            sides = (dim for value in walk.reads(site.node) for dim in self._searched.get(value, ()))
            yield from ((old, old) for old in sorted(map(self.variables.number, sides)))

    def _of_the_input(self, site: Site, numbers: Set[float]) -> _Suspects:
        """Coordinates are scaled or clipped by the size of the image. A [width, height] tells, however small."""
        olds = sorted(set(map(self.variables.number, filter(self.variables.is_size, self.variables.old))))
        if len(olds) > 1 and numbers == set(olds):
            yield from ((old, old) for old in olds)
        if not self._features.isdisjoint(walk.reads(site.node)):
            yield from ((each, old) for old in olds if old >= _LEAST_INPUT_SIZE for each in (old, old - 1))

    def _of_coordinates(self, site: Site, numbers: Set[float]) -> _Suspects:
        """A grid, as with a flow added, is normalised, centred or bounded by its size. What multiplies is a stride."""
        if not self._coordinates.isdisjoint(walk.reads(site.node)):
            yield from self._extents(site, numbers, _LEAST_EXTENT)

    def _extents(self, site: Site, numbers: Set[float], least: int) -> _Suspects:
        """Those old sizes of the result's axes, and halves of them, that the node uses. A Mul may only divide."""
        amounts = [1 / each if site.node.op_type == "Mul" else each for each in numbers]
        shape = self.plan.shapes[site.node.outputs[0]].shape or ()
        parts = (part for dim in shape for part in (dim, *site.layouts.leaves(self.variables, dim)))
        for old in sorted({self.variables.number(part) for part in parts if site.is_moved_size(part)}):
            for suspect in (old, old - 1, old / 2, (old - 1) / 2):
                if suspect > least and any(_is_close(suspect, each) for each in amounts):
                    yield suspect, old

    def _of_own_axes(self, site: Site, numbers: Set[float]) -> _Suspects:
        """Coordinates and affinities are divided by a size of their own tensor. What multiplies is mostly a stride."""
        if site.node.op_type in ("Mul", "Div") and walk.reads(site.node)[0] in self._features:
            yield from self._extents(site, numbers, _LEAST_FACTOR)

    def _of_lengths(self, site: Site, numbers: Set[float]) -> _Suspects:
        """Attention may be scaled by the logarithm or the root of the length. Such a number is no coincidence."""
        if site.node.op_type not in ("Mul", "Div"):
            return
        shape = self.plan.shapes[site.node.outputs[0]].shape or ()
        lengths = {self.variables.number(dim) for dim in shape if site.is_moved_size(dim)}
        odd = [each for number in numbers if not self._is_ordinary(number) for each in (number, 1 / number)]
        for old in sorted(lengths - {0, 1, 2, 3}) if odd else ():
            logs = [math.log(old), math.log10(old), *([math.log2(old)] if old & (old - 1) else [])]
            suspects = [*logs, math.sqrt(logs[0])]
            suspects += [log / math.sqrt(width) for log in logs for width in self._fixed if width > 1]  # of a head
            suspects += [math.log(old, 2**power) for power in range(5, 18) if old & (old - 1)]  # the trained length
            if self._fixed.isdisjoint({old, old * old}) and len(lengths) == 1:  # or else it is the usual scale
                suspects.append(math.sqrt(old))
            yield from ((each, old) for each in suspects if any(_is_close(each, number) for number in odd))

    def _is_ordinary(self, number: float) -> bool:
        """A round one, or attention's usual scale: 1 / sqrt(32) is also log10(100) / sqrt(128), but only by chance."""
        return _is_round(number) or any(_is_close(1 / number, math.sqrt(width)) for width in self._fixed if width > 1)


def _is_round(number: float) -> bool:
    """Whether someone may just have typed it, as 0.125 or 1 / 3."""
    return any(_is_close(each, float(f"{each:.3g}")) for each in (number, 1 / number))


def _is_close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-6)
