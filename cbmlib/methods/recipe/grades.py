"""How the recipe uses a concept's order: its grades' logits lie on a line, with one slope.

This is the adjacent-category model (Agresti, 2010). One score sets the slope, so all labels teach
every grade, and each step up the scale is evidence in the same direction.
"""

import torch
from torch import Tensor, nn

from cbmlib.data.schema import Schema
from cbmlib.methods.concepts import Layout


class Grades(nn.Module):
    """The S scores that T bits have: one for each ordered concept, and one for each other bit."""

    directions: Tensor  # (S, T): what each score adds to the bits' logits
    grade: Tensor  # (T,): each bit's position among its concept's values
    is_graded: Tensor  # (T,)
    score_of_bit: Tensor  # (T,)
    slips: Tensor  # (T, T): where a wrong answer falls. A yes/no concept has none here.

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        directions = [
            torch.linspace(-0.5, 0.5, width)[None] if ordered else torch.eye(width)
            for ordered, width in zip(schema.ordered, schema.widths, strict=True)
        ]
        slips = [torch.zeros(1, 1) if c.binary else torch.tensor(c.slips()).float() for c in schema]
        buffers = {
            "directions": torch.block_diag(*directions),
            "slips": torch.block_diag(*slips),
            "grade": torch.cat([torch.arange(width) for width in schema.widths]).float(),
            "is_graded": torch.tensor(schema.ordered).repeat_interleave(
                torch.tensor(schema.widths)
            ),
        }
        buffers["score_of_bit"] = ((buffers["grade"] == 0) | ~buffers["is_graded"]).cumsum(
            dim=0
        ) - 1
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def on_line(self, values: Tensor) -> Tensor:
        """Replace the values (..., T) of each concept's grades by the nearest line through 0."""
        lengths = self.directions.square().sum(dim=1)
        return (values @ self.directions.T / lengths) @ self.directions

    def scores(self, bits: Tensor, power: int = 1) -> Tensor:
        """The mean (N, S) of a power of each score, under labels or probabilities (N, T)."""
        is_missing = bits.isnan().float() @ self.directions.T.abs() > 0
        return (bits.nan_to_num() @ self.directions.T**power).masked_fill(is_missing, torch.nan)

    def called(self, probabilities: Tensor, lean: Tensor, concepts: Layout) -> Tensor:
        """The grades that `Schema.decide` calls, as bits (B, T). Other bits are NaN."""
        expected = concepts.spread(concepts.total(probabilities * self.grade))
        passed = (expected >= self.grade - 0.5 - lean) & (self.grade > 0)
        is_called = concepts.spread(concepts.total(passed.float())) == self.grade
        return is_called.float().where(self.is_graded, torch.nan)
