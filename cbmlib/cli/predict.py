"""`cbmlib predict`: the concepts and the class of images."""

from pathlib import Path
from typing import Annotated

import typer

from cbmlib.cli import options


def predict(
    run: options.Run,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Files or folders.")],
    out: Annotated[Path | None, typer.Option(help="A .csv, .tsv or .xlsx; else print.")] = None,
    corrections: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="CONCEPT=VALUE", help="Correct a concept; repeatable."),
    ] = None,
    device: options.Device = None,
) -> None:
    """Predict the concepts and the class of images."""
    from cbmlib.model import load
    from cbmlib.tables.spreadsheet import SUFFIXES, write_spreadsheet

    if out:
        options.check_out(out, SUFFIXES)
    table = load(run, device=device).predict(images, options.pairs(corrections, "--set"))
    if out:
        write_spreadsheet(table, out)
    typer.echo(f"Wrote {out}." if out else table.round(3).to_string(index=False))
