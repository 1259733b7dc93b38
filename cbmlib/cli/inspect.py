"""`cbmlib inspect`: how a table is read."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from cbmlib.cli import options


def inspect(
    table: Annotated[Path, typer.Argument(help="A CSV, TSV or xlsx file.")],
    images: options.Images = None,
    image: options.Column = None,
    label: options.Column = None,
    patient: options.Column = None,
    split: options.Column = None,
    concepts: options.Concepts = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    more_labels: options.More = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print counts, and no paths.")] = False,
) -> None:
    """Say how a table is read, and list all its problems."""
    from cbmlib.tables.reader import inspect_table

    columns: dict[str, Any] = {"image": image, "label": label, "patient": patient, "split": split}
    columns |= {"concepts": concepts or None, "more_labels": more_labels or ()}
    found = inspect_table(table, images, **columns, sheet=sheet, encoding=encoding)
    typer.echo(json.dumps(found.to_json(), indent=1) if as_json else found)
    if found.dataset is None:
        if as_json:
            typer.echo(found.describe_problems(), err=True)
        raise typer.Exit(1)
