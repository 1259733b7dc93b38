"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from cbmlib.errors import InputError
from cbmlib.training._arguments import check_device_name
from cbmlib.workbench.tables.options import TABLE_OPTIONS

Command = Callable[..., None]
RunFolder = Annotated[Path, typer.Argument(metavar="run", help="The folder that `train` wrote.")]
More = Annotated[
    list[Path] | None,
    typer.Option(metavar="SHEET", help="A sheet from `suggest` or `label`; repeatable."),
]
Column = Annotated[str | None, typer.Option(metavar="COLUMN", help="If it has another name.")]
SkipMissing = Annotated[
    bool, typer.Option("--skip-missing", help="Leave out the rows whose image is absent.")
]
_TABLE_FLAGS = {  # one for each of TableOptions
    "images": Annotated[
        Path | None, typer.Option(help="The images' folder; by default the table's.")
    ],
    "image": Annotated[  # a list, so that a second one is not dropped unsaid
        list[str] | None, typer.Option(metavar="COLUMN", help="If it has another name.")
    ],
    **dict.fromkeys(["label", "split"], Column),
    "patient": Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column, or file-names, or none.")
    ],
    "roi": Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column of ROIs, or none. For a named dataset: click, box or mask.",
        ),
    ],
    "concepts": Annotated[
        list[str] | None,
        typer.Option(
            "--concept", metavar="COLUMN", help="Repeat for each; by default all that fit."
        ),
    ],
    "sheet": Annotated[str | None, typer.Option(help="The sheet of a workbook.")],
    "encoding": Annotated[str | None, typer.Option(help="If not UTF-8 or UTF-16, as in cp1252.")],
    "more_labels": More,
    "codebook": Annotated[
        Path | None, typer.Option(metavar="FILE", help="Declares each column's role and values.")
    ],
    "unit": Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Images with one value here are one case.")
    ],
    "skip_missing": SkipMissing,
    "reader": Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Whose reading a row is; or sheets.")
    ],
}
Positive = Annotated[
    list[str] | None,
    typer.Option(metavar="CLASS", help="The class to look for, such as malignant; repeatable."),
]
Groups = Annotated[
    list[str] | None,
    typer.Option("--group", metavar="COLUMN", help="Also score within its groups; repeatable."),
]
MovedTable = Annotated[Path | None, typer.Option(help="If the run's table has moved.")]
MovedImages = Annotated[Path | None, typer.Option(help="If its images have moved.")]
MovedCodebook = Annotated[Path | None, typer.Option(help="If its codebook has moved.")]
Propagate = Annotated[
    bool, typer.Option("--propagate", help="Move the other findings, as a new recipe does anyway.")
]
DiagnoseAll = Annotated[
    bool, typer.Option("--diagnose-all", help="Also diagnose blank or foreign pictures.")
]
OtherPatients = Annotated[
    bool, typer.Option("--other-patients", help="An id that training had is of another person.")
]
Sensitivity = Annotated[
    float | None, typer.Option(help="Choose a threshold that reaches this, such as 0.9.")
]
# The options by which a second table may differ from the run's own.
SECOND_TABLE = (
    *("images", "image", "label", "patient", "roi", "sheet", "encoding"),
    *("codebook", "unit", "skip_missing", "reader"),
)
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace --out, whatever it holds.")]
Device = Annotated[
    str | None,
    typer.Option(help="cpu, cuda or mps; by default the best.", callback=check_device_name),
]


def reads_a_table(*names: str) -> Callable[[Command], Command]:
    """Give a command the flags of these table options, or by default of all.

    They take the place of its parameter `how_to_read`, which receives those that were given.
    """
    names = names or TABLE_OPTIONS

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in names}
            given["image"], *further = given.get("image") or [None]
            if further:
                raise InputError(
                    "Give each image a row, and --image once. The manual on tables shows how."
                )
            command(
                how_to_read={name: value for name, value in given.items() if value}, **arguments
            )

        own = list(signature(command).parameters.values())
        position = [parameter.name for parameter in own].index("how_to_read")
        own[position : position + 1] = [
            own[position].replace(
                name=name,
                default=False if name == "skip_missing" else None,
                annotation=_TABLE_FLAGS[name],
            )
            for name in names
        ]
        run.__signature__ = Signature(own)  # type: ignore[attr-defined]
        return run

    return decorate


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
