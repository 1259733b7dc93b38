"""Build a stage's optimiser and loss scaler, with whatever state a checkpoint holds for them."""

from typing import Any

import torch

from cbmlib._features.blocks import last_blocks
from cbmlib.methods.base import Stage
from cbmlib.training.features import Features
from cbmlib.training.state import TrainingState


def build_optimizer(stage: Stage, train: Features, state: TrainingState) -> torch.optim.Optimizer:
    """The optimiser of the stage's layers and, at its own rate, of a backbone that is tuned."""
    backbone = train.backbone
    settings = train.settings
    stored = state.optimizer
    rates = {stage.layers: settings.learning_rate}
    if not train.frozen:
        tuned = last_blocks(backbone, settings.tuned_blocks) if settings.tuned_blocks else backbone
        rates[tuned] = settings.learning_rate * settings.backbone_rate
        if settings.head_first:  # a new optimiser at the full rate would undo the head's training
            rates[stage.layers] = rates[tuned]
    groups: list[dict[str, Any]] = [
        {"params": list(layers.parameters()), "lr": rate, "initial_lr": rate}
        for layers, rate in rates.items()
    ]
    kind: Any = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam}.get(settings.optimizer)
    # On an Apple GPU, the fused step of an earlier torch ignores the loss scaler.
    fused = not (backbone.device.type == "mps" and _is_scaled(train))
    options: dict[str, Any] = {"weight_decay": settings.weight_decay, "fused": fused}
    optimizer = (
        kind(groups, **options) if kind else torch.optim.SGD(groups, momentum=0.9, **options)
    )
    weights = [weight for group in groups for weight in group["params"]]
    if not kind and not stored:  # fused SGD leaves these unset if the scaler skips step one
        stored = {i: {"momentum_buffer": torch.zeros_like(w)} for i, w in enumerate(weights)}
    # A fused step assumes that each moment is laid out in memory as its weight is.
    moments = {
        index: {
            name: value if name == "step" else torch.empty_like(weights[index]).copy_(value)
            for name, value in saved.items()
        }
        for index, saved in stored.items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return optimizer


def build_scaler(train: Features, state: TrainingState) -> torch.amp.GradScaler:
    """The loss scaler, which does nothing unless it is needed."""
    scaler = torch.amp.GradScaler(train.backbone.device.type, enabled=_is_scaled(train))
    if state.scaler:
        scaler.load_state_dict(state.scaler)
    return scaler


def _is_scaled(train: Features) -> bool:
    """Only float16 needs its loss scaled, because its gradients would underflow."""
    return train.precision == torch.float16 and not train.frozen
