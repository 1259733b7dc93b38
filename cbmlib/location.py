"""ROIs from an image's pixels to a feature map's grid, for a model that learns where to look."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from cbmlib.data.dataset import Dataset, name_images
from cbmlib.data.images import ImageSource
from cbmlib.data.roi import ROI, as_roi
from cbmlib.errors import InputError
from cbmlib.features.backbones import Backbone
from cbmlib.methods.locator import Marks

COORDINATES = ["x", "y", "x0", "y0", "x1", "y1"]


def given_rois(roi: Any, images: object, count: int) -> Sequence[ROI | None]:
    """One for each image, from any form of the argument `roi`."""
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


def marks_of(
    rois: Sequence[ROI | None], images: Sequence[ImageSource], backbone: Backbone
) -> Marks:
    """Each ROI as the backbone sees it, after the same crop and resizing as its image."""
    centres = torch.full((len(rois), 2), torch.nan)
    _, down, across = backbone.shape
    areas = torch.zeros(len(rois), down, across)
    for row, (roi, image, name) in enumerate(zip(rois, images, name_images(images), strict=True)):
        if roi is None:
            continue
        size = backbone.preprocessing.read(image).shape[:2]
        left, top, right, bottom = backbone.preprocessing.window(*size)
        try:
            seen = roi.pixels(*size)[top:bottom, left:right]
        except InputError as error:
            raise InputError(f"Image {name}: {error}") from error
        if not seen.any():
            raise InputError(
                f"Image {name}: the ROI {roi} lies outside the part that the model sees, from "
                f'({left}, {top}) to ({right}, {bottom}). Train with resize="stretch" and zoom=1.'
            )
        centres[row] = torch.tensor([_middle(seen.sum(axis=0)), _middle(seen.sum(axis=1))])
        if not roi.is_click:
            areas[row] = F.adaptive_avg_pool2d(torch.tensor(seen[None]).float(), (down, across))[0]
    return Marks(centres, areas)


def _middle(counts: np.ndarray) -> float:
    """The centre of mass along one axis, from 0 to 1."""
    return float(np.average(np.arange(len(counts)) + 0.5, weights=counts)) / len(counts)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number)
