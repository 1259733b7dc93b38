"""Train a model into a run's folder, with its test scores and the record of its data."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cbmlib.data.dataset import Dataset
from cbmlib.errors import InputError, check_share
from cbmlib.storage.description import DESCRIPTION
from cbmlib.storage.files import locked, write_json
from cbmlib.study.record import CHECKPOINT, METRICS, RECORD, write_record
from cbmlib.study.source import Source
from cbmlib.training.arguments import check_arguments

if TYPE_CHECKING:
    from cbmlib.metrics import Scores
    from cbmlib.model import Model


def train_run(
    source: Source, folder: Path, labeled: float, overwrite: bool, options: dict[str, Any]
) -> Scores:
    """Split, hide, fit, test and save. An unfinished run in `folder` goes on where it stopped."""
    check_share("--labeled", labeled)
    seed = check_arguments(**options).seed
    _check_folder(folder, overwrite)
    if labeled < 1 and "more_labels" in source.options:
        warnings.warn("--labeled also hides some of the labels of --more-labels.", stacklevel=2)
    train, val, test = source.load().split_and_hide(labeled, seed)

    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        _check_folder(folder, overwrite)  # another command may have ended meanwhile
        model = _fit(train, val, folder / CHECKPOINT, overwrite, options)
        scores = model.evaluate(test)
        (folder / METRICS).unlink(missing_ok=True)  # a kill must not leave them to the new model
        model.save(folder, overwrite=True)
        write_record(folder, source, labeled, test)
        write_json(folder / METRICS, scores)
        for draft in folder.glob(f".draft-*-{CHECKPOINT}"):
            draft.unlink()
        (folder / CHECKPOINT).unlink()  # last, so that the same command mends a save cut short
    return scores


def _check_folder(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out the name of a folder.")
    taken = any((folder / name).exists() for name in (DESCRIPTION, METRICS, RECORD))
    if taken and not overwrite and not (folder / CHECKPOINT).exists():
        raise InputError(f"{folder} already holds a run. Choose another --out, or add --overwrite.")


def _fit(
    train: Dataset, val: Dataset, checkpoint: Path, overwrite: bool, options: dict[str, Any]
) -> Model:
    from cbmlib.training.checkpoints import UnusableCheckpointError  # torch, after all the checks
    from cbmlib.training.fit import fit

    try:
        return fit(train, val, checkpoint=checkpoint, **options)
    except UnusableCheckpointError:
        if not overwrite:
            raise
    checkpoint.unlink()
    return fit(train, val, checkpoint=checkpoint, **options)
