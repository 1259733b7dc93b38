"""ROIs from an image's pixels to a feature map's grid, and found lesions back to pixels."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

from cbmlib._features.backbones import Backbone
from cbmlib._features.cache import cached_features, image_sizes
from cbmlib._features.preprocessing import Preprocessing
from cbmlib._images.decoding import ImageSource
from cbmlib.data.dataset import Dataset, name_images
from cbmlib.data.roi import ROI, as_roi
from cbmlib.errors import InputError
from cbmlib.methods.recipe.locator import GridROIs, Lesion, Locator
from cbmlib.settings import TrainingSettings

COORDINATES = ["x", "y", "x0", "y0", "x1", "y1"]


def given_rois(roi: Any, images: object, count: int) -> Sequence[ROI | None]:
    """List an ROI or None for each image, from any form of the argument `roi`."""
    if roi is True:
        if not (isinstance(images, Dataset) and images.rois):
            raise InputError("roi=True takes a dataset's own ROIs, and these images have none.")
        return images.rois
    is_list = isinstance(roi, list | tuple) and not any(map(_is_number, roi))
    rois = list(roi) if is_list else [roi]
    if len(rois) != count:
        raise InputError(
            f"{count} images need {count} ROIs, not {len(rois)}. Give a list with one for each, "
            "and None where the model is to find the place itself."
        )
    return [None if each is None else as_roi(each) for each in rois]


def rois_on_grid(
    rois: Sequence[ROI | None], images: Sequence[ImageSource], backbone: Backbone
) -> GridROIs:
    """Put each ROI on the feature map's grid, after the same crop and resizing as its image."""
    centres = torch.full((len(rois), 2), torch.nan)
    _, down, across = backbone.shape
    areas = torch.zeros(len(rois), down, across)
    sizes = image_sizes(images, backbone.preprocessing)
    names = name_images(images)
    for row, (roi, size, name) in enumerate(zip(rois, sizes, names, strict=True)):
        if roi is None:
            continue
        left, top, right, bottom = backbone.preprocessing.window(*size)
        try:
            visible = roi.pixels(*size)[top:bottom, left:right]
        except InputError as error:
            raise InputError(f"Image {name}: {error}") from error
        if not visible.any():
            raise InputError(
                f"Image {name}: the ROI {roi} lies outside the part that the model sees, from "
                f'({left}, {top}) to ({right}, {bottom}). Train with resize="stretch" and zoom=1.'
            )
        centres[row] = torch.tensor([_middle(visible.sum(axis=0)), _middle(visible.sum(axis=1))])
        if not roi.is_click:
            mask = torch.tensor(visible[None]).float()
            areas[row] = F.adaptive_avg_pool2d(mask, (down, across))[0]
    return GridROIs(centres, areas)


def fit_locator(
    locator: Locator, backbone: Backbone, train: Dataset, settings: TrainingSettings
) -> None:
    """Teach the locator from those training images that have an ROI."""
    marked = train.subset(train.has_roi)
    grid_rois = rois_on_grid(marked.rois or [], marked.images, backbone)
    chunks = cached_features(marked.images, backbone, getattr(torch, settings.prediction_precision))
    locator.fit(map(torch.from_numpy, chunks), grid_rois)


def location_table(
    lesions: Iterable[Lesion],
    images: Sequence[ImageSource],
    names: Sequence[str],
    preprocessing: Preprocessing,
) -> pd.DataFrame:
    """Each lesion's point and box, in pixels of its image."""
    shares = torch.cat([chunk.coordinates() for chunk in lesions]).cpu().numpy()
    rows = [
        preprocessing.in_pixels(points, *size)
        for points, size in zip(shares, image_sizes(images, preprocessing), strict=True)
    ]
    table = pd.DataFrame(rows, columns=COORDINATES)
    table.insert(0, "image", list(names))
    return table


def _middle(counts: np.ndarray) -> float:
    """The centre of mass along one axis, from 0 to 1."""
    return float(np.average(np.arange(len(counts)) + 0.5, weights=counts)) / len(counts)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number)
