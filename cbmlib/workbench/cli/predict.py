"""`cbmlib predict`: the concepts and the class of images, or of a table's cases."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cbmlib._storage.outputs import Output
from cbmlib.errors import InputError
from cbmlib.workbench.cli import options


@options.reads_a_table("images", "image", "sheet", "encoding", "unit", "skip_missing")
def predict(
    *,
    folder: options.RunFolder,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="Files or folders, or one table.")
    ],
    out: Annotated[Path | None, typer.Option(help="A .csv, .tsv or .xlsx; else print.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="CONCEPT=VALUE", help="Correct a concept; repeatable."),
    ] = None,
    corrections: Annotated[
        Path | None, typer.Option(metavar="SHEET", help="Corrections, with a row for each image.")
    ] = None,
    roi: Annotated[
        str | None,
        typer.Option(metavar="'X Y'", help="For one image: a click, a box or a mask to look at."),
    ] = None,
    propagate: options.Propagate = False,
    diagnose_all: options.DiagnoseAll = False,
    how_to_read: dict[str, Any],
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Predict the concepts and the class of images, or of the cases in a table."""
    from cbmlib.data.roi import as_roi
    from cbmlib.workbench.runs.run import Run
    from cbmlib.workbench.runs.second_table import image_column, read_inputs, units_of
    from cbmlib.workbench.tables.corrections import PROPAGATE, read_corrections
    from cbmlib.workbench.tables.spreadsheet import SUFFIXES, as_spreadsheet
    from cbmlib.workbench.tables.unlabeled import UnlabeledTable, read_unlabeled

    run = Run(folder)
    schema = run.schema
    values = options.pairs(settings, "--set")
    schema.codes(values)
    unit = how_to_read.pop("unit", None)
    table, files, images = read_inputs(run, inputs, **how_to_read)
    table = table or UnlabeledTable.of_files(files)
    subject = run.subject("predict", sorted(file.resolve() for file in files))
    read = [*inputs, corrections or "", *run.files()]
    output = Output.file(out, SUFFIXES, subject, overwrite, read) if out else None
    units = units_of(run, table, unit)
    if roi is not None and len(files) > 1:
        raise InputError(f"--roi is a place in one image, and {len(files)} are given. Name one.")

    own: list[dict[str, object]] = [{} for _ in files]
    rois: list[Any] = [None] * len(files)
    if corrections:
        title = image_column(run, corrections, None, None)
        skip = "skip_missing" in how_to_read
        fixes = read_unlabeled(corrections, images, image=title, skip_missing=skip)
        own, rois = read_corrections(fixes, files, schema, images)
        propagate = propagate or any(fixes.column(PROPAGATE) or [])
    # A row's own correction wins over one for all rows.
    everywhere = {schema.names[schema.index(name)]: value for name, value in values.items()}
    each: list[Any] = [everywhere | row for row in own]
    rois = rois if roi is None else [as_roi(roi)]

    from cbmlib.workbench.runs.case_sheet import case_sheet  # torch, after the checks

    result = case_sheet(run.model(device), table, each, rois, propagate, units, diagnose_all)
    if output:
        output.write(as_spreadsheet(result, output.path))
    typer.echo(f"Wrote {out}." if out else result.round(3).to_string(index=False, na_rep=""))
