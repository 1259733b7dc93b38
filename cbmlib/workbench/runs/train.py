"""Train a model into a run's folder, with its test scores and the record of its data."""

from __future__ import annotations

import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

import cbmlib
from cbmlib._guards.source import as_source
from cbmlib._storage.description import DESCRIPTION, read_description
from cbmlib._storage.files import locked, spare_inputs, write_json
from cbmlib.data.dataset import Dataset
from cbmlib.data.splits import check_folds
from cbmlib.errors import InputError, check_share
from cbmlib.training._arguments import check_arguments, choose_method
from cbmlib.workbench.runs.data_spec import DataSpec
from cbmlib.workbench.runs.run import (
    CHECKPOINT,
    FOLDS,
    METRICS,
    OUT_OF_FOLD,
    PREDICTIONS,
    RECORD,
    write_record,
)
from cbmlib.workbench.tables.spreadsheet import write_spreadsheet

if TYPE_CHECKING:
    from cbmlib.metrics import Scores
    from cbmlib.metrics.predictions import Predictions
    from cbmlib.workbench.study.folds import CrossValidation

_RUN_FILES = (DESCRIPTION, METRICS, RECORD)
_DRAFT = ".draft-run"
_Result = TypeVar("_Result")


def train_run(
    source: DataSpec,
    folder: Path,
    labeled: float,
    overwrite: bool,
    options: dict[str, Any],
    design: dict[str, Any] | None = None,
    origin: DataSpec | None = None,
    flags: dict[str, Any] | None = None,
) -> tuple[Predictions, Scores | CrossValidation]:
    """Train, test and save. An unfinished run in `folder` goes on where it stopped.

    `options` are those of `fit`. With a `design`, of `folds`, `repeats` and a `scheduler`, the run
    is cross-validated, and otherwise it is tested on one split. `origin` is what to transfer from.
    The command's own `flags` are recorded, so that it can be offered again.
    """
    if design:
        check_folds(design["folds"], design["repeats"])
    files = (*_RUN_FILES, PREDICTIONS, OUT_OF_FOLD) if design else _RUN_FILES
    replaced = [*files, *([PREDICTIONS] if (folder / OUT_OF_FOLD).exists() else [])]
    inputs = [*source.files(), *(origin.files() if origin else [])]
    spare_inputs([folder / name for name in replaced], inputs)
    data, seed = _check(source, folder, labeled, overwrite, options, files)
    if origin:
        method = options["method"] = choose_method(
            options.get("method"), options.get("backbone"), options.get("preset"), options
        )
        # Against all the data, since `fit` does not see the test images.
        options["transfer_from"] = as_source(origin.load_as_source(), [data], method, True)
    splits = None if design else data.split_and_hide(labeled, seed)
    covariates = source.covariates()
    more: dict[str, Any] = {"flags": flags} if flags else {}

    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        _check_folder(folder, overwrite, files)  # another command may have ended meanwhile
        if splits:
            train, val, test = splits
            fit = partial(cbmlib.fit, train, val, checkpoint=folder / CHECKPOINT, **options)
            model = _resuming(fit, overwrite)
            predictions = model.predictions(test)
            scores = predictions.scores()
            scores.notes += model.warn_if_trained_on(test)
            more |= {"trained_on": train.ids, "labels_kept": list(train.subset(train.labeled).ids)}
            if covariates.size:
                more["with_covariates"] = _with_covariates(train, predictions, covariates, options)
        else:
            own: dict[str, Any] = {"labeled": labeled, "seed": seed, "checkpoint": folder / FOLDS}
            own["covariates"] = covariates if covariates.size else None
            validate = partial(cbmlib.cross_validate, data, **options | (design or {}) | own)
            result = _resuming(validate, overwrite)
            more["labels_kept"] = result.design["labels_kept"]
            model, test, scores = result.model, data, result.scores
            predictions = result.held_out.with_labels(data, model.decision.positive)
        with _replacing_run(folder) as draft:
            model.save(draft)
            if not splits:
                weights = np.array(read_description(draft)["weights_sha256"])
                result.held_out.save(draft / OUT_OF_FOLD, weights_sha256=weights)
                write_spreadsheet(result.predictions, draft / PREDICTIONS)
            write_record(draft, source, labeled, test, cross_validated=not splits, **more)
            write_json(draft / METRICS, scores)
    return predictions, scores if splits else result


