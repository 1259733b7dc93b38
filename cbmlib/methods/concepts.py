"""Concepts as tensors: their probabilities, their loss, and how one is corrected."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ConceptState(NamedTuple):
    """What a bottleneck says of a batch. In a scalar one, present and absent are constants."""

    logits: Tensor  # (B, T)
    probabilities: Tensor  # (B, T)
    present: Tensor  # (B, T, M)
    absent: Tensor  # (B, T, M)

    def mixed(self) -> Tensor:
        """Each concept's two embeddings, mixed by its probability: (B, T, M)."""
        p = self.probabilities[..., None]
        return p * self.present + (1 - p) * self.absent

    def corrected(self, values: Tensor) -> ConceptState:
        """Put values (B, T) in the place of the probabilities, except where they are NaN."""
        return self._replace(probabilities=self.probabilities.where(values.isnan(), values))


class Layout(nn.Module):
    """Which bits compete in one softmax. A group of one bit is a sigmoid."""

    slots: Tensor
    group_of_bit: Tensor
    membership: Tensor
    is_sigmoid: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        group_of_bit = torch.arange(len(widths)).repeat_interleave(torch.tensor(widths))
        bits = len(group_of_bit)
        self.all_binary = max(widths) == 1
        # Row g lists the positions of group g's logits. `log_normalizers` appends two constant
        # logits: 0, which stands for a sigmoid's "absent", and -inf, which fills short rows.
        # For widths [1, 3] those are logits 4 and 5, and the rows are [0, 4, 5] and [1, 2, 3].
        slots = torch.full((len(widths), max(2, *widths)), bits + 1)
        for group, members in enumerate(torch.arange(bits).split(list(widths))):
            slots[group, : len(members)] = members
            if len(members) == 1:
                slots[group, 1] = bits
        self.register_buffer("slots", slots, persistent=False)
        self.register_buffer("group_of_bit", group_of_bit, persistent=False)
        self.register_buffer("is_sigmoid", slots[group_of_bit, 1] == bits, persistent=False)
        self.register_buffer("membership", F.one_hot(group_of_bit).float(), persistent=False)

    def total(self, bits: Tensor) -> Tensor:
        """Sum within each group: (..., T) to (..., K)."""
        return bits if self.all_binary else bits @ self.membership

    def spread(self, groups: Tensor) -> Tensor:
        """Repeat for each bit of a group: (..., K) to (..., T)."""
        return groups if self.all_binary else groups.index_select(-1, self.group_of_bit)

    def log_normalizers(self, logits: Tensor) -> Tensor:
        padded = F.pad(F.pad(logits, (0, 1)), (0, 1), value=-torch.inf)
        grouped = padded.index_select(-1, self.slots.flatten()).unflatten(-1, self.slots.shape)
        return grouped.logsumexp(dim=-1)  # (B, K)

    def probabilities(self, logits: Tensor) -> Tensor:
        return (logits - self.spread(self.log_normalizers(logits))).exp()

    def logits(self, probabilities: Tensor) -> Tensor:
        """Logits that give these probabilities."""
        return probabilities.logit().where(self.is_sigmoid, probabilities.log())

    def shifted(self, probabilities: Tensor, shift: Tensor) -> Tensor:
        """The probabilities after adding `shift` (T,) to their logits. 0 and 1 stay as they are."""
        weighted = probabilities * shift.exp()
        return weighted / (1 + self.spread(self.total(weighted - probabilities)))

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss (B, K) against hard or soft targets (B, T), and where there is a target."""
        losses = self.log_normalizers(logits) - self.total(targets.nan_to_num() * logits)
        return losses, self.total(targets.isnan().float()) == 0


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean where the mask is true; 0, and no gradient, if it is true nowhere."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def binary_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """The mean over the bits whose target is not NaN, with a weight (T,) for each bit."""
    losses = F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), reduction="none")
    return masked_mean(weights * losses, ~targets.isnan())
