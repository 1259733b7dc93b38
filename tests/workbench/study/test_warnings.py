"""What a study must warn of: shortcuts, unfamiliar images, shared patients and soft leakage."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from tiny import same_weights, spotted_data, toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib import Concept, InputError, Schema, trust
from cbmlib.datasets import phantom
from cbmlib.workbench.study.pointing import pointing_hits
from cbmlib.workbench.study.shortcuts import audit

RESNET = {"method": "cbm", "frozen": True, "image_size": 128, "epochs": 2, "progress": False}


def captioned(data):
    """With the class burned into the bottom left corner."""
    images = [Image.fromarray(data.image(row)) for row in range(len(data))]
    for image, label in zip(images, data.labels, strict=True):
        ImageDraw.Draw(image).text((2, 114), data.classes[label].upper(), fill="white")
    return replace(data, images=list(map(np.asarray, images)))


@pytest.fixture(scope="module")
def scans():
    return phantom.load(160, roi="mask")


@pytest.fixture(scope="module")
def model(scans):
    return cbmlib.fit(scans, **RESNET)


@pytest.mark.slow
def test_the_audit_catches_a_caption_and_is_quiet_without_it(model, scans):
    assert not audit(model, scans).table["suspicious"].any()
    table = audit(model, captioned(scans)).table
    assert table["low"]["without lesion"] > 0.5 and table["auroc"]["without lesion"] > 0.75
    assert list(table.drop("without lesion").query("suspicious").index) == [
        "border",
        "bottom",
        "left",
    ]


def noise(sides, **parts):
    random, labels = np.random.default_rng(0), np.arange(len(sides)) % 2
    images = [random.integers(100, 200, (side, 40), dtype=np.uint8) for side in sides]
    return cbmlib.Dataset(images, labels, labels[:, None], Schema(["red"]), ("a", "b"), **parts)


def test_the_blanked_box_does_not_show_the_lesions_size():
    data = noise([40] * 80, rois=[(18, 18, 22, 22), (12, 12, 28, 28)] * 40)
    table = audit(toy_fit(data, frozen=True), data).table
    assert table["low"]["without lesion"] < 0.5 and "size" not in table.index


def test_an_images_size_that_gives_the_class_away_is_found_without_a_backbone():
    data = noise([40, 50] * 40)
    table = audit(toy_fit(data, frozen=True), data, with_backbone=False).table
    assert list(table.query("suspicious").index) == ["size"] and "border" not in table.index


def test_validation_images_are_not_scored_as_unseen(tmp_path):
    val = toy_data(10, seed=1)
    toy_fit(toy_data(20), val).save(tmp_path)
    with pytest.warns(UserWarning, match="validation images"):
        cbmlib.load(tmp_path, backbone=toy_backbone()).evaluate(val)


def test_a_test_images_depth_does_not_change_training_and_a_training_images_is_named():
    data = toy_data(20)
    deep = [image.astype(np.uint16) * 15 + 1 for image in data.images]
    plain, odd = (replace(data, images=[*deep[:-1], deep[-1] * each + 1]) for each in (1, 15))
    assert same_weights(*(toy_fit(each.subset(slice(19))) for each in (plain, odd)))
    with pytest.raises(InputError, match="The image 19 uses more bits"):
        toy_fit(odd)


@pytest.mark.slow
@pytest.mark.thorough
def test_blanking_the_caption_ends_the_shortcut_for_good(scans, tmp_path):
    cbmlib.fit(captioned(scans), blank="0 0.88 0.5 1", **RESNET).save(tmp_path)
    blanked = cbmlib.load(tmp_path)
    assert not audit(blanked, replace(captioned(scans), rois=None)).table["suspicious"].any()
    with_caption, without = (blanked.class_probabilities(d) for d in (captioned(scans), scans))
    assert np.allclose(with_caption, without, atol=1e-5)


@pytest.mark.parametrize("blank", ["0 0 100 20", "0 0 1", "top", 0.1, "0.5 0 0.2 1"])
def test_a_part_to_blank_is_given_in_shares(blank):
    with pytest.raises(InputError, match="in shares"):
        toy_fit(toy_data(), blank=blank)


def test_a_mask_is_unfamiliar_and_new_scans_are_not(model, scans, tmp_path):
    model.save(tmp_path)
    model, new = cbmlib.load(tmp_path), phantom.load(100, seed=1)
    masks = [255 * roi.mask.astype(np.uint8) for roi in scans.rois[:5]]
    assert model.unfamiliar(new).mean() <= 0.03 and model.unfamiliar(masks).all()
    with pytest.warns(UserWarning, match="gets no diagnosis"):
        assert model.predict([new.images[0], masks[0]])["prediction"].isna().tolist() == [0, 1]


@pytest.mark.real_data
def test_real_ultrasound_is_unfamiliar_to_a_model_of_the_phantom(scans, real_data):
    real_data("breast")
    model = cbmlib.fit(scans.subset(slice(80)), image_size=112, epochs=1, progress=False)
    assert model.unfamiliar(cbmlib.load_dataset("breast").images[:20]).mean() > 0.9


def test_a_value_that_the_model_does_not_know_is_left_out():
    model, data = toy_fit(toy_data()), toy_data(seed=1)
    concepts = ["red", Concept("tone", ("dark", "mid", "pale")), "blue", "stripes"]
    with pytest.warns(UserWarning, match="does not know the value 'pale' of 'tone'"):
        scores = model.evaluate(replace(data, schema=Schema(concepts)))
    assert scores == model.evaluate(
        replace(data, concepts=np.where(data.concepts == 2, -1, data.concepts))
    )


def test_soft_leakage_is_what_travels_in_the_decimals():
    data = toy_data(classes=("a", "b"))
    reading = toy_fit(data, method="cbm").read(data)
    with torch.no_grad():
        reading.method.head.weight.zero_()[1, 0] = 1

    def leakage(without, with_class):
        probabilities = torch.full_like(reading.state.probabilities, 0.3)
        probabilities[:, 0] = torch.tensor(np.where(data.labels, with_class, without))
        changed = replace(reading, state=reading.state._replace(probabilities=probabilities))
        return trust.soft_leakage(changed), trust.leakage(changed)

    assert leakage(0.1, 0.9)[0] == 0
    assert leakage(0.1, 0.4)[0] == 0.5  # the class is plain, and the finding is never reported


def test_pointing_is_judged_against_clicks_and_boxes():
    train, test = spotted_data(40, "click"), spotted_data(30, "box", seed=1)
    model = toy_fit(train, method="recipe", frozen=True, image_size=64)
    hits = pointing_hits(model, test, most=30)
    assert hits[:, 1:].mean(axis=0) == pytest.approx(trust.pointing(model, test).tolist())
    assert hits[test.concepts[:, 0] == 1, 0].mean() > 0.8 > 0.5 > hits[:, 2].mean()
    by_clicks = pointing_hits(model, spotted_data(30, "click", seed=1), most=10)
    assert np.isfinite(by_clicks[:, 1]).sum() == 10 and np.nanmean(by_clicks[:, 1]) > 0.8
