"""One explained case as HTML."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from PIL import Image, ImageDraw

from cbmlib.data.schema import Schema
from cbmlib.explanation import Explanation
from cbmlib.metrics.clinical import Decision, name_of, risk_of
from cbmlib.notebook.pages.html import picture, render, shrink

_BOX_COLOR = "#56e0ff"  # unlike the heatmaps, and unlike tissue
_MOST_CLASSES = 5  # so many keep their places as a slider moves; of more, the likeliest come first
CARD_SIDE = 150


def tint(heat: np.ndarray) -> np.ndarray:
    """The colour and opacity (..., 4), from 0 to 1, that a map's values lay over a scan."""
    colors = colormaps["inferno"](0.45 + 0.5 * heat)
    colors[..., 3] = 0.7 * heat
    return colors


def _overlay(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    color, opacity = np.split(tint(heat), [3], axis=-1)
    return (image * (1 - opacity) + 255 * color * opacity).astype(np.uint8)


def boxed(image: np.ndarray, location: pd.Series) -> np.ndarray:
    drawn = Image.fromarray(image)
    box = location[["x0", "y0", "x1", "y1"]].tolist()
    ImageDraw.Draw(drawn).rectangle(box, outline=_BOX_COLOR, width=2)
    return np.asarray(drawn)


def diagnosis_values(classes: pd.Series, prediction: str, decision: Decision) -> dict[str, Any]:
    """What `diagnosis.html` shows before any change."""
    shown = classes if len(classes) <= _MOST_CLASSES else classes.nlargest(_MOST_CLASSES - 1)
    return {
        "prediction": prediction,
        "classes": shown,
        "others": len(classes) - len(shown),
        "untouched": None,
        "positive": None
        if decision.positive is None
        else name_of(decision.positive, list(classes.index)),
        "threshold": decision.threshold,
        "risk": None
        if decision.positive is None
        else risk_of(classes.to_numpy(), decision.positive),
    }


def case_html(
    shown: Explanation,
    name: str = "",
    deleted: Sequence[bool] | None = None,
    buttons_for: Schema | None = None,
    question: str | None = None,
) -> str:
    """A scan, its diagnosis, a card for each concept, and how the cards add up.

    Args:
        shown: The case.
        name: Its title, if it is one of several.
        deleted: Which of the corrected concepts were deleted, and not set by an expert.
        buttons_for: The concepts, if a script is to let the reader set them on their cards.
        question: The concept to check next, if one is to be named.
    """
    scan = shrink(shown.image)
    small = shrink(scan, CARD_SIDE)
    heats = shown._preprocessing.lay_over(shown._heatmaps, *small.shape[:2])
    if shown.location is not None:
        scan = boxed(scan, shown.location * scan.shape[1] / shown.image.shape[1])
    cards = shown.concepts.assign(
        scored=shown._scored,
        before=shown._before,
        deleted=False if deleted is None else list(deleted),
        map=[
            _tinted(small, heat, f"Where {concept} is seen")
            for concept, heat in zip(shown.concepts.index, heats, strict=True)
        ],
    )
    baseline, of_head, total = shown._log_odds
    concepts = cards["contribution"].sum()
    sums = {"baseline": baseline, "concepts": concepts}
    sums["interactions"] = of_head - baseline - concepts
    sums |= {"beyond": total - of_head} if shown._reads_values else {}
    sums["total"] = total
    values = diagnosis_values(shown.classes, shown.prediction, shown._decision) | {
        "name": name,
        "question": question,
        "scan": _tinted(scan, np.zeros(scan.shape[:2]), "The scan"),
        "leans": shown._leans,
        "located": shown.location is not None,
        "untouched": shown._untouched if cards["corrected"].any() else None,
        "cards": cards.reset_index().to_dict("records"),
        "schema": buttons_for,
        "reach": _reach(cards["contribution"]),
        "sums": sums,
        "reach_of_sums": _reach(sums.values()),
    }
    return render("case.html", values)


def _reach(values: Iterable[float]) -> int:
    """How far some bars must run on either side of zero."""
    return max(1, math.ceil(max(map(abs, values))))


def _tinted(image: np.ndarray, heat: np.ndarray, alt: str) -> str:
    return _encode(image.tobytes(), heat.astype(np.float32).tobytes(), heat.shape, alt)


@lru_cache(maxsize=128)  # a slider shows the same few pictures again and again
def _encode(image: bytes, heat: bytes, shape: tuple[int, int], alt: str) -> str:
    pixels = np.frombuffer(image, np.uint8).reshape(*shape, 3)
    return picture(_overlay(pixels, np.frombuffer(heat, np.float32).reshape(shape)), alt)
