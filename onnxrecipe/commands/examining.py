"""`--runtime`: is a model right in the user's runtime? If not, which nodes show that?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx
from msgspec import Struct

from onnxrecipe.checks import chains
from onnxrecipe.checks.evidence import Check, Finding
from onnxrecipe.commands.editing import Edited
from onnxrecipe.commands.session import Session
from onnxrecipe.diagnosis import shrinking, specimens
from onnxrecipe.diagnosis.examiner import Examiner, FlakyError
from onnxrecipe.diagnosis.shrinking import Shrinker
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.diagnosis.verdicts import PHRASES, Kind, Verdict
from onnxrecipe.errors import Error, FitError, InputError, UndecidedError, count, some
from onnxrecipe.execution import runtimes
from onnxrecipe.execution.engines import Feed, run_all
from onnxrecipe.execution.process import Worker
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.files import writing
from onnxrecipe.files.store import Blob
from onnxrecipe.graph import serialization, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs.user_data import UserData
from onnxrecipe.lang import printing

_SHOWN_NODES = 24
_SAVED = (".onnx", ".npz", ".expected.npz")


class Choice(Struct, frozen=True):
    """What the user has said of a runtime."""

    runtime: str | runtimes.Function
    python: Path | None = None
    tolerance: float | None = None
    seconds: float | None = None

    @contextmanager
    def examiner(self, worker: Worker, on_call: Callable[[str], None]) -> Iterator[Examiner]:
        with runtimes.of(self.runtime, self.python, self.seconds) as runtime:
            yield Examiner(runtime, worker.engines, self.tolerance, lambda number: on_call(f"call {number:,}"))


@dataclass(frozen=True)
class Fault:
    """The fewest nodes on which a runtime fails."""

    kind: Kind
    message: str  # how the results differ, or the end of what the runtime has printed
    nodes: list[str]
    pattern: str  # empty if there are too many
    inputs: list[str]  # of those nodes, with their types
    files: list[Path] = field(default_factory=list)  # that it was saved as

    @property
    def title(self) -> str:
        what = f"node {self.nodes[0]}" if len(self.nodes) == 1 else f"a part of {count(len(self.nodes), 'node')}"
        return f"{what} {PHRASES[self.kind]}"

    @property
    def lines(self) -> list[str]:
        said = (
            self.message.splitlines() if self.kind == "wrong" else [f"> {line}" for line in self.message.splitlines()]
        )
        if self.pattern:
            return [*self.pattern.splitlines(), f"on {some(self.inputs) or 'no input'}", *said]
        rounding = " If it is rounding, --runtime-tolerance allows for that." if self.kind == "wrong" else ""
        return [f"No few of them show it: {some(self.nodes)}.{rounding}", *said]


@dataclass(frozen=True)
class Examination:
    """What `verify` found in a runtime. It counts as true if there is no fault."""

    check: Check | None  # None if the whole model fails
    faults: list[Fault]
    calls: int
    warnings: list[str]

    @property
    def same(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        return self.same


def described(fault: shrinking.Fault) -> Fault:
    piece = fault.piece
    pattern = printing.pattern(piece.model, piece.model.graph) if len(piece.nodes) <= _SHOWN_NODES else ""
    inputs = [str(fact) for fact in piece.subject.inputs.values()]
    return Fault(fault.verdict.kind, fault.verdict.text, list(map(walk.title, piece.nodes)), pattern, inputs)


def feeds_for(model: Model, users: Sequence[Feed], examiner: Examiner) -> Sequence[Feed]:
    try:
        return users or specimens.seeded_feeds(model, examiner.engines)
    except UndecidedError as error:
        raise FitError(f"there is nothing to feed the runtime: {error.message}", hint="Pass --inputs.") from None


def _diagnosed(examiner: Examiner, cases: Sequence[Specimen]) -> Verdict | shrinking.Fault:
    while True:  # a runtime changes its temper twice at most
        with suppress(FlakyError):
            verdicts = []
            for case in cases:
                if (verdict := examiner.ask(case, is_whole=True)).fails:
                    return Shrinker(examiner).shrink(case, verdict)
                verdicts.append(verdict)
            return next((each for each in verdicts if each.kind == "right"), verdicts[0])


def _check(examiner: Examiner, verdict: Verdict, on_users_inputs: bool) -> Check:
    text = f"{verdict.text}{', on your inputs' if on_users_inputs and verdict.kind == 'right' else ''}"
    return Finding("same" if verdict.kind == "right" else "ran", text).about(f"in {examiner.runtime.name}")


def require_all_right(
    examiner: Examiner, edited: Edited, files: Mapping[str, Mapping[Path, writing.Pieces]]
) -> Iterator[tuple[str, Check]]:
    """`files` are what `apply` would write, by model. A part gets what the ones before it give in our own engine."""
    for whole in edited.wholes():
        users = [case.feed for case in whole.session.verifier.users]
        feeds = users or feeds_for(whole.session.model, users, examiner)[:1]
        for part in whole.members or [whole]:
            subject = part.session.verifier.subject("a part")
            own = [{name: feed[name] for name in subject.inputs} for feed in feeds]
            try:
                if part.fits is not False:
                    yield part.name, _require_right(examiner, part.session, files[part.name], own, bool(users))
                feeds = run_all(partial(chains.run, [subject]), feeds) if whole.members else feeds
            except Error as error:
                error.details += [f"in {part.name}.onnx"] if part.name else []
                raise


def _require_right(
    examiner: Examiner, session: Session, files: Mapping[Path, writing.Pieces], feeds: Sequence[Feed], are_users: bool
) -> Check:
    if export := session.export:
        examiner.export = lambda part: export.of(part).files(list(files)[-1])
    cases = [Specimen(session.model, feed, examiner.engines, files, examiner.export) for feed in feeds]
    if isinstance(found := _diagnosed(examiner, cases), Verdict):
        return _check(examiner, found, are_users)
    fault, message = described(found), f"in {examiner.runtime.name}, "
    if not export:
        hint = "`onnxrecipe probe` writes a target that avoids what a runtime gets wrong."
        raise FitError(message + fault.title, details=[*fault.lines, *examiner.warnings], hint=hint)
    last = found.piece.nodes[-1]
    record = export.title_of(str(last.outputs[0].name)) if fault.pattern else None
    what = f"{record}, of node {walk.title(last)}, {PHRASES[fault.kind]}" if record else fault.title
    raise FitError(message + what, details=[*fault.lines, *examiner.warnings], hint="Look at its entry in the table.")


def verify(
    source: Path | onnx.ModelProto, examiner: Examiner, data: UserData, each_node: bool, save: Path | None
) -> Examination:
    model = serialization.load(source)
    inputs = {*model.store.files, *data.files}
    for path in _paths(save, 1) if save else ():
        writing.check_destination(path, inputs)
    users = [case.feed for case in data.cases(Subject(model, ()).inputs)]
    feeds = feeds_for(model, users, examiner)
    cases = [Specimen(model, feed, examiner.engines, _own_file(model)) for feed in (feeds if users else feeds[:1])]
    found = _diagnosed(examiner, cases)
    faults = [found] if isinstance(found, shrinking.Fault) else []
    faults += _faults_of_nodes(examiner, cases[0], faults) if each_node else ()
    public = list(map(described, faults))
    for number, (fault, shown) in enumerate(zip(faults, public, strict=True), 1) if save else ():
        shown.files.extend(_save(fault.piece, _paths(save or Path(), number), inputs))
    check = _check(examiner, found, bool(users)) if isinstance(found, Verdict) else None
    return Examination(check, public, examiner.calls, examiner.warnings)


def _own_file(model: Model) -> Mapping[Path, writing.Pieces]:
    """If it is one file, the runtime gets that as it is."""
    if model.store.has_external or not model.store.files:
        return {}
    [file] = map(model.store.input_file, model.store.files)
    return {Path(file.path.stem + ".onnx"): [Blob(file, 0, file.size)]}


def _faults_of_nodes(examiner: Examiner, whole: Specimen, known: Sequence[shrinking.Fault]) -> list[shrinking.Fault]:
    """A later node may hide what one gets wrong. Nodes that look the same are asked about once."""
    distinct = {
        shrinking.look_of(whole.model, node): node for node in reversed(whole.nodes) if not whole.is_fixed(node)
    }
    for fault in (each for each in known if len(each.nodes) == 1):
        distinct.pop(shrinking.look_of(fault.piece.model, fault.piece.nodes[0]), None)
    nodes, faults = list(distinct.values())[::-1], []
    for node in nodes:
        with suppress(UndecidedError):
            found = _diagnosed(examiner, [whole.part([node])])
            faults += [found] if isinstance(found, shrinking.Fault) else []
    return faults


def _paths(save: Path, number: int) -> list[Path]:
    stem = save / "piece" if save.is_dir() else save.with_suffix("") if save.suffix.lower() == ".onnx" else save
    return [stem.with_name(f"{stem.name}{f'.{number}' if number > 1 else ''}{ending}") for ending in _SAVED]


def _save(piece: Specimen, paths: Sequence[Path], inputs: set[Path]) -> list[Path]:
    """The model, its inputs, and those with the right outputs, as `--expect` takes them."""
    model, given, expected = paths
    files: dict[Path, writing.Pieces] = {given: [runtimes.as_npz(piece.feed)]}
    if isinstance(piece.expected, Mapping):
        files[expected] = [runtimes.as_npz({**piece.feed, **piece.expected})]
    skeleton = serialization.skeleton(piece.model)
    files |= writing.model_files(skeleton, piece.model.store, model, model.with_name(f"{model.name}.data"))
    for path, pieces in files.items():
        writing.check_destination(path, inputs)
        if path.exists() and not writing.is_written(path, pieces):
            raise InputError(f"{path} is there already, and holds something else", hint="Give --save another name.")
    writing.write(files, mode=writing.mode_for(inputs))
    return sorted(files, key=lambda path: path != model)
