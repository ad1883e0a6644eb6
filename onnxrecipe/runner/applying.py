"""`apply` and `explain`: load, run the steps, check, save."""

from __future__ import annotations

import gc
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import onnx

from onnxrecipe.errors import Error, InputError, at, guarded
from onnxrecipe.graph import check, history, reading, writing
from onnxrecipe.graph.change import Picture
from onnxrecipe.graph.weights import Store
from onnxrecipe.recipe.loader import Loader, Recipe
from onnxrecipe.steps import STEPS
from onnxrecipe.steps._session import Session, StepResult
from onnxrecipe.steps.export import Export, formats
from onnxrecipe.verify.runtime import Runtime
from onnxrecipe.verify.samples import Check
from onnxrecipe.verify.verifier import Mode, Verifier

Progress = Callable[[str, float | None], None]  # what is going on, and the share of it that is done


@dataclass(frozen=True)
class Result:
    """What `apply` did."""

    output: Path | None  # None if nothing was written
    changed: bool
    steps: Sequence[StepResult]
    checks: Sequence[Check]
    warnings: Sequence[str]
    document: Any  # what an export made; None for any other recipe
    _skeleton: bytes = field(repr=False)
    _store: Store = field(repr=False)
    _pictures: Sequence[tuple[str, Picture]] = field(repr=False)

    @property
    def model(self) -> onnx.ModelProto:
        """The edited model with all its weights, which this reads from the input's files."""
        proto = onnx.ModelProto.FromString(self._skeleton)
        self._store.read_into(proto)
        return proto


def apply(
    recipe: str | os.PathLike[str],
    model: str | os.PathLike[str] | onnx.ModelProto,
    output: str | os.PathLike[str] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    verify: Mode = "rules",
    dry_run: bool = False,
) -> Result:
    """Apply a recipe, given as a path or a bundled name, to a model. The model is never changed.

    The result goes to `output`; by default, beside a model that is given by its path. For a
    ModelProto without an `output`, nothing is written: read `Result.model`.

    Raises FitError if the recipe does not fit the model or a check fails, and InputError for a bad
    call, recipe or file. Either way, nothing is written.
    """
    if verify not in get_args(Mode):
        raise InputError(f"verify is one of {', '.join(get_args(Mode))}, not {verify!r}")
    if not isinstance(model, str | os.PathLike | onnx.ModelProto) or not isinstance(recipe, str | os.PathLike):
        raise InputError("the recipe is a path or a bundled name, and the model is a path or a ModelProto")
    if not isinstance(params or {}, Mapping):
        raise InputError("params is a map from names to values")
    source = model if isinstance(model, onnx.ModelProto) else Path(model)
    with Runtime() as runtime:
        if verify != "off":
            runtime.start()
        loaded = load_recipe(os.fspath(recipe), params or {})
        path = source if isinstance(source, Path) else Path("model")
        [target] = destinations(loaded, [path], None if output is None else os.fspath(output))
        writes = not dry_run and (output is not None or path is source)
        with guarded(path):
            return run(loaded, source, target if writes else None, verify, runtime)


def load_recipe(reference: str, params: Mapping[str, Any] | None) -> Recipe:
    return Loader(STEPS).load(reference, params)


def destinations(recipe: Recipe, models: Sequence[Path], output: str | None) -> list[Path]:
    """Where the result for each model goes. `output` is a file, or a folder."""
    ending = Path(output or "").suffix.lower()[1:]
    is_folder = output is None or output.endswith(("/", os.sep)) or _is_dir(Path(output))
    if not is_folder and len(models) == 1:
        if ending == "onnx" if recipe.export else ending in formats.WRITERS:
            raise InputError(
                f"{recipe.name} writes {'JSON, YAML or CSV' if recipe.export else 'a model'}, "
                f"and the output is called {output}"
            )
        return [Path(str(output))]
    if not is_folder and ending in ("onnx", *formats.WRITERS):
        raise InputError(f"with several models, the output is a folder, not {output}")
    name = re.sub(r"[^\w.+\- ]", "_", recipe.name)[:100]
    targets = [Path(output or model.parent) / f"{model.stem}.{name}.{_format(recipe) or 'onnx'}" for model in models]
    for target in targets:
        if targets.count(target) > 1:
            raise InputError(f"two models would both be written to {target}")
    return targets


