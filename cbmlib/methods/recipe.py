"""Our recipe for few labels: a CBM on a rich summary, taught by guesses that know the class."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib.methods.base import Batch, ConceptMethod, Sizes, TrainingSet
from cbmlib.methods.cbm import ScalarBottleneck
from cbmlib.methods.concepts import masked_mean
from cbmlib.methods.regression import fit_concepts, guess_labels
from cbmlib.methods.summary import PARTS, WHOLE_MEAN, summarize
from cbmlib.settings.methods import RecipeSettings

_LEAST_SPREAD = 0.1  # as a share of the mean one, or a dead channel would be magnified


class Recipe(ConceptMethod):
    """A CBM whose bottleneck is fitted in one step, before the loop trains its class head.

    1. Summarise each frozen feature map by its channels' means and spreads (`summary.py`).
    2. E-step: predict the missing labels from the summary and the class (`regression.py`).
    3. M-step: fit a logistic regression from the summary to the labels and pseudo-labels.
    4. Shift its logits towards the rare values, and put a linear class head on the probabilities.

    Loss of the loop: class cross-entropy + a normal prior on the head.

    It is our own; chapter 10 of the book builds it.

    Example:
        >>> cbmlib.fit(train, val)
    """

    Settings = RecipeSettings
    backbone = "facebook/dinov2-small"
    defaults = {
        "frozen": True,
        "depths": 3,
        "resize": "crop",
        "learning_rate": 0.01,
        "backbone_rate": 0.001,
    }
    pseudo_labels: Tensor

    def __init__(self, sizes: Sizes, settings: RecipeSettings) -> None:
        super().__init__(replace(sizes, channels=PARTS * sizes.channels), settings)
        self.scale = torch.ones_like(self.center)
        self.attach(ScalarBottleneck(self.sizes, settings.anchor).requires_grad_(False))

    def condense(self, features: Tensor) -> Tensor:
        return summarize(features) if features.ndim == 4 else features

    def pool(self, features: Tensor) -> Tensor:
        return (self.condense(features) - self.center) / self.scale

    def places(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1) - self.center.view(PARTS, -1)[WHOLE_MEAN]

    def prepare(self, data: TrainingSet) -> None:
        images, targets = self._standardize(data), data.targets
        guesses = torch.full_like(targets, torch.nan)
        if self.settings.guess_from != "nothing" and targets.isnan().any():
            classes = F.one_hot(data.labels, self.sizes.classes).float()
            if self.settings.guess_from == "image":
                classes = torch.zeros_like(classes)
            inputs = images[:, :0] if self.settings.guess_from == "class" else images
            guesses = guess_labels(inputs, classes, targets, self.layout)
        self.pseudo_labels = guesses.where(targets.isnan(), torch.nan)

        weight, bias = fit_concepts(images, guesses.where(targets.isnan(), targets), self.layout)
        self.bottleneck.load_state_dict({"score.weight": weight, "score.bias": bias})
        self.count_prevalence(targets)
        lean = 1 if self.settings.balance else self.settings.lean
        self.base_logits = -lean * self.layout.logits(self.prevalence)

    def _standardize(self, data: TrainingSet) -> Tensor:
        """Give all features a like spread, and the summaries (N, D) a length near 1."""
        summaries = torch.cat([self.condense(features) for features in data.feature_maps()])
        spread = summaries.std(dim=0, correction=0).view(PARTS, -1)
        used = torch.ones_like(spread, dtype=torch.bool)
        if self.settings.pooling == "mean":
            used[torch.arange(PARTS) != WHOLE_MEAN] = False
        steadied = spread + _LEAST_SPREAD * spread.mean() + 1e-6
        self.center = summaries.mean(dim=0)
        self.scale = (steadied * used.sum().sqrt()).where(used, torch.inf).flatten()
        return summaries.sub_(self.center).div_(self.scale)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        state = self.encode(batch.features)
        filled = self.pseudo_labels[batch.rows].where(batch.targets.isnan(), batch.targets)
        # Only a backbone that is being fine-tuned can lower the concept term.
        errors, has_target = self.layout.cross_entropy(state.logits - self.base_logits, filled)
        # A standard normal prior on what each concept does to a class, shared out over the images.
        effects = self.head.weight * (state.present - state.absent)[0, :, 0]
        return {
            "class": F.cross_entropy(self.classify(state), batch.labels),
            "prior": effects.square().sum() / (2 * len(self.pseudo_labels)),
            "concept": self.settings.concept_weight * masked_mean(errors, has_target),
        }
