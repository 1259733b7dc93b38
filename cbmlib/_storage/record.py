"""What a model remembers of how it was trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cbmlib._guards.provenance import Provenance
from cbmlib.settings import TrainingSettings


@dataclass(frozen=True)
class TrainingRecord:
    """How a model was trained. All of it is saved with the model, but for the `ids`."""

    method_name: str
    settings: TrainingSettings
    classes: tuple[str, ...]
    history: list[dict[str, Any]]  # a row for each epoch, which grows as training goes on
    provenance: Provenance
    ids: Sequence[str] = ()  # of the training images
    effect_spread: list[list[float]] | None = None  # over the folds of a cross-validation
