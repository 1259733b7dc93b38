"""`cbmlib train`: from a table to a run."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cbmlib._storage.description import DESCRIPTION
from cbmlib.errors import InputError
from cbmlib.workbench.cli import options

_FEW_TEST_CASES = 200


@options.reads_a_table()
def train(
    *,
    source: Annotated[str, typer.Argument(metavar="TABLE_OR_DATASET")],
    out: Annotated[Path, typer.Option(help="The folder for the model and metrics.json.")],
    method: Annotated[str | None, typer.Option(help="By default the recipe.")] = None,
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
    transfer_from: Annotated[
        str | None,
        typer.Option(metavar="TABLE_OR_DATASET", help="Learn the findings on this data first."),
    ] = None,
    folds: Annotated[int | None, typer.Option(help="Cross-validate, in so many folds.")] = None,
    repeats: Annotated[int, typer.Option(help="Repeat the cross-validation.")] = 1,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler for the folds.")] = None,
    positive: options.Positive = None,
    sensitivity: options.Sensitivity = None,
    groups: options.Groups = None,
    covariates: Annotated[
        list[str] | None,
        typer.Option(
            "--covariate", metavar="COLUMN", help="A variable to compare with; repeatable."
        ),
    ] = None,
    blank: Annotated[
        str | None,
        typer.Option(
            metavar="'X0 Y0 X1 Y1'", help="Paint this part black; '0 0 1 0.1' is the top."
        ),
    ] = None,
    device: options.Device = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run.")] = False,
    how_to_read: dict[str, Any],
) -> None:
    """Train on a table or a named dataset. If interrupted, the same command goes on."""
    from cbmlib.workbench.runs.data_spec import find_data
    from cbmlib.workbench.runs.train import train_run

    flags = {"method": method, "backbone": backbone, "preset": preset, "device": device}
    numbers = {"frozen": frozen or None, "epochs": epochs, "seed": seed or None}
    clinical = {"positive": positive, "sensitivity": sensitivity, "blank": blank}
    given = {
        name: options.typed(value) for name, value in options.pairs(settings, "--setting").items()
    }
    given |= {name: v for name, v in (flags | numbers | clinical).items() if v is not None}
    if folds is None and (repeats != 1 or scheduler):
        raise InputError("--repeats and --scheduler belong to cross-validation. Add --folds 5.")
    data = find_data(source, how_to_read | {"group": groups, "covariate": covariates})
    design = None if folds is None else {"folds": folds, "repeats": repeats, "scheduler": scheduler}
    origin = None
    if transfer_from and Path(transfer_from, DESCRIPTION).is_file():
        raise InputError(
            f"{transfer_from} holds a model, which cannot be a source. Give the table that it was "
            "trained on. To carry that model to your own cases, use `cbmlib adapt`."
        )
    if transfer_from:
        skip_missing = "skip_missing" in how_to_read and Path(transfer_from).is_file()
        origin = find_data(transfer_from, {"skip_missing": skip_missing})
    again: dict[str, Any] = (
        flags | numbers | clinical | {"device": None, "seed": seed, "setting": settings}
    )
    again |= {"folds": folds, "repeats": repeats if repeats > 1 else None}
    again |= {"labeled": labeled if labeled < 1 else None, "transfer_from": origin and origin.name}
    predictions, scores, by_image = train_run(
        data, out, labeled, overwrite, given, design, origin, again
    )
    named = f", with {' or '.join(positive)} as positive" if positive else ""
    typer.echo(f"{'Out of fold' if design else 'On the test split'}{named}:\n{scores!r}")
    from cbmlib.workbench.study.tabulation import groups_as_text

    if by_image.size:
        typer.echo(groups_as_text(predictions, by_image, repeats))
    if not design and len(predictions.cases.data) < _FEW_TEST_CASES:
        typer.echo(
            f"One split scores only {len(predictions.cases.data)} cases, so another seed may give "
            "quite other scores. For a study, add --folds 5, which scores all."
        )
    also = "" if folds is None else ", predictions.csv"
    typer.echo(f"The model{also} and metrics.json are in {out}.")
