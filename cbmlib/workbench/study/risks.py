"""What the predicted risks are worth: ranking, calibration and net benefit."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from cbmlib.metrics.clinical import name_of, wilson
from cbmlib.metrics.predictions import Predictions

_RISK_GROUPS = 10
_FEWEST_IN_A_RISK_GROUP = 15
_FEWEST_FOR_A_LINE = 10  # cases of each kind
_THRESHOLDS = np.arange(2, 92, 2) / 100


def roc(cases: Predictions) -> pd.DataFrame:
    false_alarms, found, thresholds = roc_curve(cases.truth, cases.risk)
    name = name_of(cases.positive or 0, cases.data.classes)
    columns = {"threshold": thresholds.clip(max=1), "sensitivity": found}
    return pd.DataFrame({"class": name, **columns, "specificity": 1 - false_alarms})


def risk_groups(cases: Predictions, repeats: int = 1) -> pd.DataFrame:
    """`predicted` against `observed` risk, with its interval, in groups of about equal size."""
    truth = cases.truth
    risk = cases.risk
    table = []
    for rows in by_risk(risk, repeats):
        ends = wilson(truth[rows], cases.data.patient_ids[rows], inflation=cases.inflation)
        table.append([rows.sum() / repeats, risk[rows].mean(), truth[rows].mean(), *ends])
    return pd.DataFrame(table, columns=["images", "predicted", "observed", "low", "high"])


def by_risk(risk: np.ndarray, repeats: int = 1) -> list[np.ndarray]:
    count = int(np.clip(len(risk) // repeats // _FEWEST_IN_A_RISK_GROUP, 2, _RISK_GROUPS))
    group = np.quantile(risk, np.arange(1, count) / count).searchsorted(risk)
    return [group == each for each in np.unique(group)]


def calibration_line(cases: Predictions, repeats: int = 1) -> dict[str, float]:
    """The slope of the outcome's log-odds on the predicted ones, and the intercept at slope 1.

    They are empty if there are too few cases, or if the risks separate them and no slope is best.
    """
    truth = cases.truth
    predicted = logit(cases.risk.clip(1e-9, 1 - 1e-9))
    if min(truth.sum(), (~truth).sum()) < _FEWEST_FOR_A_LINE * repeats:
        return {}
    ours = predicted[truth]
    others = predicted[~truth]
    if ours.min() >= others.max() or others.min() >= ours.max():
        return {}
    slope = LogisticRegression(C=1e9, tol=1e-8).fit(predicted[:, None], truth).coef_.item()
    intercept = brentq(lambda shift: expit(predicted + shift).mean() - truth.mean(), -50, 50)
    return {"slope": slope, "intercept": intercept}


def decision_curve(cases: Predictions) -> pd.DataFrame:
    """The net benefit (Vickers and Elkin, 2006) of acting from each risk up, and of always acting.

    Who would act from a risk t up holds one false alarm to cost t / (1 - t) of a case found.
    """
    truth = cases.truth
    called = cases.risk >= _THRESHOLDS[:, None]
    cost = _THRESHOLDS / (1 - _THRESHOLDS)
    model = (called & truth).mean(axis=1) - cost * (called & ~truth).mean(axis=1)
    always = truth.mean() - cost * (~truth).mean()
    return pd.DataFrame({"threshold": _THRESHOLDS, "model": model, "always": always, "never": 0.0})
