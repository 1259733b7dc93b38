"""`cbmlib suggest`: the images to label next."""

from pathlib import Path
from typing import Annotated

import typer

from cbmlib.errors import InputError
from cbmlib.workbench.cli import options


def suggest(
    folder: options.RunFolder,
    n: Annotated[int, typer.Option("-n", help="How many images.")] = 20,
    out: Annotated[Path, typer.Option(help="An .xlsx, .csv or .tsv.")] = Path("next.xlsx"),
    table: options.MovedTable = None,
    images: options.MovedImages = None,
    more_labels: options.More = None,
    codebook: options.MovedCodebook = None,
    skip_missing: options.SkipMissing = False,
    blind: Annotated[
        bool, typer.Option("--blind", help="Hide the class, and name the images by codes.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw the training images to label next, and write a sheet to fill in."""
    from cbmlib.datasets import DATASETS
    from cbmlib.workbench.expert.suggestion import draw_sheet
    from cbmlib.workbench.runs.run import Run
    from cbmlib.workbench.tables.blind import folder_of_copies
    from cbmlib.workbench.tables.words import count

    run = Run(folder, table, images, codebook, more_labels, skip_missing)
    if run.description["method"] == "blackbox":
        raise InputError("A black box has no findings to label. Train with another method.")
    blank = run.description["preprocessing"]["blank"]
    sheet = draw_sheet(run.training_set(), n, out, blind, blank, overwrite, run.files())
    typer.echo(f"Wrote {out}: {count(len(sheet), 'image')} to label.")
    if blind:
        typer.echo(f"The images are in {folder_of_copies(out)}, under the sheet's codes.")
    if run.data_spec.name not in DATASETS:
        typer.echo(f"Fill it in, then run: {run.command_with(str(out.absolute()))}")
