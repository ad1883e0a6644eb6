"""What each axis is made of, and in which order. Two axes of one size may hold other things: H * W is not W * H."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Dim
from onnxrecipe.transforms.resizing.variables import Variables

Parts = Mapping["Dim", Sequence["Dim"]]
_FAR = 1 << 20  # a size at which paddings and roundings no longer count


class Layouts(Struct, frozen=True):
    """For the dims of one tensor, and of those that it was computed from."""

    products: Parts = {}  # the factors of a merged dim, outermost first
    sums: Parts = {}  # the parts of a joined dim

    def __or__(self, newer: Layouts) -> Layouts:
        if newer is self or not (newer.products or newer.sums):
            return self
        if not (self.products or self.sums):
            return newer
        return Layouts({**self.products, **newer.products}, {**self.sums, **newer.sums})

    def parts(self, dim: Dim) -> Sequence[Dim]:
        """What it is joined or merged from; nothing if it is neither."""
        found = self.sums.get(dim) or self.products.get(dim) or ()
        return found if dim not in found else ()

    def leaves(self, variables: Variables, dim: Dim) -> Iterator[Dim]:
        """The changing dims that it is made of."""
        if parts := self.parts(dim):
            yield from (leaf for part in parts for leaf in self.leaves(variables, part))
        elif variables.changes(dim):
            yield dim

    def is_moved(self, variables: Variables, dim: Dim) -> bool:
        """Whether its elements stand for other places than they did, even if there are as many."""
        return any(not variables.stays(leaf) or not _is_linear(variables, leaf) for leaf in self.leaves(variables, dim))

    def is_line(self, variables: Variables, dim: Dim) -> bool:
        """Whether it follows one axis of an input, and is no flattened map."""
        leaves = list(self.leaves(variables, dim))
        return len(leaves) == 1 and _is_linear(variables, leaves[0])

    def is_sum(self, variables: Variables, dim: Dim) -> bool:
        """Whether it is joined from lines."""
        return dim in self.sums and all(self.is_line(variables, part) for part in self.sums[dim])


def _is_linear(variables: Variables, dim: Dim) -> bool:
    """Otherwise it is a product whose order was lost."""
    fixed = dict.fromkeys(dims.symbols(dim), _FAR)
    near, far = (dims.evaluate(dim, fixed | dict.fromkeys(variables.old, times * _FAR)) for times in (1, 2))
    return not (isinstance(near, int) and isinstance(far, int)) or far <= 3 * near
