"""HyperCBM: SSCBM, with HECRL on its embeddings and HIDP for its pseudo-labels (Eq. 11)."""

import torch
from torch import Tensor, nn

from cbmlib.methods.base import Sizes, TrainingSet
from cbmlib.methods.concepts import ConceptState
from cbmlib.methods.hecrl import HECRL
from cbmlib.methods.hidp import epsilon_balls, two_stage_pseudo_labels
from cbmlib.methods.hypergraph import propagate
from cbmlib.methods.sscbm import SSCBM
from cbmlib.settings.methods import HyperCBMSettings


class HyperCBM(SSCBM):
    """SSCBM with two hypergraphs: one over an image's concepts, one over its spatial locations.

    1. HIDP (`hidp.py`): before each epoch, the nearest labelled images vote on the missing labels.
       Their weights come from feature maps that are smoothed over balls of similar locations.
    2. As in a CEM, predict the concepts' probabilities and mixed embeddings (B, T, M).
    3. HECRL (`hecrl.py`): join similar embeddings in hyperedges, and pass messages over them.
    4. The class head and SSCBM's heatmaps read the refined embeddings.

    Loss (Eq. 11): class + concept + alignment. It is inherited: see `losses` in `sscbm.py`.

    The HyperCBM paper, https://arxiv.org/abs/2606.01698

    Example:
        >>> cbmlib.fit(train, val, method="hypercbm")
    """

    Settings = HyperCBMSettings

    def __init__(self, sizes: Sizes, settings: HyperCBMSettings) -> None:
        super().__init__(sizes, settings)
        self.hecrl: nn.Module = nn.Identity()
        if settings.hecrl:
            self.hecrl = HECRL(settings.embedding_size, settings.k_min, settings.initial_ratio)
        learned = settings.hidp and settings.learn_theta
        self.theta = nn.Parameter(torch.eye(sizes.channels)) if learned else None

    def embeddings(self, state: ConceptState) -> Tensor:
        return self.hecrl(state.mixed())

    def locations(self, features: Tensor) -> Tensor:
        """With a learned Theta the heatmaps read Eq. 9's maps, which gives it a gradient."""
        locations = super().locations(features)
        if self.theta is None:
            return locations
        balls = epsilon_balls(
            features.detach().flatten(2).mT, self.settings.epsilon, self.settings.epsilon_quantile
        )
        return locations + (propagate(locations.flatten(1, 2), balls) @ self.theta).view_as(
            locations
        )

    def votes_each_epoch(self, data: TrainingSet) -> bool:
        """Whenever training can change the smoothed maps."""
        return self.settings.hidp and (not data.frozen or self.theta is not None)

    @torch.no_grad()
    def vote(self, data: TrainingSet) -> Tensor:
        settings = self.settings
        if not settings.hidp:
            return super().vote(data)
        maps = data.feature_maps()
        return two_stage_pseudo_labels(
            maps,
            data.targets,
            settings.neighbors,
            settings.epsilon,
            settings.epsilon_quantile,
            self.theta,
        )
