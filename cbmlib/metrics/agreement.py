"""How far a model agrees with a reader, and readers with one another."""

import numpy as np
import pandas as pd

from cbmlib.data.schema import MISSING, Schema

GRADE_METRICS = {"concept_kappa": (-1, 1), "concept_mean_error": (0, np.inf)}  # with their bounds


def with_readers(called: np.ndarray, readings: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """The `kappa` and `mean_error` of one concept's codes (N,) with each of its readings (N, R).

    There is a row for each resample in `weights`, which says how often it holds each image.
    """
    return _agreement(np.broadcast_to(called[:, None], readings.shape), readings, weights)


def between_readers(readings: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """The same over all pairs of readers. Who reads first does not matter."""
    one, other = np.nonzero(~np.eye(readings.shape[1], dtype=bool))
    return _agreement(readings[:, one], readings[:, other], weights)


@np.errstate(invalid="ignore", divide="ignore")
def _agreement(one: np.ndarray, other: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """Cohen's kappa with quadratic weights, which for yes and no is the plain one."""
    is_pair = (one != MISSING) & (other != MISSING)

    def mean(values: np.ndarray) -> np.ndarray:
        return weights @ (values * is_pair).sum(axis=1) / (weights @ is_pair.sum(axis=1))

    by_chance = mean(one**2) + mean(other**2) - 2 * mean(one) * mean(other)
    kappa = 1 - mean((one - other) ** 2) / np.where(by_chance > 1e-12, by_chance, np.nan)
    return pd.DataFrame({"kappa": kappa, "mean_error": mean(np.abs(one - other))})


def median_grade(readings: np.ndarray) -> np.ndarray:
    """The guess (N,) with the least mean error of those that see no image."""
    given = np.sort(readings[readings != MISSING])
    return np.full(len(readings), given[len(given) // 2] if len(given) else MISSING)


def resampled_grade_scores(
    schema: Schema, called: np.ndarray, readings: np.ndarray, weights: np.ndarray
) -> pd.DataFrame:
    """GRADE_METRICS for each resample, as means over the ordered concepts."""
    graded = np.flatnonzero(schema.ordered)
    tables = [with_readers(called[:, k], readings[:, :, k], weights) for k in graded]
    if not tables:
        return pd.DataFrame(index=range(len(weights)))
    return pd.concat(tables).groupby(level=0).mean().add_prefix("concept_")


def grade_scores(
    schema: Schema, called: np.ndarray, readings: np.ndarray, labels: np.ndarray
) -> dict[str, float]:
    """GRADE_METRICS of codes (N, K) with their floors, and `between_readers_kappa`."""
    graded = np.flatnonzero(schema.ordered)
    guesses = {"": called, "floor_": called.copy(), "class_floor_": called.copy()}
    for k in graded:
        guesses["floor_"][:, k] = median_grade(readings[:, :, k])
        for rows in (labels == label for label in np.unique(labels)):
            guesses["class_floor_"][rows, k] = median_grade(readings[rows, :, k])
    once = np.ones((1, len(called)))
    scores = {
        prefix + str(name): value
        for prefix, codes in guesses.items()
        for name, value in resampled_grade_scores(schema, codes, readings, once).iloc[0].items()
    }
    kappas = pd.Series([between_readers(readings[:, :, k], once)["kappa"][0] for k in graded])
    scores["between_readers_kappa"] = kappas.mean()
    return {name: float(value) for name, value in scores.items() if not np.isnan(value)}
