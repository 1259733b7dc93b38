"""What the training loop asks of a method, and what all concept methods share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cbmlib.data.schema import Schema
from cbmlib.methods.concepts import ConceptState, Layout, masked_mean
from cbmlib.methods.hooks import FeatureHooks
from cbmlib.methods.initialisation import start_as_naive_bayes
from cbmlib.methods.weighting import count_prevalence, imbalance_weights, weigh_by_rarity
from cbmlib.settings import Settings
from cbmlib.settings.methods import ConceptSettings

_FEATURE_SPREAD = 0.25  # of standardised frozen features, at which the default step size suits them


@dataclass(frozen=True)
class Sizes:
    """What a method must know to build its layers."""

    channels: int
    schema: Schema
    classes: int
    depths: int = 1  # the channels are those of so many layers, side by side
    has_rois: bool = False  # whether training has any

    @property
    def bits(self) -> int:
        return len(self.schema.bit_names)


@dataclass(frozen=True)
class TrainingSet:
    """The training split as the hooks see it. A label that was hidden is NaN."""

    targets: Tensor  # (N, T)
    feature_maps: Callable[[], Iterator[Tensor]]  # in order, from the backbone as it is now
    frozen: bool
    labels: Tensor  # (N,)
    patients: Tensor | None = None  # (N,) on the CPU, as numbers


@dataclass(frozen=True)
class Stage:
    """One run of the loop, with its own optimiser and its own kept epoch."""

    name: str
    layers: nn.Module
    tunes_backbone: bool = True


@dataclass(frozen=True)
class Batch:
    features: Tensor  # (B, C, H, W), or what `condense` keeps of a frozen backbone's
    labels: Tensor  # (B,)
    targets: Tensor  # (B, T), NaN where not labelled
    rows: Tensor  # (B,) positions in the split
    stage: str = "joint"
    progress: float = 1.0  # the share of the planned epochs that is done


class Method(FeatureHooks):
    """Feature map to class logits, with named loss terms."""

    Settings: ClassVar[type[Settings]] = Settings
    backbone: ClassVar[str] = "resnet18"  # unless the user names one
    defaults: ClassVar[dict[str, Any]] = {}  # where it differs from those of TrainingSettings
    center: Tensor
    scale: Tensor

    def __init__(self, sizes: Sizes, settings: Any) -> None:
        super().__init__()
        self.sizes = sizes
        self.settings = settings
        self.register_buffer("center", torch.zeros(sizes.channels))
        self.register_buffer("scale", torch.ones(()))

    def pool(self, features: Tensor) -> Tensor:
        """One vector for each image: (B, C, H, W) to (B, C)."""
        return (features.mean(dim=(2, 3)) - self.center) / self.scale

    def locations(self, features: Tensor) -> Tensor:
        """One vector for each location: (B, C, H, W) to (B, H, W, C)."""
        return (features.permute(0, 2, 3, 1) - self.center) / self.scale

    def prepare(self, data: TrainingSet) -> None:
        """Learn from the whole training set once, while the backbone is still as published."""
        if data.frozen:  # centred and scaled, any backbone's features suit one learning rate
            pooled = torch.cat([maps.mean(dim=(2, 3)) for maps in data.feature_maps()])
            self.center = pooled.mean(dim=0)
            spread = (pooled - self.center).square().mean().sqrt().clamp(min=1e-6)
            self.scale = spread / _FEATURE_SPREAD

    def before_epoch(self, data: TrainingSet) -> None:
        """Do whatever the method needs before each epoch, such as a new vote."""

    def stages(self) -> list[Stage]:
        return [Stage("joint", self)]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The terms of the training loss, each already weighted."""
        raise NotImplementedError

    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """The terms that decide which epoch is kept, (B,) each. One with no label is left out."""
        return {"class": F.cross_entropy(self(batch.features), batch.labels, reduction="none")}


