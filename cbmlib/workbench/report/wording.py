"""What a clinician calls each score, and whether it is better than a guess."""

import pandas as pd

from cbmlib.data.schema import Schema

TITLES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value (PPV)",
    "npv": "Negative predictive value (NPV)",
    "class_accuracy": "Accuracy of the diagnosis",
    "class_balanced_accuracy": "Balanced accuracy of the diagnosis",
    "class_auroc": "AUROC of the diagnosis",
    "brier": "Brier score (lower is better)",
    "concept_value_accuracy": "Accuracy of the findings",
    "concept_balanced_accuracy": "Balanced accuracy of the findings",
    "concept_auroc": "AUROC of the findings",
    "concept_auroc_within_class": "AUROC of the findings within a class",
    "concept_macro_f1": "Macro-F1 of the findings",
}


def titled(scores: pd.DataFrame, folds: pd.DataFrame | None = None) -> pd.DataFrame:
    """The scores in a reader's order and words, with their mean and spread over any folds.

    `concept_accuracy` is left out. It counts one-hot bits, which flatters a concept with several
    values, and with yes/no concepts alone it equals the accuracy of the findings.
    """
    table = scores.reindex([name for name in TITLES if name in scores.index]).rename_axis("metric")
    table.insert(0, "title", [TITLES[name] for name in table.index])
    table["verdict"] = [verdict(str(name), row) for name, row in table.iterrows()]
    if folds is not None and len(folds):
        table["fold mean"], table["fold sd"] = folds.mean(), folds.std()
    return table


def verdict(metric: str, row: pd.Series) -> str:
    """Whether the whole interval is better than each floor."""
    if pd.isna(row["low"]):
        return "cannot tell"
    if not (row["high"] < row["floor"] if metric == "brier" else row["low"] > row["floor"]):
        return "not shown"
    if row["low"] <= row.get("floor given the class", float("nan")):
        return "not shown, if the guess knows the class"
    return "yes"


def concepts_in_words(schema: Schema) -> list[str]:
    return [c.name if c.binary else f"{c.name} ({', '.join(c.values)})" for c in schema]
