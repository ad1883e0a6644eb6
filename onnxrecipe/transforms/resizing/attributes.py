"""For each op that can have a size baked into its own settings: what those have to become.

Each function returns the ways to mend a node, best first; none if the node follows by itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import onnx_ir as ir

from onnxrecipe import remedies
from onnxrecipe.analysis.shape_rules import resolve_target
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import UNKNOWN
from onnxrecipe.transforms.resizing import reshapes
from onnxrecipe.transforms.resizing.layouts import Layouts
from onnxrecipe.transforms.resizing.planning import Guess, MisfitError, NewAttributes, Site

TO_THE_END = 2**63 - 1
_TILES = Guess("a map is cut into tiles, which were taken to keep their size, and may keep their number")


class AmbiguousError(MisfitError):
    """The model does not say what a setting meant."""

    def __init__(self, why: str, remedy: str) -> None:
        self.remedy = f"With a `rewrite` before this step, {remedy}"
        super().__init__(why, f"{self.remedy}; or list the node under `leave` if it is right as it is.")


def _reshape(site: Site) -> list[NewAttributes]:
    call, variables = site.call, site.variables
    source, target, allow_zero = call.shape(), call.get("shape"), bool(call.get("allowzero"))
    old = resolve_target(tuple(map(variables.was, source)), [variables.was(item) for item in target], allow_zero)
    if None in old:
        return []
    inferred = target.index(-1) if -1 in target else None
    stated = [source[axis] if item == 0 and not allow_zero else item for axis, item in enumerate(target)]
    named = {each for item in stated for each in dims.symbols(item)}
    current = tuple(resolve_target(source, target, allow_zero))
    options = reshapes.placements(variables, source, site.layouts.products, tuple(old), inferred)
    if all(each in named for dim in source for each in dims.symbols(dim) if each in variables.old):
        # The target is computed from the input, and follows by itself.
        return [NewAttributes(layouts=Layouts(each.layouts)) for each in options if each.shape == current][:1]
    guess = None
    if not options:
        if any(dims.is_unknown(each) for dim in old for each in dims.symbols(dim)):
            return []  # it is computed, in a way that inference cannot follow
        if inferred is not None and reshapes.takes_up(
            variables, source, site.layouts.products, tuple(old), inferred, named
        ):
            return []
        if tiled := reshapes.in_tiles(variables, source, site.layouts.products, tuple(old)):
            options, guess = reshapes.placements(variables, tiled, {}, tuple(old), inferred), _TILES
    if not options:
        why = f"its target {dims.show(map(variables.was, target))} splits a dim that changes, and any part might grow"
        raise AmbiguousError(why, "give the target a -1 at that part, or compute it from a Shape")
    options.sort(key=lambda each: each.shape not in site.earlier)  # models mostly return to a shape that they had
    return [
        NewAttributes(
            {} if each.shape == current else {"shape": each.shape},
            swap=each.swap,
            layouts=Layouts(each.layouts),
            guess=guess,
        )
        for each in options
    ]


def _flatten(site: Site) -> list[NewAttributes]:
    shape, axis = site.call.shape(), site.call.get("axis")
    sides = (
        [each for dim in side for each in site.layouts.products.get(dim, [dim]) if each != 1]
        for side in (shape[:axis], shape[axis:])
    )
    return [
        NewAttributes(
            layouts=Layouts({dims.product(side): side for side in sides if any(map(site.variables.changes, side))})
        )
    ]


def _concat(site: Site) -> list[NewAttributes]:
    sizes = (site.call.shape(index)[site.call.get("axis")] for index in range(site.call.inputs))
    parts = [part for size in sizes for part in site.layouts.sums.get(size, [size]) if part != 0]
    is_news = len(parts) > 1 and any(map(site.variables.changes, parts))
    return [NewAttributes(layouts=Layouts(sums={dims.tidy(sum(parts)): parts}))] if is_news else []


def _boundaries(site: Site, size: dims.Dim) -> dict[int, dims.Dim]:
    """Where the parts of a joined axis end, by where they did."""
    ends = map(dims.tidy, itertools.accumulate(site.layouts.sums.get(size, [size])))
    return {site.variables.number(end): end for end in ends}


def _split(site: Site) -> list[NewAttributes]:
    """Its cuts follow the joints of the axis."""
    size, given = site.call.shape()[site.call.get("axis")], site.call.get("split")
    if not given or not site.variables.changes(size) or not all(isinstance(each, int) for each in given):
        return []
    joints, cuts = _boundaries(site, size), list(itertools.accumulate(given))
    if joints.keys() >= set(cuts):
        ends = [0, *map(joints.__getitem__, cuts)]
        return [NewAttributes({"split": [dims.tidy(end - start) for start, end in itertools.pairwise(ends)]})]
    return []


def _resize(site: Site) -> list[NewAttributes]:
    call, variables = site.call, site.variables
    shape, given = call.shape(), call.get("sizes") or []
    following, fixed, guess = list(given), list(given), None
    for index, (axis, size) in enumerate(zip(call.get("axes") or range(len(shape)), given, strict=False)):
        old = variables.was(shape[axis])
        if not isinstance(size, int) or not isinstance(old, int) or not variables.changes(shape[axis]):
            continue
        # A Resize mostly meets a tensor from earlier on: a lateral branch, or the input image.
        alike = [each[axis] for each in site.earlier if len(each) == len(shape) and variables.was(each[axis]) == size]
        alike = [dim for dim in alike if dims.symbols(dim) == dims.symbols(shape[axis])]
        if size == old:
            following[index] = fixed[index] = shape[axis]
        elif len({dims.substitute(dim, variables.probe) for dim in alike}) == 1:
            following[index] = alike[0]
        elif size % old == 0 or (old % size == 0 and size > 1):
            following[index] = dims.floor_div(shape[axis] * max(size // old, 1), max(old // size, 1))
            guess = Guess(
                f"resizing {old} to {size} was taken for a ratio, and may be a fixed size",
                f"If it is a ratio, {remedies.recipe_first('resize-ratio')}",
                can_leave=True,
            )
        elif size > 1:
            raise AmbiguousError(f"it resizes {old} to {size}, which may be a fixed size or a ratio", "give it scales")
    options = {tuple(fixed): None, tuple(following): guess}
    return [
        NewAttributes({} if list(sizes) == given else {"sizes": sizes}, guess=options[sizes])
        for sizes in reversed(options)
    ]


def _expand(site: Site) -> list[NewAttributes]:
    """A 1 in the target lets the input's own dim through."""
    target = list(site.call.get("shape"))
    for back, dim in enumerate(site.call.shape()[: -len(target) - 1 : -1], 1):
        if site.variables.changes(dim) and target[-back] == site.variables.was(dim):
            target[-back] = 1
    return [NewAttributes({"shape": target})] if target != site.call.get("shape") else []


