"""Our recipe for few labels: find the lesion, describe it, and let the class help."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib._features.backbones import Backbone
from cbmlib._guards.source import Source
from cbmlib.data.dataset import Dataset
from cbmlib.methods.base import Batch, ConceptMethod, Sizes, TrainingSet
from cbmlib.methods.concepts import ConceptState, masked_mean
from cbmlib.methods.recipe.drawing import draw_findings
from cbmlib.methods.recipe.locator import GridROIs, Locator
from cbmlib.methods.recipe.mixture import MixtureBottleneck, fit_findings, fit_probe
from cbmlib.methods.recipe.propagation import Propagation, propagation_of
from cbmlib.methods.recipe.rois import fit_locator
from cbmlib.methods.recipe.source import directions_of
from cbmlib.methods.recipe.summary import WINDOWS, summarize, windows
from cbmlib.methods.recipe.transfer import Directions
from cbmlib.methods.weighting import count_prevalence
from cbmlib.settings import TrainingSettings
from cbmlib.settings.methods import RecipeSettings

_LEAST_SPREAD = 0.1  # as a share of the mean one, or a dead channel would be magnified
_LESION_REGIONS = 4
_CORRECTED_WEIGHT = 0.5
_ROWS = 256  # images at a time


class Recipe(ConceptMethod):
    """A CBM whose bottleneck is fitted in one step, before the loop trains its class head.

    1. If some images have ROIs, learn from them to find the lesion (`locator.py`).
    2. Summarise a frozen feature map by its channels' means and spreads (`summary.py`): in the
       lesion, its rim, its surroundings and the whole image, or with no ROIs in central windows.
    3. Fit p(y | x) on all images, and p(c | x, y) on the labelled ones (`mixture.py`). The labels
       decide how far each part of the summary is trusted (`prior_variances.py`), and how far
       the findings that were learned on any other dataset are (`transfer.py`).
    4. Average the class out, and put a linear class head on the probabilities.

    Loss of the loop: class cross-entropy, from the predicted concepts and from ones drawn from the
    labels and pseudo-labels, + a normal prior on the head.

    It is our own; chapter 10 of the book builds it.

    Example:
        >>> cbmlib.fit(train, val)
    """

    Settings = RecipeSettings
    backbone = "facebook/dinov2-small"
    defaults = {"frozen": True, "depths": 3, "learning_rate": 0.01, "backbone_rate": 0.001}
    fits_bottleneck_first = True
    bottleneck: MixtureBottleneck
    pseudo_labels: Tensor
    source: Directions | None = None  # a saved model has it in its weights

    def __init__(self, sizes: Sizes, settings: RecipeSettings) -> None:
        locates = sizes.has_rois and settings.pooling == "windows"
        regions = _LESION_REGIONS if locates else len(WINDOWS)
        super().__init__(replace(sizes, channels=2 * regions * sizes.channels), settings)
        self.summary_shape = 2, regions, sizes.channels  # the last region is the whole image
        self.scale = torch.ones_like(self.center)
        self.attach(MixtureBottleneck(self.sizes, self.layout, settings.anchor))
        self.register_buffer("head_shift", self.head_shift)  # so that it is saved
        if locates:
            self.locator = Locator(sizes.channels)

    def regions(self, features: Tensor, grid_rois: GridROIs | None = None) -> Tensor:
        """The weights (B, R, H * W) under which each image is summarised."""
        if self.locator:
            return self.locator(features, grid_rois).regions()
        central = windows(features.shape[2], features.shape[3], features.device)
        return central.expand(len(features), -1, -1)

    def condense_at(self, features: Tensor, grid_rois: GridROIs | None) -> Tensor:
        return summarize(features, self.regions(features, grid_rois))

    def condense(self, features: Tensor) -> Tensor:
        return self.condense_at(features, None) if features.ndim == 4 else features

    def channel_means(self, features: Tensor) -> Tensor:
        return self.condense(features).unflatten(1, self.summary_shape)[:, 0, -1]

    def pool(self, features: Tensor) -> Tensor:
        return (self.condense(features) - self.center) / self.scale

    def locations(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1) - self.center.view(self.summary_shape)[0, -1]

    def lean(self) -> Tensor:
        share = 1 if self.settings.balance else self.settings.lean
        return -share * self.layout.logits(self.prevalence)

    def classify(self, state: ConceptState) -> Tensor:
        read = self.layout.shifted(state.probabilities, self.head_shift)
        return super().classify(state._replace(probabilities=read))

    def before_training(
        self, backbone: Backbone, train: Dataset, source: Source | None, settings: TrainingSettings
    ) -> None:
        if self.locator:
            fit_locator(self.locator, backbone, train, settings)
        if source:
            self.source = directions_of(source, self, backbone, settings)

    def propagation(self, chunks: list[Tensor], error_rate: float) -> Propagation:
        pooled = torch.cat([self.pool(features) for features in chunks])
        return propagation_of(self.bottleneck, pooled, self.concepts, error_rate)

    def prepare(self, data: TrainingSet) -> None:
        self.prevalence = count_prevalence(data.targets, self.concepts)
        if self.source:  # where we have no label, the source's prevalence is all that is known
            theirs = self.source.prevalence.to(self.prevalence.device)
            unlabeled = data.targets.isnan().all(dim=0) & (theirs > 0)
            self.prevalence = theirs.where(unlabeled, self.prevalence)
        usual = self.layout.logits(self.prevalence)

        # The fits need double precision in places, which not every GPU has.
        parts = self.standardize(data.feature_maps(), len(data.labels))
        layout = deepcopy(self.layout).cpu()
        classes = F.one_hot(data.labels, self.sizes.classes).float().cpu()
        patients = torch.arange(len(parts)) if data.patients is None else data.patients
        guess_from = self.settings.guess_from
        probe, scores = fit_probe(parts, classes, patients)
        findings = fit_findings(
            parts,
            classes,
            scores,
            data.targets.cpu(),
            layout,
            usual.cpu(),
            use_image=guess_from != "class",
            use_class=guess_from in ("both", "class"),
            from_source=self.source.scaled_for(parts.flatten(1)) if self.source else None,
        )
        self.bottleneck.load_state_dict(probe | findings)

        # The probe knows its own training images too well, so the head gets held-out scores.
        device = self.center.device
        self.frozen = data.frozen
        mixture = self.bottleneck
        fitted = []
        of_image = []
        for rows in torch.arange(len(parts)).split(_ROWS):
            chunk = parts[rows].flatten(1).to(device), scores[rows].to(device)
            fitted.append(mixture(*chunk)[0])
            of_image.append(mixture.of_image(*chunk))
        self.fitted_logits = torch.cat(fitted)
        logits = torch.cat(of_image) + mixture.of_class[data.labels]
        guessed = data.targets.isnan() & (guess_from != "nothing")
        self.pseudo_labels = self.layout.probabilities(logits).where(guessed, torch.nan)

    def before_epoch(self, data: TrainingSet) -> None:
        self.frozen = data.frozen

    def standardize(self, feature_maps: Iterable[Tensor], images: int) -> Tensor:
        """Summaries (N, P, d) in parts of a length near 1: one a statistic, region and depth.

        They are on the CPU, and there is only ever one copy of them, since it may take gigabytes.
        """
        summaries = torch.empty(images, self.sizes.channels)
        start = 0
        for features in feature_maps:
            summaries[start : start + len(features)] = self.condense(features).cpu()
            start += len(features)
        center = summaries.mean(dim=0)
        spread = summaries.sub_(center).norm(dim=0) / images**0.5
        steadied = spread + _LEAST_SPREAD * spread.mean() + 1e-6
        count = 2 * self.summary_shape[1] * self.sizes.depths
        lengths = (spread / steadied).view(count, -1).norm(dim=1, keepdim=True).clamp(min=1e-3)
        scale = (steadied.view(count, -1) * lengths).flatten()
        if self.settings.pooling == "mean":
            unused = torch.ones_like(scale, dtype=torch.bool).view(self.summary_shape)
            unused[0, -1] = False
            scale = scale.masked_fill(unused.flatten(), torch.inf)
        self.center = center.to(self.center.device)
        self.scale = scale.to(self.center.device)
        return summaries.div_(scale).unflatten(1, (count, -1))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        if self.frozen:  # then only the head changes
            fitted = self.fitted_logits[batch.rows]
        else:
            fitted = self.bottleneck(self.pool(batch.features))[0]
        present, absent = self.bottleneck.ends(fitted)
        state = ConceptState(fitted, self.layout.probabilities(fitted), present, absent)
        # Only a backbone that is being fine-tuned can lower the concept term.
        filled = self.pseudo_labels[batch.rows].where(batch.targets.isnan(), batch.targets)
        errors, has_target = self.layout.cross_entropy(fitted, filled)
        # A standard normal prior on what each concept does to a class, shared out over the images.
        effects = self.head.weight * (present - absent)[0, :, 0]
        # Findings as an expert might give them, so that the head can read a plain yes or no.
        drawn = draw_findings(filled, self.layout)
        corrected = F.cross_entropy(self.classify(state.corrected(drawn)), batch.labels)
        return {
            "class": F.cross_entropy(self.classify(state), batch.labels),
            "corrected": _CORRECTED_WEIGHT * corrected,
            "prior": effects.square().sum() / (2 * len(self.pseudo_labels)),
            "concept": self.settings.concept_weight * masked_mean(errors, has_target),
        }
