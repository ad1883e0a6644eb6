"""`probe`: shrinks a failure, adds a limit, lowers and asks again, until the models are right in the runtime."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe import bundle, limits, remedies
from onnxrecipe.checks.report import Policy
from onnxrecipe.checks.verifier import Options, Verifier
from onnxrecipe.commands import applying, examining, testing
from onnxrecipe.commands.session import Session
from onnxrecipe.diagnosis import shrinking
from onnxrecipe.diagnosis.examiner import Examiner, FlakyError
from onnxrecipe.diagnosis.shrinking import Fault, Shrinker
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.diagnosis.verdicts import PHRASES
from onnxrecipe.errors import FitError, InputError, UndecidedError
from onnxrecipe.execution.process import Worker
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.files import writing
from onnxrecipe.graph import serialization
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs.user_data import UserData
from onnxrecipe.lowering.target import Judge
from onnxrecipe.probing import conditions, studies, tables, variants
from onnxrecipe.probing.studies import Study
from onnxrecipe.probing.tables import Table
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Loader
from onnxrecipe.recipe.plan import Recipe
from onnxrecipe.spec import ops, opsets
from onnxrecipe.steps import STEPS

Source = Path | onnx.ModelProto

_OTHER_OPSETS = (11, 13, 17, 9, 7)  # to try. Between the first two, many ops changed their spelling.
_PLAIN_OPSET = 11
_OTHER_FORMS = ({"precision": {"to": "float16", "keep_io": False}}, {"weights": {"storage": "external"}})
_MOST_SPARED = 8  # kinds of node to ask about in one round
_PATTERN_NODES = 6  # a longer pattern would hardly serve another model


@dataclass(frozen=True)
class Probe:
    """What `probe` found. It counts as true if the recipe makes every model right."""

    output: Path
    limits: int  # that the recipe has
    left: Mapping[str, Sequence[str]]  # by model: why it is not right yet
    checks: Mapping[str, str]  # for each of the others: what the runtime has shown
    calls: int
    warnings: Sequence[str]

    def __bool__(self) -> bool:
        return not self.left


def probe(
    sources: Sequence[Source],
    output: Path,
    extends: str | None,
    data: UserData,
    examiner: Examiner,
    worker: Worker,
    *,
    force: bool = False,
    tell: Callable[[str], None] = lambda line: None,
) -> Probe:
    titles = [str(each) if isinstance(each, Path) else f"model {number}" for number, each in enumerate(sources, 1)]
    models = [serialization.load(source) for source in sources]
    inputs = {*data.files, *(file for model in models for file in model.store.files)}
    if extends is not None:
        inputs |= applying.load_recipe(extends, {}).files
    writing.check_destination(output, inputs)
    _require_some_fit(data, models)
    prober = _Prober(_first_table(output, extends, examiner, force), output, data, examiner, worker, tell)
    journal = output.with_name(f".{output.name}.answers")
    if force:
        journal.unlink(missing_ok=True)
    examiner.keep_answers_in(journal)
    by_size = sorted(zip(titles, sources, models, strict=True), key=lambda each: each[2].node_count())
    try:
        left = prober.run({title: source for title, source, _ in by_size})
    except InputError:  # a broken command's answers are worth nothing
        journal.unlink(missing_ok=True)
        raise
    journal.unlink(missing_ok=True)
    checks = {
        title: examiner.ask(each, is_whole=True).text for title, each in prober.lowered.items() if title not in left
    }
    return Probe(output, len(prober.table().avoid), left, checks, examiner.calls, examiner.warnings)


def _require_some_fit(data: UserData, models: Sequence[Model]) -> None:
    for model in models[1:]:
        with suppress(InputError):
            data.cases(Subject(model, ()).inputs)
            return
    data.cases(Subject(models[0], ()).inputs)


def _first_table(output: Path, extends: str | None, examiner: Examiner, force: bool) -> Table:
    """An earlier probe's, if nobody has edited that."""
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"probe writes a recipe, so the output is a .yaml file, not {output}")
    if extends is not None and extends not in bundle.names():
        extends = f"./{Path(os.path.relpath(extends, output.parent)).as_posix()}".replace("./../", "../", 1)
    table = Table(f"What `onnxrecipe probe` has found of {examiner.runtime.name}.", extends)
    if force or not output.exists():
        return table
    earlier = Table.read(output.read_text(encoding="utf-8-sig", errors="replace"))
    if earlier is None or (earlier.description, earlier.extends) != (table.description, table.extends):
        hint = f"To add to it, pass --extends {output} and another output. To replace it, pass --force."
        raise InputError(f"{output} was edited, or is not from a probe of this runtime", hint=hint)
    return earlier


