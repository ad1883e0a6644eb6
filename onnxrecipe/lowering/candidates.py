"""The candidates to replace a node: a recipe's rule, the definition of its op, or its spelling in the model's opset."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.errors import Error, FitError, Place
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import Doubt, KeptResults
from onnxrecipe.graph.fragment import Basis, Fragment, Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.env import Budget
from onnxrecipe.lang.patterns import Each, NodePattern
from onnxrecipe.rewrite import replacing
from onnxrecipe.rewrite.matcher import Miss
from onnxrecipe.rewrite.rule import Found, Rule, Search
from onnxrecipe.spec import ops
from onnxrecipe.spec.ops import OpKey
from onnxrecipe.transforms.builder import Builder, SpellingError
from onnxrecipe.transforms.opset import definitions, respelling

_MOST_MATCHES = 4  # of one rule at one node; further ones only order the operands otherwise
_OPEN_REACH = 8  # how far from a node the end of a pattern with a `through` is looked for


class Kind(IntEnum):
    """Among the candidates of one recipe, the earlier kinds are preferred."""

    SPELLING = 0
    RULE = 1
    DEFINITION = 2


class Obstacle(NamedTuple):
    """Why a candidate does not work for a node."""

    place: Place | None
    reason: str
    progress: float = float("inf")  # how many of a rule's conditions held
    is_local: bool = False  # it comes from what lies around this very node, such as another reader
    is_circular: bool = False  # the candidate builds the same op again, with the same fault
    is_out_of_reach: bool = False  # a longer route was not looked for


class Change(NamedTuple):
    """It is built, and has to be made or discarded."""

    replacement: Replacement
    make: Callable[[], None]


class Option(Struct, frozen=True):
    """One place at which a candidate may be applied."""

    candidate: Candidate
    nodes: Sequence[ir.Node]  # that it matches
    consulted: Sequence[ir.Node]
    build: Callable[[ir.Graph, Container[ir.Node]], Change | Obstacle]  # takes what `replacing.propose` does


class Candidate(ABC):
    name: str
    kind: Kind
    place: Place | None = None
    tolerance: float | None = None

    @property
    def title(self) -> str:
        return self.name

    def may_hold(self, key: OpKey) -> bool:
        """Whether it could have an option for a node of that op."""
        return True

    def is_about(self, key: OpKey) -> bool:
        """Whether it is worth a mention for that op. One that takes any op is not."""
        return True

    @abstractmethod
    def options(self, node: ir.Node, explain: bool = False) -> Iterator[Option | Obstacle]:
        """Those that hold the node. With `explain`, also what stops a pattern whose nodes are all there."""


class RuleCandidate(Candidate):
    kind = Kind.RULE

    def __init__(self, model: Model, rule: Rule) -> None:
        self.model, self.rule = model, rule
        self.name, self.place, self.tolerance = rule.id, rule.place, rule.effect.tolerance
        self.failure: Error | None = None  # the first error of its code
        pattern = rule.query.pattern
        self._search = Search(model, rule.query)
        inner = [step for plan in pattern.plans for step in plan.all_steps() if step is not plan.root]
        self._inner_ops = {key for step in inner if not isinstance(step, Each) for key in step.ops}
        self._has_wildcard = any(isinstance(step, NodePattern) and not step.ops for step in inner)

    @property
    def title(self) -> str:
        return f'rule "{self.name}"'

    def may_hold(self, key: OpKey) -> bool:
        return self._may_end_in(key) or self._may_pass(key)

    def is_about(self, key: OpKey) -> bool:
        return key in self._inner_ops or key in self.rule.query.pattern.last_ops

    def _may_end_in(self, key: OpKey) -> bool:
        return key in self.rule.query.pattern.last_ops or not self.rule.query.pattern.last_ops

    def _may_pass(self, key: OpKey) -> bool:
        return self._has_wildcard or key in self._inner_ops

    def options(self, node: ir.Node, explain: bool = False) -> Iterator[Option | Obstacle]:
        search = Search(self.model, self.rule.query, explain=True) if explain else self._search
        steps = min(len(plan.steps) for plan in self.rule.query.pattern.plans)
        for end in self._ends(node):
            matches = 0
            try:
                for attempt in search.at(end):
                    if isinstance(attempt, Found) and node in attempt.match.nodes:
                        nodes = list(dict.fromkeys(attempt.match.nodes))
                        yield Option(self, nodes, attempt.env.consulted or (), partial(self._build, attempt))
                        matches += 1
                    elif explain and isinstance(attempt, Miss) and end is node and attempt.progress > steps - 1:
                        yield Obstacle(attempt.place, attempt.reason, attempt.progress - steps)
                    if matches == _MOST_MATCHES:
                        break
            except FitError as error:
                yield self._failed(error)

    def _ends(self, node: ir.Node) -> list[ir.Node]:
        """Where a match that holds the node could end."""
        pattern = self.rule.query.pattern
        ring = found = {node: None}
        for _ in range(_OPEN_REACH if pattern.reach is None else pattern.reach):
            passed = [each for each in ring if self._may_pass(ops.key_of(each))]
            following = [reader for each in passed for reader in each.successors()]
            if pattern.roots > 1:
                read = (value for each in passed for value in each.inputs if value is not None)
                following += [each for value in read for each in (value.producer(), *value.consumers()) if each]
            ring = {each: None for each in following if each not in found and each.graph is node.graph}
            if not ring:
                break
            found = found | ring
        return [each for each in found if self._may_end_in(ops.key_of(each))]

    def _build(self, found: Found, graph: ir.Graph, gone: Container[ir.Node]) -> Change | Obstacle:
        env = found.env  # a match may be built several times, each from the state after its guards
        env = replace(
            env,
            variables=dict(env.variables),
            lines_run=dict(env.lines_run),
            consulted=list(env.consulted or ()),
            chosen=set(env.chosen),
            budget=Budget(),
        )
        try:
            proposal = replacing.propose(self.model, self.rule, Found(found.match, env), graph, gone)
        except FitError as error:
            return self._failed(error)
        if isinstance(proposal, Miss):
            return Obstacle(proposal.place, proposal.reason)
        if isinstance(proposal, Error):
            return Obstacle(proposal.place or self.place, proposal.message)
        if proposal.builder.new_inputs or proposal.builder.new_outputs:
            proposal.builder.discard()
            return Obstacle(self.place, "it would change the model's inputs or outputs")
        return Change(proposal.replacement, partial(replacing.make, self.model, proposal))

    def _failed(self, error: FitError) -> Obstacle:
        if not isinstance(error, SpellingError):
            self.failure = self.failure or error
        return Obstacle(error.place or self.place, error.message)


class _ForOneNode(Candidate):
    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def applies(self, node: ir.Node) -> bool: ...

    @abstractmethod
    def build(self, node: ir.Node, graph: ir.Graph) -> Replacement:
        """Raises FitError, and leaves nothing built, if that is not possible."""

    def options(self, node: ir.Node, explain: bool = False) -> Iterator[Option | Obstacle]:
        if self.applies(node):
            yield Option(self, [node], (), partial(self._change, node))

    def _change(self, node: ir.Node, graph: ir.Graph, gone: Container[ir.Node]) -> Change | Obstacle:
        try:
            replacement = self.build(node, graph)
        except FitError as error:
            return Obstacle(error.place, error.message)
        return Change(replacement, partial(editor.replace, self.model, replacement))

    def _replacement(
        self, node: ir.Node, fragment: Fragment, pairs: Iterable[tuple[ir.Value, ir.Value]], basis: Basis
    ) -> Replacement:
        def is_used(value: ir.Value) -> bool:
            return bool(value.name) and (value is node.outputs[0] or node.graph is None or self.model.is_used(value))

        return Replacement(
            [node], fragment, fragment.standing_for(pairs, is_used), KeptResults(subject=self.title), basis
        )


class Definition(_ForOneNode):
    """ONNX's own, or the `body` that a recipe declares."""

    name, kind = "the op's definition", Kind.DEFINITION

    def applies(self, node: ir.Node) -> bool:
        declaration = self.model.declaration_of(node)
        return bool(declaration and declaration.body) or definitions.has_definition(self.model.op_of(node))

    def build(self, node: ir.Node, graph: ir.Graph) -> Replacement:
        declaration = self.model.declaration_of(node)
        if declaration and declaration.body:
            fragment, results = declaration.body(self.model, node)
            if any(map(self.model.is_used, node.outputs[len(results) :])):
                fragment.discard()
                raise FitError("the node has more outputs than the declared `body` gives")
            return self._replacement(node, fragment, zip(node.outputs, results, strict=False), Basis.IDENTITY)
        with Builder(self.model, graph).discarded_on_error() as builder:
            return self._replacement(node, builder, definitions.spell_out(builder, node).items(), Basis.CLAIM)


class Spelling(_ForOneNode):
    """For a node that waits to be converted. That may have become possible, now that its inputs are folded."""

    name, kind = "the opset's spelling", Kind.SPELLING

    def __init__(self, model: Model, doubted: list[Doubt]) -> None:
        super().__init__(model)
        self.doubted = doubted  # gets what had to be guessed

    def applies(self, node: ir.Node) -> bool:
        return node.version is not None and not walk.bodies(node)

    def build(self, node: ir.Node, graph: ir.Graph) -> Replacement:
        with Builder(self.model, graph).discarded_on_error() as builder:
            results = respelling.respell(builder, node, self.model.opset() or 0, self.doubted)
            results = results or builder.add_like(node, node.inputs, list(node.attributes.values()))
            return self._replacement(node, builder, zip(node.outputs, results, strict=False), Basis.CLAIM)
