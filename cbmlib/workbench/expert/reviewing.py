"""The page on which an expert checks and corrects a model, the most doubtful case first."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import logit

from cbmlib._images.decoding import ImageSource, fingerprint
from cbmlib._storage.outputs import Output
from cbmlib.metrics.clinical import Decision, risk_of
from cbmlib.model import Model
from cbmlib.notebook.pages.case import diagnosis_values
from cbmlib.notebook.pages.head import linear_heads, model_for_page, tabled_heads
from cbmlib.workbench.expert.page import with_pictures, write_page
from cbmlib.workbench.tables.blind import blind_code


def certainty(probabilities: np.ndarray, decision: Decision) -> np.ndarray:
    """Measure how far each case is from another diagnosis, as a difference of log-odds."""
    p = probabilities.clip(1e-15, 1 - 1e-15)
    if decision.threshold is not None and decision.positive is not None:
        return np.abs(logit(risk_of(p, decision.positive)) - logit(decision.threshold))
    second, first = np.sort(np.log(p), axis=1)[:, -2:].T
    return first - second


def write_review_page(
    model: Model,
    images: Sequence[ImageSource],
    names: Sequence[str],
    n: int | None,
    out: Output,
    propagate: bool = False,
) -> int:
    """Write a page of the n most doubtful images, or of all, and return their number.

    `names` are what `predict --corrections` will know the images by.
    """
    everything = model.read(images)
    doubtful = certainty(everything.class_probabilities(), model.decision).argsort(kind="stable")
    rows = doubtful[:n]
    chosen = [images[row] for row in rows]
    reading = model.read(chosen, propagate=True) if propagate else everything.subset(rows)
    heads = linear_heads(reading) or tabled_heads(reading)

    corners = ["x0", "y0", "x1", "y1"]
    regions = model.locate(chosen)[corners].to_numpy().tolist() if model.locates else None
    unfamiliar = model.unfamiliar(chosen)
    trained_on = set(model.provenance.images)
    cases = [
        {
            "code": blind_code(images[row], names[row]),
            "name": names[row],
            "asked": list(range(len(model.schema))),
            "asksPlace": model.locates,
            "region": regions[position] if regions else None,
            "unfamiliar": bool(unfamiliar[position]),
            "trainedOn": fingerprint(images[row]) in trained_on,
        }
        for position, row in enumerate(rows)
    ]
    if count := sum(bool(case["trainedOn"]) for case in cases):
        message = f"The model was trained on {count} of these images, so it does too well on them."
        warnings.warn(message, stacklevel=2)

    first = pd.Series(reading.class_probabilities()[0], reading.classes)
    prediction = str(model.classes[int(model.decision(first.to_numpy()))])
    write_page(
        out,
        "review",
        model.schema,
        with_pictures(cases, map(model.backbone.preprocessing.read, chosen)),
        model_for_page(reading, heads),
        propagates=propagate,
        **diagnosis_values(first, prediction, model.decision),
    )
    return len(cases)
