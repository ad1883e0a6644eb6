"""Checks the replacements of one step, each by itself, and keeps count."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.checks import context, evidence
from onnxrecipe.checks.branches import Branch
from onnxrecipe.checks.evidence import ChangedError, Finding, doubt
from onnxrecipe.checks.kinds import Kinds
from onnxrecipe.checks.trials import Trial
from onnxrecipe.errors import UndecidedError, count, some
from onnxrecipe.execution.engines import (
    MISSING,
    Engine,
    LoadError,
    RunError,
    TimeLimitError,
    UnsupportedError,
    run_all,
)
from onnxrecipe.execution.pieces import Tracer
from onnxrecipe.graph import walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs.for_matches import Effort
from onnxrecipe.inputs.values import Case, NoInputError
from onnxrecipe.spec import ops

_MOST_TRACED = 2000  # replacements of one step that are run on the user's inputs
_MAX_CALL_DEPTH = 20
_ROUNDS = (0, 1, 2, 17)  # of a Loop whose carried values keep changing their shapes


class Whole(Protocol):
    """The comparison of whole models that is to come."""

    def can_cover(self) -> bool:
        """Whether it would show a wrong match."""

    def before_unrunnable(self) -> None:
        """No engine runs the model after the next edit, so now is the last chance."""


class _Unrun(NamedTuple):
    """A match that was not run by itself."""

    node: str
    failure: UndecidedError | None  # None if it was not tried

    @property
    def lacks_input(self) -> bool:
        """Whether an engine has its ops, so that the user's own inputs may run it."""
        failure = self.failure
        return isinstance(failure, NoInputError | RunError) and not isinstance(failure, LoadError | UnsupportedError)


