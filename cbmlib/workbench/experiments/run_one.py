"""Carry out one run of a grid, and give its row."""

import json
import subprocess
import time
import uuid
import warnings
from functools import cache, partial
from pathlib import Path

import torch

import cbmlib
from cbmlib import trust
from cbmlib._features.devices import choose_device
from cbmlib.data.folds import make_folds
from cbmlib.training.fit import fit
from cbmlib.workbench.experiments.grids import SweepRun
from cbmlib.workbench.experiments.results import FORMAT_VERSION, MAIN_METRICS, Row
from cbmlib.workbench.experiments.sources import data_of
from cbmlib.workbench.jobs.cluster import Outcomes, attempt_on, on_cluster


def _measure(run: SweepRun, device: torch.device, sweep: str) -> Row:
    commit = _commit()
    seed = run.settings["seed"]
    source, data, digest = data_of(run, sweep)
    if run.folds and run.fold:
        folds = make_folds(
            data.subset(~data.is_test), run.folds, seed, 1, run.labeled, run.hide_by, redraw=True
        )
        *_, train, test, seed = next(fold for fold in folds if fold.number == run.fold)
        val = None
    else:
        train, val, test = data.split_and_hide(run.labeled, seed, run.hide_by)
    start = time.perf_counter()
    model = fit(
        train,
        val,
        method=run.method,
        backbone=run.backbone,
        device=device,
        progress=False,
        **(run.settings | {"seed": seed}),
    )
    with warnings.catch_warnings():  # these scores are named as the validation set's
        warnings.filterwarnings("ignore", "These are the model's validation images")
        on_val: dict[str, float] = model.evaluate(val) if val else {}
    on_test = model.evaluate(test)
    if model.locates:  # scored against the data's finest outlines; clicks alone give none
        outlined = source.outlined(test)
        if any(roi and not roi.is_click for roi in outlined.rois or []):
            on_test |= dict(trust.pointing(model, outlined))
    left_out = ["table_options", "folder"] + ([] if run.folds else ["folds", "fold"])
    row = {name: value for name, value in vars(run).items() if name not in left_out}
    if run.table_options is not None:
        row["table_options"] = json.dumps(run.table_options, sort_keys=True)
    return {
        **row,
        "frozen": run.settings["frozen"],
        "seed": run.settings["seed"],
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
        "data": digest,
        "format_version": FORMAT_VERSION,
    }


def attempt(run: SweepRun, slot: int | None = None, sweep: str | None = None) -> Row | str:
    """A row, or a message. The runs of one `sweep` read their data once."""
    sweep = sweep or uuid.uuid4().hex
    return attempt_on(run.device, slot, lambda device: _measure(run, device, sweep))


@cache
def _commit() -> str:
    """The commit of the checkout that cbmlib was imported from. A wheel has none."""
    root = Path(cbmlib.__file__).parents[1]
    if not (root / ".git").exists():
        return ""

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(root), *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        modified = git("status", "--porcelain", "--", "cbmlib")
        return git("rev-parse", "HEAD") + ("-modified" if modified else "")
    except (OSError, subprocess.CalledProcessError):
        return ""


def attempt_all(runs: list[SweepRun], scheduler: str | None, sweep: str) -> Outcomes[SweepRun, Row]:
    if scheduler is not None:
        return on_cluster(runs, scheduler, partial(attempt, sweep=sweep))
    for name in {run.device for run in runs}:
        choose_device(name)
    return ((run, attempt(run, sweep=sweep)) for run in runs)
