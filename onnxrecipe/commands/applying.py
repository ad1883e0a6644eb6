"""`apply` and `explain`: load, run the steps, check, save."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import onnx
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.analysis import quantization
from onnxrecipe.checks import validity
from onnxrecipe.checks.evidence import Check
from onnxrecipe.checks.report import Policy
from onnxrecipe.checks.verifier import Options, Verifier
from onnxrecipe.commands import records
from onnxrecipe.commands.saving import Destination
from onnxrecipe.commands.session import Session, StepResult
from onnxrecipe.errors import Error, InputError, at, count, some
from onnxrecipe.execution.process import Worker
from onnxrecipe.files import writing
from onnxrecipe.files.store import Store
from onnxrecipe.graph import editor, history, serialization, walk
from onnxrecipe.lowering.report import FitReport
from onnxrecipe.recipe.loader import Loader, Reference
from onnxrecipe.recipe.plan import Recipe, final_export
from onnxrecipe.rewrite.picture import Picture
from onnxrecipe.spec import ops
from onnxrecipe.steps import STEPS

if TYPE_CHECKING:
    from onnxrecipe.diagnosis.examiner import Examiner

Progress = Callable[[str, float | None], None]  # what is going on, and the share of it that is done

_DOCUMENTS = ("json", "yaml", "yml", "csv")  # endings that no model has
_QUANTIZED = (
    "the model is quantized, so QuantizeLinear and DequantizeLinear may stand between the nodes of a pattern. "
    "Most recipes are for the float model: quantize afterwards"
)


@dataclass(frozen=True)
class Result:
    """What `apply` did."""

    output: Path | None  # None if nothing was written
    changed: bool
    steps: Sequence[StepResult]
    checks: Sequence[Check]
    warnings: Sequence[str]
    document: Any  # what an export made; None for any other recipe
    _files: Sequence[Path] = field(repr=False)  # the output, and its data file
    _skeleton: bytes = field(repr=False)
    _store: Store = field(repr=False)
    _pictures: Sequence[tuple[str, Picture]] = field(repr=False)
    _fit_reports: Sequence[FitReport] = field(default=(), repr=False)

    @property
    def model(self) -> onnx.ModelProto:
        """The edited model with all its weights, which this reads from the input's files."""
        proto = onnx.ModelProto.FromString(self._skeleton)
        self._store.read_into(proto)
        return proto


def load_recipe(reference: Reference, params: Mapping[str, object] | None) -> Recipe:
    return Loader(STEPS).load(reference, params)


def destinations(recipe: Recipe, models: Sequence[Path], output: str | None) -> list[Path]:
    """Where the result for each model goes. `output` is a file, or a folder."""
    ending = Path(output or "").suffix.lower()[1:]
    is_folder = output is None or output.endswith(("/", os.sep)) or _is_dir(Path(output))
    endings = _endings(recipe)
    if not is_folder and len(models) == 1:
        is_wrong = ending in _DOCUMENTS if endings == ["onnx"] else ending and ending not in endings
        if is_wrong:
            written = "a model" if endings == ["onnx"] else some([f".{each}" for each in endings], len(endings))
            raise InputError(f"{recipe.name} writes {written}, and the output is called {output}")
        return [Path(str(output))]
    if not is_folder and ending in ("onnx", *_DOCUMENTS, *endings):
        raise InputError(f"with several models, the output is a folder, not {output}")
    name = re.sub(r"[^\w.+\- ]", "_", recipe.name)[:100]
    targets = [Path(output or model.parent) / f"{model.stem}.{name}.{endings[0]}" for model in models]
    for target in targets:
        if targets.count(target) > 1:
            raise InputError(f"two models would both be written to {target}")
    return targets


