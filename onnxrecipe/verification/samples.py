"""Checks the replacements of one step, each by itself, and keeps count."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.errors import UndecidedError, count, some
from onnxrecipe.graph import walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops
from onnxrecipe.verification import context
from onnxrecipe.verification.coverage import Branch
from onnxrecipe.verification.distinct import Distinct, Effort
from onnxrecipe.verification.evidence import ChangedError, Check, Finding, NoEngineError, NoInputError, doubt
from onnxrecipe.verification.judging import Case
from onnxrecipe.verification.runtime import MISSING, RunError, Runtime
from onnxrecipe.verification.search import Trial
from onnxrecipe.verification.tracing import Tracer

_MOST_REAL = 2000  # replacements of one step that are run on the user's inputs
_MAX_CALL_DEPTH = 20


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


class Sampler:
    """Each match is run by itself, or is identical to one that was, or is left to a run of the whole model."""

    def __init__(self, model: Model, runtime: Runtime, subject: str) -> None:
        self.model, self.runtime, self.subject = model, runtime, subject
        self.on_real = 0
        self.left: list[_Unrun] = []  # to the whole model
        self._distinct = Distinct(model)
        self._passed: set[Hashable] = set()  # identities
        self._undecided: dict[Hashable, UndecidedError] = {}
        self._seen = self._compared = 0
        self._largest = 0.0
        self._uncovered: list[_Unrun] = []
        self._branches: dict[Branch, str] = {}  # of new Ifs, each with the node of a match that has it
        self._taken: set[Branch] = set()

    def consider(self, replacement: Replacement, whole: Whole, real: Sequence[Case], tracer: Tracer | None) -> None:
        """`tracer` follows the `real` cases through the model."""
        self._seen += 1
        if not self.runtime.available:
            self._uncovered.append(_Unrun("", NoEngineError(MISSING)))
            return
        identity = self._distinct.identity(replacement)
        is_reached = bool(tracer) and replacement.fragment.graph is self.model.graph and self.on_real < _MOST_REAL
        always_runs, effort = _always_runs(self.model, replacement.fragment.graph), None
        if identity not in self._passed and identity not in self._undecided:
            effort = self._distinct.effort(replacement)
            if effort is None and not (always_runs and whole.can_cover()):
                effort = Effort.SHORT
        if effort or is_reached:
            try:
                self._run(replacement, identity, effort, real, tracer if is_reached else None)
                return
            except UndecidedError as error:
                if effort:
                    self._undecided[identity] = error.with_traceback(None)
        if identity not in self._passed:
            failure = self._undecided.get(identity)
            if isinstance(failure, NoEngineError):
                whole.before_unrunnable()
            (self.left if always_runs else self._uncovered).append(_Unrun(walk.title(replacement.nodes[0]), failure))

    def settle(self, whole: Finding) -> None:
        """The matches that were left to the whole model share its outcome."""
        if whole.evidence != "same":
            self._uncovered += [_Unrun(node, failure or UndecidedError(whole.text)) for node, failure in self.left]
        self.left = []

    def checks(self) -> list[Check]:
        found = []
        if self._compared:
            real = f", {self.on_real:,} on your inputs" if self.on_real else ""
            matches = f"{self._compared:,} of {count(self._seen, 'match')}{real}"
            missed = [branch for branch in self._branches if branch not in self._taken]
            matches += ", in both branches" if self._branches and not missed else ""
            found.append(Finding("same", f"same results on {matches}, largest difference {self._largest:.2g}"))
            for branch in missed[:1]:
                guess = f"no input was found that takes the {branch[1]} of a new If, so that was not compared"
                found.append(doubt(f"at node {self._branches[branch]}, {guess}", "Pass --inputs that take it"))
        if unfed := [each for each in self._uncovered if isinstance(each.failure, NoInputError)]:
            guess = f"the results stay at node {some([each.node for each in unfed])}, for which no input was found"
            found.append(doubt(guess, "Pass real ones with --inputs", str(unfed[0].failure)))
        if others := [each for each in self._uncovered if not isinstance(each.failure, NoInputError)]:
            share = f"{count(len(others), 'match')}: " if len(others) < self._seen else ""
            found.append(Finding("none", f"{share}{others[0].failure}"))
        return [finding.about(self.subject) for finding in found]

    def _run(
        self,
        replacement: Replacement,
        identity: Hashable,
        effort: Effort | None,
        real: Sequence[Case],
        tracer: Tracer | None,
    ) -> None:
        """Raises UndecidedError if nothing was compared."""
        self._require_runnable_ops(replacement)
        trial = first = self._trial(replacement)
        is_compared = tracer is not None and self._compare_real(trial, real, tracer)
        try:
            if effort is None:
                raise UndecidedError("your inputs do not reach it")
            trial = self._search(trial, effort)
            if trial is first:  # or else it has passed only with its upstream nodes, and stands for no other
                self._passed.add(identity)
        except UndecidedError:
            if not is_compared:
                raise
        self._compared += 1
        self._branches = dict.fromkeys(trial.coverage.possible, walk.title(replacement.nodes[0])) | self._branches
        self._taken |= trial.coverage.taken
        self._largest = max(self._largest, trial.largest)

    def _require_runnable_ops(self, replacement: Replacement) -> None:
        for node in (
            each for outer in (*replacement.nodes, *replacement.fragment.nodes) for each in walk.with_inner_nodes(outer)
        ):
            declaration = self.model.declaration_of(node)
            if declaration and not declaration.body and node.domain not in ("", ops.CONTRIB_DOMAIN):
                raise NoEngineError(f"{ops.full_name(ops.key_of(node))} is declared without a body")

    def _trial(self, replacement: Replacement, around: set[ir.Node] | None = None) -> Trial:
        inference = _inference_in(self.model, replacement.fragment.graph)
        return Trial(self.model, self.runtime, replacement, inference, around or ())

    def _search(self, trial: Trial, effort: Effort) -> Trial:
        """On any values first; and if that fails, on those that the graph can give. Returns the trial that passed."""
        try:
            trial.search(effort)
        except (ChangedError, UndecidedError) as error:
            around = context.guarantees(self.model, trial.inputs, trial.strangers)
            if trial.timed_out or not (around or trial.has_masks):
                raise
            try:
                trial = self._trial(trial.replacement, around)
                trial.search(Effort.FULL, respect_masks=True)
            except UndecidedError:
                raise error from None
            self._distinct.leans_on_context(trial.replacement)
        return trial

    def _compare_real(self, trial: Trial, real: Sequence[Case], tracer: Tracer) -> bool:
        try:
            reaching = tracer.get(trial.inputs)
            cases = [
                Case({str(value.name): datum for value, datum in tensors.items()}, f"the tensors that {case.text} give")
                for case, tensors in zip(real, reaching, strict=True)
                if not isinstance(tensors, RunError)
            ]
            trial.compare(cases, must_run=True)
        except (RunError, UndecidedError):
            return False
        self.on_real += bool(cases)
        return bool(cases)


def _always_runs(model: Model, graph: ir.Graph, depth: int = 0) -> bool:
    """Whether each run of the model goes through a graph. It may not take a branch, nor enter a Loop."""
    if graph is model.graph:
        return True
    callers = model.callers(graph) if depth < _MAX_CALL_DEPTH else []
    return any(_always_runs(model, walk.home(node), depth + 1) for node in callers)


def _inference_in(model: Model, graph: ir.Graph, depth: int = 0) -> Inference:
    """Shapes in one run of a body or a function: for the first round of a Loop, and for the first caller."""
    loops = []
    while graph in model.owners:
        loops += [model.owners[graph]] if model.owners[graph].op_type == "Loop" else []
        graph = walk.home(model.owners[graph])
    inference = shapes.inference(model)
    if callers := model.callers(graph) if depth < _MAX_CALL_DEPTH else []:
        outer = _inference_in(model, walk.home(callers[0]), depth + 1)
        inference = outer.inside(callers[0], outer.inputs_of(callers[0]))
    for loop in reversed(loops):
        inference = inference.first_round(loop)
    return inference
