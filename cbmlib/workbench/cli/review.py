"""`cbmlib review`: a page on which an expert checks and corrects a model's cases."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import cbmlib
from cbmlib.errors import InputError, check_count
from cbmlib.workbench.cli import options, outputs


def review(
    run: options.Run,
    cases: Annotated[
        Path | None,
        typer.Argument(metavar="[TABLE]", help="A table or a folder; by default the test images."),
    ] = None,
    n: Annotated[int | None, typer.Option("-n", help="Keep so many of the most doubtful.")] = None,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("review.html"),
    table: options.MovedTable = None,
    images: options.Images = None,
    image: options.Column = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    codebook: options.MovedCodebook = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a page on which an expert checks and corrects the model, case by case."""
    from cbmlib._storage.description import read_description
    from cbmlib.training._arguments import check_device_name
    from cbmlib.workbench.cli.predict import read_inputs
    from cbmlib.workbench.expert.page import check_images_fit
    from cbmlib.workbench.runs.run import read_record
    from cbmlib.workbench.tables.image_search import name_in
    from cbmlib.workbench.tables.words import count

    check_device_name(device)
    if n is not None:
        check_count("The number of images", n)
    outputs.check_page(out, "review", overwrite)
    if read_description(run)["method"] == "blackbox":
        raise InputError("A black box has no findings to review. Train with another method.")
    sources: Sequence[Any]
    if cases:
        _, sources, folder = read_inputs(run, [cases], images, image, sheet, encoding)
        names: Sequence[str] = [name_in(folder.absolute(), file.absolute()) for file in sources]
        given = {"images": images, "image": image, "sheet": sheet, "encoding": encoding}
        inputs = str(cases)
    else:
        record = read_record(run, table, images, codebook=codebook)
        test, inputs = record.held_out(), record.source.name
        sources, names = test.images, test.ids
        given = {key: record.source.options.get(key) for key in ("images", "sheet", "encoding")}
    check_images_fit(min(n or len(sources), len(sources)))
    from cbmlib.workbench.expert.reviewing import write_review_page  # torch, after the checks

    shown = write_review_page(cbmlib.load(run, device=device), sources, names, n, out)
    typer.echo(f"Wrote {out}: {count(shown, 'case')} to review. It holds their images and names.")
    if Path(inputs).exists():
        words = ["cbmlib", "predict", str(run), inputs, "--corrections", "SHEET"]
        words += [
            part for key, value in given.items() if value for part in (f"--{key}", str(value))
        ]
        typer.echo(f"When the expert has saved the sheet, run: {shlex.join(words)}")
