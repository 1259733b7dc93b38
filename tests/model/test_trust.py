import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from by_hand import (
    StrictCase,
    accuracy,
    cases,
    labelled,
    partly_labelled,
    spot_finder,
    spotted,
    trained,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from sklearn.calibration import calibration_curve
from tiny import CONCEPT_METHODS, toy_data

from cbmlib import Dataset, InputError, Schema, trust
from cbmlib.datasets.cub import part_regions
from cbmlib.methods.concepts import ConceptState
from cbmlib.reading import Reading

# Confidence 0.95, 0.95, 0.8, 0.75 and 0.55; the second and the last are wrong.
PROBABILITIES = np.array([[0.95, 0.05], [0.05, 0.95], [0.2, 0.8], [0.75, 0.25], [0.45, 0.55]])
LABELS = np.array([0, 0, 1, 0, 0])


def test_calibration_of_a_worked_example():
    table = trust.reliability(PROBABILITIES, LABELS)
    assert table.index.tolist() == [5, 7, 9]
    assert table.to_numpy() == pytest.approx(
        np.array([[0.55, 0, 1], [0.775, 1, 2], [0.95, 0.5, 2]])
    )
    gaps = 0.55 + 2 * 0.225 + 2 * 0.45
    assert trust.calibration_error(PROBABILITIES, LABELS) == pytest.approx(gaps / 5)
    assert trust.calibration_error(PROBABILITIES, LABELS, bins=1) == pytest.approx(0.8 - 0.6)
    assert trust.calibration_error(np.eye(3), np.arange(3)) == 0


@given(st.integers(0, 1000), st.integers(1, 15))
def test_reliability_agrees_with_scikit_learn(seed, bins):
    random = np.random.default_rng(seed)
    p, labels = random.dirichlet([0.5] * 4, 60), random.integers(4, size=60)
    right, confidence = calibration_curve(p.argmax(axis=1) == labels, p.max(axis=1), n_bins=bins)
    table = trust.reliability(p, labels, bins)
    assert table["accuracy"].tolist() == pytest.approx(right)
    assert table["confidence"].tolist() == pytest.approx(confidence)


def test_selective_risk_of_a_worked_example():
    risks = trust.selective_risk(PROBABILITIES[::-1], LABELS[::-1], [0.4, 0.6, 0.8, 1])
    assert risks.to_dict() == pytest.approx({0.4: 1 / 2, 0.6: 1 / 3, 0.8: 1 / 4, 1: 2 / 5})


@pytest.mark.parametrize("variant", ["blackbox", "cem"])
def test_the_interval_of_an_accuracy_is_binomial(variant):
    model, data = trained(variant), toy_data(40, seed=1)
    predicted = model.class_probabilities(data).argmax(axis=1)
    data = replace(data, labels=(predicted + (np.arange(40) < 12)) % 3)  # 70% are right
    table = trust.intervals(model, data, draws=200, level=0.8)
    wanted = [0.7, *binom.ppf([0.1, 0.9], 40, 0.7) / 40]
    assert table.loc["class_accuracy"].tolist()[:3] == pytest.approx(wanted, abs=0.03)
    assert ("concept_auroc" in table.index) == model.has_concepts
    assert table["score"].to_dict() == pytest.approx(
        model.evaluate(data).to_frame()["score"].to_dict()
    )


def test_more_scans_of_the_same_patients_do_not_narrow_the_interval():
    model, once = trained("blackbox"), replace(toy_data(20), labels=np.arange(20) % 3)
    rows = np.repeat(range(20), 9)
    copies = once.subset(rows)
    by_patient = replace(copies, patients=[f"patient {row}" for row in rows])
    widths = [
        np.ptp(trust.intervals(model, data, 100).loc["class_accuracy", ["low", "high"]])
        for data in (once, by_patient, copies)
    ]
    assert widths[1] == pytest.approx(widths[0]) and widths[2] < widths[0] / 2


@pytest.mark.parametrize("variant", CONCEPT_METHODS)
def test_the_stress_test_agrees_with_a_loop(variant):
    model, data = trained(variant), partly_labelled(16)
    wrong_tones = trust.expert_answers(model.read(data), error_rate=1)[:, 1]
    versions = {name: [] for name in ["predicted", "rounded", "blank", "true", "flipped"]}
    for case, codes, tone in zip(cases(model, data), data.concepts, wrong_tones, strict=True):
        flipped = {k: tone if k == 1 else 1 - code for k, code in labelled(codes).items()}
        versions["predicted"].append(case.classes())
        versions["rounded"].append(case.classes_from(StrictCase.as_read(case, case.seen)))
        versions["blank"].append(case.classes_from(model.method.prevalence.tolist()))
        versions["true"].append(case.classes(labelled(codes)))
        versions["flipped"].append(case.classes(flipped))
    table = trust.stress_test(model.read(data))
    wanted = {name: accuracy(after, data.labels) for name, after in versions.items()}
    if variant == "recipe":  # its side channel needs no finding
        assert table["class_auroc"]["blank"] > 0.8
        wanted["blank"] = table["class_accuracy"]["blank"]
    assert table["class_accuracy"].to_dict() == wanted
    if variant == "cbm":
        assert table.loc["blank", "class_auroc"] == 0.5


def made_up_reading(present, absent, seen, labels):
    """One concept with embeddings of one number, whose mix is the log-odds of class "b"."""
    method = copy.deepcopy(spot_finder().method)
    method.head.weight.data, method.head.bias.data = torch.tensor([[0.0], [1]]), torch.zeros(2)
    seen, present, absent = (torch.tensor(v).float()[:, None] for v in (seen, present, absent))
    state = ConceptState(seen.logit(), seen, present[..., None], absent[..., None])
    labels = np.array(labels)
    return Reading(method, state, Schema(["spot"]), ("a", "b"), labels, labels, labels[:, None])


def test_a_confident_model_keeps_its_auroc_in_the_stress_test():
    reading = made_up_reading([15, 16, 17, 18], [15, 16, 17, 18], [0.5] * 4, [0, 0, 1, 1])
    assert trust.stress_test(reading)["class_auroc"].tolist() == [1] * 5


@pytest.mark.parametrize(
    "present, absent, leakage",
    [
        ([1, 1, 1, 1], [-1, -1, -1, -1], 0),  # the probability decides
        ([-1, -1, 1, 1], [-1, -1, 1, 1], 1),  # the embeddings decide
        ([1, 1, 1, 1], [-1, -1, -1, 1], 0.25),  # they decide in the last image alone
        ([1, 1, 1, 1], [1, 1, 1, 1], np.nan),  # every diagnosis is the same
    ],
)
def test_leakage_of_worked_examples(present, absent, leakage):
    reading = made_up_reading(present, absent, [0.1, 0.1, 0.9, 0.9], [0, 0, 1, 1])
    assert trust.leakage(reading) == pytest.approx(leakage, nan_ok=True)


def box(rows, columns, size=(32, 32)):
    region = np.zeros((1, *size), bool)
    region[0, slice(*rows), slice(*columns)] = True
    return region


def with_regions(images, present, regions):
    present, getters = np.array(present), [region.copy for region in regions]
    schema, classes = spot_finder().schema, spot_finder().classes
    return Dataset(images, present, present[:, None], schema, classes, regions=getters)


@pytest.mark.parametrize(
    "heat, pointing, iou",
    [
        ([1, 0.6, 0.5, 0], 1, 2 / 3),
        ([0, 0.6, 0.2, 1], 0, 1 / 3),
        ([0, 0.4, 0.4, 0.1], 0.5, 1 / 3),  # a shared peak earns its share
        ([0, 0, 0, 0], 0, 0),
        ([1, 1, 1, 1], 0, 0),
    ],
)
def test_pointing_and_iou_of_worked_examples(heat, pointing, iou):
    scores = trust._agreement(np.array([heat]), np.array([[True, True, False, False]]), 0.5)
    assert scores == pytest.approx({"pointing": pointing, "iou": iou})


def test_localization_counts_present_concepts_apart_and_skips_empty_regions():
    corner, middle, nothing = box((0, 12), (0, 12)), box((8, 24), (8, 24)), box((0, 0), (0, 0))
    images = [
        spotted(32, 32, 6, 6),
        spotted(32, 32, 28, 28),
        spotted(32, 32),
        spotted(32, 32, 6, 6),
    ]
    data = with_regions(images, [1, 1, 0, 1], [corner, middle, middle, nothing])
    table = trust.localization(spot_finder(), data)
    assert table["pointing"].tolist() == pytest.approx([1 / 3, 1 / 3, 2 / 3])
    assert table["pointing_present"].to_dict() == {"gradcam": 0.5, "alignment": 0.5, "centre": 0.5}
    # Half the cone's height is a disc that just fits the middle square.
    floor = trust.localization(spot_finder(), data.subset([1])).loc["centre", "iou"]
    assert floor == pytest.approx(np.pi / 4, abs=0.06)
    with pytest.raises(InputError, match="Every region here is empty"):
        trust.localization(spot_finder(), data.subset([3]))


def test_a_map_hits_the_disc_round_a_visible_keypoint_only():
    image = spotted(64, 128, 12, 104)
    keypoints = np.array([[104, 12, 1], [20, 50, 1], [104, 12, 0]])  # x, y, visible
    for parts, hit in [([1, 0, 0], 1), ([0, 1, 0], 0), ([1, 1, 0], 1), ([0, 1, 1], 0)]:
        discs = part_regions(image, keypoints, np.array([parts], bool))
        table = trust.localization(spot_finder(), with_regions([image], [1], [discs]))
        assert table.loc[["gradcam", "centre"], "pointing"].tolist() == [hit, 0]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: trust.reliability(PROBABILITIES[:, 1], LABELS), "class probabilities"),
        (lambda: trust.selective_risk(PROBABILITIES, list("aabaa")), "position of each true class"),
        (lambda: trust.selective_risk(PROBABILITIES, LABELS, [80]), "between 0 and 1"),
        (lambda: trust.calibration_error(PROBABILITIES, LABELS, bins=0), "bins must be"),
        (lambda: trust.intervals(trained(), toy_data(4), level=95), "between 0 and 1"),
        (lambda: trust.intervals(trained(), toy_data(4), draws=0), "draws must be"),
        (lambda: trust.localization(trained(), toy_data(4)), "their regions"),
        (
            lambda: trust.localization(trained("blackbox"), replace(toy_data(1), regions=[list])),
            "black box has no concepts",
        ),
    ],
)
def test_bad_requests_say_what_to_do(call, message):
    with pytest.raises(InputError, match=message):
        call()
