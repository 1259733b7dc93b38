"""p(c | x, y): a logistic regression for each finding, which the labelled images teach."""

import torch
from torch import Tensor, nn

from cbmlib.methods.concepts import Layout
from cbmlib.methods.recipe.grades import Grades
from cbmlib.methods.recipe.prior_variances import signal_to_noise
from cbmlib.methods.recipe.regression import fit_most_probable, zeros

# The standard deviations of the weights' priors, where the labels do not choose them.
_LOGISTIC = 2.0  # carries a spread from the scale of a 0/1 target to that of a logit
_BIAS = 0.5  # around the prevalence, which is what a class with no label then gets
_CLASS_SCORE = 0.7
_TRUST_SPREAD = 0.6
_TRUST = 1.2  # the weight that a source's score has before any label

_FEW_IMAGES = 2_000  # past this, finding their span takes longer than it saves
_TOO_MANY_TO_COPY = 2**27  # numbers


class _Effect(nn.Module):
    """What some inputs (n, D) add to the findings' logits (n, T).

    The weights have one part for each finding, and one that all yes/no findings share: "this shows
    more findings". A rare finding so starts from what the others suggest.
    """

    def __init__(self, inputs: Tensor, spreads: Tensor, grades: Grades) -> None:
        super().__init__()
        self.directions = grades.directions
        self.inputs = inputs
        self.spreads = spreads.expand(inputs.shape[1])[:, None]  # of the weights' priors
        self.basis: Tensor | None = None
        if len(inputs) <= min(_FEW_IMAGES, inputs.shape[1]):
            # The best weights lie in the span of the inputs, which has fewer dimensions.
            self.basis, coordinates = torch.linalg.qr(inputs.T * self.spreads)
            self.inputs = coordinates.T
        self.own = zeros(self.inputs.shape[1], len(self.directions))
        self.shared = zeros(self.inputs.shape[1], 1)

    def weight(self) -> Tensor:
        """(D, T), for the inputs as they were given."""
        weight = self.own @ self.directions + self.shared
        return self.spreads * (weight if self.basis is None else self.basis @ weight)

    def forward(self) -> Tensor:
        if self.basis is None:
            return self.inputs @ self.weight()
        return self.inputs @ self.own @ self.directions + self.inputs @ self.shared


class _Regression(nn.Module):
    """The findings' logits (n, T) for the labelled images."""

    def __init__(
        self, effects: dict[str, _Effect], usual: Tensor, source_scores: Tensor, grades: Grades
    ) -> None:
        super().__init__()
        self.grades = grades
        self.effects = nn.ModuleDict(effects)
        self.usual = usual
        self.source_scores = source_scores
        self.own_bias = zeros(len(usual))
        self.own_trust = zeros(len(usual))
        self.shared_trust = zeros(1)

    def bias(self) -> Tensor:
        return self.usual + _BIAS * self.own_bias

    def trust(self) -> Tensor:
        return _TRUST + _TRUST_SPREAD * (self.own_trust + self.shared_trust)

    def forward(self) -> Tensor:
        effects = sum(effect() for effect in self.effects.values())
        return self.bias() + self.grades.on_line(self.trust() * self.source_scores) + effects


def fit_findings(
    parts: Tensor,
    classes: Tensor,
    class_scores: Tensor,
    targets: Tensor,
    layout: Layout,
    grades: Grades,
    usual: Tensor,
    use_image: bool = True,
    use_class: bool = True,
    from_source: Tensor | None = None,
) -> dict[str, Tensor]:
    """The weights of a `MixtureBottleneck` for p(c | x, y).

    Args:
        parts: The images' summaries (N, P, d).
        classes: Their one-hot classes (N, L).
        class_scores: The logits (N, L) of p(y | x).
        targets: (N, T), NaN where there is no label.
        layout: Which bits compete.
        grades: Which of them share one score.
        usual: The logits (T,) of the findings' prevalence.
        use_image: Whether the summaries may have an effect.
        use_class: Whether the class may.
        from_source: Weights (D, T) from another dataset. The labels decide the trust in them.
    """
    labeled = ~targets.isnan().all(dim=1)
    bits = targets.shape[1]
    from_source = torch.zeros(parts[0].numel(), bits) if from_source is None else from_source
    # A row with no label adds nothing. It is left in only where a copy would double the memory.
    rows = slice(None) if labeled.sum() * parts[0].numel() > _TOO_MANY_TO_COPY else labeled
    parts = parts[rows]
    classes = classes[rows]
    targets = targets[rows]
    source_scores = parts.flatten(1) @ from_source
    parts = parts if use_image else torch.zeros_like(parts)

    of_parts, of_class = signal_to_noise(
        parts, grades.scores(targets), classes if use_class else None
    )
    image_spreads = _LOGISTIC * of_parts.sqrt().repeat_interleave(parts.shape[2])
    class_spread = _LOGISTIC * of_class.sqrt() * use_class
    score_length = class_scores.square().sum(dim=1).mean().sqrt().clamp(min=1)
    score_spread = _CLASS_SCORE / score_length * (use_image and use_class)
    effects = {
        "image": _Effect(parts.flatten(1), image_spreads, grades),
        "class": _Effect(classes, class_spread, grades),
        "class_score": _Effect(class_scores[rows], score_spread, grades),
    }
    regression = _Regression(effects, usual, source_scores, grades)
    fit_most_probable(regression, targets, layout)
    return {
        "score.weight": (
            effects["image"].weight() + grades.on_line(regression.trust() * from_source)
        ).T,
        "score.bias": regression.bias(),
        "of_class": effects["class"].weight(),
        "of_class_score": effects["class_score"].weight(),
    }
