"""The command line. Each command imports what it needs, so that `--help` starts at once."""

import json
import shlex
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from cbmlib.errors import InputError, TrainingError

app = typer.Typer(
    help="Concept bottleneck models from a folder of scans and a half-filled spreadsheet.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_Run = Annotated[Path, typer.Argument(help="The folder that `train` wrote.")]
_Images = Annotated[Path | None, typer.Option(help="The images' folder; by default the table's.")]
_Column = Annotated[str | None, typer.Option(metavar="COLUMN", help="If it has another name.")]
_Concepts = Annotated[
    list[str] | None,
    typer.Option("--concept", metavar="COLUMN", help="Repeat for each; by default all that fit."),
]
_Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
_Encoding = Annotated[str | None, typer.Option(help="If not UTF-8, UTF-16 or Windows-1252.")]
_More = Annotated[
    list[Path] | None,
    typer.Option(metavar="SHEET", help="A sheet from `suggest`, filled in; repeatable."),
]
_MovedTable = Annotated[Path | None, typer.Option(help="If the run's table has moved.")]
_MovedImages = Annotated[Path | None, typer.Option(help="If its images have moved.")]
_Device = Annotated[str | None, typer.Option(help="cpu, cuda or mps; by default the best.")]


@app.command()
def inspect(
    table: Annotated[Path, typer.Argument(help="A CSV, TSV or xlsx file.")],
    images: _Images = None,
    image: _Column = None,
    label: _Column = None,
    patient: _Column = None,
    split: _Column = None,
    concepts: _Concepts = None,
    sheet: _Sheet = None,
    encoding: _Encoding = None,
    more_labels: _More = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print counts, and no paths.")] = False,
) -> None:
    """Say how a table is read, and list all its problems."""
    from cbmlib.data.table import inspect_table

    columns: dict[str, Any] = {"image": image, "label": label, "patient": patient, "split": split}
    columns |= {"concepts": concepts or None, "more_labels": more_labels or ()}
    found = inspect_table(table, images, **columns, sheet=sheet, encoding=encoding)
    typer.echo(json.dumps(found.to_json(), indent=1) if as_json else found)
    if found.dataset is None:
        if as_json:
            typer.echo(found.describe_problems(), err=True)
        raise typer.Exit(1)


@app.command()
def train(
    source: Annotated[str, typer.Argument(metavar="TABLE_OR_DATASET")],
    out: Annotated[Path, typer.Option(help="The folder for the model and metrics.json.")],
    method: Annotated[str | None, typer.Option(help="By default the recommended one.")] = None,
    labeled: Annotated[float, typer.Option(help="The share of concept labels to keep.")] = 1.0,
    seed: Annotated[int, typer.Option(help="For the split, the hiding and the training.")] = 0,
    backbone: Annotated[str | None, typer.Option(help="By default the method's own.")] = None,
    frozen: Annotated[bool, typer.Option("--frozen", help="Do not tune the backbone.")] = False,
    epochs: Annotated[int | None, typer.Option(help="The most epochs to run.")] = None,
    preset: Annotated[str | None, typer.Option(help="A paper's settings, by name.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--setting", metavar="NAME=VALUE", help="Any other setting; repeatable."),
    ] = None,
    device: _Device = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run.")] = False,
    images: _Images = None,
    image: _Column = None,
    label: _Column = None,
    patient: _Column = None,
    split: _Column = None,
    concepts: _Concepts = None,
    sheet: _Sheet = None,
    encoding: _Encoding = None,
    more_labels: _More = None,
) -> None:
    """Train on a table or a named dataset. If interrupted, the same command goes on."""
    from cbmlib.runs import find_source, train_run

    reading = {"images": images, "more_labels": more_labels, "sheet": sheet, "encoding": encoding}
    columns: dict[str, Any] = {"image": image, "label": label, "patient": patient, "split": split}
    columns["concepts"] = concepts
    flags = {"method": method, "backbone": backbone, "preset": preset, "device": device}
    numbers = {"frozen": frozen or None, "epochs": epochs, "seed": seed or None}
    options = {name: _typed(value) for name, value in _pairs(settings, "--setting").items()}
    options |= {name: value for name, value in (flags | numbers).items() if value is not None}
    scores = train_run(find_source(source, reading | columns), out, labeled, overwrite, options)
    typer.echo(f"On the test split:\n{scores!r}\nThe model and metrics.json are in {out}.")


@app.command()
def predict(
    run: _Run,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Files or folders.")],
    out: Annotated[Path | None, typer.Option(help="A .csv, .tsv or .xlsx; else print.")] = None,
    corrections: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="CONCEPT=VALUE", help="Correct a concept; repeatable."),
    ] = None,
    device: _Device = None,
) -> None:
    """Predict the concepts and the class of images."""
    from cbmlib.data.spreadsheet import SUFFIXES, write_spreadsheet
    from cbmlib.model import load

    if out:
        _check_out(out, SUFFIXES)
    table = load(run, device=device).predict(images, _pairs(corrections, "--set"))
    if out:
        write_spreadsheet(table, out)
    typer.echo(f"Wrote {out}." if out else table.round(3).to_string(index=False))


