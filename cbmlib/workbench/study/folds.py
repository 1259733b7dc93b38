"""Cross-validation: every image is predicted by a model that never saw its patient."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cbmlib._guards.provenance import content_of
from cbmlib._guards.source import as_source, with_findings_of
from cbmlib._memo import one_study
from cbmlib.data.dataset import Dataset
from cbmlib.data.folds import Fold, check_folds, make_folds
from cbmlib.errors import InputError, TrainingError
from cbmlib.metrics import Scores
from cbmlib.metrics.clinical import plan_decision
from cbmlib.model import Model
from cbmlib.training._arguments import resolve
from cbmlib.training.fit import fit
from cbmlib.training.threshold import inner_predictions
from cbmlib.workbench.jobs.cluster import attempt_on, on_cluster
from cbmlib.workbench.study.baselines import with_covariates
from cbmlib.workbench.study.fold_store import FoldStore, Outcome
from cbmlib.workbench.study.held_out import (
    MOST_POINTED,
    predict_held_out,
    shortfalls,
    with_regressions,
)
from cbmlib.workbench.study.notes import noting_warnings
from cbmlib.workbench.study.results import HeldOutResults, join
from cbmlib.workbench.study.tabulation import fold_scores
from cbmlib.workbench.tables.clinical_columns import by_case

_ONLY_THE_WEIGHTS: dict[str, Any] = {
    "positive": None,
    "sensitivity": None,
    "checkpoint": None,
    "after_epoch": None,
    "progress": False,
}
_NOT_SETTINGS = ("method", "backbone", "preset", "device", "progress", "after_epoch")


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cross_validate` returns.

    Attributes:
        scores: As from `Model.evaluate`, pooled over all out-of-fold predictions. Each metric also
            has its `fold_mean_<metric>` and `fold_sd_<metric>`.
        fold_scores: A row for each repeat and fold.
        predictions: The columns of `Model.predict`, with `label`, `fold` and `repeat`.
        model: Trained on every image of the folds. The scores estimate how it does on new ones.
    """

    scores: Scores
    fold_scores: pd.DataFrame
    predictions: pd.DataFrame
    model: Model
    held_out: HeldOutResults
    data: Dataset  # as it was scored
    design: dict[str, Any]  # as in an `Evaluation`
    covariates: pd.DataFrame
    warnings: list[str]

    def __repr__(self) -> str:
        table = self.scores.to_frame().rename(columns={"score": "pooled"})
        table.insert(1, "fold mean", self.fold_scores.mean())
        table.insert(2, "fold sd", self.fold_scores.std())
        return self.scores.as_text(table)


class _Task(NamedTuple):
    """All that training one fold takes, so that it can be sent to a worker."""

    fold: Fold
    options: dict[str, Any]
    most_pointed: int
    covariates: pd.DataFrame | None

    @property
    def name(self) -> str:
        return f"{self.fold.repeat}-{self.fold.number}"


