"""Sweeps: carry out a grid's runs, here or on a Dask cluster, and keep one CSV row for each."""

import uuid
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cbmlib._features.progress import progress_bar
from cbmlib.errors import InputError
from cbmlib.workbench.experiments.grids import SweepRun, read_grid
from cbmlib.workbench.experiments.results import ResultTable
from cbmlib.workbench.experiments.sources import data_of, loaded

__all__ = ["SweepResult", "sweep"]


@dataclass(frozen=True)
class SweepResult:
    """What a sweep did.

    Attributes:
        table: This grid's finished rows, earlier ones included, in the grid's order.
        ran: How many runs finished in this call.
        skipped: How many were finished already.
        failed: A message for each run that failed. The next call tries these again.
    """

    table: pd.DataFrame
    ran: int
    skipped: int
    failed: list[str]


def sweep(
    grid: str | Path, out: str | Path, *, scheduler: str | None = None, progress: bool = True
) -> SweepResult:
    """Carry out the runs of a grid that `out` does not hold yet.

    It stops if the data is no longer that of the grid's finished rows.

    Args:
        grid: A TOML file. A list is an axis, and `[[runs]]` blocks add to or override the top.
        out: A CSV file. Each run is stored as it ends; other rows and columns are kept.
        scheduler: The address of a Dask scheduler. By default the runs are done in this process.
        progress: Show a progress bar, and each failure as it happens.
    """
    table = ResultTable(Path(out).expanduser())
    runs = read_grid(Path(grid).expanduser())
    finished = set(table.identities)
    waiting = [run for run in runs if run.identity not in finished]
    skipped = len(runs) - len(waiting)
    digests = table.data_of(runs)
    name = uuid.uuid4().hex
    failed = []

    def check_data(run: SweepRun, digest: str) -> None:
        if digests.setdefault(run.data_key, {digest}) != {digest}:
            raise InputError(
                f"The data of {run.dataset} is not what the rows in {table.path} were trained on. "
                "Write to another file, or delete those rows to repeat them."
            )

    with ExitStack() as ending:
        ending.callback(loaded.cache_clear)
        for run in {run.data_key: run for run in runs if run.data_key in digests}.values():
            try:
                digest = data_of(run, name)[2]
            except InputError:
                if scheduler is None:  # otherwise only the workers need the data
                    raise
            else:
                check_data(run, digest)
        if waiting:
            table.check_writable()
            from cbmlib.workbench.experiments.run_one import attempt_all  # torch, after the checks

            order = {run.identity: position for position, run in enumerate(runs)}
            bar = progress_bar(None, progress, desc="sweep", total=len(runs), initial=skipped)
            ending.enter_context(bar)
            for run, outcome in ending.enter_context(
                closing(attempt_all(waiting, scheduler, name))
            ):
                if isinstance(outcome, str):
                    failed.append(f"{run}: {outcome}")
                    if progress:
                        bar.write(f"Failed: {failed[-1]}")
                else:
                    check_data(run, outcome["data"])
                    table.add(outcome, order)
                bar.update()
    return SweepResult(table.frame(runs), len(waiting) - len(failed), skipped, failed)
