"""HyperCBM: SSCBM, with HECRL on its embeddings and HIDP for its pseudo-labels (Eq. 11)."""

from torch import Tensor, nn

from cbmlib.methods.base import ConceptMethod, Sizes, TrainingSet
from cbmlib.methods.concepts import ConceptState
from cbmlib.methods.hecrl import HECRL
from cbmlib.methods.hidp import hidp_pseudo_labels
from cbmlib.methods.sscbm import SSCBM
from cbmlib.settings.methods import HyperCBMSettings


class HyperCBM(SSCBM):
    Settings = HyperCBMSettings

    def __init__(self, sizes: Sizes, settings: HyperCBMSettings) -> None:
        super().__init__(sizes, settings)
        self.hecrl: nn.Module = nn.Identity()
        if settings.hecrl:
            self.hecrl = HECRL(settings.embedding_size, settings.k_min, settings.initial_ratio)

    def embeddings(self, state: ConceptState) -> Tensor:
        return self.hecrl(state.mixed())

    def prepare(self, data: TrainingSet) -> None:
        if self.settings.hidp:
            ConceptMethod.prepare(self, data)  # HIDP takes the place of SSCBM's search
        else:
            super().prepare(data)

    def before_epoch(self, data: TrainingSet) -> None:
        """Labelling all images now equals keeping a frozen copy of the encoder for the epoch."""
        settings = self.settings
        if settings.hidp and (self.pseudo_labels is None or not data.frozen):
            self.pseudo_labels = hidp_pseudo_labels(
                data.feature_maps(),
                data.targets,
                settings.neighbors,
                settings.epsilon,
                settings.epsilon_quantile,
            )
