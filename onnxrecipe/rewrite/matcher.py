"""Tries a pattern at one node. Each attempt ends in a match, or in the reason for none."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.errors import FitError, Place, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.env import AbsentError, Budget, Env
from onnxrecipe.lang.evaluation import evaluate
from onnxrecipe.lang.patterns import NodePattern, Pattern, Plan
from onnxrecipe.lang.tree import Symbol
from onnxrecipe.lang.values import Value, show
from onnxrecipe.rewrite import constant_tests
from onnxrecipe.rewrite.binding import Binding, UnfitError
from onnxrecipe.spec import ops


@dataclass(slots=True)
class Match:
    nodes: list[ir.Node]  # one for each node of the pattern; the first is where it was tried
    bindings: dict[Symbol, Value]
    plan: Plan


@dataclass(slots=True)
class Miss:
    node: ir.Node  # where the pattern was tried
    progress: float  # how many nodes of the pattern, and then how many guards, did fit
    place: Place
    reason: str


class Matcher:
    def __init__(self, model: Model, pattern: Pattern, budget: Budget) -> None:
        self.model, self.pattern, self.budget = model, pattern, budget
        self.excluded: set[ir.Node] = set()
        self._steps = 0

    def candidates(self) -> list[ir.Node]:
        keys = self.pattern.last_ops
        return self.model.nodes_of(keys) if keys else list(self.model.nodes())

    def attempts(self, node: ir.Node) -> Iterator[Match | Miss]:
        self._steps = 0
        for plan in self.pattern.plans:
            yield from self._extend(plan, [node], Binding(self.model, self.pattern, {}, [], {}))

    def _extend(self, plan: Plan, nodes: list[ir.Node], earlier: Binding) -> Iterator[Match | Miss]:
        """Give the last of `nodes` its place in the pattern, and go on to the next place."""
        first, node, step = nodes[0], nodes[-1], plan[len(nodes) - 1]
        if reason := self._refuse(step, node, first):
            yield Miss(first, len(nodes) - 1, step.place, reason)
            return
        for inputs in _orders(step, node):
            self._count_try(first)
            try:
                binding = earlier.plus(step, node, inputs)
            except UnfitError as unfit:
                yield Miss(first, len(nodes) - 0.5, step.place, str(unfit))
                continue
            if len(nodes) == len(plan):
                yield self._test_constants(plan, nodes, binding)
                continue
            following = plan[len(nodes)]
            choices = _choices(following, binding)
            if isinstance(choices, str):
                yield Miss(first, len(nodes), following.place, choices)
                continue
            for choice in choices:
                yield from self._extend(plan, [*nodes, choice], binding)

    def _count_try(self, first: ir.Node) -> None:
        self._steps += 1
        self.budget.spend(2)
        if self._steps > limits.MATCHER_STEPS:
            raise FitError(
                f"the pattern needs over {limits.MATCHER_STEPS:,} tries at node {walk.title(first)}",
                self.pattern.plans[0][0].place,
                hint="Name more of its ops, or split the rule.",
            )

    def _refuse(self, step: NodePattern, node: ir.Node, first: ir.Node) -> str | None:
        if step.ops and (node.domain, node.op_type) not in step.ops:
            return f"{walk.title(node)} is {ops.full_name(ops.key_of(node))}, and the pattern has {step.op_names} there"
        if node.graph is not first.graph:
            return f"{walk.title(node)} lies outside the body that holds {walk.title(first)}"
        if node in self.excluded:
            return f"{walk.title(node)} was made by this rule; add `repeat: true` to match it too"
        return None

    def _test_constants(self, plan: Plan, nodes: list[ir.Node], binding: Binding) -> Match | Miss:
        for passed, test in enumerate(binding.tests):
            try:
                wanted = evaluate(test.wanted, Env(self.model, dict(binding.values), Budget(parent=self.budget)))
                why = constant_tests.objection(self.model, test.node, test.found, wanted, test.tolerance)
            except (UndecidedError, AbsentError) as error:
                why = f"cannot be compared: {error.message}"
            if why is not None:
                subject = test.keyword or f"input {show(test.found)}"
                progress = len(nodes) + passed / len(binding.tests) / 2
                return Miss(nodes[0], progress, test.wanted.place, f"{subject} of {walk.title(test.node)} {why}")
        return Match(nodes, dict.fromkeys(self.pattern.symbols.values()) | binding.values, plan)


def _choices(step: NodePattern, binding: Binding) -> Sequence[ir.Node] | str:
    """The nodes that could take the next place: a producer, or else some consumers. Or why there are none."""
    for symbol in step.assigns:
        if symbol in binding.values:
            node = next((value.producer() for value in binding.tensors(symbol)), None)
            if node is None:
                return f"{show(binding.values[symbol])} comes from no node, and the pattern has {step.op_names} there"
            return [node]
    values = [value for symbol in step.reads for value in binding.tensors(symbol)]
    readers = min(values, key=binding.model.use_count).consumers() if values else ()
    fitting = [node for node in readers if not step.ops or (node.domain, node.op_type) in step.ops]
    return fitting or f"no {step.op_names} reads {show(values[0]) if values else 'a tensor of the match'}"


def _orders(step: NodePattern, node: ir.Node) -> Iterator[Sequence[ir.Value | None]]:
    """The node's inputs; for a commutative op, in every order that the pattern can tell apart."""
    inputs = node.inputs
    yield inputs
    if (node.domain, node.op_type) not in ops.COMMUTATIVE or "broadcast" in node.attributes.data:
        return
    fixed = len(step.inputs) - (step.star is not None)
    if step.star is None and fixed != len(inputs):
        return
    for chosen in itertools.permutations(range(len(inputs)), fixed):
        rest = [index for index in range(len(inputs)) if index not in chosen]
        order = [*chosen[: step.star or 0], *rest, *chosen[step.star or 0 :]]
        if order != sorted(order):
            yield [inputs[index] for index in order]