def _slice(site: Site) -> list[NewAttributes]:
    """An end that is the old size meant "to the end". A cut from one joint of the axis to another follows them."""
    call, variables = site.call, site.variables
    starts, ends = list(call.get("starts")), list(call.get("ends"))
    for index, (axis, step) in enumerate(zip(call.get("axes"), call.get("steps"), strict=True)):
        size, start, end = call.shape()[axis], starts[index], ends[index]
        if not variables.changes(size) or not isinstance(step, int) or step < 0:
            continue
        joints = {0: 0} | _boundaries(site, size)
        is_to_the_end = isinstance(end, int) and end >= variables.number(size) > 0
        if start in joints and (end in joints or is_to_the_end):
            starts[index], ends[index] = joints[start], joints.get(end, end)
        elif end == variables.was(size) and isinstance(start, int) and start >= max(step, 2):
            why = f"it takes {start}:{end}, which may count from either end"
            raise AmbiguousError(why, "give it a negative start, or an end past any size")
        if end == variables.was(size):
            ends[index] = dims.HUGE if (call.input(2) or UNKNOWN).dtype == ir.DataType.INT32 else TO_THE_END
    changed = {name: items for name, items in {"starts": starts, "ends": ends}.items() if items != call.get(name)}
    return [NewAttributes(changed)] if changed else []


def _gather(site: Site) -> list[NewAttributes]:
    size, indices = site.call.shape()[site.call.get("axis")], site.call.get("indices")
    last = site.variables.was(size) - 1
    if site.variables.changes(size) and isinstance(last, int) and last > 1 and indices in (last, [last]):
        raise AmbiguousError(f"it takes element {last}, which may mean the last one", "give it the index -1")
    return []


def _pool(site: Site) -> list[NewAttributes]:
    """A window the size of the old input was a global pool."""
    call, sizes = site.call, site.call.shape()[2:]
    whole = [site.variables.was(size) == extent for size, extent in zip(sizes, call.extents(), strict=True)]
    is_baked = any(covers and site.variables.changes(size) for covers, size in zip(whole, sizes, strict=True))
    is_square = len(set(call.extents())) == 1 and not all(whole)  # so it covers one axis by chance
    if not is_baked or is_square or any(call.get("pads")):
        return []
    if not all(whole) or call.outputs > 1 or call.extents() != call.get("kernel_shape"):
        raise AmbiguousError("its window is as large as a dim that changes", "make it a ReduceMean or a ReduceMax")
    return [NewAttributes(op_type=f"Global{call.op.name}")]


BY_OP: dict[str, Callable[[Site], list[NewAttributes]]] = {
    "AveragePool": _pool,
    "Concat": _concat,
    "Expand": _expand,
    "Flatten": _flatten,
    "Split": _split,
    "Gather": _gather,
    "MaxPool": _pool,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
}
