"""Where a run stands, and which epoch's weights it will keep."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from cbmlib.errors import TrainingError
from cbmlib.settings import TrainingSettings

# An untrained model predicts near 0.5, which can give the lowest loss on a small validation set.
_NEVER_KEPT = 0.25  # the share of the epochs
_CLEARLY = 2.0  # standard errors


@dataclass
class TrainingState:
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

    def seed_of_epoch(self, settings: TrainingSettings) -> int:
        """The next epoch's seed. It depends on the epoch's number, so a resumed run repeats it."""
        seeds = np.random.SeedSequence([settings.seed, self.stage, self.epoch])
        return int(seeds.generate_state(1)[0])

    def record(
        self,
        stage: str,
        train_terms: dict[str, float],
        val_losses: dict[str, np.ndarray],
        weights: nn.ModuleDict,
        settings: TrainingSettings,
    ) -> None:
        """Add the epoch that has just ended to the history, and keep its weights if it is good."""
        self.epoch += 1
        val_terms = {name: float(losses.mean()) for name, losses in val_losses.items()}
        finite = all(weight.isfinite().all() for weight in weights.parameters())
        if not (finite and math.isfinite(sum(train_terms.values()) + sum(val_terms.values()))):
            raise TrainingError(
                f"The loss became NaN or infinite in epoch {self.epoch}. Lower learning_rate "
                f"(now {settings.learning_rate:g}), or set precision='float32'."
            )
        row: dict[str, Any] = {"stage": stage, "epoch": len(self.history) + 1}
        for split, terms in [("train", train_terms), ("val", val_terms)]:
            if terms:
                row[f"{split}_loss"] = sum(terms.values())
            row |= {f"{split}_{name}": value for name, value in terms.items()}

        each_image = np.sum(list(val_losses.values()), axis=0) if val_losses else np.zeros(0)
        if self.judge(each_image, settings):
            self.keep(weights.state_dict(), settings)
        self.history.append(row)
        for epoch, of_this_stage in enumerate(self.history[-self.epoch :], start=1):
            of_this_stage["kept"] = epoch == self.kept_epoch

    def judge(self, losses: np.ndarray, settings: TrainingSettings) -> bool:
        """Whether to keep the epoch that has just ended, given each validation image's loss."""
        too_early = settings.keep == "late" and self.epoch < _NEVER_KEPT * settings.epochs
        if not len(losses) or settings.keep in ("last", "average") or too_early:
            return True
        if losses.mean() < self.best_loss:
            self.best_loss = float(losses.mean())
            self.best_losses = losses.tolist()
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
        self.epoch = 0
        self.kept_epoch = 0
        self.best_loss = math.inf
        self.best_losses = []
        self.kept_weights = {}
        self.optimizer = {}
        self.scaler = {}
