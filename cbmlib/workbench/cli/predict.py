"""`cbmlib predict`: the concepts and the class of images, or of a table's cases."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cbmlib
from cbmlib.errors import InputError
from cbmlib.workbench.cli import options, outputs

if TYPE_CHECKING:
    from cbmlib.workbench.tables.unlabeled import UnlabeledTable


def predict(
    run: options.Run,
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
    images: options.Images = None,
    image: options.Column = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Predict the concepts and the class of images, or of the cases in a table."""
    from cbmlib._storage.description import read_description, schema_of
    from cbmlib.data.roi import as_roi
    from cbmlib.training._arguments import check_device_name
    from cbmlib.workbench.runs.case_sheet import CHECK, case_sheet
    from cbmlib.workbench.runs.second_table import image_column
    from cbmlib.workbench.tables.corrections import read_corrections
    from cbmlib.workbench.tables.spreadsheet import SUFFIXES, write_spreadsheet
    from cbmlib.workbench.tables.unlabeled import read_unlabeled

    check_device_name(device)
    saved, values = read_description(run), options.pairs(settings, "--set")
    schema = schema_of(saved)
    schema.codes(values)
    if out:
        outputs.check_out(
            out, SUFFIXES, overwrite, lambda path: outputs.holds_predictions(path, saved)
        )
    table, files, folder = read_inputs(run, inputs, images, image, sheet, encoding)
    if roi is not None and len(files) > 1:
        raise InputError(f"--roi is a place in one image, and {len(files)} are given. Name one.")

    own: list[dict[str, object]] = [{} for _ in files]
    places: list[Any] = [None] * len(files)
    if corrections:
        image = image_column(run, corrections, None, None)
        fixes = read_unlabeled(corrections, folder, image=image)
        own, places = read_corrections(fixes, files, schema, folder)
    # A row's own correction wins over one for all rows.
    everywhere = {schema.names[schema.index(name)]: value for name, value in values.items()}
    each: list[Any] = [everywhere | row for row in own]
    places = places if roi is None else [as_roi(roi)]

    model = cbmlib.load(run, device=device)
    if table:
        result = case_sheet(model, table, each, places)
    else:
        result = model.predict(files, each if any(each) else None, places if any(places) else None)
    if out:
        write_spreadsheet(result, out)
    shown = result.drop(columns=CHECK) if table else result
    typer.echo(f"Wrote {out}." if out else shown.round(3).to_string(index=False))


def read_inputs(
    run: Path,
    inputs: list[Path],
    images: Path | None,
    image: str | None,
    sheet: str | None,
    encoding: str | None,
) -> tuple["UnlabeledTable | None", list[Path], Path]:
    """The table if one is given, the image files, and the folder from which a sheet names them."""
    from cbmlib._images.folders import find_images
    from cbmlib.workbench.runs.second_table import image_column
    from cbmlib.workbench.tables.spreadsheet import SUFFIXES
    from cbmlib.workbench.tables.unlabeled import read_unlabeled

    folder = images or (inputs[0] if inputs[0].is_dir() else inputs[0].parent)
    if not any(path.suffix.lower() in SUFFIXES for path in inputs):
        return None, find_images(inputs), folder
    if len(inputs) > 1:
        raise InputError("Give one table, or else images and folders, and not both.")
    image = image or image_column(run, inputs[0], sheet, encoding)
    table = read_unlabeled(inputs[0], images, image=image, sheet=sheet, encoding=encoding)
    return table, table.images, folder
