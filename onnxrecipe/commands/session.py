"""One run of a recipe's steps on a model. It measures what each does, and has it checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxrecipe import limits
from onnxrecipe.checks.report import Policy
from onnxrecipe.checks.verifier import Verifier
from onnxrecipe.errors import Error, FitError, Place, at
from onnxrecipe.graph import editor, value_info
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.guards import first_objection
from onnxrecipe.lowering.report import Use
from onnxrecipe.recipe.document import Json
from onnxrecipe.recipe.plan import Entry, Exported, Log, Step

Interface = dict[str, dict[str, str]]  # the types of the inputs and of the outputs, by name


@dataclass
class StepResult:
    """What one step did; or one rule, for a `rewrite`. The rounds of a repeated step are added up."""

    step: str
    place: str
    rule: str | None = None
    matches: int | None = None
    nodes_before: int = 0
    nodes_after: int = 0
    changed: bool = False
    interface: list[str] = field(default_factory=list)  # changed inputs and outputs
    notes: list[str] = field(default_factory=list)
    skipped: bool = False  # by its `when`; the note says why
    part: str | None = None  # the variant or the part that it ran on


class Session:
    def __init__(
        self, model: Model, verifier: Verifier, *, explain: bool = False, on_step: Callable[[str], None] | None = None
    ) -> None:
        self.model, self.verifier, self.explain = model, verifier, explain
        self.results: dict[Entry | Use, StepResult] = {}
        self.logs: dict[Entry, Log] = {}
        self.last_change: Place | None = None
        self.used: set[str] = set()  # the other recipes that have run
        self.on_step = on_step
        self._interface = _interface(model)
        self._idle: dict[tuple[Entry, int], int] = {}  # the journal's length when a step last changed nothing
        self._policy = Policy()  # of the steps and recipes that are running
        self._most_nodes = limits.NODES + limits.NODES_PER_NODE * model.node_count()

    @property
    def changed(self) -> bool:
        return any(result.changed for result in self.results.values())

    @property
    def warnings(self) -> list[str]:
        return [warning for log in self.logs.values() for warning in log.warnings]

    @property
    def export(self) -> Exported | None:
        return next((log.export for log in self.logs.values() if log.export), None)

    @property
    def document(self) -> Json:
        return self.export.document if self.export else None

    def run(self, entries: Sequence[Entry]) -> None:
        with np.errstate(all="ignore"):  # in code, 1 / 0 is inf without a warning
            try:
                for entry in entries:
                    self._run_entry(entry)
            except FitError as error:  # an earlier step that has missed its aim is often the cause
                error.details += [f"warning: {each}" for each in self.warnings]
                raise

    def _run_entry(self, entry: Entry) -> None:
        outer, self._policy = self._policy, self._policy | Policy(entry.strict, entry.accept_doubts)
        own = {entry.recipe} if entry.recipe else set()
        self.used |= own
        self.model.journal.recipes -= own  # a recipe may be used twice, as for two inputs
        try:
            with at(entry.place):
                if entry.when and (objection := first_objection(entry.when, Env.for_step(self.model))):
                    result = self._result(entry)
                    result.skipped, result.notes[:] = not result.changed, [f"skipped: {objection.reason}"]
                elif entry.repeat:
                    self._run_until_settled(entry)
                else:
                    self._run_parts(entry)
        except Error as error:
            if entry.recipe:
                error.details.append(f"in {entry.recipe}, used at {entry.place}")
            raise
        finally:
            self._policy = outer
        self.model.journal.recipes |= own

    def _run_until_settled(self, entry: Entry) -> None:
        model = self.model
        most_nodes = limits.ROUND_NODES + limits.ROUND_NODES_PER_NODE * model.node_count()
        for round_ in range(limits.STEP_ROUNDS):
            edits, earlier = len(model.journal), {key: result.matches for key, result in self.results.items()}
            self._run_parts(entry)
            if not model.journal.since(edits):
                return
            if round_ and model.node_count() > most_nodes:  # the first round may be all that there is to do
                break
        busy = [f'"{result.rule}"' for key, result in self.results.items() if result.matches != earlier.get(key)]
        raise FitError(
            "this step never settles" + (f": rule {' and '.join(busy)} still matches" if busy else ""),
            hint="Its rules undo each other, or match their own replacements. Add a `where` guard, or drop `repeat`.",
        )

    def _run_parts(self, entry: Entry) -> None:
        for part in entry.parts:
            if isinstance(part, Entry):
                self._run_entry(part)
            else:
                self._run_step(entry, part)

    def _result(self, entry: Entry) -> StepResult:
        if entry not in self.results:
            nodes = self.model.node_count()
            self.results[entry] = StepResult(entry.key, str(entry.place), entry.rule, None, nodes, nodes)
        return self.results[entry]

    def _run_step(self, entry: Entry, step: Step) -> None:
        model, result, log = self.model, self._result(entry), self.logs.setdefault(entry, Log(self.explain))
        edits, nodes, interface = len(model.journal), model.node_count(), self._interface
        if self._idle.get((entry, id(step))) == edits:
            return  # in a repeating step, it has found nothing to do in this very model
        if self.on_step:
            self.on_step(entry.rule or entry.key)
        model.journal.place = entry.place
        check = self.verifier.begin(entry, entry.key, self._policy)
        log.measure = check.peaks
        try:
            effect = step.run(model, log)
        finally:
            result.matches = log.matches
        editor.tidy(model)
        result.notes += effect.notes
        if entry.rule and model.node_count() > max(self._most_nodes, nodes):
            raise FitError(f'rule "{entry.rule}" has grown the model to {model.node_count():,} nodes, over the limit')
        check.end(effect)
        result.nodes_after += model.node_count() - nodes
        result.changed |= log.export is not None or log.several is not None
        self._add_uses(entry, log.fit_report.uses if log.fit_report else (), nodes)
        if model.journal.since(edits):
            result.changed, self.last_change = True, entry.place
            self._interface = _interface(model)
            result.interface += _differences(interface, self._interface)
        else:
            self._idle[entry, id(step)] = edits

    def _add_uses(self, entry: Entry, uses: Sequence[Use], nodes: int) -> None:
        """A line for each rule that a lowering has used. They took turns, so the counts are as if each ran alone."""
        for use in uses:
            place = str(use.place or entry.place)
            self.results[use] = StepResult(entry.key, place, use.name, use.matches, nodes, nodes + use.growth, True)
            nodes += use.growth


def _interface(model: Model) -> Interface:
    sides = {"input": model.inputs, "output": model.graph.outputs}
    return {side: {str(each.name): str(value_info.declared(each)) for each in values} for side, values in sides.items()}


def _differences(before: Interface, after: Interface) -> list[str]:
    lines = []
    for side, old in before.items():
        new = after[side]
        lines += [
            f"{side} {name}: {old[name]} -> {new.get(name, 'gone')}" for name in old if old[name] != new.get(name)
        ]
        lines += [f"{side} {name}: new, {new[name]}" for name in new if name not in old]
    return lines
