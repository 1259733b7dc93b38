"""The clinical scores, their intervals and the threshold, against independent computations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from tiny import toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib import Dataset, InputError, Schema, trust
from cbmlib.data.folds import make_folds
from cbmlib.intervention import smallest_change
from cbmlib.metrics.clinical import Decision, clinical_scores, wilson
from cbmlib.metrics.predictions import Predictions
from cbmlib.workbench.study import risks as risk_tables
from cbmlib.workbench.study import tabulation
from cbmlib.workbench.study.comparison import compare

TWO = ("calm", "ill")


def said(labels, risks, patients=None, threshold=0.5):
    labels, risks = np.array(labels, dtype=int), np.array(risks)
    images = [np.zeros((2, 2), np.uint8)] * len(labels)
    data = Dataset(images, labels, np.zeros((len(labels), 0)), Schema([]), TWO, patients=patients)
    probabilities = np.column_stack([1 - risks, risks])
    return Predictions(data, probabilities, Decision(1, threshold)(probabilities), None, 1)


def noisy(count, seed=0, noise=1.0):
    labels = np.arange(count) % 3 == 0
    logits = 2 * labels - 1.3 + noise * np.random.default_rng(seed).normal(size=count)
    return labels, 1 / (1 + np.exp(-logits))


def test_a_worked_example():
    truth = np.repeat([True, True, False, False], [12, 8, 3, 28])
    called = np.repeat([True, False, True, False], [12, 8, 3, 28])
    scores = clinical_scores(truth, called, np.where(called, 0.8, 0.1))
    brier = (12 * 0.04 + 8 * 0.81 + 3 * 0.64 + 28 * 0.01) / 51
    expected = {"sensitivity": 12 / 20, "specificity": 28 / 31, "ppv": 12 / 15, "npv": 28 / 36}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert (scores["brier"], scores["floor_ppv"]) == pytest.approx((brier, 20 / 51))
    assert "ppv" not in clinical_scores(truth, truth & False, 0.1 * truth)


@given(st.integers(1, 40), st.integers(0, 40))
def test_wilsons_interval_is_scipys_and_copies_of_a_patient_add_nothing(count, hits):
    right, patients = np.arange(count) < hits, np.arange(count)
    expected = stats.binomtest(right.sum(), count).proportion_ci(method="wilson")
    assert wilson(right, patients) == pytest.approx(tuple(expected))
    assert wilson(np.tile(right, 3), np.tile(patients, 3)) == pytest.approx(tuple(expected))


def test_wilsons_interval_covers_the_truth_when_patients_have_several_images():
    random, patients = np.random.default_rng(0), np.repeat(np.arange(30), 5)
    samples = (random.random(150) < random.beta(1.4, 0.6, 30)[patients] for _ in range(500))
    covered = [low <= 0.7 <= high for low, high in (wilson(each, patients) for each in samples)]
    assert 0.92 < np.mean(covered) < 0.98


@given(st.integers(0, 50), st.sampled_from([0.5, 0.8, 0.9, 1.0]))
def test_the_threshold_is_the_most_specific_that_reaches_the_sensitivity(seed, wanted):
    labels, risks = noisy(30, seed)
    risks = risks.round(1)  # with ties
    decision = Decision(1, None, wanted).tuned(labels, np.column_stack([1 - risks, risks]))
    enough = min(labels.sum(), wanted * (labels.sum() + 1))
    best = max(cut for cut in risks if np.sum(risks[labels] >= cut) >= enough)
    assert ((risks >= decision.threshold) == (risks >= best)).all()


def test_no_share_of_none_has_a_lower_end_above_0():
    assert {wilson(np.zeros(count), np.arange(count))[0] for count in range(1, 101)} == {0}


def test_a_perfect_score_has_an_interval_with_a_width_or_none():
    labels = np.arange(30) % 3 == 0
    table = said(labels, 0.1 + 0.8 * labels).intervals()
    assert (table["high"] - table["low"] > 0.05).all()
    few = said(labels[:9], 0.1 + 0.8 * labels[:9]).intervals()
    assert np.isnan(few["low"]["class_auroc"]) and few["low"]["class_accuracy"] < 0.75


def test_folds_widen_an_interval_and_folds_that_disagree_widen_it_more():
    def width(predictions, folds):
        low, high = replace(predictions, folds=folds).intervals().T["sensitivity"][["low", "high"]]
        return high - low

    labels, risks = noisy(300)
    ours = said(labels, risks)
    alike, unlike = np.arange(300) // 60, risks.argsort().argsort() // 60
    assert width(ours, unlike) > 1.3 * width(ours, alike) > 1.3 * 1.35 * width(ours, None)
    nearly_perfect = 0.1 + 0.8 * labels[:50] + np.linspace(0, 0.01, 50)
    nearly_perfect[1] = 0.9005
    table = replace(said(labels[:50], nearly_perfect), folds=np.arange(50) // 10).intervals()
    assert table["low"]["class_auroc"] > 0.7


def test_several_positive_classes_share_one_risk():
    probabilities = np.array([[0.5, 0.2, 0.3], [0.7, 0.2, 0.1], [0.1, 0.6, 0.3]])
    decision = Decision().about(["C", "b"], ["a", "b", "c"])
    assert replace(decision, threshold=0.4)(probabilities).tolist() == [2, 0, 1]
    with pytest.raises(InputError, match="Every class"):
        decision.about(["a", "b", "c"], ["a", "b", "c"])


def test_the_images_of_a_case_are_averaged_and_count_once():
    train, test = (toy_data(48, seed, classes=TWO) for seed in range(2))
    model, units = (
        toy_fit(train, positive="ill"),
        [f"{y} {row % 5}" for row, y in enumerate(test.labels)],
    )
    rows = pd.DataFrame({"risk": model.class_probabilities(test)[:, 1], "truth": test.labels})
    cases, scores = rows.groupby(units).mean(), model.evaluate(replace(test, units=units))
    assert scores["brier"] == pytest.approx(np.mean((cases["risk"] - cases["truth"]) ** 2))
    assert scores["concept_auroc"] == model.evaluate(test)["concept_auroc"]
    with pytest.raises(InputError, match="different classes"):
        replace(test, units=["one"] * 48)


def test_each_resample_has_the_scores_of_the_rows_that_it_drew():
    predictions = said(*noisy(40), threshold=0.3)
    rows = np.random.default_rng(0).integers(40, size=40)
    drawn = predictions.resampled(np.bincount(rows, minlength=40)[None].astype(float)).iloc[0]
    truth, called = predictions.data.labels[rows], predictions.predicted[rows]
    assert drawn["sensitivity"] == pytest.approx(metrics.recall_score(truth, called))
    assert drawn["npv"] == pytest.approx(metrics.precision_score(truth, called, pos_label=0))
    assert drawn["class_accuracy"] == pytest.approx(metrics.accuracy_score(truth, called))
    risks = predictions.probabilities[rows, 1]
    assert drawn["brier"] == pytest.approx(metrics.brier_score_loss(truth, risks))


def test_observed_risks_are_scikit_learns():
    labels, risks = noisy(75)
    table = risk_tables.risk_groups(said(labels, risks))
    observed, predicted = calibration_curve(labels, risks, n_bins=5, strategy="quantile")
    assert np.allclose(table[["observed", "predicted"]].T, [observed, predicted])


def test_a_patient_is_positive_if_any_image_is():
    images = said([0, 1, 0, 0, 1, 0], [0.6, 0.2, 0.1, 0.7, 0.3, 0.4], list("aabbcd"))
    patients = tabulation.by_patient(images)
    assert patients.data.labels.tolist() == [1, 0, 1, 0]
    assert patients.predicted.tolist() == [1, 1, 0, 0]
    assert patients.probabilities[:, 1].tolist() == [0.6, 0.7, 0.3, 0.4]


def test_each_group_is_scored_on_its_own_rows():
    labels, risks = noisy(60)
    groups = pd.DataFrame({"site": ["a"] * 20 + ["b"] * 40}, map(str, range(60)))[::-1]
    table = tabulation.by_group(said(labels, risks), groups).set_index(["group", "metric"])
    expected = metrics.roc_auc_score(labels[20:], risks[20:])
    assert table.loc[("b", "class_auroc"), ["images", "score"]].tolist() == [40, expected]


def test_a_paired_interval_is_scipys_and_sees_a_real_gain():
    labels, good = noisy(150)
    worse = noisy(150, seed=1, noise=4)[1]
    sides = {"good": said(labels, good), "same": said(labels, good), "worse": said(labels, worse)}
    table = compare(sides, [("good", "worse"), ("good", "same")]).set_index(["against", "metric"])
    gains = ((good >= 0.5) == labels).astype(float) - ((worse >= 0.5) == labels)
    expected = stats.bootstrap([gains], np.mean, method="percentile", random_state=0)
    own = table.loc[("worse", "class_accuracy")]
    assert own["difference"] == pytest.approx(gains.mean())
    assert [own["low"], own["high"]] == pytest.approx(expected.confidence_interval, abs=0.015)
    assert table.loc[("worse", "class_auroc"), "low"] > 0
    assert not table.loc["same", "difference"].any() and table.loc["same", "high"].max() < 0.05


def test_runs_are_compared_on_the_cases_that_they_share():
    whole = said(*noisy(60))
    sides = {"a": whole.subset(np.arange(40)), "b": whole.subset(np.arange(59, 9, -1))}
    with pytest.warns(UserWarning, match="on the 30 that all share"):
        assert np.allclose(compare(sides, [("a", "b")])["difference"], 0)
    with pytest.raises(InputError, match="share no test image"):
        compare(sides | {"b": whole.subset(np.arange(40, 60))}, [("a", "b")])


def test_the_threshold_serves_everywhere(tmp_path):
    train, val, test = (toy_data(48, seed, classes=TWO) for seed in range(3))
    model = toy_fit(train, val, method="cbm", frozen=True, positive="CALM", sensitivity=0.9)
    model.save(tmp_path)
    model = cbmlib.load(tmp_path, backbone=toy_backbone())
    table, scores = model.predict(test), model.evaluate(test)
    called = table["p(calm)"] >= model.decision.threshold
    assert (called == (table["prediction"] == "calm")).all()
    assert scores["specificity"] == pytest.approx(np.mean(~called[test.labels == 1]))
    assert scores["class_accuracy"] == pytest.approx(np.mean(called == (test.labels == 0)))
    assert trust.intervals(model, test).loc["sensitivity"].notna()[["low", "high"]].all()

    row = int(np.flatnonzero(called != (table["p(calm)"] > 0.5))[0])  # where the threshold decides
    assert model.explain(test.images[row]).prediction == table["prediction"][row]
    change = smallest_change(model.read(test.images[row]))
    assert model.predict(test.images[row], change.corrections)["prediction"][0] == change.prediction
    assert change.prediction != table["prediction"][row]


def test_any_model_can_be_scored_for_a_class():
    data = toy_data()
    model = toy_fit(toy_data(seed=1), method="blackbox")
    called = model.class_probabilities(data).argmax(axis=1) == 2
    assert "sensitivity" not in model.evaluate(data)
    assert model.evaluate(data, positive="c")["sensitivity"] == called[data.labels == 2].mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "sick"}, "calm, ill"),
        ({"sensitivity": 0.9}, "Name the positive"),
        ({"positive": "ill", "sensitivity": 90}, "below 1"),
        ({"positive": "ill", "sensitivity": 0.99}, "needs 99 positive patients.* at most 9[0-8]%"),
    ],
)
def test_what_cannot_give_a_threshold_is_refused_before_training(options, message):
    data = toy_data(classes=TWO)
    with pytest.raises(InputError, match=message):
        toy_fit(data, replace(data, labels=0 * data.labels), backbone="no such one", **options)


def test_a_sensitivity_rests_on_held_out_predictions_of_training_and_validation():
    data = toy_data(60, classes=TWO)
    settings = {"method": "cbm", "frozen": True}
    parts = data.subset(slice(50)), data.subset(slice(50, None))
    decision = toy_fit(*parts, positive="ill", sensitivity=0.8, **settings).decision
    risks = np.zeros(60)
    for fold in make_folds(data, 3):
        risks[fold.held] = toy_fit(fold.train, **settings).class_probabilities(fold.test)[:, 1]
    ill = risks[data.labels == 1]
    assert decision.patients == len(ill)
    assert np.sum(ill >= decision.threshold) == np.ceil(0.8 * (len(ill) + 1))


def test_the_default_threshold_finds_a_rare_class():
    def rare(seed):  # half of the images that are red and striped
        data = toy_data(240, seed, classes=TWO)
        ill = data.concepts[:, 0] * data.concepts[:, 3] * (np.arange(240) % 2)
        return replace(data, labels=ill)

    model = toy_fit(
        rare(0), method="cbm", frozen=True, epochs=10, learning_rate=0.03, positive="ill"
    )
    test = rare(1)
    assert np.mean(model.class_probabilities(test)[test.labels == 1, 1] > 0.5) < 0.5
    scores = model.evaluate(test)
    assert scores["sensitivity"] > 0.8 and scores["specificity"] > 0.6
    assert model.evaluate(test, positive="calm")["sensitivity"] == scores["specificity"]


def test_selective_risk_judges_the_models_own_diagnoses_by_case():
    model = toy_fit(toy_data(classes=TWO), frozen=True, positive="ill", sensitivity=0.9)
    test = toy_data(40, 1, classes=TWO)
    test = replace(test, units=[f"{label}-{row % 7}" for row, label in enumerate(test.labels)])
    risk = trust.selective_risk(model, test)[1.0]
    assert risk == pytest.approx(1 - model.evaluate(test)["class_accuracy"])
