"""`cbmlib label`: a blind page on which an expert marks lesions and their findings."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cbmlib
from cbmlib.errors import InputError, check_choice, check_count
from cbmlib.workbench.cli import options, outputs

if TYPE_CHECKING:
    from cbmlib.data.dataset import Dataset
    from cbmlib.workbench.expert.labelling import Worklist
    from cbmlib.workbench.runs.run import Record

_SUGGESTED = 20
_ROWS = ("train", "val", "test", "all")


def label(
    source: Annotated[Path, typer.Argument(metavar="RUN_OR_TABLE")],
    n: Annotated[
        int | None, typer.Option("-n", help="How many images: 20 of a run's, or else all.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("label.html"),
    rows: Annotated[
        str | None, typer.Option(help="train, val, test or all; by default what `suggest` picks.")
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
    images: options.Images = None,
    image: options.Column = None,
    label: options.Column = None,
    patient: options.Column = None,
    split: options.Column = None,
    roi: options.Roi = None,
    concepts: options.Concepts = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    more_labels: options.More = None,
    codebook: options.Codebook = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a blind page on which an expert marks each lesion and its findings."""
    from cbmlib._storage.description import read_description
    from cbmlib.settings.base import boxes
    from cbmlib.training._arguments import check_device_name
    from cbmlib.workbench.expert import labelling
    from cbmlib.workbench.expert.page import check_images_fit
    from cbmlib.workbench.runs.data_spec import find_source
    from cbmlib.workbench.runs.run import read_record
    from cbmlib.workbench.tables.rows import TableOptions
    from cbmlib.workbench.tables.words import count, few

    check_device_name(device)
    if n is not None:
        check_count("The number of images", n)
        check_images_fit(n)
    if rows is not None:
        check_choice("choice of rows", rows, _ROWS)
    boxes(blank or "")
    outputs.check_page(out, "label", overwrite)
    of_a_table: dict[str, Any] = {"image": image, "label": label, "patient": patient}
    of_a_table |= {"split": split, "roi": roi, "concepts": concepts}
    of_a_table |= {"sheet": sheet, "encoding": encoding}

    if source.is_dir():
        if given := [name.removesuffix("s") for name, value in of_a_table.items() if value]:
            raise InputError(f"A run reads its table as it did in training. Drop --{given[0]}.")
        saved = read_description(source)
        record = read_record(source, table, images, more_labels or [], codebook)
        origin, seed = record.source, saved["training_settings"]["seed"]
        blank = saved["preprocessing"].get("blank") if blank is None else blank
        if rows or only:
            data = _part(record, seed, rows or "all")
        else:
            data = _suggested(source, record.trained_on(seed), n or _SUGGESTED, device)
        work, flags = labelling.of_dataset(data), ["--seed", str(seed)]
    elif source.is_file() and not table:
        of_a_table |= {"images": images, "more_labels": more_labels, "codebook": codebook}
        origin, flags = find_source(str(source), of_a_table), []
        part = None if rows == "all" else rows
        work = labelling.of_table(origin.name, TableOptions(**origin.options), part)
    elif source.is_file():
        raise InputError("--table is for a run whose table has moved. Drop it.")
    else:
        raise InputError(f"There is no {source}. Give a run's folder, or a table.")

    if only:
        work = _named_in(only, work, origin.options.get("images") or Path(origin.name).parent)
    work = (work.reopened() if again else work).first(n)
    asked = labelling.write_label_page(work, blank or "", out)
    typer.echo(f"Wrote {out}: {count(len(work.ids), 'image')} to label. It holds those images.")
    typer.echo(f"It asks for these findings: {few(asked.names, 20) or 'none'}.")
    if place_only := int((~work.open_findings.any(axis=1)).sum()):
        typer.echo(
            f"Of {count(place_only, 'image')} it asks only where the lesion is. For a new finding, "
            "add an empty column to the table. For those that are labelled, add --again."
        )
    if Path(origin.name).is_file():
        for each in [*origin.options.get("more_labels", []), "SHEET"]:
            flags += ["--more-labels", each]
        typer.echo(f"When the expert has saved the sheet, train with: {shlex.join(flags)}")


def _part(record: "Record", seed: int, rows: str) -> "Dataset":
    if rows == "val" and record.cross_validated:
        raise InputError("A cross-validated run has no validation rows of its own. Take all.")
    if rows == "val":
        return record.data.split(seed)[1]
    if rows == "train":
        return record.trained_on(seed)
    return record.held_out() if rows == "test" else record.data


def _suggested(run: Path, train: "Dataset", n: int, device: str | None) -> "Dataset":
    picked = set(cbmlib.suggest(cbmlib.load(run, device=device), train, n)["image"])
    return train.subset([row for row, name in enumerate(train.ids) if name in picked])


def _named_in(sheet: Path, work: "Worklist", folder: str | Path) -> "Worklist":
    from cbmlib.workbench.tables.unlabeled import read_unlabeled
    from cbmlib.workbench.tables.words import few

    row_of = {name: row for row, name in enumerate(work.ids)}
    names = read_unlabeled(sheet, folder).ids
    if strangers := [name for name in names if name not in row_of]:
        raise InputError(f"{sheet} names images that are not among the rows: {few(strangers)}.")
    return work.subset([row_of[name] for name in names])
