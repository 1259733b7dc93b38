"""Every setting, with its default and its bounds. None needs torch, so a mistake shows at once."""

from cbmlib.settings.base import Settings, choice, number
from cbmlib.settings.training import TrainingSettings

__all__ = ["Settings", "TrainingSettings", "choice", "number"]
