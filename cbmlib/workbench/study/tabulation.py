"""A study's tables: who the cases are, and the scores by fold, by patient and by group."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.metrics.predictions import Predictions
from cbmlib.workbench.study.results import HeldOutResults


def characteristics(data: Dataset, variables: pd.DataFrame) -> pd.DataFrame:
    """A paper's Table 1, as text, with a column for all cases and one for each class.

    A case is described by the variables of its first image. A finding counts by image.
    """
    units = pd.Series(range(len(data)) if data.units is None else list(data.units))
    parts = [("All", np.ones(len(data), dtype=bool))]
    parts += [(str(name), data.labels == label) for label, name in enumerate(data.classes)]
    columns = []
    for _, rows in parts:
        firsts = rows & ~units.duplicated().to_numpy()
        cells = {"Images": f"{rows.sum():,}"}
        if data.units is not None:
            cells["Cases"] = f"{firsts.sum():,}"
        if data.patients is not None:
            cells["Patients"] = f"{len(set(data.patient_ids[rows])):,}"
        for name, values in variables.items():
            cells |= _describe(str(name), values.loc[list(data.ids)], firsts)
        if data.labeled.any():
            cells["Images with findings labelled"] = f"{(rows & data.labeled).sum():,}"
        for concept, column in zip(data.schema, data.concepts.T, strict=True):
            codes = column[rows]
            for code, title in concept.findings().items() if (column != MISSING).any() else []:
                cells[f"{title}, of those labelled"] = _share(codes[codes != MISSING] == code)
        columns.append(cells)
    return pd.DataFrame(columns, [name for name, _ in parts]).T


def _describe(name: str, values: pd.Series, rows: np.ndarray) -> dict[str, str]:
    own = values[rows]
    if isinstance(values.dtype, pd.CategoricalDtype):
        return {f"{name}: {each}": _share(own == each) for each in values.sort_values().unique()}
    low, median, high = own.quantile([0.25, 0.5, 0.75])
    cells = {
        f"{name}, median (quartiles)": "–"
        if pd.isna(median)
        else f"{median:g} ({low:g} to {high:g})"
    }
    return cells | ({f"{name}: not given": _share(own.isna())} if values.isna().any() else {})


def _share(holds: np.ndarray | pd.Series) -> str:
    return f"{holds.sum():,} ({holds.mean():.0%})" if len(holds) else "–"


def fold_scores(results: HeldOutResults, predictions: Predictions) -> pd.DataFrame:
    parts = pd.DataFrame({"repeat": results.repeat, "fold": results.fold})
    rows = {
        key: predictions.subset(part.index.to_numpy()).scores().to_frame()["score"]
        for key, part in parts.groupby(["repeat", "fold"])
    }
    return pd.DataFrame(rows).T.rename_axis(["repeat", "fold"])


def confusion(predictions: Predictions, repeats: int = 1) -> pd.DataFrame:
    """The true classes in rows and the diagnoses in columns, as a mean over the repeats."""
    classes = list(predictions.data.classes)
    counts = confusion_matrix(
        predictions.data.labels, predictions.predicted, labels=range(len(classes))
    )
    return pd.DataFrame(counts / repeats, classes, classes)


def by_patient(predictions: Predictions) -> Predictions:
    """One prediction for each patient in each repeat.

    With a positive class, a patient is positive if any of their cases is, and is called so if any
    case is. Their risk is that of their riskiest case. Otherwise the probabilities are averaged,
    and the true class is that of most of their cases.
    """
    data = predictions.data
    rows = []
    labels = []
    probabilities = []
    predicted = []
    truth = predictions.truth
    called = predictions.called
    risk = predictions.risk
    folds = 0 if predictions.folds is None else predictions.folds
    keys = pd.DataFrame({"fold": folds, "patient": data.patient_ids})
    for own in map(np.asarray, keys.groupby(["fold", "patient"]).indices.values()):
        rows.append(own[0])
        labels.append(int(np.bincount(data.labels[own]).argmax()))
        if predictions.positive is None:
            probabilities.append(predictions.probabilities[own].mean(axis=0))
            predicted.append(probabilities[-1].argmax())
            continue
        by_risk = own[np.argsort(-risk[own], kind="stable")]
        probabilities.append(predictions.probabilities[by_risk[0]])
        predicted.append(predictions.predicted[by_risk[called[by_risk].argmax()]])
        if truth[own].any():
            labels[-1] = data.labels[own[truth[own].argmax()]]
    firsts = predictions.subset(np.array(rows))
    patients = replace(firsts.data, labels=np.array(labels), units=None)
    return Predictions(
        patients,
        np.array(probabilities),
        np.array(predicted),
        None,
        predictions.positive,
        firsts.folds,
    )


def by_group(predictions: Predictions, groups: pd.DataFrame, repeats: int = 1) -> pd.DataFrame:
    """The diagnosis' scores with intervals, in rows of `column`, `group`, `images` and `metric`.

    With units, a case belongs to the group of its first image, and `images` counts the cases.
    """
    tables = []
    classes_only = predictions.cases
    for column, values in groups.loc[list(classes_only.data.ids)].reset_index(drop=True).items():
        for group, own in values.groupby(values, observed=True):
            table = classes_only.subset(own.index.to_numpy()).intervals()
            about = {"column": column, "group": group, "images": len(own) // repeats}
            tables.append(pd.DataFrame(about | {"metric": table.index}, table.index).join(table))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def groups_as_text(predictions: Predictions, groups: pd.DataFrame, repeats: int = 1) -> str:
    """The main scores within each group, as the commands print them."""
    keys = ["column", "group", "images"]
    table = by_group(predictions, groups, repeats).pivot_table("score", keys, "metric", sort=False)
    shown = table.filter(items=["class_accuracy", "class_auroc", "sensitivity", "specificity"])
    return shown.reset_index().to_string(index=False, float_format="{:.3f}".format, na_rep="")
