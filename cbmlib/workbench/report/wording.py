"""What a clinician calls each score, class and baseline, and how a figure is written."""

import numpy as np
import pandas as pd

from cbmlib.metrics.clinical import Positive
from cbmlib.workbench.study.held_out import Evaluation
from cbmlib.workbench.tables.words import count

TITLES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value (PPV)",
    "npv": "Negative predictive value (NPV)",
    "positive_auroc": "AUROC of the positive class",
    "class_accuracy": "Accuracy of the diagnosis",
    "class_balanced_accuracy": "Balanced accuracy of the diagnosis",
    "class_auroc": "AUROC of the diagnosis",
    "brier": "Brier score (lower is better)",
    "calibration_slope": "Calibration slope (ideally 1)",
    "calibration_intercept": "Calibration intercept (ideally 0)",
    "concept_value_accuracy": "Accuracy of the findings",
    "concept_balanced_accuracy": "Balanced accuracy of the findings",
    "concept_auroc": "AUROC of the findings",
    "concept_auroc_within_class": "AUROC of the findings within a class",
    "concept_macro_f1": "Macro-F1 of the findings",
    "concept_kappa": "Quadratic kappa of the grades",
    "concept_mean_error": "Mean error in grades (lower is better)",
}
_NO_SHARES = ("brier", "concept_kappa", "concept_mean_error")
_LOSSES = ("brier", "concept_mean_error")
SIDES = {
    "model": "the model",
    "regression": "a tuned regression on its features",
    "predicted class": "the findings of its predicted class",
    "covariates": "the clinical variables alone",
    "joined": "the model joined with the clinical variables",
}
PARTS = {
    "border": "the whole border",
    "without lesion": "all but the lesion",
    **{side: f"the {side} of the border" for side in ("top", "bottom", "left", "right")},
    "size": "the image's width and height",
}


def percent(share: float) -> str:
    return "–" if pd.isna(share) else f"{100 * share:.1f}%"


def number(cases: float) -> str:
    """A count, which may be a mean over repeats."""
    return f"{round(cases, 1):,g}"


def shown(metric: str, value: float) -> str:
    """A score that is no share is never written as one."""
    if metric.startswith("calibration") and pd.notna(value):
        return f"{value:z.2f}"
    return f"{value:z.3f}" if metric in _NO_SHARES and pd.notna(value) else percent(value)


def gained(metric: str, difference: float) -> str:
    """A difference of two scores, in points if they are shares."""
    if pd.isna(difference):
        return "–"
    return f"{difference:+z.3f}" if metric in _NO_SHARES else f"{100 * difference:+z.1f}"


def span(metric: str, low: float, high: float, difference: bool = False) -> str:
    write = gained if difference else shown
    return "too few cases" if pd.isna(low) else f"{write(metric, low)} to {write(metric, high)}"


def named(label: object) -> str:
    """A class's name, in a form that cannot be taken for a count."""
    return f"class {label}" if str(label).lstrip("+-.")[:1].isdigit() else str(label)


def positive_of(evaluation: Evaluation) -> str | None:
    return None if evaluation.positive is None else classes_named(evaluation, evaluation.positive)


def classes_named(evaluation: Evaluation, positions: Positive) -> str:
    names = [str(evaluation.data.classes[each]) for each in np.atleast_1d(positions)]
    return named(" or ".join([", ".join(names[:-1]), names[-1]] if names[1:] else names))


def scored_cases(evaluation: Evaluation) -> str:
    """How many cases the scores of the diagnosis rest on, as in "252 images"."""
    units = evaluation.data.units
    return count(len(evaluation.data), "image") if units is None else count(len(set(units)), "case")


def titles(evaluation: Evaluation) -> dict[str, str]:
    if len(evaluation.data.classes) == 2:
        return TITLES
    own = {"class_auroc": "Mean AUROC of each class against the rest"}
    return TITLES | own | {"positive_auroc": f"AUROC of {positive_of(evaluation)} against the rest"}


def in_order(table: pd.DataFrame | None) -> pd.DataFrame:
    """Those rows of a table of scores that a reader is shown."""
    if table is None:
        return pd.DataFrame()
    return table.reindex([name for name in TITLES if name in table.index]).rename_axis("metric")


def as_columns(table: pd.DataFrame | None) -> str:
    """Print scores that have their intervals in columns such as `before_low` and `before_high`."""
    table = in_order(table)
    cells = {
        side: [
            f"{shown(metric, row[side])} ({span(metric, row[f'{side}_low'], row[f'{side}_high'])})"
            for metric, row in zip(table.index, table.to_dict("records"), strict=True)
        ]
        for side in table.columns[::3]
    }
    return pd.DataFrame(cells, list(table.index)).to_string()


def titled(
    scores: pd.DataFrame, evaluation: Evaluation, folds: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The scores in a reader's order and words, with their mean and spread over any folds.

    `concept_accuracy` is left out. It counts one-hot bits, which flatters a concept with several
    values, and with yes/no concepts alone it equals the accuracy of the findings.
    """
    table = in_order(scores)
    table.insert(0, "title", [titles(evaluation)[name] for name in table.index])
    # The baseline of the within-class AUROC is not a guess, but the predicted class's findings.
    floors = table.columns.str.startswith("floor")
    table.loc[table.index == "concept_auroc_within_class", floors] = np.nan
    table["verdict"] = [verdict(str(name), row) for name, row in table.iterrows()]
    if folds is not None and len(folds):
        table["fold mean"] = folds.mean()
        table["fold sd"] = folds.std()
    return table


def verdict(metric: str, row: pd.Series) -> str:
    """Whether the whole interval is better than each floor. Only `scores.csv` has it."""
    if pd.isna(row["low"]) or pd.isna(row["floor"]):
        return "" if pd.isna(row["floor"]) else "cannot tell"
    sign, worst = (-1, row["high"]) if metric in _LOSSES else (1, row["low"])
    if sign * worst <= sign * row["floor"]:
        return "not shown"
    if sign * worst <= sign * row.get("floor given the class", float("nan")):
        return "not shown, if the guess knows the class"
    return "yes"
