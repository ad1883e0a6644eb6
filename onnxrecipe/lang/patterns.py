"""A resolved `match` block: steps that share symbols, in the order to try them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from msgspec import Struct

from onnxrecipe.errors import InputError, Place
from onnxrecipe.lang.tree import Expression, Guard, Symbol
from onnxrecipe.spec.ops import OpKey, either

IGNORED = Symbol("_")  # what `**_` binds


class Operand(Struct, frozen=True):
    """An input, an output or a keyword: a symbol to bind, a constant to test, or neither for `_`."""

    symbol: Symbol | None = None  # one without a name links a nested call to the one around it
    constant: Expression | None = None
    tolerance: float | None = None  # of `approx`
    optional: bool = False
    starred: bool = False


class NodePattern(Struct, frozen=True, eq=False, dict=True):
    ops: tuple[OpKey, ...]  # empty for any op
    op_symbol: Symbol | None  # that captures the op
    inputs: tuple[Operand, ...]
    keywords: dict[str, Operand]
    rest: Symbol | None  # after **
    outputs: tuple[Operand, ...]
    place: Place
    normal: bool = False  # its keywords are read in their normal form
    names: Expression | None = None  # of which the node has to have one

    @cached_property
    def star(self) -> int | None:
        return next((index for index, each in enumerate(self.inputs) if each.starred), None)

    @cached_property
    def op_names(self) -> str:
        return either(self.ops) or "node"

    @cached_property
    def reads(self) -> list[Symbol]:
        return [each.symbol for each in (*self.inputs, *self.keywords.values()) if each.symbol]

    @cached_property
    def assigns(self) -> list[Symbol]:
        return [each.symbol for each in self.outputs if each.symbol]


class Through(Struct, frozen=True, eq=False):
    """`result` is `source` behind any number of some ops. With no ops, they are two names for one thing."""

    ops: tuple[OpKey, ...]
    source: Symbol
    result: Symbol
    place: Place

    @property
    def op_names(self) -> str:
        return either(self.ops)

    @property
    def reads(self) -> list[Symbol]:
        return [self.source]

    @property
    def assigns(self) -> list[Symbol]:
        return [self.result]


class Each(Struct, frozen=True, eq=False, dict=True):
    """A pattern for each of a list of operands."""

    operands: Symbol
    member: Symbol
    plans: tuple[Plan, ...]
    collected: Mapping[Symbol, Symbol]  # each list that `each(...)` names, and what stands for one entry of it
    own: frozenset[Symbol]  # those that are bound anew for each operand
    place: Place

    @cached_property
    def reads(self) -> list[Symbol]:
        inner = (symbol for plan in self.plans for step in plan.steps for symbol in step.reads)
        return [*self.collected, *(symbol for symbol in inner if symbol not in self.own)]

    @property
    def assigns(self) -> list[Symbol]:
        return [self.operands]


Step: TypeAlias = "NodePattern | Through | Each"


class Plan(Struct, frozen=True, dict=True):
    """One choice among the alternatives. Each step after the first is linked to one before."""

    steps: tuple[Step, ...]
    asserts: Sequence[Guard]
    symbols: Sequence[Symbol]  # all that its code may read; those that stay unbound are None

    @cached_property
    def unbound(self) -> dict[Symbol, None]:
        return dict.fromkeys(self.symbols)

    @cached_property
    def root(self) -> NodePattern:
        """Of a whole pattern: its last node, at which it is tried."""
        assert isinstance(self.steps[0], NodePattern)
        return self.steps[0]

    @cached_property
    def feeders(self) -> list[frozenset[str]]:
        """For each operand of the root that a node of the pattern makes, the op types that this may have."""
        operands = {each.symbol for each in self.root.inputs if not each.optional and not each.starred}
        makers = (step for step in self.steps[1:] if isinstance(step, NodePattern) and step.ops)
        return [frozenset(name for _, name in step.ops) for step in makers if not operands.isdisjoint(step.assigns)]

    def all_steps(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for plan in step.plans if isinstance(step, Each) else ():
                yield from plan.all_steps()


class Pattern(Struct, frozen=True, dict=True):
    plans: tuple[Plan, ...]
    symbols: Mapping[str, Symbol]  # all that the block itself names
    results: Mapping[str, Symbol]  # those of them that it assigns
    last_results: Sequence[Symbol]  # and those of its last line

    @cached_property
    def tensors(self) -> frozenset[Symbol]:
        """The symbols that stand for tensors of the graph, and not for settings."""
        found: set[Symbol] = set()
        for step in reversed([step for plan in self.plans for step in plan.all_steps()]):  # inner ones first
            if isinstance(step, NodePattern):
                found.update(each.symbol for each in (*step.inputs, *step.outputs) if each.symbol)
            elif isinstance(step, Through):
                found.update([step.source, step.result])
            else:
                found.update(whole for whole, entry in step.collected.items() if entry in found)
        return frozenset(found)

    @cached_property
    def roots(self) -> int:
        """How many steps have results that no other reads."""
        reads = [{symbol for step in plan.steps for symbol in step.reads} for plan in self.plans]
        pairs = zip(self.plans, reads, strict=True)
        return max(sum(read.isdisjoint(step.assigns) for step in plan.steps) for plan, read in pairs)

    @cached_property
    def reach(self) -> int | None:
        """How many nodes a match may extend from its first; None for any number."""
        steps = [list(plan.all_steps()) for plan in self.plans]
        is_open = any(isinstance(step, Through) and step.ops for each in steps for step in each)
        return None if is_open else max(map(len, steps)) - 1

    @cached_property
    def last_ops(self) -> frozenset[OpKey]:
        """The ops that a match can end in; none if any will do."""
        ends = [plan.root.ops for plan in self.plans]
        return frozenset(key for keys in ends for key in keys) if all(ends) else frozenset()


def in_order(steps: Sequence[Step], given: Collection[Symbol]) -> tuple[Step, ...]:
    """Begin at the symbols that are given, or else at the last node.

    Go up to producers while that is possible, since it leaves no choice; then down to consumers. An `Each` comes as
    late as it can, since its conditions are tested at once.
    """
    nodes: list[Step] = [step for step in steps if isinstance(step, NodePattern)]
    order = [] if given else nodes[-1:]
    waiting = [step for step in steps if step not in order]
    while waiting:
        bound = {*given, *(symbol for step in order for symbol in (*step.reads, *step.assigns))}
        single: list[Step] = [step for step in waiting if not isinstance(step, Each)]
        linked = (
            [step for step in single if not bound.isdisjoint(step.assigns)]
            or [step for step in single if not bound.isdisjoint(step.reads)]
            or [step for step in waiting if not bound.isdisjoint(step.assigns)]
        )
        if not linked:
            raise InputError("this node shares no tensor with the rest of the pattern", waiting[-1].place)
        order.append(linked[-1])
        waiting.remove(linked[-1])
    return tuple(order)
