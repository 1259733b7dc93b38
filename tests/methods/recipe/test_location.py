"""The recipe learns from a few ROIs where to look, and the place can be corrected."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from tiny import same_weights, spotted_data, toy_fit
from toy_methods import close, interrupt, noise

import cbmlib
from cbmlib import InputError, trust
from cbmlib.data.roi import as_roi
from cbmlib.methods.recipe.locator import GridROIs, Locator
from cbmlib.methods.recipe.rois import rois_on_grid
from cbmlib.methods.saliency import evidence
from cbmlib.notebook.widgets import CaseExplorer

TEST = spotted_data(40, "mask", seed=1)
fit = partial(toy_fit, method="recipe", image_size=48, epochs=5)


@cache
def trained(kind="click", **settings):
    return fit(spotted_data(60, kind).hide_concepts(0.3), **settings)


@pytest.mark.parametrize("kind", ["click", "box", "mask"])
def test_a_few_rois_teach_it_to_find_the_spot_and_to_read_it(kind):
    model = trained(kind)
    scores = trust.pointing(model, TEST)
    assert scores["pointing"] > 0.9 and scores["floor_pointing"] < 0.3
    assert model.evaluate(TEST)["concept_auroc"] > 0.95
    found = model.locate(TEST)
    assert list(found) == ["image", "x", "y", "x0", "y0", "x1", "y1"]
    boxes = np.array([roi.coordinates for roi in spotted_data(40, "box", seed=1).rois])
    assert np.abs(found[["x0", "y0", "x1", "y1"]] - boxes).mean(axis=None) < 4


def test_the_locator_is_a_ridge_regression_on_the_places():
    maps, areas = noise(5, 4, 3, 3) + 2, (noise(5, 3, 3, seed=1) > 0).float()
    areas[:, 1, 1] = 1
    locator = Locator(4)
    locator.fit(maps.split(2), GridROIs(torch.full((5, 2), 0.5), areas))
    places = maps.permute(0, 2, 3, 1).reshape(-1, 4).numpy()
    reference = Ridge(3 * places.var(axis=0).mean() * len(places)).fit(places, areas.flatten())
    close(locator.weight, reference.coef_, tolerance=1e-4)


@pytest.mark.parametrize("side", [1, 2, 7])
def test_the_regions_are_weights_on_any_grid(side):
    whole = GridROIs(torch.full((3, 2), 0.5), torch.ones(3, side, side))
    for grid_rois in (None, whole):
        regions = Locator(4)(noise(3, 4, side, side), grid_rois).regions()
        assert regions.min() >= 0
        close(regions.sum(dim=2), np.ones((3, 4)))


@pytest.mark.parametrize("settings", [{}, {"resize": "crop"}, {"zoom": 1.5}], ids=str)
@pytest.mark.parametrize("roi", [(40, 20), (36, 16, 45, 25)], ids=["click", "box"])
def test_an_roi_goes_where_its_pixels_go(settings, roi, tmp_path):
    upright = np.zeros((48, 72), np.uint8)
    upright[16:25, 36:45] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # the file lies on its side
    Image.fromarray(np.rot90(upright)).save(tmp_path / "turned.png", exif=exif)
    backbone = toy_fit(TEST, frozen=True, image_size=48, epochs=1, **settings).backbone
    square = backbone.preprocessing.square(tmp_path / "turned.png")[..., 0]
    middle = [np.average(np.arange(48) + 0.5, weights=square.sum(axis=a)) / 48 for a in (0, 1)]
    grid_rois = rois_on_grid([as_roi(roi)], [tmp_path / "turned.png"], backbone)
    close(grid_rois.centres[0], middle, tolerance=0.01)
    close(grid_rois.areas.mean(), square.mean() / 255 * (len(roi) == 4), tolerance=0.01)
    close(
        backbone.preprocessing.in_pixels(grid_rois.centres[0].numpy(), 48, 72), [40.5, 20.5], 1e-3
    )


def two_spots():
    """A red spot on the left and a blue one on the right."""
    image = np.full((48, 72, 3), 60, np.uint8)
    image[18:30, 8:20], image[18:30, 52:64] = (230, 200, 60), (60, 200, 230)
    return image


def test_the_place_can_be_corrected_like_a_concept():
    model, image = trained(), two_spots()
    mask = np.zeros((48, 72), bool)
    mask[18:30, 52:64] = True
    for right in [(58, 24), "58 24", np.array([58, 24]), (52, 18, 64, 30), mask]:
        assert model.predict(image, roi=right)["red"][0] < 0.5
        assert 52 < model.explain(image, roi=right).location["x"] < 64
    assert model.predict(image, roi=(14, 24))["red"][0] > 0.5
    several = model.predict([image] * 20, roi=[None] * 18 + [(14, 24), (58, 24)])["red"]
    expected = [model.predict(image, roi=roi)["red"][0] for roi in (None, (14, 24), (58, 24))]
    close(several[17:].tolist(), expected, tolerance=1e-4)
    shown = model.explain(image, roi=(14, 24)).concepts["probability"]["red"]
    assert shown == pytest.approx(expected[1], abs=1e-4)


def test_a_datasets_rois_are_used_only_when_asked_for():
    model, wrong = trained(), replace(TEST, rois=[(0, 0, 4, 4)] * len(TEST))
    assert model.predict(wrong).equals(model.predict(replace(TEST, rois=None)))
    asked = model.predict(wrong, roi=True)
    assert asked.equals(model.predict(TEST, roi=[(0, 0, 4, 4)] * len(TEST)))
    assert (asked["red"] - model.predict(TEST)["red"]).abs().mean() > 0.1
    assert model.evaluate(wrong, roi=True) == model.read(wrong, roi=True).scores()


def test_the_evidence_lies_on_the_spot_and_adds_up_to_the_log_odds():
    model = trained(guess_from="image")  # whose log-odds are linear in the summary
    method, view = model.method, next(model.views(TEST))
    logits = (
        method.encode(method.condense_at(view)).logits - method.encode(method.center[None]).logits
    )
    close(evidence(method, view).sum(dim=(2, 3)), logits.detach(), tolerance=2e-3)
    for row in np.flatnonzero(TEST.concepts[:, 0])[:5]:
        heat = model.explain(TEST.images[row]).maps[0]
        spot = TEST.rois[row].mask
        assert heat[spot].mean() > 5 * heat[~spot].mean()


def test_an_explanation_draws_the_region_that_locate_names():
    model = trained()
    shown = model.explain(TEST.images[0])
    close(shown.location.to_numpy(), model.locate(TEST.images[0]).iloc[0, 1:].to_numpy(float))
    assert (
        "The box is" in shown._repr_html_()
        and "The box is" not in replace(shown, location=None)._repr_html_()
    )
    assert "The box is" in CaseExplorer(model, TEST.subset([0]))._repr_html_()


def test_it_survives_saving_and_resuming(tmp_path):
    train = spotted_data(60, "click").hide_concepts(0.3)
    run = partial(fit, checkpoint=tmp_path / "run.safetensors")
    with pytest.raises(KeyboardInterrupt):
        run(train, after_epoch=interrupt)
    for other in (None, [roi and (1, 1) for roi in train.rois]):
        with pytest.raises(InputError, match="same ROIs"):
            run(replace(train, rois=other))
    assert same_weights(run(train), trained())
    trained().save(tmp_path / "model")
    loaded = cbmlib.load(tmp_path / "model", backbone=trained().backbone.network, device="cpu")
    pd.testing.assert_frame_equal(loaded.locate(TEST), trained().locate(TEST))
    assert loaded.predict(TEST).equals(trained().predict(TEST))


def test_it_can_be_fine_tuned():
    assert trust.pointing(trained(frozen=False), TEST)["pointing"] > 0.9


@pytest.mark.parametrize(
    ("images", "roi", "message"),
    [
        (TEST.images[0], (100, 5), "outside its image, which is 72 px wide"),
        (TEST.images[0], (1, 2, 3), "is no ROI"),
        (TEST.images[:2], (5, 5), "2 images need 2 ROIs"),
        (TEST.images[:2], True, "have none"),
    ],
)
def test_a_faulty_roi_is_refused(images, roi, message):
    with pytest.raises(InputError, match=message):
        trained().predict(images, roi=roi)


def test_what_cannot_be_done_says_why():
    for model in (fit(replace(TEST, rois=None)), fit(TEST, method="cem", frozen=True)):
        assert not model.locates and model.explain(TEST.images[0]).location is None
        for call in (model.locate, partial(model.predict, roi=(5, 5))):
            with pytest.raises(InputError, match="not learned where to look"):
                call(TEST.images[0])
    with pytest.raises(InputError, match='resize="stretch"'):
        fit(replace(TEST, rois=[(1, 1)] * len(TEST)), resize="crop")
    with pytest.raises(InputError, match="A click has no inside"):
        trust.pointing(trained(), spotted_data(4, "click"))