@one_study()
def cross_validate(
    data: Dataset,
    folds: int = 5,
    repeats: int = 1,
    labeled: float = 1.0,
    seed: int = 0,
    *,
    redraw: bool = False,
    positive: str | list[str] | None = None,
    sensitivity: float | None = None,
    checkpoint: str | Path | None = None,
    scheduler: str | None = None,
    transfer_from: Dataset | None = None,
    covariates: pd.DataFrame | None = None,
    **options: Any,
) -> CrossValidation:
    """Score a method on all images by cross-validation, and train a final model on them all.

    No model has a validation set to choose an epoch by, so each keeps its last weights.

    Args:
        data: All images. Any that an official split marks as test are left out.
        folds: Into how many parts the patients are dealt. Each class keeps its share.
        repeats: How often to do that, with another deal each time.
        labeled: The share of concept labels that training keeps. Scoring uses them all.
        seed: Decides the folds, the labels kept, and the training.
        redraw: Let each fold draw its own labels and its own seed, as in a sweep. By default one
            draw serves all folds, as the labels of a real study do.
        positive: As in `fit`.
        sensitivity: Each fold chooses a threshold that reaches this by three inner folds, which
            takes three more fits. The final model's is chosen on the out-of-fold predictions.
        checkpoint: A folder that keeps each finished fold, so that the same call goes on.
        scheduler: The address of a Dask scheduler, whose workers then train the folds.
        transfer_from: As in `fit`. Any image or patient of `data` is left out of it.
        covariates: Clinical variables, with a row for each image. The report compares the model
            with them, which takes the same three fits. The model does not see them.
        **options: The other arguments of `fit`.
    """
    if covariates is not None and len(covariates) != len(data):
        raise InputError(f"{len(data)} images need as many rows of covariates, in their order.")
    everything = data = with_findings_of(transfer_from, data)
    spared = data.is_test
    data = data.subset(~spared)
    covariates = None if covariates is None else by_case(covariates[~spared], data.units)
    check_folds(folds, repeats, data.patient_ids.max(initial=-1) + 1)
    decision = plan_decision(positive, sensitivity, data.classes)
    decision.check_support(data.labels, data.patient_ids)
    settings = {name: value for name, value in options.items() if name not in _NOT_SETTINGS}
    plan = resolve(
        options.get("method"),
        options.get("backbone"),
        options.get("preset"),
        settings | {"seed": seed},
    )
    with noting_warnings() as messages:
        if spared.any():
            warnings.warn(
                f"The {spared.sum()} images that are marked test are in no fold, and train no "
                "model. Evaluate the final model on them.",
                stacklevel=2,
            )
        source = as_source(transfer_from, [everything], options.get("progress", True))
    options |= {"method": plan.method, "positive": positive, "transfer_from": source, "seed": seed}

    numbers = None if covariates is None else pd.get_dummies(covariates, dtype=float)
    tasks = [
        _Task(fold, options | {"sensitivity": sensitivity}, MOST_POINTED // folds + 1, numbers)
        for fold in map(_checked, make_folds(data, folds, seed, repeats, labeled, redraw=redraw))
    ]
    design: dict[str, Any] = {
        "folds": folds,
        "repeats": repeats,
        "labeled": labeled,
        "redraw": redraw,
    }
    store = None
    if checkpoint is not None:
        study = design | {
            "decision": asdict(decision),
            "source": source.identity() if source else [],
            "covariates": None if covariates is None else covariates.to_csv(),
            "data": content_of(data),
        }
        store = FoldStore(Path(checkpoint).expanduser(), study, plan)
    outcomes = _train_all(tasks, store, scheduler)
    rows = np.concatenate([task.fold.repeat * len(data) + task.fold.held for task in tasks])
    parts = [part.diagnosed_by(decision) for part, _ in outcomes]
    results = join(parts).subset(rows.argsort())

    hidden = data.hide_concepts(labeled, seed)
    with noting_warnings() as of_the_model:
        model = fit(hidden, checkpoint=store.epochs("final") if store else None, **options)
    predictions = results.with_labels(data, decision.positive)
    decision = predictions.tune(replace(model.decision, sensitivity=sensitivity))
    for message in shortfalls(decision, results):
        warnings.warn(message, stacklevel=2)
    spread = np.std([effects for _, effects in outcomes], axis=0, ddof=1).tolist()
    record = replace(model.record, effect_spread=spread or None)  # a black box has no effects
    model = Model(model.backbone, model.method, record, decision, model.novelty)

    scores = predictions.scores()
    by_fold = fold_scores(results, predictions)
    scores.notes = (
        predictions.subset(results.repeat == 1).scores().notes if repeats > 1 else scores.notes
    )
    for name, values in by_fold.items():
        summary = {f"fold_mean_{name}": values.mean(), f"fold_sd_{name}": values.std()}
        scores.update({key: float(value) for key, value in summary.items() if pd.notna(value)})
    return CrossValidation(
        scores=scores,
        fold_scores=by_fold,
        predictions=results.table(predictions, model.untaught),
        model=model,
        held_out=results,
        data=data,
        design=design | {"labels_kept": list(hidden.subset(hidden.labeled).ids)},
        covariates=pd.DataFrame() if covariates is None else covariates.set_axis(list(data.ids)),
        warnings=messages + of_the_model,
    )


def _checked(fold: Fold) -> Fold:
    taught = set(fold.train.labels)
    if len(taught) < 2 and (lost := set(fold.test.labels) - taught):
        raise InputError(
            f"All images of the class {fold.test.classes[min(lost)]!r} are of one patient, so the "
            "fold that holds that patient out has none to learn from. Add other patients with that "
            "class."
        )
    return fold._replace(test=replace(fold.test, regions=None))  # a worker needs none


def _train(task: _Task, **changes: Any) -> Outcome:
    repeat, number, kept, held, train, test, seed = task.fold
    options: dict[str, Any] = task.options | {"seed": seed} | changes
    sensitivity = options.pop("sensitivity")
    model = fit(train, **options)
    inner = (
        inner_predictions(train, inner_fit(options))
        if sensitivity or task.covariates is not None
        else None
    )
    if inner:
        model.decision = inner.tune(replace(model.decision, sensitivity=sensitivity))
    results = with_regressions(predict_held_out(model, test, task.most_pointed), model, train, test)
    results = replace(results, fold=np.full(len(test), number), repeat=np.full(len(test), repeat))
    if inner and task.covariates is not None:
        parts = task.covariates.iloc[kept], task.covariates.iloc[held]
        joined = with_covariates(train, test, parts, (inner.probabilities, results.probabilities))
        results = replace(results, with_covariates=joined)
    return results, model.effects().to_numpy() if model.has_concepts else np.zeros(0)


def inner_fit(options: dict[str, Any]) -> Callable[[Dataset], Model]:
    return partial(fit, **options | _ONLY_THE_WEIGHTS)


@one_study()
def _attempt(task: _Task, slot: int) -> Outcome | str:
    name = task.options.get("device")
    return attempt_on(name, slot, lambda device: _train(task, device=device, progress=False))


def _train_all(tasks: list[_Task], store: FoldStore | None, scheduler: str | None) -> list[Outcome]:
    done = {task.name: stored for task in tasks if store and (stored := store.get(task.name))}
    waiting = [task for task in tasks if task.name not in done]
    failed = []
    outcomes = (
        on_cluster(waiting, scheduler, _attempt)
        if scheduler is not None and waiting
        else (
            (task, _train(task, checkpoint=store and store.epochs(task.name))) for task in waiting
        )
    )
    with closing(outcomes):
        for task, outcome in outcomes:
            if isinstance(outcome, str):
                failed.append(f"Fold {task.fold.number} of repeat {task.fold.repeat}: {outcome}")
                continue
            done[task.name] = outcome
            if store:
                store.put(task.name, outcome)
    if failed:
        raise TrainingError("\n".join(failed))
    return [done[task.name] for task in tasks]
