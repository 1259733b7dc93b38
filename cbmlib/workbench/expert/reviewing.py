"""The page on which an expert checks and corrects a model, the most doubtful case first."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cbmlib._guards.novelty import describe_unfamiliar, is_shift
from cbmlib._images.decoding import ImageSource, fingerprint
from cbmlib._storage.outputs import Output
from cbmlib.metrics.predictions import by_unit
from cbmlib.model import Model
from cbmlib.notebook.pages.case import diagnosis_values
from cbmlib.notebook.pages.head import linear_heads, model_for_page, tabled_heads
from cbmlib.workbench.expert.page import check_images_fit, with_pictures, write_page
from cbmlib.workbench.tables.blind import blind_code
from cbmlib.workbench.tables.corrections import PROPAGATE


def write_review_page(
    model: Model,
    images: Sequence[ImageSource],
    names: Sequence[str],
    n: int | None,
    out: Output,
    propagate: bool = False,
    units: Sequence[str] | None = None,
    diagnose_all: bool = False,
) -> int:
    """Write a page of the n most doubtful cases, or of all, and return their number.

    `names` are what `predict --corrections` will know the images by. A case has all its views.
    """
    outputs = model.outputs(images, diagnose_all=diagnose_all)
    probabilities = by_unit(outputs.classes, units, outputs.withheld)
    case_of = np.arange(len(images)) if units is None else pd.Index(units).factorize()[0]
    certainty = np.where(outputs.withheld, np.inf, model.decision.certainty(probabilities))
    kept = pd.unique(case_of[certainty.argsort(kind="stable")])[:n]
    rows = np.concatenate([np.flatnonzero(case_of == case) for case in kept])
    check_images_fit(len(rows))
    chosen = [images[row] for row in rows]
    if outputs.reading and not propagate:
        reading = outputs.reading.subset(rows)
    else:
        reading = model.read(chosen, propagate=propagate or None)
    heads = linear_heads(reading) or tabled_heads(reading)

    corners = ["x0", "y0", "x1", "y1"]
    regions = model.locate(chosen)[corners].to_numpy().tolist() if model.locates else None
    diagnosed = np.where(outputs.withheld, -1, case_of)[rows]
    if shifted := is_shift(odd := outputs.unfamiliar & ~outputs.withheld):
        warnings.warn(describe_unfamiliar(odd, names), stacklevel=2)
    cases = [
        {
            "code": blind_code(images[row], names[row]),
            "name": names[row],
            "asked": list(range(len(model.schema))),
            "asksPlace": model.locates,
            "region": regions[position] if regions else None,
            "views": np.flatnonzero(diagnosed == case_of[row]).tolist(),
            "withheld": bool(outputs.withheld[row]),
            "unfamiliar": bool(outputs.unfamiliar[row]) and not shifted,
            "trainedOn": fingerprint(images[row]) in model.provenance.images,
        }
        for position, row in enumerate(rows)
    ]
    if count := sum(bool(case["trainedOn"]) for case in cases):
        message = f"The model was trained on {count} of these images, so it does too well on them."
        warnings.warn(message, stacklevel=2)

    first = pd.Series(probabilities[rows[0]], reading.classes)
    prediction = str(model.classes[int(model.decision(first.to_numpy()))])
    write_page(
        out,
        "review",
        model.schema,
        with_pictures(cases, chosen, model.backbone.preprocessing.read),
        model_for_page(reading, heads) | {"propagateTitle": PROPAGATE},
        propagates=reading.propagates,
        has_side_channel=reading.diagnosis_from == "image",
        **diagnosis_values(first, prediction, model.decision),
    )
    return len(kept)
