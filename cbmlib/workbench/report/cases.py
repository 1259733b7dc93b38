"""The images that a report shows: what the model sees, and its errors of each kind."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cbmlib.data.schema import MISSING, NOT_LEARNED
from cbmlib.methods.recipe.rois import COORDINATES
from cbmlib.notebook.pages.case import boxed
from cbmlib.notebook.pages.html import picture, shrink
from cbmlib.workbench.report.wording import named, positive_of
from cbmlib.workbench.study.held_out import Evaluation

_SIDE = 640
_SMALLEST_SIDE = 320  # pixels, so that burned-in text can be read
_OF_A_KIND = 3
_MOST_FINDINGS = 12
_MOST_MAPS = 40


def views(evaluation: Evaluation) -> list[dict[str, str]]:
    """An image of each of two classes, beside the square that the backbone gets of it."""
    preprocessing = evaluation.model.backbone.preprocessing
    data = evaluation.data
    return [
        {
            "name": Path(str(data.ids[row])).name,
            "whole": picture(shrink(preprocessing.read(data.images[row]), 320), "The image"),
            "square": picture(preprocessing.square(data.images[row]), "What the model sees of it"),
        }
        for row in np.unique(data.labels, return_index=True)[1][:2]
    ]


def cases(evaluation: Evaluation) -> dict[str, dict[str, list[Any]]]:
    """Choose the cases to show, by title. The errors that the model was surest of come first."""
    predictions = evaluation.predictions
    classes = evaluation.data.classes
    labels = predictions.data.labels
    first = predictions.case_rows
    first = first[evaluation.results.repeat[first] == 1]
    order = first[np.argsort(predictions.probabilities[first, labels[first]], kind="stable")]
    wrong, right = (order[(predictions.predicted == labels)[order] == ok] for ok in (False, True))
    if (name := positive_of(evaluation)) is not None:
        truth = predictions.truth[wrong]
        called = predictions.called[wrong]
        kinds = {f"Missed: {name}": wrong[truth & ~called]}
        kinds[f"False alarms: called {name}"] = wrong[called & ~truth]
        kinds["Other errors"] = wrong[truth == called]
    elif len(classes) == 2:
        kinds = {
            f"Missed: {named(name)}": wrong[labels[wrong] == i] for i, name in enumerate(classes)
        }
    else:
        kinds = {"Errors": wrong}
    most = 2 * _OF_A_KIND // min(2, len(kinds))
    shown = {}
    for title, rows in kinds.items():
        extent = f"the {most} worst of {len(rows)}" if len(rows) > most else f"all {len(rows)}"
        shown[f"{title} ({extent})" if len(rows) > 1 else title] = rows
    shown["Right, and most sure"] = right[:-3:-1]
    return {
        title: {
            "shown": [_case(evaluation, row) for row in rows[:most]],
            "names": [Path(str(predictions.data.ids[row])).name for row in rows],
        }
        for title, rows in shown.items()
        if len(rows)
    }


def _case(evaluation: Evaluation, row: int) -> dict[str, Any]:
    model = evaluation.model
    predictions = evaluation.predictions
    data = evaluation.predictions.data
    image = model.backbone.preprocessing.read(data.images[row])
    scale = np.clip(max(image.shape), _SMALLEST_SIDE, _SIDE) / max(image.shape[:2])
    size = max(1, round(scale * image.shape[1])), max(1, round(scale * image.shape[0]))
    scan = np.asarray(Image.fromarray(image).resize(size))
    location = evaluation.results.places[row]
    if not np.isnan(location).any():
        scan = boxed(scan, pd.Series(scale * location, COORDINATES))
    findings = _findings(evaluation, row)
    # After cross-validation, the model at hand is not the one that made this prediction.
    # An image's maps would also show its own diagnosis, and not that of its case.
    is_its_own = not evaluation.cross_validated and data.units is None
    explained = model.has_concepts and is_its_own and len(findings) <= _MOST_MAPS
    return {
        "name": Path(str(data.ids[row])).name,
        "scan": picture(scan, "The scan"),
        "truth": named(data.classes[data.labels[row]]),
        "prediction": named(data.classes[predictions.predicted[row]]),
        "probability": predictions.probabilities[row, predictions.predicted[row]],
        "beyond": evaluation.results.subset(np.array([row])).beyond()[0],
        "findings": findings[:_MOST_FINDINGS],
        "further": findings[_MOST_FINDINGS:],
        "maps": model.explain(data.images[row], diagnose_all=True)._repr_html_()
        if explained
        else None,
    }


def _findings(evaluation: Evaluation, row: int) -> list[dict[str, Any]]:
    """What the model said of each, and the label. Of many, the wrong ones come first."""
    predictions = evaluation.predictions
    schema = evaluation.data.schema
    if predictions.concepts is None:
        return []
    called = schema.decide(predictions.concepts[row], evaluation.results.lean[row])
    chances = schema.distributions(predictions.concepts[row])
    added = evaluation.results.contributions[row].tolist() or [None] * len(schema)
    untaught = evaluation.model.untaught
    rows = []
    for k, concept in enumerate(schema):
        truth = predictions.data.concepts[row, k]
        said = f"{concept.choices[called[k]]}, {chances[k][called[k]]:.0%}"
        is_wrong = truth != MISSING and abs(truth - called[k]) > concept.ordered  # by two grades
        rows.append(
            {
                "name": concept.name,
                "said": NOT_LEARNED if concept.name in untaught else said,
                "adds": added[k],
                "label": None if truth == MISSING else concept.choices[truth],
                "wrong": is_wrong and concept.name not in untaught,
            }
        )
    return rows if len(rows) <= _MOST_FINDINGS else sorted(rows, key=lambda row: not row["wrong"])
