"""What the predicted risks are worth: ranking, calibration and net benefit."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from cbmlib.metrics.clinical import name_of, wilson
from cbmlib.metrics.intervals import draw_patients, margin
from cbmlib.metrics.predictions import Predictions

_RISK_GROUPS = 10
_FEWEST_IN_A_RISK_GROUP = 15
_FEWEST_FOR_A_LINE = 10  # cases of each kind
_FEWEST_FOR_ITS_INTERVAL = 20  # on fewer, a sandwich variance is too small
_THRESHOLDS = np.arange(2, 92, 2) / 100


def with_risks(cases: Predictions) -> Predictions | None:
    """The cases, if they are of both kinds. Of two classes, the second is positive by default."""
    if cases.positive is None and len(cases.data.classes) == 2:
        cases = replace(cases, positive=1)
    return cases if cases.positive is not None and len(set(cases.truth)) > 1 else None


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


def calibration_line(cases: Predictions) -> dict[str, float]:
    """The slope of the outcome's log-odds on the predicted ones, and the intercept at slope 1.

    Each has its interval, as `slope_low` and so on, from the sandwich variance over patients.
    They are empty if there are too few cases, or if the risks separate them and no slope is best.
    """
    truth = cases.truth
    predicted = logit(cases.risk.clip(1e-9, 1 - 1e-9))
    repeats = len(truth) / len(set(cases.data.ids)) if cases.folds is not None else 1
    fewest = min(truth.sum(), (~truth).sum()) / repeats
    if fewest < _FEWEST_FOR_A_LINE:
        return {}
    ours = predicted[truth]
    others = predicted[~truth]
    if ours.min() >= others.max() or others.min() >= ours.max():
        return {}
    line = LogisticRegression(C=1e9, tol=1e-8).fit(predicted[:, None], truth)
    intercept = brentq(lambda shift: expit(predicted + shift).mean() - truth.mean(), -50, 50)
    ones = np.ones((len(truth), 1))
    fits = {
        "slope": (
            line.coef_.item(),
            np.c_[ones, predicted],
            line.decision_function(predicted[:, None]),
        ),
        "intercept": (intercept, ones, predicted + intercept),
    }
    values: dict[str, float] = {}
    for name, (value, inputs, fitted) in fits.items():
        reach = _margin_of_last_weight(inputs, expit(fitted), cases)
        if fewest < _FEWEST_FOR_ITS_INTERVAL:
            reach = np.nan
        values |= {name: value, f"{name}_low": value - reach, f"{name}_high": value + reach}
    return values


def _margin_of_last_weight(inputs: np.ndarray, fitted: np.ndarray, cases: Predictions) -> float:
    """Of a logistic regression. One Newton step tells where each resample would move the weight."""
    curvature = inputs.T * (fitted * (1 - fitted)) @ inputs
    influence = inputs @ np.linalg.pinv(curvature)[-1] * (cases.truth - fitted)
    patients = cases.data.patient_ids
    drawn = draw_patients(patients.max() + 1)[:, patients] @ influence
    return margin(pd.Series(drawn), cases.support("brier"), cases.inflation)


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
