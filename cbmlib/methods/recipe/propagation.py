"""What an expert's answers say of the class, and so of the other concepts (Branson et al., 2010).

The recipe has p(c | x) = sum over y of p(y | x) p(c | x, y). Answers weigh the classes anew, by
Bayes's rule. That gives the diagnosis, and the weights with which the other concepts are mixed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib.methods.concepts import Layout
from cbmlib.methods.recipe.grades import Grades

ERROR_RATE = 0.05  # of the expert's answers, unless another is given
_TINY = 1e-6
_TINIEST = 1e-35  # for grades, whose order a higher floor would break
_OF_EACH_IMAGE = ("class_scores", "of_image", "answers")
_OF_ALL = ("of_class", "of_head", "overlap")


@dataclass(frozen=True, eq=False)
class Propagation:
    """The two factors of the mixture for N images."""

    class_scores: Tensor  # (N, L): the logits of p(y | x)
    of_image: Tensor  # (N, T): the part of the logits of p(c | x, y) that all classes share
    answers: Tensor  # (N, T): those that were given for good, and otherwise NaN
    of_class: Tensor  # (L, T): what being of a class adds to those logits
    of_head: Tensor  # (L, T): stands in for that, where no label has shown it
    overlap: Tensor  # (K, K), from `answer_overlap`
    layout: Layout  # of the logits
    concepts: Layout
    grades: Grades
    error_rate: float

    @staticmethod
    def join(parts: list["Propagation"]) -> "Propagation":
        return parts[0]._with(
            _OF_EACH_IMAGE, lambda name: torch.cat([vars(p)[name] for p in parts])
        )

    def subset(self, rows: Tensor | slice) -> "Propagation":
        return self._with(_OF_EACH_IMAGE, lambda name: vars(self)[name][rows])

    def to(self, device: torch.device) -> "Propagation":
        return self._with(_OF_EACH_IMAGE + _OF_ALL, lambda name: vars(self)[name].to(device))

    def _with(self, names: tuple[str, ...], new: Callable[[str], Any]) -> "Propagation":
        return replace(self, **{name: new(name) for name in names})

    def corrected(self, values: Tensor) -> "Propagation":
        return replace(self, answers=self.answers.where(values.isnan(), values))

    @property
    def given_class(self) -> Tensor:
        """p(c | x, y), as (N, L, T)."""
        return self.layout.probabilities(self.of_image[:, None] + self.of_class)

    def _answer_given_class(self) -> Tensor:
        """The chance (N, L, T) that the expert names a value."""
        concepts = self.concepts
        of_head = self.of_head - (self.class_scores.softmax(dim=1) @ self.of_head)[:, None]
        true = self.layout.probabilities(self.of_image[:, None] + self.of_class + of_head)
        true = true / concepts.spread(concepts.total(true)).where(~concepts.is_sigmoid, 1)
        wrong = (1 - true).where(concepts.is_sigmoid, true @ self.grades.slips)
        named = ((1 - self.error_rate) * true + self.error_rate * wrong).clamp(_TINIEST, 1 - _TINY)
        return named.where(self.grades.is_graded, named.clamp(min=_TINY))

    def class_logits(self, values: Tensor) -> Tensor:
        """The logits (N, A, L) of p(y | x, answers), for A sets of answers that may hold NaN."""
        values = self.answers[:, None].where(values.isnan(), values)
        ones = values.nan_to_num(0)
        zeros = (1 - values.nan_to_num(1)) * self.concepts.is_sigmoid  # of several, one is named
        # Answers that repeat one another share one answer's weight.
        repeats = self.concepts.total(ones + zeros) @ self.overlap
        weights = 1 / self.concepts.spread(repeats).clamp(min=1)
        named = self._answer_given_class().mT  # (N, T, L)
        evidence = (weights * ones) @ named.log() + (weights * zeros) @ (1 - named).log()
        return self.class_scores[:, None] + evidence

    def probabilities(self, values: Tensor) -> Tensor:
        """The concepts (N, A, T) after each set of answers."""
        values = self.answers[:, None].where(values.isnan(), values)
        mixed = self.class_logits(values).softmax(dim=2) @ self.given_class
        return mixed.where(values.isnan(), values)


def answer_overlap(targets: Tensor, expected: Tensor, concepts: Layout, grades: Grades) -> Tensor:
    """How far an answer on one concept repeats that on another (K, K), from 0 to 1.

    Bayes's rule takes the answers as independent, given the image and the class. This is the
    correlation that is left between the labels (N, T), once p(c | x, y) is `expected` of them.
    """
    labelled = grades.scores(targets)  # (N, S)
    known = (~labelled.isnan()).float()
    residuals = (labelled - grades.scores(expected)).nan_to_num()
    pairs = (known.T @ known).clamp(min=1)
    covariance = residuals.T @ residuals / pairs
    # One answer varies more than a label does: by the readers' disagreement, or else by slips.
    disagreement = (grades.scores(targets, power=2) - labelled**2).nansum(dim=0) / pairs.diagonal()
    noise = disagreement.where(disagreement > _TINY, ERROR_RATE * (1 - ERROR_RATE))
    deviations = (covariance.diagonal() + noise).sqrt()
    correlation = (covariance / deviations / deviations[:, None]).abs().clamp(_TINY, 1)
    # Chance alone gives a squared correlation of about 1 / pairs.
    beyond_chance = (correlation - 1 / (pairs * correlation)).clamp(min=0)
    score_of_bit = grades.score_of_bit
    padded = F.pad(
        beyond_chance[score_of_bit][:, score_of_bit], (0, 2, 0, 2)
    )  # as `Layout.slots` expects
    closest_values = padded[concepts.slots].amax(dim=1)[:, concepts.slots].amax(dim=2)
    return closest_values.clamp(min=torch.eye(len(closest_values), device=targets.device))
