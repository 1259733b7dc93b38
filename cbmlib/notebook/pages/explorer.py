"""The explorer of a model whose head is linear, as HTML that needs no kernel."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cbmlib._features.preprocessing import Preprocessing
from cbmlib.explanation import Heatmaps, explain_case
from cbmlib.intervention import THRESHOLDS, next_questions
from cbmlib.methods.recipe.rois import COORDINATES
from cbmlib.notebook.pages.case import CARD_SIDE, boxed, case_html, tint
from cbmlib.notebook.pages.head import model_for_page
from cbmlib.notebook.pages.html import WEBP, as_json, data_address, render, shrink
from cbmlib.reading import Reading

_MANY_CONCEPTS = 20  # more get a field to search them


def explorer_html(
    reading: Reading,
    heads: list[dict[str, Any]],
    names: Sequence[str],
    images: Sequence[np.ndarray],
    heatmaps: Sequence[Heatmaps],
    preprocessing: Preprocessing,
) -> str:
    """The scans of the reading, which are the first of those in `names` and `heatmaps`.

    Python draws the first, so that it shows where no script runs.
    """
    untouched = np.full(len(reading.schema.bit_names), np.nan)
    first = explain_case(reading.subset([0]), untouched, images[0], heatmaps[0], preprocessing)
    question = next_questions(reading.subset([0])).index[0]
    scans = [
        {"name": name, "truth": truth.tolist()} | _pictures(image, saliency, preprocessing)
        for name, truth, image, saliency in zip(
            names, reading.known()[1], images, heatmaps, strict=False
        )
    ]
    data = {
        "model": model_for_page(reading, heads),
        "scans": scans,
        "thresholds": THRESHOLDS,
        "fades": heatmaps[0].kind != "alignment",
        "grid": heatmaps[0].maps.shape[1:],
        "tints": _as_bytes(tint(np.linspace(0, 1, 256))).tolist(),
    }
    values = {
        "names": names[: len(scans)],
        "count": len(names),
        "last_stop": len(THRESHOLDS) - 1,
        "has_many_concepts": len(reading.schema) > _MANY_CONCEPTS,
        "first_frame": case_html(first, names[0], buttons_for=reading.schema, question=question),
        "data": as_json(data),
    }
    return render("explorer.html", values)


def _pictures(
    image: np.ndarray, saliency: Heatmaps, preprocessing: Preprocessing
) -> dict[str, Any]:
    height, width = image.shape[:2]
    small = Image.fromarray(shrink(image, CARD_SIDE))
    if saliency.lesion is not None:
        place = preprocessing.in_pixels(saliency.lesion, height, width)
        image = boxed(image, pd.Series(place, COORDINATES))
    return {
        "picture": data_address(Image.fromarray(image), "webp", **WEBP),
        "size": (width, height),
        "small": data_address(small, "webp", **WEBP),
        "smallSize": small.size,
        "seenPart": np.divide(preprocessing.window(height, width), [width, height] * 2).tolist(),
        "maps": [base64.b64encode(each.tobytes()).decode() for each in _as_bytes(saliency.maps)],
    }


def _as_bytes(shares: np.ndarray) -> np.ndarray:
    return (255 * shares.clip(0, 1)).round().astype(np.uint8)
