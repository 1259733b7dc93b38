"""The gradient of every concept's log-odds, in a time that grows only with their number.

A backward pass for each concept would cross the whole bottleneck each time. But after the first
layer no two concepts meet, and no two images. So one pass gives every concept's gradient at that
layer, and the layer's own weights carry each to the features.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib.methods.base import ConceptMethod
from cbmlib.methods.cbm import ScalarBottleneck
from cbmlib.methods.cem import EmbeddingBottleneck
from cbmlib.methods.concepts import Layout
from cbmlib.methods.hooks import View
from cbmlib.methods.recipe import Recipe
from cbmlib.methods.recipe.mixture import mix

_FIRST_LAYERS = {ScalarBottleneck: "score", EmbeddingBottleneck: "embed"}


@torch.enable_grad()
def channel_gradients(method: ConceptMethod, view: View) -> Tensor:
    """The gradient (B, T, C) of each bit's log-odds, averaged over the locations."""
    maps = view.features.detach().requires_grad_()
    name = _FIRST_LAYERS.get(type(method.bottleneck))
    is_ours = type(method).__module__.startswith("cbmlib.")  # another may pool in its own way
    if not (name and is_ours):
        condensed = method.condense_at(view._replace(features=maps))
        odds = _log_odds(method.encode(condensed).logits, method.layout)
        of_bits = (torch.autograd.grad(bit, maps, retain_graph=True)[0] for bit in odds.sum(dim=0))
        return torch.stack([gradient.mean(dim=(2, 3)) for gradient in of_bits], dim=1)

    layer = method.bottleneck.get_submodule(name)
    outputs: list[Tensor] = []
    with layer.register_forward_hook(lambda _, __, output: outputs.append(output)):
        logits = method.encode(maps).logits
    weight = layer.get_parameter("weight").detach().unflatten(0, (logits.shape[1], -1))  # (T, m, C)

    def to_pooled(gradient: Tensor) -> Tensor:
        return torch.einsum("btm,tmc->btc", gradient.view(len(maps), *weight.shape[:2]), weight)

    return _gradients(logits, method.layout, outputs, to_pooled) / method.scale / maps[0, 0].numel()


@torch.enable_grad()
def recipe_gradients(recipe: Recipe, summaries: Tensor) -> Tensor:
    """The gradient (B, T, D) of each bit's log-odds with respect to the summaries (B, D)."""
    pooled = recipe.pool(summaries)
    mixture = recipe.bottleneck
    scores = mixture.class_scores(pooled)  # (B, L)
    of_image = mixture.of_image(pooled, scores).detach().requires_grad_()  # (B, T)
    copies = scores.detach()[..., None].repeat(1, 1, of_image.shape[1]).requires_grad_()
    logits = mix(of_image[:, None] + mixture.of_class, copies, recipe.layout)

    def to_pooled(on_image: Tensor, on_copies: Tensor) -> Tensor:
        on_scores = on_copies.mT + on_image[..., None] * mixture.of_class_score.T  # (B, T, L)
        return (on_scores @ mixture.probe_weight).addcmul_(
            on_image[..., None], mixture.score.weight
        )

    return _gradients(logits, recipe.layout, [of_image, copies], to_pooled).div_(recipe.scale)


def _gradients(
    logits: Tensor, layout: Layout, layers: list[Tensor], to_pooled: Callable[..., Tensor]
) -> Tensor:
    """One pass serves the first value of every concept, the next their second, and so on."""
    odds = _log_odds(logits, layout)
    groups = layout.group_of_bit
    bits = []
    of_values = []
    for slots in layout.slots.T:
        if len(chosen := slots[slots < len(groups)]):
            gradients = torch.autograd.grad(odds[:, chosen].sum(), layers, retain_graph=True)
            through_bits = to_pooled(*gradients)  # (B, T, D)
            if layout.all_binary:
                return through_bits
            totals = torch.zeros_like(through_bits).index_add_(1, groups, through_bits)
            bits.append(chosen)
            of_values.append(totals[:, groups[chosen]])
    return torch.cat(of_values, dim=1)[:, torch.cat(bits).argsort()]


def _log_odds(logits: Tensor, layout: Layout) -> Tensor:
    """A value's logit, less the log-sum-exp of its rivals'."""
    padded = F.pad(F.pad(logits, (0, 1)), (0, 1), value=-torch.inf)  # as `Layout.slots` expects
    group = layout.slots[layout.group_of_bit]
    own = torch.arange(logits.shape[1]).to(logits.device)
    rivals = group.masked_fill(group == own[:, None], logits.shape[1] + 1)
    return logits - padded[:, rivals].logsumexp(dim=2)
