"""The command line. Each command imports what it needs, so that `--help` starts at once."""

import atexit
import errno
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from pathlib import Path

import typer

from cbmlib.errors import InputError, TrainingError
from cbmlib.workbench.cli import (
    adapt,
    compare,
    doctor,
    inspect,
    label,
    predict,
    report,
    review,
    suggest,
    sweep,
    train,
)

app = typer.Typer(
    help="Concept bottleneck models from a folder of scans and a half-filled spreadsheet.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _expanding_home(command: Callable[..., None]) -> Callable[..., None]:
    """A shell leaves the ~ in `--out=~/run` and in a quoted path, and Windows leaves every one."""

    def expanded(value: object) -> object:
        if isinstance(value, list):
            return [expanded(each) for each in value]
        return Path(os.path.expanduser(value)) if isinstance(value, Path) else value  # noqa: PTH111

    @wraps(command)
    def run(**arguments: object) -> None:
        command(**{name: expanded(value) for name, value in arguments.items()})

    return run


for command in (
    inspect.inspect,
    train.train,
    predict.predict,
    report.report,
    report.evaluate,
    adapt.adapt,
    compare.compare,
    suggest.suggest,
    label.label,
    review.review,
    sweep.sweep,
    doctor.doctor,
):
    app.command()(_expanding_home(command))


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and show what went wrong as a message instead of a trace."""
    if arguments is None:  # the process is ours
        # Importing torch makes millions of lasting objects, and searching them takes seconds.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        # Windows writes redirected output in a code page, which may lack a column's letters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
    shown = set()

    def show_once(message: object, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            typer.echo(f"Warning: {message}", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = show_once
        try:
            app(arguments, prog_name="cbmlib")
        except (InputError, TrainingError, OSError) as error:
            typer.echo(f"Error: {_in_words(error)}", err=True)
            sys.exit(1)


def _in_words(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    file = error.filename or "a file"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"The disk is full, so {file} could not be written. Earlier files are whole. Free "
            "some space, and repeat the command."
        )
    return (
        f"Cannot use {file}: {error.strerror}. Close it if it is open, or check the path and its "
        "permissions."
    )
