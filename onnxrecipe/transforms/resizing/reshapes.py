"""Where do the changing dims of a Reshape's input go in its output?

A Reshape keeps the order of the elements, so lay both shapes out along the running product of their
old sizes. A changing factor belongs to the output dim that covers its stretch. A factor that was 1,
as a batch mostly is, has no stretch: between two dims it could belong to either, so those are
ranked, and a later contradiction picks the next. It may even belong elsewhere, since optimisers write
a Transpose that moves only a dim of size 1 as a Reshape.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Dim, Shape
from onnxrecipe.transforms.resizing.layouts import Parts
from onnxrecipe.transforms.resizing.variables import Variables

# A batch of 1 in [1, 5, 4] -> [5, 1, 4] could go to any of three axes, and two changing dims multiply that.
# Each placement that is tried costs a trace of the whole model, so only the likeliest are.
_MOST_PLACEMENTS = 4


class Placement(NamedTuple):
    shape: Shape
    layouts: Parts
    swap: Sequence[int] | None = None  # first view the input as these four dims, and swap the middle two


def placements(
    variables: Variables, source: Shape, layouts: Parts, result: Shape, inferred: int | None
) -> list[Placement]:
    """The output shapes that would do, best first; none if a changing dim is split.

    `result` is the old output shape, and `inferred` the axis of the target's -1.
    """
    sizes = [variables.number(dim) for dim in result]
    edges = _edges(variables, result)
    if not edges[-1]:
        return []
    options: list[list[tuple[int, int, Dim]]] = []  # for each changing factor: axis, start and the factor
    ones = 0
    for factor, start, size in _spans(variables, source, layouts):
        if not size:
            return []
        if variables.changes(factor):
            axes = _axes(edges, start, size, ones, inferred, variables.is_size(factor))
            options.append([(axis, start, factor) for axis in axes])
        ones = ones + 1 if size == 1 else 0
    choices = itertools.islice(itertools.product(*options), _MOST_PLACEMENTS)
    found = [_placed(variables, result, edges, choice) for choice in choices]
    if len(options) != 1 or not found or any(map(dims.is_symbolic, result)) or result.count(1) <= source.count(1):
        return found
    axis, start, factor = options[0][0]
    if variables.was(factor) != 1 or sizes[axis] == 1:
        return found
    moved = [
        _moved(result, edges, start, factor, spare)
        for spare, size in enumerate(sizes)
        if size == 1 and not max(start, edges[spare]) % min(start, edges[spare])
    ]
    is_likely = inferred != axis and 1 in sizes[:-1]
    return moved + found if is_likely else found + moved


def in_tiles(variables: Variables, source: Shape, layouts: Parts, result: Shape) -> Shape | None:
    """If the output cuts a map into many square tiles: the input, with each side as their number and their size."""
    edges = _edges(variables, result)
    factors: list[Dim] = []
    tiles = []
    for factor, start, size in _spans(variables, source, layouts):
        end = start * size
        cut = next((edge for edge in edges if start < edge < end and not edge % start and not end % edge), None)
        if cut and variables.is_size(factor) and cut // start > end // cut:
            tiles.append(end // cut)
            factors += [dims.floor_div(factor, tiles[-1]), tiles[-1]]
        else:
            factors.append(factor)
    return tuple(factors) if len(tiles) > 1 and len(set(tiles)) == 1 else None


def _moved(result: Shape, edges: Sequence[int], start: int, factor: Dim, axis: int) -> Placement:
    """The factor moves from `start` to an output dim of size 1."""
    low, high = sorted((start, edges[axis]))
    middle = [-1, high // low] if start == low else [high // low, -1]
    return Placement((*result[:axis], factor, *result[axis + 1 :]), {}, [low, *middle, edges[-1] // high])


def takes_up(variables: Variables, source: Shape, layouts: Parts, result: Shape, axis: int, named: Set[Dim]) -> bool:
    """Whether the -1 at `axis` is a part of the one changing dim that the target does not name."""
    edges = _edges(variables, result)
    stretches = [
        (start, start * size)
        for factor, start, size in _spans(variables, source, layouts)
        if variables.changes(factor) and not dims.symbols(factor) <= named
    ]
    if len(stretches) != 1 or (axis == 0 and edges[1] == 1):  # a first dim of 1 is the batch
        return False
    [(first, last)] = stretches
    return first == edges[axis] or (first < edges[axis + 1] and edges[axis] < last)


def _edges(variables: Variables, result: Shape) -> list[int]:
    """The product of the old sizes before each axis, and then that of all."""
    return list(itertools.accumulate(map(variables.number, result), operator.mul, initial=1))


def _spans(variables: Variables, source: Shape, layouts: Parts) -> Iterator[tuple[Dim, int, int]]:
    """Each factor of the input's dims, with the product of the old sizes before it, and its own old size."""
    start = 1
    for factor in (each for dim in source for each in _factors(variables, dim, layouts)):
        size = variables.number(factor)
        yield factor, start, size
        start *= size


def _factors(variables: Variables, dim: Dim, layouts: Parts) -> Sequence[Dim]:
    if dim in layouts:
        return layouts[dim]
    if not isinstance(dim, int) and variables.changes(dim):
        coefficient, rest = dim.as_coeff_Mul()
        if coefficient.is_Integer and coefficient > 1:
            return [rest, int(coefficient)]
    return [dim]


def _axes(edges: Sequence[int], start: int, size: int, ones: int, inferred: int | None, is_size: bool) -> list[int]:
    """The output axes that can hold a factor. `ones` counts the dims of size 1 just before it."""
    last = len(edges) - 2
    covering = [axis for axis in range(last + 1) if start % edges[axis] == 0 and edges[axis + 1] % (start * size) == 0]
    units = [axis for axis in covering if edges[axis] == edges[axis + 1]]
    if len(units) > 1:  # keep its position among the dims of size 1
        units.insert(0, units.pop(min(ones, len(units) - 1)))
    # Models merge the batch with the heads after it, or with the tokens before it, but seldom with the features.
    others = sorted(
        (axis for axis in covering if axis not in units), key=lambda axis: (axis != inferred, axis == last, -axis)
    )
    # A map of 1x1 has more dims of size 1 than its flattened form, and the first of those is the batch.
    if is_size and ones >= len(units):
        return sorted(others + units, key=lambda axis: axis != inferred or axis == 0)
    return units + others


def _placed(
    variables: Variables, result: Shape, edges: Sequence[int], choice: Sequence[tuple[int, int, Dim]]
) -> Placement:
    shape, layouts = list(result), {}
    for axis in {axis for axis, _, _ in choice}:
        layout: list[Dim] = []
        position = edges[axis]
        for _, start, factor in (each for each in choice if each[0] == axis):
            layout += [start // position, factor]
            position = start * variables.number(factor)
            shape[axis] = dims.tidy(dims.floor_div(shape[axis], variables.was(factor)) * factor)
        layout.append(edges[axis + 1] // position)
        layouts[shape[axis]] = [factor for factor in layout if factor != 1]
    return Placement(tuple(shape), layouts)
