"""Where each concept is seen: maps over the backbone's feature map."""

import numpy as np
import torch
from torch import Tensor

from cbmlib.errors import check_choice
from cbmlib.methods.alignment import cosine_heatmaps, heatmaps
from cbmlib.methods.base import ConceptMethod

KINDS = ("gradcam", "alignment")


def concept_maps(method: ConceptMethod, features: Tensor, kind: str) -> np.ndarray:
    """A map (B, T, H, W) for each bit, scaled to reach 1 unless it is flat."""
    check_choice("kind of map", kind, KINDS)
    maps = grad_cam(method, features) if kind == "gradcam" else cosine_alignment(method, features)
    if kind == "alignment":
        maps = maps - maps.amin(dim=(2, 3), keepdim=True)
        maps = maps * (maps.amax(dim=(2, 3), keepdim=True) > 1e-5)  # never magnify rounding noise
    return (maps / maps.amax(dim=(2, 3), keepdim=True).clamp(min=1e-12)).cpu().numpy()


def grad_cam(method: ConceptMethod, features: Tensor) -> Tensor:
    """Grad-CAM (Selvaraju et al., 2017): channels, weighted by their pull on a concept's logit."""
    return heatmaps(features.permute(0, 2, 3, 1), _channel_weights(method, features)).relu()


@torch.no_grad()
def cosine_alignment(method: ConceptMethod, features: Tensor) -> Tensor:
    """The method's own cosine heatmaps. With none, the cosine with the concept's gradient."""
    own = method.alignment_maps(features)
    if own is not None:
        return own
    return cosine_heatmaps(method.places(features), _channel_weights(method, features))


@torch.enable_grad()
def _channel_weights(method: ConceptMethod, features: Tensor) -> Tensor:
    """(B, T, C): the gradient of each bit's log-odds, averaged over the places."""
    features = features.detach().requires_grad_()
    logits = method.encode(features).logits  # (B, T)
    # In a softmax, a value's log-odds are its logit less the log-sum-exp of its rivals'.
    groups = method.layout.group_of_bit
    rivals = (groups[:, None] == groups).fill_diagonal_(False)  # (T, T)
    against = logits[:, None].masked_fill(~rivals, -1e9).logsumexp(dim=2) * rivals.any(dim=1)
    # Images do not meet in the method, so the gradient of their sum gives each its own.
    totals = (logits - against).sum(dim=0)
    pulls = (torch.autograd.grad(total, features, retain_graph=True)[0] for total in totals)
    return torch.stack([pull.mean(dim=(2, 3)) for pull in pulls], dim=1)
