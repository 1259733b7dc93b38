"""`cbmlib suggest`: the images to label next."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from cbmlib.cli import options


def suggest(
    run: options.Run,
    n: Annotated[int, typer.Option("-n", help="How many images.")] = 20,
    out: Annotated[Path, typer.Option(help="A new .xlsx, .csv or .tsv.")] = Path("next.xlsx"),
    table: options.MovedTable = None,
    images: options.MovedImages = None,
    more_labels: options.More = None,
    device: options.Device = None,
) -> None:
    """Choose the training images to label next, and write a sheet to fill in."""
    from cbmlib import suggestion
    from cbmlib.datasets import DATASETS
    from cbmlib.model import load
    from cbmlib.study.runs import read_record
    from cbmlib.tables.spreadsheet import SUFFIXES
    from cbmlib.tables.words import count

    options.check_out(out, SUFFIXES)
    model, record = load(run, device=device), read_record(run, table, images, more_labels or [])
    seed = model.training_settings.seed
    sheet = suggestion.suggest(model, record.trained_on(seed), n, out)
    typer.echo(f"Wrote {out}: {count(len(sheet), 'image')} to label.")
    if record.source.name not in DATASETS:
        sheets = [*record.source.options.get("more_labels", []), str(out)]
        flags = " ".join(f"--more-labels {shlex.quote(each)}" for each in sheets)
        typer.echo(f"Fill it in, then train again with: --seed {seed} {flags}")
