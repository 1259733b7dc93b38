"""One self-contained HTML file on how a model does on held-out images."""

from pathlib import Path
from typing import Any

import numpy as np

import cbmlib
from cbmlib import intervention, plots, trust
from cbmlib.data.dataset import Dataset
from cbmlib.metrics import class_scores, concept_table, in_words
from cbmlib.model import Model
from cbmlib.pages.html import picture, render, shrink
from cbmlib.reading import Reading
from cbmlib.storage.files import replacing

__all__ = ["write_report"]

_MOST_CORRECTED = 500  # images in the correction curve, whose cost grows with concepts squared


def write_report(model: Model, data: Dataset, path: str | Path) -> None:
    """Write metrics with intervals and floors, each concept's quality, calibration, the
    correction curve, and explained cases, the worst errors among them.

    Args:
        model: A trained model.
        data: Images that it was not trained on. The file holds small copies of up to eight.
        path: The file to write.
    """
    data = data.recoded(model.schema, model.classes)
    reading = model.read(data) if model.has_concepts else None
    classes = reading.class_probabilities() if reading else model.class_probabilities(data)
    diagram = plots.reliability({model.method_name: trust.reliability(classes, data.labels)})
    values = {
        "model": model,
        "method": plots.NAMES.get(model.method_name, model.method_name),
        "version": cbmlib.__version__,
        "data": data,
        "counts": np.bincount(data.labels, minlength=len(data.classes)),
        "metrics": trust.bootstrap(data, classes, reading).rename(
            index=lambda name: in_words(name.capitalize())
        ),
        "notes": (reading.scores() if reading else class_scores(data.labels, classes)).notes,
        "warnings": model.warn_if_trained_on(data),
        "ece": trust.calibration_error(classes, data.labels),
        "diagram": picture(diagram, "Accuracy against confidence"),
        "risks": trust.selective_risk(classes, data.labels),
        "concepts": _concepts(reading) if reading and data.labeled.any() else None,
        "cases": _cases(model, data, classes),
    }
    with replacing(Path(path)) as draft:
        draft.write_text(render("report.html", values), encoding="utf-8")


def _concepts(reading: Reading) -> dict[str, Any]:
    """Each concept's quality, and what correcting concepts is worth."""
    labels, truth = reading.known()
    quality = concept_table(reading.schema, truth, reading.concept_probabilities(), labels)
    rows = np.random.default_rng(0).permutation(np.flatnonzero((truth >= 0).any(axis=1)))
    labeled = reading.subset(np.sort(rows[:_MOST_CORRECTED]))
    curves = {p: intervention.correction_curve(labeled, p) for p in intervention.POLICIES}
    floor = np.bincount(labeled.known()[0]).max() / len(labeled)
    return {
        "quality": quality,
        "images": len(labeled),
        "curve": picture(plots.curves(curves, floor=floor), "Class accuracy under corrections"),
        "stress": trust.stress_test(labeled)["class_accuracy"],
        "leakage": trust.leakage(reading),
    }


def _cases(model: Model, data: Dataset, classes: np.ndarray) -> dict[str, list[dict[str, Any]]]:
    worst_first = np.argsort(classes[np.arange(len(data)), data.labels], kind="stable")
    wrong = (classes.argmax(axis=1) != data.labels)[worst_first]
    errors, right = worst_first[wrong], worst_first[~wrong]
    groups = {
        "The worst errors": errors[:4],
        "Right, but least sure": right[:2],
        "Right, and most sure": right[2:][:-3:-1],
    }
    words = data.to_frame()

    def case(row: int) -> dict[str, Any]:
        if model.has_concepts:
            view = model.explain(data.images[row])._repr_html_()
        else:
            view = picture(shrink(model.backbone.preprocessing.read(data.images[row])), "The scan")
        return {
            "name": data.ids[row],
            "truth": data.classes[data.labels[row]],
            "prediction": data.classes[classes[row].argmax()],
            "confidence": classes[row].max(),
            "labels": words.iloc[row, 1:].dropna().to_dict(),
            "view": view,
        }

    return {title: [case(row) for row in rows] for title, rows in groups.items() if len(rows)}
