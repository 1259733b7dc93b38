"""A run's results for a report: on its own test images, or on a second table."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib._guards.provenance import patient_digests
from cbmlib._images.copies import copies_among
from cbmlib._images.decoding import fingerprint
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.datasets import DATASETS
from cbmlib.errors import InputError
from cbmlib.metrics.predictions import REVERSED, Predictions
from cbmlib.model import Model
from cbmlib.workbench.runs.data_spec import DataSpec
from cbmlib.workbench.runs.rows import StudyRows
from cbmlib.workbench.runs.run import METRICS, OUT_OF_FOLD, Run, is_there
from cbmlib.workbench.study import held_out
from cbmlib.workbench.study.external import validating
from cbmlib.workbench.study.notes import noting_warnings, of_development, with_added_labels
from cbmlib.workbench.study.results import HeldOutResults, load_results
from cbmlib.workbench.tables.words import count


def evaluate_run(
    run: Run, device: str | None, positive: object, groups: Sequence[str] = ()
) -> held_out.Evaluation:
    """The model's results on the test images, or the stored out-of-fold ones."""
    if adapted := run.description["adapted"]:
        raise InputError(
            f"{run.folder} was adapted to {adapted['name']}, so its first study no longer "
            f"describes it. Its local scores are in {METRICS}. Test it on further patients, with "
            "`cbmlib evaluate` or `cbmlib compare --table`."
        )
    record = run.record
    options = run.source.options
    with noting_warnings() as messages:
        now = _table_if_edited(run)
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
        result = held_out.out_of_fold(model, test, _out_of_fold(run), positive)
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
        design=options | _design(run) | {"labels_kept": record.labels_kept},
    )


def _out_of_fold(run: Run) -> HeldOutResults:
    results, more = load_results(run.folder / OUT_OF_FOLD)
    if more.get("weights_sha256") != run.record.weights_sha256:
        raise InputError(f"{run.folder / OUT_OF_FOLD} belongs to another model. Train again.")
    return results


def _design(run: Run) -> dict[str, object]:
    source = run.source
    has_drawn_clicks = source.name in DATASETS and source.options.get("roi") == "click"
    return {"labeled": run.record.labeled, "simulated": has_drawn_clicks} if source.name else {}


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
    with noting_warnings() as doubts:
        model = wary_model(run, rows.data, device, other_patients)
    result = held_out.on_images(model, source.outlined(rows.data), positive)
    with noting_warnings() as messages:
        if result.predictions.is_worse_than_a_guess():
            warnings.warn(REVERSED, stacklevel=2)
        if source.name != run.source.name and not model.provenance.is_mostly_in(rows.data):
            own = Path(run.source.name).stem or model.provenance.counts.get("name", "unnamed")
            result = validating(result, own, _internal(run, model))
    earlier = of_development(run.record.warnings if run.source.name else [])
    return replace(
        result,
        groups=groups,
        design=source.options | _design(run),
        warnings=[*doubts, *result.warnings, *messages, *earlier],
    )


def with_rival(run: Run, evaluation: held_out.Evaluation) -> held_out.Evaluation:
    """Add the tuned regression, if the training images are there. It cannot be adapted."""
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        train = _trained_on(run)
        if not run.description["adapted"] and len(train) == run.description["counts"].get("images"):
            parts = evaluation.results, evaluation.model, train, evaluation.data
            return replace(evaluation, results=held_out.with_regressions(*parts))
    return evaluation


def _internal(run: Run, model: Model) -> Predictions | None:
    """The run's own held-out predictions, unless the model has been adapted since."""
    if not run.source.name or run.description["adapted"]:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # the run's own report gives those
            if not run.record.cross_validated:
                return model.predictions(run.test_set())
            data = run.rows.data.recoded(model.schema, model.classes)
            tested = data.subset(np.isin(data.ids, run.record.test))
            if len(tested) < len(run.record.test):
                raise InputError("The run's table has lost some of its rows.")
            return _out_of_fold(run).with_labels(tested, None)
    except InputError:
        warnings.warn(
            "The internal scores are not shown, since the run's own data is not all there.",
            stacklevel=2,
        )
        return None


def wary_model(run: Run, new: Dataset, device: str | None, other_patients: bool) -> Model:
    """The model, with what it does not save: its patients' ids, and which images are copies."""
    model = run.model(device)
    local = run.local_cases
    patients = model.provenance.patients.union(local["patients"])
    images: list[Any] = list(map(Path, local["images"]))
    has_rows = False
    # A model from Python has no rows, and the warnings would be of the run's own table.
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        data = run.rows.data
        seen = data.subset(np.isin(data.ids, run.record.test) == run.record.cross_validated)
        patients = patients.union(patient_digests(seen))
        images += seen.images
        has_rows = True
    own = model.provenance
    # The model's own table brings the ids with it, in the rows of the training images.
    has_training_ids = has_rows or own.patients or own.is_mostly_in(new)
    lost_training_ids = own.counts.get("patients") and not has_training_ids
    lost_local_ids = own.adapted.get("patients") and not local["patients"]
    if (lost_training_ids or lost_local_ids) and new.patients is not None and not other_patients:
        raise InputError(
            f"{run.folder} lacks the ids of the model's own patients, so they cannot be left out. "
            "Use the run's whole folder. Or, if the model has seen none of these people, give "
            "--other-patients to evaluate, compare or adapt."
        )
    lacks_local = own.adapted and not local["images"]
    if not has_rows or lacks_local or not all(map(is_there, images)):
        warnings.warn(
            "The model's own cases are not all at hand, so only identical files are sure to be "
            "left out. Check that it has seen none of these patients.",
            stacklevel=2,
        )
    is_copy = copies_among(new.images, list(filter(is_there, images)))
    model.provenance = replace(
        own,
        images=own.images.union(map(fingerprint, new.subset(is_copy).images)),
        patients=frozenset() if other_patients else patients,
    )
    return model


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
