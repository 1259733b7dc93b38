"""Correct a model's class probabilities for another clinic, with a slope and intercepts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from cbmlib.metrics.predictions import by_unit

# The standard deviations of the priors, which keep a fit on few patients near no change.
_OF_LOG_SLOPE = 0.5
_OF_INTERCEPTS = 1.0


@dataclass(frozen=True)
class Calibration:
    """New class logits are `slope` times the old ones, plus an intercept for each class.

    With two classes this is logistic recalibration, which keeps the order of the risks.
    """

    slope: float = 1.0
    intercepts: Sequence[float] = (0.0,)

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits + np.asarray(self.intercepts)

    def probabilities(self, logits: np.ndarray, units: Sequence[str] | None) -> np.ndarray:
        """Those (N, L) of each image's case."""
        return by_unit(softmax(self(logits), axis=1), units)

    @classmethod
    def fitted(
        cls,
        logits: np.ndarray,
        labels: np.ndarray,
        patients: np.ndarray,
        units: Sequence[str] | None = None,
    ) -> Calibration:
        """The likeliest one for these images. All together count as much as their patients do."""
        weights = np.ones(len(labels))
        if units is not None:
            _, cases, views = np.unique(np.asarray(units), return_inverse=True, return_counts=True)
            weights /= views[cases]
        weights *= len(set(patients)) / weights.sum()
        deviations = np.r_[_OF_LOG_SLOPE, np.full(logits.shape[1], _OF_INTERCEPTS)]

        def of(values: np.ndarray) -> Calibration:
            return cls(float(np.exp(values[0])), values[1:].tolist())

        def loss(values: np.ndarray) -> float:
            right = of(values).probabilities(logits, units)[np.arange(len(labels)), labels]
            return np.square(values / deviations).sum() / 2 - weights @ np.log(right + 1e-300)

        return of(minimize(loss, np.zeros(len(deviations)), method="L-BFGS-B").x)
