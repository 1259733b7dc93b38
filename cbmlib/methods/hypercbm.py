"""HyperCBM: SSCBM, with HECRL on its embeddings and HIDP for its pseudo-labels (Eq. 11)."""

from torch import Tensor, nn

from cbmlib.methods.base import Sizes, TrainingSet
from cbmlib.methods.concepts import ConceptState
from cbmlib.methods.hecrl import HECRL
from cbmlib.methods.hidp import hidp_pseudo_labels
from cbmlib.methods.sscbm import SSCBM
from cbmlib.settings.methods import HyperCBMSettings


class HyperCBM(SSCBM):
    """SSCBM with two hypergraphs: one over an image's concepts, one over its spatial locations.

    1. HIDP (`hidp.py`): before each epoch, smooth every feature map over balls of similar
       locations, and let the nearest labelled images vote on the missing labels.
    2. As in a CEM, predict the concepts' probabilities and mixed embeddings (B, T, M).
    3. HECRL (`hecrl.py`): join similar embeddings in hyperedges, and pass messages over them.
    4. The class head and SSCBM's heatmaps read the refined embeddings.

    Loss (Eq. 11): SSCBM's three terms, for the class, the concepts and the alignment.

    The HyperCBM paper, https://arxiv.org/abs/2606.01698

    Example:
        >>> cbmlib.fit(train, val, method="hypercbm")
    """

    Settings = HyperCBMSettings

    def __init__(self, sizes: Sizes, settings: HyperCBMSettings) -> None:
        super().__init__(sizes, settings)
        self.votes_each_epoch = settings.hidp
        self.hecrl: nn.Module = nn.Identity()
        if settings.hecrl:
            self.hecrl = HECRL(settings.embedding_size, settings.k_min, settings.initial_ratio)

    def embeddings(self, state: ConceptState) -> Tensor:
        return self.hecrl(state.mixed())

    def vote(self, data: TrainingSet) -> Tensor:
        settings = self.settings
        if not settings.hidp:
            return super().vote(data)
        radius = settings.epsilon, settings.epsilon_quantile
        return hidp_pseudo_labels(data.feature_maps(), data.targets, settings.neighbors, *radius)
