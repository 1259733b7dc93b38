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

from cbmlib.errors import InputError
from cbmlib.methods.base import ConceptMethod
from cbmlib.methods.recipe import Recipe

ERROR_RATE = 0.05  # of the expert's answers, unless another is given
_TINY = 1e-6


@dataclass(frozen=True, eq=False)
class Propagation:
    """The two factors of the mixture for N images, and what an answer says of their classes."""

    class_scores: Tensor  # (N, L): the logits of p(y | x)
    of_image: Tensor  # (N, T): the part of the logits of p(c | x, y) that all classes share
    given_class: Tensor  # (N, L, T): p(c | x, y)
    if_one: Tensor  # (N, L, T): the log-probability that the expert sets a bit to 1,
    if_zero: Tensor  # and to 0
    answers: Tensor  # (N, T): those that were given for good, and otherwise NaN
    error_rate: float

    def subset(self, rows: Tensor | slice) -> "Propagation":
        return self._each(lambda part: part[rows])

    def to(self, device: torch.device) -> "Propagation":
        return self._each(lambda part: part.to(device))

    def _each(self, change: Callable[[Tensor], Any]) -> "Propagation":
        tensors = {name: part for name, part in vars(self).items() if name != "error_rate"}
        return replace(self, **{name: change(part) for name, part in tensors.items()})

    def corrected(self, values: Tensor) -> "Propagation":
        return replace(self, answers=self.answers.where(values.isnan(), values))

    def classes(self, values: Tensor) -> Tensor:
        """p(y | x, answers), as (N, A, L), for A sets of answers that are NaN where not given."""
        ones, zeros = values.nan_to_num(0), 1 - values.nan_to_num(1)
        evidence = ones @ self.if_one.mT + zeros @ self.if_zero.mT
        return (self.class_scores[:, None] + evidence).softmax(dim=2)

    def probabilities(self, values: Tensor, method: ConceptMethod) -> Tensor:
        """The concepts (N, A, T) after each set of answers."""
        values = self.answers[:, None].where(values.isnan(), values)
        mixed = self.classes(values) @ self.given_class
        # The lean towards rare values, as in `encode`. On logits it would take far longer.
        leaned, layout = mixed * method.base_logits.exp(), method.layout
        moved = leaned / (1 + layout.spread(layout.total(leaned - mixed)))
        return moved.where(values.isnan(), values)

    def information(self, method: ConceptMethod) -> Tensor:
        """The expected fall (N, K) in the entropy of p(y | x, answers), were each concept asked.

        That is the mutual information of class and answer, so it can be had the other way round:
        the entropy of the answer, less what would be left of it if the class were known.
        """
        classes, said = self.classes(self.answers[:, None]), self.if_one.exp()
        left = -classes @ (said * self.if_one + (1 - said) * self.if_zero)
        chance, is_binary = classes @ said, method.concepts.is_sigmoid
        entropy = torch.special.entr(chance) + torch.special.entr(1 - chance) * is_binary
        return method.concepts.total(entropy - left)[:, 0]


def propagation_of(method: Recipe, summaries: list[Tensor], error_rate: float) -> Propagation:
    """Take the mixture's factors from the features of N images, which come in chunks."""
    bottleneck, pooled = method.bottleneck, torch.cat([method.pool(each) for each in summaries])
    class_scores = pooled @ bottleneck.probe_weight.T + bottleneck.probe_bias
    of_image = bottleneck.of_image(pooled, class_scores)
    given_class = method.layout.probabilities(of_image[:, None] + bottleneck.of_class)

    # An expert who errs names any other value. Of several values, only the one named is evidence.
    concepts = method.concepts
    widths = concepts.spread(concepts.membership.sum(dim=0))
    true = given_class / concepts.spread(concepts.total(given_class)).where(~concepts.is_sigmoid, 1)
    said = (1 - error_rate) * true + error_rate * (1 - true) / (widths - 1).clamp(min=1)
    said = said.clamp(_TINY, 1 - _TINY)
    if_one, if_zero = said.log(), (1 - said).log() * concepts.is_sigmoid
    unanswered = torch.full_like(of_image, torch.nan)
    return Propagation(class_scores, of_image, given_class, if_one, if_zero, unanswered, error_rate)


def able_to_propagate(method: ConceptMethod, name: str) -> Recipe:
    """Refuse any method but the recipe, and warn of one whose concepts ignore the class."""
    if not isinstance(method, Recipe):
        raise InputError(
            f"Only the recipe can propagate an answer, since {name} does not model how the "
            "concepts go with each class. Leave propagate out, or train the recipe."
        )
    if not method.bottleneck.of_class.any():
        message = (
            "This model's concepts were learned without the class, so no answer moves another."
        )
        warnings.warn(message, stacklevel=2)
    return method
