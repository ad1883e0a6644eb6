"""The command line. Commands import what they need when they run, so that `--help` is quick."""

from __future__ import annotations

import errno
import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from onnxrecipe.cli import deferred, models, recipes, runtimes
from onnxrecipe.errors import Error, InputError
from onnxrecipe.report import terminal

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(recipes.apply)
app.command()(recipes.explain)
app.command()(recipes.check)
app.command()(recipes.test)
app.command()(recipes.fetch)
app.command()(recipes.new)
app.command("list")(recipes.list_)
app.command()(models.inspect)
app.command()(models.diff)
app.command()(models.verify)
app.command()(runtimes.probe)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        terminal.say(f"onnxrecipe {metadata.version('onnxrecipe')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Edit ONNX models with YAML recipes.

    Exit status: 0 done; 1 the recipe does not fit the model, or a check failed; 2 a bad call, recipe or file.
    """


def main() -> None:
    deferred.postpone_sympy()
    # As numpy is imported, here and in the worker, the idle threads of its OpenBLAS would spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")  # 2 to this power, in cycles
    gc.disable()  # it would only scan the imports and the graph, over and over
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for number in signal.valid_signals():
        if getattr(number, "name", "") in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)  # so that drafts are cleaned up
    try:
        app(prog_name="onnxrecipe")
    except Error as error:
        terminal.error(error)
        sys.exit(error.exit_status)
    except OSError as error:
        if error.errno != errno.ENOSPC:  # as from printing the help, which does not go through `terminal`
            raise
        terminal.give_up(error)
        sys.exit(InputError.exit_status)
    except SystemExit as stop:
        sys.exit(stop.code or (InputError.exit_status if terminal.lost_output() else 0))
    finally:
        gc.freeze()  # and no last scan on the way out
