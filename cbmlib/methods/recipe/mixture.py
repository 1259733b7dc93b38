"""The recipe's bottleneck: p(c | x) is the sum over the classes of p(y | x) p(c | x, y).

Every training image has a class, so all of them teach the first factor. The few with concept
labels need only teach the second: what goes with each class, and what the image adds to that.
"""

import torch
from torch import Tensor, nn

from cbmlib.methods.base import Sizes
from cbmlib.methods.concepts import Layout
from cbmlib.methods.recipe.prior_variances import signal_to_noise
from cbmlib.methods.recipe.regression import most_probable, ridge

# The standard deviations of the weights' priors, where the labels do not choose them.
_LOGISTIC = 2.0  # carries a spread from the scale of a 0/1 target to that of a logit
_BIAS = 0.5  # around the prevalence, which is what a class with no label then gets
_CLASS_SCORE = 0.7
_TEMPERATURE = 10.0
_TRUST, _TRUST_SPREAD = 1.2, 0.6  # the prior on the weight of a source's score

_FEW_IMAGES = 2_000  # past this, finding their span takes longer than it saves
_TOO_MANY_TO_COPY = 2**27  # numbers


def mix(logits: Tensor, scores: Tensor, layout: Layout) -> Tensor:
    """The logits (B, T) of a mixture of L predictions (B, L, T), weighed by softmax(scores).

    The scores are (B, L), or (B, L, T) with a copy for each bit.
    """
    weights = torch.atleast_3d(scores) - layout.spread(layout.log_normalizers(logits))
    # For a sigmoid, these are the logarithms of the mixed p and of the mixed 1 - p.
    return (weights + logits).logsumexp(dim=1) - weights.logsumexp(dim=1)


