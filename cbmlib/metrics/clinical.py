"""The scores of a diagnostic test for one positive class, and the threshold that they rest on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import norm
from sklearn.metrics import brier_score_loss, roc_curve

from cbmlib.errors import InputError, check_choice


@dataclass(frozen=True)
class Decision:
    """How class probabilities become a diagnosis. Without a threshold, the likeliest class wins.

    Attributes:
        positive: The position of the class that the test looks for, if one is named.
        threshold: From this probability up, the diagnosis is the positive class.
        sensitivity: The sensitivity that the threshold was chosen to reach.
    """

    positive: int | None = None
    threshold: float | None = None
    sensitivity: float | None = None

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """Probabilities (..., L) to classes (...)."""
        if self.positive is None or self.threshold is None:
            return probabilities.argmax(axis=-1)
        others = probabilities.copy()
        others[..., self.positive] = -1
        passes = probabilities[..., self.positive] >= self.threshold
        return np.where(passes, self.positive, others.argmax(axis=-1))

    def about(self, positive: object, classes: Sequence[str]) -> "Decision":
        """This rule, for scoring the class of that name. None leaves it as it is."""
        if positive is None:
            return self
        names = [str(name).casefold() for name in classes]
        check_choice("positive class", str(positive).strip().casefold(), names)
        position = names.index(str(positive).strip().casefold())
        if self.threshold is not None and self.positive not in (None, position):
            raise InputError(
                f"The model's threshold was chosen for {classes[self.positive or 0]!r}. Score that "
                "class, or train again."
            )
        return Decision(position, self.threshold, self.sensitivity)

    def tuned(self, labels: np.ndarray, probabilities: np.ndarray) -> "Decision":
        """Choose the highest threshold that reaches the sensitivity on these held-out images."""
        if self.sensitivity is None:
            return self
        check_both_kinds(labels, self)
        found, cuts = roc_curve(
            labels == self.positive, probabilities[:, self.positive], drop_intermediate=False
        )[1:]
        first = int(np.argmax(found >= self.sensitivity - 1e-9))
        # Halfway to the next score down, so that no rounding can lose the last case.
        threshold = (cuts[first] + np.append(cuts, 0)[first + 1]) / 2
        return Decision(self.positive, float(threshold), self.sensitivity)


def plan_decision(positive: object, sensitivity: float | None, classes: Sequence[str]) -> Decision:
    """What the arguments `positive` and `sensitivity` ask for, before any threshold is chosen."""
    if sensitivity is not None and not 0 < sensitivity <= 1:
        raise InputError(f"The sensitivity must be above 0 and at most 1, not {sensitivity}.")
    if sensitivity is not None and positive is None:
        names = ", ".join(map(str, classes[:5]))
        raise InputError(f"A sensitivity needs its class. Name the positive one, from: {names}.")
    return Decision(sensitivity=sensitivity).about(positive, classes)


def check_both_kinds(labels: np.ndarray, decision: Decision) -> None:
    if decision.sensitivity is not None and len(set(labels == decision.positive)) < 2:
        raise InputError(
            "The threshold is chosen on validation images, and those need both positive and "
            "negative cases. Add images, or ask for no sensitivity."
        )


def proportions(truth: np.ndarray, called: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Give the rows that count towards each clinical score, and which rows are right."""
    among = {"sensitivity": truth, "specificity": ~truth, "ppv": called, "npv": ~called}
    return {name: (rows, truth == called) for name, rows in among.items()}


def clinical_scores(truth: np.ndarray, called: np.ndarray, risk: np.ndarray) -> dict[str, float]:
    """Score cases by whether each is positive, whether it was called so, and its probability.

    The floors are those of calling as many cases positive at random, with the prevalence as every
    case's risk. A score with no case to rest on is left out.
    """
    prevalence, rate = truth.mean(), called.mean()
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


def wilson(right: np.ndarray, patients: np.ndarray, level: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for a share of rows. Unlike a bootstrap, it stays honest at 20 of 20.

    Rows of one patient tend to agree, so they count as fewer: as many independent rows as would
    give the same variance. With one row for each patient, that is all of them.
    """
    _, patient_ids = np.unique(patients, return_inverse=True)
    share, count = right.mean(), len(right)
    variance = np.square(np.bincount(patient_ids, right - share)).sum() / count**2
    if share in (0, 1):
        count = patient_ids.max() + 1
    elif variance > 0:
        count = min(count, share * (1 - share) / variance)
    z = norm.ppf((1 + level) / 2)
    middle = share + z**2 / (2 * count)
    reach = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    low, high = np.clip(np.array([middle - reach, middle + reach]) / (1 + z**2 / count), 0, 1)
    return float(low), float(high)