def _is_dir(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _format(recipe: Recipe) -> str | None:
    return recipe.export.step.table.format if recipe.export and isinstance(recipe.export.step, Export) else None


def run(
    recipe: Recipe,
    source: Path | onnx.ModelProto,
    target: Path | None,
    verify: Mode,
    runtime: Runtime,
    *,
    other_inputs: Sequence[Path] = (),
    progress: Progress = lambda what, share: None,
) -> Result:
    with _without_collector():
        progress("reading", None)
        model = reading.load(source)
        inputs = {*recipe.files, *other_inputs}
        if target is not None:
            writing.check_destination(target, inputs | model.store.files)
        session = Session(model, Verifier(model, verify, runtime), on_step=lambda name: progress(name, None))
        with check.explaining_crashes(model):
            skeleton = edit(recipe, session)
        if target is not None:
            files = _files(recipe, session, skeleton, target)
            for path in files:
                writing.check_destination(path, inputs | model.store.files)
            writing.write(files, lambda done, total: progress("writing", done / total))
    steps = list(session.results.values())
    pictures = [
        (str(session.results[key].rule), trail.picture) for key, trail in session.trails.items() if trail.picture
    ]
    changed = any(step.changed for step in steps)
    return Result(
        target,
        changed,
        steps,
        session.verifier.checks,
        session.warnings,
        session.document,
        skeleton,
        model.store,
        pictures,
    )


def edit(recipe: Recipe, session: Session) -> bytes:
    """Run the steps and every check, and return the skeleton of the result."""
    model = session.model
    model.declared.update(recipe.ops)
    session.run(recipe.entries)
    changed = any(step.changed for step in session.results.values())
    entry = {"name": recipe.name, "sha256": recipe.digest, "params": dict(recipe.values)} | (
        {"uses": list(recipe.uses)} if recipe.uses else {}
    )
    again = entry in history.entries(model)
    if not changed:
        session.warnings.append(
            "the recipe changed nothing" + (": it was already applied" if again else "; `onnxrecipe explain` shows why")
        )
    elif again:
        session.warnings.append("the recipe was already applied to this model, and has changed it again")
    if changed or not again:
        history.add(model, entry)
    with at(session.last_change):
        skeleton, inherited = check.checked(model)
        session.verifier.finish()
    session.warnings += [f"the input has a fault, which the result keeps: {fault}" for fault in inherited]
    return skeleton


def _files(recipe: Recipe, session: Session, skeleton: bytes, target: Path) -> dict[Path, writing.Pieces]:
    if recipe.export is None:
        return writing.model_files(skeleton, session.model.store, target)
    with at(recipe.export.place):
        if not session.exported:
            raise InputError("the export was skipped by a `when`, so there is nothing to write")
        writer = formats.WRITERS.get(target.suffix.lower()[1:]) or formats.WRITERS[str(_format(recipe))]
        return {target: [writer(session.document).encode(errors="backslashreplace")]}


def explain(recipe: Recipe, source: Path) -> tuple[Session, Error | None]:
    """Run the steps, noting each match and miss. An error ends the run, and leaves what was noted so far."""
    model = reading.load(source)
    model.declared.update(recipe.ops)
    with Runtime() as runtime, _without_collector():
        session = Session(model, Verifier(model, "off", runtime), explain=True)
        try:
            with check.explaining_crashes(model):
                session.run(recipe.entries)
        except Error as error:
            return session, error
    return session, None


@contextmanager
def _without_collector() -> Iterator[None]:
    """A large graph is millions of live objects, which Python's collector would scan over and over."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
