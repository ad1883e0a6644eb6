"""Sizes for the dynamic dims of some inputs: first some at which they run at all, and then those that break rules."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from onnxrecipe.graph.assumptions import OfDim
from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Symbolic
from onnxrecipe.spec.facts import Fact

Sizes = dict[Symbolic, int]
Relation = Callable[[Sizes], Sizes]  # makes the sizes agree that have to, though their names do not say so

_SMALL = 8  # the sizes up to here are tried anyway
_LARGEST_BOUNDARY = 1 << 14
_MOST_ELEMENTS = 1 << 21  # in the inputs, at a size that is not needed to run at all
_MOST_AIMED = 32
_WIDTHS = (64, 128, 16, 32, 80, 96, 256)  # of attention heads. Some exporters name it, though only one size runs.
_MOST_APART = 4  # dims that are each tried by themselves


class Sizer:
    """A dim is a batch, a cache that may be empty, the width of a cache's entries, or a length."""

    def __init__(
        self,
        facts: Collection[Fact],
        caches: Collection[str],
        fixed_caches: Collection[int],
        assumed: Mapping[str, OfDim],
    ) -> None:
        self._facts, self._fixed_caches = facts, fixed_caches
        shapes = [fact.shape for fact in facts if fact.shape]
        self._dims = list(dict.fromkeys(dim for shape in shapes for dim in shape if dims.is_symbolic(dim)))
        every = (dim for fact in facts for dim in (*(fact.shape or ()), *(fact.data or ())))
        self.symbols = list(dict.fromkeys(each for dim in every for each in sorted(dims.symbols(dim), key=str)))
        leading = {shape[0] for shape in shapes if len(shape) > 1} - {dim for shape in shapes for dim in shape[2:]}
        last = {shape[-1] for shape in shapes if len(shape) > 1 and dims.plain(shape[-2]) in caches}
        self._widths = [each for each in self.symbols if each in last]
        self._caches = [each for each in self.symbols if dims.plain(each) in caches and each not in last]
        self._batches = [each for each in self.symbols if each in leading and each not in self._caches]
        self._lengths = [each for each in self.symbols if each not in (*self._caches, *self._batches, *self._widths)]
        self._units = {each: self._unit(each) for each in self.symbols}
        self._names = {each: str(dims.plain(each) or each) for each in self.symbols}
        self.assumed = {each: assumed[name] for each, name in self._names.items() if name in assumed}

    def _allowed(self, sizes: Sizes) -> Sizes:
        """The nearest that the assumptions allow."""
        raised = {each: max(sizes[each], dim.min or 0) for each, dim in self.assumed.items()}
        return sizes | {
            each: size if (most := self.assumed[each].max) is None else min(size, most) for each, size in raised.items()
        }

    def cache_lengths(self, sizes: Sizes) -> list[int]:
        return [*(sizes[each] for each in self._caches), *self._fixed_caches]

    def _unit(self, symbol: Symbolic) -> tuple[int, int]:
        """The least value of a symbol at which no dim is empty, and by how much it has to grow for all dims to grow.

        For inputs of the size H // 32 - 1, that is 64 and 32.
        """
        own = [dim for dim in self._dims if dim != symbol and symbol in dims.symbols(dim)]
        if not own:
            return 1, 1

        def at(value: int) -> list[int]:
            sizes = dict.fromkeys(self.symbols, 1024) | {symbol: value}
            return [dims.evaluate(dim, sizes) or 0 for dim in own]

        least = next((value for value in (*range(1, 17), 32, 64, 128, 256, 512) if min(at(value)) > 0), 1)
        grows = [far > near for near, far in zip(at(least), at(least + 1024), strict=True)]
        for step in (1 << power for power in range(10)):
            if all(far > near for near, far, can in zip(at(least), at(least + step), grows, strict=True) if can):
                return least, step
        return least, 1

    def _plan(self, batch: int, lengths: Sequence[int], cache: int | None = None) -> Sizes:
        """The numbers say which of the possible sizes to take: 1 for the least, 2 for the next."""
        turns = dict.fromkeys(self._batches, batch) | dict(zip(self._lengths, itertools.cycle(lengths)))
        turns |= dict.fromkeys(self._caches, lengths[-1] + 1 if cache is None else cache)
        turns |= dict.fromkeys(self._widths, lengths[-1])
        return {each: max(self._units[each][0] + self._units[each][1] * (turns[each] - 1), 0) for each in self.symbols}

    def starts(
        self, first_lengths: Sequence[int], channels: Sequence[int], empty_caches: bool
    ) -> Iterator[tuple[Relation, Sizes]]:
        """Sizes to try until the inputs run, the most telling first. A dim that inference lost may be `channels`."""
        plans = [self._plan(2, first_lengths), self._plan(2, [8]), self._plan(2, [1], cache=3)]
        plans += [self._plan(1, [length]) for length in (64, 224, 512, 1)] + [self._plan(2, [2], 0), self._audio()]
        lost = [each for each in self.symbols if dims.is_unknown(each)][:_MOST_APART]
        plans += [plans[1] | {each: size} for size in list(dict.fromkeys(channels))[:_MOST_APART] for each in lost]
        fixed = (shape[0] for fact in self._facts if len(shape := fact.shape or ()) > 1 and isinstance(shape[0], int))
        plans += [
            self._plan(batch, first_lengths) for batch in dict.fromkeys(fixed) if batch
        ]  # as another input has it
        if empty_caches:
            plans.insert(0, self._plan(2, first_lengths, cache=0))
        if self._widths:
            plans = [plan | dict.fromkeys(self._widths, size) for plan in plans for size in _WIDTHS] + plans
        seen = set()
        for plan, relation in itertools.product(plans, list(self._relations())):
            sizes = self._allowed(relation(self._allowed(plan)))
            if (key := tuple(sizes.values())) not in seen:
                seen.add(key)
                yield relation, sizes

    def _audio(self) -> Sizes:
        """One long last axis, beside states whose dims are all the batch."""
        shapes = [fact.shape for fact in self._facts if fact.shape]
        batch = shapes[0][0] if shapes and isinstance(shapes[0][0], int) else 1
        return {each: 512 if any(shape[-1] == each for shape in shapes) else batch for each in self.symbols}

    def _relations(self) -> Iterator[Relation]:
        yield self._by_name
        # A decoder's total length is that of its cache plus that of its new tokens.
        for cache in self._caches[:1] or self._fixed_caches:
            for new, total in itertools.permutations(self._lengths[:_MOST_APART], 2):
                yield partial(self._as_total, total, new, cache)
        yield self._aligned
        yield lambda sizes: dict.fromkeys(sizes, max(sizes.values(), default=1) if len(sizes) < _MOST_APART else 2)

    def _as_total(self, total: Symbolic, new: Symbolic, cache: Symbolic | int, sizes: Sizes) -> Sizes:
        sizes = self._by_name(sizes)
        return sizes | {total: sizes.get(cache, cache) + sizes[new]}

    def _by_name(self, sizes: Sizes) -> Sizes:
        """Dims of one name get one size, and one that is named as a formula over others gets what that gives."""
        named = {self._names[each]: size for each, size in reversed(sizes.items())}
        found = {each: dims.with_sizes(name, named) for each, name in self._names.items()}
        sizes = {each: named[name] for each, name in self._names.items()}
        return sizes | {each: size for each, size in found.items() if isinstance(size, int)}

    def _aligned(self, sizes: Sizes) -> Sizes:
        """Dims that broadcasting would line up get one size."""
        sizes = dict(sizes)
        lined_up: dict[int, int | None] = {}
        for fact in self._facts:
            for back, dim in enumerate(reversed(fact.shape or ())):
                if (size := dims.evaluate(dim, sizes)) not in (None, 1) and (dim not in sizes or back not in lined_up):
                    lined_up[back] = size
        for fact in self._facts:
            for back, dim in enumerate(reversed(fact.shape or ())):
                if dim in sizes:
                    sizes[dim] = lined_up.get(back) or sizes[dim]
        return sizes

    def aimed(self, relation: Relation, start: Sizes, boundaries: Collection[int], made: Iterable[Fact]) -> list[Sizes]:
        """The most telling first: odd sizes, 1, an empty cache, dims that differ, and both sides of each boundary.

        None is so small that it leaves nothing of a tensor that is `made` from the inputs. onnxruntime lets much pass
        there that ONNX rules out, such as a Concat with an empty operand of the wrong shape.
        """
        apart, modest = self.symbols[:_MOST_APART], self._plan(1, [2], 2)
        first = [self._plan(3, [5, 7, 3]), self._plan(1, [1], 1), self._plan(2, [3, 4], 0)]
        later = [modest, self._plan(1, [4, 6], 0), self._plan(3, [3], 3), self._plan(2, [37, 9])]
        later += [start | {each: size} for each in apart for size in (self._units[each][0], self._next(start, each))]
        limits = [*boundaries, *(dim.max or 0 for dim in self.assumed.values())]
        for limit in sorted({abs(each) for each in limits if _SMALL <= abs(each) <= _LARGEST_BOUNDARY}):
            for each, turn in itertools.product(apart, (limit, limit + 2)):  # so that the last index is beyond it too
                later.append(modest | {each: self._units[each][0] + self._units[each][1] * (turn - 1)})

        def related(plans: Iterable[Sizes]) -> list[Sizes]:
            return [relation(self._allowed(plan | {each: start[each] for each in self._widths})) for plan in plans]

        plans = map(self._allowed, (*related(first), *self._unrelated(start), *related(later)))
        distinct = {tuple(map(sizes.get, self.symbols)): sizes for sizes in plans}
        most = max(_MOST_ELEMENTS, 2 * self.elements(start))
        inner = {dim for dim in self.inner_dims(made) if dims.evaluate(dim, start)}
        found = (each for each in distinct.values() if each != start and self.elements(each) <= most)
        return [each for each in found if all((dims.evaluate(dim, each) or 0) > 0 for dim in inner)][:_MOST_AIMED]

    def _next(self, sizes: Sizes, symbol: Symbolic) -> int:
        return sizes[symbol] + self._units[symbol][1]

    def _unrelated(self, start: Sizes) -> Iterator[Sizes]:
        """Of dims that are equal at the start, each is 1 by itself, as for a broadcast; and each that shares its name
        with another is the larger one."""
        equal = [each for each in self.symbols if list(start.values()).count(start[each]) > 1]
        for each in [each for each in equal if each not in (*self._caches, *self._widths)][:_MOST_APART]:
            if list(self._names.values()).count(self._names[each]) > 1:
                yield start | {each: self._next(start, each)}
            yield start | {each: 1}

    def inner_dims(self, made: Iterable[Fact]) -> set[Symbolic]:
        """Those of the tensors that are `made` from the inputs, unless they may be empty with a cache."""
        inner = {dim for fact in made for dim in fact.shape or () if dims.is_symbolic(dim)}
        return {dim for dim in inner if dims.symbols(dim).isdisjoint(self._caches)}

    def elements(self, sizes: Sizes) -> int:
        return sum(math.prod(dims.evaluate(dim, sizes) or 0 for dim in fact.shape or ()) for fact in self._facts)
