"""Sweeps: carry out a grid's runs, here or on a Dask cluster, and keep one CSV row for each."""

import json
import subprocess
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import pandas as pd
import torch
from tqdm.auto import tqdm

import cbmlib
from cbmlib.datasets import load_dataset
from cbmlib.errors import InputError, TrainingError
from cbmlib.experiments.cluster import Outcomes, on_cluster
from cbmlib.experiments.grids import Run, read_grid
from cbmlib.experiments.results import FORMAT_VERSION, MAIN_METRICS, ResultTable, Row
from cbmlib.features.devices import choose_device
from cbmlib.training.fit import fit

# Seeds belong to the whole process, so two runs must never share one at the same time.
_one_at_a_time = threading.Lock()
_dataset = lru_cache(maxsize=1)(load_dataset)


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
    runs, table = read_grid(Path(grid).expanduser()), ResultTable(Path(out).expanduser())
    finished = set(table.identities)
    waiting = [run for run in runs if run.identity not in finished]
    skipped, failed = len(runs) - len(waiting), []
    if waiting:
        table.check_writable()
        outcomes = _here(waiting) if scheduler is None else on_cluster(waiting, scheduler, _attempt)
        order = {run.identity: place for place, run in enumerate(runs)}
        quiet = {} if progress else {"disable": True}  # disable=False would overrule TQDM_DISABLE
        bar = tqdm(desc="sweep", total=len(runs), initial=skipped, unit="run", **quiet)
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


def _measure(run: Run, device: torch.device) -> Row:
    commit, seed = _commit(), run.settings["seed"]
    train, val, test = _dataset(run.dataset).split(seed)
    train, val = (part.hide_concepts(run.labeled, seed, run.hide_by) for part in (train, val))
    start = time.perf_counter()
    model = fit(
        train,
        val,
        method=run.method,
        backbone=run.backbone,
        device=device,
        progress=False,
        **run.settings,
    )
    on_val, on_test = model.evaluate(val), model.evaluate(test)
    return {
        **vars(run),
        "frozen": run.settings["frozen"],
        "seed": seed,
        **on_test,
        **{f"val_{name}": on_val[name] for name in MAIN_METRICS if name in on_val},
        "settings": json.dumps(run.settings, sort_keys=True),
        "epochs_run": len(model.history),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "threads": torch.get_num_threads(),
        "seconds": round(time.perf_counter() - start, 1),
        "cbmlib_version": cbmlib.__version__,
        "torch_version": str(torch.__version__),
        "commit": commit,
        "format_version": FORMAT_VERSION,
    }


def _attempt(run: Run, slot: int | None = None) -> Row | str:
    """A row, or a message. Workers on one machine have different slots, and so different GPUs."""
    try:
        with _one_at_a_time:
            device = choose_device(run.device)
            if slot is not None and device == torch.device("cuda"):
                device = torch.device("cuda", slot % torch.cuda.device_count())
            return _measure(run, device)
    except (InputError, TrainingError) as error:
        return str(error)
    except Exception as error:  # whatever it was, the other runs go on
        return f"{type(error).__name__}: {error}"


@cache
def _commit() -> str:
    """Of the checkout that cbmlib was imported from; empty if it was installed from a wheel."""
    root = Path(cbmlib.__file__).parents[1]
    if not (root / ".git").exists():
        return ""

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(root), *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        modified = git("status", "--porcelain", "--", "cbmlib")
        return git("rev-parse", "HEAD") + "-modified" * bool(modified)
    except (OSError, subprocess.CalledProcessError):
        return ""


def _here(runs: list[Run]) -> Outcomes:
    for name in {run.device for run in runs}:
        choose_device(name)
    try:
        for run in runs:
            yield run, _attempt(run)
    finally:
        _dataset.cache_clear()