class Matches:
    """Each match is run by itself, or is identical to one that was, or is left to a run of the whole model."""

    def __init__(self, model: Model, engines: Sequence[Engine]) -> None:
        self.model, self.engines = model, engines
        self.left: list[_Unrun] = []  # to the whole model
        self._uncovered: list[_Unrun] = []
        self._kinds = Kinds(model)
        self._searched: dict[Hashable, UndecidedError | None] = {}  # by identity: why it showed nothing, if it did
        self._seen = self._traced = 0
        self._differences: list[float] = []  # the largest of each match that was compared
        self._assumed: dict[str, None] = {}
        self._branches: dict[Branch, str] = {}  # of new Ifs, each with the node of a match that has it
        self._taken: set[Branch] = set()

    def consider(self, replacement: Replacement, whole: Whole, users: Sequence[Case], tracer: Tracer | None) -> None:
        """`tracer` follows the user's cases through the model."""
        self._seen += 1
        graph, node = replacement.fragment.graph, walk.title(replacement.nodes[0])
        if not self.engines:
            self._uncovered.append(_Unrun(node, UnsupportedError(MISSING)))
            return
        identity, always_runs, trials = self._kinds.identity(replacement), _always_runs(self.model, graph), []
        if tracer and graph is self.model.graph and self._traced < _MOST_TRACED:
            trials = self._on_users_inputs(replacement, users, tracer)
        if identity not in self._searched:
            effort = self._kinds.effort(replacement) or (None if always_runs and whole.can_cover() else Effort.SHORT)
            try:
                trials += self._search(replacement, effort, identity) if effort else []
            except UndecidedError as error:
                self._searched[identity] = error.with_traceback(None)
        if trials:
            self._differences.append(max(trial.largest for trial in trials))
            self._branches = {each: node for trial in trials for each in trial.branches.possible} | self._branches
            self._taken.update(*(trial.branches.taken for trial in trials))
            if any(trial.differs_at_padding for trial in trials):  # later nodes may hand that on to real tokens
                self._assumed[evidence.PADDING] = None
                self.left.append(_Unrun(node, None))
        elif (failure := self._searched.get(identity)) or identity not in self._searched:
            if isinstance(failure, UnsupportedError):
                whole.before_unrunnable()
            (self.left if always_runs else self._uncovered).append(_Unrun(node, failure))

    def settle(self, whole: Finding) -> None:
        """The matches that were left to the whole model share its outcome."""
        if whole.evidence != "same":
            self._uncovered += [_Unrun(node, failure or UndecidedError(whole.text)) for node, failure in self.left]
        self.left = []

    def findings(self) -> Iterator[Finding]:
        if self._differences:
            matches = f"{len(self._differences):,} of {count(self._seen, 'match')}"
            matches += f", {self._traced:,} on your inputs" if self._traced else ""
            missed = [branch for branch in self._branches if branch not in self._taken]
            matches += ", in both branches" if self._branches and not missed else ""
            text = f"same results on {matches}, largest difference {max(self._differences):.2g}"
            yield Finding("same", text + evidence.assuming(list(self._assumed)), on_users_inputs=bool(self._traced))
            for branch in missed[:1]:
                guess = f"no input was found that takes the {branch[1]} of a new If, so that was not compared"
                yield doubt(f"at node {self._branches[branch]}, {guess}", "Pass --inputs that take it")
        if unfed := [each for each in self._uncovered if each.lacks_input]:
            guess = f"the results stay at node {some([each.node for each in unfed])}, for which no input was found"
            yield doubt(guess, "Pass real ones with --inputs", str(unfed[0].failure))
        if others := [each for each in self._uncovered if not each.lacks_input]:
            share = f"{count(len(others), 'match')}: " if len(others) < self._seen else ""
            yield Finding("none", f"{share}{others[0].failure}")

    def _search(self, replacement: Replacement, effort: Effort, identity: Hashable) -> list[Trial]:
        """In each call of its function and in the rounds of its Loop, where those give it other inputs."""
        nodes = [
            each for node in (*replacement.nodes, *replacement.fragment.nodes) for each in walk.with_inner_nodes(node)
        ]
        for node in nodes:
            declaration = self.model.declaration_of(node)
            is_retired = not node.domain and node in replacement.nodes  # onnxruntime still runs some of those
            if declaration and not declaration.body and node.domain != ops.CONTRIB_DOMAIN and not is_retired:
                raise UnsupportedError(f"{ops.full_name(ops.key_of(node))} is declared without a body")
        first: dict[str, Trial] = {}
        for inference in _inferences(self.model, replacement.fragment.graph):
            trial = Trial(inference, self.engines, replacement)
            given = [(str(fact), fact.data) for fact in trial.inputs.values()]
            first.setdefault(repr([given, *map(inference.attributes_of, nodes)]), trial)
        efforts = itertools.chain([effort], itertools.repeat(Effort.SHORT))
        passed = list(map(self._passing, first.values(), efforts))
        if passed == list(
            first.values()
        ):  # or else it has passed only with its upstream nodes, and stands for no other
            self._searched[identity] = None
        return passed

    def _passing(self, trial: Trial, effort: Effort) -> Trial:
        """The trial that passes: on any values; or else on those that the graph gives; or else on the assumed ones."""
        try:
            trial.search(effort, assuming=False)
            return trial
        except (ChangedError, UndecidedError) as error:
            failure = error
        if isinstance(failure, TimeLimitError):
            raise failure
        around = context.guarantees(self.model, trial.inputs, trial.strangers)
        wider = Trial(trial.inference, self.engines, trial.replacement, around)
        for assuming in (each for each in (False, True) if (wider.assumed if each else around)):
            try:
                wider.search(Effort.FULL, assuming)
            except (ChangedError, UndecidedError) as error:
                failure = error if isinstance(error, ChangedError) else failure
                continue
            self._kinds.leans_on_context(trial.replacement)
            self._assumed |= dict.fromkeys(wider.assumed if assuming else ())
            return wider
        raise failure

    def _on_users_inputs(self, replacement: Replacement, users: Sequence[Case], tracer: Tracer) -> list[Trial]:
        """Its trial on the tensors that reach it; none if that cannot be run."""
        trial = Trial(shapes.inference(self.model), self.engines, replacement)
        try:
            reaching = zip(users, tracer.get(trial.inputs), strict=True)
            cases = [
                Case(feed, f"the tensors that {case.text} give") for case, feed in reaching if isinstance(feed, dict)
            ]
            if not trial.compare(
                list(zip(cases, run_all(trial.run_before, [case.feed for case in cases]), strict=True))
            ):
                return []
        except UndecidedError:
            return []
        self._traced += 1
        return [trial]


def _always_runs(model: Model, graph: ir.Graph, depth: int = 0) -> bool:
    """Whether each run of the model goes through a graph. It may not take a branch, nor enter a Loop."""
    if graph is model.graph:
        return True
    callers = model.callers(graph) if depth < _MAX_CALL_DEPTH else []
    return any(_always_runs(model, walk.home(node), depth + 1) for node in callers)


def _inferences(model: Model, graph: ir.Graph, depth: int = 0) -> Iterator[Inference]:
    """The shapes in each kind of run of a body or a function."""
    if (owner := model.owners.get(graph)) is not None:
        for outer in _inferences(model, walk.home(owner), depth):
            yield from _rounds(outer, owner) if owner.op_type == "Loop" else [outer]
        return
    callers = model.callers(graph) if depth < _MAX_CALL_DEPTH else []
    for caller in callers:
        for outer in _inferences(model, walk.home(caller), depth + 1):
            yield outer.inside(caller, outer.inputs_of(caller))
    if not callers:
        yield shapes.inference(model)


def _rounds(outer: Inference, loop: ir.Node) -> list[Inference]:
    count, most = outer.inputs_of(loop)[0], _ROUNDS[-1] + 1
    if count and count.is_concrete and count.data:
        most = min(most, max(int(count.data[0]), 1))
    rounds = list(itertools.islice(outer.rounds(loop), most))
    return [each for number, each in enumerate(rounds) if number in _ROUNDS or each is rounds[-1]]
