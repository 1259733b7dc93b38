"""Adapting corrects the risks and the threshold, and changes nothing else."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from tiny import VARIANTS, same_weights, toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib import Dataset, InputError, Schema
from cbmlib.adaptation import before_and_after, recalibrate
from cbmlib.metrics.calibration import Calibration
from cbmlib.metrics.clinical import Decision
from cbmlib.metrics.predictions import Predictions

CLASSES = ("calm", "ill")
TRAIN, NEW = (toy_data(60, seed, classes=CLASSES) for seed in (0, 2))
LOCAL = toy_data(60, 1, classes=CLASSES).recoded(Schema([]), CLASSES)


@pytest.fixture(scope="module")
def model():
    return toy_fit(TRAIN, method="recipe", positive="ill")


def distorted(count, seed, views=1):
    """Cases, with logits that are twice too extreme and too low."""
    random = np.random.default_rng(seed)
    true = random.normal(0, 1.5, count).repeat(views)
    labels = (random.random(count).repeat(views) < expit(true)).astype(int)
    patients = [f"p{row // views}" for row in range(len(true))]
    data = Dataset(
        patients, labels, np.zeros((len(true), 0)), Schema([]), CLASSES, patients=patients
    )
    said = 2 * (true + random.normal(0, 0.5 * (views > 1), len(true))) - 3
    return data, np.column_stack([0 * said, said])


def test_on_many_cases_the_calibration_is_a_logistic_regression():
    data, logits = distorted(5000, 0)
    fitted = Calibration.fitted(logits, data.labels, data.patient_ids)
    line = LogisticRegression(C=1e9).fit(logits[:, 1:], data.labels)
    found = fitted.slope, np.diff(fitted.intercepts).item()
    assert found == pytest.approx((line.coef_.item(), line.intercept_.item()), abs=0.01)
    assert found == pytest.approx((0.5, 1.5), abs=0.1)


def test_repeating_a_patients_image_adds_no_evidence():
    data, logits = distorted(15, 0)
    once = Calibration.fitted(logits, data.labels, data.patient_ids)
    rows = np.arange(15).repeat(4)
    often = Calibration.fitted(logits[rows], data.labels[rows], rows)
    assert often.slope == pytest.approx(once.slope, abs=1e-3)


@pytest.mark.parametrize("views", [1, 3])
def test_the_mean_sensitivity_on_new_patients_reaches_the_aim(views):
    new, new_logits = distorted(4000, 999, views)
    found = []
    for seed in range(60):
        local, logits = distorted(30, seed, views)
        calibration, decision = recalibrate(logits, local, Decision(1, None, 0.8))
        found.append(decision(calibration.probabilities(new_logits, None))[new.labels == 1].mean())
    assert 0.79 < np.mean(found) < 0.9


def test_a_patients_score_after_adapting_does_not_use_that_patient():
    local, logits = distorted(20, 3)
    risks = Calibration().probabilities(logits, None)
    aim = Decision(1, None, 0.8)
    table = before_and_after(logits, Predictions(local, risks, risks.argmax(1), positive=1), aim)
    errors, found = [], []
    for row, label in enumerate(local.labels):
        others = np.arange(20) != row
        calibration, decision = recalibrate(logits[others], local.subset(others), aim)
        own = calibration.probabilities(logits[[row]], None)
        errors.append((own[0, 1] - label) ** 2)
        found += [decision(own).item()] * label
    assert table["after"]["brier"] == pytest.approx(np.mean(errors))
    assert table["after"]["sensitivity"] == pytest.approx(np.mean(found))


@pytest.mark.parametrize("variant", ["recipe", "recipe-strict", "cem", "hypercbm", "blackbox"])
def test_every_way_to_a_risk_is_corrected_and_saved_and_the_old_model_stays(variant, tmp_path):
    model = toy_fit(TRAIN, **VARIANTS[variant])
    before = model.predict(NEW)
    adapted = model.adapt(LOCAL, sensitivity=0.8, positive="ill")
    assert model.predict(NEW).equals(before) and model.decision == Decision()
    assert model.adaptation is None and same_weights(model, adapted)
    line = adapted.calibration
    wanted = expit(line.slope * logit(before["p(ill)"].to_numpy()) + np.diff(line.intercepts))
    assert np.abs(wanted - before["p(ill)"]).max() > 0.02
    adapted.save(tmp_path)
    for each in (adapted, cbmlib.load(tmp_path, backbone=toy_backbone(), device="cpu")):
        table = each.predict(NEW)
        assert table["p(ill)"].to_numpy() == pytest.approx(wanted)
        assert (table["prediction"] == "ill").tolist() == list(wanted >= adapted.decision.threshold)
        assert table.iloc[:, 4:].equals(before.iloc[:, 4:])  # the findings
        assert each.adaptation.equals(adapted.adaptation)
        if each.has_concepts:
            assert each.explain(NEW.images[0]).classes["ill"] == pytest.approx(wanted[0], abs=1e-5)
        with pytest.raises(InputError, match="adapting saw 60 of these 60"):
            each.evaluate(LOCAL)


def test_the_scores_before_are_the_earlier_models_own(model):
    table, scores = model.adapt(LOCAL).adaptation, model.evaluate(LOCAL)
    assert table["before"].to_dict() == pytest.approx({name: scores[name] for name in table.index})
    assert {"sensitivity", "specificity", "brier"} <= set(table.index)


def test_an_adapted_model_and_reversed_classes_are_refused(model):
    with pytest.raises(InputError, match="adapted already"):
        model.adapt(NEW).adapt(LOCAL)
    with pytest.raises(InputError, match="the other way round"):
        model.adapt(replace(LOCAL, labels=1 - LOCAL.labels))


def test_a_case_of_two_views_is_calibrated_as_one(model):
    local = replace(LOCAL, labels=np.arange(60) // 30, units=[str(row // 2) for row in range(60)])
    adapted = model.adapt(local)
    assert adapted.decision.threshold == pytest.approx(adapted.predictions(local).cases.risk.mean())


def test_too_few_cases_are_told_how_many_it_takes(model):
    ill, calm = (np.flatnonzero(LOCAL.labels == label) for label in (1, 0))
    with pytest.raises(InputError, match="needs 9 positive patients .* there are 8"):
        model.adapt(LOCAL.subset([*ill[:8], *calm]), sensitivity=0.9)
    with pytest.raises(InputError, match="5 patients who are ill and 5 who are not.* 20 and 0"):
        model.adapt(LOCAL.subset(ill[:20]))
    with pytest.raises(InputError, match="none can be scored"):
        model.adapt(TRAIN)
    with pytest.raises(InputError, match="A sensitivity needs its class"):
        toy_fit(TRAIN).adapt(LOCAL, sensitivity=0.9)


def test_a_damaged_calibration_is_refused(model, tmp_path):
    model.adapt(LOCAL).save(tmp_path)
    saved = json.loads((tmp_path / "model.json").read_text())
    saved["calibration"]["slope"] = -1
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match="slope above 0"):
        cbmlib.load(tmp_path, backbone=toy_backbone())
