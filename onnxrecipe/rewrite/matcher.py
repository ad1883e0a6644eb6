"""Tries a pattern at one node. Each attempt ends in a match, or in the reason for none."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe import limits
from onnxrecipe.analysis import normal_form
from onnxrecipe.errors import FitError, Place, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import guards
from onnxrecipe.lang.env import AbsentError, Budget, Env
from onnxrecipe.lang.evaluation import evaluate
from onnxrecipe.lang.patterns import Each, NodePattern, Pattern, Plan, Step, Through
from onnxrecipe.lang.tree import Symbol
from onnxrecipe.lang.values import Value, show
from onnxrecipe.rewrite import chains, constant_tests
from onnxrecipe.rewrite.binding import Binding, Test, UnfitError
from onnxrecipe.spec import ops, stars

STEPS_PER_GUARD = 10
_NAMES_PER_STEP = 16
_NO_NODE = ir.Node("", "matches", [])  # where a pattern is tried that begins at some values


class Match(Struct):
    nodes: Sequence[ir.Node]  # the first is where it was tried
    steps: Sequence[Step]  # the place in the pattern of each of those
    bindings: dict[Symbol, Value]
    plan: Plan
    consulted: list[ir.Node]  # by its `assert`s


class Miss(Struct):
    node: ir.Node  # where the pattern was tried
    progress: float  # how many steps of the pattern, and then how many guards, did fit
    place: Place
    reason: str

    @property
    def lines(self) -> list[str]:
        """For an error that has this as its nearest miss."""
        where = [f"  at {self.place}", *(f"  {use}" for use in self.place.uses)] if self.place.uses else []
        return [f"nearest miss: {self.reason}", *where]


class _Partial(NamedTuple):
    """How the operands so far fit an `Each`."""

    binding: Binding
    rows: Sequence[Sequence[Value]]  # for each operand, the values that are collected


class Matcher:
    def __init__(self, model: Model, pattern: Pattern, budget: Budget, explain: bool = False) -> None:
        self.model, self.pattern, self.budget, self.explain = model, pattern, budget, explain
        self.excluded: set[ir.Node] = set()

    def candidates(self) -> list[ir.Node]:
        keys = self.pattern.last_ops
        return self.model.nodes_of(keys) if keys else list(self.model.nodes())

    def is_hopeless(self, node: ir.Node) -> bool:
        """Tells most misses by the ops right before the node, in a fraction of the time that finding a reason takes."""
        before = {maker.op_type for value in node.inputs if value is not None and (maker := value.producer())}
        return all(any(map(before.isdisjoint, plan.feeders)) for plan in self.pattern.plans)

    def attempts(self, node: ir.Node) -> Iterator[Match | Miss]:
        search = _Search(self, node)
        for plan in self.pattern.plans:
            for fit in search.extend(plan, 0, Binding(self.model, self.pattern, {}, [], {})):
                if isinstance(fit, Miss):
                    yield fit
                else:
                    yield Match(fit.nodes, fit.steps, plan.unbound | fit.values, plan, search.consulted)

    def fit(self, given: dict[Symbol, Value]) -> list[ir.Node] | None:
        """The nodes of the first match of a pattern that begins at some values, and not at a node."""
        search = _Search(self, _NO_NODE)
        for plan in self.pattern.plans:
            for fit in search.extend(plan, 0, Binding(self.model, self.pattern, given, [], {})):
                if not isinstance(fit, Miss):
                    return list(fit.nodes)
        return None


class _Search:
    """The attempts at one node."""

    __slots__ = ("_first", "_matcher", "_tries", "consulted")

    def __init__(self, matcher: Matcher, first: ir.Node) -> None:
        self._matcher, self._first, self._tries = matcher, first, 0
        self.consulted: list[ir.Node] = []

    def extend(self, plan: Plan, index: int, earlier: Binding | Miss) -> Iterable[Binding | Miss]:
        """Each way to fit the steps from `index` on. A step that leaves no choice is taken at once."""
        while isinstance(earlier, Binding):
            if index == len(plan.steps):
                return [self._test(plan, earlier) if earlier.tests or plan.asserts else earlier]
            step = plan.steps[index]
            if not isinstance(step, NodePattern):
                return self._spanning(plan, index, step, earlier)
            choices = _choices(step, earlier) if earlier.values or earlier.nodes else [self._first]
            if isinstance(choices, str):
                return [Miss(self._first, index, step.place, choices)]
            node = choices[0]
            if len(choices) > 1 or ops.commutes(node):
                return self._among(plan, index, step, earlier, choices)
            earlier = self._unsuited(step, index, node) or self._node(step, index, earlier, node, node.inputs)
            index += 1
        return [earlier]

    def _among(
        self, plan: Plan, index: int, step: NodePattern, earlier: Binding, choices: Sequence[ir.Node]
    ) -> Iterator[Binding | Miss]:
        for node in choices:
            if miss := self._unsuited(step, index, node):
                yield miss
                continue
            yield from self.extend(plan, index + 1, self._node(step, index, earlier, node, node.inputs))
            for inputs in _other_orders(step, node) if ops.commutes(node) else ():
                yield from self.extend(plan, index + 1, self._node(step, index, earlier, node, inputs))

    def _spanning(self, plan: Plan, index: int, step: Through | Each, earlier: Binding) -> Iterator[Binding | Miss]:
        fits = self._through(step, index, earlier) if isinstance(step, Through) else self._each(step, index, earlier)
        for fit in fits:
            yield from self.extend(plan, index + 1, fit)

    def _unsuited(self, step: NodePattern | Through, index: int, node: ir.Node) -> Miss | None:
        key = node.domain, node.op_type
        if step.ops and key not in step.ops:
            reason = f"{walk.title(node)} is {ops.full_name(key)}, and the pattern has {step.op_names} there"
        elif node is not self._first and node.graph is not self._first.graph and self._first.graph is not None:
            reason = f"{walk.title(node)} lies outside the body that holds {walk.title(self._first)}"
        elif node in self._matcher.excluded:
            reason = f"{walk.title(node)} was made by this rule; add `repeat: true` to match it too"
        else:
            return None
        return Miss(self._first, index, step.place, reason)

    def _node(
        self, step: NodePattern, index: int, earlier: Binding, node: ir.Node, inputs: Sequence[ir.Value | None]
    ) -> Binding | Miss:
        self._count_tries(1)
        try:
            return earlier.plus(step, node, inputs)
        except UnfitError as unfit:
            return Miss(self._first, index + 0.5, step.place, str(unfit))

    def _through(self, step: Through, index: int, earlier: Binding) -> Iterator[Binding | Miss]:
        """The longest chain first."""

        def may_pass(node: ir.Node) -> bool:
            self._count_tries(1)
            return ops.key_of(node) in step.ops and not self._unsuited(step, index, node)

        goes_up, fitted = step.result in earlier.values, False
        start = earlier.values.get(step.result if goes_up else step.source)
        for chain, end in (chains.up if goes_up else chains.down)(earlier.model, start, may_pass):
            self._count_tries(1 + len(chain) // 16)
            if fit := earlier.through(step, chain, *((end, start) if goes_up else (start, end))):
                fitted = True
                yield fit
        if not fitted:
            result, source = show(earlier.values[step.result]), show(earlier.values[step.source])
            way = f" behind {step.op_names}" if step.ops else ""
            yield Miss(self._first, index, step.place, f"{result} is not {source}{way}")

    def _each(self, step: Each, index: int, earlier: Binding) -> Iterator[Binding | Miss]:
        members = earlier.values[step.operands]
        assert isinstance(members, list)
        partials = [_Partial(replace(earlier, tests=[]), ())]
        for position, member in enumerate(members):
            misses: list[Miss] = []
            partials = [each for partial in partials for each in self._operand(step, member, partial, misses)]
            if not partials:
                nearest = max(misses, key=lambda miss: miss.progress)
                reason = f"at operand {position + 1}, {nearest.reason}"
                yield Miss(self._first, index + position / len(members) / 2, nearest.place, reason)
                return
        for binding, rows in partials:
            lists = {whole: [row[column] for row in rows] for column, whole in enumerate(step.collected)}
            fit = replace(binding, tests=earlier.tests).with_values(lists)
            names = " and ".join(whole.name for whole in lists)
            yield fit or Miss(
                self._first, index + 0.5, step.place, f"the operands do not give {names} as it is elsewhere"
            )

    def _operand(self, step: Each, member: Value, partial: _Partial, misses: list[Miss]) -> Iterator[_Partial]:
        """Its first fit; and further ones only if they give other values to the names that all operands share."""
        start = replace(partial.binding, values={**partial.binding.values, step.member: member})
        seen: set[Hashable] = set()
        for fit in (each for plan in step.plans for each in self.extend(plan, 0, start)):
            if isinstance(fit, Miss):
                misses.append(fit)
                continue
            self._count_tries(1 + len(fit.nodes) // 16)
            shared = {symbol: value for symbol, value in fit.values.items() if symbol not in step.own}
            sources = {symbol: value for symbol, value in fit.sources.items() if symbol not in step.own}
            new = tuple((symbol, _identity(value)) for symbol, value in shared.items() if symbol not in start.values)
            if new not in seen:
                seen.add(new)
                row = [fit.values.get(entry) for entry in step.collected.values()]
                yield _Partial(replace(fit, values=shared, tests=[], sources=sources), (*partial.rows, row))
            if not new:
                return

    def _count_tries(self, number: int) -> None:
        self._tries += number
        self._matcher.budget.spend(2 * number)
        if self._tries > limits.MATCHER_STEPS:
            raise FitError(
                f"the pattern needs over {limits.MATCHER_STEPS:,} tries at node {walk.title(self._first)}",
                self._matcher.pattern.plans[0].steps[0].place,
                hint="Name more of its ops, or split the rule.",
            )

    def _test(self, plan: Plan, binding: Binding) -> Binding | Miss:
        """The constants of the pattern, and then the `assert`s of its definitions."""
        matcher, total = self._matcher, len(binding.tests) + len(plan.asserts)
        env = Env(matcher.model, plan.unbound | binding.values, Budget(parent=matcher.budget))
        for passed, test in enumerate(binding.tests):
            if (why := _objection(test, env)) is not None:
                subject = test.keyword or f"input {show(test.found)}"
                reason = f"{subject} of {walk.title(test.node)} {why}"
                return Miss(self._first, len(plan.steps) + passed / total / 2, test.wanted.place, reason)
        env.consulted = self.consulted
        for passed, guard in enumerate(plan.asserts, len(binding.tests)):
            matcher.budget.spend(STEPS_PER_GUARD)
            if objection := guards.objection(guard, env, matcher.explain):
                return Miss(self._first, len(plan.steps) + passed / total / 2, *objection)
        return binding


def _objection(test: Test, env: Env) -> str | None:
    try:
        wanted = evaluate(test.wanted, env)
        if test.is_name:
            names = list(map(str, wanted if isinstance(wanted, list) else [wanted]))
            env.budget.spend(len(names) // _NAMES_PER_STEP)
            fits = any(stars.fits_any(names, each) for each in walk.names_of(test.node))
            return None if fits else f"is not {show(wanted)}"
        if test.normal and test.keyword in ("axis", "axes"):
            wanted = normal_form.as_axes(env.model, test.node, wanted)
        return constant_tests.objection(env.model, test.node, test.found, wanted, test.tolerance)
    except (UndecidedError, AbsentError) as error:
        return f"cannot be compared: {error.message}"


def _identity(value: Value) -> Hashable:
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return value if isinstance(value, Hashable) else id(value)


def _choices(step: NodePattern, binding: Binding) -> Sequence[ir.Node] | str:
    """The nodes that could take the next place: a producer, or else some consumers. Or why there are none."""
    for symbol in step.assigns:
        if symbol in binding.values:
            results = binding.tensors(symbol)
            node = results[0].producer() if results else None
            if node is None:
                return f"{show(binding.values[symbol])} comes from no node, and the pattern has {step.op_names} there"
            return [node]
    values = [value for symbol in step.reads for value in binding.tensors(symbol)]
    readers = min(values, key=binding.model.use_count).consumers() if values else ()
    fitting = [node for node in readers if not step.ops or (node.domain, node.op_type) in step.ops]
    return fitting or f"no {step.op_names} reads {show(values[0]) if values else 'a tensor of the match'}"


def _other_orders(step: NodePattern, node: ir.Node) -> Iterator[Sequence[ir.Value | None]]:
    """The inputs of a commutative op, in every other order that the pattern can tell apart."""
    inputs, fixed = node.inputs, len(step.inputs) - (step.star is not None)
    if "broadcast" in node.attributes.data or (step.star is None and fixed != len(inputs)):
        return
    for chosen in itertools.permutations(range(len(inputs)), fixed):
        rest = [index for index in range(len(inputs)) if index not in chosen]
        order = [*chosen[: step.star or 0], *rest, *chosen[step.star or 0 :]]
        if order != sorted(order):
            yield [inputs[index] for index in order]
