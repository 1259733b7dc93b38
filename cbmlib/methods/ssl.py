"""The baselines CBM+SSL and CEM+SSL: SSCBM's pseudo-labels, put straight on the concepts."""

from torch import Tensor
from torch.nn import functional as F

from cbmlib.methods.base import Batch, ConceptMethod, Sizes, TrainingSet
from cbmlib.methods.cbm import ScalarBottleneck
from cbmlib.methods.cem import EMBEDDING_DEFAULTS, EmbeddingBottleneck, randint
from cbmlib.methods.concepts import ConceptState, masked_mean
from cbmlib.methods.neighbors import cosine_pseudo_labels
from cbmlib.settings.methods import CBMWithSSLSettings, CEMWithSSLSettings


class _WithSSL(ConceptMethod):
    pseudo_labels: Tensor

    def prepare(self, data: TrainingSet) -> None:
        super().prepare(data)
        self.pseudo_labels = cosine_pseudo_labels(
            data.feature_maps(), data.targets, self.settings.neighbors
        )

    def terms(self, state: ConceptState, batch: Batch) -> dict[str, Tensor]:
        errors, guessed = self.layout.cross_entropy(state.logits, self.pseudo_labels[batch.rows])
        errors = self.concept_weights() * errors
        return {
            "class": F.cross_entropy(self.classify(state), batch.labels),
            "concept": self.concept_loss(state.logits, batch.targets),
            "pseudo": self.settings.pseudo_weight * masked_mean(errors, guessed),
        }


class CBMWithSSL(_WithSSL):
    """A CBM, plus pseudo_weight * the concepts' cross-entropy against the pseudo-labels.

    Example:
        >>> cbmlib.fit(train, val, method="cbm+ssl")
    """

    Settings = CBMWithSSLSettings

    def __init__(self, sizes: Sizes, settings: CBMWithSSLSettings) -> None:
        super().__init__(sizes, settings)
        self.attach(ScalarBottleneck(sizes, settings.anchor))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.terms(self.encode(batch.features), batch)


class CEMWithSSL(_WithSSL):
    """A CEM, plus pseudo_weight * the concepts' cross-entropy against the pseudo-labels.

    Example:
        >>> cbmlib.fit(train, val, method="cem+ssl")
    """

    Settings = CEMWithSSLSettings
    defaults = EMBEDDING_DEFAULTS

    def __init__(self, sizes: Sizes, settings: CEMWithSSLSettings) -> None:
        super().__init__(sizes, settings)
        size = settings.embedding_size
        self.attach(EmbeddingBottleneck(sizes, size, settings.anchor), size)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        state = self.encode(batch.features)
        return self.terms(
            randint(state, batch.targets, self.settings.randint, self.concepts), batch
        )