class MixtureBottleneck(nn.Module):
    """A linear probe for p(y | x), and a logistic regression for p(c | x, y)."""

    probe_weight: Tensor  # (L, D)
    probe_bias: Tensor  # (L,)
    of_class: Tensor  # (L, T): what being of a class adds to each concept's logit
    of_class_score: Tensor  # (L, T): what looking like a class adds

    def __init__(self, sizes: Sizes, layout: Layout, anchor: float) -> None:
        super().__init__()
        self.layout, self.anchor = layout, anchor
        self.score = nn.Linear(sizes.channels, sizes.bits).requires_grad_(False)
        self.register_buffer("probe_weight", torch.zeros(sizes.classes, sizes.channels))
        self.register_buffer("probe_bias", torch.zeros(sizes.classes))
        self.register_buffer("of_class", torch.zeros(sizes.classes, sizes.bits))
        self.register_buffer("of_class_score", torch.zeros(sizes.classes, sizes.bits))

    def of_image(self, pooled: Tensor, class_scores: Tensor) -> Tensor:
        """The part (B, T) of the concepts' logits that is the same whatever the class."""
        return self.score(pooled) + class_scores @ self.of_class_score

    def forward(
        self, pooled: Tensor, class_scores: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        if class_scores is None:
            class_scores = pooled @ self.probe_weight.T + self.probe_bias
        given_class = self.of_image(pooled, class_scores)[:, None] + self.of_class  # (B, L, T)
        logits = mix(given_class, class_scores, self.layout)
        return logits, *self.ends(logits)

    def ends(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """What "present" and "absent" (B, T, 1) are to the class head: constants, as in a CBM."""
        zeros = torch.zeros_like(logits)[..., None]
        return zeros + 1 + self.anchor, zeros - self.anchor


def fit_probe(parts: Tensor, classes: Tensor, patients: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """p(y | x) from summaries (N, P, d) and one-hot classes (N, L), by ridge regression.

    Returns:
        The probe's weights, and each image's class scores (N, L) from a probe that never saw its
        patient. They are as uncertain as a new image's will be, so the later steps learn from them.
    """
    distinct = classes[:, :1] if classes.shape[1] == 2 else classes  # two would say the same twice
    spreads = signal_to_noise(parts, distinct)[0].sqrt().repeat_interleave(parts.shape[2])
    weight, held_out = ridge(parts.flatten(1), classes, patients, spreads)

    # A temperature and a bias turn the regression's outputs into logits.
    size = classes.shape[1]
    sharpness, bias = most_probable(
        lambda w: _TEMPERATURE * w[0] * held_out + w[1], [(1,), (size,)], classes, Layout([size])
    )
    sharpness, bias = _TEMPERATURE * sharpness.clamp(min=0), bias - bias.mean()
    weights = {"probe_weight": sharpness * weight.T * spreads, "probe_bias": bias}
    return weights, sharpness * held_out + bias


def fit_findings(
    parts: Tensor,
    classes: Tensor,
    class_scores: Tensor,
    targets: Tensor,
    layout: Layout,
    usual: Tensor,
    use_image: bool = True,
    use_class: bool = True,
    from_source: Tensor | None = None,
) -> dict[str, Tensor]:
    """The weights of p(c | x, y), from targets (N, T) and the logits (T,) of their prevalence.

    Each effect has one part for each concept, and one that all yes/no concepts share: "this shows
    more findings". A rare finding so starts from what the others suggest. The weights
    `from_source` (D, T) give each finding a score, and the trust in those is shared likewise.
    """
    labeled, bits = ~targets.isnan().all(dim=1), targets.shape[1]
    from_source = torch.zeros(parts[0].numel(), bits) if from_source is None else from_source
    # A row with no label adds nothing. It is left in only where a copy would double the memory.
    rows = slice(None) if labeled.sum() * parts[0].numel() > _TOO_MANY_TO_COPY else labeled
    parts, classes, targets = parts[rows], classes[rows], targets[rows]
    source_scores = parts.flatten(1) @ from_source
    parts = parts if use_image else torch.zeros_like(parts)
    of_parts, of_class = signal_to_noise(parts, targets, classes if use_class else None)
    image_spread = _LOGISTIC * of_parts.sqrt().repeat_interleave(parts.shape[2])
    class_spread = _LOGISTIC * of_class.sqrt() * use_class
    length = class_scores.square().sum(dim=1).mean().sqrt().clamp(min=1)
    score_spread = _CLASS_SCORE / length * (use_image and use_class)

    # The best weights lie in the span of the labelled images, which is usually small.
    images, basis = parts.flatten(1), None
    if len(images) <= _FEW_IMAGES:
        basis, coordinates = torch.linalg.qr((images * image_spread).T)
    others = torch.cat([class_spread * classes, score_spread * class_scores[rows]], dim=1)
    sizes = [images.shape[1] if basis is None else basis.shape[1], others.shape[1]]

    def effects(weights: Tensor) -> Tensor:
        on_image, on_others = weights.split(sizes)
        if basis is None:
            return images @ (image_spread[:, None] * on_image) + others @ on_others
        return coordinates.T @ on_image + others @ on_others

    def trust(w: list[Tensor]) -> Tensor:
        return _TRUST + _TRUST_SPREAD * (w[3] + w[4])

    own, shared, bias, *_ = weights = most_probable(
        lambda w: effects(w[0] + w[1]) + _BIAS * w[2] + usual + trust(w) * source_scores,
        [(sum(sizes), bits), (sum(sizes), 1), (bits,), (bits,), (1,)],
        targets,
        layout,
    )
    on_image, on_others = (own + shared).split(sizes)
    on_image, (on_class, on_score) = (
        on_image if basis is None else basis @ on_image,
        on_others.chunk(2),
    )
    return {
        "score.weight": on_image.T * image_spread + (trust(weights) * from_source).T,
        "score.bias": _BIAS * bias + usual,
        "of_class": class_spread * on_class,
        "of_class_score": score_spread * on_score,
    }
