"""Does a model look at the lesion? Judged against whatever ROIs the test images have."""

from functools import partial

import numpy as np

from cbmlib._features.cache import image_sizes
from cbmlib._features.preprocessing import Preprocessing
from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import ROI
from cbmlib.methods.saliency import concept_maps, kinds_of
from cbmlib.model import Model

POINTERS = ("maps", "locator", "centre")
_CLICK_REACH = 0.1  # a click stands for a disc of this radius, as a share of the longer side


def lesion_of(roi: ROI, height: int, width: int) -> np.ndarray:
    """Draw the lesion as a mask (height, width). A click becomes a disc."""
    if not roi.is_click:
        return roi.pixels(height, width)
    x, y = roi.coordinates
    down, across = np.ogrid[:height, :width]
    return (across - x) ** 2 + (down - y) ** 2 <= (_CLICK_REACH * max(height, width)) ** 2


def pointing_hits(model: Model, data: Dataset, most: int) -> np.ndarray:
    """Say whether each of POINTERS lies in the lesion (N, 3), for at `most` so many images.

    For the maps, it is the share of the concepts whose map peaks there. All else is NaN.
    """
    hits = np.full((len(data), len(POINTERS)), np.nan)
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(data.has_roi))[:most])
    if not (model.has_concepts and data.rois and len(rows)):
        return hits
    method = model.concept_method()
    preprocessing = model.backbone.preprocessing
    judged = data.subset(rows)
    waiting = zip(rows, image_sizes(judged.images, preprocessing), strict=True)
    for view in model.views(judged):
        maps = concept_maps(method, view, kinds_of(method)[0])  # (B, T, H, W)
        found = view.lesion.centres.cpu().numpy() if view.lesion else None
        for position, (heat, (row, size)) in enumerate(zip(maps, waiting, strict=False)):
            lesion = lesion_of(data.rois[row] or ROI(), *size)
            inside = partial(_inside, lesion, preprocessing)
            down, across = np.unravel_index(heat.reshape(len(heat), -1).argmax(1), heat.shape[1:])
            peaks = (np.column_stack([across, down]) + 0.5) / heat.shape[:0:-1]
            lit = heat.any(axis=(1, 2))  # a flat map points nowhere
            hits[row, 0] = np.mean(inside(peaks)[lit]) if lit.any() else 0
            hits[row, 1] = np.nan if found is None else inside(found[position])[0]
            hits[row, 2] = inside(np.array([0.5, 0.5]))[0]
    return hits


def _inside(lesion: np.ndarray, preprocessing: Preprocessing, points: np.ndarray) -> np.ndarray:
    """Whether each point, given in shares of the square's side, lies on the lesion."""
    x, y = preprocessing.in_pixels(points, *lesion.shape).reshape(-1, 2).T
    return lesion[y.astype(int), x.astype(int)]
