"""The rivals of a model are tuned, see no test label, and can win."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from tiny import toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib._guards.provenance import count_findings
from cbmlib.data import folds
from cbmlib.workbench.study import baselines

SMALL = {"method": "cbm", "frozen": True, "image_size": 16, "epochs": 2, "progress": False}


def wide(signal):
    """More inputs than rows, standardised to unit length, and the inner folds of their patients."""
    random, labels, patients = np.random.default_rng(0), np.arange(60) // 30, np.arange(60) // 2
    inputs = random.normal(size=(60, 100)) + signal * labels[:, None]
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0) / 10
    folds = baselines.inner_folds(labels, patients)
    assert [set(patients[kept]) & set(patients[held]) for kept, held in folds] == [set()] * 3
    return (
        inputs,
        replace(toy_data(60, classes=("a", "b")), labels=labels, patients=list(patients)),
        folds,
    )


@pytest.mark.parametrize("signal", [0, 0.25])
def test_the_regressions_are_those_of_a_grid_search(signal):
    inputs, train, inner = wide(signal)
    labels = train.labels
    grid = {"C": baselines.PRIOR_VARIANCES}
    search = GridSearchCV(LogisticRegression(), grid, cv=inner, scoring="neg_log_loss")
    expected = search.fit(inputs, labels).predict_proba(inputs)
    assert baselines.tuned_regression(inputs, train, inputs) == pytest.approx(expected, abs=0.01)

    def error(ridge):
        return np.square(cross_val_predict(ridge, inputs, labels, cv=inner) - labels).sum()

    best = min((Ridge(4 / variance) for variance in baselines.PRIOR_VARIANCES), key=error)
    said = baselines.ridge(inputs, np.eye(2)[labels], inputs, inner)[:, 1]
    assert said == pytest.approx(best.fit(inputs, labels).predict(inputs), abs=1e-6)


@pytest.mark.parametrize("method", ["cbm", "recipe", "blackbox"])
def test_features_are_what_the_bottleneck_reads(method):
    data = toy_data()
    model = toy_fit(data, method=method, frozen=True)
    expected = np.concatenate([model.method.pool(maps) for maps in model.feature_maps(data)])
    assert model.features(data) == pytest.approx(expected, abs=1e-5)
    assert model.features(data.images[0]).shape == (1, 48 if method == "recipe" else 8)


def test_a_folds_regressions_have_its_models_features_and_labels():
    data = toy_data(60, classes=("a", "b"))
    result = cbmlib.cross_validate(data, 3, labeled=0.5, backbone=toy_backbone(), **SMALL)
    held, stored = result.held_out.fold == 1, result.held_out
    train = data.hide_concepts(0.5, seed=0).subset(~held)
    model = toy_fit(train, **SMALL, seed=0, batch_size=32)
    classes, bits = baselines.regressions(model, train, data.subset(held))
    assert stored.baseline[held] == pytest.approx(classes)
    assert stored.regressed[held] == pytest.approx(bits)
    assert roc_auc_score(data.concepts[:, 0], stored.regressed[:, 0]) > 0.9
    expected = baselines.looked_up(stored.probabilities[held], count_findings(train))
    assert stored.looked_up[held] == pytest.approx(expected)


def test_rotating_many_features_changes_no_prediction():
    random, labels = np.random.default_rng(0), np.arange(40) % 2
    inputs = random.normal(size=(50, 2_100)) * random.uniform(0.1, 9, 2_100)
    known, new = baselines.standardised(inputs[:40], inputs[40:])
    plain = (inputs - inputs[:40].mean(axis=0)) / inputs[:40].std(axis=0) / 2_100**0.5
    expected = LogisticRegression(C=30).fit(plain[:40], labels).predict_proba(plain[40:])
    assert known.shape == (40, 40)
    assert baselines.regress(known, labels, new, 2) == pytest.approx(expected, abs=0.005)


def test_the_look_up_by_hand():
    counts = np.array([[[9], [1]], [[0], [3]]])  # absent in 9 and 1, present in 0 and 3
    in_class = np.array([0 + 0.25, 3 + 0.25]) / [10, 5]
    assert baselines.looked_up(np.array([[0.2, 0.8]]), counts) == pytest.approx(
        in_class @ [0.2, 0.8]
    )


def test_covariates_add_what_the_image_lacks_and_no_label_crosses_a_fold(monkeypatch):
    data, random = toy_data(150), np.random.default_rng(1)
    age = random.normal(size=150)
    data = replace(data, labels=1 * (2 * data.concepts[:, 0] - 1 + age > 0), classes=("a", "b"))
    table = pd.DataFrame({"age": age, "sex": random.choice(["f", "m"], 150)})
    table.loc[:4, "age"] = np.nan
    deal = folds.deal_folds
    parts = deal(data.labels, data.patient_ids, 3, random)
    monkeypatch.setattr(folds, "deal_folds", lambda *a: parts if len(a[0]) == 150 else deal(*a))

    def results(data, covariates=table):
        options = SMALL | {"backbone": toy_backbone(), "epochs": 8, "learning_rate": 0.03}
        return cbmlib.cross_validate(data, 3, covariates=covariates, **options).held_out

    first, held = results(data), parts[0][1]
    alone, joined = (roc_auc_score(data.labels, first.with_covariates[:, k, 1]) for k in (0, 1))
    assert joined > max(alone, roc_auc_score(data.labels, first.probabilities[:, 1])) + 0.04
    assert np.array_equal(first.probabilities, results(data, None).probabilities)
    flipped = np.where(np.isin(range(150), held), 1 - data.labels, data.labels)
    second = results(replace(data, labels=flipped))
    assert np.array_equal(first.with_covariates[held], second.with_covariates[held])
