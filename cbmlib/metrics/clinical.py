"""The scores of a diagnostic test for one positive class, and the threshold that they rest on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit
from scipy.stats import norm, rankdata
from sklearn.metrics import brier_score_loss

from cbmlib.errors import InputError, check_choice

Positive = int | Sequence[int]  # the position of the class that a test looks for, or of several
_ROUNDING = 1e-9
_TINY = 1e-15


def risk_of(probabilities: np.ndarray, positive: Positive) -> np.ndarray:
    """The probability (...) of the positive classes together, from those (..., L) of all."""
    return probabilities[..., np.atleast_1d(positive)].sum(axis=-1).clip(max=1)


def name_of(positive: Positive, classes: Sequence[object]) -> str:
    return " or ".join(str(classes[position]) for position in np.atleast_1d(positive))


@dataclass(frozen=True)
class Decision:
    """How class probabilities become a diagnosis. Without a threshold, the likeliest class wins.

    Attributes:
        positive: What the test looks for, if that is named.
        threshold: From this risk up, the diagnosis is the likeliest of the positive classes.
        sensitivity: What the threshold was chosen to reach. Without one, it is the mean risk.
        patients: On how many positive patients it was chosen, if that is known.
        chosen_on: What it was chosen on, in words.
    """

    positive: Positive | None = None
    threshold: float | None = None
    sensitivity: float | None = None
    patients: int | None = None
    chosen_on: str = "out-of-fold predictions"

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """Probabilities (..., L) to classes (...)."""
        if self.positive is None or self.threshold is None:
            return probabilities.argmax(axis=-1)
        is_positive = np.isin(range(probabilities.shape[-1]), self.positive)
        passes = risk_of(probabilities, self.positive) >= self.threshold
        return np.where(is_positive == passes[..., None], probabilities, -1).argmax(axis=-1)

    def certainty(self, probabilities: np.ndarray) -> np.ndarray:
        """How far each case (N, L) is from another diagnosis, as a difference of log-odds."""
        p = probabilities.clip(_TINY, 1 - _TINY)
        if self.positive is None or self.threshold is None:
            second, first = np.sort(np.log(p), axis=1)[:, -2:].T
            return first - second
        return np.abs(logit(risk_of(p, self.positive)) - logit(self.threshold))

    def at_mean_risk(self, probabilities: np.ndarray) -> "Decision":
        """Call a case positive if its risk is above the mean of these cases (N, L).

        For a calibrated model that mean is the prevalence, at which the sum of sensitivity and
        specificity is highest. It also follows a model whose risks all run too high or too low.
        """
        if self.positive is None:
            return self
        return replace(self, threshold=float(risk_of(probabilities, self.positive).mean()))

    def about(self, positive: object, classes: Sequence[str]) -> "Decision":
        """Name the class to score as `positive`, or several. None leaves this rule's own."""
        given = positive if isinstance(positive, list | tuple) else [positive]
        wanted = {str(name).strip().casefold() for name in given if name is not None}
        if not wanted:
            return self
        names = [str(name).casefold() for name in classes]
        for name in wanted:
            check_choice("positive class", name, names)
        if len(wanted) == len(names):
            raise InputError("Every class is named as positive. Leave the negative ones out.")
        positions = sorted(map(names.index, wanted))
        chosen = positions[0] if len(positions) == 1 else positions
        if self.sensitivity is not None and self.positive not in (None, chosen):
            raise InputError(
                f"The model's threshold was chosen for {name_of(self.positive or 0, classes)!r}. "
                "Score that class, or train again."
            )
        return replace(self, positive=chosen)

    def aimed_at(
        self, positive: object, sensitivity: float | None, classes: Sequence[str]
    ) -> "Decision":
        """A decision that has no threshold yet, and this one's aims unless others are given."""
        if positive is None and self.positive is not None:
            positive = [classes[position] for position in np.atleast_1d(self.positive)]
        wanted = self.sensitivity if sensitivity is None else sensitivity
        return plan_decision(positive, wanted, classes)

    def tuned(
        self, labels: np.ndarray, probabilities: np.ndarray, patients: np.ndarray | None = None
    ) -> "Decision":
        """Choose, on held-out cases, a threshold that reaches the sensitivity on new ones.

        A new case is equally likely to take any of m + 1 places among m known ones. So the k-th
        highest of their risks finds k / (m + 1) of new cases on average, and not k / m. Cases of
        one patient count as fewer, as far as their risks are alike.
        """
        if self.sensitivity is None or self.positive is None:
            return self
        risks = risk_of(probabilities, self.positive)
        truth = np.isin(labels, self.positive)
        if truth.all() or not truth.any():
            raise InputError("A threshold needs both positive and negative cases. Add patients.")
        own = (np.arange(len(labels)) if patients is None else patients)[truth]
        worth = _independent_cases(risks[truth], own)
        share = min(1, self.sensitivity * (worth + 1) / worth)
        last_found = np.sort(risks[truth])[-math.ceil(share * len(own) - _ROUNDING)]
        # Halfway to the next risk down, so that no rounding can lose the last case.
        threshold = (last_found + risks[risks < last_found].max(initial=0)) / 2
        return replace(self, threshold=float(threshold), patients=len(set(own)))

    def shortfall(self, subject: str = "The threshold") -> str | None:
        """A warning, if there were too few cases for any threshold to reach the sensitivity."""
        if self.sensitivity is None or self.patients is None:
            return None
        expected = self.patients / (self.patients + 1)
        if expected >= self.sensitivity - _ROUNDING:
            return None
        return (
            f"{subject} was chosen on {self.patients} positive patients, too few for a sensitivity "
            f"of {self.sensitivity:.0%}. It may be expected to find {expected:.0%} of new ones."
        )

    def check_support(self, labels: np.ndarray, patients: np.ndarray) -> None:
        """Refuse a sensitivity that no threshold on these patients can be expected to reach."""
        if self.sensitivity is None or self.positive is None:
            return
        count = len(set(patients[np.isin(labels, self.positive)]))
        needed = math.ceil(self.sensitivity / (1 - self.sensitivity) - _ROUNDING)
        if count < needed:
            raise InputError(
                f"A sensitivity of {100 * self.sensitivity:g}% needs {needed} positive patients to "
                f"choose its threshold on, and there are {count}. They allow at most "
                f"{100 * count // (count + 1)}%. Ask for that, or add patients."
            )


