"""Summarise a source's images as the recipe summarises ours, and fit its findings once."""

from copy import copy, deepcopy
from dataclasses import replace

import numpy as np
import torch

from cbmlib._features.backbones import Backbone
from cbmlib._guards.source import Source
from cbmlib.methods.recipe.describer import Describer
from cbmlib.methods.recipe.rois import fit_locator
from cbmlib.methods.recipe.transfer import Directions, fit_directions
from cbmlib.settings import TrainingSettings

_ENOUGH_ROIS = 200


def directions_of(
    source: Source, ours: Describer, backbone: Backbone, settings: TrainingSettings
) -> Directions:
    """A source with no ROIs of its own is read with our locator, which differs between folds."""
    data = source.data
    key: object = ours.locator is not None, ours.crops
    if ours.locator and not data.rois:
        key = tuple(ours.locator.weight.tolist()), ours.crops
    if key not in source.fits:
        theirs = deepcopy(ours)
        backbone = copy(backbone)
        backbone.preprocessing = replace(backbone.preprocessing, grey_range=data.grey_range)
        if theirs.locator and data.rois:
            marked = data.subset(np.flatnonzero(data.has_roi)[:_ENOUGH_ROIS])
            fit_locator(theirs.locator, backbone, marked, settings)
        precision = getattr(torch, settings.prediction_precision)
        chunks = theirs.condensed(data.images, backbone, precision)
        parts = theirs.standardize(map(torch.from_numpy, chunks), len(data))
        targets = torch.from_numpy(source.targets)
        source.fits[key] = fit_directions(parts, targets, torch.from_numpy(data.patient_ids))
    return source.fits[key]
