"""Train a model into a run's folder, with its test scores and the record of its data."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

import cbmlib
from cbmlib._guards.source import as_source, with_findings_of
from cbmlib._images.decoding import fingerprint
from cbmlib._storage.description import read_description
from cbmlib._storage.files import digest, locked, write_file, write_json
from cbmlib._storage.migrations import FORMAT_VERSION
from cbmlib._storage.outputs import spare_inputs
from cbmlib.data.dataset import Dataset
from cbmlib.data.folds import check_folds
from cbmlib.errors import check_share
from cbmlib.training._arguments import check_arguments
from cbmlib.workbench.runs.data_spec import DataSpec
from cbmlib.workbench.runs.folder import BEGUN, RUN_FILES, check_folder, replacing_run
from cbmlib.workbench.runs.run import (
    CHECKPOINT,
    FOLDS,
    METRICS,
    OUT_OF_FOLD,
    PREDICTIONS,
    RECORD,
    Record,
)
from cbmlib.workbench.study.notes import noting_warnings
from cbmlib.workbench.tables.spreadsheet import as_csv

if TYPE_CHECKING:
    from cbmlib.metrics import Scores
    from cbmlib.metrics.predictions import Predictions
    from cbmlib.workbench.study.folds import CrossValidation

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
) -> tuple[Predictions, Scores | CrossValidation, pd.DataFrame]:
    """Train, test and save. An unfinished run in `folder` goes on where it stopped.

    `options` are those of `fit`. With a `design`, of `folds`, `repeats` and a `scheduler`, the run
    is cross-validated, and otherwise it is tested on one split. `origin` is what to transfer from.
    The command's own `flags` are recorded, so that it can be offered again. The last result is
    each image's groups.
    """
    if design:
        check_folds(design["folds"], design["repeats"])
    check_share("--labeled", labeled)
    seed = check_arguments(**options).seed
    files = (*RUN_FILES, PREDICTIONS, OUT_OF_FOLD) if design else RUN_FILES
    replaced = [*files, *([PREDICTIONS] if (folder / OUT_OF_FOLD).exists() else [])]
    inputs = [*source.files(), *(origin.files() if origin else [])]
    spare_inputs([folder / name for name in replaced], inputs)
    command = [
        asdict(source),
        labeled,
        options | {"device": None},
        design and design | {"scheduler": None},
        origin,
    ]
    begun = folder / f"{BEGUN}{digest(command)}"
    check_folder(begun, overwrite, files)

    fingerprints = {name: fingerprint(name) for name in source.files() if Path(name).is_file()}
    with noting_warnings() as messages:
        if labeled < 1 and "more_labels" in source.options:
            warnings.warn("--labeled also hides some of the labels of --more-labels.", stacklevel=2)
        rows = source.read()
        theirs = origin.load_as_source() if origin else None
        rows = replace(rows, data=with_findings_of(theirs, rows.data))
        data = rows.data
        groups = rows.groups(source.options.get("group", []))
        covariates = rows.covariates(source.options.get("covariate", []))
        from cbmlib.metrics.clinical import plan_decision  # scikit-learn, after the quicker checks

        decision = plan_decision(options.get("positive"), options.get("sensitivity"), data.classes)
        if theirs:  # against all the data, since `fit` does not see the test images
            options["transfer_from"] = as_source(theirs, [data], True)
        splits = None if design else data.split_and_hide(labeled, seed)
        known = data.subset(~(np.isin(data.ids, splits[2].ids) if splits else data.is_test))
        decision.check_support(known.labels, known.patient_ids)

    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        check_folder(begun, overwrite, files)  # another command may have ended meanwhile
        begun.mkdir(exist_ok=True)
        joined = None
        if splits:
            train, val, test = splits
            fit = partial(cbmlib.fit, train, val, checkpoint=folder / CHECKPOINT, **options)
            with noting_warnings() as of_training:
                model = _resuming(fit, overwrite)
                test = model.provenance.unseen(test)  # a named dataset may repeat an image
            predictions = model.predictions(test)
            scores = predictions.scores()
            if covariates.size:
                joined = _with_covariates(train, predictions, covariates, options)
        else:
            own: dict[str, Any] = {"labeled": labeled, "seed": seed, "checkpoint": folder / FOLDS}
            own["covariates"] = covariates if covariates.size else None
            validate = partial(cbmlib.cross_validate, data, **options | (design or {}) | own)
            result = _resuming(validate, overwrite)
            test = result.data
            train = test.hide_concepts(labeled, seed)
            model = result.model
            scores = result.scores
            of_training = result.warnings
            predictions = result.held_out.with_labels(test, model.decision.positive)

        with replacing_run(folder) as draft:
            model.save(draft)
            weights = read_description(draft)["weights_sha256"]
            if not splits:
                result.held_out.save(draft / OUT_OF_FOLD, weights_sha256=weights)
                write_file(draft / PREDICTIONS, as_csv(result.predictions))
            record = Record(
                format_version=FORMAT_VERSION,
                weights_sha256=weights,
                source=asdict(source),
                files=fingerprints,
                flags=flags or {},
                labeled=labeled,
                cross_validated=not splits,
                warnings=messages + of_training,
                codebook=asdict(rows.codebook) if rows.codebook else None,
                rows=rows.to_save([*groups, *covariates]),
                test=list(test.ids),
                test_fingerprints=[fingerprint(image) for image in test.images],
                trained_on=list(train.ids),
                labels_kept=list(train.subset(train.labeled).ids),
                with_covariates=joined,
            )
            write_json(draft / RECORD, vars(record))
            write_json(draft / METRICS, scores)
    return predictions, scores if splits else result, groups


def _with_covariates(
    train: Dataset, predictions: Predictions, covariates: pd.DataFrame, options: dict[str, Any]
) -> dict[str, list[list[float]]]:
    from cbmlib.training.threshold import inner_predictions
    from cbmlib.workbench.study.baselines import with_covariates
    from cbmlib.workbench.study.folds import inner_fit

    test = predictions.data
    parts = covariates.loc[list(train.ids)], covariates.loc[list(test.ids)]
    risks = inner_predictions(train, inner_fit(options)).probabilities, predictions.probabilities
    return dict(zip(test.ids, with_covariates(train, test, parts, risks).tolist(), strict=True))


def _resuming(train: Callable[[], _Result], overwrite: bool) -> _Result:
    """With `overwrite`, a checkpoint that cannot be gone on from is deleted."""
    from cbmlib.training._checkpoint import UnusableCheckpointError

    while True:
        try:
            return train()
        except UnusableCheckpointError as error:
            if not (overwrite and error.path):
                raise
            error.path.unlink()
