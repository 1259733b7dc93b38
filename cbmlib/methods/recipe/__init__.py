"""Our recipe for few labels: find the lesion, describe it, and let the class help."""

import warnings
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib._features.backbones import Backbone
from cbmlib._guards.source import Source
from cbmlib.data.dataset import Dataset
from cbmlib.errors import InputError
from cbmlib.methods.base import Batch, Sizes, TrainingSet
from cbmlib.methods.concepts import ConceptState, masked_mean
from cbmlib.methods.recipe.describer import Describer
from cbmlib.methods.recipe.drawing import draw_findings, likeliest_findings
from cbmlib.methods.recipe.findings import fit_findings
from cbmlib.methods.recipe.grades import Grades
from cbmlib.methods.recipe.mixture import MixtureBottleneck
from cbmlib.methods.recipe.probe import fit_probe
from cbmlib.methods.recipe.propagation import Propagation, answer_overlap
from cbmlib.methods.recipe.rois import fit_locator
from cbmlib.methods.recipe.source import directions_of
from cbmlib.methods.recipe.transfer import Directions
from cbmlib.methods.weighting import count_prevalence
from cbmlib.settings import TrainingSettings
from cbmlib.settings.methods import RecipeSettings

_DIAGNOSIS_FROM = {True: "image", False: "values", "hidden": "probabilities"}  # by `side_channel`
_CORRECTED_WEIGHT = 0.5
_ROWS = 256  # images at a time


