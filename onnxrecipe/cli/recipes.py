"""The commands that take a recipe."""

from __future__ import annotations

import gc
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxrecipe import bundle
from onnxrecipe.cli import runtimes
from onnxrecipe.errors import Error, InputError, count, guarded
from onnxrecipe.execution.process import Worker
from onnxrecipe.report import terminal

if TYPE_CHECKING:
    from onnxrecipe.commands.results import Result


def _bundled_names(incomplete: str) -> list[str]:
    return [name for name in bundle.recipes() if name.startswith(incomplete)]


class Verify(StrEnum):
    rules = "rules"
    full = "full"
    off = "off"


def _recipe_argument(metavar: str | None = None, help_text: str = "A path, or the name of a bundled recipe.") -> object:
    return typer.Argument(metavar=metavar, help=help_text, autocompletion=_bundled_names, show_default=False)


Recipe = Annotated[str, _recipe_argument()]
Recipes = Annotated[list[str], _recipe_argument("RECIPE...", "Paths, folders, or names of bundled recipes.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Set a parameter. Repeat it for several.")
]


def _params(settings: list[str] | None) -> dict[str, str]:
    params: dict[str, str] = {}
    for setting in settings or ():
        name, equals, value = setting.partition("=")
        if not equals or name.strip() in params:
            raise InputError(f"--set {name} is given twice" if equals else f'--set takes NAME=VALUE, not "{setting}"')
        params[name.strip()] = value
    return params


def apply(
    recipe: Recipe,
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="The models. They are never changed.", show_default=False)
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file or a folder. Default: MODEL_STEM.RECIPE_NAME.onnx beside the model.",
        ),
    ] = None,
    settings: Settings = None,
    verify: Annotated[
        Verify, typer.Option(help="rules covers each match by a run; full compares even a large model as a whole.")
    ] = Verify.rules,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Do and check everything, and write no model.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Write no model, and exit 1 unless the output holds the result already.")
    ] = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a report: .html to read, .md for a pull request, .json for scripts."),
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Real inputs to check on too: .npz, .npy, .pb or a test_data_set folder."),
    ] = None,
    expect: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Inputs and outputs that the result has to reproduce, in the same forms."),
    ] = None,
    accept_doubts: Annotated[
        bool, typer.Option("--accept-doubts", help="Write a result that rests on a guess, and record that in it.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Refuse what was not checked, and any doubt.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace an output that is read-only, or a model that no recipe has made.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show each step and each check.")] = False,
    runtime: runtimes.Runtime = None,
    runtime_python: runtimes.Python = None,
    runtime_tolerance: runtimes.Tolerance = None,
    runtime_timeout: runtimes.Timeout = None,
) -> None:
    """Apply a recipe to models."""
    if others := [str(model) for model in models if str(model) in bundle.recipes() and not model.exists()]:
        hint = f"To apply several, write one recipe with the step `- use: [{', '.join([recipe, *others])}]`."
        raise InputError(f"{others[0]} is a recipe, not a model", hint=hint)
    with Worker() as worker:
        if verify != Verify.off:
            worker.start()  # its imports run beside ours
        from onnxrecipe.checks.report import Policy
        from onnxrecipe.checks.verifier import Options
        from onnxrecipe.commands import applying
        from onnxrecipe.inputs import array_files, user_data
        from onnxrecipe.report import applied

        loaded = applying.load_recipe(recipe, _params(settings)).require_steps()
        targets = applying.destinations(loaded, models, output)
        data = user_data.UserData(array_files.read_all(inputs), array_files.read_all(expect))
        options = Options(verify.value, Policy(strict, accept_doubts), data)
        if report:
            from onnxrecipe.report import files

            files.check_destination(report, {*loaded.files, *models, *targets, *data.files})
        of_runtime = runtime, runtime_python, runtime_tolerance, runtime_timeout
        outcomes: list[tuple[Path, Result | Error]] = []
        for model, target in zip(models, targets, strict=True):
            if outcomes:
                gc.collect()
            try:
                with (
                    terminal.progress(model.name) as progress,
                    runtimes.examiner(worker, terminal.counting(progress), *of_runtime) as examiner,
                    guarded(model),
                ):
                    result = applying.run(
                        loaded,
                        model,
                        None if dry_run and not check else target,
                        options,
                        worker,
                        other_inputs=models,
                        only_check=check,
                        force=force,
                        examiner=examiner,
                        progress=progress,
                    )
            except Error as error:
                terminal.error(error, f"Nothing was written{f' for {model}' if len(models) > 1 else ''}.")
                outcomes.append((model, error))
                continue
            applied.show(f"{loaded.name} on {model}", result, verbose)
            if verify == Verify.off:
                terminal.say("not checked: the results, since --verify is off", "yellow")
            if check:
                terminal.say(f"{target} is up to date")
            else:
                terminal.say(f"a dry run: would write {target}" if dry_run else f"wrote {_written(result)}")
            outcomes.append((model, result))
    if report:
        files.write(report, loaded, outcomes)
    statuses = [outcome.exit_status for _, outcome in outcomes if isinstance(outcome, Error)]
    summary = f"{len(models) - len(statuses)} done, {len(statuses)} failed"
    if len(models) > 1:
        terminal.say(summary)
    if terminal.lost_output():
        terminal.say(f"standard output is closed or full, so the report is lost: {summary}", "red", err=True)
    raise typer.Exit(max(statuses, default=0))


