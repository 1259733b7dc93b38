"""`cbmlib report`: one page on a run."""

from pathlib import Path
from typing import Annotated

import typer

import cbmlib
from cbmlib.cli import options, outputs


def report(
    run: options.Run,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    table: options.MovedTable = None,
    images: options.MovedImages = None,
    codebook: options.MovedCodebook = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write one HTML file on how a run does on its test images."""
    from cbmlib.storage.description import read_description
    from cbmlib.study.record import read_record
    from cbmlib.training.arguments import check_device_name

    check_device_name(device)
    outputs.check_out(out, [".html", ".htm"], overwrite, outputs.is_report)
    read_description(run)
    test = read_record(run, table, images, codebook=codebook).held_out()

    cbmlib.report.write_report(cbmlib.load(run, device=device), test, out)
    typer.echo(f"Wrote {out}.")