def _independent_cases(risks: np.ndarray, patients: np.ndarray) -> float:
    """How many these cases are worth, by the correlation of their ranks within patients."""
    _, of_case, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    ranks = rankdata(risks)
    if len(sizes) == len(risks) or not ranks.var():
        return len(sizes)
    means = np.bincount(of_case, ranks) / sizes
    within = np.square(ranks - means[of_case]).sum() / (len(risks) - len(sizes))
    correlation = max(0, 1 - within / ranks.var(ddof=1))
    return len(risks) / (1 + (sizes[of_case].mean() - 1) * correlation)


def plan_decision(positive: object, sensitivity: float | None, classes: Sequence[str]) -> Decision:
    """What the arguments `positive` and `sensitivity` ask for, before any threshold is chosen."""
    if sensitivity is not None and not 0 < sensitivity < 1:
        raise InputError(f"The sensitivity must be above 0 and below 1, not {sensitivity}.")
    decision = Decision(sensitivity=sensitivity).about(positive, classes)
    if sensitivity is not None and decision.positive is None:
        names = ", ".join(map(str, classes[:5]))
        raise InputError(f"A sensitivity needs its class. Name the positive one, from: {names}.")
    return decision


def proportions(truth: np.ndarray, called: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Give the rows that count towards each clinical score, and which rows are right."""
    among = {"sensitivity": truth, "specificity": ~truth, "ppv": called, "npv": ~called}
    return {name: (rows, truth == called) for name, rows in among.items()}


def clinical_scores(truth: np.ndarray, called: np.ndarray, risk: np.ndarray) -> dict[str, float]:
    """Score cases by whether each is positive, whether it was called so, and its probability.

    The floors are those of calling as many cases positive at random, with the prevalence as every
    case's risk. A score with no case to rest on is left out.
    """
    prevalence = truth.mean()
    rate = called.mean()
    floors = {
        "sensitivity": rate,
        "specificity": 1 - rate,
        "ppv": prevalence,
        "npv": 1 - prevalence,
    }
    scores: dict[str, float] = {}
    for name, (rows, right) in proportions(truth, called).items():
        if rows.any():
            scores |= {name: right[rows].mean(), f"floor_{name}": floors[name]}
    scores["brier"] = brier_score_loss(truth, risk, pos_label=True)
    scores["floor_brier"] = prevalence * (1 - prevalence)
    return {name: float(value) for name, value in scores.items()}


def wilson(
    right: np.ndarray, patients: np.ndarray, level: float = 0.95, inflation: float = 1.0
) -> tuple[float, float]:
    """Wilson's interval for a share of rows, whose variance is `inflation` times the usual.

    Rows of one patient tend to agree, so they count as fewer: as many independent rows as would
    give the same variance. With one row for each patient, that is all of them.
    """
    _, patient_ids = np.unique(patients, return_inverse=True)
    share = right.mean()
    count = len(right)
    variance = np.square(np.bincount(patient_ids, right - share)).sum() / count**2
    if share in (0, 1):
        count = patient_ids.max() + 1
    elif variance > 0:
        count = min(count, share * (1 - share) / variance)
    return score_interval(share, count / inflation, norm.ppf((1 + level) / 2))


def score_interval(share: float, count: float, z: float) -> tuple[float, float]:
    """The shares from which this one lies within z standard errors. It has a width even at 100%."""
    middle = share + z**2 / (2 * count)
    scale = 1 + z**2 / count
    reach = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    low = float((middle - reach) / scale)
    high = float((middle + reach) / scale)
    return (low if share > 0 else 0.0), (high if share < 1 else 1.0)  # exactly, despite rounding