class Recipe(Describer):
    """A model of the class and the findings together, with a strict bottleneck beside it.

    1. If some images have ROIs, learn to find the lesion (`locator.py`) and cut it out (`crop.py`).
    2. Summarise a frozen feature map by its channels' means and spreads (`summary.py`): in the
       lesion, its rim and its surroundings, or with no ROIs in central windows and the whole image.
    3. Fit p(y | x) on all images (`probe.py`), and p(c | x, y) on the labelled ones
       (`findings.py`). The labels decide how far each part of the summary is trusted
       (`prior_variances.py`), and how far another dataset is (`transfer.py`). An ordered
       concept has one score for all its grades (`grades.py`).
    4. The findings are p(c | x), with the class averaged out (`mixture.py`). The diagnosis is
       p(y | x, answers) (`propagation.py`), so it reads the image as well as any answers.
    5. The loop trains a linear class head on the findings' values. That is the strict bottleneck:
       it shows how much of the diagnosis the findings account for.

    Loss of the loop: class cross-entropy, from the predicted values and from ones drawn from the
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
    overlap: Tensor  # (K, K)
    is_taught: Tensor  # (T,): 1 where a label or a source shows a bit, and otherwise 0
    grade_lean: Tensor  # (T,), from `Schema.lean_to_match`
    source: Directions | None = None  # a saved model has it in its weights

    def __init__(self, sizes: Sizes, settings: RecipeSettings) -> None:
        if settings.categorical == "bits" and any(sizes.schema.ordered):
            raise InputError('The grades of an ordered concept compete. Drop categorical="bits".')
        super().__init__(sizes, settings)
        self.diagnosis_from = _DIAGNOSIS_FROM[settings.side_channel]
        self.attach(MixtureBottleneck(self.sizes, self.layout, settings.anchor))
        self.register_buffer("head_shift", self.head_shift)  # so that it is saved
        self.register_buffer("overlap", torch.eye(len(sizes.schema)))
        self.register_buffer("is_taught", torch.ones(sizes.bits))
        self.register_buffer("grade_lean", torch.zeros(sizes.bits))
        self.grades = Grades(sizes.schema)

    def lean(self) -> Tensor:
        share = 1 if self.settings.balance else self.settings.lean
        if self.diagnosis_from == "values":  # it must call what its diagnosis reads
            share = 0
        of_values = -share * self.layout.logits(self.prevalence)
        return self.grade_lean.where(self.grades.is_graded, of_values)

    def classify(self, state: ConceptState) -> Tensor:
        read = self.layout.shifted(state.probabilities, self.head_shift)
        inputs = state._replace(probabilities=read).mixed().flatten(1)
        return self.head(self.grades.on_line(inputs) * self.is_taught)

    def as_read(self, state: ConceptState) -> ConceptState:
        if self.diagnosis_from == "probabilities":
            return state
        grades = self.grades.called(state.probabilities, self.grade_lean, self.concepts)
        likeliest = likeliest_findings(state.probabilities, self.concepts)
        return state.corrected(likeliest).corrected(grades)

    def head_effects(self) -> Tensor:
        """What each bit does to each class's logit (L, T), in going from absent to present."""
        return (
            self.grades.on_line(self.head.weight) * (1 + 2 * self.settings.anchor) * self.is_taught
        )

    def propagation(self, features: Tensor, error_rate: float) -> Propagation:
        if self.diagnosis_from == "values":
            return super().propagation(features, error_rate)
        mixture = self.bottleneck
        pooled = self.pool(features)
        class_scores = mixture.class_scores(pooled)
        of_image = mixture.of_image(pooled, class_scores)
        lacks_class = ~mixture.of_class.any(dim=0)
        if self.diagnosis_from == "probabilities" and lacks_class.all():
            message = "This model's concepts were learned without the class"
            warnings.warn(f"{message}, so no answer moves another.", stacklevel=2)
        return Propagation(
            class_scores,
            of_image,
            answers=torch.full_like(of_image, torch.nan),
            of_class=mixture.of_class,
            of_head=self.head_effects().detach() * lacks_class * (self.diagnosis_from == "image"),
            overlap=self.overlap,
            layout=self.layout,
            concepts=self.concepts,
            grades=self.grades,
            error_rate=error_rate,
        )

    def before_training(
        self, backbone: Backbone, train: Dataset, source: Source | None, settings: TrainingSettings
    ) -> None:
        if self.locator:
            fit_locator(self.locator, backbone, train, settings)
        if source:
            self.source = directions_of(source, self, backbone, settings)

    def prepare(self, data: TrainingSet) -> None:
        self.frozen = data.frozen
        self._count_findings(data.targets)
        parts = self.standardize(data.feature_maps(), len(data.labels))
        class_scores = self._fit_mixture(parts, data)

        # The probe knows its own training images too well, so the head gets held-out scores.
        mixture = self.bottleneck
        device = self.center.device
        fitted = []
        of_image = []
        for rows in torch.arange(len(parts)).split(_ROWS):
            pooled = parts[rows].flatten(1).to(device)
            scores = class_scores[rows].to(device)
            fitted.append(mixture(pooled, scores)[0])
            of_image.append(mixture.of_image(pooled, scores))
        self.fitted_logits = torch.cat(fitted)
        expected = self.layout.probabilities(torch.cat(of_image) + mixture.of_class[data.labels])
        self.overlap = answer_overlap(data.targets, expected, self.concepts, self.grades)
        seen = self.layout.probabilities(self.fitted_logits).cpu().numpy()
        lean = self.sizes.schema.lean_to_match(seen, self.prevalence.cpu().numpy())
        self.grade_lean = torch.from_numpy(lean).to(device)
        guessed = data.targets.isnan() & (self.settings.guess_from != "nothing")
        self.pseudo_labels = expected.where(guessed, torch.nan)

    def _count_findings(self, targets: Tensor) -> None:
        self.prevalence = count_prevalence(targets, self.concepts)
        is_taught = ~targets.isnan().all(dim=0)
        if self.source:  # where we have no label, the source's prevalence is all that is known
            theirs = self.source.prevalence.to(targets.device)
            self.prevalence = theirs.where(~is_taught & (theirs > 0), self.prevalence)
            is_taught = is_taught | (theirs > 0)
        self.is_taught = is_taught.float()

    def _fit_mixture(self, parts: Tensor, data: TrainingSet) -> Tensor:
        """Fit both factors, on the CPU since they need 64 bits. Return held-out class scores."""
        classes = F.one_hot(data.labels, self.sizes.classes).float().cpu()
        patients = torch.arange(len(parts)) if data.patients is None else data.patients
        probe = fit_probe(parts, classes, patients)
        weights = fit_findings(
            parts,
            classes,
            probe.held_out_scores,
            data.targets.cpu(),
            deepcopy(self.layout).cpu(),
            deepcopy(self.grades).cpu(),
            usual=self.layout.logits(self.prevalence).cpu(),
            use_image=self.settings.guess_from != "class",
            use_class=self.settings.guess_from in ("both", "class"),
            from_source=self.source.scaled_for(parts.flatten(1)) if self.source else None,
        )
        weights["of_class"] *= self.is_taught.cpu()  # an answer on any other is no evidence
        weights |= {"probe_weight": probe.weight, "probe_bias": probe.bias}
        self.bottleneck.load_state_dict(weights)
        return probe.held_out_scores

    def before_epoch(self, data: TrainingSet) -> None:
        self.frozen = data.frozen

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        mixture = self.bottleneck
        # On a frozen backbone, only the head changes.
        logits = (
            self.fitted_logits[batch.rows] if self.frozen else self.encode(batch.features).logits
        )
        state = ConceptState(logits, self.layout.probabilities(logits), *mixture.ends(logits))
        filled = self.pseudo_labels[batch.rows].where(batch.targets.isnan(), batch.targets)
        errors, has_target = self.layout.cross_entropy(logits, filled)
        as_seen = self.classify(self.as_read(state))
        as_answered = self.classify(
            self.as_read(state).corrected(draw_findings(filled, self.layout))
        )
        terms = {
            "class": F.cross_entropy(as_seen, batch.labels),
            "corrected": _CORRECTED_WEIGHT * F.cross_entropy(as_answered, batch.labels),
            # A standard normal prior on the effects, shared out over the images.
            "prior": self.head_effects().square().sum() / (2 * len(self.pseudo_labels)),
            "concept": self.settings.concept_weight * masked_mean(errors, has_target),
        }
        if self.diagnosis_from == "image" and not self.frozen:
            class_scores = mixture.class_scores(self.pool(batch.features))
            terms["class"] = terms["class"] + F.cross_entropy(class_scores, batch.labels)
        return terms

    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        terms = super().validation_losses(batch)
        if self.diagnosis_from == "image" and not self.frozen:
            class_scores = self.bottleneck.class_scores(self.pool(batch.features))
            terms["class"] = F.cross_entropy(class_scores, batch.labels, reduction="none")
        return terms
