"""The recipe's bottleneck: p(c | x) is the sum over the classes of p(y | x) p(c | x, y).

Every training image has a class, so all of them teach the first factor. The few with concept
labels need only teach the second: what goes with each class, and what the image adds to that.
"""

import torch
from torch import Tensor, nn

from cbmlib.methods.base import Sizes
from cbmlib.methods.concepts import Layout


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
        self.layout = layout
        self.anchor = anchor
        self.score = nn.Linear(sizes.channels, sizes.bits).requires_grad_(False)
        self.register_buffer("probe_weight", torch.zeros(sizes.classes, sizes.channels))
        self.register_buffer("probe_bias", torch.zeros(sizes.classes))
        self.register_buffer("of_class", torch.zeros(sizes.classes, sizes.bits))
        self.register_buffer("of_class_score", torch.zeros(sizes.classes, sizes.bits))

    def class_scores(self, pooled: Tensor) -> Tensor:
        """The logits (B, L) of p(y | x)."""
        return pooled @ self.probe_weight.T + self.probe_bias

    def of_image(self, pooled: Tensor, class_scores: Tensor) -> Tensor:
        """The part (B, T) of the concepts' logits that is the same whatever the class."""
        return self.score(pooled) + class_scores @ self.of_class_score

    def forward(
        self, pooled: Tensor, class_scores: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        if class_scores is None:
            class_scores = self.class_scores(pooled)
        given_class = self.of_image(pooled, class_scores)[:, None] + self.of_class  # (B, L, T)
        logits = mix(given_class, class_scores, self.layout)
        return logits, *self.ends(logits)

    def ends(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """What "present" and "absent" (B, T, 1) are to the class head: constants, as in a CBM."""
        zeros = torch.zeros_like(logits)[..., None]
        return zeros + 1 + self.anchor, zeros - self.anchor
