"""Where each concept is seen: maps over the backbone's feature map."""

import numpy as np
import torch
from torch import Tensor

from cbmlib.errors import check_choice
from cbmlib.methods.alignment import cosine_heatmaps, heatmaps
from cbmlib.methods.base import ConceptMethod
from cbmlib.methods.gradients import channel_gradients, recipe_gradients
from cbmlib.methods.hooks import View
from cbmlib.methods.recipe import Recipe
from cbmlib.methods.recipe.crop import out_of_crop
from cbmlib.methods.recipe.summary import shares, summarize

KINDS = ("gradcam", "alignment")


def kinds_of(method: ConceptMethod) -> tuple[str, ...]:
    """The kinds of map that a method has, the most faithful first."""
    return ("evidence", *KINDS) if isinstance(method, Recipe) else KINDS


def concept_maps(method: ConceptMethod, view: View, kind: str) -> np.ndarray:
    """A map (B, T, H, W) over the whole image for each bit, scaled to reach 1 unless it is flat."""
    check_choice("kind of map", kind, kinds_of(method))
    if kind == "alignment":
        maps = cosine_alignment(method, view)
        maps = maps - maps.amin(dim=(2, 3), keepdim=True)
        maps = maps * (maps.amax(dim=(2, 3), keepdim=True) > 1e-5)  # never magnify rounding noise
    elif kind == "evidence" and isinstance(method, Recipe):
        maps = evidence(method, view).relu()
    else:
        maps = grad_cam(method, view)
    if view.crops is not None:
        maps = out_of_crop(maps, view.crops)
    return (maps / maps.amax(dim=(2, 3), keepdim=True).clamp(min=1e-12)).cpu().numpy()


def evidence(method: Recipe, view: View) -> Tensor:
    """What each location adds to a bit's log-odds, through the regions that the recipe reads.

    A map sums to the gradient of the log-odds, times how far the summary lies from the usual one.
    """
    features = view.features
    regions = method.regions(features) if view.regions is None else view.regions
    gradients = recipe_gradients(method, summarize(features, regions))  # (B, T, D)
    return shares(features, regions, method.center, gradients).unflatten(2, features.shape[2:])


def grad_cam(method: ConceptMethod, view: View) -> Tensor:
    """Grad-CAM (Selvaraju et al., 2017): channels, weighted by a concept's gradient."""
    return heatmaps(view.features.permute(0, 2, 3, 1), channel_gradients(method, view)).relu()


@torch.no_grad()
def cosine_alignment(method: ConceptMethod, view: View) -> Tensor:
    """The method's own cosine heatmaps. With none, the cosine with the concept's gradient."""
    own = method.alignment_maps(view.features)
    if own is not None:
        return own
    return cosine_heatmaps(method.locations(view.features), channel_gradients(method, view))
