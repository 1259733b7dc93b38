"""`cbmlib sweep`: a grid of runs."""

from pathlib import Path
from typing import Annotated

import typer

from cbmlib.errors import TrainingError


def sweep(
    grid: Annotated[Path, typer.Argument(help="A TOML file of runs.")],
    out: Annotated[Path, typer.Option(help="The CSV of results. Runs in it are skipped.")],
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address.")] = None,
) -> None:
    """Run a grid of datasets, methods, shares of labels, seeds and settings."""
    from cbmlib.workbench import experiments

    result = experiments.sweep(grid, out, scheduler=scheduler)
    typer.echo(f"{len(result.table)} of the grid's runs are in {out}.")
    if result.failed:
        raise TrainingError("\n".join([f"{len(result.failed)} failed:", *result.failed]))
