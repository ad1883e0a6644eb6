"""The options that name the user's runtime, and `probe`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from onnxrecipe import bundle, limits
from onnxrecipe.errors import InputError, guarded
from onnxrecipe.execution.process import Worker
from onnxrecipe.report import terminal

if TYPE_CHECKING:
    from onnxrecipe.diagnosis.examiner import Examiner

_HELP = f"A command that takes MODEL INPUTS.npz OUTPUTS.npz, or one of: {', '.join(bundle.runtimes())}."
Runtime = Annotated[str | None, typer.Option(metavar="R", help=_HELP, show_default=False)]
Python = Annotated[Path | None, typer.Option(metavar="PATH", help="The Python that has a bundled runtime.")]
Tolerance = Annotated[
    float | None, typer.Option(metavar="T", min=0, help="Default: 0.002. For a runtime in float16, try 0.02.")
]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", min=0.1, help=f"For one call. Default: {limits.RUNTIME_SECONDS}.")
]


def examiner(
    worker: Worker,
    on_call: Callable[[str], None],
    runtime: str | None,
    python: Path | None,
    tolerance: float | None,
    seconds: float | None,
) -> AbstractContextManager[Examiner | None]:
    if runtime is None:
        if (python, tolerance, seconds) != (None, None, None):
            raise InputError("--runtime-python, --runtime-tolerance and --runtime-timeout go with --runtime")
        return nullcontext()
    from onnxrecipe.commands import examining

    return examining.Choice(runtime, python, tolerance, seconds).examiner(worker, on_call)


def probe(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", show_default=False)],
    runtime: Annotated[str, typer.Option(metavar="R", help=_HELP, show_default=False)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.yaml", help="The recipe to write.")],
    extends: Annotated[str | None, typer.Option(metavar="TARGET", help="A target to start from.")] = None,
    inputs: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Real inputs, for the models that take them.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Start anew, whatever the output holds.")] = False,
    runtime_python: Python = None,
    runtime_tolerance: Tolerance = None,
    runtime_timeout: Timeout = None,
) -> None:
    """Find what a runtime gets wrong in models, and write the target that makes them right. Exits 1 if some is left."""
    with Worker() as worker:
        worker.start()
        from onnxrecipe.commands import probing
        from onnxrecipe.inputs import array_files, user_data
        from onnxrecipe.report import text

        data = user_data.UserData(array_files.read_all(inputs))
        of_runtime = runtime, runtime_python, runtime_tolerance, runtime_timeout
        with (
            terminal.progress("probing") as progress,
            examiner(worker, terminal.counting(progress), *of_runtime) as asking,
            guarded("the models"),
        ):
            assert asking is not None
            found = probing.probe(models, output, extends, data, asking, worker, force=force, tell=terminal.say)
    text.probed(found, list(map(str, models)))
    raise typer.Exit(int(not found))