def _is_dir(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _endings(recipe: Recipe) -> list[str]:
    export = final_export(recipe.entries)
    return list(export[1]) if export else ["onnx"]


def run(
    recipe: Recipe,
    source: Path | onnx.ModelProto,
    target: Path | None,
    options: Options,
    worker: Worker,
    *,
    other_inputs: Sequence[Path] = (),
    only_check: bool = False,
    force: bool = False,
    examiner: Examiner | None = None,
    progress: Progress = lambda what, share: None,
) -> Result:
    """With `only_check`, the `target` has to hold the result already, and nothing is written."""
    progress("reading", None)
    model = serialization.load(source, recipe.ops)
    inputs = {*recipe.files, *other_inputs, *options.data.files, *model.store.files}
    destination = target and Destination(target, inputs, force)
    if destination and not only_check:
        destination.require_writable()
    with validity.explaining_crashes(model):
        verifier = Verifier(model, worker, replace(options, policy=options.policy | Policy(recipe.strict)))
        session = Session(model, verifier, on_step=lambda name: progress(name, None))
        warnings = edit(recipe, session)
    files, export = [], session.export
    path, last = target or Path(f"model.{_endings(recipe)[0]}"), final_export(recipe.entries)
    with at(last[0].place if last else session.last_change):
        if last and not export and (destination or examiner):
            raise InputError("the export was skipped by a `when`, so there is nothing to write")
        exported = export.files(path) if export and (destination or examiner) else None
        checks = verifier.checks
        if examiner:
            from onnxrecipe.commands import examining  # few runs need it

            pieces, users = exported or Destination(path, inputs, force).files(model), verifier.users
            checks.append(examining.require_right(examiner, model, pieces, [each.feed for each in users], export))
            warnings.of_recipe.extend(examiner.warnings)
        elif export and export.is_a_model:
            checks += verifier.unchecked("the export", "--runtime holds the files against the model")
    if destination and only_check:
        destination.require_current(model, exported)
    elif destination:
        mode = writing.mode_for({*model.store.files, *recipe.data_files})
        files = destination.write(model, exported, mode, lambda done, total: progress("writing", done / total))
    return Result(
        output=None if only_check else files[0] if files else target,
        changed=session.changed,
        steps=list(session.results.values()),
        checks=checks,
        warnings=[*warnings.of_recipe, *warnings.of_input],
        document=session.document,
        _files=files,
        _skeleton=serialization.skeleton(model),
        _store=model.store,
        _pictures=list(_pictures(session)),
        _fit_reports=[log.fit_report for log in session.logs.values() if log.fit_report],
    )


def _pictures(session: Session) -> Iterator[tuple[str, Picture]]:
    for entry, log in session.logs.items():
        if log.attempts and log.attempts.picture:
            yield str(entry.rule), log.attempts.picture
        yield from ((use.name, use.picture) for use in (log.fit_report.uses if log.fit_report else ()))


class Warnings(NamedTuple):
    of_recipe: list[str]
    of_input: list[str]


def edit(recipe: Recipe, session: Session) -> Warnings:
    """Run the steps and every check."""
    model = session.model
    never_used = editor.unused_domains(model)
    float_layers = quantization.float_layers(model) if quantization.has_quantized_activations(model) else None
    session.run(recipe.entries)
    editor.drop_imports(model, editor.unused_domains(model) - never_used)
    warnings = [*recipe.warnings, *session.warnings]
    if (opset := model.opset() or 0) > ops.latest_opset():
        warnings.append(
            f"the model has opset {opset}, and onnx {onnx.__version__} knows only up to {ops.latest_opset()}, so its "
            "ops were read as they were then. Upgrade onnx, if you can"
        )
    record = records.of(recipe, session.used)
    again = records.is_in(model, record)
    if not session.changed and any(log.fit_report and not log.fit_report.found for log in session.logs.values()):
        warnings.append("the recipe changed nothing: the model fits the target as it is")
    elif not session.changed:
        why = ": it was already applied" if again else "; `onnxrecipe explain` shows why"
        warnings.append(f"the recipe changed nothing{why}")
        warnings += [_QUANTIZED] if float_layers and not again else []
    elif again:
        warnings.append("the recipe was already applied to this model, and has changed it again")
    if float_layers and quantization.has_quantized_activations(model):
        warnings += _fallback_warnings(quantization.fallen_back(float_layers, quantization.float_layers(model)))
    earlier = history.entries(model)
    if session.changed or not again:
        history.set_entries(model, [*earlier, record])
    with at(session.last_change):
        inherited = validity.check(model)
        session.verifier.finish()
    if doubts := [f"{check.subject}: {check.guess}" for check in session.verifier.checks if check.guess]:
        history.set_entries(model, [*earlier, record | {"doubts": doubts}])
    warnings += session.verifier.warnings
    return Warnings(warnings, [f"the input has a fault, which the result keeps: {fault}" for fault in inherited])


def _fallback_warnings(layers: Sequence[ir.Node]) -> Iterator[str]:
    if layers:
        yield (
            f"the model is quantized, and {count(len(layers), 'layer')} will now run in floats, for want of a "
            f"DequantizeLinear before or a QuantizeLinear behind: {some([walk.title(node) for node in layers], 3)}. "
            "If that is not meant, apply the recipe to the float model, and quantize afterwards"
        )


def explain(recipe: Recipe, source: Path) -> tuple[Session, Error | None]:
    """Run the steps, noting each match and miss. An error ends the run, and leaves what was noted so far."""
    model = serialization.load(source, recipe.ops)
    with Worker() as worker:
        session = Session(model, Verifier(model, worker, Options("off", Policy(accept_doubts=True))), explain=True)
        try:
            with validity.explaining_crashes(model):
                session.run(recipe.entries)
        except Error as error:
            return session, error
    return session, None
