"""The functions of the package: each checks what a program has passed, and runs one command."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

import onnx

from onnxrecipe.checks.report import Policy
from onnxrecipe.checks.verifier import Mode, Options
from onnxrecipe.commands import applying, diffing, folders, inspecting, testing, verifying
from onnxrecipe.commands.applying import Result
from onnxrecipe.commands.diffing import Diff
from onnxrecipe.commands.inspecting import Inspection
from onnxrecipe.commands.testing import TestRun
from onnxrecipe.commands.verifying import Comparison
from onnxrecipe.errors import InputError, guarded
from onnxrecipe.execution.process import Worker
from onnxrecipe.files.reading import title
from onnxrecipe.inputs import array_files
from onnxrecipe.inputs.user_data import UserData
from onnxrecipe.recipe.loader import Reference

RecipeLike = str | os.PathLike[str] | Mapping[str, object]
ModelLike = str | os.PathLike[str] | onnx.ModelProto
Data = array_files.Source | Sequence[array_files.Source] | None


def apply(
    recipe: RecipeLike,
    model: ModelLike,
    output: str | os.PathLike[str] | None = None,
    *,
    params: Mapping[str, object] | None = None,
    verify: Mode = "rules",
    dry_run: bool = False,
    inputs: Data = None,
    expect: Data = None,
    strict: bool = False,
    accept_doubts: bool = False,
    force: bool = False,
) -> Result:
    """Apply a recipe to a model, which is never changed. The recipe is a path, a bundled name, or a map as in YAML.

    The result goes to `output`; by default, beside a model that is given by its path. For a
    ModelProto without an `output`, nothing is written: read `Result.model`.

    `inputs` are real inputs of the model, and `expect` inputs and outputs that the result has to reproduce: each a
    path, a map of arrays by name, or a list of those. A doubt is refused, unless you `accept_doubts`. With `strict`,
    so is a missing check. `force` replaces an output that is read-only, or a model that no recipe has made.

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
        with guarded(path):
            return applying.run(loaded, source, target if writes else None, options, worker, force=force)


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


def verify(
    a: ModelLike, b: ModelLike, *, inputs: Data = None, tolerance: float | None = None, layers: bool = False
) -> Comparison:
    """Run two models on the same `inputs`, by default seeded ones, and compare their results.

    With `layers`, every tensor that the two share is compared. Raises FitError if they cannot be compared at all.
    """
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise InputError(f"the tolerance is a number of at least 0, not {tolerance!r}")
    first, second = _source(a), _source(b)
    with guarded(f"{title(first)} or {title(second)}"):
        return verifying.verify(first, second, UserData(array_files.read_all(inputs)), tolerance, layers)


def test(recipe: RecipeLike) -> TestRun:
    """Run the tests of a recipe, or of all recipes in a folder. Raises InputError if one has a mistake."""
    reference = _reference(recipe)
    references: Sequence[Reference] = folders.recipes([reference]) if isinstance(reference, str) else [reference]
    cases = [case for each in references for case in testing.cases(each)]
    with Worker() as worker:
        return TestRun([testing.run(case, worker) for case in cases])


vars(test)["__test__"] = False  # or pytest would run it, in each file that imports it


def _reference(recipe: object) -> Reference:
    if not isinstance(recipe, str | os.PathLike | Mapping):
        raise InputError(f"the recipe is a path, a bundled name or a map, not {type(recipe).__name__}")
    return recipe if isinstance(recipe, Mapping) else os.fspath(recipe)


def _source(model: object) -> Path | onnx.ModelProto:
    if not isinstance(model, str | os.PathLike | onnx.ModelProto):
        raise InputError(f"the model is a path or a ModelProto, not {type(model).__name__}")
    return model if isinstance(model, onnx.ModelProto) else Path(model)
