"""Shrinks a failure, adds a limit, lowers and asks again, until the models are right in the runtime."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe import limits, remedies
from onnxrecipe.checks.verifier import Options
from onnxrecipe.commands import applying, examining, testing
from onnxrecipe.commands.probing import whole_file
from onnxrecipe.commands.probing.workbench import Workbench
from onnxrecipe.diagnosis import shrinking
from onnxrecipe.diagnosis.examiner import FlakyError
from onnxrecipe.diagnosis.shrinking import Fault, Shrinker
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.diagnosis.verdicts import PHRASES
from onnxrecipe.errors import FitError, InputError, UndecidedError
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.files import writing
from onnxrecipe.graph import serialization
from onnxrecipe.inputs.user_data import UserData
from onnxrecipe.lowering.target import Judge
from onnxrecipe.probing import conditions, studies, tables, variants
from onnxrecipe.probing.studies import Study
from onnxrecipe.probing.tables import Table
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Loader
from onnxrecipe.recipe.plan import Recipe
from onnxrecipe.steps import STEPS

Source = Path | onnx.ModelProto

_OTHER_FORMS = {
    "in float16": {"precision": {"to": "float16", "keep_io": False}},
    "with a data file": {"weights": {"storage": "external"}},
}
_MOST_SPARED = 8  # kinds of node to ask about in one round
_PATTERN_NODES = 6  # a longer pattern would hardly serve another model


class Prober:
    def __init__(
        self, table: Table, path: Path, data: UserData, workbench: Workbench, tell: Callable[[str], None]
    ) -> None:
        self._base = table  # without the limits that are being studied
        self.path, self.data, self._tell = path, data, tell
        self.workbench, self.examiner = workbench, workbench.examiner
        self._shrinker = Shrinker(self.examiner)
        self._studies: dict[Study, tables.Data] = {}  # each with its test
        self._studied: set[str] = set()  # the digests of pieces
        self._given_up: set[str] = set()  # the titles of limits
        self.lowered: dict[str, Specimen] = {}  # by title: each model as it was last asked about

    def run(self, sources: Mapping[str, Source]) -> dict[str, Sequence[str]]:
        """A limit that one model teaches changes what becomes of the others, so this goes on until none is new."""
        left: dict[str, Sequence[str]] = {}
        first = self._base
        settled: dict[str, str] = {}  # the recipe under which each model was last seen to the end
        while waiting := [title for title in sources if settled.get(title) != self.table().text()]:
            try:
                for title in waiting:
                    try:
                        left[title] = self._mend(title, sources[title])
                    except FitError as error:
                        left[title] = error.lines()
                    settled[title] = self.table().text()
                if self._studied:  # or else the runtime has no fault that we know of, and is left in peace
                    self._try_other_forms()
            except FlakyError:
                self._tell(f"starting again: {self.examiner.temper.value}")
                self._base, self._studies, self._studied, settled = first, {}, set(), {}
        self._studies = {study: self._test(study) for study in self._studies}
        self._save()
        return {title: why for title, source in sources.items() if (why := left[title] or self._refusal(source))}

    def table(self, base: Table | None = None) -> Table:
        base = base or self._base
        avoid = [*base.avoid, *(study.limit.entry() for study in self._studies)]
        return replace(base, avoid=avoid, tests=[*base.tests, *self._studies.values()])

    def _save(self) -> None:
        writing.write({self.path: [self.table().text().encode()]})

    def _learned(self, line: str) -> None:
        self._save()
        self._tell(f"after {self.examiner.calls:,} calls: {line}")

    def _recipe(self, table: Table | None = None, **keys: object) -> Recipe:
        return Loader(STEPS).load_text(replace(table or self.table(), tests=[]).text(**keys), self.path)

    def _refusal(self, source: Source) -> Sequence[str]:
        """So far, the rules were taken on trust."""
        try:
            applying.run(self._recipe(), source, None, Options(), self.workbench.worker)
        except FitError as error:
            return error.lines()
        return ()

    def _can_lower(self, source: Source, base: Table) -> bool:
        recipe = self._recipe(self.table(base), otherwise="keep")
        try:
            self.workbench.edit(serialization.load(source, recipe.ops), recipe)
        except FitError:
            return False
        return True

    def _lower(self, source: Source) -> tuple[list[Specimen], list[ir.Node]]:
        """The result with each of its inputs, and its nodes that do not fit."""
        recipe = self._recipe(otherwise="keep")
        model = serialization.load(source, recipe.ops)
        self.workbench.edit(model, recipe)
        model = serialization.reopen(model, serialization.skeleton(model))
        users = []
        with suppress(InputError):  # they are for another of the models
            users = [case.feed for case in self.data.cases(Subject(model, ()).inputs)]
        cases = [
            Specimen(model, feed, self.examiner.engines) for feed in examining.feeds_for(model, users, self.examiner)
        ]
        return cases, list(Judge(model, tables.target_of(recipe)).misfits())

    def _mend(self, title: str, source: Source) -> Sequence[str]:
        """Returns what is left."""
        unexplained: list[str] = []
        passed_over: set[str | None] = set()  # the results of the nodes that show it
        has_failed = False
        for _ in range(limits.PROBED_LIMITS):
            cases, misfits = self._lower(source)
            asked = cases if has_failed or self.data.inputs else cases[:1]
            whole = next((case for case in asked if self.examiner.ask(case, is_whole=True).fails), cases[0])
            self.lowered[title], verdict = whole, self.examiner.ask(whole, is_whole=True)
            has_failed |= verdict.fails
            if misfits and (self._spare(whole, misfits, not verdict.fails) or self._reopen(whole, misfits, source)):
                continue
            if not verdict.fails:
                self._shrinker.clear(whole, whole.nodes)
                return ()
            stuck = set(map(whole.model.outermost, misfits))
            rest = [node for node in whole.nodes if node not in stuck and node.outputs[0].name not in passed_over]
            needed = whole.with_sources([node for node in rest if not whole.is_fixed(node)], set(rest))
            if not needed:
                break
            try:
                suspect = whole if len(rest) == len(whole.nodes) else whole.part(needed)
            except UndecidedError:
                break
            if not (verdict := self.examiner.ask(suspect, is_whole=True)).fails:
                break
            fault = self._shrinker.shrink(suspect, verdict)
            if not self._learn_from(fault, suspect, source):
                shown = examining.described(fault)
                unexplained += [f"{shown.title}, and no limit mends that", *(f"  {line}" for line in shown.lines)]
                passed_over.update(node.outputs[0].name for node in fault.nodes)
        if (
            misfits
            and any("is_static" in str(each.get("where")) for each in self.table().avoid)
            and not whole.is_static
        ):
            return [f"it takes only fixed shapes: {remedies.recipe_first('dynamic-dim')}"]
        return (self._refusal(source) if misfits else ()) or unexplained or [f"it {PHRASES.get(verdict.kind, 'fails')}"]

    def _learn_from(self, fault: Fault, whole: Specimen, source: Source) -> bool:
        piece = fault.piece
        if piece.digest in self._studied:
            return False
        self._studied.add(piece.digest)
        if need := (
            whole_file.older_ir_version(self.workbench, self._base, piece)
            or whole_file.preparations(self.workbench, self._base, piece, whole)
            or whole_file.other_opset(self.workbench, self._base, piece, partial(self._can_lower, source))
        ):
            self._adopt(need)
            self._studies = {
                study: test
                for study, test in self._studies.items()
                if not whole_file.is_mended(self.workbench, self._base, study.piece)
            }
            self._save()
            return True
        try:
            bench = studies.Bench(self.examiner, tables.target_of(self._recipe()), list(self.lowered.values()))
            is_pattern = len(piece.nodes) <= _PATTERN_NODES and conditions.is_connected(piece)
            new = studies.of(bench, piece, fault.verdict) if is_pattern else self._scapegoat(bench, fault)
        except UndecidedError:
            return False
        limit = new.limit
        if any(limit.covers(each.limit) and each.limit.covers(limit) for each in self._studies):
            return False
        self._studies = {study: test for study, test in self._studies.items() if not limit.covers(study.limit)}
        self._studies[new] = {}
        self._studies[new] = self._test(new)
        self._learned(f"{limit.title} {PHRASES[fault.verdict.kind]}")
        return True

    def _scapegoat(self, bench: studies.Bench, fault: Fault) -> Study:
        """A limit on one node of a large piece, which mends that. Raises UndecidedError if there is none."""
        piece = fault.piece
        by_op = {node.op_type: node for node in piece.nodes if not piece.is_fixed(node)}
        for node in sorted(by_op.values(), key=piece.nodes.index, reverse=True)[:_MOST_SPARED]:
            study, table, model = studies.by_rank(bench, piece, fault.verdict, node), self.table(), piece.copy()
            table.avoid.append(study.limit.entry())
            with suppress(FitError):
                self.workbench.edit(model, self._recipe(table))
                if self.workbench.works(piece.edited(model)):
                    return study
        raise UndecidedError("no limit on one node mends it")

    def _spare(self, whole: Specimen, misfits: Sequence[ir.Node], is_right: bool) -> bool:
        """A limit reaches too far if it bars a node that works, and that no rule does away with."""
        distinct = {shrinking.look_of(whole.model, node): node for node in misfits if node.graph is whole.model.graph}
        for study in self._studies:
            barred = [node for node in distinct.values() if study.bars(whole.model, node)][:_MOST_SPARED]
            if any(study.spare(whole, node, is_right) for node in barred):
                self._learned(f"narrowed to {study.limit.title}")
                return True
            if barred and is_right and study.limit.title not in self._given_up:
                self._given_up.add(study.limit.title)
                self._studied.discard(study.piece.digest)
                del self._studies[study]
                self._learned(f"dropped {study.limit.title}, since a model is right with it")
                return True
        return False

    def _reopen(self, whole: Specimen, misfits: Sequence[ir.Node], source: Source) -> bool:
        """Studies a limit of an earlier probe again, from its test, since only a study can be narrowed."""
        base = self._base
        for index, (entry, test) in enumerate(zip(base.avoid, base.tests, strict=False)):
            [avoided] = tables.target_of(self._recipe(Table("", avoid=[entry]))).avoid
            if any(avoided.nodes_at(whole.model, node) for node in misfits):
                model = serialization.load(testing.model_of(Item.of(test, avoided.place), self.path.parent))
                piece = Specimen(model, examining.feeds_for(model, (), self.examiner)[0], whole.engines)
                if piece.digest not in self._studied and (verdict := self.examiner.ask(piece)).fails:
                    self._base = copy.deepcopy(base)
                    del self._base.avoid[index], self._base.tests[index]
                    if self._learn_from(Fault(piece, verdict, piece.nodes), piece, source):
                        return True
                    self._base = base
        return False

    def _test(self, study: Study) -> tables.Data:
        try:
            self.workbench.edit(study.piece.copy(), self._recipe())
        except FitError:
            return study.limit.test() | {"expect": {"refused": True}}
        return study.limit.test()

    def _try_other_forms(self) -> None:
        """Models that the probe has not seen may come in them."""
        plain = variants.one_layer(self.examiner.engines)
        for described, step in _OTHER_FORMS.items() if not self.examiner.ask(plain).fails else ():
            form = self.workbench.changed(plain, [step])
            with suppress(FitError):
                self.workbench.edit(model := form.copy(), self._recipe())
                fails = self.examiner.ask(form.edited(model)).fails
                if fails and (need := whole_file.preparations(self.workbench, self._base, form, form)):
                    self._adopt(need, f"a model {described}")

    def _adopt(self, need: whole_file.Need, who: str = "the runtime") -> None:
        self._base = need.table
        self._learned(f"{who} needs {need.text}")
