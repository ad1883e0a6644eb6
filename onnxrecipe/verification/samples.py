"""Checks the replacements of one step, each by itself, and keeps count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.errors import UndecidedError, count
from onnxrecipe.graph import walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops
from onnxrecipe.verification import context
from onnxrecipe.verification.coverage import Branch
from onnxrecipe.verification.distinct import Distinct, Effort
from onnxrecipe.verification.evidence import ChangedError, Check, Finding
from onnxrecipe.verification.judging import Case
from onnxrecipe.verification.runtime import MISSING, RunError, Runtime
from onnxrecipe.verification.search import Trial
from onnxrecipe.verification.tracing import Tracer

_MOST_REAL = 2000  # replacements of one step that are run on the user's inputs
_MAX_CALL_DEPTH = 20


class Sampler:
    def __init__(self, model: Model, runtime: Runtime, subject: str, any_size: bool) -> None:
        self.model, self.runtime, self.subject, self.any_size = model, runtime, subject, any_size
        self.compared = self.on_real = 0
        self._distinct = Distinct(model)
        self._seen = 0
        self._largest = 0.0
        self._skipped: Counter[str] = Counter()
        self._branches: dict[Branch, str] = {}  # of new Ifs, each with the node of a match that has it
        self._taken: set[Branch] = set()

    def consider(self, replacement: Replacement, real: Sequence[Case], tracer: Tracer | None) -> None:
        """`tracer` follows the `real` cases through the model."""
        self._seen += 1
        effort = self._distinct.effort(replacement) if self.runtime.available else None
        is_reached = tracer and replacement.fragment.graph is self.model.graph and self.on_real < _MOST_REAL
        if effort is None and not (is_reached and self.runtime.available):
            return
        try:
            self._require_runnable_ops(replacement)
            trial = self._trial(replacement)
            is_compared = bool(tracer and is_reached) and self._compare_real(trial, real, tracer)
            try:
                if effort is not None:
                    trial, is_compared = self._search(trial, effort), True
            except UndecidedError:
                if not is_compared:
                    raise
        except UndecidedError as error:
            self._skipped[error.message] += 1
            return
        self.compared += is_compared
        self._branches = dict.fromkeys(trial.coverage.possible, walk.title(replacement.nodes[0])) | self._branches
        self._taken |= trial.coverage.taken
        self._largest = max(self._largest, trial.largest)

    def cover_skipped(self) -> None:
        """The whole model was compared, and that includes the replacements that could not be run by themselves."""
        self._skipped.clear()

    def checks(self) -> list[Check]:
        found = []
        if self.compared:
            real = f", {self.on_real:,} on your inputs" if self.on_real else ""
            matches = f"{self.compared:,} of {count(self._seen, 'match')}{real}"
            missed = [branch for branch in self._branches if branch not in self._taken]
            matches += ", in both branches" if self._branches and not missed else ""
            found.append(Finding("same", f"same results on {matches}, largest difference {self._largest:.2g}"))
            for branch in missed[:1]:
                guess = f"no input was found that takes the {branch[1]} of a new If, so that was not compared"
                found.append(Finding("doubt", f"at node {self._branches[branch]}, {guess}. Pass --inputs that take it"))
        if self._seen and not self.runtime.available:
            found.append(Finding("none", MISSING))
        if self._skipped:
            share = f"{count(self._skipped.total(), 'match')}: " if self.compared else ""
            found.append(Finding("none", share + next(iter(self._skipped))))
        return [finding.about(self.subject) for finding in found]

    def _require_runnable_ops(self, replacement: Replacement) -> None:
        for node in (
            each for outer in (*replacement.nodes, *replacement.fragment.nodes) for each in walk.with_inner_nodes(outer)
        ):
            declaration = self.model.declaration_of(node)
            if declaration and not declaration.body and node.domain not in ("", ops.CONTRIB_DOMAIN):
                raise UndecidedError(f"{ops.full_name(ops.key_of(node))} is declared without a body")

    def _trial(self, replacement: Replacement, around: set[ir.Node] | None = None) -> Trial:
        inference = _inference_in(self.model, replacement.fragment.graph)
        return Trial(self.model, self.runtime, replacement, inference, around or (), self.any_size)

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

    def _compare_real(self, trial: Trial, real: Sequence[Case], tracer: Tracer | None) -> bool:
        assert tracer is not None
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
