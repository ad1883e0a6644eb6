"""The commands that look at models."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from onnxrecipe.cli import runtimes
from onnxrecipe.errors import FitError, InputError, guarded
from onnxrecipe.execution.process import Worker
from onnxrecipe.report import terminal


def inspect(
    model: Path,
    shapes: Annotated[bool, typer.Option("--shapes", help="Show every node's shapes.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="NAME=SHAPE", help="Try a shape, such as x=1,8,80. The only input needs no name."
        ),
    ] = None,
    dims: Annotated[
        list[str] | None, typer.Option("--dim", metavar="NAME=SIZE", help="Try a size for a named dim.")
    ] = None,
    batch: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Try a batch: a number, or a word for a dynamic one.")
    ] = None,
    graph: Annotated[bool, typer.Option("--graph", help="Print every node, in the language of patterns.")] = False,
    around: Annotated[
        str | None,
        typer.Option(metavar="NODE", help="Print a node's neighbourhood as a pattern. A tensor or an op does too."),
    ] = None,
    depth: Annotated[int, typer.Option(min=0, max=50, help="How far --around reaches.")] = 1,
) -> None:
    """Show a model's inputs, outputs, ops and shapes."""
    from onnxrecipe.commands import inspecting
    from onnxrecipe.report import text

    with guarded(model):
        if (graph or around is not None) and (as_json or shapes or inputs or dims or batch or (graph and around)):
            raise InputError(f"{'--graph' if graph else '--around'} prints a pattern, and takes no such other option")
        if graph or around is not None:
            for line in inspecting.graph(model) if around is None else inspecting.around(model, around, depth):
                terminal.say(line)
            return
        found = inspecting.summary(model, inspecting.overrides(inputs or [], dims or [], batch), shapes)
        if as_json:
            terminal.write(inspecting.as_json(found))
        else:
            text.inspected(found)


def diff(
    a: Path,
    b: Path,
    limit: Annotated[int, typer.Option(min=1, help="Edits to show, and lines in each section.")] = 40,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="Write a recipe that turns the first into the second.")
    ] = None,
) -> None:
    """Compare two models by structure. Exits 1 if they differ; with --recipe, if that cannot be written."""
    from onnxrecipe.commands import diffing
    from onnxrecipe.report import text

    if recipe:
        from onnxrecipe.commands import drafting

        drafting.require_free(recipe, {a, b})
    with guarded(f"{a} or {b}"):
        found = diffing.diff(a, b)
    text.differences(found, limit)
    if recipe is None:
        raise typer.Exit(int(not found.same))
    if found.same:
        raise FitError("no recipe was written, since there is nothing to do")
    with guarded(f"{a} or {b}"):
        notes = drafting.write(a, b, recipe)
    for note in notes:
        terminal.say(f"note: {note}", "yellow")
    terminal.say(f"wrote {recipe}, which turns {a} into {b}")


def verify(
    a: Path,
    b: Annotated[Path | None, typer.Argument(help="The other model, unless there is a --runtime.")] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Inputs: .npz, .npy, .pb or a test_data_set folder. Default: seeded values."),
    ] = None,
    tolerance: Annotated[float | None, typer.Option(min=0, help="Default: 1e-3; more with float16.")] = None,
    layers: Annotated[
        bool, typer.Option("--layers", help="Show the error, cosine and signal-to-noise ratio of every shared tensor.")
    ] = False,
    runtime: runtimes.Runtime = None,
    each_node: Annotated[bool, typer.Option("--each-node", help="Also test each distinct node alone there.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="PIECE.onnx", help="Write the nodes that fail there, with their inputs.")
    ] = None,
    runtime_python: runtimes.Python = None,
    runtime_tolerance: runtimes.Tolerance = None,
    runtime_timeout: runtimes.Timeout = None,
) -> None:
    """Compare two models by their results, or one with what a runtime makes of it. Exits 1 if they differ."""
    if (b is None) == (runtime is None):
        raise InputError("verify takes two models, or one model and --runtime")
    if (runtime and layers) or (b and (each_node or save)):
        raise InputError("--layers is for two models, and --each-node and --save are for a --runtime")
    from onnxrecipe.commands import examining, verifying
    from onnxrecipe.inputs import array_files, user_data
    from onnxrecipe.report import text

    data = user_data.UserData(array_files.read_all(inputs))
    if b is not None:
        with guarded(f"{a} or {b}"):
            comparison = verifying.verify(a, b, data, tolerance, layers)
        text.compared(comparison)
        raise typer.Exit(int(not comparison.same))
    allowed = tolerance if runtime_tolerance is None else runtime_tolerance
    with (
        Worker() as worker,
        terminal.progress(a.name) as progress,
        runtimes.examiner(
            worker, terminal.counting(progress), runtime, runtime_python, allowed, runtime_timeout
        ) as examiner,
        guarded(a),
    ):
        assert examiner is not None
        found = examining.verify(a, examiner, data, each_node, save)
    text.examined(found)
    raise typer.Exit(int(not found))
