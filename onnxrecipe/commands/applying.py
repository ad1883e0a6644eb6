"""`apply` and `explain`: load, run the steps, check, save."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
from msgspec.structs import replace

from onnxrecipe.checks import validity
from onnxrecipe.checks.report import Policy
from onnxrecipe.checks.verifier import Options, Verifier
from onnxrecipe.commands import editing, results
from onnxrecipe.commands.results import Result
from onnxrecipe.commands.saving import Destination
from onnxrecipe.commands.session import Session
from onnxrecipe.errors import Error, InputError, at, some
from onnxrecipe.execution.process import Worker
from onnxrecipe.files import writing
from onnxrecipe.graph import serialization
from onnxrecipe.recipe.loader import Loader, Reference
from onnxrecipe.recipe.plan import FOLDER, Recipe, final_step
from onnxrecipe.steps import STEPS

if TYPE_CHECKING:
    from onnxrecipe.diagnosis.examiner import Examiner

Progress = Callable[[str, float | None], None]  # what is going on, and the share of it that is done

_DOCUMENTS = ("json", "yaml", "yml", "csv")  # endings that no model has


def load_recipe(reference: Reference, params: Mapping[str, object] | None) -> Recipe:
    return Loader(STEPS).load(reference, params)


def destinations(recipe: Recipe, models: Sequence[Path], output: str | None) -> list[Path]:
    """Where the result for each model goes. `output` is a file, or a folder."""
    ending = Path(output or "").suffix.lower()[1:]
    is_folder = output is None or output.endswith(("/", os.sep)) or _is_dir(Path(output))
    endings = _endings(recipe)
    if endings == [FOLDER] and not is_folder and ending in ("onnx", *_DOCUMENTS):
        raise InputError(f"{recipe.name} writes several models, so the output is a folder, not {output}")
    if endings == [FOLDER] and output and len(models) == 1:
        return [Path(output)]
    if not is_folder and len(models) == 1:
        is_wrong = ending in _DOCUMENTS if endings == ["onnx"] else ending and ending not in endings
        if is_wrong:
            written = "a model" if endings == ["onnx"] else some([f".{each}" for each in endings], len(endings))
            raise InputError(f"{recipe.name} writes {written}, and the output is called {output}")
        return [Path(str(output))]
    if not is_folder and ending in ("onnx", *_DOCUMENTS, *endings):
        raise InputError(f"with several models, the output is a folder, not {output}")
    name = re.sub(r"[^\w.+\- ]", "_", recipe.name)[:100]
    name += "" if endings == [FOLDER] else f".{endings[0]}"
    targets = [Path(output or model.parent) / f"{model.stem}.{name}" for model in models]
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
    last = final_step(recipe.entries)
    return list(last[1]) if last else ["onnx"]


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
    last, endings = final_step(recipe.entries), _endings(recipe)
    is_folder = endings == [FOLDER]
    destination = Destination(target or Path("model" if is_folder else f"model.{endings[0]}"), inputs, force, is_folder)
    if target and not only_check:
        destination.require_writable()
    with validity.explaining_crashes(model):
        verifier = Verifier(model, worker, replace(options, policy=options.policy | Policy(recipe.strict)))
        session = Session(model, verifier, on_step=lambda name: progress(name, None))
        edited = editing.edit(recipe, session)
    export, further = session.export, {}
    with at(last[0].place if last else session.last_change):
        if last and not export and not edited.members and (target or examiner):
            raise InputError("the last step was skipped by a `when`, so there is nothing to write")
        exported = export.files(destination.path) if export and (target or examiner) else None
        if examiner:
            from onnxrecipe.commands import examining  # few runs need it

            given = {"": exported} if exported else destination.files(edited.models)
            further = {name: [check] for name, check in examining.require_all_right(examiner, edited, given)}
            edited.warnings += examiner.warnings
            if misfits := [f"{name}.onnx" for name, part in edited.products.items() if part.fits is False]:
                edited.warnings.append(f"{examiner.runtime.name} has not run what does not fit: {some(misfits)}")
        elif export and export.is_a_model:
            further = {"": verifier.unchecked("the export", "pass --runtime to compare the files with the model")}
    if not target:
        return results.of(edited, further, None, [])
    if only_check:
        destination.require_current(edited.models, exported)
        return results.of(edited, further, None, [])
    mode = writing.mode_for({*model.store.files, *recipe.data_files})
    files = destination.write(edited.models, exported, mode, lambda done, total: progress("writing", done / total))
    return results.of(edited, further, target if is_folder else files[0], files)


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
