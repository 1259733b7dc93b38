"""Summarise a source's images as the recipe summarises ours, and fit its findings once."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from cbmlib._features.backbones import Backbone
from cbmlib._features.cache import cached_features
from cbmlib._guards.source import Source
from cbmlib.methods.recipe.rois import fit_locator
from cbmlib.methods.recipe.transfer import Directions, fit_directions
from cbmlib.settings import TrainingSettings

if TYPE_CHECKING:
    from cbmlib.methods.recipe import Recipe

_ENOUGH_ROIS = 200


def directions_of(
    source: Source, ours: "Recipe", backbone: Backbone, settings: TrainingSettings
) -> Directions:
    """A source with no ROIs of its own is read with our locator, which differs between folds."""
    data = source.data
    locates = ours.locator is not None
    key = tuple(ours.locator.weight.tolist()) if ours.locator and not data.rois else locates
    if key not in source.fits:
        theirs = deepcopy(ours)
        backbone = copy(backbone)
        backbone.preprocessing = replace(backbone.preprocessing, grey_range=data.grey_range)
        if theirs.locator and data.rois:
            marked = data.subset(np.flatnonzero(data.has_roi)[:_ENOUGH_ROIS])
            fit_locator(theirs.locator, backbone, marked, settings)
        precision = getattr(torch, settings.prediction_precision)
        chunks = cached_features(data.images, backbone, precision, theirs.condense, theirs.locator)
        parts = theirs.standardize(map(torch.from_numpy, chunks), len(data))
        targets = torch.from_numpy(source.targets)
        source.fits[key] = fit_directions(parts, targets, torch.from_numpy(data.patient_ids))
    return source.fits[key]
