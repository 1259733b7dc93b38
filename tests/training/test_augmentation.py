"""Random changes to a batch, and the resizing that comes before them."""

import numpy as np
import pytest
import torch
from tiny import same_weights, toy_data, toy_fit
from toy_methods import noise

from cbmlib._features.preprocessing import Preprocessing
from cbmlib.training.augmentation import augment


def augmented(image, style):
    """300 changed copies (300, S, S) of one grey image."""
    torch.manual_seed(0)
    return augment(image.expand(300, 3, -1, -1).clone(), style)[:, 0]


def bright_top_left():
    image = torch.zeros(32, 32)
    image[4:12, 4:12] = 200
    return image


@pytest.mark.parametrize("style", ["none", "mild", "rotate"])
def test_the_batch_keeps_its_shape_and_range_and_the_input_is_untouched(style):
    pixels = (128 + 100 * noise(5, 3, 16, 16)).clamp(0, 255)
    before = pixels.clone()
    result = augment(pixels, style)
    assert torch.equal(pixels, before)
    assert torch.equal(result, before) == (style == "none")
    assert result.shape == before.shape
    assert 0 <= result.min() <= result.max() <= 255


@pytest.mark.parametrize(("style", "share_below"), [("mild", 0), ("rotate", 0.5)])
def test_mild_mirrors_each_image_by_chance_and_only_rotate_turns_it_over(style, share_below):
    images = augmented(bright_top_left(), style)
    below = images[:, 16:].sum(dim=(1, 2)) > images[:, :16].sum(dim=(1, 2))
    right = images[:, :, 16:].sum(dim=(1, 2)) > images[:, :, :16].sum(dim=(1, 2))
    assert below.float().mean() == pytest.approx(share_below, rel=0.2)
    assert right.float().mean() == pytest.approx(0.5, rel=0.2)
    assert len(images.unique(dim=0)) == 300


@pytest.mark.parametrize("style", ["mild", "rotate"])
def test_no_dark_corners_are_added(style):
    images = augmented(torch.full((32, 32), 100.0), style)
    assert (images.amax(dim=(1, 2)) - images.amin(dim=(1, 2))).max() < 0.01


@pytest.mark.parametrize("frozen", [True, False])
def test_only_fine_tuning_augments(frozen):
    plain, turned = (toy_fit(toy_data(), frozen=frozen, augment=s) for s in ("none", "rotate"))
    assert same_weights(plain, turned) == frozen


@pytest.mark.parametrize(("resize", "sees_the_sides"), [("stretch", True), ("crop", False)])
def test_cropping_drops_the_sides_and_stretching_keeps_them(resize, sees_the_sides):
    image = np.full((20, 60), 255, dtype=np.uint8)
    image[:, 20:40] = 0
    preprocessing = Preprocessing(16, resize, [0] * 3, [1] * 3)
    square = preprocessing.square(image)
    assert square.shape == (16, 16, 3)
    assert square.any() == sees_the_sides
    laid = preprocessing.lay_over(np.ones((1, 2, 2)), 20, 60)[0]
    assert laid[:, 20:40].all()
    assert laid[:, :20].any() == sees_the_sides


@pytest.mark.parametrize(
    ("resize", "window"), [("stretch", (20, 10, 60, 30)), ("crop", (30, 10, 50, 30))]
)
def test_zooming_shows_the_middle_and_maps_go_back_there(resize, window):
    preprocessing = Preprocessing(16, resize, [0] * 3, [1] * 3, zoom=2)
    left, top, right, bottom = window
    middle = np.zeros((40, 80), dtype=bool)
    middle[top:bottom, left:right] = True
    assert (preprocessing.square(255 * middle.astype(np.uint8)) == 255).all()
    assert np.array_equal(preprocessing.lay_over(np.ones((1, 2, 2)), 40, 80)[0] > 0, middle)
