"""A verdict for each finding, and the tables of risk, on predictions whose truth is known."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cbmlib import Dataset, Schema
from cbmlib.metrics.predictions import Predictions
from cbmlib.workbench.study import findings, risks, tabulation
from cbmlib.workbench.study.comparison import compare

SCHEMA = Schema(["visible", "follows the class", "noise", "rare"])


def study(count=600):
    """The model, and the findings of its predicted class."""
    random, labels = np.random.default_rng(0), np.arange(count) % 2
    chances = np.column_stack([0 * labels + 0.5, 0.1 + 0.8 * labels, 0 * labels + 0.5, 0 * labels])
    concepts = 1 * (random.random((count, 4)) < chances)
    concepts[:2, 3] = 1
    data = Dataset(list(map(str, range(count))), labels, concepts, SCHEMA, ("calm", "ill"))
    risk = expit(2 * (2 * labels - 1) + 2 * random.normal(size=count))
    said = expit(random.normal(size=(count, 4)))
    said[:, 0], said[:, 1] = expit(2 * concepts[:, 0] - 1 + random.normal(size=count)), risk
    ours = Predictions(data, np.column_stack([1 - risk, risk]), 1 * (risk > 0.5), said, 1)
    return ours, {"predicted class": replace(ours, concepts=np.tile(risk[:, None], 4))}


def test_each_kind_of_finding_gets_its_verdict():
    table = findings.findings(*study(), np.arange(16).reshape(2, 2, 4))
    expected = [findings.SEEN, findings.INFERRED, findings.NOT_SEEN, findings.UNKNOWN]
    assert table["verdict"].tolist() == expected
    assert table.loc[0, ["training_labels", "training_present"]].tolist() == [24, 20]
    assert set(findings.findings(*study(10), None)["verdict"]) == {findings.UNKNOWN}


def test_after_cross_validation_a_findings_auroc_compares_only_images_of_one_fold():
    ours = replace(study(60)[0], folds=np.arange(60) // 20)
    truth, said = ours.data.concepts, ours.concepts

    def by_loop(k, groups):
        pairs = product(np.flatnonzero(truth[:, k] == 1), np.flatnonzero(truth[:, k] == 0))
        return np.mean([said[i, k] > said[j, k] for i, j in pairs if groups[i] == groups[j]])

    drawn = ours.resampled(np.ones((1, 60))).iloc[0]
    within = 2 * ours.folds + ours.data.labels
    for metric, groups in {
        "concept_auroc": ours.folds,
        "concept_auroc_within_class": within,
    }.items():
        expected = np.mean([by_loop(k, groups) for k in range(4)])
        assert [ours.scores()[metric], drawn[metric]] == pytest.approx([expected, expected])
    # What a fold's model adds to all of its predictions no longer matters.
    shifted = replace(ours, concepts=(said + ours.folds[:, None]) / 3)
    assert shifted.scores()["concept_auroc"] == pytest.approx(ours.scores()["concept_auroc"])


def test_runs_are_compared_on_the_concept_labels_that_both_have():
    ours = study(100)[0]
    fewer = replace(ours, data=ours.data.hide_concepts(0.5))
    table = compare({"a": ours, "b": fewer}, [("a", "b")])
    assert "concept_auroc" in set(table["metric"]) and not table["difference"].any()


def test_the_calibration_line_recovers_a_known_distortion():
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, 6000)
    labels = 1 * (random.random(6000) < expit(logits))
    data = Dataset(["x"] * 6000, labels, np.zeros((6000, 0)), Schema([]), ("calm", "ill"))

    def line(risk):
        return risks.calibration_line(
            Predictions(data, np.column_stack([1 - risk, risk]), labels, None, 1)
        )

    assert line(expit(2 * logits))["slope"] == pytest.approx(0.5, abs=0.03)
    shifted = line(expit(logits - 1))
    assert [shifted["slope"], shifted["intercept"]] == pytest.approx([1, 1], abs=0.07)
    # With independent cases and a true line, the sandwich is the inverse of Fisher's information.
    information = np.sum(expit(logits) * expit(-logits))
    reach = shifted["intercept_high"] - shifted["intercept"]
    assert reach == pytest.approx(1.96 / information**0.5, rel=0.1)
    assert line(0.1 + 0.8 * labels) == {}


def test_net_benefit_by_hand():
    labels, risk = np.array([1, 1, 0, 0, 0]), np.array([0.9, 0.1, 0.3, 0.25, 0.05])
    data = Dataset(list("abcde"), labels, np.zeros((5, 0)), Schema([]), ("calm", "ill"))
    cases = Predictions(data, np.column_stack([1 - risk, risk]), labels, None, 1)
    at_a_fifth = risks.decision_curve(cases).set_index("threshold").loc[0.2]
    assert at_a_fifth.tolist() == pytest.approx([1 / 5 - 2 / 5 / 4, 2 / 5 - 3 / 5 / 4, 0])


def test_table_1_counts_a_case_once():
    concepts = np.array([[1], [0], [-1], [1], [-1]])
    data = Dataset(list("abcde"), [0, 0, 0, 1, 1], concepts, Schema(["halo"]), ("calm", "ill"))
    variables = pd.DataFrame(
        {"age": [30, 30, 50, 70, np.nan], "sex": pd.Categorical(list("ffmff"))}, list("abcde")
    )
    table = tabulation.characteristics(replace(data, units=list("ppqrs")), variables)
    assert table["calm"].tolist() == [
        "3",
        "2",
        "2",
        "40 (35 to 45)",
        "0 (0%)",
        "1 (50%)",
        "1 (50%)",
        "2",
        "1 (50%)",
    ]
    assert table["All"]["age: not given"] == "1 (25%)"


def test_a_finding_that_decides_the_class_is_not_called_inferred():
    """As a nodule's size: its look-up from the predicted class is nearly perfect too."""
    random = np.random.default_rng(0)
    size = random.normal(size=600)
    labels = 1 * (size + random.normal(0, 0.5, 600) > 0)
    risk = expit(3 * size + random.normal(0, 0.8, 600))
    data = Dataset(
        list(map(str, range(600))),
        labels,
        1 * (size[:, None] > 0.3),
        Schema(["large"]),
        ("calm", "ill"),
    )
    ours = Predictions(data, np.column_stack([1 - risk, risk]), 1 * (risk > 0.5), risk[:, None], 1)
    row = findings.findings(ours, {"predicted class": ours}, None).iloc[0]
    assert row["from_class"] > 0.95 and row["verdict"] == findings.WITH_THE_DIAGNOSIS
