"""`diff --recipe`: writes the edits between two models as a recipe, if that turns the first into the second."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from onnxrecipe.checks.report import Policy
from onnxrecipe.checks.verifier import Mode, Options, Verifier
from onnxrecipe.commands import editing
from onnxrecipe.commands.session import Session
from onnxrecipe.diffing import differences, rules, steps
from onnxrecipe.diffing.alignment import Alignment
from onnxrecipe.diffing.differences import Line
from onnxrecipe.diffing.steps import Step
from onnxrecipe.errors import Error, FitError, InputError, count
from onnxrecipe.execution.process import Worker
from onnxrecipe.files import writing
from onnxrecipe.graph import serialization
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import printing
from onnxrecipe.recipe import dumping
from onnxrecipe.recipe.loader import Loader
from onnxrecipe.steps import STEPS

# If all else is the same, these make no difference: the shape that a script has left on an output, or an unused import.
_ONLY_DECLARED = ("~ output ", "+ opset ", "- opset ")
_BY_HAND = "Make that edit by a bundled recipe or a rule of your own, and compare its result with the second model."
_SHOWN = 6  # differences that are left


def require_free(path: Path, inputs: set[Path]) -> None:
    writing.check_destination(path, inputs)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"a recipe ends in .yaml, and this one is called {path}")
    if path.exists():
        raise InputError(f"{path} exists already", hint="Choose another name.")


def write(first: Path, second: Path, path: Path) -> list[str]:
    """Returns what a reviewer of the draft should know."""
    with Worker() as worker:
        draft = _Draft(first, serialization.load(second), path, worker)
        try:
            notes = draft.complete()
        except Error as error:
            details = error.details if error.place is None else [error.message, *error.details[:1]]
            message = error.message if error.place is None else "its draft is refused"
            raise FitError(f"no recipe was written: {message}", details=details, hint=_BY_HAND) from None
    writing.write({path: [draft.text().encode()]})
    return notes


class _Rule(Struct):
    group: rules.Group
    id: str
    is_by_name: bool = False
    changes_results: bool = False

    def step(self) -> Step:
        *lines, last = self.group.match
        if self.is_by_name:
            results, _, call = last.partition(" = ")
            names = "".join(f"    {printing.literal(name)},\n" for name in self.group.ends)
            last = f"{results} = named({call}, [\n{names}])"
        blocks = {"match": [*lines, last], "replace": self.group.replace}
        code = {key: "".join(f"{line}\n" for line in block) for key, block in blocks.items()}
        return {"rewrite": {"id": self.id, **code, **({"changes_results": True} if self.changes_results else {})}}


class _Draft:
    def __init__(self, first: Path, second: Model, path: Path, worker: Worker) -> None:
        self._first, self._second, self._path, self._worker = first, second, path, worker
        self._before: list[Step] = []
        self._rules: list[_Rule] = []
        self._after: list[Step] = []
        self._ops: dict[str, object] = {}

    def text(self) -> str:
        description = f"A draft, from the differences between {self._first.name} and an edited copy."
        all_steps = [*self._before, *(rule.step() for rule in self._rules), *self._after]
        recipe = {"version": 1, "description": description, **({"ops": self._ops} if self._ops else {})}
        return dumping.text(recipe | {"steps": all_steps})

    def complete(self) -> list[str]:
        """Raises unless the recipe gives the second model, under the usual checks."""
        alignment = Alignment(serialization.load(self._first), self._second)
        self._before = list(steps.for_inputs(alignment))
        if self._before:
            alignment = Alignment(self._apply("off").model, self._second)
        self._add_rules(rules.groups(alignment))
        self._after = list(steps.for_ends(alignment))
        edited = [(alignment.a.model, node) for edit in alignment.edits for node in edit.old]
        edited += [(self._second, node) for edit in alignment.edits for node in edit.new]
        self._ops = {node.op_type: {} for model, node in edited if printing.needs_declaring(model, node)}
        if not (self._before or self._rules or self._after):
            self._after = [steps.for_order(alignment)]
        left = self._narrow()
        if left and all(line.text.endswith("in another order") for line in left):
            self._after.append(steps.for_order(alignment))
            left = self._left(self._apply("off"))
        if left:
            details = [f"{line.sign} {line.text}" for line in left[:_SHOWN]]
            raise FitError(f"its draft would leave {count(len(left), 'difference')}", details=details)
        self._check()
        notes = [
            f'rule "{rule.id}" names its nodes, since others look the same' for rule in self._rules if rule.is_by_name
        ]
        return notes + [f'rule "{rule.id}" changes the results' for rule in self._rules if rule.changes_results]

    def _add_rules(self, groups: Sequence[rules.Group]) -> None:
        """The longer pattern goes first, since a shorter one may be a part of it."""
        for group in sorted(groups, key=lambda group: -len("".join(group.match))):
            if group.lacks:
                raise FitError(f"the edit at {group.ends[0]} cannot be written as a rule: {group.lacks[0]}")
            self._rules.append(_Rule(group, f"edit-{len(self._rules) + 1}"))

    def _narrow(self) -> list[Line]:
        """Ties each rule that matches too often to its nodes. Returns what then still differs."""
        while True:
            session = self._apply("off")
            matches = {step.rule: step.matches or 0 for step in session.results.values()}
            eager = [rule for rule in self._rules if matches[rule.id] > len(rule.group.edits) and not rule.is_by_name]
            if not (left := self._left(session)) or not eager:
                return left
            for rule in eager:
                rule.is_by_name = True

    def _check(self) -> None:
        while True:
            try:
                self._apply("rules")
                return
            except FitError as error:
                blamed = [rule for rule in self._rules if f'rule "{rule.id}" changed' in error.message]
                if not blamed or blamed[0].changes_results:
                    raise
                blamed[0].changes_results = True

    def _left(self, session: Session) -> list[Line]:
        lines = differences.diff(session.model, self._second)
        return [line for line in lines if not f"{line.sign} {line.text}".startswith(_ONLY_DECLARED)]

    def _apply(self, mode: Mode) -> Session:
        recipe = Loader(STEPS).load_text(self.text(), self._path)
        model = serialization.load(self._first, recipe.ops)
        session = Session(model, Verifier(model, self._worker, Options(mode, Policy())))
        if mode == "off":  # a rule that matches too often may leave no valid model
            session.run(recipe.entries)
        else:
            editing.edit(recipe, session)
        return session
