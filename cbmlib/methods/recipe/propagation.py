"""Let an expert's answer move the other concepts (Branson et al., 2010).

The recipe has p(c | x) = sum over y of p(y | x) p(c | x, y). Answers weigh the classes anew, by
Bayes's rule, and the other concepts are mixed again. The class head still reads concepts alone.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cbmlib.methods.base import ConceptMethod
from cbmlib.methods.concepts import Layout
from cbmlib.methods.recipe.mixture import MixtureBottleneck

ERROR_RATE = 0.05  # of the expert's answers, unless another is given
_TINY = 1e-6
_OF_ALL_IMAGES = ("of_class", "error_rate")


@dataclass(frozen=True, eq=False)
class Propagation:
    """The two factors of the mixture for N images, and what an answer says of their classes."""

    class_scores: Tensor  # (N, L): the logits of p(y | x)
    of_image: Tensor  # (N, T): the part of the logits of p(c | x, y) that all classes share
    given_class: Tensor  # (N, L, T): p(c | x, y)
    if_one: Tensor  # (N, L, T): the log-probability that the expert sets a bit to 1,
    if_zero: Tensor  # and to 0
    answers: Tensor  # (N, T): those that were given for good, and otherwise NaN
    of_class: Tensor  # (L, T): what being of a class adds to those logits
    error_rate: float

    def subset(self, rows: Tensor | slice) -> "Propagation":
        return self._each(lambda part: part[rows])

    def to(self, device: torch.device) -> "Propagation":
        return self._each(lambda part: part.to(device))

    def _each(self, change: Callable[[Tensor], Any]) -> "Propagation":
        tensors = {name: part for name, part in vars(self).items() if name not in _OF_ALL_IMAGES}
        return replace(self, **{name: change(part) for name, part in tensors.items()})

    def corrected(self, values: Tensor) -> "Propagation":
        return replace(self, answers=self.answers.where(values.isnan(), values))

    def classes(self, values: Tensor) -> Tensor:
        """p(y | x, answers), as (N, A, L), for A sets of answers that are NaN where not given."""
        ones = values.nan_to_num(0)
        zeros = 1 - values.nan_to_num(1)
        evidence = ones @ self.if_one.mT + zeros @ self.if_zero.mT
        return (self.class_scores[:, None] + evidence).softmax(dim=2)

    def probabilities(self, values: Tensor) -> Tensor:
        """The concepts (N, A, T) after each set of answers."""
        values = self.answers[:, None].where(values.isnan(), values)
        mixed = self.classes(values) @ self.given_class
        return mixed.where(values.isnan(), values)

    def information(self, method: ConceptMethod) -> Tensor:
        """The expected fall (N, K) in the entropy of p(y | x, answers), were each concept asked.

        That is the mutual information of class and answer, so it can be had the other way round:
        the entropy of the answer, less what would be left of it if the class were known.
        """
        classes = self.classes(self.answers[:, None])
        answered = self.if_one.exp()
        left = -classes @ (answered * self.if_one + (1 - answered) * self.if_zero)
        chance = classes @ answered
        is_binary = method.concepts.is_sigmoid
        entropy = torch.special.entr(chance) + torch.special.entr(1 - chance) * is_binary
        return method.concepts.total(entropy - left)[:, 0]


def propagation_of(
    bottleneck: MixtureBottleneck, pooled: Tensor, concepts: Layout, error_rate: float
) -> Propagation:
    """Take the mixture's factors from the summaries (N, D) of some images."""
    if not bottleneck.of_class.any():
        warnings.warn(
            "This model's concepts were learned without the class, so no answer moves another.",
            stacklevel=2,
        )
    class_scores = pooled @ bottleneck.probe_weight.T + bottleneck.probe_bias
    of_image = bottleneck.of_image(pooled, class_scores)
    given_class = bottleneck.layout.probabilities(of_image[:, None] + bottleneck.of_class)

    # An expert who errs names any other value. Of several values, only the one named is evidence.
    widths = concepts.spread(concepts.membership.sum(dim=0))
    true = given_class / concepts.spread(concepts.total(given_class)).where(~concepts.is_sigmoid, 1)
    answered = (1 - error_rate) * true + error_rate * (1 - true) / (widths - 1).clamp(min=1)
    answered = answered.clamp(_TINY, 1 - _TINY)
    if_one = answered.log()
    if_zero = (1 - answered).log() * concepts.is_sigmoid
    unanswered = torch.full_like(of_image, torch.nan)
    return Propagation(
        class_scores,
        of_image,
        given_class,
        if_one,
        if_zero,
        unanswered,
        bottleneck.of_class,
        error_rate,
    )
