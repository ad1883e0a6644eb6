"""The dims that change, and their values before and after."""

from __future__ import annotations

from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Dim, Symbolic

# Stands in for a dynamic dim: a prime that no model has, times a power of 2 that its strides divide.
_ANY_SIZE = 1009 * 64


class Variables:
    def __init__(self) -> None:
        self.old: dict[Symbolic, Dim] = {}
        self.new: dict[Symbolic, Dim] = {}
        # The new size; or, where that is dynamic, some size that is not the old one.
        self.probe: dict[Symbolic, Dim] = {}
        self.batch: Dim | None = None
        self.tokens: set[Dim] = set()  # the lengths of inputs that hold whole numbers
        self.tied: dict[Dim, Dim] = {}  # dynamic dims that the caller has to derive from others
        self._symbols: dict[tuple[int, Dim], Dim] = {}

    def stand_in(self, old: Dim, new: Dim) -> Dim:
        """The variable for a dim. A dim that was dynamic is baked into nothing, and needs none."""
        if not isinstance(old, int) or old == new:
            return new
        symbol = self._symbols.setdefault((old, new), dims.symbol(f"changing dim {len(self._symbols)}"))
        self.old[symbol], self.new[symbol] = old, new
        self.probe[symbol] = new if isinstance(new, int) else max(2 * old, 3)
        return symbol

    def tie(self, first: Dim, second: Dim) -> bool:
        """Have one of two dims that are to be equal follow the other, if it is a dynamic dim of an input."""
        if self.tied.get(first) == second:
            return True
        for free, other in ((second, first), (first, second)):
            is_free = dims.is_symbolic(self.new.get(free)) and free not in dims.symbols(other)
            if is_free and dims.is_symbolic(self.becomes(other)) and self.tied.setdefault(free, other) == other:
                self.probe[free] = dims.substitute(other, self.probe)
                return True
        return False

    def changes(self, dim: Dim) -> bool:
        return not dims.symbols(dim).isdisjoint(self.old)

    def is_size(self, dim: Dim) -> bool:
        """Whether it changes, and not just with the batch."""
        return not (dims.symbols(dim) - {self.batch}).isdisjoint(self.old)

    def was(self, dim: Dim) -> Dim:
        return dims.substitute(dim, self.old)

    def becomes(self, dim: Dim) -> Dim:
        return dims.substitute(dim, self.new)

    def stays(self, dim: Dim) -> bool:
        """Whether it is as large as it was, whatever it is made of."""
        return self.was(dim) == self.becomes(dim)

    def number(self, dim: Dim) -> int:
        """The old size as a number, with a stand-in for each dim that was dynamic."""
        old = self.was(dim)
        size = dims.substitute(old, dict.fromkeys(dims.symbols(old), _ANY_SIZE))
        return size if isinstance(size, int) else 0
