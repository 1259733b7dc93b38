"""Transfer: its regression against scikit-learn, what it gains, and what it must keep out."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from tiny import SCHEMA, same_weights, spotted_data, toy_backbone, toy_data, toy_fit
from toy_methods import close, interrupt, noise

import cbmlib
from cbmlib import Concept, Schema
from cbmlib._guards.source import as_source
from cbmlib.errors import InputError
from cbmlib.methods.recipe import source as summaries
from cbmlib.methods.recipe import transfer

fit_recipe = partial(toy_fit, method="recipe")
SOURCE, TEST = replace(toy_data(200, seed=1), name="atlas"), toy_data(200, seed=2)
FEW = toy_data(60).hide_concepts(0.05)
NONE = replace(FEW, concepts=np.full_like(FEW.concepts, -1))


def concept_auroc(train, source, test=TEST):
    return fit_recipe(train, transfer_from=source).evaluate(test)["concept_auroc"]


def test_the_directions_are_a_ridge_regression_and_reliability_is_held_out_correlation():
    parts = noise(40, 1, 6)
    parts -= parts.mean(dim=0)
    targets = (parts[:, 0, :1] + noise(40, 1, seed=1) > 0).float()
    found = transfer.fit_directions(parts, targets, torch.arange(40))
    x, y, ridge = parts[:, 0].numpy(), targets[:, 0].numpy(), Ridge(40 / transfer._CAUTION)
    close(found.weight[:, 0], ridge.fit(x, y).coef_, tolerance=1e-4)
    held_out = [
        ridge.fit(np.delete(x, i, 0), np.delete(y, i)).predict(x[[i]])[0] for i in range(40)
    ]
    close(found.reliability, [np.corrcoef(held_out, y)[0, 1]], tolerance=1e-2)
    close((parts[:, 0] @ found.scaled_for(parts[:, 0])).std(correction=0), found.reliability[0])


def test_a_source_helps_few_labels_and_a_shuffled_one_changes_little():
    plain = concept_auroc(FEW, None)
    shuffled = replace(SOURCE, concepts=np.random.default_rng(0).permutation(SOURCE.concepts))
    assert concept_auroc(FEW, SOURCE) > plain + 0.1
    assert concept_auroc(FEW, shuffled) == pytest.approx(plain, abs=0.03)


def test_our_labels_overrule_the_one_concept_that_the_source_has_backwards():
    backwards = SOURCE.concepts.copy()
    backwards[:, 3] = 1 - backwards[:, 3]
    source = replace(SOURCE, concepts=backwards)
    for train, right in [(NONE, False), (toy_data(60), True)]:
        said = fit_recipe(train, transfer_from=source).predict(TEST)
        assert np.corrcoef(said["red"], TEST.concepts[:, 0])[0, 1] > 0.7
        assert (np.corrcoef(said["stripes"], TEST.concepts[:, 3])[0, 1] > 0.5) == right


def test_a_covered_concept_needs_no_label_and_an_uncovered_one_is_warned_of():
    some = SOURCE.recoded(Schema(["red", "blue"]), SOURCE.classes)
    with pytest.warns(UserWarning, match="has a label for tone, stripes, which"):
        model = fit_recipe(NONE, transfer_from=some)
    assert model.provenance.source["unchecked"] == ["red", "blue"]
    close(model.method.prevalence[0], SOURCE.concepts[:, 0].mean())
    assert concept_auroc(NONE, SOURCE) > 0.85


def test_the_sources_classes_and_the_order_and_spelling_of_its_concepts_play_no_part():
    schema = Schema(
        [
            Concept("Stripes", ("Yes", "No")),
            "BLUE ",
            Concept("Tone", ("Light", "Mid", "Dark")),
            "_red",
            "other",
        ]
    )
    red, tone, blue, stripes = SOURCE.concepts.T
    codes = np.stack([1 - stripes, blue, 2 - tone, red, red], axis=1)
    other = cbmlib.Dataset(SOURCE.images, np.zeros(200), codes, schema, ("x",))
    assert same_weights(*(fit_recipe(FEW, transfer_from=each) for each in (SOURCE, other)))


def test_it_says_which_concepts_and_values_were_matched(capsys):
    schema = Schema(["red", Concept("tone", ("dark", "grey", "light")), "azure", "bands"])
    source = as_source(replace(SOURCE, schema=schema), [FEW], announce=True)
    assert capsys.readouterr().out == (
        "Matched in the source atlas: red, tone (dark, light).\nNot matched: blue, stripes.\n"
    )
    assert np.isnan(source.targets).all(axis=0).tolist() == [0, 0, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (
            replace(SOURCE, schema=Schema(["a", Concept("tone", ("x", "y", "z")), "c", "d"])),
            {},
            r"red, tone \(dark, mid, light\), blue, stripes. Its own are: a, tone \(x, y, z\), c",
        ),
        (SOURCE.subset(slice(9)), {}, "only 9 labelled images"),
        (SOURCE, {"method": "cem"}, "Only the recipe"),
        ("phantom", {}, "takes a dataset"),
    ],
)
def test_an_unusable_source_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        fit_recipe(FEW, transfer_from=source, **options)


def joined(first, second):
    parts = first.images + second.images, np.r_[first.labels, second.labels]
    return cbmlib.Dataset(*parts, np.r_[first.concepts, second.concepts], SCHEMA, first.classes)


def test_hidden_labels_cannot_arrive_through_the_source():
    with pytest.warns(UserWarning, match="has 60 of the data's own images"):
        model = fit_recipe(FEW, transfer_from=joined(SOURCE, toy_data(60)))
    assert same_weights(model, fit_recipe(FEW, transfer_from=SOURCE))


def test_other_images_of_our_patients_are_left_out():
    ours = replace(FEW, patients=[f"P{row}" for row in range(60)])
    theirs = replace(SOURCE, patients=[f"p{row}" for row in range(55, 255)])
    with pytest.warns(UserWarning, match="5 other images of the data's patients"):
        assert fit_recipe(ours, transfer_from=theirs).provenance.source["images"] == 195


def test_evaluating_on_the_sources_images_is_refused_after_saving_too(tmp_path):
    model = fit_recipe(FEW, transfer_from=SOURCE)
    model.save(tmp_path)
    loaded = cbmlib.load(tmp_path, backbone=toy_backbone(), device="cpu")
    assert loaded.predict(TEST).equals(model.predict(TEST))
    about = {"name": "atlas", "images": 200, "matched": SCHEMA.names, "unchecked": []}
    assert loaded.provenance.source == about
    with pytest.raises(InputError, match="saw 200 of these"):
        loaded.evaluate(SOURCE)


def test_cross_validation_fits_the_source_once_and_without_any_test_image(monkeypatch):
    sizes, fit = [], summaries.fit_directions
    monkeypatch.setattr(summaries, "fit_directions", lambda *a: sizes.append(len(a[0])) or fit(*a))
    options = {"backbone": toy_backbone(), "frozen": True, "image_size": 16, "epochs": 1}
    data = toy_data(60)
    with pytest.warns(UserWarning, match="60 of the data's own"):
        cbmlib.cross_validate(data, 3, transfer_from=joined(SOURCE, data), **options)
    assert sizes == [200]


def test_stored_folds_and_checkpoints_serve_no_other_source(tmp_path):
    options = {"backbone": toy_backbone(), "frozen": True, "image_size": 16, "epochs": 1}
    scores = [
        cbmlib.cross_validate(
            toy_data(60), 2, labeled=0.1, checkpoint=tmp_path, transfer_from=source, **options
        ).scores["concept_auroc"]
        for source in (None, SOURCE)
    ]
    assert scores[1] > scores[0] + 0.05
    with pytest.raises(KeyboardInterrupt):
        fit_recipe(FEW, checkpoint=tmp_path / "run", after_epoch=interrupt)
    with pytest.raises(InputError, match="same source"):
        fit_recipe(FEW, checkpoint=tmp_path / "run", transfer_from=SOURCE)


@pytest.mark.parametrize("ours", ["click", None])
@pytest.mark.parametrize("theirs", ["mask", None])
def test_either_side_may_have_rois_or_none(ours, theirs):
    train, source = spotted_data(30, "click"), spotted_data(60, "mask", seed=1)
    train = replace(train, concepts=np.full((30, 1), -1), rois=train.rois if ours else None)
    source = replace(source, rois=source.rois if theirs else None)
    model = fit_recipe(train, transfer_from=source, image_size=48)
    assert model.locates == bool(ours)
    assert model.evaluate(spotted_data(40, "box", seed=2))["concept_auroc"] > 0.95


def test_a_command_keeps_its_test_images_out_and_the_report_names_the_source(
    clinic, command, tmp_path
):
    table = SOURCE.subset(slice(40)).to_frame().reset_index()
    table["image"] += "-atlas.png"
    for name, pixels in zip(table["image"], SOURCE.images, strict=False):
        Image.fromarray(pixels).save(tmp_path / name)
    for row, path in enumerate(sorted((clinic / "scans").iterdir())):
        table.loc[40 + row] = [str(path), *table.iloc[0, 1:]]
    table.to_csv(tmp_path / "atlas.csv", index=False)
    code, said = command(
        *["train", clinic / "cases.csv", "--images", clinic / "scans", "--out", tmp_path / "run"],
        *["--transfer-from", tmp_path / "atlas.csv", "--labeled", "0", "--frozen", "--epochs", "1"],
        *["--backbone", "test_resnet", "--setting=pretrained=false", "--setting=image_size=48"],
    )
    assert code == 0 and "60 of the data's own images" in said
    assert said.count("Matched in the source atlas: red, tone") == 1
    (tmp_path / "atlas.csv").unlink()
    assert command("report", tmp_path / "run", "--out", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "40 images of the dataset atlas" in page and "nothing in training has checked" in page
