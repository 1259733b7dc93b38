"""ProCoSA: missing concepts as latent variables, inferred with a spatial prior (Eq. 7, 9-17)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cbmlib.methods.alignment import cosine_heatmaps, softmax_pool
from cbmlib.methods.base import Batch, ConceptMethod, Sizes, TrainingSet
from cbmlib.methods.cbm import ScalarBottleneck
from cbmlib.methods.cem import EMBEDDING_DEFAULTS, EmbeddingBottleneck
from cbmlib.methods.concepts import ConceptState, binary_cross_entropy
from cbmlib.methods.estep import derived_e_step, gate, literal_e_step
from cbmlib.settings.methods import ProCoSASettings


class ProCoSA(ConceptMethod):
    """Variational EM over the missing concepts, with heatmaps as a prior.

    1. Predict the concepts' logits (B, T), and a cosine heatmap for each concept (Eq. 9).
    2. Pool each heatmap to an alignment logit (Eq. 10), and gate the unsure ones (Eq. 11).
    3. E-step (`estep.py`): combine both into a posterior phi for each missing concept (Eq. 7).
    4. M-step: one gradient step with phi as a fixed target.

    Loss (Eq. 17): class + concept + alignment cross-entropy + the heatmaps' spatial entropy.
    The paper sums the last three over the concepts. By default we divide each sum by the number of
    concepts, which keeps their ratios.

    "ProCoSA: Probabilistic Concept Learning with Spatial Alignment", an anonymous manuscript.

    Example:
        >>> cbmlib.fit(train, val, method="procosa")
    """

    Settings = ProCoSASettings
    defaults = EMBEDDING_DEFAULTS
    pseudo_labels: Tensor

    def __init__(self, sizes: Sizes, settings: ProCoSASettings) -> None:
        super().__init__(sizes, settings)
        size = settings.embedding_size
        if settings.bottleneck == "scalar":
            self.attach(ScalarBottleneck(sizes, settings.anchor))
        else:
            self.attach(EmbeddingBottleneck(sizes, size, settings.anchor), size)
        self.project = nn.Linear(sizes.channels, size)
        self.bank = nn.Parameter(torch.randn(sizes.bits, size) / size**0.5)
        self.offset = nn.Parameter(torch.zeros(sizes.bits), requires_grad=settings.offset)

    def prepare(self, data: TrainingSet) -> None:
        super().prepare(data)
        self.pseudo_labels = torch.full_like(data.targets, torch.nan)

    def alignment_maps(self, features: Tensor) -> Tensor:
        return cosine_heatmaps(self.project(self.locations(features)), self.bank)  # Eq. 9

    @torch.no_grad()
    def e_step(
        self, state: ConceptState, alignment: Tensor, batch: Batch, ramp: float
    ) -> tuple[Tensor, Tensor]:
        """Two posteriors (B, T): one that has not seen the class, and one that may have."""
        settings = self.settings
        layout = self.layout
        even = layout.probabilities(torch.zeros_like(state.logits))
        targets = batch.targets.lerp(even, settings.smoothing)
        kappa = max(1, round(settings.gate_share * self.sizes.bits))
        passed = gate(alignment, targets.isnan(), settings.gate_threshold, kappa)
        prior = state.logits + ramp * settings.prior_strength * passed * alignment  # Eq. 7
        blind = literal_e_step(prior, targets, layout)
        if settings.e_step == "literal":
            return blind, blind
        return blind, derived_e_step(
            prior, targets, layout, state, self.head, batch.labels, settings.iterations
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        ramp = min(1.0, batch.progress / settings.ramp) if settings.ramp else 1.0
        state = self.encode(batch.features)
        pooled, entropy = softmax_pool(self.alignment_maps(batch.features), settings.temperature)
        alignment = pooled + self.offset  # Eq. 10, (B, T)
        blind, phi = self.e_step(state, alignment, batch, ramp)
        self.pseudo_labels[batch.rows] = phi.where(batch.targets.isnan(), torch.nan)
        # A posterior that has seen the class would hand the head its answer.
        logits = self.classify(state.corrected(blind))
        # Each term is a mean, over T bits or K concepts. These factors make the paper's sums.
        bits = self.sizes.bits
        concepts = len(self.layout.slots)
        weights = self.layout.spread(self.concept_weights())
        disagreement = bits * binary_cross_entropy(alignment, phi, weights)  # Eq. 13
        spread = bits * (entropy * (state.probabilities > 0.5)).mean()  # Eq. 14
        errors = concepts * self.concept_loss(state.logits, phi)  # Eq. 16
        divisor = concepts if settings.reduction == "mean" else 1
        return {  # Eq. 17
            "class": F.cross_entropy(logits, batch.labels),  # Eq. 15
            "concept": errors / divisor,
            "alignment": ramp * settings.alignment_weight * disagreement / divisor,
            "spatial": settings.spatial_weight * spread / divisor,
        }