def _check(
    source: DataSpec,
    folder: Path,
    labeled: float,
    overwrite: bool,
    options: dict[str, Any],
    files: Sequence[str],
) -> tuple[Dataset, int]:
    """Refuse what can be refused without torch, and give the data and the seed."""
    check_share("--labeled", labeled)
    seed = check_arguments(**options).seed
    _check_folder(folder, overwrite, files)
    if labeled < 1 and "more_labels" in source.options:
        warnings.warn("--labeled also hides some of the labels of --more-labels.", stacklevel=3)
    data = source.load()
    source.groups()
    from cbmlib.metrics.clinical import plan_decision  # scikit-learn, after the quicker checks

    plan_decision(options.get("positive"), options.get("sensitivity"), data.classes)
    return data, seed


def _with_covariates(
    train: Dataset, predictions: Predictions, covariates: pd.DataFrame, options: dict[str, Any]
) -> dict[str, list[list[float]]]:
    from cbmlib.workbench.study.baselines import with_covariates
    from cbmlib.workbench.study.folds import inner_predictions

    test = predictions.data
    parts = covariates.loc[list(train.ids)], covariates.loc[list(test.ids)]
    risks = inner_predictions(train, options).probabilities, predictions.probabilities
    said = with_covariates(train, test, parts, risks)
    return dict(zip(test.ids, said.tolist(), strict=True))


def _check_folder(folder: Path, overwrite: bool, files: Sequence[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out the name of a folder.")
    taken = [name for name in files if (folder / name).exists()]
    unfinished = FOLDS if OUT_OF_FOLD in files else CHECKPOINT
    if taken and not overwrite and not (folder / unfinished).exists():
        what = PREDICTIONS if taken == [PREDICTIONS] else "a run"
        raise InputError(
            f"{folder} already holds {what}. Choose another --out, or add --overwrite."
        )


@contextmanager
def _replacing_run(folder: Path) -> Iterator[Path]:
    """Yields a folder to write a run to. Until all of it is written, any earlier run stays."""
    from cbmlib._storage.saved_model import remove_leftovers  # torch, after all the checks

    draft = folder / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    try:
        yield draft
        weights = read_description(draft)["weights"]
        # The earlier results go first, or a kill would leave them to the new model.
        if (folder / OUT_OF_FOLD).exists():  # without it, a table of that name is the user's
            (folder / PREDICTIONS).unlink(missing_ok=True)
        for name in (OUT_OF_FOLD, METRICS):
            (folder / name).unlink(missing_ok=True)
        for name in (weights, DESCRIPTION, OUT_OF_FOLD, PREDICTIONS, RECORD, METRICS):
            if (draft / name).exists():
                (draft / name).replace(folder / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    remove_leftovers(folder, weights)
    # The signs of an unfinished run go last, so that the same command mends a save cut short.
    for path in [*folder.glob(f".draft-*-{CHECKPOINT}"), folder / CHECKPOINT]:
        path.unlink(missing_ok=True)
    shutil.rmtree(folder / FOLDS, ignore_errors=True)


def _resuming(train: Callable[[], _Result], overwrite: bool) -> _Result:
    """With `overwrite`, a checkpoint that cannot be gone on from is deleted."""
    from cbmlib._storage.checkpoints import UnusableCheckpointError

    while True:
        try:
            return train()
        except UnusableCheckpointError as error:
            if not (overwrite and error.path):
                raise
            error.path.unlink()