class _Prober:
    def __init__(
        self, table: Table, path: Path, data: UserData, examiner: Examiner, worker: Worker, tell: Callable[[str], None]
    ) -> None:
        self._base, self.path, self.data, self.examiner, self.worker, self._tell = (
            table,
            path,
            data,
            examiner,
            worker,
            tell,
        )
        self._shrinker = Shrinker(examiner)
        self._studies: dict[Study, tables.Data] = {}  # each with its test
        self._studied: set[str] = set()  # the digests of pieces
        self._given_up: set[str] = set()  # the titles of limits
        self.lowered: dict[str, Specimen] = {}  # by title: each model as it was last asked about

    def run(self, sources: Mapping[str, Source]) -> dict[str, Sequence[str]]:
        """A limit that one model teaches changes what becomes of the others, so this goes on until none is new."""
        left: dict[str, Sequence[str]] = {}
        first = copy.deepcopy(self._base)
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
                self._base, self._studies, self._studied, settled = copy.deepcopy(first), {}, set(), {}
        self._studies = {study: self._test(study) for study in self._studies}
        self._save()
        return {title: why for title, source in sources.items() if (why := left[title] or self._refusal(source))}

    def table(self) -> Table:
        avoid = [*self._base.avoid, *(study.limit.entry() for study in self._studies)]
        return replace(self._base, avoid=avoid, tests=[*self._base.tests, *self._studies.values()])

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
            applying.run(self._recipe(), source, None, Options(), self.worker)
        except FitError as error:
            return error.lines()
        return ()

    def _edit(self, model: Model, recipe: Recipe) -> bool:
        session = Session(model, Verifier(model, self.worker, Options("off", Policy(accept_doubts=True))))
        session.run(recipe.entries)
        return session.changed

    def _lower(self, source: Source) -> tuple[list[Specimen], list[ir.Node]]:
        """The result with each of its inputs, and its nodes that do not fit."""
        recipe = self._recipe(otherwise="keep")
        model = serialization.load(source, recipe.ops)
        self._edit(model, recipe)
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
        if self._adopt_ir_version(piece) or self._adopt_preparations(fault, whole) or self._adopt_opset(piece, source):
            self._studies = {study: test for study, test in self._studies.items() if self._still_fails(study.piece)}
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
                self._edit(model, self._recipe(table))
                if self._works(piece.edited(model)):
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
            self._edit(study.piece.copy(), self._recipe())
        except FitError:
            return study.limit.test() | {"expect": {"refused": True}}
        return study.limit.test()

    # Changes to the whole file. One is adopted only if it mends the piece.

    def _changed(self, piece: Specimen, steps: Sequence[object]) -> Specimen:
        """The piece itself, if the steps do not change it."""
        model = piece.copy()
        with suppress(FitError):
            if steps and self._edit(model, applying.load_recipe({"version": 1, "steps": steps}, {})):
                return piece.edited(model)
        return piece

    def _mends(self, piece: Specimen, steps: Sequence[object]) -> bool:
        return self._works(self._changed(piece, steps))

    def _works(self, piece: Specimen) -> bool:
        """Much rests on this answer."""
        if self.examiner.ask(piece).fails:
            return False
        self.examiner.confirm(piece, 2)
        return True

    def _still_fails(self, piece: Specimen) -> bool:
        header = {"opset": self._base.opset or None, "ir_version": self._base.newest_ir}
        opset = [{"target": header}] if self._base.opset else []
        return not self._mends(piece, [*({"use": name} for name in self._base.first), *opset])

    def _adopt_preparations(self, fault: Fault, whole: Specimen) -> bool:
        piece = fault.piece

        def mend(names: Sequence[str]) -> bool:
            steps = [{"use": name} for name in names]
            if not all(map(piece.is_fixed, piece.nodes)):
                return self._mends(piece, steps)
            changed = self._changed(whole, steps).model  # the piece would be left with no node
            return not any((value := changed.find(name)) and value.producer() for name in piece.subject.outputs)

        names = [name for name in remedies.preparations() if name not in self._base.first]
        if not names or not mend(names):
            return False
        for name in list(names):
            if mend([each for each in names if each != name]):
                names.remove(name)
        if not names:
            return False
        self._base.first = [name for name in remedies.preparations() if name in (*self._base.first, *names)]
        self._learned(f"it needs {' and '.join(names)} first")
        return True

    def _try_other_forms(self) -> None:
        """Other models may come in float16, or with a data file."""
        plain = variants.one_layer(self.examiner.engines)
        for step in _OTHER_FORMS if not self.examiner.ask(plain).fails else ():
            form = self._changed(plain, [step])
            with suppress(FitError):
                self._edit(model := form.copy(), self._recipe())
                if (verdict := self.examiner.ask(form.edited(model))).fails:
                    self._adopt_preparations(Fault(form, verdict, form.nodes), form)

    def _adopt_ir_version(self, piece: Specimen) -> bool:
        def loads(version: int) -> bool:
            return not all(self.examiner.ask(each).fails for each in self.examiner.trivial(_PLAIN_OPSET, version))

        now, oldest = piece.model.ir.ir_version, opsets.ir_version_for(_PLAIN_OPSET)
        if now <= oldest or loads(now) or not loads(oldest):
            return False
        newest = self._base.newest_ir = _last_that(loads, oldest, now)
        most = max(
            each for each in range(_PLAIN_OPSET, ops.latest_opset() + 1) if opsets.ir_version_for(each) <= newest
        )
        self._base.opset = {**self._base.opset, "max": min(most, self._base.opset.get("max", most))}
        self._learned(f"it needs IR version {newest} or older")
        return True

    def _adopt_opset(self, piece: Specimen, source: Source) -> bool:
        """One at which the same ops work. If the conversion replaces an op, the fault is that op's."""
        now = piece.model.opset() or 0

        def respelled(opset: int) -> bool:
            changed = self._changed(piece, [{"opset": opset}])
            old, new = (
                {(node.op_type, each.op_of(node)) for node in each.graph} for each in (piece.model, changed.model)
            )
            is_alike = dict(old).keys() - {"Constant"} == dict(new).keys() - {"Constant"}
            return is_alike and old != new and not self.examiner.ask(changed).fails

        def loads(opset: int) -> bool:
            return not all(self.examiner.ask(each).fails for each in self.examiner.trivial(opset))

        test, others = (respelled, _OTHER_OPSETS[:2]) if loads(now) else (loads, _OTHER_OPSETS)
        least, most = self._base.opset.get("min", 0), self._base.opset.get("max", max(*others, now))
        works = next((each for each in others if least <= each <= most and each != now and test(each)), None)
        if works is None:
            return False
        works = _last_that(test, works, now)
        if test is respelled and not self._mends(piece, [{"opset": works}]):
            return False
        earlier, self._base.opset = self._base.opset, {**self._base.opset, "max" if works < now else "min": works}
        try:
            self._lower(source)
        except FitError:
            if test is respelled:
                self._base.opset = earlier
                return False
        self._learned(f"it needs opset {works} or {'older' if works < now else 'newer'}")
        return True


def _last_that(test: Callable[[int], bool], works: int, fails: int) -> int:
    while abs(works - fails) > 1:
        middle = (works + fails) // 2
        works, fails = (middle, fails) if test(middle) else (works, middle)
    return works
