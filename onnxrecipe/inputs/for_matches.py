"""The cases that the nodes of a match get. They are aimed at what breaks rules."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto

import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis.inference import Inference
from onnxrecipe.errors import UndecidedError
from onnxrecipe.execution.engines import Run
from onnxrecipe.inputs import boundaries, values
from onnxrecipe.inputs.boundaries import Boundaries
from onnxrecipe.inputs.search import Runs, Search, Start
from onnxrecipe.inputs.values import Case, Style
from onnxrecipe.spec import classes
from onnxrecipe.spec.facts import Fact

_LENGTHS = (8, 12, 16)
_GROUP_ELEMENTS = 1 << 20  # of the feeds that go to the engine in one request
_SCALES = (1e-3, 1e2, 1e4)
_LARGEST_IN_HALVES = 1000  # a larger boundary would overflow them in the next product
_SMALL_INPUT, _REPEATS = 16, 4  # an input of fewer values gets each ordinary style several times
_SHORT_SIZES = 5


class Effort(Enum):
    SHORT = auto()
    FULL = auto()


class Aim(Struct, frozen=True):
    old: Sequence[ir.Node]
    new: Sequence[ir.Node]
    effort: Effort
    in_halves: bool
    is_approximate: bool

    def runs(self, run: Run, inference: Inference, facts: Mapping[ir.Value, Fact], assuming: bool) -> Iterator[Runs]:
        """The cases on which the old nodes run, with their results. Raises UndecidedError if there are none."""
        found = boundaries.of(inference.model, dict.fromkeys((*self.old, *self.new)))
        styles = [values.MIXED, values.CAUTIOUS_POSITIVE]
        if any(fact.dtype and fact.dtype.is_integer() and fact.data is None for fact in facts.values()):
            styles.append(values.CAUTIOUS)
        search = Search(inference, self.old, facts, styles, _LENGTHS, assuming, found.channels)
        return search.runs(run, lambda start: self._cases(start, found), _GROUP_ELEMENTS)

    def _cases(self, start: Start, found: Boundaries) -> Iterator[Case]:
        plans = [(style, start.sizes) for style in self._styles(start, found)]
        turns = itertools.cycle([start.style, values.NEGATIVE if start.style is values.MIXED else start.style])
        sizes = start.other_sizes(found.sizes)[: None if self.effort is Effort.FULL else _SHORT_SIZES]
        for style, each in (*plans, *zip(turns, sizes, strict=False)):
            with suppress(UndecidedError):
                yield start.case(style, each)
        for table in found.tables:
            yield Case(values.equal_to(table, start.case().feed, start.inputs), "the values of a constant")

    def _styles(self, start: Start, found: Boundaries) -> Iterator[Style]:
        free = [each.fact.at(start.sizes) for each in start.inputs.values() if each.fact.data is None]
        are_floats = all(fact.dtype and fact.dtype.is_floating_point() for fact in free)
        if not free or (are_floats and _ops(*self.old, *self.new) <= {*classes.REARRANGING, "Constant"}):
            return  # mixed values show all that any others would
        limits = (limit for each in start.inputs.values() for limit in each.domain.assumed.limits or ())
        numbers = [*found.values, *filter(math.isfinite, limits)]
        numbers = [each for each in numbers if not self.in_halves or abs(each) < _LARGEST_IN_HALVES]
        smallest = min(math.prod(fact.shape or ()) for fact in free)
        ordinary = [values.NEGATIVE, values.LARGE, values.POSITIVE, values.TIES]
        if self.effort is Effort.SHORT:
            styles = [values.NEGATIVE, *itertools.islice(values.around(numbers, smallest), _REPEATS)]
        else:
            # An approximation is meant for values of ordinary size, and so is a mask. Those are all that halves hold.
            is_limited = found.has_mask or self.in_halves or self.is_approximate
            again = range(1, _REPEATS if smallest < _SMALL_INPUT else 1)
            styles = [*ordinary, values.ZEROS, *values.around(numbers, smallest)]
            styles += [replace(each, seed=each.seed + 16 * turn) for turn in again for each in (start.style, *ordinary)]
            if not are_floats:  # a token's number, such as 50256, would drown all else among the floats
                around = itertools.islice(values.around(numbers, smallest), _REPEATS)
                styles += [replace(each, floats=values.MIXED.floats, reach=values.USUAL_REACH) for each in around]
            styles += values.scaled(numbers, _SCALES[:1] if is_limited else _SCALES)
            styles += [values.CLOSE] if found.is_narrowed and not is_limited else []
        if any(fact.dtype == ir.DataType.STRING for fact in free):
            styles += [replace(start.style, text=f'the text "{word}"', words=[word]) for word in found.words]
        yield from styles
        if start.style is not values.MIXED:  # the whole numbers have to be tame, and the floats need not
            yield from (replace(style, integers=start.style.integers) for style in styles)
        if not are_floats or any(each.domain.usual or each.domain.assumed.limits for each in start.inputs.values()):
            yield from values.padded(start.style)
        yield from values.extreme(start.style, start.inputs, nan_too=_ops(*self.old).isdisjoint(classes.ORDERING))


def _ops(*nodes: ir.Node) -> set[str]:
    return {node.op_type for node in nodes}
