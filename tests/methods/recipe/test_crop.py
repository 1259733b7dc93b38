"""The recipe describes a square around the lesion, and so cannot read a caption."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import spotted_data, toy_fit
from torch.nn import functional as F
from toy_methods import close, noise

from cbmlib import InputError
from cbmlib._features.preprocessing import Preprocessing
from cbmlib.methods.recipe.crop import crop_around, into_crop, out_of_crop
from cbmlib.methods.recipe.locator import Lesion


@pytest.mark.parametrize("size", [(400, 400), (900, 400), (300, 700)])
@pytest.mark.parametrize("cells", [2, 8, 12])
def test_a_crop_is_a_square_in_pixels_with_the_lesion_near_its_middle(size, cells):
    inside = torch.zeros(1, 16, 16)
    inside[0, 2 : 2 + cells, 3 : 3 + cells] = 1
    centre = (torch.tensor([[3, 2]]) + cells / 2) / 16
    sizes = torch.tensor([size]).float()
    start, end = crop_around(Lesion(centre, inside), sizes).view(2, 2) * sizes
    width, height = (end - start).tolist()
    assert width == pytest.approx(height) and width > 0.8 * max(size) * cells / 16
    assert ((start + end) / 2 - centre * sizes).abs().max() <= width / 8 + 1e-3
    if cells == 2:
        assert width * height == pytest.approx(np.prod(size) / 4)


def test_maps_go_into_a_crop_as_torch_samples_them_and_come_back_to_their_place():
    maps, crops = noise(1, 8, 6), torch.tensor([[0.25, 0.125, 0.75, 0.875]])
    grid = F.affine_grid(torch.tensor([[[0.5, 0, 0], [0, 0.75, 0]]]), [1, 1, 8, 6], False)
    close(into_crop(maps, crops), F.grid_sample(maps[None], grid, align_corners=False)[0])
    wanted = torch.zeros(16, 12)
    wanted[2:14, 3:9] = 1
    close(out_of_crop(torch.ones(1, 1, 8, 6), crops)[0, 0], wanted)


def test_a_crop_is_cut_from_what_the_backbone_sees_and_is_black_outside_it():
    image = np.tile(np.arange(1, 41, dtype=np.uint8), (20, 1))
    square = Preprocessing(20, "crop", [0] * 3, [1] * 3).square(image, [0.5, 0, 1.5, 1])
    assert square[5, :, 0].tolist() == [*range(21, 31), *[0] * 10]


def captioned(data, on_class):
    """The spot is in the right two thirds, and a dark caption in the left corner of one class."""
    images = [np.pad(image, [(0, 0), (36, 0), (0, 0)], constant_values=60) for image in data.images]
    for image, label in zip(images, data.labels, strict=True):
        image[:6, :12] = 0 if label == on_class else 60
    rois = [(roi.coordinates[0] + 36, roi.coordinates[1]) for roi in data.rois]
    return replace(data, images=images, rois=rois)


def test_a_caption_fools_a_model_of_the_whole_image_and_not_one_of_the_crop():
    train = captioned(spotted_data(80, "click"), 1).hide_concepts(0.3)
    tests = [captioned(spotted_data(40, "click", seed=1), label) for label in (1, 0)]
    whole, crop = (toy_fit(train, method="recipe", image_size=64, crop=on) for on in (False, True))
    same, reverse = (whole.evaluate(test)["class_auroc"] for test in tests)
    assert same > 0.95 and reverse < 0.3
    close(*(crop.class_probabilities(test) for test in tests), tolerance=0.05)
    assert crop.evaluate(tests[1])["class_auroc"] > 0.7
    heat = crop.explain(tests[0].images[1]).maps
    assert heat.shape == (1, 48, 108) and heat.any() and not heat[0, :6, :12].any()


def test_the_crops_of_other_images_owe_nothing_to_their_rois():
    data = spotted_data(40, "click")
    model = toy_fit(data.subset(range(30)), method="recipe", image_size=48)
    moved = replace(data, rois=[(1, 1)] * len(data))
    assert (model.features(moved) == model.features(data)).all()


def test_a_fine_tuned_backbone_reads_the_whole_image():
    data = spotted_data(20, "click")
    assert not toy_fit(data, method="recipe", frozen=False).method.settings.crop
    with pytest.raises(InputError, match="Only a frozen backbone"):
        toy_fit(data, method="recipe", frozen=False, crop=True)
