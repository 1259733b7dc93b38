"""`cbmlib inspect`: how a table is read."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from cbmlib._storage.outputs import Output, spare_inputs
from cbmlib.errors import InputError
from cbmlib.settings.base import boxes
from cbmlib.workbench.cli import options
from cbmlib.workbench.tables.options import TableOptions
from cbmlib.workbench.tables.words import count


@options.reads_a_table()
def inspect(
    *,
    table: Annotated[Path, typer.Argument(help="A CSV, TSV or xlsx file.")],
    how_to_read: dict[str, Any],
    write_codebook: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draft a codebook, in a new .toml file.")
    ] = None,
    preview: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw what the model will see, in a .png file."),
    ] = None,
    blank: Annotated[
        str | None,
        typer.Option(metavar="'X0 Y0 X1 Y1'", help="In the preview, paint this part black."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a codebook or another picture.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print counts, and no paths.")] = False,
) -> None:
    """Say how a table is read, and list all its problems."""
    from cbmlib.workbench.tables import codebook_file
    from cbmlib.workbench.tables.inspection import Inspection
    from cbmlib.workbench.tables.preview import write_preview
    from cbmlib.workbench.tables.reader import complete, read_rows

    if write_codebook and "codebook" in how_to_read:
        raise InputError("--write-codebook drafts from the table alone. Drop it, or --codebook.")
    inputs = [table, how_to_read.get("codebook", ""), *how_to_read.get("more_labels", [])]
    draft, picture = (  # before the images are read, which may take minutes
        Output.file(path, [suffix], table.resolve(), overwrite, inputs) if path else None
        for path, suffix in [(write_codebook, ".toml"), (preview, ".png")]
    )
    if boxes(blank or "") and not preview:
        raise InputError("--blank shows only in a preview. Add --preview preview.png.")
    notes = Inspection()
    settings = TableOptions(**how_to_read)
    if rows := read_rows(table, settings, notes):
        complete(rows, settings, notes)
    typer.echo(json.dumps(notes.to_json(), indent=1) if as_json else notes)
    if as_json and notes.dataset is None:
        typer.echo(notes.describe_problems(), err=True)
    if draft:
        draft.write(codebook_file.draft_codebook(notes).encode())
        typer.echo(f"\nWrote {write_codebook}. Check it, and give it with --codebook.", err=as_json)
    if picture and rows:
        masks = [roi.mask for roi in rows.rois or [] if roi and isinstance(roi.mask, Path)]
        spare_inputs([picture.path], [*rows.located.values(), *masks])
        shown = count(write_preview(rows, notes, blank or "", picture), "image")
        typer.echo(f"\nWrote {preview}: {shown} as the model will see them.", err=as_json)
    elif notes.dataset is not None and not as_json:
        typer.echo("To see the images as the model will, add --preview preview.png.")
    if notes.dataset is None:
        raise typer.Exit(1)
