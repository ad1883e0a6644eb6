"""The axes of a node's operands that have to be of one size. Where one changes, the others have to follow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from onnxrecipe.spec import axes, classes, dims
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.transforms.resizing.planning import Site
from onnxrecipe.transforms.resizing.regrowing import Known

_FEWEST_INDICES = 3  # fewer, such as 0 and 1, say nothing by being all there are


def _groups(call: Call) -> list[list[tuple[int, int]]]:
    """Inputs, each with one of its axes."""
    return [list(axis.inputs.items()) for axis in axes.of(call) if len(axis.inputs) > 1 and not axis.is_summed]


def unlike(site: Site) -> Iterator[tuple[Dim, Dim]]:
    """Dims that were equal and have to stay so, though their formulas differ."""
    for group in _groups(site.call):
        first, *others = (site.call.shape(index)[axis] for index, axis in group)
        for dim in others:
            is_known = not any(map(dims.is_unknown, (first, dim)))
            if dim != first and is_known and site.variables.number(dim) == site.variables.number(first):
                yield first, dim


def lagging(site: Site, known: Known) -> Iterator[tuple[int, int, Dim]]:
    """Each input and axis that is fixed at the old size of a changing dim which it has to follow."""
    call, variables = site.call, site.variables
    for group in _groups(call):
        dim = next((size for index, axis in group if variables.changes(size := call.shape(index)[axis])), None)
        for index, axis in group if dim is not None else ():
            if call.shape(index)[axis] == variables.was(dim):
                yield index, axis, dim
    indices = site.node.inputs[1] if call.op.base in classes.LOOKUP else None
    if indices is not None and indices not in known.from_values and not any(map(variables.changes, call.shape(1))):
        for picks, dim in picked(site, known.read(indices)):
            # Those into one sample of a flattened batch are for `sample_indices`.
            is_flat_batch = variables.batch in site.layouts.products.get(dim, ()) and call.shape(1)[:1] == (1,)
            if not is_flat_batch and (along := _counting_axis(picks, variables.number(dim))) is not None:
                yield 1, along, dim
            elif site.layouts.is_line(variables, dim) and (windows := _sliding_axis(picks, variables.number(dim))):
                along, end, step = windows
                yield 1, along, dims.floor_div(dim - end + step - 1, step)


def picked(site: Site, indices: Array) -> Iterator[tuple[Array, Dim]]:
    """The indices of a lookup into each axis of its data that changes."""
    call, shape = site.call, site.call.shape()
    if call.op.base in ("GatherND", "ScatterND"):
        skipped = call.get("batch_dims") if call.op.base == "GatherND" else 0
        pairs = list(zip(np.moveaxis(indices, -1, 0), shape[skipped:], strict=False))
    else:
        pairs = [(indices, shape[call.get("axis")])]
    return ((picks, dim) for picks, dim in pairs if site.is_moved(dim))


def _counting_axis(picks: Array, size: int) -> int | None:
    """The axis along which they name every element, forwards or backwards."""
    for axis in (each for each, length in enumerate(picks.shape) if length == size >= _FEWEST_INDICES):
        along = np.moveaxis(picks, axis, -1)
        if np.all(along == np.arange(size)) or np.all(along == np.arange(size)[::-1]):
            return axis
    return None


def _sliding_axis(picks: Array, size: int) -> tuple[int, int, int] | None:
    """The axis along which they slide a window from end to end, as im2col does; where the first ends; and the step.

    A window of 3 at 64 places looks just like one of 64 at 3 places, so it has to be short.
    """
    for axis in (each for each, length in enumerate(picks.shape) if length >= _FEWEST_INDICES):
        along = np.moveaxis(picks, axis, -1)
        (step, *others), end = np.unique(np.diff(along)), int(along[..., 0].max())
        if not others and along.min() == 0 and size - step <= along.max() < size and 0 < end < size / 3:
            return axis, end, int(step)
    return None


def summed_over(call: Call) -> Sequence[tuple[Dim, int]]:
    """For a product of matrices: the dim that it sums over in one operand, with the position of the other."""
    summed = (axis.inputs for axis in axes.of(call) if axis.is_summed)
    return [(call.shape(index)[axis], 1 - index) for inputs in summed for index, axis in inputs.items()]
