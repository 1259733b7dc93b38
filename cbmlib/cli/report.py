"""`cbmlib report`: one page on a run."""

from pathlib import Path
from typing import Annotated

import typer

from cbmlib.cli import options


def report(
    run: options.Run,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    table: options.MovedTable = None,
    images: options.MovedImages = None,
    device: options.Device = None,
) -> None:
    """Write one HTML file on how a run does on its test images."""
    from cbmlib.model import load
    from cbmlib.report import write_report
    from cbmlib.study.runs import read_record

    options.check_out(out, [".html", ".htm"])
    write_report(load(run, device=device), read_record(run, table, images).held_out(), out)
    typer.echo(f"Wrote {out}.")