def _written(result: Result) -> str:
    if result.parts:
        return f"{count(len(result.files), 'file')} to {result.output}"
    return " and ".join(map(str, result.files))


def explain(
    recipe: Recipe,
    model: Path,
    settings: Settings = None,
    limit: Annotated[int, typer.Option(min=1, help="Matches, and kinds of miss, to show for each rule.")] = 8,
) -> None:
    """Show where each rule matches and why it misses elsewhere, and what does not fit a target."""
    from onnxrecipe.commands import applying
    from onnxrecipe.report import text

    with guarded(model):
        session, error = applying.explain(applying.load_recipe(recipe, _params(settings)).require_steps(), model)
    text.explained(session, limit)
    if error:
        raise error


def check(
    recipes: Recipes,
    any_yaml: Annotated[
        bool, typer.Option("--any-yaml", help="Pass over files that are no recipes, even if none of them is one.")
    ] = False,
) -> None:
    """Report every mistake in recipes, without a model."""
    from onnxrecipe.commands import applying, folders, testing

    status, found = 0, folders.recipes(recipes)
    others = [each for each in found if each not in bundle.names() and folders.is_something_else(Path(each))]
    for recipe in found:
        if recipe in others and (any_yaml or len(others) < len(found)):
            terminal.say(f"{recipe}: passed over, since it is no recipe")
            continue
        try:
            testing.cases(recipe)
            for warning in applying.load_recipe(recipe, None).warnings:
                terminal.say(f"warning: {warning}", "yellow")
            terminal.say(f"{recipe}: ok")
        except Error as error:
            terminal.error(error)
            status = error.exit_status
    raise typer.Exit(status)


def test(
    recipes: Recipes,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE.xml", help="Also write the verdicts as JUnit XML.")
    ] = None,
) -> None:
    """Run the tests in recipes."""
    from onnxrecipe.commands import folders, testing
    from onnxrecipe.files import writing
    from onnxrecipe.report import junit as xml
    from onnxrecipe.report import text

    if junit and junit.suffix.lower() != ".xml":  # as when it has taken the name of a recipe for its own
        raise InputError(f"--junit takes an .xml file, not {junit}")
    if junit:
        writing.check_destination(junit, set())
    status, verdicts, unloaded = 0, [], []
    found = folders.recipes(recipes)
    with Worker() as worker:
        for recipe in found:
            try:
                cases = testing.cases(recipe)
            except Error as error:
                terminal.error(error)
                status = error.exit_status
                unloaded.append(testing.Verdict(recipe, "the recipe loads", error.place, error.lines()))
                continue
            terminal.say(f"{recipe}: {count(len(cases), 'test')}", "bold" if cases else "yellow")
            for case in cases:
                verdicts.append(testing.run(case, worker))
                text.tested(verdicts[-1])
    if not verdicts and not status and found != recipes:
        terminal.say("no recipe in these folders has a test", "red", err=True)
        status = 1
    if junit:
        xml.write(junit, [*unloaded, *verdicts])
    failed = sum(bool(verdict.failures) for verdict in verdicts)
    if unchecked := sum(bool(verdict.unchecked) for verdict in verdicts):
        terminal.say(f"warning: in {count(unchecked, 'test')}, some results were not checked", "yellow")
    broken = f"; {count(len(unloaded), 'recipe')} could not be loaded" if unloaded else ""
    terminal.say(f"{len(verdicts) - failed} passed, {failed} failed{broken}")
    raise typer.Exit(status or int(failed > 0))


def fetch(recipes: Recipes, settings: Settings = None) -> None:
    """Get the git repositories that recipes name. No other command uses the network."""
    from onnxrecipe.commands import fetching, folders
    from onnxrecipe.recipe.repositories import Pin

    status, seen = 0, set()

    def tell(pin: Pin, is_new: bool) -> None:
        if pin not in seen:
            terminal.say(f"{'fetched' if is_new else 'already fetched'}: {pin.shown_url} at {pin.rev}")
        seen.add(pin)

    for recipe in folders.recipes(recipes):
        try:
            fetching.fetch(recipe, _params(settings) or None, tell)
        except Error as error:
            terminal.error(error)
            status = error.exit_status
    if not seen and not status:
        terminal.say("there is nothing to fetch: no recipe names a repository")
    raise typer.Exit(status)


def new(name: Annotated[str, typer.Argument(help="NAME.yaml is written.", show_default=False)]) -> None:
    """Write a short recipe to start from."""
    from onnxrecipe.commands import authoring

    path = authoring.new(name)
    terminal.say(f"wrote {path}; `onnxrecipe test {path}` runs its tests")


def list_(recipe: Annotated[str | None, _recipe_argument()] = None) -> None:
    """List the bundled recipes by problem, or the parameters of one."""
    from onnxrecipe.commands import applying, authoring
    from onnxrecipe.report import text

    if recipe is None:
        text.listed(authoring.catalogue())
    else:
        text.described(applying.load_recipe(recipe, None))