@app.command()
def report(
    run: _Run,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    table: _MovedTable = None,
    images: _MovedImages = None,
    device: _Device = None,
) -> None:
    """Write one HTML file on how a run does on its test images."""
    from cbmlib.model import load
    from cbmlib.report import write_report
    from cbmlib.runs import read_record

    _check_out(out, [".html", ".htm"])
    write_report(load(run, device=device), read_record(run, table, images).held_out(), out)
    typer.echo(f"Wrote {out}.")


@app.command()
def suggest(
    run: _Run,
    n: Annotated[int, typer.Option("-n", help="How many images.")] = 20,
    out: Annotated[Path, typer.Option(help="A new .xlsx, .csv or .tsv.")] = Path("next.xlsx"),
    table: _MovedTable = None,
    images: _MovedImages = None,
    more_labels: _More = None,
    device: _Device = None,
) -> None:
    """Choose the training images to label next, and write a sheet to fill in."""
    from cbmlib import suggestion
    from cbmlib.data.spreadsheet import SUFFIXES
    from cbmlib.data.words import count
    from cbmlib.datasets import DATASETS
    from cbmlib.model import load
    from cbmlib.runs import read_record

    _check_out(out, SUFFIXES)
    model, record = load(run, device=device), read_record(run, table, images, more_labels or [])
    seed = model.training_settings.seed
    sheet = suggestion.suggest(model, record.trained_on(seed), n, out)
    typer.echo(f"Wrote {out}: {count(len(sheet), 'image')} to label.")
    if record.source.name not in DATASETS:
        sheets = [*record.source.options.get("more_labels", []), str(out)]
        flags = " ".join(f"--more-labels {shlex.quote(each)}" for each in sheets)
        typer.echo(f"Fill it in, then train again with: --seed {seed} {flags}")


@app.command()
def sweep(
    grid: Annotated[Path, typer.Argument(help="A TOML file of runs.")],
    out: Annotated[Path, typer.Option(help="The CSV of results. Runs in it are skipped.")],
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address.")] = None,
) -> None:
    """Run a grid of datasets, methods, shares of labels, seeds and settings."""
    from cbmlib import experiments

    result = experiments.sweep(grid, out, scheduler=scheduler)
    typer.echo(f"{len(result.table)} of the grid's runs are in {out}.")
    if result.failed:
        raise TrainingError("\n".join([f"{len(result.failed)} failed:", *result.failed]))


def _pairs(texts: list[str] | None, option: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or []:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise InputError(f"{option} takes NAME=VALUE, not {text!r}.")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name!r} two values. Keep one.")
    return pairs


def _typed(text: str) -> Any:
    """A number, true, false or null; or else the word itself."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)


def _check_out(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out must end in {' or '.join(suffixes)}, which {path} does not.")


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and show what went wrong as a message instead of a trace."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
        try:
            app(arguments, prog_name="cbmlib")
        except (InputError, TrainingError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            sys.exit(1)
