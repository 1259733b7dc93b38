"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cbmlib.errors import InputError

Run = Annotated[Path, typer.Argument(help="The folder that `train` wrote.")]
Images = Annotated[Path | None, typer.Option(help="The images' folder; by default the table's.")]
Column = Annotated[str | None, typer.Option(metavar="COLUMN", help="If it has another name.")]
Roi = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="The column of ROIs, or none. For a named dataset: click, box or mask.",
    ),
]
Concepts = Annotated[
    list[str] | None,
    typer.Option("--concept", metavar="COLUMN", help="Repeat for each; by default all that fit."),
]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
Encoding = Annotated[str | None, typer.Option(help="If not UTF-8, UTF-16 or Windows-1252.")]
More = Annotated[
    list[Path] | None,
    typer.Option(metavar="SHEET", help="A sheet from `suggest` or `label`; repeatable."),
]
Codebook = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Declares each column's role and values.")
]
Positive = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The class to look for, such as malignant.")
]
Groups = Annotated[
    list[str] | None,
    typer.Option("--group", metavar="COLUMN", help="Also score within its groups; repeatable."),
]
MovedTable = Annotated[Path | None, typer.Option(help="If the run's table has moved.")]
MovedImages = Annotated[Path | None, typer.Option(help="If its images have moved.")]
MovedCodebook = Annotated[Path | None, typer.Option(help="If its codebook has moved.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace --out, whatever it holds.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or mps; by default the best.")]


def pairs(texts: list[str] | None, option: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or []:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise InputError(f"{option} takes NAME=VALUE, not {text!r}.")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name!r} two values. Keep one.")
    return pairs


def typed(text: str) -> Any:
    """A number, true, false or null; or else the word itself."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)
