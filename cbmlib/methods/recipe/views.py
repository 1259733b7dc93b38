"""Run the backbone for a recipe that locates: on the whole image, and then on the crop."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from cbmlib._features.backbones import Backbone
from cbmlib._features.cache import cached_features, image_sizes
from cbmlib._features.preprocessing import CHUNK
from cbmlib._images.decoding import ImageSource
from cbmlib.methods.hooks import View
from cbmlib.methods.recipe.crop import CROP_REGIONS, crop_around, into_crop
from cbmlib.methods.recipe.locator import GridROIs, Lesion, Locator


def located(
    locator: Locator,
    images: Sequence[ImageSource],
    backbone: Backbone,
    precision: torch.dtype,
    grid_rois: GridROIs | None = None,
) -> Iterator[View]:
    """The whole images' maps, with their lesions, chunk by chunk."""
    for number, chunk in enumerate(cached_features(images, backbone, precision)):
        features = torch.from_numpy(chunk).to(backbone.device)
        rows = slice(number * CHUNK, (number + 1) * CHUNK)
        given = grid_rois and GridROIs(*(part[rows].to(backbone.device) for part in grid_rois))
        lesion = locator(features, given)
        yield View(features, lesion, lesion.regions())


def cropped(
    views: Iterator[View], images: Sequence[ImageSource], backbone: Backbone, precision: torch.dtype
) -> Iterator[View]:
    """The same lesions, each in the map of a crop around it."""
    found = [(view.lesion, view.features.mean(dim=(2, 3))) for view in views if view.lesion]
    lesions = Lesion(*map(torch.cat, zip(*(lesion for lesion, _ in found), strict=True)))
    preprocessing = backbone.preprocessing
    seen = np.array([preprocessing.window(*size) for size in image_sizes(images, preprocessing)])
    sizes = torch.tensor(seen[:, 2:] - seen[:, :2], dtype=torch.float32).to(backbone.device)
    crops = crop_around(lesions, sizes)
    chunks = cached_features(images, backbone, precision, crops=crops.tolist())
    for chunk, (lesion, means), own in zip(chunks, found, crops.split(CHUNK), strict=True):
        regions = lesion._replace(inside=into_crop(lesion.inside, own)).regions()[:, :CROP_REGIONS]
        yield View(torch.from_numpy(chunk).to(backbone.device), lesion, regions, own, means)
