"""The functions of the package: each checks what a program has passed, and runs one command."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import get_args, overload

import onnx

from onnxrecipe.checks.report import Policy
from onnxrecipe.checks.verifier import Mode, Options
from onnxrecipe.commands import applying, diffing, examining, folders, inspecting, probing, testing, verifying
from onnxrecipe.commands.diffing import Diff
from onnxrecipe.commands.examining import Examination
from onnxrecipe.commands.inspecting import Inspection
from onnxrecipe.commands.probing import Probe
from onnxrecipe.commands.results import Result
from onnxrecipe.commands.testing import TestRun
from onnxrecipe.commands.verifying import Comparison
from onnxrecipe.diagnosis.examiner import Examiner
from onnxrecipe.errors import InputError, guarded
from onnxrecipe.execution import runtimes
from onnxrecipe.execution.process import Worker
from onnxrecipe.files.reading import title
from onnxrecipe.inputs import array_files
from onnxrecipe.inputs.user_data import UserData
from onnxrecipe.recipe.loader import Reference

PathLike = str | os.PathLike[str]
RuntimeLike = PathLike | runtimes.Function
RecipeLike = PathLike | Mapping[str, object]
ModelLike = PathLike | onnx.ModelProto
Data = array_files.Source | Sequence[array_files.Source] | None


def apply(
    recipe: RecipeLike,
    model: ModelLike,
    output: PathLike | None = None,
    *,
    params: Mapping[str, object] | None = None,
    verify: Mode = "rules",
    dry_run: bool = False,
    inputs: Data = None,
    expect: Data = None,
    strict: bool = False,
    accept_doubts: bool = False,
    force: bool = False,
    runtime: RuntimeLike | None = None,
    runtime_python: PathLike | None = None,
    runtime_tolerance: float | None = None,
    runtime_timeout: float | None = None,
) -> Result:
    """Apply a recipe to a model, which is never changed. The recipe is a path, a bundled name, or a map as in YAML.

    The result goes to `output`; by default, beside a model that is given by its path. For a
    ModelProto without an `output`, nothing is written: read `Result.model`. If the recipe makes several models,
    `output` is a folder, and `Result.models` has them.

    `inputs` are real inputs of the model, and `expect` inputs and outputs that the result has to reproduce: each a
    path, a map of arrays by name, or a list of those. A doubt is refused, unless you `accept_doubts`. With `strict`,
    so is a missing check. `force` replaces an output that is read-only, or a model that no recipe has made.

    With a `runtime`, the files have to be right there. It is a bundled name, a command, or a function that takes a
    model's path and its inputs by name, and returns the outputs.

    Raises FitError if the recipe does not fit the model or a check fails, and InputError for a bad
    call, recipe or file. Either way, nothing is written.
    """
    if verify not in get_args(Mode):
        raise InputError(f"verify is one of {', '.join(get_args(Mode))}, not {verify!r}")
    if not isinstance(params, Mapping | None):
        raise InputError("params is a map from names to values")
    if not isinstance(output, str | os.PathLike | None):
        raise InputError(f"the output is a path, not {type(output).__name__}")
    reference, source = _reference(recipe), _source(model)
    with Worker() as worker:
        if verify != "off":
            worker.start()
        loaded = applying.load_recipe(reference, params or {}).require_steps()
        path = source if isinstance(source, Path) else Path("model")
        [target] = applying.destinations(loaded, [path], None if output is None else os.fspath(output))
        writes = not dry_run and (output is not None or path is source)
        data = UserData(array_files.read_all(inputs), array_files.read_all(expect))
        options = Options(verify, Policy(strict, accept_doubts), data)
        with _examiner(worker, runtime, runtime_python, runtime_tolerance, runtime_timeout) as examiner, guarded(path):
            target_or_none = target if writes else None
            return applying.run(loaded, source, target_or_none, options, worker, force=force, examiner=examiner)


def inspect(model: ModelLike, *, shapes: bool = False) -> Inspection:
    """A model's inputs, outputs, opsets, ops and size. With `shapes`, each node's types and shapes too."""
    source = _source(model)
    with guarded(title(source)):
        return inspecting.summary(source, inspecting.overrides([], [], None), shapes)


def diff(a: ModelLike, b: ModelLike) -> Diff:
    """Compare two models by structure and weights. Inner names, node order and metadata make no difference."""
    first, second = _source(a), _source(b)
    with guarded(f"{title(first)} or {title(second)}"):
        return diffing.diff(first, second)


@overload
def verify(
    a: ModelLike, b: ModelLike, *, inputs: Data = None, tolerance: float | None = None, layers: bool = False
) -> Comparison: ...


@overload
def verify(
    a: ModelLike,
    *,
    runtime: RuntimeLike,
    inputs: Data = None,
    each_node: bool = False,
    save: PathLike | None = None,
    runtime_python: PathLike | None = None,
    runtime_tolerance: float | None = None,
    runtime_timeout: float | None = None,
) -> Examination: ...


def verify(
    a: ModelLike,
    b: ModelLike | None = None,
    *,
    inputs: Data = None,
    tolerance: float | None = None,
    layers: bool = False,
    runtime: RuntimeLike | None = None,
    each_node: bool = False,
    save: PathLike | None = None,
    runtime_python: PathLike | None = None,
    runtime_tolerance: float | None = None,
    runtime_timeout: float | None = None,
) -> Comparison | Examination:
    """Run two models on the same `inputs`, by default seeded ones, and compare their results.

    With `layers`, every tensor that the two share is compared. Raises FitError if they cannot be compared at all.

    Or run one model in a `runtime`, as for `apply`, and find the fewest nodes that it fails on. `each_node` also tests
    each distinct node alone, and `save` writes each fault as a model with its inputs.
    """
    _require_number("the tolerance", tolerance)
    first, data = _source(a), UserData(array_files.read_all(inputs))
    if (b is None) == (runtime is None):
        raise InputError("verify takes two models, or one model and a runtime")
    if b is not None:
        second = _source(b)
        with guarded(f"{title(first)} or {title(second)}"):
            return verifying.verify(first, second, data, tolerance, layers)
    allowed = tolerance if runtime_tolerance is None else runtime_tolerance
    with Worker() as worker, _examiner(worker, runtime, runtime_python, allowed, runtime_timeout) as examiner:
        assert examiner is not None
        with guarded(title(first)):
            return examining.verify(first, examiner, data, each_node, None if save is None else _path(save))


def probe(
    models: ModelLike | Sequence[ModelLike],
    output: PathLike,
    *,
    runtime: RuntimeLike,
    extends: PathLike | None = None,
    inputs: Data = None,
    force: bool = False,
    runtime_python: PathLike | None = None,
    runtime_tolerance: float | None = None,
    runtime_timeout: float | None = None,
) -> Probe:
    """Find what a runtime gets wrong in some models, and write the recipe that makes them right.

    The recipe is written even if some model is left; the result then counts as false. It goes on from an `output` that
    an earlier probe has written, unless you `force` a new start.
    """
    listed = models if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    sources, data = list(map(_source, listed)), UserData(array_files.read_all(inputs))
    base = None if extends is None else os.fspath(extends) if isinstance(extends, str) else str(_path(extends))
    with Worker() as worker, _examiner(worker, runtime, runtime_python, runtime_tolerance, runtime_timeout) as examiner:
        if examiner is None or not sources:
            raise InputError("probe needs a runtime, and at least one model")
        with guarded("the models"):
            return probing.probe(sources, _path(output), base, data, examiner, worker, force=force)


def test(recipe: RecipeLike) -> TestRun:
    """Run the tests of a recipe, or of all recipes in a folder. Raises InputError if one has a mistake."""
    reference = _reference(recipe)
    references: Sequence[Reference] = folders.recipes([reference]) if isinstance(reference, str) else [reference]
    cases = [case for each in references for case in testing.cases(each)]
    with Worker() as worker:
        return TestRun([testing.run(case, worker) for case in cases])


vars(test)["__test__"] = False  # or pytest would run it, in each file that imports it


def _examiner(
    worker: Worker, runtime: object, python: PathLike | None, tolerance: float | None, seconds: float | None
) -> AbstractContextManager[Examiner | None]:
    _require_number("runtime_tolerance", tolerance)
    _require_number("runtime_timeout", seconds)
    if runtime is None:
        return nullcontext()
    command = shlex.quote(os.fspath(runtime)) if isinstance(runtime, os.PathLike) else runtime
    if not isinstance(command, str) and not callable(command):
        raise InputError(f"the runtime is a bundled name, a command or a function, not {type(runtime).__name__}")
    choice = examining.Choice(command, None if python is None else _path(python), tolerance, seconds)
    return choice.examiner(worker, lambda _: None)


def _require_number(what: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and value >= 0):
        raise InputError(f"{what} is a number of at least 0, not {value!r}")


def _path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a path is needed, not {type(path).__name__}")
    return Path(path)


def _reference(recipe: object) -> Reference:
    if not isinstance(recipe, str | os.PathLike | Mapping):
        raise InputError(f"the recipe is a path, a bundled name or a map, not {type(recipe).__name__}")
    return recipe if isinstance(recipe, Mapping) else os.fspath(recipe)


def _source(model: object) -> Path | onnx.ModelProto:
    if not isinstance(model, str | os.PathLike | onnx.ModelProto):
        raise InputError(f"the model is a path or a ModelProto, not {type(model).__name__}")
    return model if isinstance(model, onnx.ModelProto) else Path(model)
