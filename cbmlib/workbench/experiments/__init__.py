"""Sweeps: carry out a grid's runs, here or on a Dask cluster, and keep one CSV row for each."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cbmlib._features.progress import progress_bar
from cbmlib.workbench.experiments.grids import read_grid
from cbmlib.workbench.experiments.results import ResultTable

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
    skipped, failed = len(runs) - len(waiting), []
    if waiting:
        table.check_writable()
        from cbmlib.workbench.experiments.run_one import attempt_all  # torch, after the checks

        outcomes = attempt_all(waiting, scheduler)
        order = {run.identity: position for position, run in enumerate(runs)}
        bar = progress_bar(None, progress, desc="sweep", total=len(runs), initial=skipped)
        with closing(outcomes), bar:
            for run, outcome in outcomes:
                if isinstance(outcome, str):
                    failed.append(f"{run}: {outcome}")
                    if progress:
                        bar.write(f"Failed: {failed[-1]}")
                else:
                    table.add(outcome, order)
                bar.update()
    return SweepResult(table.frame(runs), len(waiting) - len(failed), skipped, failed)
