"""Where a run stands, and which epoch's weights it will keep."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from cbmlib.settings import TrainingSettings

# An untrained model is timid, and on a few validation images that can pass for being good.
_NEVER_KEPT = 0.25  # the share of the epochs
_CLEARLY = 2.0  # standard errors


@dataclass
class Progress:
    """Where a run stands between two epochs: with the weights, all it takes to go on."""

    stage: int = 0
    epoch: int = 0  # finished in this stage
    kept_epoch: int = 0
    best_loss: float = math.inf
    best_losses: list[float] = field(default_factory=list)  # of each validation image
    history: list[dict[str, Any]] = field(default_factory=list)
    kept_weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    scaler: dict[str, Any] = field(default_factory=dict)

    def finished(self, settings: TrainingSettings) -> bool:
        return self.epoch >= min(settings.epochs, self.kept_epoch + settings.patience)

    def judge(self, losses: np.ndarray, settings: TrainingSettings) -> bool:
        """Whether to keep the epoch that has just ended, given each validation image's loss."""
        too_early = settings.keep == "late" and self.epoch < _NEVER_KEPT * settings.epochs
        if not len(losses) or settings.keep in ("last", "average") or too_early:
            return True
        if losses.mean() < self.best_loss:
            self.best_loss, self.best_losses = float(losses.mean()), losses.tolist()
            return True
        if settings.keep == "best":
            return False
        rises = losses - self.best_losses  # paired, since most of a loss is the image's own
        return len(rises) < 2 or rises.mean() <= _CLEARLY * rises.std(ddof=1) / len(rises) ** 0.5

    def keep(self, weights: dict[str, Tensor], settings: TrainingSettings) -> None:
        """Keep the weights of the epoch that has just ended, or add them to the average."""
        averaged = self.epoch - settings.epochs // 2 if settings.keep == "average" else 1
        for name, value in weights.items():
            if averaged > 1 and value.is_floating_point():
                mean = self.kept_weights[name].to(value.device)  # a checkpoint's is on the CPU
                self.kept_weights[name] = mean.lerp(value, 1 / averaged)
            else:
                self.kept_weights[name] = value.clone()
        self.kept_epoch = self.epoch

    def begin_next_stage(self) -> None:
        self.stage += 1
        self.epoch, self.kept_epoch, self.best_loss, self.best_losses = 0, 0, math.inf, []
        self.kept_weights, self.optimizer, self.scaler = {}, {}, {}
