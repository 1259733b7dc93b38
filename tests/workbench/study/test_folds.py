"""Cross-validation: who is held out, what is scored, and going on after a stop."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from tiny import same_weights, toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib import InputError
from cbmlib.notebook.lesson import results
from cbmlib.workbench.study import folds
from cbmlib.workbench.study.results import load_results

DATA = replace(toy_data(60, classes=("a", "b")), patients=[f"p{row // 2}" for row in range(60)])
SMALL = {"method": "cbm", "frozen": True, "image_size": 16, "epochs": 2, "batch_size": 16}
SMALL |= {"device": "cpu", "progress": False}


def validate(data=DATA, **options):
    return cbmlib.cross_validate(
        data, **({"folds": 3, "backbone": toy_backbone()} | SMALL | options)
    )


@pytest.fixture(scope="module")
def result():
    return validate(repeats=2, labeled=0.5, positive="a")


def test_each_repeat_holds_out_every_image_once_with_its_patient(result):
    table = result.predictions.assign(patient=list(DATA.patients) * 2)
    assert table["image"].tolist() == list(DATA.ids) * 2
    assert (table.groupby(["repeat", "patient"])["fold"].nunique() == 1).all()
    shares = pd.crosstab([table["repeat"], table["fold"]], table["label"], normalize="index")
    assert np.allclose(shares["b"], DATA.labels.mean(), atol=0.06)
    assert table["fold"][:60].tolist() != table["fold"][60:].tolist()


def test_a_fold_is_what_the_same_calls_give_by_hand(result):
    rows = result.predictions.query("repeat == 2")
    held = (rows["fold"] == 3).to_numpy()
    model = toy_fit(DATA.hide_concepts(0.5, seed=0).subset(~held), **SMALL, seed=0, positive="a")
    by_hand = model.predict(DATA.subset(held))
    pd.testing.assert_frame_equal(rows[held][by_hand.columns].reset_index(drop=True), by_hand)
    assert same_weights(result.model, toy_fit(DATA.hide_concepts(0.5, seed=0), **SMALL, seed=0))


def test_the_scores_are_pooled_and_the_folds_have_their_mean(result):
    def auroc(rows):
        return roc_auc_score(rows["label"] == "b", rows["p(b)"])

    table = result.predictions
    each = [auroc(rows) for _, rows in table.groupby(["repeat", "fold"])]
    assert result.scores["class_auroc"] == pytest.approx(auroc(table))
    assert result.fold_scores["class_auroc"].tolist() == pytest.approx(each)
    assert result.scores["fold_mean_class_auroc"] == pytest.approx(np.mean(each))
    assert result.scores["fold_sd_class_auroc"] == pytest.approx(np.std(each, ddof=1))
    found = table.query("label == 'a'")["prediction"] == "a"
    assert result.scores["sensitivity"] == pytest.approx(found.mean())
    assert "fold mean" in repr(result)


def test_nothing_of_a_fold_reaches_its_own_model_or_threshold():
    options = {"positive": "a", "sensitivity": 0.9}
    first = validate(**options).predictions
    held = (first["fold"] == 1).to_numpy()
    row, images = held.argmax(), list(DATA.images)
    images[row] = 255 - images[row]
    changed = replace(DATA, images=images, concepts=np.where(held[:, None], 0, DATA.concepts))
    second = validate(changed, **options).predictions
    others = held & (np.arange(60) != row)
    pd.testing.assert_frame_equal(first[others], second[others])
    assert not first[~held].equals(second[~held])


def test_the_final_threshold_reaches_the_sensitivity_out_of_fold():
    result = validate(positive="a", sensitivity=0.9)
    risks = result.predictions.query("label == 'a'")["p(a)"]
    patients = len(set(DATA.subset(DATA.labels == 0).patients))
    share = min(1, np.ceil(0.9 * (patients + 1)) / patients)
    assert share <= np.mean(risks >= result.model.decision.threshold) < share + 1 / len(risks)


@pytest.mark.parametrize("frozen", [True, False])
def test_it_goes_on_after_a_stop_to_the_same_result(tmp_path, frozen):
    epochs = []

    def stop_once(_):
        epochs.append(1)
        if len(epochs) == 3:  # within the second fold
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        validate(checkpoint=tmp_path, after_epoch=stop_once, frozen=frozen)
    resumed = validate(checkpoint=tmp_path, after_epoch=stop_once, frozen=frozen)
    assert len(epochs) == (9 if frozen else 8)
    pd.testing.assert_frame_equal(resumed.predictions, validate(frozen=frozen).predictions)
    other = validate(checkpoint=tmp_path, frozen=frozen, labeled=0.5)
    assert not other.predictions.equals(resumed.predictions)


def test_effects_have_their_spread_over_the_folds(result, tmp_path):
    hidden, table = DATA.hide_concepts(0.5, seed=0), result.predictions
    each = [
        toy_fit(hidden.subset(~np.isin(DATA.ids, rows["image"])), **SMALL, seed=0).effects()
        for _, rows in table.groupby(["repeat", "fold"])
    ]
    result.model.save(tmp_path)
    effects = cbmlib.load(tmp_path, backbone=toy_backbone()).effects()
    assert np.allclose(effects[["sd(a)", "sd(b)"]], np.std(each, axis=0, ddof=1))


@pytest.mark.parametrize("method", ["cbm", "cem", "hypercbm", "procosa", "recipe"])
def test_an_effect_is_the_change_in_the_log_odds_that_predict_shows(method):
    data = toy_data()
    model = toy_fit(data, method=method, frozen=True)
    effects = model.effects(data.images[0])
    assert effects.shape == model.effects().shape == (9, 3)
    reading = model.read(data.images[0])
    usual = np.full(6, np.nan) if method == "recipe" else model.method.prevalence.numpy()
    light = np.concatenate([usual[:1], [0, 0, 1], usual[4:]])
    before, after = (reading.class_probabilities(bits)[0] for bits in (usual, light))
    expected = np.log(after / (1 - after)) - np.log(before / (1 - before))
    assert np.allclose(effects.loc[("tone", "light")], expected, atol=1e-4)
    if method == "cbm":
        assert np.allclose(effects, model.effects(), atol=1e-5)


def test_folds_with_too_few_cases_for_their_threshold_say_so_once():
    patients = len(set(DATA.subset(DATA.labels == 0).patients))
    with pytest.warns(UserWarning, match="One fold's threshold was chosen on") as caught:
        validate(positive="a", sensitivity=patients / (patients + 1))
    assert sum("too few" in str(each.message) for each in caught) == 1


def test_no_flipped_bit_gives_a_traceback_or_other_results(result, tmp_path):
    path = tmp_path / "results.npz"
    result.held_out.subset(np.arange(2)).save(path)
    content, whole = path.read_bytes(), vars(load_results(path)[0])
    for position in np.random.default_rng(0).integers(len(content), size=300):
        flipped = bytearray(content)
        flipped[position] ^= 1 << position % 8
        path.write_bytes(flipped)
        with suppress(InputError):
            np.testing.assert_equal(vars(load_results(path)[0]), whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "two or more"),
        ({"folds": 31}, "30 patients"),
        ({"repeats": 0}, "repeats"),
        ({"repeats": 1000}, "limit"),
        ({"positive": "c"}, "positive class"),
        ({"epoch": 1}, "Did you mean 'epochs'"),
    ],
)
def test_a_mistake_is_refused_before_training(monkeypatch, options, message):
    monkeypatch.setattr(folds, "fit", None)
    with pytest.raises(InputError, match=message):
        validate(**options)


@pytest.mark.real_data
@pytest.mark.thorough
def test_a_redrawn_fold_has_the_scores_that_the_readme_averages(real_data):
    data = cbmlib.load_dataset("breast", real_data("breast").parent)
    options = {"backbone": "resnet18.tv_in1k", "device": "cpu", "progress": False}
    result = cbmlib.cross_validate(data, labeled=0.1, seed=2, redraw=True, **options)
    stored = results("recipe_breast").query("seed == 2 and backbone == 'resnet18.tv_in1k'")
    metrics = ["concept_auroc", "class_auroc"]
    assert np.allclose(result.fold_scores[metrics], stored[metrics], atol=0.005)


def test_a_report_describes_the_data_that_was_cross_validated(tmp_path):
    few = replace(DATA.hide_concepts(0.5), patients=None)
    with pytest.warns(UserWarning, match="counts 120 labels"):
        cbmlib.report.write_report(validate(few), DATA, tmp_path / "r.html", progress=False)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "counts 120 labels" in page and "Patients were not identified" in page


def test_repeats_bring_no_new_cases():
    data = replace(DATA, patients=None)
    said = validate(data, repeats=3).held_out.with_labels(data, None)
    assert (len(said.data), len(set(said.data.patients))) == (180, 60)
