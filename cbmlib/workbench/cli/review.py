"""`cbmlib review`: a page on which an expert checks and corrects a model's cases."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from cbmlib._storage.outputs import PAGES, Output
from cbmlib.errors import InputError, check_count
from cbmlib.workbench.cli import options


@options.reads_a_table("images", "image", "sheet", "encoding", "unit", "skip_missing")
def review(
    *,
    folder: options.RunFolder,
    cases: Annotated[
        Path | None,
        typer.Argument(metavar="[TABLE]", help="A table or a folder; by default the test images."),
    ] = None,
    n: Annotated[int | None, typer.Option("-n", help="Keep so many of the most doubtful.")] = None,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("review.html"),
    propagate: options.Propagate = False,
    diagnose_all: options.DiagnoseAll = False,
    table: options.MovedTable = None,
    how_to_read: dict[str, Any],
    codebook: options.MovedCodebook = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a page on which an expert checks and corrects the model, case by case."""
    from cbmlib.workbench.expert.page import check_images_fit
    from cbmlib.workbench.runs.run import Run, as_flags
    from cbmlib.workbench.runs.second_table import has_units, read_inputs, units_of
    from cbmlib.workbench.tables.image_search import name_in
    from cbmlib.workbench.tables.unlabeled import UnlabeledTable
    from cbmlib.workbench.tables.words import count

    if n is not None:
        check_count("The number of images", n)
    run = Run(
        folder, table, how_to_read.get("images"), codebook, None, "skip_missing" in how_to_read
    )
    if run.description["method"] == "blackbox":
        raise InputError("A black box has no findings to review. Train with another method.")
    sources: Sequence[Any]
    units: Sequence[str] | None
    unit = how_to_read.pop("unit", None)
    if cases:
        rows, sources, images = read_inputs(run, [cases], **how_to_read)
        units = units_of(run, rows or UnlabeledTable.of_files(sources), unit)
        names: Sequence[str] = [name_in(images.absolute(), file.absolute()) for file in sources]
        inputs = str(cases)
        given = how_to_read
    elif unit:
        raise InputError("The test images keep the run's own cases. Drop --unit, or give a table.")
    else:
        test = run.test_set()
        units = test.units if has_units(run) else None
        inputs = str(table or run.source.name)
        sources = test.images
        names = test.ids
        keys = ("images", "sheet", "encoding", "skip_missing")
        given = {key: run.source.options.get(key) for key in keys} | how_to_read
    check_images_fit(min(n or len(sources), len(sources)))
    output = Output.file(out, PAGES, run.subject("review", sorted(names)), overwrite)
    from cbmlib.workbench.expert.reviewing import write_review_page  # torch, after the checks

    shown = write_review_page(
        run.model(device), sources, names, n, output, propagate, units, diagnose_all
    )
    typer.echo(f"Wrote {out}: {count(shown, 'case')} to review. It holds their images and names.")
    if Path(inputs).exists():
        words = ["cbmlib", "predict", str(folder), inputs, "--corrections", "SHEET"]
        words += as_flags(given | {"unit": unit, "diagnose_all": diagnose_all})
        typer.echo(f"When the expert has saved the sheet, run: {shlex.join(words)}")
