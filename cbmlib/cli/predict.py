"""`cbmlib predict`: the concepts and the class of images."""

from pathlib import Path
from typing import Annotated

import typer

import cbmlib
from cbmlib.cli import options, outputs
from cbmlib.errors import InputError


def predict(
    run: options.Run,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Files or folders.")],
    out: Annotated[Path | None, typer.Option(help="A .csv, .tsv or .xlsx; else print.")] = None,
    corrections: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="CONCEPT=VALUE", help="Correct a concept; repeatable."),
    ] = None,
    roi: Annotated[
        str | None,
        typer.Option(metavar="'X Y'", help="For one image: a click, a box or a mask to look at."),
    ] = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Predict the concepts and the class of images."""
    from cbmlib.data.folders import find_images
    from cbmlib.data.roi import as_roi
    from cbmlib.storage.description import read_description, schema_of
    from cbmlib.tables.spreadsheet import SUFFIXES, write_spreadsheet
    from cbmlib.training.arguments import check_device_name

    check_device_name(device)
    saved, values = read_description(run), options.pairs(corrections, "--set")
    schema = schema_of(saved)
    schema.codes(values)
    if out:
        columns = 0 if saved["method"] == "blackbox" else len(schema.bit_names)
        outputs.check_out(
            out, SUFFIXES, overwrite, lambda path: outputs.holds_predictions(path, columns)
        )
    files = find_images(images)
    if roi is not None and len(files) > 1:
        raise InputError(f"--roi is a place in one image, and {len(files)} are given. Name one.")
    place = None if roi is None else as_roi(roi)

    table = cbmlib.load(run, device=device).predict(files, values, place)
    if out:
        write_spreadsheet(table, out)
    typer.echo(f"Wrote {out}." if out else table.round(3).to_string(index=False))
