"""Intervals that keep their promise on few cases, and after cross-validation.

A bootstrap of the patients gives a score's variance. Its percentiles would be too close together
on few cases, so the variance goes into Wilson's formula instead, with Student's t for z.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from cbmlib.metrics.clinical import score_interval

DRAWS = 500
LEVEL = 0.95
FEWEST_PATIENTS = 10
_FEWEST_DEGREES = 3
_BEYOND_LUCK = 0.99
_TINY = 1e-12


class Support(NamedTuple):
    """How much evidence a score rests on."""

    cases: float  # it is never surer than a share of so many independent cases
    degrees: float  # of freedom of its variance


def draw_patients(count: int, draws: int = DRAWS, seed: int = 0) -> np.ndarray:
    """Draw R resamples, and say how often each patient is in each: (R, count)."""
    random = np.random.default_rng(seed)
    return random.multinomial(count, np.full(count, 1 / count), draws).astype(float)


def cross_validation_inflation(patients: int) -> float:
    """How many times the bootstrap's variance that of a cross-validated score is.

    Out-of-fold predictions are correlated, since each case also trains the others' models (Bates et
    al., 2024). On pure noise that doubles the variance. On few cases the final model also differs
    more from the folds' models, and the second term, which was chosen by simulation, allows for it.
    """
    return 2 + 50 / patients


def paired_inflation(one: pd.Series, other: pd.Series, auroc: float, patients: int) -> float:
    """The same for a real gain of one resampled score over another. The better has this AUROC.

    Only the part of the predictions that was learned from noise is correlated. That part is large
    where the signal is weak, or where the sides have little in common. The formula is our own, and
    was chosen by simulation.
    """
    weakness = 2 * (1 - auroc)
    unshared = (one - other).var() / (one.var() + other.var() + _TINY)
    return 1 + np.fmin(1, weakness + unshared**2) + 10 / patients


def between_models(
    by_fold: pd.DataFrame, drawn: pd.DataFrame, folds: float, patients: int, stable: bool = False
) -> pd.Series:
    """What the folds' scores vary by beyond their luck, as a multiple of the bootstrap's variance.

    The final model is one more of their kind, and may differ from them by as much. Five folds say
    little of a variance, so for `stable` training it counts only if luck can hardly explain it.
    """
    variance = drawn.var() + 1 / patients**2  # one patient's worth, or a perfect score has none
    ratio = by_fold.var() / variance / folds  # which luck alone puts near 1
    degrees = len(by_fold) - 1
    limit = stats.chi2.ppf(_BEYOND_LUCK, degrees) / max(degrees, 1) if stable else 1
    return (folds * (ratio - 1)).where(ratio > limit, 0)


def support_of(values: np.ndarray, patients: np.ndarray) -> Support:
    """That of a score in which the rows of each value count as much as those of another.

    The rarest values decide it. The degrees of freedom are Welch and Satterthwaite's.
    """
    sizes = pd.Series(patients).groupby(values).nunique().to_numpy()
    if len(set(patients)) < FEWEST_PATIENTS:
        return Support(0, 0)
    variance = np.sum(1 / sizes)
    degrees = variance**2 / np.sum(1 / sizes**2 / np.maximum(sizes - 1, 1))
    return Support(len(sizes) ** 2 / variance, degrees)


def around(
    score: float, drawn: pd.Series, support: Support, inflation: float, level: float = LEVEL
) -> tuple[float, float]:
    """The interval of a score from 0 to 1. It is NaN if there is too little to go on."""
    if support.degrees < _FEWEST_DEGREES or np.isnan(score) or drawn.count() < 2:
        return np.nan, np.nan
    count = support.cases
    if 0 < score < 1 and drawn.var() > 0:
        count = min(count, score * (1 - score) / drawn.var())
    return score_interval(score, count / inflation, stats.t.ppf((1 + level) / 2, support.degrees))


def around_difference(
    difference: float, drawn: pd.Series, support: Support, inflation: float
) -> tuple[float, float]:
    """The 95% interval of a paired difference between two scores."""
    reach = margin(drawn, support, inflation)
    low, high = np.clip([difference - reach, difference + reach], -1, 1)
    return low, high


def margin(drawn: pd.Series, support: Support, inflation: float, level: float = LEVEL) -> float:
    """Half of a symmetric interval, for a difference or a score that is no share.

    Two sides may agree on every case at hand, and still differ on the next. So the variance
    includes that of one more case on which they disagree.
    """
    if support.degrees < _FEWEST_DEGREES or drawn.count() < 2:
        return np.nan
    variance = inflation * (drawn.var() + 1 / support.cases**2)
    return float(stats.t.ppf((1 + level) / 2, support.degrees) * variance**0.5)
