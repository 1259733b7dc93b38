"""A run's results for a report: on its own test images, or on a second table."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbmlib._guards.provenance import Provenance, patient_digests
from cbmlib._images.copies import copies_among
from cbmlib._images.decoding import fingerprint
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.errors import InputError
from cbmlib.workbench.runs.data_spec import DataSpec
from cbmlib.workbench.runs.rows import StudyRows
from cbmlib.workbench.runs.run import OUT_OF_FOLD, Run, is_there
from cbmlib.workbench.study import held_out
from cbmlib.workbench.study.notes import noting_warnings, with_added_labels
from cbmlib.workbench.study.results import load_results
from cbmlib.workbench.tables.words import count


def evaluate_run(
    run: Run, device: str | None, positive: object, groups: Sequence[str] = ()
) -> held_out.Evaluation:
    """The model's results on the test images, or the stored out-of-fold ones."""
    record = run.record
    options = run.source.options
    now = _table_if_edited(run)
    with noting_warnings() as messages:
        data = run.rows.data
        if now:
            warnings.warn(
                "The table, or a file that is read with it, has changed since training. This "
                "report describes the rows as training read them.",
                stacklevel=2,
            )
            data = with_added_labels(data, now)
        test = run.source.outlined(run.test_set(data))
        data = _with_images(data, run.skip_missing)
    model = run.model(device)
    if record.cross_validated:
        results, more = load_results(run.folder / OUT_OF_FOLD)
        if more.get("weights_sha256") != record.weights_sha256:
            raise InputError(f"{run.folder / OUT_OF_FOLD} belongs to another model. Train again.")
        result = held_out.out_of_fold(model, test, results, positive)
    else:
        result = held_out.on_images(model, test, positive)
        results = held_out.with_regressions(result.results, model, _trained_on(run), result.data)
        if joined := record.with_covariates:
            results = replace(
                results, with_covariates=np.array([joined[n] for n in result.data.ids])
            )
        # A tuned backbone may know its training images by heart, so they cannot be audited.
        audited = run.source.outlined(data) if model.training_settings.frozen else result.audited
        result = replace(result, results=results, audited=audited, own_split=True)
    columns = list(dict.fromkeys([*options.get("group", []), *groups]))
    return replace(
        result,
        groups=_rows_with(run, columns).groups(columns),
        covariates=run.rows.covariates(options.get("covariate", [])),
        warnings=[*messages, *result.warnings, *record.warnings],
        design=options | {"labeled": record.labeled, "labels_kept": record.labels_kept},
    )


def evaluate_rows(
    run: Run,
    source: DataSpec,
    rows: StudyRows,
    device: str | None,
    positive: object,
    other_patients: bool = False,
) -> held_out.Evaluation:
    """The model's results on those rows of a second table that it has not seen."""
    columns = source.options.get("group", [])
    study = None
    with suppress(InputError):  # the run's table may be gone
        study = _rows_with(run, columns).cells if columns else None
    groups = rows.groups(columns, study)
    model = run.model(device)
    model.provenance = _knowing(run, model.provenance, rows.data)
    if other_patients:
        model.provenance = replace(model.provenance, patients=frozenset())
    result = held_out.on_images(model, source.outlined(rows.data), positive)
    with noting_warnings() as messages:
        if result.predictions.cases.intervals()["high"].get("class_auroc", 1) < 0.5:
            warnings.warn(
                "The diagnosis is clearly worse than a guess. This table may code the classes the "
                "other way round from the one that the model was trained on.",
                stacklevel=2,
            )
    return replace(
        result, groups=groups, design=source.options, warnings=[*result.warnings, *messages]
    )


def _knowing(run: Run, provenance: Provenance, new: Dataset) -> Provenance:
    """Add what a saved model does not hold: its patients' ids, and which new images are copies."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of the run's own table
            data = run.rows.data
    except InputError:  # a model from Python has no rows
        return provenance
    record = run.record
    seen = data.subset(np.isin(data.ids, record.test) == record.cross_validated)
    is_copy = copies_among(new.images, list(filter(is_there, seen.images)))
    copies = {fingerprint(image) for image in new.subset(is_copy).images}
    patients = provenance.patients.union(patient_digests(seen))
    return replace(provenance, images=provenance.images | copies, patients=patients)


def _table_if_edited(run: Run) -> Dataset | None:
    """The table as it is now, if it is not what training read."""
    moved = {run.source.name: run.table, run.source.options.get("codebook"): run.codebook}
    files = {moved.get(name) or run.find(name): own for name, own in run.record.files.items()}
    if all(Path(path).is_file() and fingerprint(path) == own for path, own in files.items()):
        return None
    try:
        return run.rows_now.data
    except InputError as error:
        warnings.warn(f"No label from after training is counted. {error}", stacklevel=3)
        return None


def _with_images(data: Dataset, skip_missing: bool) -> Dataset:
    there = np.array(list(map(is_there, data.images)))
    if there.all():
        return data
    absent = f"{count(np.sum(~there), 'image')} of the run, such as {data.ids[int(there.argmin())]}"
    if not skip_missing:
        raise InputError(f"Cannot find {absent}. Give --images, or add --skip-missing.")
    warnings.warn(f"The baselines and the audit lack {absent}.", stacklevel=3)
    return data.subset(there)


def _trained_on(run: Run) -> Dataset:
    """The training set with no later label, so that a baseline has what the model had."""
    data = run.rows.data
    record = run.record
    train = (
        data.subset(np.isin(data.ids, record.trained_on))
        if record.trained_on
        else run.training_set(data)
    )
    kept = np.isin(train.ids, train.ids if record.labels_kept is None else record.labels_kept)
    train = replace(train, concepts=np.where(kept[:, None], train.concepts, MISSING))
    return train.subset(np.array(list(map(is_there, train.images))))


def _rows_with(run: Run, columns: Sequence[str]) -> StudyRows:
    """The run's rows. A column that training was not told of comes from the table as it is now."""
    if all(map(run.rows.cells.column, columns)):
        return run.rows
    if not run.rows_now.codebook:
        raise InputError(f"{run.source.name} is a named dataset. Drop --group.")
    return run.rows.with_columns(run.rows_now)
