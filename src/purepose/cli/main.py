"""The entry point. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Annotated, NoReturn

import typer

from purepose.cli import bop, nocs
from purepose.cli.ablate import ablate
from purepose.cli.app import app as page
from purepose.cli.calibrate import calibrate
from purepose.cli.estimate import estimate
from purepose.cli.example import example
from purepose.cli.export import export
from purepose.cli.inspect import inspect
from purepose.cli.onboard import onboard
from purepose.cli.render import render
from purepose.cli.shapes import shapes
from purepose.cli.streams import configure_encoding_errors, flush_or_discard_stdout
from purepose.cli.strict_command import StrictCommand
from purepose.cli.track import track
from purepose.cli.train import train
from purepose.errors import InputError, first_line
from purepose.memory_errors import is_out_of_memory

app = typer.Typer(
    help="The 6D pose of an object, from its CAD model and a photo.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    estimate, track, onboard, train, inspect, calibrate, page, export, render, example, shapes, ablate
):  # fmt: skip
    app.command(cls=StrictCommand)(command)
app.add_typer(bop.app, name="bop")
app.add_typer(nocs.app, name="nocs")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"purepose {version('purepose')}")
        raise typer.Exit


@app.callback()
def _add_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    configure_encoding_errors()
    try:
        app(prog_name="purepose")
    except InputError as error:
        flush_or_discard_stdout()
        _exit_with_error(str(error), 2)
    except Exception as error:
        if is_out_of_memory(error):
            _exit_with_error(f"out of memory ({first_line(error)})", 1)
        if isinstance(error, OSError):
            context = "" if flush_or_discard_stdout() else "cannot write to stdout: "
            _exit_with_error(f"{context}{error}", 1)
        raise


def _exit_with_error(message: str, exit_status: int) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    sys.exit(exit_status)