class ConceptMethod(Method):
    """Feature map to concepts, and concepts to class. A correction goes between the two."""

    # The class head reads the concepts' "probabilities", or only their "values". With "image", the
    # diagnosis is p(y | x, answers), and the head on the values stands beside it.
    diagnosis_from = "probabilities"
    prevalence: Tensor
    base_logits: Tensor
    head_shift: Tensor  # of the logits that the class head reads; only a stored recipe has any

    def __init__(self, sizes: Sizes, settings: ConceptSettings) -> None:
        super().__init__(sizes, settings)
        self.concepts = Layout(sizes.schema.widths)  # `layout` may split these into single bits
        self.layout = (
            self.concepts if settings.categorical == "softmax" else Layout([1] * sizes.bits)
        )
        self.register_buffer("prevalence", torch.full((sizes.bits,), 0.5))
        self.register_buffer("base_logits", torch.zeros(sizes.bits))
        self.register_buffer("head_shift", torch.zeros(sizes.bits), persistent=False)
        self.pseudo_labels: Tensor | None = None  # (N, T), NaN where a real label is

    def attach(self, bottleneck: nn.Module, embedding_size: int = 1) -> None:
        """Take a bottleneck, and put a linear class head on it."""
        self.bottleneck = bottleneck
        self.head = nn.Linear(self.sizes.bits * embedding_size, self.sizes.classes)
        if self.settings.anchor:
            nn.init.zeros_(self.head.weight)

    def encode(self, features: Tensor) -> ConceptState:
        logits, present, absent = self.bottleneck(self.pool(features))
        logits = logits + self.base_logits
        return ConceptState(logits, self.layout.probabilities(logits), present, absent)

    def classify(self, state: ConceptState) -> Tensor:
        return self.head(state.mixed().flatten(1))

    def as_read(self, state: ConceptState) -> ConceptState:
        """The concepts as the class head reads them in training."""
        return state

    def forward(self, features: Tensor) -> Tensor:
        return self.classify(self.as_read(self.encode(features)))

    def lean(self) -> Tensor:
        """What is added to each logit (T,) before a finding is called. No probability has it."""
        return torch.zeros_like(self.prevalence)

    def alignment_maps(self, features: Tensor) -> Tensor | None:
        """The cosine (B, T, H, W) of each concept with each location, if the method learns one."""
        return None

    def prepare(self, data: TrainingSet) -> None:
        super().prepare(data)
        self.prevalence = count_prevalence(data.targets, self.concepts)
        # Start rare concepts as rare. On centred features, only the slow bias could learn that.
        if (self.settings.anchor or data.frozen) and not self.settings.balance:
            self.base_logits = self.layout.logits(self.prevalence)
        if self.settings.anchor:
            average = self.encode(self.center.view(1, -1, 1, 1)).corrected(self.prevalence[None])
            start_as_naive_bayes(
                self.head, average, data.labels, data.targets, self.layout, len(self.sizes.schema)
            )

    def concept_weights(self) -> Tensor:
        """Each concept's weight (K,), in the losses on labels and on pseudo-labels alike."""
        weights = imbalance_weights(self.prevalence, self.layout)
        return weights if self.settings.imbalance_weights else torch.ones_like(weights)

    def concept_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy over the concepts that have a target, times `concept_weight`."""
        losses, known = self.layout.cross_entropy(logits, targets)
        if self.settings.balance:
            losses = weigh_by_rarity(losses, targets, self.prevalence, self.layout)
        return self.settings.concept_weight * masked_mean(self.concept_weights() * losses, known)

    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Every label counts once, so that a handful of concept labels cannot drown the classes."""
        state = self.encode(batch.features)
        losses, known = self.layout.cross_entropy(state.logits, batch.targets)
        logits = self.classify(self.as_read(state))
        terms = {"class": F.cross_entropy(logits, batch.labels, reduction="none")}
        if known.any():
            terms["concept"] = (losses * known).sum(dim=1)
        return terms
