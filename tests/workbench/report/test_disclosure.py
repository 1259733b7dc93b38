"""A report tells how a study was made, and judges an expert's answers by the risks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score
from tiny import toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib.data.schema import MISSING
from cbmlib.datasets import phantom
from cbmlib.intervention import correction_curve
from cbmlib.workbench.report import write_report


def striped_is_ill(seed):
    data = toy_data(80, seed, classes=("calm", "ill"))
    return replace(data, labels=data.concepts[:, 3])


TRAIN, TEST, AWAY = map(striped_is_ill, range(3))


def exported(folder, model, data, **options):
    write_report(model, data, folder / "r.html", export=folder, progress=False, **options)
    return (folder / "model_card.md").read_text(encoding="utf-8")


def test_the_curve_has_the_auroc_and_the_brier_score_with_paired_intervals(tmp_path):
    model = toy_fit(TRAIN, method="recipe", positive="ill")
    card = exported(tmp_path, model, TEST)
    table = pd.read_csv(tmp_path / "corrections.csv").query("policy == 'information'")
    reading = model.read(TEST)
    curve = correction_curve(reading)
    assert table["brier"].tolist() == pytest.approx(curve["brier"].tolist(), abs=1e-4)
    assert table["sensitivity"].tolist() == pytest.approx(curve["sensitivity"].tolist())
    none, every = (reading.class_probabilities(b)[:, 1] for b in (None, TEST.targets))
    last = table.iloc[-1]
    for name, score in {"auroc": roc_auc_score, "brier": brier_score_loss}.items():
        change = score(TEST.labels, every) - score(TEST.labels, none)
        assert last[f"{name}_change"] == pytest.approx(change, abs=1e-4)
        assert last[f"{name}_low"] < change < last[f"{name}_high"]
    assert "So the answers helped." in card
    (tmp_path / "lying").mkdir()
    lying = replace(TEST, concepts=np.where([0, 0, 0, 1], 1 - TEST.concepts, TEST.concepts))
    assert "So the answers did harm." in exported(tmp_path / "lying", model, lying)


def test_one_complete_column_does_not_hide_how_few_labels_the_others_have(tmp_path):
    concepts = TRAIN.concepts.copy()
    concepts[20:, 1:] = MISSING
    card = exported(tmp_path, toy_fit(replace(TRAIN, concepts=concepts), frozen=True), TEST)
    assert "20 for tone, blue, stripes; 80 for red." in card and "On purpose" not in card


def test_simulated_clicks_and_hidden_labels_are_told_even_by_a_saved_model(tmp_path):
    train, _, test = phantom.load(60, roi="click").split()
    toy_fit(train.hide_concepts(0.5), method="recipe", image_size=32).save(tmp_path / "model")
    model = cbmlib.load(tmp_path / "model", backbone=toy_backbone(), device="cpu")
    card = exported(tmp_path, model, test)
    assert "by a simulated click" in card and "kept only 50%" in card and "played no part" in card


@pytest.mark.parametrize("by_keyword", [True, False])
def test_python_writes_an_external_validation(tmp_path, by_keyword):
    settings = {"backbone": toy_backbone(), "image_size": 16, "epochs": 2, "progress": False}
    home, away = replace(TRAIN, name="home"), replace(AWAY, name="away")
    result = cbmlib.cross_validate(home, 3, positive="ill", device="cpu", **settings)
    card = (
        exported(tmp_path, result, home, external=away)
        if by_keyword
        else exported(tmp_path, result, away)
    )
    assert card.startswith("# Model card: home, validated on away")
    brier = pd.read_csv(tmp_path / "external.csv", index_col="metric").loc["brier"]
    wanted = result.scores["brier"], result.model.evaluate(away)["brier"]
    assert (brier["internal"], brier["external"]) == pytest.approx(wanted)
    assert "cbmlib's own" in card  # the factor on the variances


def test_the_sides_of_a_border_that_tells_nothing_are_not_listed(tmp_path):
    noise = replace(TEST, labels=np.arange(80) % 2)
    exported(tmp_path, toy_fit(TRAIN, frozen=True), noise)
    parts = set(pd.read_csv(tmp_path / "shortcuts.csv")["part"])
    assert "border" in parts and "top" not in parts
