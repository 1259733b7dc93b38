"""`cbmlib label`: a blind page on which an expert marks lesions and their findings."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cbmlib._storage.outputs import PAGES, Output
from cbmlib.errors import InputError, check_choice, check_count
from cbmlib.settings.base import boxes
from cbmlib.workbench.cli import options
from cbmlib.workbench.tables.options import TableOptions
from cbmlib.workbench.tables.words import count, few

if TYPE_CHECKING:
    from cbmlib.data.dataset import Dataset
    from cbmlib.workbench.expert.labelling import Worklist
    from cbmlib.workbench.runs.run import Run

_SUGGESTED = 20
_ROWS = ("train", "val", "test", "all")


@options.reads_a_table()
def label(
    *,
    source: Annotated[Path, typer.Argument(metavar="RUN_OR_TABLE")],
    n: Annotated[
        int | None, typer.Option("-n", help="How many images: 20 of a run's, or else all.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("label.html"),
    rows: Annotated[
        str | None, typer.Option(help="train, val, test or all; of a run, by default train.")
    ] = None,
    only: Annotated[
        Path | None, typer.Option(metavar="SHEET", help="Take the images that this sheet names.")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Ask for labelled findings too.")] = False,
    blank: Annotated[
        str | None,
        typer.Option(metavar="'X0 Y0 X1 Y1'", help="Paint this part of each image black."),
    ] = None,
    table: options.MovedTable = None,
    how_to_read: dict[str, Any],
    overwrite: options.Overwrite = False,
) -> None:
    """Write a blind page on which an expert marks each lesion and its findings."""
    from cbmlib.workbench.expert import labelling
    from cbmlib.workbench.expert.page import check_images_fit
    from cbmlib.workbench.runs.data_spec import find_data
    from cbmlib.workbench.runs.run import Run, as_flags

    if n is not None:
        check_count("The number of images", n)
        check_images_fit(n)
    if rows is not None:
        check_choice("choice of rows", rows, _ROWS)
    boxes(blank or "")

    if source.is_dir():
        moved = {
            name: how_to_read.pop(name, None)
            for name in ("images", "codebook", "more_labels", "skip_missing")
        }
        if given := [name.removesuffix("s") for name in how_to_read]:
            raise InputError(f"A run reads its table as it did in training. Drop --{given[0]}.")
        run = Run(source, table, **moved)
        origin = run.data_spec
        again_with = run.command_with("SHEET")
        blank = run.description["preprocessing"]["blank"] if blank is None else blank
        n = n if rows or only else n or _SUGGESTED
        work = labelling.of_dataset(_part(run, rows or ("all" if only else "train")))
    elif source.is_file() and not table:
        origin = find_data(str(source), how_to_read)
        sheets = {"more_labels": [*origin.options.get("more_labels", []), "SHEET"], "blank": blank}
        flags = as_flags(origin.options | sheets)
        again_with = shlex.join(["cbmlib", "train", origin.name, *flags, "--out", "run"])
        part = None if rows == "all" else rows
        work = labelling.of_table(origin.name, TableOptions(**origin.options), part)
    elif source.is_file():
        raise InputError("--table is for a run whose table has moved. Drop it.")
    else:
        raise InputError(f"There is no {source}. Give a run's folder, or a table.")

    if only:
        work = _named_in(only, work, origin.options.get("images") or Path(origin.name).parent)
    work = (work.reopened() if again else work).first(n)
    output = Output.file(out, PAGES, ["label", Path(origin.name).resolve()], overwrite)
    asked = labelling.write_label_page(work, blank or "", output)
    typer.echo(f"Wrote {out}: {count(len(work.ids), 'image')} to label. It holds those images.")
    typer.echo(f"It asks for these findings: {few(asked.names, 20) or 'none'}.")
    if roi_only := int((~work.open_findings.any(axis=1)).sum()):
        typer.echo(
            f"Of {count(roi_only, 'image')} it asks only where the lesion is. For a new finding, "
            "add an empty column to the table. For those that are labelled, add --again."
        )
    if Path(origin.name).is_file():
        typer.echo(f"When the expert has saved the sheet, run: {again_with}")


def _part(run: "Run", rows: str) -> "Dataset":
    if rows == "val" and run.record.cross_validated:
        raise InputError("A cross-validated run has no validation rows of its own. Take all.")
    if rows == "val":
        return run.rows_now.data.split(run.seed)[1]
    if rows == "train":
        return run.training_set()
    return run.test_set(run.rows_now.data) if rows == "test" else run.rows_now.data


def _named_in(sheet: Path, work: "Worklist", folder: str | Path) -> "Worklist":
    from cbmlib.workbench.tables.unlabeled import read_unlabeled

    row_of = {name: row for row, name in enumerate(work.ids)}
    names = read_unlabeled(sheet, folder).ids
    if strangers := [name for name in names if name not in row_of]:
        raise InputError(f"{sheet} names images that are not among the rows: {few(strangers)}.")
    return work.subset([row_of[name] for name in names])
