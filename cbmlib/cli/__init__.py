"""The command line. Each command imports what it needs, so that `--help` starts at once."""

import sys
import warnings

import typer

from cbmlib.cli import inspect, predict, report, suggest, sweep, train
from cbmlib.errors import InputError, TrainingError

app = typer.Typer(
    help="Concept bottleneck models from a folder of scans and a half-filled spreadsheet.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for command in (
    inspect.inspect,
    train.train,
    predict.predict,
    report.report,
    suggest.suggest,
    sweep.sweep,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and show what went wrong as a message instead of a trace."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
        try:
            app(arguments, prog_name="cbmlib")
        except (InputError, TrainingError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            sys.exit(1)
